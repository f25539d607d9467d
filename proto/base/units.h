/* Numbers as people type and read them. `name` says whose value it is, such as "--size". */
#ifndef DEV_PROTO_BASE_UNITS_H
#define DEV_PROTO_BASE_UNITS_H

#include "proto/base/error.h"

/* A whole decimal number from `least` to `most`. */
dev_status_t dev_parse_integer(const char *name, const char *text, int64_t least, int64_t most,
                               int64_t *out_value, dev_error_t *err);

/* "4096", "256M", "1.5GiB", "2 gb". K, M, G and T are powers of 1024, however they are spelled. */
dev_status_t dev_parse_size(const char *name, const char *text, uint64_t *out_bytes,
                            dev_error_t *err);

/* A positive number of seconds, such as "30" or "0.5", up to 30 days. */
dev_status_t dev_parse_seconds(const char *name, const char *text, int64_t *out_ns,
                               dev_error_t *err);

/* "512 B", "1.5 GiB" */
dev_text_t dev_size_text(uint64_t bytes);

#endif
