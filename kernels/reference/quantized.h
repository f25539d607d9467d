/* The parts of a quantised operand in host memory. Columns count as they are stored, but in
 * dev_quantized_get_run(). */
#ifndef DEV_KERNELS_REFERENCE_QUANTIZED_H
#define DEV_KERNELS_REFERENCE_QUANTIZED_H

#include "kernels/reference/host.h"
#include "kernels/scales.h"

/* For a type with float scales, to which `value.scale` is rounded. One without zero points ignores
 * that. */
void dev_quantized_set_group(const dev_operand_t *operand, int64_t row, int64_t group,
                             dev_group_t value);

/* As dev_operand_get_run(), which calls it. */
void dev_quantized_get_run(const dev_operand_t *operand, int64_t row, int64_t first, int64_t count,
                           double *out_values);

/* The row-major index of the first element whose value depends on that byte of the scales. */
int64_t dev_quantized_first_affected(const dev_layout_t *layout, size_t byte);

/* Seeded float scales that bring the elements to about unit size, zero points and places. */
void dev_quantized_draw_groups(const dev_operand_t *operand, dev_random_t *random);

#endif
