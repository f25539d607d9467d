/* A device, a kernel or a session on the wire: a map with a key for each field. */
#ifndef DEV_PROTO_WIRE_INFO_H
#define DEV_PROTO_WIRE_INFO_H

#include "proto/wire/codec.h"

void dev_device_info_pack(const dev_device_info_t *info, dev_writer_t *writer);
void dev_kernel_info_pack(const dev_kernel_info_t *info, dev_writer_t *writer);
void dev_session_info_pack(const dev_session_info_t *info, dev_writer_t *writer);

/* Absent keys give 0 and "". The result is one allocation, strings included, which the caller
 * frees; NULL if the host is out of memory. */
dev_device_info_t *dev_device_info_unpack(const msgpack_object *map);
dev_kernel_info_t *dev_kernel_info_unpack(const msgpack_object *map);
dev_session_info_t *dev_session_info_unpack(const msgpack_object *map);

#endif
