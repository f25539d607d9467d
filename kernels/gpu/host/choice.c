#include "kernels/gpu/host/choice.h"

#include <string.h>

int dev_gpu_choice_find(const dev_gpu_choice_t *choice, const char *name)
{
    for (size_t i = 0; i < choice->count; i++)
        if (strcmp(choice->variants[i]->name.text, name) == 0)
            return (int)i;
    return -1;
}

dev_status_t dev_gpu_choice_add(dev_gpu_choice_t *choice, const dev_gpu_bundle_t *bundle,
                                dev_error_t *err)
{
    if (choice->bundle_count == DEV_GPU_MAX_BUNDLES)
        return dev_fail(err, DEV_ERR_LIMIT, "a device takes at most %d kernel bundles",
                        DEV_GPU_MAX_BUNDLES);
    dev_gpu_choice_t grown = *choice;
    for (size_t i = 0; i < bundle->variants.count; i++) {
        const dev_gpu_variant_t *variant = &bundle->variants.list[i];
        int earlier = dev_gpu_choice_find(&grown, variant->name.text);
        if (earlier < 0 && grown.count == DEV_GPU_MAX_VARIANTS)
            return dev_fail(err, DEV_ERR_LIMIT, "a device takes at most %d kernel variants",
                            DEV_GPU_MAX_VARIANTS);
        grown.variants[earlier < 0 ? grown.count++ : (size_t)earlier] = variant;
    }
    grown.bundles[grown.bundle_count++] = bundle;
    *choice = grown;
    return DEV_OK;
}

static bool can_run(const dev_gpu_choice_t *choice, int index, const dev_op_t *op)
{
    return index >= 0 && !choice->off[index] &&
           dev_gpu_filter_matches(&choice->variants[index]->serves, op);
}

static int preferred(const dev_gpu_choice_t *choice, const dev_gpu_bundle_t *bundle,
                     const dev_op_t *op)
{
    const dev_gpu_tuning_t *tuning = &bundle->tuning;
    for (size_t r = 0; r < tuning->count; r++) {
        const dev_gpu_rule_t *rule = &tuning->rules[r];
        for (size_t i = 0; i < rule->count && dev_gpu_filter_matches(&rule->when, op); i++) {
            int index = dev_gpu_choice_find(choice, rule->prefer[i].text);
            if (can_run(choice, index, op))
                return index;
        }
    }
    for (size_t i = 0; tuning->count == 0 && i < bundle->variants.count; i++) {
        int index = dev_gpu_choice_find(choice, bundle->variants.list[i].name.text);
        if (can_run(choice, index, op))
            return index;
    }
    return -1;
}

int dev_gpu_choice_best(const dev_gpu_choice_t *choice, const dev_op_t *op)
{
    int best = -1;
    for (size_t b = choice->bundle_count; best < 0 && b-- > 0;)
        best = preferred(choice, choice->bundles[b], op);
    for (int portable = 1; portable >= 0; portable--)
        for (int i = 0; best < 0 && i < (int)choice->count; i++)
            if (choice->variants[i]->portable == portable && can_run(choice, i, op))
                best = i;
    return best;
}
