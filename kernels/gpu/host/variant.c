#include "kernels/gpu/host/variant.h"

#include <inttypes.h>
#include <jansson.h>
#include <stdlib.h>

static bool holds(dev_gpu_range_t range, int64_t value)
{
    return value >= range.least && value <= range.most;
}

bool dev_gpu_filter_matches(const dev_gpu_filter_t *filter, const dev_op_t *op)
{
    if (!(filter->ops & DEV_OP_BIT(op->code) && filter->a & DEV_TYPE(op->in[0].layout.dtype) &&
          filter->b & DEV_TYPE(op->in[1].layout.dtype) &&
          filter->out & DEV_TYPE(op->out.layout.dtype)))
        return false;
    if (op->code == DEV_OP_QUANTIZE && op->args.quantize.scale_rounding == DEV_SCALE_SEARCH &&
        !filter->searches)
        return false;
    if (!dev_op_def(op->code)->is_matmul)
        return holds(filter->m, dev_layout_rows(&op->out.layout)) &&
               holds(filter->n, dev_layout_columns(&op->out.layout));
    const dev_matmul_args_t *args = &op->args.matmul;
    int64_t groups = args->grouped ? DEV_MAX(args->batch, 1) : 1;
    return holds(filter->transpose_a, args->transpose_a) &&
           holds(filter->transpose_b, args->transpose_b) &&
           holds(filter->m, (args->m + groups - 1) / groups) && holds(filter->n, args->n) &&
           holds(filter->k, args->k);
}

/* ---- Values. Each error names its key. ---- */

#define NAME_LETTERS "abcdefghijklmnopqrstuvwxyzABCDEFGHIJKLMNOPQRSTUVWXYZ0123456789_"

dev_status_t dev_gpu_name_parse(const char *text, size_t size, const char *what,
                                dev_gpu_name_t *out_name, dev_error_t *err)
{
    dev_gpu_name_t name = {{0}};
    memcpy(name.text, text, DEV_MIN(size, sizeof name.text - 1));
    if (size == 0 || strspn(name.text, NAME_LETTERS) != size)
        return dev_fail(err, DEV_ERR_INVALID,
                        "%s is \"%s\", but must be 1 to %zu letters, digits and underscores", what,
                        dev_text_printable(text, size).text, sizeof name.text - 1);
    *out_name = name;
    return DEV_OK;
}

/* Parses {"KEY": [...]}. The caller gives *out_list to json_decref(). */
static dev_status_t read_list(const char *text, size_t size, const char *key, size_t most,
                              json_t **out_list, dev_error_t *err)
{
    if (dev_text_read_utf8(&text, &size, err) != DEV_OK)
        return err->status = DEV_ERR_INVALID;
    json_error_t problem;
    json_t *root = json_loadb(text, size, JSON_REJECT_DUPLICATES, &problem);
    if (!root)
        return dev_fail(err, DEV_ERR_INVALID, "line %d is not JSON: %s", problem.line,
                        dev_text_printable(problem.text, strlen(problem.text)).text);
    json_t *list = json_object_get(root, key);
    dev_status_t status = DEV_OK;
    if (!json_is_array(list))
        status = dev_fail(err, DEV_ERR_INVALID, "there is no list of \"%s\"", key);
    else if (json_array_size(list) > most)
        status = dev_fail(err, DEV_ERR_LIMIT, "%zu %s are more than the limit of %zu",
                          json_array_size(list), key, most);
    else
        *out_list = json_incref(list);
    json_decref(root);
    return status;
}

static bool is_among(const char *key, const char *const *keys)
{
    while (*keys && strcmp(*keys, key) != 0)
        keys++;
    return *keys;
}

/* A misspelt limit would otherwise give a kernel an op that it cannot do. */
static dev_status_t check_keys(json_t *object, const char *const *keys, dev_error_t *err)
{
    static const char *const filter_keys[] = {"ops",         "a", "b", "out", "transpose_a",
                                              "transpose_b", "m", "n", "k",   NULL};
    if (!json_is_object(object))
        return dev_fail(err, DEV_ERR_INVALID, "it is not an object");
    for (void *at = json_object_iter(object); at; at = json_object_iter_next(object, at)) {
        const char *key = json_object_iter_key(at);
        if (!is_among(key, keys) && !is_among(key, filter_keys))
            return dev_fail(err, DEV_ERR_INVALID, "\"%s\" is not a known key",
                            dev_text_printable(key, strlen(key)).text);
    }
    return DEV_OK;
}

static dev_status_t read_name(const json_t *value, const char *key, dev_gpu_name_t *out_name,
                              dev_error_t *err)
{
    if (!json_is_string(value))
        return dev_fail(err, DEV_ERR_INVALID, "%s is missing, or is not a string", key);
    return dev_gpu_name_parse(json_string_value(value), json_string_length(value), key, out_name,
                              err);
}

static dev_status_t read_names(const json_t *object, const char *key, size_t most,
                               dev_gpu_name_t *out_names, size_t *out_count, dev_error_t *err)
{
    const json_t *list = json_object_get(object, key);
    *out_count = json_array_size(list);
    if (*out_count == 0 || *out_count > most)
        return dev_fail(err, DEV_ERR_INVALID, "%s must be a list of 1 to %zu names", key, most);
    for (size_t i = 0; i < *out_count; i++)
        DEV_TRY(read_name(json_array_get(list, i), key, &out_names[i], err));
    return DEV_OK;
}

static dev_status_t read_integer(const json_t *value, const char *key, dev_gpu_range_t range,
                                 int64_t *out_integer, dev_error_t *err)
{
    if (!json_is_integer(value))
        return dev_fail(err, DEV_ERR_INVALID, "%s is missing, or is not an integer", key);
    int64_t integer = json_integer_value(value);
    if (integer < range.least || integer > range.most)
        return dev_fail(err, DEV_ERR_INVALID,
                        "%s is %" PRId64 ", but must be from %" PRId64 " to %" PRId64, key, integer,
                        range.least, range.most);
    *out_integer = integer;
    return DEV_OK;
}

/* NULL leaves *flag as it is. */
static dev_status_t read_flag(const json_t *value, const char *key, bool *flag, dev_error_t *err)
{
    if (value && !json_is_boolean(value))
        return dev_fail(err, DEV_ERR_INVALID, "%s must be true or false", key);
    if (value)
        *flag = json_is_true(value);
    return DEV_OK;
}

/* ---- Filters ---- */

/* Both give 0 for a name that they do not know. */
static uint64_t op_bit(const char *name)
{
    const dev_op_def_t *def = dev_op_named(name);
    return def ? DEV_OP_BIT(def->code) : 0;
}

static uint64_t dtype_bit(const char *name)
{
    return DEV_TYPE(dev_dtype_from_name(name)) & DEV_ALL_TYPES;
}

static dev_status_t parse_set(const json_t *object, const char *key,
                              uint64_t (*bit_of)(const char *), uint64_t *out_set, dev_error_t *err)
{
    dev_gpu_name_t names[64];
    size_t count;
    DEV_TRY(read_names(object, key, DEV_COUNT(names), names, &count, err));
    *out_set = 0;
    for (size_t i = 0; i < count; i++) {
        if (!bit_of(names[i].text))
            return dev_fail(err, DEV_ERR_INVALID, "%s has the unknown name \"%s\"", key,
                            names[i].text);
        *out_set |= bit_of(names[i].text);
    }
    return DEV_OK;
}

static dev_status_t parse_types(const json_t *object, const char *key, uint64_t *out_set,
                                dev_error_t *err)
{
    *out_set = UINT64_MAX;
    return json_object_get(object, key) ? parse_set(object, key, dtype_bit, out_set, err) : DEV_OK;
}

static dev_status_t parse_flag(const json_t *object, const char *key, dev_gpu_range_t *out_range,
                               dev_error_t *err)
{
    const json_t *value = json_object_get(object, key);
    bool flag = false;
    DEV_TRY(read_flag(value, key, &flag, err));
    *out_range = (dev_gpu_range_t){flag, flag || !value};
    return DEV_OK;
}

static dev_status_t parse_range(const json_t *object, const char *key, dev_gpu_range_t *out_range,
                                dev_error_t *err)
{
    const json_t *pair = json_object_get(object, key);
    *out_range = (dev_gpu_range_t){0, INT64_MAX};
    if (!pair)
        return DEV_OK;
    if (json_array_size(pair) != 2)
        return dev_fail(err, DEV_ERR_INVALID, "%s must be [least, most]", key);
    DEV_TRY(read_integer(json_array_get(pair, 0), key, *out_range, &out_range->least, err));
    return read_integer(json_array_get(pair, 1), key, *out_range, &out_range->most, err);
}

/* A key that is absent, other than "ops", admits all. */
static dev_status_t parse_filter(const json_t *object, dev_gpu_filter_t *out_filter,
                                 dev_error_t *err)
{
    DEV_TRY(parse_set(object, "ops", op_bit, &out_filter->ops, err));
    DEV_TRY(parse_types(object, "a", &out_filter->a, err));
    DEV_TRY(parse_types(object, "b", &out_filter->b, err));
    DEV_TRY(parse_types(object, "out", &out_filter->out, err));
    DEV_TRY(parse_flag(object, "transpose_a", &out_filter->transpose_a, err));
    DEV_TRY(parse_flag(object, "transpose_b", &out_filter->transpose_b, err));
    DEV_TRY(parse_range(object, "m", &out_filter->m, err));
    DEV_TRY(parse_range(object, "n", &out_filter->n, err));
    return parse_range(object, "k", &out_filter->k, err);
}

/* ---- Variants ---- */

#define MAX_TILE_SIDE 65536

static dev_status_t parse_size(const json_t *value, const char *key, uint32_t least, uint32_t most,
                               uint32_t *out_size, dev_error_t *err)
{
    int64_t size;
    DEV_TRY(read_integer(value, key, (dev_gpu_range_t){least, most}, &size, err));
    *out_size = (uint32_t)size;
    return DEV_OK;
}

/* Admits only what the argument structs can describe. */
static dev_status_t parse_geometry(const json_t *object, dev_gpu_variant_t *variant,
                                   dev_error_t *err)
{
    bool matmul = false, other = false;
    DEV_FOR_EACH_OP (def)
        if (variant->serves.ops & DEV_OP_BIT(def->code))
            *(def->is_matmul ? &matmul : &other) = true;
    if (matmul && other)
        return dev_fail(err, DEV_ERR_INVALID,
                        "ops mixes a matmul with other ops, which take other arguments");
    const json_t *tile = json_object_get(object, "tile");
    const json_t *per_block = json_object_get(object, "tiles_per_block");
    if (json_array_size(tile) != 2)
        return dev_fail(err, DEV_ERR_INVALID, "tile must be [rows, columns]");
    DEV_TRY(parse_size(json_object_get(object, "threads"), "threads", 1, DEV_GPU_MAX_THREADS,
                       &variant->threads, err));
    DEV_TRY(parse_size(json_array_get(tile, 0), "tile[0]", 1, matmul ? MAX_TILE_SIDE : 1,
                       &variant->tile_rows, err));
    DEV_TRY(parse_size(json_array_get(tile, 1), "tile[1]", matmul, MAX_TILE_SIDE,
                       &variant->tile_columns, err));
    variant->tiles_per_block = 1;
    if (!per_block)
        return DEV_OK;
    return parse_size(per_block, "tiles_per_block", 1, matmul ? 1 : MAX_TILE_SIDE,
                      &variant->tiles_per_block, err);
}

static dev_status_t parse_variant(json_t *object, dev_gpu_variant_t *variant, dev_error_t *err)
{
    static const char *const keys[] = {"name",     "code",    "symbol", "more_symbols",
                                       "portable", "threads", "tile",   "tiles_per_block",
                                       "searches", NULL};
    *variant = (dev_gpu_variant_t){0};
    DEV_TRY(check_keys(object, keys, err));
    DEV_TRY(read_name(json_object_get(object, "name"), "name", &variant->name, err));
    DEV_TRY(read_name(json_object_get(object, "code"), "code", &variant->code_name, err));
    DEV_TRY(read_name(json_object_get(object, "symbol"), "symbol", variant->symbols, err));
    if (json_object_get(object, "more_symbols"))
        DEV_TRY(read_names(object, "more_symbols", DEV_GPU_MAX_SYMBOLS - 1, variant->symbols + 1,
                           &variant->symbol_count, err));
    variant->symbol_count++;
    DEV_TRY(read_flag(json_object_get(object, "portable"), "portable", &variant->portable, err));
    DEV_TRY(parse_filter(object, &variant->serves, err));
    DEV_TRY(
        read_flag(json_object_get(object, "searches"), "searches", &variant->serves.searches, err));
    return parse_geometry(object, variant, err);
}

static dev_status_t parse_variants(const json_t *list, dev_gpu_variants_t *parsed, dev_error_t *err)
{
    dev_gpu_variant_t *variants = parsed->list;
    for (size_t i = 0; i < json_array_size(list); i++) {
        if (parse_variant(json_array_get(list, i), &variants[i], err) != DEV_OK)
            return dev_error_prefix(err, "variant %zu: ", i + 1);
        for (size_t j = 0; j < i; j++)
            if (strcmp(variants[j].name.text, variants[i].name.text) == 0)
                return dev_fail(err, DEV_ERR_INVALID, "variants %zu and %zu are both named %s",
                                j + 1, i + 1, variants[i].name.text);
    }
    parsed->count = json_array_size(list);
    return DEV_OK;
}

dev_status_t dev_gpu_variants_parse(const char *text, size_t size, dev_gpu_variants_t *out_variants,
                                    dev_error_t *err)
{
    json_t *list;
    DEV_TRY(read_list(text, size, "variants", DEV_GPU_MAX_VARIANTS, &list, err));
    dev_status_t status = parse_variants(list, out_variants, err);
    json_decref(list);
    return status;
}

/* ---- Tuning tables ---- */

static dev_status_t parse_rule(json_t *object, dev_gpu_rule_t *rule, dev_error_t *err)
{
    DEV_TRY(check_keys(object, (const char *const[]){"prefer", NULL}, err));
    DEV_TRY(parse_filter(object, &rule->when, err));
    rule->when.searches = true;
    return read_names(object, "prefer", DEV_GPU_MAX_PREFERRED, rule->prefer, &rule->count, err);
}

dev_status_t dev_gpu_tuning_parse(const char *text, size_t size, dev_gpu_tuning_t *out_tuning,
                                  dev_error_t *err)
{
    json_t *list;
    DEV_TRY(read_list(text, size, "rules", DEV_GPU_MAX_RULES, &list, err));
    dev_gpu_tuning_t tuning = {.count = json_array_size(list)};
    tuning.rules = calloc(DEV_MAX(tuning.count, 1), sizeof *tuning.rules);
    dev_status_t status = tuning.rules ? DEV_OK : dev_out_of_memory(err);
    for (size_t i = 0; status == DEV_OK && i < tuning.count; i++) {
        status = parse_rule(json_array_get(list, i), &tuning.rules[i], err);
        if (status != DEV_OK)
            dev_error_prefix(err, "rule %zu: ", i + 1);
    }
    json_decref(list);
    if (status == DEV_OK)
        *out_tuning = tuning;
    else
        dev_gpu_tuning_free(&tuning);
    return status;
}

void dev_gpu_tuning_free(dev_gpu_tuning_t *tuning)
{
    free(tuning->rules);
    *tuning = (dev_gpu_tuning_t){0};
}
