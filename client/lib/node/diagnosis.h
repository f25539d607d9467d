/* Reads the answer to DIAGNOSE. */
#ifndef DEV_CLIENT_NODE_DIAGNOSIS_H
#define DEV_CLIENT_NODE_DIAGNOSIS_H

#include "proto/wire/codec.h"

/* Absent keys give 0, "" and empty lists. The result lies wholly in `zone`; NULL if the host is out
 * of memory. */
const dev_diagnosis_t *dev_diagnosis_unpack(const msgpack_object *map, msgpack_zone *zone);

#endif
