#include "kernels/gpu/host/bundle_manifest.h"

#include <string.h>

#include "kernels/gpu/host/fields.h"

#define MAX_TILE_SIDE 65536

static dev_status_t parse_size(const json_t *value, const char *key, uint32_t least, uint32_t most,
                               uint32_t *out_size, dev_error_t *err)
{
    int64_t size;
    DEV_TRY(dev_gpu_json_integer(value, key, (dev_gpu_range_t){least, most}, &size, err));
    *out_size = (uint32_t)size;
    return DEV_OK;
}

/* Admits only what the argument structs can describe. */
static dev_status_t parse_geometry(const json_t *object, dev_gpu_variant_t *variant,
                                   dev_error_t *err)
{
    bool matmul = variant->serves.ops & DEV_GPU_MATMUL_OPS;
    if (matmul && variant->serves.ops & ~DEV_GPU_MATMUL_OPS)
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
    static const char *const keys[] = {"name",     "code",    "symbol", "maxima_symbol",
                                       "portable", "threads", "tile",   "tiles_per_block",
                                       NULL};
    *variant = (dev_gpu_variant_t){0};
    DEV_TRY(dev_gpu_json_keys(object, keys, err));
    DEV_TRY(dev_gpu_json_name(json_object_get(object, "name"), "name", &variant->name, err));
    DEV_TRY(dev_gpu_json_name(json_object_get(object, "code"), "code", &variant->code_name, err));
    DEV_TRY(dev_gpu_json_name(json_object_get(object, "symbol"), "symbol", &variant->symbol, err));
    DEV_TRY(dev_gpu_json_flag(json_object_get(object, "portable"), "portable", &variant->portable,
                              err));
    DEV_TRY(dev_gpu_filter_parse(object, &variant->serves, err));
    if (variant->serves.ops & DEV_OP_BIT(DEV_OP_QUANTIZE) &&
        variant->serves.out & DEV_TYPE(DEV_QINT8))
        DEV_TRY(dev_gpu_json_name(json_object_get(object, "maxima_symbol"), "maxima_symbol",
                                  &variant->maxima_symbol, err));
    return parse_geometry(object, variant, err);
}

static dev_status_t parse_variants(const json_t *list, dev_gpu_manifest_t *manifest,
                                   dev_error_t *err)
{
    dev_gpu_variant_t *variants = manifest->variants;
    for (size_t i = 0; i < json_array_size(list); i++) {
        if (parse_variant(json_array_get(list, i), &variants[i], err) != DEV_OK)
            return dev_error_prefix(err, "variant %zu: ", i + 1);
        for (size_t j = 0; j < i; j++)
            if (strcmp(variants[j].name.text, variants[i].name.text) == 0)
                return dev_fail(err, DEV_ERR_INVALID, "variants %zu and %zu are both named %s",
                                j + 1, i + 1, variants[i].name.text);
    }
    manifest->count = json_array_size(list);
    return DEV_OK;
}

dev_status_t dev_gpu_manifest_parse(const char *text, size_t size, dev_gpu_manifest_t *out_manifest,
                                    dev_error_t *err)
{
    json_t *list;
    DEV_TRY(dev_gpu_json_list(text, size, "variants", DEV_GPU_MAX_VARIANTS, &list, err));
    dev_status_t status = parse_variants(list, out_manifest, err);
    json_decref(list);
    return status;
}
