#include "kernels/gpu/host/variants.h"

#include <string.h>

int dev_gpu_variants_find(const dev_gpu_variants_t *catalog, const char *name)
{
    for (size_t i = 0; i < catalog->count; i++)
        if (strcmp(catalog->variants[i]->name.text, name) == 0)
            return (int)i;
    return -1;
}

dev_status_t dev_gpu_variants_add(dev_gpu_variants_t *catalog, const dev_gpu_bundle_t *bundle,
                                  dev_error_t *err)
{
    if (catalog->bundle_count == DEV_GPU_MAX_BUNDLES)
        return dev_fail(err, DEV_ERR_LIMIT, "a device takes at most %d kernel bundles",
                        DEV_GPU_MAX_BUNDLES);
    dev_gpu_variants_t grown = *catalog;
    for (size_t i = 0; i < bundle->manifest.count; i++) {
        const dev_gpu_variant_t *variant = &bundle->manifest.variants[i];
        int earlier = dev_gpu_variants_find(&grown, variant->name.text);
        if (earlier < 0 && grown.count == DEV_GPU_MAX_VARIANTS)
            return dev_fail(err, DEV_ERR_LIMIT, "a device takes at most %d kernel variants",
                            DEV_GPU_MAX_VARIANTS);
        grown.variants[earlier < 0 ? grown.count++ : (size_t)earlier] = variant;
    }
    grown.bundles[grown.bundle_count++] = bundle;
    *catalog = grown;
    return DEV_OK;
}

typedef struct {
    const dev_gpu_variants_t *catalog;
    const dev_op_t *op;
    dev_gpu_candidates_t *found;
} search_t;

static void offer(search_t search, int index)
{
    dev_gpu_candidates_t *found = search.found;
    if (index >= 0 && !memchr(found->indices, index, found->count) &&
        dev_gpu_filter_matches(&search.catalog->variants[index]->serves, search.op))
        found->indices[found->count++] = (uint8_t)index;
}

static void offer_preferred(search_t search, const dev_gpu_tuning_t *tuning)
{
    for (size_t r = 0; r < tuning->count; r++) {
        const dev_gpu_rule_t *rule = &tuning->rules[r];
        if (dev_gpu_filter_matches(&rule->when, search.op))
            for (size_t i = 0; i < rule->count; i++)
                offer(search, dev_gpu_variants_find(search.catalog, rule->prefer[i].text));
    }
}

void dev_gpu_variants_candidates(const dev_gpu_variants_t *catalog, const dev_gpu_tuning_t *tuned,
                                 const dev_op_t *op, dev_gpu_candidates_t *out_candidates)
{
    search_t search = {catalog, op, out_candidates};
    out_candidates->count = 0;
    if (tuned)
        offer_preferred(search, tuned);
    for (size_t b = catalog->bundle_count; b-- > 0;) {
        const dev_gpu_bundle_t *bundle = catalog->bundles[b];
        offer_preferred(search, &bundle->tuning);
        for (size_t i = 0; bundle->tuning.count == 0 && i < bundle->manifest.count; i++)
            offer(search, dev_gpu_variants_find(catalog, bundle->manifest.variants[i].name.text));
    }
    for (size_t i = 0; i < catalog->count; i++)
        if (catalog->variants[i]->portable)
            offer(search, (int)i);
    for (size_t i = 0; i < catalog->count; i++)
        offer(search, (int)i);
}
