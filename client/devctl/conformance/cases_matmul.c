/* The cases of matmul and grouped matmul. They are small, since some devices are emulated, but each
 * of M, N and K passes 128 somewhere with a ragged end, and M falls on both sides of 16. */
#include <inttypes.h>

#include "client/devctl/cli/output/text.h"
#include "client/devctl/conformance/case.h"

/* The pairs of types that a form is tried on. */
enum {
    DENSE = 1,     /* two floats */
    INTEGER = 2,   /* two of int8 and qint8 */
    MX = 4,        /* two MX types */
    MX_WEIGHT = 8, /* a float by an MX type */
    INT_WEIGHT = 16,
    ALL = 31,
    /* Only on one pair of each kind of kernel: see is_typical(). */
    TYPICAL = 32,
    SOME = ALL | TYPICAL,
};

/* What has an entry for each of a batch or of the groups. */
enum { EACH_A = 1, EACH_B = 2, EACH_BIAS = 4 };

typedef struct {
    const char *name; /* NULL: named after its transposes and its shape */
    int64_t m, n, k;
    unsigned pairs;
    bool every_transpose, every_output; /* else "nt", and the usual output */
    bool bias, every_bias;              /* of the output's type; of each float type */
    int64_t batch[2];
    unsigned each;
    ctl_values_t values;
    ctl_setup_t setup;
    /* A grouped matmul has counts. */
    dev_dtype_t counts;
    bool host_counts;
    ctl_picks_t picks;
} form_t;

#define GROUPS(count, type) .batch = {count}, .counts = (type)
#define BOTH                (EACH_A | EACH_B)

static const form_t forms[] = {
    {NULL, 33, 67, 131, .pairs = ALL, .every_transpose = true, .every_output = true},
    {NULL, 1, 131, 257, .pairs = ALL, .every_transpose = true},
    {NULL, 131, 137, 37, .pairs = ALL, .every_transpose = true},
    {NULL, 64, 128, 128, .pairs = ALL, .setup = CTL_SETUP_WHOLE},
    {NULL, 4, 64, 1024, .pairs = ALL, .setup = CTL_SETUP_WHOLE},
    {NULL, 1, 1, 1, .pairs = ALL},
    {NULL, 16, 33, 96, .pairs = SOME},
    {NULL, 17, 31, 64, .pairs = SOME},
    {NULL, 7, 263, 33, .pairs = SOME},
    {NULL, 263, 1, 31, .pairs = SOME},
    {NULL, 19, 9, 1031, .pairs = SOME},
    {NULL, 0, 5, 32, .pairs = SOME},
    {NULL, 5, 0, 32, .pairs = SOME},
    {NULL, 5, 7, 0, .pairs = SOME},

    {"bias", 19, 67, 65, .pairs = ALL, .bias = true},
    {"small_m_bias", 3, 67, 65, .pairs = SOME, .bias = true, .every_bias = true},
    {"only_bias", 5, 7, 0, .pairs = SOME, .bias = true},
    {"batch", 18, 35, 67, .pairs = SOME, .every_transpose = true, .batch = {3}, .each = BOTH},
    {"batch_shares_a", 5, 35, 67, .pairs = SOME, .batch = {3}, .each = EACH_B, .bias = true},
    {"batch_shares_b", 7, 35, 67, .pairs = SOME, .batch = {3}, .each = EACH_A},
    {"batch_of_biases", 5, 9, 33, .pairs = SOME, .batch = {2, 3}, .each = BOTH | EACH_BIAS,
     .bias = true},
    {"empty_batch", 5, 9, 33, .pairs = DENSE, .each = BOTH},
    {"views", 19, 35, 67, .pairs = SOME, .bias = true, .setup = CTL_SETUP_VIEWS},
    {"small_m_views", 2, 35, 67, .pairs = SOME, .setup = CTL_SETUP_VIEWS},
    {"rewritten", 5, 32, 64, .pairs = SOME, .setup = CTL_SETUP_REWRITTEN},
    {"recopied", 5, 32, 64, .pairs = SOME, .setup = CTL_SETUP_RECOPIED},

    {"zeros", 17, 9, 65, .pairs = SOME, .values = CTL_VALUES_ZEROS},
    {"long_sum", 3, 5, 4099, .pairs = SOME, .values = CTL_VALUES_ONE_SIGN},
    {"non_finite", 19, 35, 67, .pairs = SOME & ~INTEGER, .values = CTL_VALUES_NON_FINITE},
    {"small_m_non_finite", 7, 35, 67, .pairs = SOME & ~INTEGER, .values = CTL_VALUES_NON_FINITE},
    {"extreme_scales", 19, 35, 67, .pairs = MX | MX_WEIGHT | TYPICAL,
     .values = CTL_VALUES_EXTREME_SCALES},
    {"small_m_extreme_scales", 2, 35, 67, .pairs = MX | MX_WEIGHT | TYPICAL,
     .values = CTL_VALUES_EXTREME_SCALES},
    {"opposite_scales", 19, 35, 259, .pairs = MX, .values = CTL_VALUES_OPPOSITE_SCALES},

    {"device_counts", 83, 35, 67, .pairs = ALL, GROUPS(6, DEV_INT32)},
    {"host_counts", 40, 64, 64, .pairs = ALL, GROUPS(4, DEV_INT64), .host_counts = true,
     .each = EACH_BIAS, .bias = true, .setup = CTL_SETUP_WHOLE},
    {"int64_counts", 21, 19, 35, .pairs = SOME, GROUPS(5, DEV_INT64), .bias = true,
     .every_transpose = true, .every_output = true},
    {"one_group", 137, 19, 35, .pairs = SOME, GROUPS(1, DEV_INT32)},
    {"300_groups", 70, 5, 33, .pairs = SOME, GROUPS(300, DEV_INT32)},
    {"rows_left_over", 75, 19, 35, .pairs = SOME, GROUPS(4, DEV_INT32), .picks = CTL_PICKS_SHORT,
     .each = EACH_BIAS, .bias = true},
    {"all_empty", 9, 19, 35, .pairs = SOME, GROUPS(4, DEV_INT32), .picks = CTL_PICKS_ZEROS},
    {"no_groups", 9, 19, 35, .pairs = DENSE, GROUPS(0, DEV_INT32)},
    {"no_rows", 0, 19, 35, .pairs = DENSE, GROUPS(4, DEV_INT32)},
    {"only_bias", 9, 19, 0, .pairs = DENSE, GROUPS(4, DEV_INT32), .each = EACH_BIAS, .bias = true},
    {"views", 21, 19, 35, .pairs = SOME, GROUPS(5, DEV_INT32), .setup = CTL_SETUP_VIEWS},
    {"rewritten", 21, 32, 64, .pairs = SOME, GROUPS(5, DEV_INT32), .setup = CTL_SETUP_REWRITTEN},
    {"opposite_scales", 21, 19, 259, .pairs = MX | TYPICAL, GROUPS(5, DEV_INT32),
     .values = CTL_VALUES_OPPOSITE_SCALES},
    {"negative_count", 21, 19, 35, .pairs = SOME, GROUPS(5, DEV_INT32),
     .picks = CTL_PICKS_NEGATIVE},
    {"counts_past_end", 21, 19, 35, .pairs = SOME, GROUPS(5, DEV_INT64),
     .picks = CTL_PICKS_PAST_END},
    {"huge_int32_count", 21, 19, 35, .pairs = DENSE, GROUPS(5, DEV_INT32), .picks = CTL_PICKS_HUGE},
    {"huge_int64_count", 21, 19, 35, .pairs = DENSE, GROUPS(5, DEV_INT64), .picks = CTL_PICKS_HUGE},
    {"wrapping_count", 21, 19, 35, .pairs = DENSE, GROUPS(5, DEV_INT64),
     .picks = CTL_PICKS_WRAPPING},
    {"host_counts_past_end", 21, 19, 35, .pairs = DENSE, GROUPS(5, DEV_INT64), .host_counts = true,
     .picks = CTL_PICKS_PAST_END},
};

typedef struct {
    dev_dtype_t a, b, bias, out;
    bool transpose_a, transpose_b;
} choice_t;

static unsigned kind_of(dev_dtype_t a, dev_dtype_t b)
{
    if (!dev_dtype_is_float(a))
        return dev_dtype_is_mx(a) ? MX : INTEGER;
    return a == b ? DENSE : dev_dtype_is_mx(b) ? MX_WEIGHT : INT_WEIGHT;
}

static bool is_typical(dev_dtype_t a, dev_dtype_t b)
{
    return (a == b && a != DEV_MXFP8_E5M2) ||
           (b == DEV_MXFP4 && (a == DEV_BF16 || a == DEV_MXFP8)) ||
           (a == DEV_F16 && b == DEV_QINT8);
}

static dev_dtype_t usual_output(dev_dtype_t a, dev_dtype_t b)
{
    return dev_dtype_is_float(a) ? a : a == DEV_INT8 && b == DEV_INT8 ? DEV_INT32 : DEV_BF16;
}

/* `layout`, after the form's batch if `part` has an entry for each. */
static dev_operand_t operand(const form_t *form, unsigned part, dev_layout_t layout)
{
    unsigned each = form->each | (form->counts ? EACH_B : 0);
    dev_layout_t out = {.dtype = layout.dtype};
    if (each & part) {
        out.shape[out.rank++] = form->batch[0];
        if (form->batch[1])
            out.shape[out.rank++] = form->batch[1];
    }
    for (uint32_t i = 0; i < layout.rank; i++)
        out.shape[out.rank++] = layout.shape[i];
    return (dev_operand_t){.layout = out};
}

static dev_op_t make_op(const form_t *form, choice_t choice)
{
    int64_t m = form->m, n = form->n, k = form->k;
    dev_layout_t a = choice.transpose_a ? ctl_matrix(choice.a, k, m) : ctl_matrix(choice.a, m, k);
    dev_layout_t b = choice.transpose_b ? ctl_matrix(choice.b, n, k) : ctl_matrix(choice.b, k, n);
    dev_op_t op = {
        .code = form->counts ? DEV_OP_GROUPED_MATMUL : DEV_OP_MATMUL,
        .out = operand(form, form->counts ? 0 : BOTH, ctl_matrix(choice.out, m, n)),
        .in = {operand(form, EACH_A, a), operand(form, EACH_B, b)},
        .params = {{choice.transpose_a}, {choice.transpose_b}},
    };
    if (form->bias)
        op.in[DEV_IN_BIAS] = operand(form, EACH_BIAS, (dev_layout_t){choice.bias, 1, {n}});
    if (form->counts)
        op.in[DEV_IN_COUNTS].layout = (dev_layout_t){form->counts, 1, {form->batch[0]}};
    return op;
}

static dev_text_t variant_text(const form_t *form, choice_t choice)
{
    dev_text_t transposes =
        ctl_text("%c%c", choice.transpose_a ? 't' : 'n', choice.transpose_b ? 't' : 'n');
    if (!form->name)
        return ctl_text("%s.%" PRId64 "x%" PRId64 "x%" PRId64, transposes.text, form->m, form->n,
                        form->k);
    if (form->every_bias)
        return ctl_text("%s.%s", form->name, dev_dtype_name(choice.bias));
    return form->every_transpose ? ctl_text("%s.%s", transposes.text, form->name)
                                 : ctl_text("%s", form->name);
}

/* The op table decides which choices exist, so a type that it gains is tested at once. */
static void add_if_defined(ctl_suite_t *suite, const form_t *form, choice_t choice)
{
    dev_error_t ignored;
    ctl_test_case_t entry = {.op = make_op(form, choice),
                             .values = form->values,
                             .picks = form->picks,
                             .setup = form->setup,
                             .host_counts = form->host_counts};
    if (dev_op_check(&entry.op, &ignored) != DEV_OK)
        return;
    dev_text_t types = ctl_text("%s-%s-%s", dev_dtype_name(choice.a), dev_dtype_name(choice.b),
                                dev_dtype_name(choice.out));
    ctl_suite_add(suite, entry, types.text, variant_text(form, choice).text);
}

/* Varies the transposes, the output and the bias, one at a time. */
static void add_form(ctl_suite_t *suite, const form_t *form, dev_dtype_t a, dev_dtype_t b)
{
    dev_dtype_t out = usual_output(a, b);
    add_if_defined(suite, form, (choice_t){a, b, out, out, false, true});
    if (form->every_transpose) {
        add_if_defined(suite, form, (choice_t){a, b, out, out, false, false});
        add_if_defined(suite, form, (choice_t){a, b, out, out, true, false});
        add_if_defined(suite, form, (choice_t){a, b, out, out, true, true});
    }
    CTL_FOR_EACH_FLOAT (other) {
        if (form->every_output && other != out)
            add_if_defined(suite, form, (choice_t){a, b, other, other, false, true});
        if (form->every_bias && other != out)
            add_if_defined(suite, form, (choice_t){a, b, other, out, false, true});
    }
}

static void add_pair(ctl_suite_t *suite, dev_dtype_t a, dev_dtype_t b, bool grouped)
{
    for (const form_t *form = forms; form < forms + DEV_COUNT(forms); form++)
        if ((form->counts != 0) == grouped && form->pairs & kind_of(a, b) &&
            (!(form->pairs & TYPICAL) || is_typical(a, b)))
            add_form(suite, form, a, b);
}

void ctl_add_matmul_cases(ctl_suite_t *suite)
{
    for (int grouped = 0; grouped < 2; grouped++)
        CTL_FOR_EACH_DTYPE (a)
            CTL_FOR_EACH_DTYPE (b)
                if (dev_matmul_defined(a, b))
                    add_pair(suite, a, b, grouped);
}
