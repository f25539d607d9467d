/* A device, a kernel or a session on the wire: a map with a key for each field. */
#ifndef DEV_PROTO_WIRE_INFO_H
#define DEV_PROTO_WIRE_INFO_H

#include "proto/wire/codec.h"

/* The fields of a dev_device_info_t, a dev_kernel_info_t or a dev_session_info_t. */
typedef struct dev_info_type dev_info_type_t;
extern const dev_info_type_t dev_device_info_type, dev_kernel_info_type, dev_session_info_type;

void dev_info_pack(const dev_info_type_t *type, const void *info, dev_writer_t *writer);

/* Absent keys give 0 and "". The result is one allocation, strings included, which the caller
 * frees; NULL if the host is out of memory. */
void *dev_info_unpack(const dev_info_type_t *type, const msgpack_object *map);

#endif
