/* A line of a tensor is the elements that differ only in their place along one dimension. Lines are
 * numbered in row-major order. */
#ifndef DEV_KERNELS_REFERENCE_LINE_H
#define DEV_KERNELS_REFERENCE_LINE_H

#include "proto/ops/layout.h"

typedef struct {
    int64_t row, column;
} dev_place_t;

/* The row and the column of element `at` of a line, in a layout that is not empty. */
static inline dev_place_t dev_line_place(const dev_layout_t *layout, uint32_t along, int64_t line,
                                         int64_t at)
{
    int64_t inner = 1, columns = dev_layout_columns(layout);
    for (uint32_t i = along + 1; i < layout->rank; i++)
        inner *= layout->shape[i];
    int64_t index = (line / inner * layout->shape[along] + at) * inner + line % inner;
    return (dev_place_t){index / columns, index % columns};
}

#endif
