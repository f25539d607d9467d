/* The cases of every op but the two matmuls. */
#include <math.h>

#include "client/devctl/cli/output/text.h"
#include "client/devctl/conformance/case.h"

typedef struct {
    const char *name; /* NULL: named after its shape */
    dev_layout_t shape;
    ctl_values_t values;
    ctl_setup_t setup;
    bool typical_only; /* tried on one float type, or on one pair of them */
} form_t;

#define SHAPE(rank, ...) .shape = {0, rank, {__VA_ARGS__}}
#define RAGGED           SHAPE(2, 37, 131)

static const form_t shapes[] = {
    {NULL, RAGGED},
    {NULL, SHAPE(2, 16, 256), .setup = CTL_SETUP_WHOLE, .typical_only = true},
    {NULL, SHAPE(1, 4099), .typical_only = true},
    {NULL, SHAPE(4, 2, 3, 5, 7), .typical_only = true},
    {NULL, SHAPE(2, 1, 1), .typical_only = true},
    {NULL, SHAPE(2, 0, 33), .typical_only = true},
    {NULL, SHAPE(2, 3, 0), .typical_only = true},
    {"views", SHAPE(2, 5, 67), .setup = CTL_SETUP_VIEWS, .typical_only = true},
};

static const form_t cast_values[] = {
    {"limits", SHAPE(2, 5, 67), .values = CTL_VALUES_LIMITS},
    {"every_code", SHAPE(2, 256, 256), .values = CTL_VALUES_EVERY_CODE},
    {NULL, SHAPE(0, 0), .typical_only = true},
};

static const form_t quantize_values[] = {
    {"limits", SHAPE(2, 41, 67), .values = CTL_VALUES_LIMITS},
    {"ties", SHAPE(2, 9, 67), .values = CTL_VALUES_TIES, .typical_only = true},
    {"zeros", SHAPE(2, 3, 67), .values = CTL_VALUES_ZEROS, .typical_only = true},
    {"non_finite", SHAPE(2, 9, 67), .values = CTL_VALUES_NON_FINITE, .typical_only = true},
    {"subnormal", SHAPE(2, 9, 67), .values = CTL_VALUES_SUBNORMAL, .typical_only = true},
    {"every_code", SHAPE(2, 256, 256), .values = CTL_VALUES_EVERY_CODE, .typical_only = true},
};

static const form_t dequantize_values[] = {
    {"every_code", SHAPE(2, 256, 256), .values = CTL_VALUES_EVERY_CODE},
};

static const form_t activate_values[] = {
    {NULL, RAGGED},
    {"wide", SHAPE(2, 9, 67), .values = CTL_VALUES_WIDE, .typical_only = true},
    {"non_finite", SHAPE(2, 9, 67), .values = CTL_VALUES_NON_FINITE, .typical_only = true},
};

static dev_text_t types_text(const dev_op_t *op)
{
    dev_dtype_t in = op->in[DEV_IN_SOURCE].layout.dtype, out = op->out.layout.dtype;
    if (!in || op->code == DEV_OP_COPY || op->code == DEV_OP_GATHER_ROWS)
        return ctl_text("%s", dev_dtype_name(out));
    return ctl_text("%s-%s", dev_dtype_name(in), dev_dtype_name(out));
}

/* An op from one tensor to another, before it has a shape. */
typedef struct {
    dev_opcode_t code;
    dev_dtype_t in, out;
    bool typical;
    const char *prefix; /* of the variant */
    dev_param_t params[DEV_MAX_OP_PARAMS];
} mapping_t;

static void add_forms(ctl_suite_t *suite, mapping_t mapping, const form_t *forms, size_t count)
{
    for (const form_t *form = forms; form < forms + count; form++) {
        if (form->typical_only && !mapping.typical)
            continue;
        ctl_test_case_t entry = {
            .op.code = mapping.code, .values = form->values, .setup = form->setup};
        dev_layout_t in = form->shape;
        for (int i = 0; i < DEV_MAX_OP_PARAMS; i++)
            entry.op.params[i] = mapping.params[i];
        if (mapping.code == DEV_OP_ACTIVATE && mapping.params[1].integer != DEV_GATE_NONE)
            in.shape[in.rank - 1] *= 2;
        entry.op.in[DEV_IN_SOURCE] = ctl_operand_of(mapping.in, in);
        entry.op.out = ctl_operand_of(mapping.out, form->shape);
        dev_text_t variant = ctl_text("%s%s", mapping.prefix ? mapping.prefix : "",
                                      form->name ? form->name : ctl_shape_text(&form->shape).text);
        ctl_suite_add(suite, entry, types_text(&entry.op).text, variant.text);
    }
}

#define ADD_FORMS(suite, mapping, forms) add_forms(suite, mapping, forms, DEV_COUNT(forms))

/* For ops that only move rows: a type of each layout. */
static bool is_typical(dev_dtype_t type)
{
    return type == DEV_BF16 || type == DEV_QINT8 || type == DEV_MXFP4;
}

static void add_copies(ctl_suite_t *suite)
{
    static const form_t forms[] = {
        {NULL, RAGGED},
        {"views", SHAPE(2, 5, 67), .setup = CTL_SETUP_VIEWS},
        {NULL, SHAPE(2, 3, 0), .typical_only = true},
        {NULL, SHAPE(8, 2, 1, 3, 1, 2, 2, 1, 5), .typical_only = true},
        {"every_code", SHAPE(2, 256, 256), .values = CTL_VALUES_EVERY_CODE, .typical_only = true},
    };
    CTL_FOR_EACH_DTYPE (type) {
        mapping_t copy = {DEV_OP_COPY, type, type, .typical = is_typical(type)};
        ADD_FORMS(suite, copy, forms);
    }
}

static void add_fills(ctl_suite_t *suite)
{
    static const form_t odd[] = {{NULL, SHAPE(2, 5, 67), .setup = CTL_SETUP_VIEWS}};
    static const struct {
        const char *prefix;
        double value;
        dev_dtype_t only; /* 0: each float type */
    } values[] = {
        {"third.", 1.0 / 3, 0},
        {"minus_zero.", -0.0, 0},
        {"nan.", NAN, 0},
        {"overflow.", -1e39, 0},
        {"subnormal.", 0x1.8p-130, 0},
        {"one_rounding.", 1 + 0x1p-8 + 0x1p-40, DEV_BF16}, /* a tie if it passes through f32 */
        {"one_rounding.", 1 + 0x1p-11 + 0x1p-40, DEV_F16},
        {"least.", INT8_MIN, DEV_INT8},
        {"most.", UINT8_MAX - 1, DEV_UINT8},
        {"most.", INT32_MAX, DEV_INT32},
        {"large.", -0x1.23456789ABCDEp62, DEV_INT64},
    };
    CTL_FOR_EACH_DTYPE (type) {
        if (dev_dtype_is_quantized(type))
            continue;
        mapping_t fill = {DEV_OP_FILL, 0, type, .typical = type == DEV_BF16,
                          .params = {{.real = 7}}};
        ADD_FORMS(suite, fill, shapes);
        for (size_t i = 0; i < DEV_COUNT(values); i++) {
            fill.prefix = values[i].prefix;
            fill.params[0].real = values[i].value;
            if (values[i].only ? values[i].only == type : dev_dtype_is_float(type))
                ADD_FORMS(suite, fill, odd);
        }
    }
}

static void add_casts(ctl_suite_t *suite)
{
    CTL_FOR_EACH_FLOAT (in) {
        CTL_FOR_EACH_FLOAT (out) {
            mapping_t cast = {DEV_OP_CAST, in, out, .typical = in == DEV_F32 && out == DEV_BF16};
            ADD_FORMS(suite, cast, shapes);
            ADD_FORMS(suite, cast, cast_values);
        }
    }
}

static void add_quantizations(ctl_suite_t *suite, dev_dtype_t type)
{
    bool mx = dev_dtype_is_mx(type);
    CTL_FOR_EACH_FLOAT (in) {
        mapping_t usual = {DEV_OP_QUANTIZE, in, type, in == DEV_BF16,
                           .prefix = mx ? "floor." : "per_row."};
        mapping_t other = {
            DEV_OP_QUANTIZE,        in, type, in == DEV_BF16, mx ? "ceil." : "per_tensor.",
            .params = {{mx}, {!mx}}};
        ADD_FORMS(suite, usual, shapes);
        ADD_FORMS(suite, usual, quantize_values);
        add_forms(suite, other, shapes, 1);
        ADD_FORMS(suite, other, quantize_values);
    }
}

static void add_dequantizations(ctl_suite_t *suite, dev_dtype_t type)
{
    CTL_FOR_EACH_FLOAT (out) {
        mapping_t dequantize = {DEV_OP_DEQUANTIZE, type, out, .typical = out == DEV_BF16};
        ADD_FORMS(suite, dequantize, shapes);
        ADD_FORMS(suite, dequantize, dequantize_values);
    }
}

static void add_activations(ctl_suite_t *suite)
{
    static const char *const functions[] = {"relu", "gelu", "gelu_tanh", "silu", "swiglu"};
    static const char *const gates[] = {"", "_split", "_interleaved"};
    static const form_t in_place[] = {{"in_place", RAGGED, .setup = CTL_SETUP_IN_PLACE}};
    for (int function = 0; function < (int)DEV_COUNT(functions); function++) {
        for (int gate = function == DEV_SWIGLU_CLAMPED; gate < (int)DEV_COUNT(gates); gate++) {
            dev_text_t prefix = ctl_text("%s%s.", functions[function], gates[gate]);
            CTL_FOR_EACH_FLOAT (type) {
                mapping_t activate = {DEV_OP_ACTIVATE, type,        type,
                                      type == DEV_F32, prefix.text, {{function}, {gate}}};
                ADD_FORMS(suite, activate, activate_values);
                if (gate == DEV_GATE_NONE && type == DEV_BF16)
                    ADD_FORMS(suite, activate, in_place);
            }
        }
    }
    CTL_FOR_EACH_FLOAT (in) {
        CTL_FOR_EACH_FLOAT (out) {
            mapping_t custom = {
                DEV_OP_ACTIVATE,
                in,
                out,
                in == DEV_BF16 && out == DEV_BF16,
                "swiglu_constants.",
                {{DEV_SWIGLU_CLAMPED}, {DEV_GATE_INTERLEAVED}, {.real = 1.25}, {.real = 1.5}},
            };
            ADD_FORMS(suite, custom, shapes);
        }
    }
}

/* gather_rows and sum_rows make `picked` rows from `rows`; the latter adds `terms` for each. */
static const struct {
    const char *name;
    int64_t rows, columns, picked, terms;
    dev_dtype_t indices;
    bool typical_only;
    ctl_picks_t picks;
    ctl_setup_t setup;
    ctl_values_t values;
} row_forms[] = {
    {"int32_indices", 19, 131, 37, 4, DEV_INT32, .typical_only = false},
    {"int64_indices", 7, 64, 5, 3, DEV_INT64, .setup = CTL_SETUP_WHOLE},
    {"long_rows", 3, 2053, 4, 1, DEV_INT32, .typical_only = true},
    {"many_rows", 300, 3, 263, 33, DEV_INT32, .typical_only = true},
    {"one_row", 1, 1, 9, 2, DEV_INT64, .typical_only = true},
    {"no_indices", 5, 33, 0, 2, DEV_INT32, .typical_only = true},
    {"no_columns", 5, 0, 3, 2, DEV_INT32, .typical_only = true},
    {"no_terms", 5, 33, 3, 0, DEV_INT32, .typical_only = true},
    {"views", 7, 67, 5, 3, DEV_INT32, true, .setup = CTL_SETUP_VIEWS},
    {"non_finite", 9, 67, 9, 3, DEV_INT32, true, .values = CTL_VALUES_NON_FINITE},
    {"negative_index", 7, 67, 9, 3, DEV_INT32, true, .picks = CTL_PICKS_NEGATIVE},
    {"index_past_end", 7, 67, 263, 3, DEV_INT32, true, .picks = CTL_PICKS_PAST_END},
    {"huge_index", 7, 67, 9, 3, DEV_INT64, true, .picks = CTL_PICKS_HUGE},
    {"wrapping_index", 7, 67, 9, 3, DEV_INT64, true, .picks = CTL_PICKS_WRAPPING},
};

/* `weights` is 0 for gather_rows. */
static void add_rows(ctl_suite_t *suite, dev_dtype_t in, dev_dtype_t weights, dev_dtype_t out,
                     bool typical)
{
    for (size_t i = 0; i < DEV_COUNT(row_forms); i++) {
        int64_t columns = row_forms[i].columns, terms = row_forms[i].terms;
        dev_layout_t picks = {0, weights ? 2 : 1, {row_forms[i].picked, weights ? terms : 0}};
        if ((row_forms[i].typical_only && !typical) || (!weights && !terms))
            continue;
        ctl_test_case_t entry = {
            .op = {weights ? DEV_OP_SUM_ROWS : DEV_OP_GATHER_ROWS,
                   .out.layout = ctl_matrix(out, row_forms[i].picked, columns),
                   .in = {{.layout = ctl_matrix(in, row_forms[i].rows, columns)},
                          ctl_operand_of(row_forms[i].indices, picks),
                          ctl_operand_of(weights, picks)}},
            .values = row_forms[i].values,
            .picks = row_forms[i].picks,
            .setup = row_forms[i].setup,
        };
        dev_text_t types = weights ? ctl_text("%s-%s-%s", dev_dtype_name(in),
                                              dev_dtype_name(weights), dev_dtype_name(out))
                                   : types_text(&entry.op);
        ctl_suite_add(suite, entry, types.text, row_forms[i].name);
        if (weights && !typical)
            return; /* there are 27 combinations of types, and one form shows each */
    }
}

void ctl_add_elementwise_cases(ctl_suite_t *suite)
{
    add_copies(suite);
    add_fills(suite);
    add_casts(suite);
    for (dev_dtype_t type = DEV_QINT8; type < DEV_DTYPE_END; type++)
        add_quantizations(suite, type);
    for (dev_dtype_t type = DEV_QINT8; type < DEV_DTYPE_END; type++)
        add_dequantizations(suite, type);
    add_activations(suite);
    CTL_FOR_EACH_DTYPE (type)
        add_rows(suite, type, 0, type, is_typical(type));
    CTL_FOR_EACH_FLOAT (in)
        CTL_FOR_EACH_FLOAT (weights)
            CTL_FOR_EACH_FLOAT (out)
                add_rows(suite, in, weights, out,
                         in == DEV_BF16 && weights == DEV_F32 && out == in);
}
