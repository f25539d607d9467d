/* Reads each maker's settings. */
#include "client/lib/checkpoint/quantized/config_reader.h"

#include "client/lib/checkpoint/config.h"

#include <string.h>

/* The first of two names for one setting that the object has. */
static const char *either(const json_t *object, const char *key, const char *other_key)
{
    return dev_config_get(object, key) ? key : other_key;
}

static dev_claim_t opposite(dev_claim_t claim)
{
    return claim == DEV_UNSAID ? claim : claim == DEV_YES ? DEV_NO : DEV_YES;
}

/* Activations with a scale for the tensor or for each token get one for each row. */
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
static void read_strategy(dev_config_reader_t *reader, const json_t *spec, const char *key,
                          dev_settings_t *settings)
{
    const char *strategy = dev_config_text(reader, spec, key);
    strategy += strncmp(strategy, "per_", 4) == 0 ? 4 : 0;
    if (dev_word_among(strategy, "tensor channel token")) {
        settings->group = DEV_WHOLE;
        settings->block = dev_word_among(strategy, "tensor") ? DEV_WHOLE : 1;
    } else if (dev_word_among(strategy, "block")) {
        dev_config_block(reader, spec, either(spec, "block_structure", "block_size"), settings);
    } else if (!*strategy || dev_word_among(strategy, "group")) {
        int64_t group = dev_config_group(reader, spec, "group_size");
        settings->group = group ? group : settings->group;
    } else {
        settings->lacks =
            dev_word_among(strategy, "tensor_group")
                ? "NVFP4"
                : dev_config_keep(reader, dev_text_format("scales by %.64s", strategy));
    }
}

/* ---- AWQ, GPTQ and FP8 ---- */

/* Its makers also match parts of names, each in its own way. Only a whole name is sure. */
static void read_ignored(dev_config_reader_t *reader, const json_t *config)
{
    dev_config_targets(reader, config, either(config, "modules_to_not_convert", "ignored_layers"),
                       &reader->description->ignored);
}

static void read_awq(dev_config_reader_t *reader, const json_t *config, dev_settings_t *settings)
{
    const char *layout = dev_config_text(reader, config, either(config, "version", "format"));
    if (*layout && !dev_word_among(layout, "gemm ipex exllama"))
        dev_config_refuse_scheme(reader, dev_text_format("AWQ in the %.64s layout", layout).text);
    if (dev_word_among(dev_config_string(config, "backend"), "llm-awq"))
        dev_config_refuse_scheme(reader, "AWQ in the llm-awq layout");
    settings->bits = dev_config_bits(reader, config, either(config, "bits", "w_bit"));
    settings->group =
        dev_config_group(reader, config, either(config, "group_size", "q_group_size"));
    settings->symmetric = opposite(dev_config_claim(reader, config, "zero_point"));
    read_ignored(reader, config);
}

static void read_gptq(dev_config_reader_t *reader, const json_t *config, dev_settings_t *settings)
{
    const char *format =
        dev_config_text(reader, config, either(config, "checkpoint_format", "format"));
    if (dev_config_claim(reader, config, "is_marlin_format") == DEV_YES)
        format = "Marlin";
    if (dev_word_among(format, "gptq_v2"))
        settings->maker = DEV_MAKER_GPTQ_V2;
    else if (*format && !dev_word_among(format, "gptq"))
        dev_config_refuse_scheme(reader, dev_text_format("GPTQ in the %.64s layout", format).text);
    /* GPTQModel's settings for single layers overrule the rest, so the tensors decide. */
    if (json_object_size(dev_config_get(config, "dynamic")))
        return;
    settings->bits = dev_config_bits(reader, config, "bits");
    settings->group = dev_config_group(reader, config, "group_size");
    settings->symmetric = dev_config_claim(reader, config, "sym");
    settings->ordered = dev_config_claim(reader, config, "desc_act");
}

static void read_fp8(dev_config_reader_t *reader, const json_t *config, dev_settings_t *settings)
{
    const char *activations = dev_config_text(reader, config, "activation_scheme");
    const char *format = dev_config_text(reader, config, "fmt");
    if (*format && !dev_word_among(format, "e4m3 e4m3fn float8_e4m3fn"))
        dev_config_refuse_scheme(reader, dev_text_format("FP8 of the format %.64s", format).text);
    if (*activations && !dev_word_among(activations, "static dynamic"))
        dev_config_refuse_value(reader, "activation_scheme",
                                dev_config_get(config, "activation_scheme"),
                                "\"static\" or \"dynamic\"");
    settings->bits = 8;
    settings->floats = DEV_YES;
    dev_config_block(reader, config, "weight_block_size", settings);
    if (*activations)
        settings->static_activations = dev_word_among(activations, "static") ? DEV_YES : DEV_NO;
    round_activations(settings, true, 8, settings->group, false);
    read_ignored(reader, config);
}

/* ---- compressed-tensors ---- */

static void read_format(dev_config_reader_t *reader, const json_t *object, dev_settings_t *settings)
{
    const char *format = dev_config_text(reader, object, "format");
    if (dev_word_among(format, "mxfp4-pack-quantized mxfp8-quantized")) {
        settings->bits = format[4] - '0';
        settings->group = DEV_MX_BLOCK;
    }
    if (dev_word_among(format, "mxfp4-pack-quantized mxfp8-quantized float-quantized"))
        settings->floats = DEV_YES;
    else if (dev_word_among(format, "pack-quantized int-quantized"))
        settings->floats = DEV_NO;
    else if (dev_word_among(format, "nvfp4-pack-quantized"))
        dev_config_refuse_scheme(reader, "NVFP4");
    else if (*format && !dev_word_among(format, "dense naive-quantized mixed-precision"))
        dev_config_refuse_scheme(reader, dev_text_format("compressed-tensors' %.64s", format).text);
    if (*format)
        settings->may_be_wider = dev_word_among(format, "int-quantized naive-quantized");
}

static void read_compressed_activations(dev_config_reader_t *reader, const json_t *spec,
                                        dev_settings_t *settings)
{
    dev_settings_t grid = {0};
    read_strategy(reader, spec, "strategy", &grid);
    int64_t bits = dev_config_bits(reader, spec, "num_bits");
    bool floats = dev_word_among(dev_config_text(reader, spec, "type"), "float");
    settings->symmetric_activations = dev_config_claim(reader, spec, "symmetric");
    settings->static_activations = dev_word_among(dev_config_string(spec, "dynamic"), "local")
                                       ? DEV_NO
                                       : opposite(dev_config_claim(reader, spec, "dynamic"));
    round_activations(settings, floats, bits ? bits : 8, grid.group,
                      floats && grid.group == DEV_MX_BLOCK);
}

static void read_config_group(dev_config_reader_t *reader, const json_t *group,
                              dev_settings_t settings)
{
    const json_t *weights = dev_config_object(reader, group, "weights");
    const json_t *activations = dev_config_object(reader, group, "input_activations");
    if (!weights)
        return;
    read_format(reader, group, &settings);
    int64_t bits = dev_config_bits(reader, weights, "num_bits");
    const char *type = dev_config_text(reader, weights, "type");
    settings.bits = bits ? bits : settings.bits;
    if (*type)
        settings.floats = dev_word_among(type, "float") ? DEV_YES : DEV_NO;
    settings.symmetric = dev_config_claim(reader, weights, "symmetric");
    read_strategy(reader, weights, "strategy", &settings);
    if (json_is_true(dev_config_get(weights, "actorder")) ||
        dev_word_among(dev_config_string(weights, "actorder"), "group dynamic"))
        settings.ordered = DEV_YES;
    if (activations)
        read_compressed_activations(reader, activations, &settings);
    settings.quantized = reader->description->common.quantized = DEV_YES;
    dev_targets_t *targets = dev_config_add_rule(reader, &settings);
    if (targets && dev_config_get(group, "targets"))
        dev_config_targets(reader, group, "targets", targets);
    else if (targets)
        targets->maybe_any = true;
}

/* Those that were applied to the weights need nothing more. */
static void refuse_transforms(dev_config_reader_t *reader, const json_t *transforms)
{
    const char *name;
    json_t *group;
    json_object_foreach (dev_config_get(transforms, "config_groups"), name, group) {
        const json_t *uses = dev_config_get(group, "apply");
        for (size_t i = 0; i < json_array_size(uses); i++)
            if (!dev_word_among(dev_config_string(json_array_get(uses, i), "location"),
                                "weight_input weight_output"))
                dev_config_refuse_scheme(
                    reader, dev_text_format("compressed-tensors' %.64s transforms at run "
                                            "time",
                                            dev_config_string(group, "type"))
                                .text);
    }
}

static void read_compressed(dev_config_reader_t *reader, const json_t *config,
                            dev_settings_t *settings)
{
    const char *sparse = dev_config_string(dev_config_get(config, "sparsity_config"), "format");
    if (*sparse && !dev_word_among(sparse, "dense"))
        dev_config_refuse_scheme(reader, dev_text_format("compressed-tensors' %.64s", sparse).text);
    refuse_transforms(reader, dev_config_get(config, "transform_config"));
    /* Its first versions nested the rest. */
    if (json_is_object(dev_config_get(config, "quantization_config")))
        config = dev_config_get(config, "quantization_config");
    read_format(reader, config, settings);
    const char *name, *format = dev_config_string(config, "format");
    reader->description->simulated = dev_word_among(format, "dense");
    settings->quantized = *format ? DEV_YES : DEV_UNSAID;
    dev_config_targets(reader, config, "ignore", &reader->description->ignored);
    json_t *group;
    json_object_foreach (dev_config_object(reader, config, "config_groups"), name, group)
        read_config_group(reader, group, *settings);
}

/* ---- Quark ---- */

static dev_settings_t read_quark_spec(dev_config_reader_t *reader, const json_t *spec,
                                      dev_settings_t settings)
{
    const char *type = dev_config_text(reader, spec, "dtype");
    if (json_is_array(spec))
        settings.lacks = "Quark's scales in two stages, as in NVFP4";
    read_strategy(reader, spec, "qscheme", &settings);
    settings.symmetric = dev_config_claim(reader, spec, "symmetric");
    if (dev_word_among(type, "fp4 fp8_e4m3 int8")) {
        settings.bits = dev_word_among(type, "fp4") ? 4 : 8;
        settings.floats = dev_word_among(type, "int8") ? DEV_NO : DEV_YES;
    } else if (*type) {
        settings.lacks = dev_config_keep(reader, dev_text_format("Quark's %.64s", type));
    }
    return settings;
}

static dev_settings_t read_quark_layer(dev_config_reader_t *reader, const json_t *layer,
                                       dev_settings_t common)
{
    const json_t *weight = dev_config_get(layer, "weight"),
                 *input = dev_config_get(layer, "input_tensors");
    dev_settings_t settings = read_quark_spec(reader, weight, common);
    settings.quantized = weight ? DEV_YES : DEV_UNSAID;
    if (settings.floats == DEV_NO && settings.group > 0) /* those are stored transposed */
        settings.lacks = "Quark's integers in groups";
    if (!input)
        return settings;
    dev_settings_t rounding = read_quark_spec(reader, input, (dev_settings_t){0});
    settings.symmetric_activations = rounding.symmetric;
    settings.static_activations = opposite(dev_config_claim(reader, input, "is_dynamic"));
    round_activations(&settings, rounding.floats == DEV_YES, rounding.bits, rounding.group,
                      dev_word_among(dev_config_string(input, "scale_format"), "e8m0"));
    return settings;
}

static void read_quark(dev_config_reader_t *reader, const json_t *config, dev_settings_t *settings)
{
    static const char *const overrides[] = {"layer_quant_config", "layer_type_quant_config"};
    const json_t *algorithms = dev_config_get(config, "algo_config");
    for (size_t i = 0; i < DEV_MAX(json_array_size(algorithms), 1); i++) {
        const json_t *each = json_is_array(algorithms) ? json_array_get(algorithms, i) : algorithms;
        if (json_is_true(dev_config_get(each, "online_r1_rotation")) ||
            json_is_true(dev_config_get(each, "r4")))
            dev_config_refuse_scheme(reader, "Quark's rotations at run time");
    }
    reader->description->simulated = dev_word_among(
        dev_config_string(dev_config_get(config, "export"), "weight_format"), "fake_quantized");
    dev_config_targets(reader, config, "exclude", &reader->description->ignored);
    for (size_t i = 0; i < DEV_COUNT(overrides); i++) {
        const char *target;
        json_t *layer;
        json_object_foreach (dev_config_object(reader, config, overrides[i]), target, layer) {
            dev_settings_t own = read_quark_layer(reader, layer, *settings);
            dev_config_add_target(reader, dev_config_add_rule(reader, &own), target);
        }
    }
    *settings = read_quark_layer(reader, dev_config_object(reader, config, "global_quant_config"),
                                 *settings);
    dev_config_add_target(reader, dev_config_add_rule(reader, settings), "Linear");
}

/* ---- ModelSlim ---- */

static void read_modelslim(dev_config_reader_t *reader, const json_t *config,
                           dev_settings_t *settings)
{
    settings->quantized = DEV_UNSAID; /* it speaks for each tensor */
    reader->description->types = json_incref((json_t *)config);
}

void dev_modelslim_settings(const char *type, dev_settings_t *settings)
{
    if (!*type)
        return;
    settings->quantized = dev_word_among(type, "FLOAT") ? DEV_NO : DEV_YES;
    settings->bits = 8;
    settings->floats = DEV_NO;
    settings->static_activations = dev_word_among(type, "W8A8 W8A8S W8A8_MIX") ? DEV_YES : DEV_NO;
    if (settings->static_activations == DEV_YES)
        settings->symmetric_activations = DEV_NO;
    if (settings->static_activations == DEV_YES || dev_word_among(type, "W8A8_DYNAMIC"))
        round_activations(settings, false, 8, 0, false);
    else if (!dev_word_among(type, "W8A16 FLOAT"))
        settings->lacks = type;
}

/* ---- Any ---- */

static const struct {
    const char *names;
    dev_maker_t maker;
    void (*read)(dev_config_reader_t *reader, const json_t *config, dev_settings_t *settings);
} methods[] = {
    {"awq", DEV_MAKER_AWQ, read_awq},
    {"gptq", DEV_MAKER_GPTQ, read_gptq},
    {"compressed-tensors compressed_tensors sparseml", DEV_MAKER_COMPRESSED_TENSORS,
     read_compressed},
    {"quark", DEV_MAKER_QUARK, read_quark},
    {"fp8 fbgemm_fp8", DEV_MAKER_FP8, read_fp8},
    {"ascend modelslim msmodelslim", DEV_MAKER_MODELSLIM, read_modelslim},
};

/* For a config that does not name its method, the keys that give it away. */
static const struct {
    const char *key, *method;
} signs[] = {
    {"load_in_4bit", "bitsandbytes"},
    {"load_in_8bit", "bitsandbytes"},
    {"model_quant_type", "ascend"},
    {"dev_type", "ascend"},
    {"config_groups", "compressed-tensors"},
    {"global_quant_config", "quark"},
    {"weight_block_size", "fp8"},
    {"desc_act", "gptq"},
    {"zero_point", "awq"},
    {"quant_algo", "modelopt"},
};

static const char *method_of(dev_config_reader_t *reader, const json_t *config)
{
    const char *method = dev_config_text(reader, config, "quant_method");
    for (size_t i = 0; !*method && i < DEV_COUNT(signs); i++)
        if (dev_config_get(config, signs[i].key))
            method = signs[i].method;
    return method;
}

static dev_text_t foreign_name(const json_t *config, const char *method)
{
    const json_t *inner = json_is_object(dev_config_get(config, "quantization"))
                              ? dev_config_get(config, "quantization")
                              : config;
    if (dev_word_among(method, "modelopt"))
        return dev_text_format("ModelOpt%s%.64s", dev_config_get(inner, "quant_algo") ? " " : "",
                               dev_config_string(inner, "quant_algo"));
    return dev_text_format("%.100s", dev_word_among(method, "hqq") ? "HQQ" : method);
}

dev_status_t dev_method_read(dev_description_t *description, const json_t *config,
                             const char *source, dev_error_t *err)
{
    dev_error_t failure = {DEV_OK, ""};
    dev_config_reader_t reader = {description, source, &failure};
    dev_settings_t *settings = &description->common;
    const char *method = method_of(&reader, config);
    if (dev_word_among(method, "mxfp4")) /* gpt-oss's, whose tensors are devd's own */
        return DEV_OK;
    size_t i = 0;
    while (i < DEV_COUNT(methods) && !dev_word_among(method, methods[i].names))
        i++;
    settings->source = source;
    if (i < DEV_COUNT(methods)) {
        settings->maker = methods[i].maker;
        settings->quantized = DEV_YES;
        methods[i].read(&reader, config, settings);
    } else if (*method) {
        dev_config_refuse_scheme(&reader, foreign_name(config, method).text);
    } else {
        settings->bits = dev_config_bits(&reader, config, "bits");
        settings->group = dev_config_group(&reader, config, "group_size");
    }
    description->scheme = dev_text_format(
        "%s, as %.100s says",
        settings->maker ? dev_maker_name(settings->maker) : "an unnamed scheme", source);
    return dev_error_pass(err, &failure);
}
