/* A tuning table says which variants to prefer for which ops. docs/gpu-kernels.md has the JSON:
 *
 *   {"rules": [{"ops": ["matmul"], "a": ["bf16"], "m": [1, 4], "prefer": ["stream_4x32"]}]}
 */
#ifndef DEV_KERNELS_GPU_HOST_TUNING_H
#define DEV_KERNELS_GPU_HOST_TUNING_H

#include "kernels/gpu/host/filter.h"

#define DEV_GPU_MAX_RULES     4096
#define DEV_GPU_MAX_PREFERRED 12

typedef struct {
    dev_gpu_filter_t when;
    size_t count;
    dev_gpu_name_t prefer[DEV_GPU_MAX_PREFERRED]; /* best first; they need not all exist */
} dev_gpu_rule_t;

/* Earlier rules win. All zeros is an empty table. */
typedef struct {
    size_t count;
    dev_gpu_rule_t *rules;
} dev_gpu_tuning_t;

/* `text` may be anything. The caller ends *out_tuning with dev_gpu_tuning_free(). */
dev_status_t dev_gpu_tuning_parse(const char *text, size_t size, dev_gpu_tuning_t *out_tuning,
                                  dev_error_t *err);
void dev_gpu_tuning_free(dev_gpu_tuning_t *tuning);

#endif
