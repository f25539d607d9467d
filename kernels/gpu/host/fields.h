/* Typed reads of the JSON in manifests and tuning tables. Each error names its key. */
#ifndef DEV_KERNELS_GPU_HOST_FIELDS_H
#define DEV_KERNELS_GPU_HOST_FIELDS_H

#include <jansson.h>

#include "kernels/gpu/host/filter.h"

dev_status_t dev_gpu_name_parse(const char *text, size_t size, const char *what,
                                dev_gpu_name_t *out_name, dev_error_t *err);

/* Parses {"KEY": [...]}, a list of at most `most` entries. The caller gives *out_list to
 * json_decref(). */
dev_status_t dev_gpu_json_list(const char *text, size_t size, const char *key, size_t most,
                               json_t **out_list, dev_error_t *err);

/* Refuses what is not an object, and a key that is neither a filter's nor in `keys`, which ends
 * with NULL. A misspelt limit would otherwise give a kernel an op that it cannot do. */
dev_status_t dev_gpu_json_keys(json_t *object, const char *const *keys, dev_error_t *err);

/* `value` may be NULL, which is an error. */
dev_status_t dev_gpu_json_name(const json_t *value, const char *key, dev_gpu_name_t *out_name,
                               dev_error_t *err);
dev_status_t dev_gpu_json_integer(const json_t *value, const char *key, dev_gpu_range_t range,
                                  int64_t *out_integer, dev_error_t *err);

/* Here NULL leaves *flag as it is. */
dev_status_t dev_gpu_json_flag(const json_t *value, const char *key, bool *flag, dev_error_t *err);

#endif
