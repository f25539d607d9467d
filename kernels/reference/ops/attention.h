/* What attention's reference shares with its examples. */
#ifndef DEV_KERNELS_REFERENCE_OPS_ATTENTION_H
#define DEV_KERNELS_REFERENCE_OPS_ATTENTION_H

#include "kernels/reference/reference.h"
#include "proto/ops/defs/attention.h"

dev_status_t dev_attention_expect(const dev_op_t *op, dev_judge_t *judge, dev_error_t *err);

/* Where a sequence's key lies, counted through all pages. */
static inline int64_t dev_attention_slot(const dev_attention_t *a, int64_t sequence, int64_t key)
{
    return dev_attention_page(a, sequence, key / a->page_size) * a->page_size + key % a->page_size;
}

#endif
