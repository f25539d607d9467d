#include "kernels/reference/cases.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>

#include "kernels/reference/reference.h"

/* ---- The forms that every op gets ---- */

enum { BATCH = 6 }; /* of the forms that reshape it; none of their other lengths is 6 */

static void drop_ones(dev_op_t *op)
{
    for (unsigned i = 0; i < DEV_MAX_OPERANDS; i++) {
        dev_layout_t *layout = &op->operands[i].layout, old = *layout;
        layout->rank = 0;
        for (uint32_t at = 0; at < old.rank; at++)
            if (old.shape[at] != 1)
                layout->shape[layout->rank++] = old.shape[at];
    }
}

static void split_batch(dev_op_t *op)
{
    for (unsigned i = 0; i < DEV_MAX_OPERANDS; i++) {
        dev_layout_t *layout = &op->operands[i].layout;
        if (layout->rank && layout->rank <= 3 && layout->shape[0] == BATCH)
            *layout = (dev_layout_t){layout->dtype,
                                     layout->rank + 5,
                                     {2, 1, 3, 1, 1, 1, layout->shape[1], layout->shape[2]}};
    }
}

static void empty_batch(dev_op_t *op)
{
    for (unsigned i = 0; i < DEV_MAX_OPERANDS; i++)
        if (op->operands[i].layout.shape[0] == BATCH)
            op->operands[i].layout.shape[0] = 0;
}

static const dev_form_t common_forms[] = {
    {NULL, 37, 131, 19, .varies = DEV_VARY_TYPES},
    {NULL, 17, 67, 35, .needs = DEV_VARY_PARAMS},
    {NULL, 19, 35, 33, .varies = DEV_VARY_TYPES, .needs = DEV_VARY_OPTIONAL},
    {NULL, 16, 256, 32, .varies = DEV_VARY_INDICES, .setup = DEV_SETUP_WHOLE},
    {NULL, 2, 2053, .depth = 3},
    {NULL, 263, 1, .depth = 31},
    {NULL, 1, 1, .depth = 1},
    {NULL, 0, 33, .depth = 32},
    {NULL, 3, 0, .depth = 32},
    {"no_depth", 5, 7, .varies = DEV_VARY_OPTIONAL},
    {"vector", 1, 4099, 1, .reshape = drop_ones},
    {"scalar", 1, 1, 1, .reshape = drop_ones},
    {"rank_8", 5, 9, 33, BATCH, .reshape = split_batch},
    {"empty_batch", 5, 9, 33, BATCH, .reshape = empty_batch},
    {"strided", 19, 35, 67, 2, true, .varies = DEV_VARY_PARAMS},
    {"views", 19, 35, 67, .setup = DEV_SETUP_VIEWS},
    {"in_place", 37, 131, 19, .varies = DEV_VARY_PARAMS, .setup = DEV_SETUP_IN_PLACE},
    {"rewritten", 5, 32, 64, .setup = DEV_SETUP_REWRITTEN},
    {"zeros", 17, 9, 65, .values = DEV_VALUES_ZEROS},
    {"non_finite", 19, 35, 67, .values = DEV_VALUES_NON_FINITE},
    {"all_zero", 9, 19, 35, 4, .indices = DEV_INDICES_ZEROS},
    {"negative", 21, 19, 35, 5, .indices = DEV_INDICES_NEGATIVE},
    {"past_end", 263, 19, 3, 5, .indices = DEV_INDICES_PAST_END},
    {"huge", 21, 19, 35, 5, .varies = DEV_VARY_INDICES, .indices = DEV_INDICES_HUGE},
    {"wrapping", 21, 19, 35, 5, .needs = DEV_VARY_INDICES, .indices = DEV_INDICES_WRAPPING},
};

/* ---- Which forms a variant gets ---- */

static unsigned unusual_ways(const dev_op_t *variant, const dev_reference_t *reference)
{
    const uint64_t usual = DEV_TYPE(DEV_BF16) | DEV_TYPE(DEV_QINT8) | DEV_TYPE(DEV_MXFP4);
    const dev_op_def_t *def = dev_op_def(variant->code);
    unsigned ways = 0, operands = 0;
    for (unsigned i = 0; i < def->operand_count; i++) {
        const dev_operand_info_t *info = &def->operands[i];
        dev_dtype_t dtype = variant->operands[i].layout.dtype;
        if (dtype && info->optional)
            operands |= DEV_VARY_OPTIONAL;
        if (dtype == DEV_INT64 && dev_role_is_bounded(info->role))
            operands |= DEV_VARY_INDICES;
        if (dtype && info->dtypes & DEV_TYPE(DEV_BF16) && !(usual & DEV_TYPE(dtype)))
            ways |= DEV_VARY_TYPES;
    }
    for (unsigned i = 0; i < def->param_count; i++)
        ways |= variant->params[i].integer ? DEV_VARY_PARAMS : 0;
    return operands | (reference->unusual ? reference->unusual(variant) : ways);
}

static bool takes(const dev_form_t *form, unsigned ways)
{
    return (ways & form->needs) == form->needs && !(ways & ~form->needs & ~form->varies) &&
           __builtin_popcount(ways & ~form->needs & ~(unsigned)DEV_VARY_TYPES) <= 1;
}

/* Whether a shaped op has what the form is meant to test. */
static bool is_relevant(const dev_form_t *form, const dev_op_t *op)
{
    const dev_op_def_t *def = dev_op_def(op->code);
    const dev_layout_t *alias = &op->operands[dev_op_first_alias(def)].layout;
    bool strided = false, bounded = false;
    for (unsigned i = 0; i < def->operand_count; i++) {
        strided |= op->operands[i].strided;
        bounded |= op->operands[i].layout.dtype && dev_role_is_bounded(def->operands[i].role);
    }
    if (form->setup == DEV_SETUP_IN_PLACE)
        return def->operands[0].may_alias && alias->dtype == op->out.layout.dtype &&
               dev_layout_same_shape(alias, &op->out.layout);
    if (form->values == DEV_VALUES_EXTREME_SCALES || form->values == DEV_VALUES_OPPOSITE_SCALES)
        return dev_dtype_is_mx(op->in[form->values == DEV_VALUES_EXTREME_SCALES].layout.dtype);
    return (strided || !form->strided) && !(strided && form->reshape) &&
           (bounded || !form->indices) && (op->in[0].layout.dtype || !form->values);
}

static bool shape_case(const dev_form_t *form, dev_op_t *op)
{
    const dev_op_def_t *def = dev_op_def(op->code);
    dev_example_size_t size = {form->rows, form->columns, form->depth, form->batch, form->strided};
    dev_error_t ignored;
    for (unsigned i = 0; i < def->param_count; i++)
        if (def->params[i].kind == DEV_PARAM_REAL)
            op->params[i].real = form->reals[i];
    if (dev_example_shape(op, size, &ignored) != DEV_OK || !is_relevant(form, op))
        return false;
    if (form->reshape)
        form->reshape(op);
    for (unsigned i = 0; i < def->operand_count; i++)
        if (op->operands[i].layout.dtype && dev_layout_check(&op->operands[i].layout, &ignored))
            return false;
    return dev_op_check(op, &ignored) == DEV_OK;
}

/* ---- Names ---- */

DEV_PRINTF(2, 3) static void append(dev_text_t *text, const char *format, ...)
{
    va_list arguments;
    size_t length = strlen(text->text);
    va_start(arguments, format);
    vsnprintf(text->text + length, sizeof text->text - length, format, arguments);
    va_end(arguments);
}

dev_text_t dev_op_types_text(const dev_op_t *op)
{
    const dev_op_def_t *def = dev_op_def(op->code);
    dev_text_t text = {""};
    /* A first input that may have any type mostly has that of `out`. */
    bool implied = def->operand_count > 1 && def->operands[1].dtypes == DEV_ALL_TYPES &&
                   op->in[0].layout.dtype == op->out.layout.dtype;
    for (unsigned i = 1; i < def->operand_count; i++)
        if (!def->operands[i].optional && !dev_role_is_bounded(def->operands[i].role) &&
            !def->operands[i].type_of && (i > 1 || !implied))
            append(&text, "%s-", dev_dtype_name(op->operands[i].layout.dtype));
    append(&text, "%s", dev_dtype_name(op->out.layout.dtype));
    return text;
}

static dev_text_t variant_text(const dev_op_t *variant, const dev_form_t *form)
{
    const dev_op_def_t *def = dev_op_def(variant->code);
    const dev_param_t *params = variant->params;
    dev_text_t text = {""};
    if (def->is_matmul && (!form->name || form->varies & DEV_VARY_PARAMS))
        append(&text, "%c%c.", "nt"[params[0].integer], "nt"[params[1].integer]);
    for (unsigned i = 0; i < def->param_count && !def->is_matmul; i++) {
        const dev_param_info_t *info = &def->params[i];
        if (params[i].integer || (i == 0 && info->choices))
            append(&text, "%s.", info->choices ? info->choices[params[i].integer] : info->name);
    }
    for (unsigned i = 0; i < def->operand_count; i++) {
        const dev_operand_info_t *info = &def->operands[i];
        dev_dtype_t dtype = variant->operands[i].layout.dtype;
        if (info->optional ? dtype : dev_role_is_bounded(info->role) && dtype == DEV_INT64)
            append(&text, "%s_%s.", dev_dtype_name(dtype), info->name);
    }
    if (form->name)
        append(&text, "%s", form->name);
    else
        append(&text, "%" PRId64 "x%" PRId64, form->rows, form->columns);
    if (!form->name && def->is_matmul)
        append(&text, "x%" PRId64, form->depth);
    return text;
}

/* ---- The cases ---- */

typedef struct {
    void (*visit)(void *context, const dev_case_t *found);
    void *context;
    dev_text_t types[256]; /* the combinations that have had a case */
    size_t type_count;
} visitor_t;

static bool has_met(const visitor_t *visitor, const dev_text_t *types)
{
    for (size_t i = 0; i < visitor->type_count; i++)
        if (strcmp(visitor->types[i].text, types->text) == 0)
            return true;
    return false;
}

static void visit_case(visitor_t *visitor, const dev_op_t *variant, const dev_form_t *form)
{
    dev_case_t found = {*variant, form, dev_op_types_text(variant), variant_text(variant, form)};
    if (!shape_case(form, &found.op))
        return;
    if (!has_met(visitor, &found.types) && visitor->type_count < DEV_COUNT(visitor->types))
        visitor->types[visitor->type_count++] = found.types;
    visitor->visit(visitor->context, &found);
}

/* The plainest variant with those types, if there is one. `any` stands for "*". */
static bool find_variant(const dev_op_def_t *def, const char *const names[3], dev_dtype_t any,
                         dev_op_t *out_variant)
{
    dev_variants_t variants = {.code = def->code};
    dev_dtype_t dtypes[DEV_MAX_OPERANDS] = {0};
    for (unsigned step = 1; step <= def->operand_count; step++) {
        const unsigned i = step % def->operand_count; /* `out` is last */
        variants.dtypes[i] = def->operands[i].optional;
        if (def->operands[i].optional || dev_role_is_bounded(def->operands[i].role))
            continue;
        dtypes[i] = **names == '*' ? any : dev_dtype_from_name(*names);
        variants.dtypes[i] = DEV_TYPE(dtypes[i]);
        names++;
    }
    *out_variant = (dev_op_t){0};
    if (!dev_variants_next(&variants, out_variant))
        return false;
    for (unsigned i = 0; i < def->operand_count; i++)
        if (dtypes[i])
            out_variant->operands[i].layout.dtype = dtypes[i];
    return true;
}

static void visit_types(visitor_t *visitor, const dev_op_def_t *def, const char *const names[3],
                        const dev_form_t *forms)
{
    const bool varies = *names[0] == '*' || *names[1] == '*';
    dev_op_t variant;
    for (dev_dtype_t any = 0; (any = dev_dtype_next(any));) {
        if (varies && any == DEV_FAMILY(any))
            continue;
        if (find_variant(def, names, any, &variant))
            for (const dev_form_t *form = forms; form->name; form++)
                visit_case(visitor, &variant, form);
        if (!varies)
            return;
    }
}

void dev_cases_visit(const dev_op_def_t *def, void (*visit)(void *context, const dev_case_t *found),
                     void *context)
{
    static const dev_form_t remaining_types = {"types", 9, 67, .depth = 19};
    const dev_reference_t *reference = dev_reference_list[DEV_OP_INDEX(def->code)];
    const dev_variants_t variants = {.code = def->code};
    const size_t common = DEV_COUNT(common_forms);
    visitor_t visitor = {.visit = visit, .context = context};
    for (dev_op_t variant = {0}; dev_variants_next(&variants, &variant);) {
        unsigned ways = unusual_ways(&variant, reference);
        for (size_t i = 0; i < common + reference->form_count; i++) {
            const dev_form_t *form = i < common ? &common_forms[i] : &reference->forms[i - common];
            if (takes(form, ways))
                visit_case(&visitor, &variant, form);
        }
    }
    for (dev_op_t variant = {0}; dev_variants_next(&variants, &variant);) {
        const dev_text_t types = dev_op_types_text(&variant);
        if (!has_met(&visitor, &types))
            visit_case(&visitor, &variant, &remaining_types);
    }
    for (const dev_type_cases_t *cases = dev_type_cases; cases->ops; cases++)
        for (size_t i = 0; cases->ops & DEV_OP_BIT(def->code) && cases->types[i][0]; i++)
            visit_types(&visitor, def, cases->types[i], cases->forms);
}
