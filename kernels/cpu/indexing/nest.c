#include "kernels/cpu/indexing/nest.h"

void dev_nest_init(dev_nest_t *nest, const dev_layout_t *shape,
                   const dev_operand_t *const operands[DEV_NEST_OPERANDS])
{
    dev_loop_t *last = NULL;
    nest->loops[0] = nest->loops[1] = (dev_loop_t){.count = 1};
    nest->depth = 0;
    for (uint32_t dimension = shape->rank; dimension-- > 0;) {
        dev_loop_t loop = {.count = shape->shape[dimension]};
        if (loop.count == 1)
            continue;
        bool continues = last;
        for (int i = 0; i < DEV_NEST_OPERANDS; i++) {
            loop.steps[i] = operands[i] ? dev_operand_stride(operands[i], dimension) : 0;
            continues = continues && loop.steps[i] == last->steps[i] * last->count;
        }
        if (continues)
            last->count *= loop.count;
        else
            *(last = &nest->loops[nest->depth++]) = loop;
    }
    nest->depth = DEV_MAX(nest->depth, 2);
}

int64_t dev_nest_turns(const dev_nest_t *nest, int first)
{
    int64_t turns = 1;
    for (int i = first; i < nest->depth; i++)
        turns *= nest->loops[i].count;
    return turns;
}

void dev_nest_seek(const dev_nest_t *nest, int first, int64_t turn,
                   int64_t offsets[DEV_NEST_OPERANDS])
{
    for (const dev_loop_t *loop = &nest->loops[first]; turn > 0; turn /= loop++->count)
        for (int i = 0; i < DEV_NEST_OPERANDS; i++)
            offsets[i] += turn % loop->count * loop->steps[i];
}
