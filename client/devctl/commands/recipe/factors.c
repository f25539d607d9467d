#include "client/devctl/commands/recipe/factors.h"

#include <sys/stat.h>

#include "client/devctl/cli/file.h"
#include "kernels/reference/quantized.h"

#define KEPT_BITS   0xFFFFE000U        /* of an f32 factor: the hardware drops the rest */
#define PACKED_FLAG (INT64_C(1) << 46) /* set beside a factor that is stored in 64 bits */

const char *const ctl_factor_files[CTL_FACTOR_FILES] = {
    [DEV_IN_A] = "input/pertoken_scale.bin", [DEV_IN_B] = "input/scale.bin"};

const char *ctl_scaling_name(ctl_scaling_t scaling)
{
    return scaling == CTL_PER_TENSOR ? "tensor" : scaling == CTL_PER_COLUMN ? "column" : NULL;
}

dev_layout_t ctl_factors_layout(const ctl_case_t *shape, int file)
{
    if (shape->scaling == CTL_PER_TENSOR)
        return (dev_layout_t){DEV_F32, 1, {DEV_MAX(shape->groups, 1)}};
    if (shape->scaling != CTL_PER_COLUMN || file == DEV_IN_A)
        return (dev_layout_t){0};
    return shape->groups ? (dev_layout_t){DEV_INT64, 2, {shape->groups, shape->n}}
                         : (dev_layout_t){DEV_F32, 1, {shape->n}};
}

static bool has_its_files(const ctl_case_t *shape)
{
    for (int i = 0; i < CTL_FACTOR_FILES; i++) {
        const dev_layout_t layout = ctl_factors_layout(shape, i);
        struct stat file;
        if (stat(dev_file_path_join(shape->folder, ctl_factor_files[i]).text, &file) != 0 ||
            (size_t)file.st_size != dev_layout_bytes(&layout))
            return false;
    }
    return true;
}

void ctl_factors_settle(ctl_case_t *shape, bool fresh)
{
    if (shape->recipe->a != DEV_HIF8 || shape->scaling)
        return;
    shape->scaling = CTL_PER_TENSOR;
    if (!fresh && !has_its_files(shape))
        shape->scaling = CTL_PER_COLUMN;
}

void ctl_factors_draw(const dev_operand_t files[CTL_FACTOR_FILES], dev_random_t *random)
{
    for (const dev_operand_t *file = files; file < files + CTL_FACTOR_FILES; file++)
        for (int64_t i = 0; file->data && i < dev_layout_elements(&file->layout); i++) {
            const float factor = (float)(1 + dev_random_below(random, 1 << 24)) * 0x1p-26F;
            if (file->layout.dtype == DEV_F32)
                ((float *)file->data)[i] = factor;
            else
                ((int64_t *)file->data)[i] = (dev_f32_bits(factor) & KEPT_BITS) | PACKED_FLAG;
        }
}

/* For a row of B, counted through all its matrices. */
static uint32_t factor_bits(const ctl_case_t *shape, const dev_operand_t *files, int64_t row)
{
    const float *of_a = files[DEV_IN_A].data, *of_b = files[DEV_IN_B].data;
    if (shape->scaling == CTL_PER_TENSOR)
        return dev_f32_bits(of_a[row / shape->n] * of_b[row / shape->n]);
    return shape->groups ? (uint32_t)((const int64_t *)files[DEV_IN_B].data)[row]
                         : dev_f32_bits(of_b[row]);
}

void ctl_factors_apply(const ctl_case_t *shape, const dev_operand_t files[CTL_FACTOR_FILES],
                       const dev_op_t *op)
{
    const dev_operand_t *a = &op->in[DEV_IN_A], *b = &op->in[DEV_IN_B];
    for (int64_t row = 0; row < shape->m; row++)
        dev_quantized_set_group(a, row, 0, (dev_group_t){.scale = 1});
    for (int64_t row = 0; row < dev_layout_rows(&b->layout); row++) {
        const float factor = dev_f32_from_bits(factor_bits(shape, files, row) & KEPT_BITS);
        dev_quantized_set_group(b, row, 0, (dev_group_t){.scale = factor});
    }
}
