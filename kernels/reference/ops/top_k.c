#include "kernels/reference/ops/ranking.h"

static dev_status_t expect(const dev_op_t *op, dev_judge_t *judge, dev_error_t *err)
{
    const dev_operand_t *in = &op->operands[DEV_TOP_K_IN];
    const int64_t columns = dev_layout_columns(&in->layout);
    const bool floats = dev_dtype_is_float(in->layout.dtype);
    dev_ranked_t *ranked = malloc(columns * sizeof *ranked);
    if (!ranked)
        return dev_out_of_memory(err);
    for (int64_t row = 0; row < dev_layout_rows(&in->layout); row++) {
        for (int64_t i = 0; i < columns; i++) {
            int64_t key = floats ? dev_rank_key(dev_operand_get(in, row, i))
                                 : dev_operand_get_integer(in, row, i);
            ranked[i] = (dev_ranked_t){op->params[DEV_TOP_K_SMALLEST].integer ? ~key : key, i};
        }
        dev_rank(ranked, columns);
        for (int64_t j = 0; j < op->params[DEV_TOP_K_K].integer; j++) {
            const int64_t i = ranked[j].index;
            if (floats)
                dev_expect(judge, 0, row, j,
                           (dev_expected_t){.value = dev_operand_get(in, row, i)});
            else
                dev_expect_integer(judge, 0, row, j, dev_operand_get_integer(in, row, i));
            if (op->operands[DEV_TOP_K_INDICES].layout.dtype)
                dev_expect_integer(judge, DEV_TOP_K_INDICES, row, j, i);
        }
    }
    free(ranked);
    return DEV_OK;
}

/* Of the columns and the depth, the lesser is k and the greater the length of a row. */
static void shape(dev_op_t *op, dev_example_size_t size)
{
    dev_shape_matrices(&op->operands[DEV_TOP_K_IN], size.batch, size.rows,
                       DEV_MAX(size.columns, size.depth));
    if (!op->params[DEV_TOP_K_K].integer)
        op->params[DEV_TOP_K_K].integer = DEV_MIN(size.columns, size.depth);
}

/* Random int64s never share their high bits. Some rows get two distant clusters, and some a narrow
 * range with many ties. */
static void draw(const dev_op_t *op, dev_random_t *random)
{
    const dev_operand_t *in = &op->operands[DEV_TOP_K_IN];
    const int64_t columns = dev_layout_columns(&in->layout);
    for (int64_t at = 0; in->layout.dtype == DEV_INT64 && at < dev_layout_elements(&in->layout);
         at++) {
        const int64_t row = at / columns, near = dev_random_below(random, 1000) - 500;
        if (row % 3)
            dev_operand_set_integer(in, row, at % columns,
                                    row % 3 == 1 && at % 2 ? near + (INT64_C(1) << 62) : near);
    }
}

static unsigned unusual(const dev_op_t *variant)
{
    return (variant->out.layout.dtype != DEV_BF16 ? DEV_VARY_TYPES : 0) |
           (variant->params[DEV_TOP_K_SMALLEST].integer ? DEV_VARY_PARAMS : 0) |
           (variant->operands[DEV_TOP_K_INDICES].layout.dtype == DEV_INT32 &&
                    variant->out.layout.dtype != DEV_BF16
                ? DEV_VARY_OUT
                : 0);
}

#define INDEXED .needs = DEV_VARY_OPTIONAL

static const dev_form_t forms[] = {
    {"few_of_many", 3, 8, 5003, .varies = DEV_VARY_TYPES, INDEXED},
    {"sort", 3, 2503, 2503, .varies = DEV_VARY_TYPES, INDEXED},
    {"reversed", 3, 50, 1031, .varies = DEV_VARY_TYPES,
     .needs = DEV_VARY_OPTIONAL | DEV_VARY_PARAMS},
    {"limits", 30, 70, 70, .varies = DEV_VARY_PARAMS, INDEXED, .values = DEV_VALUES_LIMITS},
    {"all_equal", 2, 9, 1500, INDEXED, .values = DEV_VALUES_ZEROS},
    {"many_rows", 601, 8, 128, INDEXED},
};

const dev_reference_t dev_reference_top_k = {
    .expect = expect, .shape = shape, .draw = draw, DEV_FORMS(forms), .unusual = unusual};
