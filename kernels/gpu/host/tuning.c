#include "kernels/gpu/host/tuning.h"

#include <stdlib.h>

#include "kernels/gpu/host/fields.h"

static dev_status_t parse_rule(json_t *object, dev_gpu_rule_t *rule, dev_error_t *err)
{
    DEV_TRY(dev_gpu_json_keys(object, (const char *const[]){"prefer", NULL}, err));
    DEV_TRY(dev_gpu_filter_parse(object, &rule->when, err));
    const json_t *names = json_object_get(object, "prefer");
    rule->count = json_array_size(names);
    if (rule->count == 0 || rule->count > DEV_GPU_MAX_PREFERRED)
        return dev_fail(err, DEV_ERR_INVALID, "prefer must be a list of 1 to %d names",
                        DEV_GPU_MAX_PREFERRED);
    for (size_t i = 0; i < rule->count; i++)
        DEV_TRY(dev_gpu_json_name(json_array_get(names, i), "prefer", &rule->prefer[i], err));
    return DEV_OK;
}

dev_status_t dev_gpu_tuning_parse(const char *text, size_t size, dev_gpu_tuning_t *out_tuning,
                                  dev_error_t *err)
{
    json_t *list;
    DEV_TRY(dev_gpu_json_list(text, size, "rules", DEV_GPU_MAX_RULES, &list, err));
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
