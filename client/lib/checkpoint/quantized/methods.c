/* Reads each maker's settings. A key that is missing or null says nothing. */
#include "client/lib/checkpoint/quantized/description.h"

#include "client/lib/checkpoint/config.h"
#include "proto/base/array.h"

#include <stdlib.h>
#include <string.h>
#include <strings.h>

typedef struct {
    dev_description_t *description;
    const char *source;
    dev_error_t *err; /* it holds the first failure, after which reading goes on to no effect */
} reader_t;

dev_status_t dev_refuse_scheme(const char *scheme, const char *source, dev_error_t *err)
{
    return dev_fail(err, DEV_ERR_FORMAT,
                    "it is quantised with %s, as %s shows, and devd lacks that scheme: load the "
                    "model's float checkpoint, which can be quantised as it loads, or one in AWQ, "
                    "GPTQ, W8A8, FP8 or MXFP4",
                    dev_text_shown(scheme).text, source);
}

/* ---- Values ---- */

static bool has_failed(const reader_t *reader)
{
    return reader->err->status != DEV_OK;
}

static void refuse_scheme(reader_t *reader, const char *scheme)
{
    if (!has_failed(reader))
        dev_refuse_scheme(scheme, reader->source, reader->err);
}

static void refuse_value(reader_t *reader, const char *key, const json_t *value, const char *wanted)
{
    char *text = json_dumps(value, JSON_ENCODE_ANY);
    if (!has_failed(reader))
        dev_error_set(reader->err, DEV_ERR_FORMAT, "%s has %.60s for %s, which should be %s",
                      reader->source, dev_text_shown(text ? text : "").text,
                      dev_text_shown(key).text, wanted);
    free(text);
}

static json_t *get(const json_t *object, const char *key)
{
    json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

/* The first of two names for one setting that the object has. */
static const char *either(const json_t *object, const char *key, const char *other_key)
{
    return get(object, key) ? key : other_key;
}

static json_t *get_object(reader_t *reader, const json_t *object, const char *key)
{
    json_t *value = get(object, key);
    if (!value || json_is_object(value))
        return value;
    refuse_value(reader, key, value, "an object");
    return NULL;
}

static const char *get_text(reader_t *reader, const json_t *object, const char *key)
{
    const json_t *value = get(object, key);
    if (value && !json_is_string(value))
        refuse_value(reader, key, value, "a string");
    return dev_config_string(object, key);
}

static int64_t size_of(reader_t *reader, const char *key, const json_t *value, bool may_be_whole)
{
    double size = json_number_value(value);
    if (!value || (size >= 1 && size <= INT32_MAX && size == (double)(int64_t)size) ||
        (may_be_whole && size == DEV_WHOLE))
        return (int64_t)size;
    refuse_value(reader, key, value, may_be_whole ? "a size or -1" : "a whole number above 0");
    return 0;
}

static int64_t get_bits(reader_t *reader, const json_t *object, const char *key)
{
    return size_of(reader, key, get(object, key), false);
}

static int64_t get_group(reader_t *reader, const json_t *object, const char *key)
{
    return size_of(reader, key, get(object, key), true);
}

static dev_claim_t get_claim(reader_t *reader, const json_t *object, const char *key)
{
    const json_t *value = get(object, key);
    if (value && !json_is_boolean(value) && !json_is_number(value))
        refuse_value(reader, key, value, "true or false");
    return !value ? DEV_UNSAID : json_is_true(value) || json_number_value(value) ? DEV_YES : DEV_NO;
}

static dev_claim_t opposite(dev_claim_t claim)
{
    return claim == DEV_UNSAID ? claim : claim == DEV_YES ? DEV_NO : DEV_YES;
}

/* [128, 128], or as compressed-tensors once wrote it, "128x128". */
static void get_block(reader_t *reader, const json_t *object, const char *key,
                      dev_settings_t *settings)
{
    const json_t *block = get(object, key);
    if (json_array_size(block) == 2) {
        settings->block = size_of(reader, key, json_array_get(block, 0), false);
        settings->group = size_of(reader, key, json_array_get(block, 1), false);
    } else if (strcmp(dev_config_string(object, key), "128x128") == 0) {
        settings->block = settings->group = 128;
    } else if (block) {
        refuse_value(reader, key, block, "two sizes, such as [128, 128]");
    }
}

/* Whether `word` is one of those, which have spaces between. */
static bool is_among(const char *word, const char *words)
{
    return *word && !strchr(word, ' ') &&
           strcasestr(dev_text_format(" %s ", words).text, dev_text_format(" %.100s ", word).text);
}

static const char *keep_text(reader_t *reader, dev_text_t text)
{
    const char *kept = dev_arena_string(&reader->description->text, dev_text_shown(text.text).text);
    if (!kept)
        (void)dev_out_of_memory(reader->err);
    return kept;
}

/* ---- Rules ---- */

static void add_target(reader_t *reader, dev_targets_t *targets, const char *target)
{
    if (!has_failed(reader))
        dev_targets_add(targets, target, reader->err);
}

static void get_targets(reader_t *reader, const json_t *object, const char *key,
                        dev_targets_t *targets)
{
    const json_t *list = get(object, key);
    size_t count = json_is_array(list) ? json_array_size(list) : list != NULL;
    for (size_t i = 0; i < count; i++) {
        const json_t *target = json_is_array(list) ? json_array_get(list, i) : list;
        if (json_is_string(target))
            add_target(reader, targets, json_string_value(target));
        else
            refuse_value(reader, key, list, "a list of names");
        if (has_failed(reader))
            return;
    }
}

/* Gives the rule's targets, or NULL after a failure. */
static dev_targets_t *add_rule(reader_t *reader, const dev_settings_t *settings)
{
    dev_description_t *description = reader->description;
    if (description->rule_count == DEV_MAX_RULES)
        dev_error_set(reader->err, DEV_ERR_FORMAT, "%s has more than %d groups of layers",
                      reader->source, DEV_MAX_RULES);
    else if (!DEV_ARRAY_RESERVE(description->rules, description->rule_capacity,
                                description->rule_count + 1))
        (void)dev_out_of_memory(reader->err);
    if (has_failed(reader))
        return NULL;
    description->rules[description->rule_count] = (dev_rule_t){.settings = *settings};
    return &description->rules[description->rule_count++].targets;
}

/* Activations of a tensor's or a token's scale get one for each row. */
static void round_activations(dev_settings_t *settings, bool floats, int64_t bits, int64_t group,
                              bool is_mx)
{
    dev_quantization_t type = {floats ? DEV_ELEMENT_E4M3 : DEV_ELEMENT_INT8,
                               (uint32_t)DEV_MAX(group, 0), is_mx ? DEV_UINT8 : DEV_F32,
                               !floats && settings->symmetric_activations == DEV_NO, false};
    if (!floats && type.group)
        type.scale_dtype = DEV_BF16;
    if (floats && bits == 4)
        type.element = DEV_ELEMENT_E2M1;
    settings->rounds_activations = true;
    settings->activations =
        bits == 8 || (floats && bits == 4) ? dev_dtype_from_quantization(&type) : 0;
}

/* "tensor", "channel" or "token", "group" and "block", with or without Quark's "per_". */
static void read_strategy(reader_t *reader, const json_t *spec, const char *key,
                          dev_settings_t *settings)
{
    const char *strategy = get_text(reader, spec, key);
    strategy += strncmp(strategy, "per_", 4) == 0 ? 4 : 0;
    if (is_among(strategy, "tensor channel token")) {
        settings->group = DEV_WHOLE;
        settings->block = is_among(strategy, "tensor") ? DEV_WHOLE : 1;
    } else if (is_among(strategy, "block")) {
        get_block(reader, spec, either(spec, "block_structure", "block_size"), settings);
    } else if (!*strategy || is_among(strategy, "group")) {
        int64_t group = get_group(reader, spec, "group_size");
        settings->group = group ? group : settings->group;
    } else {
        settings->lacks = is_among(strategy, "tensor_group")
                              ? "NVFP4"
                              : keep_text(reader, dev_text_format("scales by %.64s", strategy));
    }
}

/* ---- AWQ, GPTQ and FP8 ---- */

static void read_awq(reader_t *reader, const json_t *config, dev_settings_t *settings)
{
    const char *layout = get_text(reader, config, either(config, "version", "format"));
    if (*layout && !is_among(layout, "gemm ipex exllama"))
        refuse_scheme(reader, dev_text_format("AWQ in the %.64s layout", layout).text);
    if (is_among(dev_config_string(config, "backend"), "llm-awq"))
        refuse_scheme(reader, "AWQ in the llm-awq layout");
    settings->bits = get_bits(reader, config, either(config, "bits", "w_bit"));
    settings->group = get_group(reader, config, either(config, "group_size", "q_group_size"));
    settings->symmetric = opposite(get_claim(reader, config, "zero_point"));
}

static void read_gptq(reader_t *reader, const json_t *config, dev_settings_t *settings)
{
    const char *format = get_text(reader, config, either(config, "checkpoint_format", "format"));
    if (get_claim(reader, config, "is_marlin_format") == DEV_YES)
        format = "Marlin";
    if (is_among(format, "gptq_v2"))
        settings->maker = DEV_MAKER_GPTQ_V2;
    else if (*format && !is_among(format, "gptq"))
        refuse_scheme(reader, dev_text_format("GPTQ in the %.64s layout", format).text);
    if (json_object_size(get(config, "dynamic"))) /* GPTQModel's settings for single layers */
        return;
    settings->bits = get_bits(reader, config, "bits");
    settings->group = get_group(reader, config, "group_size");
    settings->symmetric = get_claim(reader, config, "sym");
    settings->ordered = get_claim(reader, config, "desc_act");
}

static void read_fp8(reader_t *reader, const json_t *config, dev_settings_t *settings)
{
    const char *activations = get_text(reader, config, "activation_scheme");
    const char *format = get_text(reader, config, "fmt");
    if (*format && !is_among(format, "e4m3 e4m3fn float8_e4m3fn"))
        refuse_scheme(reader, dev_text_format("FP8 of the format %.64s", format).text);
    if (*activations && !is_among(activations, "static dynamic"))
        refuse_value(reader, "activation_scheme", get(config, "activation_scheme"),
                     "\"static\" or \"dynamic\"");
    settings->bits = 8;
    settings->floats = DEV_YES;
    get_block(reader, config, "weight_block_size", settings);
    if (*activations)
        settings->static_activations = is_among(activations, "static") ? DEV_YES : DEV_NO;
    round_activations(settings, true, 8, settings->group, false);
}

/* ---- compressed-tensors ---- */

static void read_format(reader_t *reader, const json_t *object, dev_settings_t *settings)
{
    const char *format = get_text(reader, object, "format");
    if (is_among(format, "mxfp4-pack-quantized mxfp8-quantized")) {
        settings->bits = format[4] - '0';
        settings->group = DEV_MX_BLOCK;
    }
    if (is_among(format, "mxfp4-pack-quantized mxfp8-quantized float-quantized"))
        settings->floats = DEV_YES;
    else if (is_among(format, "pack-quantized int-quantized"))
        settings->floats = DEV_NO;
    else if (is_among(format, "nvfp4-pack-quantized"))
        refuse_scheme(reader, "NVFP4");
    else if (*format && !is_among(format, "dense naive-quantized mixed-precision"))
        refuse_scheme(reader, dev_text_format("compressed-tensors' %.64s", format).text);
    if (*format)
        settings->may_be_wider = is_among(format, "int-quantized naive-quantized");
}

static void read_compressed_activations(reader_t *reader, const json_t *spec,
                                        dev_settings_t *settings)
{
    dev_settings_t grid = {0};
    read_strategy(reader, spec, "strategy", &grid);
    int64_t bits = get_bits(reader, spec, "num_bits");
    bool floats = is_among(get_text(reader, spec, "type"), "float");
    settings->symmetric_activations = get_claim(reader, spec, "symmetric");
    settings->static_activations = is_among(dev_config_string(spec, "dynamic"), "local")
                                       ? DEV_NO
                                       : opposite(get_claim(reader, spec, "dynamic"));
    round_activations(settings, floats, bits ? bits : 8, grid.group,
                      floats && grid.group == DEV_MX_BLOCK);
}

static void read_config_group(reader_t *reader, const json_t *group, dev_settings_t settings)
{
    const json_t *weights = get_object(reader, group, "weights");
    const json_t *activations = get_object(reader, group, "input_activations");
    if (!weights)
        return;
    read_format(reader, group, &settings);
    int64_t bits = get_bits(reader, weights, "num_bits");
    const char *type = get_text(reader, weights, "type");
    settings.bits = bits ? bits : settings.bits;
    if (*type)
        settings.floats = is_among(type, "float") ? DEV_YES : DEV_NO;
    settings.symmetric = get_claim(reader, weights, "symmetric");
    read_strategy(reader, weights, "strategy", &settings);
    if (json_is_true(get(weights, "actorder")) ||
        is_among(dev_config_string(weights, "actorder"), "group dynamic"))
        settings.ordered = DEV_YES;
    if (activations)
        read_compressed_activations(reader, activations, &settings);
    settings.quantized = reader->description->common.quantized = DEV_YES;
    dev_targets_t *targets = add_rule(reader, &settings);
    if (targets && get(group, "targets"))
        get_targets(reader, group, "targets", targets);
    else if (targets)
        targets->maybe_any = true;
}

/* Those that were applied to the weights need nothing more. */
static void refuse_transforms(reader_t *reader, const json_t *transforms)
{
    const char *name;
    json_t *group;
    json_object_foreach (get(transforms, "config_groups"), name, group) {
        const json_t *uses = get(group, "apply");
        for (size_t i = 0; i < json_array_size(uses); i++)
            if (!is_among(dev_config_string(json_array_get(uses, i), "location"),
                          "weight_input weight_output"))
                refuse_scheme(reader, dev_text_format("compressed-tensors' %.64s transforms at run "
                                                      "time",
                                                      dev_config_string(group, "type"))
                                          .text);
    }
}

static void read_compressed(reader_t *reader, const json_t *config, dev_settings_t *settings)
{
    const char *sparse = dev_config_string(get(config, "sparsity_config"), "format");
    if (*sparse && !is_among(sparse, "dense"))
        refuse_scheme(reader, dev_text_format("compressed-tensors' %.64s", sparse).text);
    refuse_transforms(reader, get(config, "transform_config"));
    if (json_is_object(get(config, "quantization_config"))) /* as its first versions nested it */
        config = get(config, "quantization_config");
    read_format(reader, config, settings);
    const char *name, *format = dev_config_string(config, "format");
    reader->description->simulated = is_among(format, "dense");
    settings->quantized = *format ? DEV_YES : DEV_UNSAID;
    get_targets(reader, config, "ignore", &reader->description->ignored);
    json_t *group;
    json_object_foreach (get_object(reader, config, "config_groups"), name, group)
        read_config_group(reader, group, *settings);
}

/* ---- Quark ---- */

static dev_settings_t read_quark_spec(reader_t *reader, const json_t *spec, dev_settings_t settings)
{
    const char *type = get_text(reader, spec, "dtype");
    if (json_is_array(spec))
        settings.lacks = "Quark's scales in two stages, as in NVFP4";
    read_strategy(reader, spec, "qscheme", &settings);
    settings.symmetric = get_claim(reader, spec, "symmetric");
    if (is_among(type, "fp4 fp8_e4m3 int8")) {
        settings.bits = is_among(type, "fp4") ? 4 : 8;
        settings.floats = is_among(type, "int8") ? DEV_NO : DEV_YES;
    } else if (*type) {
        settings.lacks = keep_text(reader, dev_text_format("Quark's %.64s", type));
    }
    return settings;
}

static dev_settings_t read_quark_layer(reader_t *reader, const json_t *layer, dev_settings_t common)
{
    const json_t *weight = get(layer, "weight"), *input = get(layer, "input_tensors");
    dev_settings_t settings = read_quark_spec(reader, weight, common);
    settings.quantized = weight ? DEV_YES : DEV_UNSAID;
    if (settings.floats == DEV_NO && settings.group > 0) /* those are stored transposed */
        settings.lacks = "Quark's integers in groups";
    if (!input)
        return settings;
    dev_settings_t rounding = read_quark_spec(reader, input, (dev_settings_t){0});
    settings.symmetric_activations = rounding.symmetric;
    settings.static_activations = opposite(get_claim(reader, input, "is_dynamic"));
    round_activations(&settings, rounding.floats == DEV_YES, rounding.bits, rounding.group,
                      is_among(dev_config_string(input, "scale_format"), "e8m0"));
    return settings;
}

static void read_quark(reader_t *reader, const json_t *config, dev_settings_t *settings)
{
    static const char *const overrides[] = {"layer_quant_config", "layer_type_quant_config"};
    const json_t *algorithms = get(config, "algo_config");
    for (size_t i = 0; i < DEV_MAX(json_array_size(algorithms), 1); i++) {
        const json_t *each = json_is_array(algorithms) ? json_array_get(algorithms, i) : algorithms;
        if (json_is_true(get(each, "online_r1_rotation")) || json_is_true(get(each, "r4")))
            refuse_scheme(reader, "Quark's rotations at run time");
    }
    reader->description->simulated =
        is_among(dev_config_string(get(config, "export"), "weight_format"), "fake_quantized");
    get_targets(reader, config, "exclude", &reader->description->ignored);
    for (size_t i = 0; i < DEV_COUNT(overrides); i++) {
        const char *target;
        json_t *layer;
        json_object_foreach (get_object(reader, config, overrides[i]), target, layer) {
            dev_settings_t own = read_quark_layer(reader, layer, *settings);
            add_target(reader, add_rule(reader, &own), target);
        }
    }
    *settings =
        read_quark_layer(reader, get_object(reader, config, "global_quant_config"), *settings);
    add_target(reader, add_rule(reader, settings), "Linear");
}

/* ---- ModelSlim ---- */

static void read_modelslim(reader_t *reader, const json_t *config, dev_settings_t *settings)
{
    settings->quantized = DEV_UNSAID; /* it speaks for each tensor */
    reader->description->types = json_incref((json_t *)config);
}

void dev_modelslim_settings(const char *type, dev_settings_t *settings)
{
    if (!*type)
        return;
    settings->quantized = is_among(type, "FLOAT") ? DEV_NO : DEV_YES;
    settings->bits = 8;
    settings->floats = DEV_NO;
    settings->static_activations = is_among(type, "W8A8 W8A8S W8A8_MIX") ? DEV_YES : DEV_NO;
    if (settings->static_activations == DEV_YES)
        settings->symmetric_activations = DEV_NO;
    if (settings->static_activations == DEV_YES || is_among(type, "W8A8_DYNAMIC"))
        round_activations(settings, false, 8, 0, false);
    else if (!is_among(type, "W8A16 FLOAT"))
        settings->lacks = type;
}

/* ---- Any ---- */

static const struct {
    const char *names;
    dev_maker_t maker;
    void (*read)(reader_t *reader, const json_t *config, dev_settings_t *settings);
} methods[] = {
    {"awq", DEV_MAKER_AWQ, read_awq},
    {"gptq", DEV_MAKER_GPTQ, read_gptq},
    {"compressed-tensors compressed_tensors sparseml", DEV_MAKER_COMPRESSED_TENSORS,
     read_compressed},
    {"quark", DEV_MAKER_QUARK, read_quark},
    {"fp8 fbgemm_fp8", DEV_MAKER_FP8, read_fp8},
    {"ascend modelslim", DEV_MAKER_MODELSLIM, read_modelslim},
};

/* For a config that does not name its method, the keys that give it away. */
static const struct {
    const char *key, *method;
} signs[] = {
    {"load_in_4bit", "bitsandbytes"},
    {"load_in_8bit", "bitsandbytes"},
    {"model_quant_type", "ascend"},
    {"config_groups", "compressed-tensors"},
    {"global_quant_config", "quark"},
    {"weight_block_size", "fp8"},
    {"desc_act", "gptq"},
    {"zero_point", "awq"},
    {"quant_algo", "modelopt"},
};

static const char *method_of(reader_t *reader, const json_t *config)
{
    const char *method = get_text(reader, config, "quant_method");
    for (size_t i = 0; !*method && i < DEV_COUNT(signs); i++)
        if (get(config, signs[i].key))
            method = signs[i].method;
    return method;
}

static dev_text_t foreign_name(const json_t *config, const char *method)
{
    const json_t *inner =
        json_is_object(get(config, "quantization")) ? get(config, "quantization") : config;
    if (is_among(method, "modelopt"))
        return dev_text_format("ModelOpt%s%.64s", get(inner, "quant_algo") ? " " : "",
                               dev_config_string(inner, "quant_algo"));
    return dev_text_format("%.100s", is_among(method, "hqq") ? "HQQ" : method);
}

dev_status_t dev_method_read(dev_description_t *description, const json_t *config,
                             const char *source, dev_error_t *err)
{
    dev_error_t failure = {DEV_OK, ""};
    reader_t reader = {description, source, &failure};
    dev_settings_t *settings = &description->common;
    const char *method = method_of(&reader, config);
    if (is_among(method, "mxfp4")) /* gpt-oss's, whose tensors are devd's own */
        return DEV_OK;
    size_t i = 0;
    while (i < DEV_COUNT(methods) && !is_among(method, methods[i].names))
        i++;
    settings->source = source;
    if (i < DEV_COUNT(methods)) {
        settings->maker = methods[i].maker;
        settings->quantized = DEV_YES;
        methods[i].read(&reader, config, settings);
    } else if (*method) {
        refuse_scheme(&reader, foreign_name(config, method).text);
    } else {
        settings->bits = get_bits(&reader, config, "bits");
        settings->group = get_group(&reader, config, "group_size");
    }
    description->scheme = dev_text_format(
        "%s, as %.100s says",
        settings->maker ? dev_maker_name(settings->maker) : "an unnamed scheme", source);
    return dev_error_pass(err, &failure);
}
