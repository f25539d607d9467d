#include "kernels/cpu/elementwise/walk.h"

#define TILE_REACH (INT64_C(64) << 20) /* along each side, in an output whose pages may be new */

static bool continues(const dev_axis_t *outer, const dev_axis_t *inner)
{
    for (int i = 0; i < DEV_WALK_OPERANDS; i++)
        if (outer->steps[i] != inner->steps[i] * inner->count)
            return false;
    return true;
}

/* Lists the dimensions of more than one entry, in the order of the first operand's strides. */
static int sort_axes(const dev_operand_t *operands, int count, dev_axis_t *axes)
{
    const dev_layout_t *layout = &operands->layout;
    int listed = 0;
    int64_t dense = 1;
    for (uint32_t i = layout->rank; i-- > 0; dense *= layout->shape[i]) {
        dev_axis_t axis = {layout->shape[i], .tile = 1};
        if (axis.count == 1)
            continue;
        for (int j = 0; j < count; j++)
            axis.steps[j] = (operands[j].strided ? operands[j].strides[i] : dense) *
                            (dev_dtype_bits(operands[j].layout.dtype) / 8);
        int at = listed++;
        for (; at > 0 && axes[at - 1].steps[0] > axis.steps[0]; at--)
            axes[at] = axes[at - 1];
        axes[at] = axis;
    }
    return listed;
}

void dev_walk_plan(dev_walk_t *walk, const dev_operand_t *operands, int count)
{
    dev_axis_t *axes = walk->axes;
    int sorted = sort_axes(operands, count, axes), joined = 0;
    for (int i = 0; i < sorted; i++) {
        if (joined && continues(&axes[i], &axes[joined - 1]))
            axes[joined - 1].count *= axes[i].count;
        else
            axes[joined++] = axes[i];
    }
    walk->axis_count = DEV_MAX(joined, 2);
    for (int i = joined; i < 2; i++)
        axes[i] = (dev_axis_t){1, .tile = 1};

    /* A tile's rows are where an input runs faster than along its columns. Or else they are the
     * next axis that is not short, as the window of a convolution would make too small a tile. */
    int rows = 0;
    for (int input = 1; input < count && !rows; input++)
        for (int i = 1; i < joined; i++)
            if (axes[i].steps[input] > 0 && axes[i].steps[input] < axes[rows].steps[input])
                rows = i;
    walk->transposes = rows;
    for (int i = 1; i < joined && !rows && axes[0].count < DEV_SHORT_AXIS; i++)
        if (axes[i].count >= DEV_SHORT_AXIS)
            rows = i;
    for (; rows > 1; rows--) {
        dev_axis_t inner = axes[rows];
        axes[rows] = axes[rows - 1];
        axes[rows - 1] = inner;
    }
}

void dev_walk_plan_lines(dev_walk_t *walk, const dev_operand_t *operands, int count, uint32_t along)
{
    dev_operand_t firsts[DEV_WALK_OPERANDS] = {0};
    for (int i = 0; i < count; i++) {
        firsts[i].layout = operands[i].layout;
        firsts[i].layout.shape[along] = 1;
        firsts[i].strided = true;
        for (uint32_t dimension = 0; dimension < operands[i].layout.rank; dimension++)
            firsts[i].strides[dimension] = dev_operand_stride(&operands[i], dimension);
    }
    dev_walk_plan(walk, firsts, count);
}

int64_t dev_walk_cut(dev_walk_t *walk, int64_t columns, int64_t rows, int64_t task_elements)
{
    dev_axis_t *axes = walk->axes;
    axes[0].tile = DEV_MIN(axes[0].count, columns);
    axes[1].tile = DEV_MIN(axes[1].count, rows);
    walk->tiles = 1;
    for (dev_axis_t *axis = axes; axis < axes + walk->axis_count; axis++) {
        if (axis->tile * axis->steps[0] > TILE_REACH)
            axis->tile = dev_divide_up(TILE_REACH, axis->steps[0]);
        walk->tiles *= dev_divide_up(axis->count, axis->tile);
    }
    walk->tiles_a_task = dev_divide_up(task_elements, axes[0].tile * axes[1].tile);
    return dev_divide_up(walk->tiles, walk->tiles_a_task);
}

void dev_walk_first(const dev_walk_t *walk, int64_t task, dev_walk_tile_t *tile)
{
    int64_t rest = task * walk->tiles_a_task;
    *tile = (dev_walk_tile_t){.left = DEV_MIN(walk->tiles_a_task, walk->tiles - rest)};
    for (int i = 0; rest; i++) {
        const dev_axis_t *axis = &walk->axes[i];
        int64_t parts = dev_divide_up(axis->count, axis->tile);
        tile->at[i] = rest % parts * axis->tile;
        rest /= parts;
        for (int j = 0; j < DEV_WALK_OPERANDS; j++)
            tile->offsets[j] += tile->at[i] * axis->steps[j];
    }
}
