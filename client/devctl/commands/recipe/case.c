#include "client/devctl/commands/recipe/case.h"

#include <inttypes.h>
#include <string.h>
#include <strings.h>

#include "client/devctl/cli/output/text.h"
#include "proto/base/units.h"

#define USUAL_FILES "output/npu_out.bin", "output/cpu_output.bin"

const ctl_recipe_t ctl_recipes[] = {
    {"matmul_a16w16", DEV_BF16, DEV_BF16, DEV_BF16, false, 0, USUAL_FILES},
    {"matmul_a32w32", DEV_F32, DEV_F32, DEV_F32, false, 0, USUAL_FILES},
    {"quant_matmul_int8", DEV_INT8, DEV_INT8, DEV_INT32, false, 0, USUAL_FILES},
    {"quant_matmul_mxfp4", DEV_MXFP4, DEV_MXFP4, DEV_BF16, false, 64, USUAL_FILES},
    {"quant_matmul_mxfp8", DEV_MXFP8, DEV_MXFP8, DEV_BF16, false, 32, USUAL_FILES},
    {"weight_quant_matmul_mxfp8fp4", DEV_MXFP8, DEV_MXFP4, DEV_BF16, false, 32, USUAL_FILES},
    {"quant_grouped_matmul_mxfp4", DEV_MXFP4, DEV_MXFP4, DEV_BF16, true, 64, USUAL_FILES},
    {"quant_grouped_matmul_mxfp8", DEV_MXFP8, DEV_MXFP8, DEV_BF16, true, 32, USUAL_FILES},
    {"weight_quant_grouped_matmul_mxfp8fp4", DEV_MXFP8, DEV_MXFP4, DEV_BF16, true, 32,
     "output/output_npu.bin", "output/output_cpu.bin"},
    {"quant_matmul_hifp8", DEV_HIF8, DEV_HIF8, DEV_BF16, false, 0, USUAL_FILES},
    {"quant_grouped_matmul_hif8", DEV_HIF8, DEV_HIF8, DEV_BF16, true, 0, USUAL_FILES},
    {0},
};

const char *ctl_recipe_arguments(const ctl_recipe_t *recipe)
{
    if (ctl_recipe_is_mixed(recipe))
        return recipe->grouped ? "GROUP_NUM M K N" : "M K N";
    return recipe->grouped ? "GROUP_NUM M K N [TRANS_A TRANS_B]" : "M K N [TRANS_A TRANS_B]";
}

dev_layout_t ctl_case_output(const ctl_case_t *shape)
{
    int64_t matrices = ctl_case_splits_k(shape) ? shape->groups : 1;
    return (dev_layout_t){shape->recipe->out, 2, {matrices * shape->m, shape->n}};
}

/* Each of a recipe's other layouts has a program of its own, whose name a user may well type. */
static const char *option_for_program(const char *name, const ctl_recipe_t *recipe)
{
    size_t size = strlen(recipe->name);
    if (strncmp(name, recipe->name, size) != 0)
        return NULL;
    if (strstr(name + size, "_scale_b_nz"))
        return "--scale-nz";
    return strstr(name + size, "_weight_nz") ? "--nz" : NULL;
}

/* A HiFloat8 recipe has a program for each scaling, and takes their names too. */
static bool read_name(const char *name, const ctl_recipe_t *recipe, ctl_scaling_t *out_scaling)
{
    static const char grouping[] = "_split_m";
    size_t size = strlen(recipe->name);
    if (strncmp(name, recipe->name, size) != 0)
        return false;
    const char *suffix = name + size;
    if (recipe->a != DEV_HIF8)
        return !*suffix;
    if (recipe->grouped && strncmp(suffix, grouping, strlen(grouping)) == 0)
        suffix += strlen(grouping);
    *out_scaling = strcmp(suffix, "_tt") == 0   ? CTL_PER_TENSOR
                   : strcmp(suffix, "_tc") == 0 ? CTL_PER_COLUMN
                                                : CTL_NO_SCALING;
    return *out_scaling || !*suffix;
}

static dev_status_t find_recipe(const char *name, ctl_case_t *shape, dev_error_t *err)
{
    ctl_guess_t guess = {.typed = name};
    for (const ctl_recipe_t *recipe = ctl_recipes; recipe->name; recipe++) {
        const char *option = option_for_program(name, recipe);
        if (option)
            return dev_fail(err, DEV_ERR_INVALID, "here that program is \"%s %s\"", recipe->name,
                            option);
        if (read_name(name, recipe, &shape->scaling)) {
            shape->recipe = recipe;
            return DEV_OK;
        }
        ctl_guess_offer(&guess, recipe->name);
    }
    dev_error_set(err, DEV_ERR_INVALID, "there is no recipe %s (\"devctl recipe\" lists them)",
                  ctl_text_quoted(name).text);
    ctl_guess_append(&guess, err);
    return DEV_ERR_INVALID;
}

static dev_status_t parse_flag(const char *name, const char *text, bool *out_flag, dev_error_t *err)
{
    static const char *const words[] = {"0", "1", "false", "true", "f", "t", "no", "yes", "n", "y"};
    for (size_t i = 0; i < DEV_COUNT(words); i++) {
        if (strcasecmp(text, words[i]) == 0) {
            *out_flag = i % 2;
            return DEV_OK;
        }
    }
    return dev_fail(err, DEV_ERR_INVALID, "%s is %s, but must be 0, 1, false or true", name,
                    ctl_text_quoted(text).text);
}

static dev_status_t need_multiple(const ctl_case_t *shape, const char *name, int64_t size,
                                  int64_t unit, dev_error_t *err)
{
    if (size % unit == 0)
        return DEV_OK;
    if (unit == 2)
        return dev_fail(err, DEV_ERR_INVALID,
                        "%s is %" PRId64 ", but must be even, since fp4 is stored two to a byte "
                        "along it with these transposes",
                        name, size);
    return dev_fail(err, DEV_ERR_INVALID, "%s is %" PRId64 ", but %s needs a multiple of %" PRId64,
                    name, size, shape->recipe->name, unit);
}

static dev_status_t check_layouts(const ctl_case_t *shape, dev_error_t *err)
{
    const ctl_recipe_t *recipe = shape->recipe;
    const char *fault = NULL;
    if (shape->nz && !recipe->nz_width)
        fault = "has no NZ form, so it takes no --nz";
    else if (shape->scale_nz && !ctl_recipe_is_grouped_fp8(recipe))
        fault = "takes no --scale-nz, which is for quant_grouped_matmul_mxfp8";
    else if (shape->scale_nz && shape->nz)
        fault = "takes --nz or --scale-nz, not both";
    else if (ctl_recipe_is_mixed(recipe) && (shape->trans_a || !shape->trans_b))
        fault = "exists only with TRANS_A 0 and TRANS_B 1";
    else if (ctl_case_splits_k(shape) && !ctl_recipe_is_grouped_fp8(recipe))
        fault = "exists only with TRANS_A 0";
    else if (ctl_case_splits_k(shape) && (shape->trans_b || shape->nz || shape->scale_nz))
        fault = "with TRANS_A 1 has groups along K, which need TRANS_B 0 and no --nz or --scale-nz";
    return fault ? dev_fail(err, DEV_ERR_INVALID, "%s %s", recipe->name, fault) : DEV_OK;
}

dev_status_t ctl_case_check(const ctl_case_t *shape, dev_error_t *err)
{
    DEV_TRY(check_layouts(shape, err));
    const ctl_recipe_t *recipe = shape->recipe;
    int64_t m = shape->m, k = shape->k, n = shape->n;
    if (ctl_recipe_is_mixed(recipe)) {
        DEV_TRY(need_multiple(shape, "K", k, 64, err));
        DEV_TRY(need_multiple(shape, "N", n, recipe->grouped ? 1 : 16, err));
    }
    if (recipe->a == DEV_MXFP4) {
        DEV_TRY(need_multiple(shape, shape->trans_a ? "M" : "K", shape->trans_a ? m : k, 2, err));
        DEV_TRY(need_multiple(shape, shape->trans_b ? "K" : "N", shape->trans_b ? k : n, 2, err));
    }
    if (recipe->a == DEV_INT8 && k > DEV_MAX_INT8_K)
        return dev_fail(err, DEV_ERR_INVALID,
                        "K is %" PRId64 ", but an int32 holds the sum of at most %d int8 products",
                        k, DEV_MAX_INT8_K);
    const dev_layout_t layouts[] = {
        {recipe->a, 2, {m, k}},
        {recipe->b, 3, {ctl_case_splits_k(shape) ? 1 : shape->groups, n, k}},
        ctl_case_output(shape),
    };
    for (size_t i = 0; i < DEV_COUNT(layouts); i++)
        if (dev_layout_check(&layouts[i], err) != DEV_OK)
            return err->status = DEV_ERR_INVALID;
    return DEV_OK;
}

dev_status_t ctl_case_parse(ctl_case_t *shape, char *const *words, size_t count, dev_error_t *err)
{
    DEV_TRY(find_recipe(*words++, shape, err));
    const ctl_recipe_t *recipe = shape->recipe;
    size_t given = count - 1, sizes = recipe->grouped ? 4 : 3;
    if (given != sizes && given != sizes + 2)
        return dev_fail(err, DEV_ERR_INVALID, "%s takes %s, but was given %s", recipe->name,
                        ctl_recipe_arguments(recipe), ctl_text_count(given, "argument").text);
    if (recipe->grouped)
        DEV_TRY(dev_parse_integer("GROUP_NUM", *words++, 1, DEV_MAX_GROUPS, &shape->groups, err));
    DEV_TRY(dev_parse_integer("M", words[0], 1, INT32_MAX, &shape->m, err));
    DEV_TRY(dev_parse_integer("K", words[1], 1, INT32_MAX, &shape->k, err));
    DEV_TRY(dev_parse_integer("N", words[2], 1, INT32_MAX, &shape->n, err));
    shape->trans_b = true;
    if (given > sizes) {
        DEV_TRY(parse_flag("TRANS_A", words[3], &shape->trans_a, err));
        DEV_TRY(parse_flag("TRANS_B", words[4], &shape->trans_b, err));
    }
    shape->nz |= ctl_recipe_is_mixed(recipe);
    return ctl_case_check(shape, err);
}
