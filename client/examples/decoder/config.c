/* Reads a model's config.json, with the meanings and the defaults that transformers gives it. */
#include "decoder.h"

#include <errno.h>
#include <inttypes.h>
#include <jansson.h>
#include <math.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>

#include "scope.h"

#define PI              3.14159265358979323846
#define BYTE_ORDER_MARK "\xEF\xBB\xBF"

enum {
    REQUIRED = -1,
    MAX_WIDTH = 1 << 18,
    MAX_EXPERTS = 1 << 12,
    MAX_COUNT = 1 << 30,
    PATH_BYTES = 4200,
};

typedef enum { LLAMA, QWEN2, QWEN3, QWEN3_MOE, FAMILIES } family_t;

static const struct {
    const char *type, *architecture;
    int64_t kv_heads, head_dim, max_positions; /* the defaults; 0: it follows from the heads */
} families[FAMILIES] = {
    [LLAMA] = {"llama", "LlamaForCausalLM", 0, 0, 2048},
    [QWEN2] = {"qwen2", "Qwen2ForCausalLM", 32, 0, 32768},
    [QWEN3] = {"qwen3", "Qwen3ForCausalLM", 32, 128, 32768},
    [QWEN3_MOE] = {"qwen3_moe", "Qwen3MoeForCausalLM", 4, 0, 32768},
};

/* Only the first failure is told. After it, each getter still gives a value that is safe to use. */
typedef struct {
    const char *path;
    const json_t *root;
    dev_status_t status;
} reader_t;

/* ---- Values ---- */

/* NULL for null too. */
static const json_t *get(const json_t *object, const char *key)
{
    const json_t *value = json_object_get(object, key);
    return json_is_null(value) ? NULL : value;
}

static bool is_text(const json_t *value, const char *text)
{
    return json_is_string(value) && strcmp(json_string_value(value), text) == 0;
}

static void refuse(reader_t *r, const char *key, const json_t *value, const char *wanted)
{
    char text[80] = "";
    if (value && json_dumpb(value, text, sizeof text - 1, JSON_ENCODE_ANY | JSON_ENSURE_ASCII) >=
                     sizeof text)
        snprintf(text, sizeof text, "%s", json_is_object(value) ? "an object" : "a long value");
    if (r->status == DEV_OK)
        r->status = decoder_fail(DEV_ERR_FORMAT, "%s: %s is %s, but must be %s", r->path, key,
                                 value ? text : "missing", wanted);
}

static void refuse_key(reader_t *r, const char *key, const char *wanted)
{
    refuse(r, key, get(r->root, key), wanted);
}

static int64_t integer(reader_t *r, const char *key, int64_t usual, int64_t least, int64_t most)
{
    const json_t *value = get(r->root, key);
    if (!value && usual != REQUIRED)
        return usual;
    double number = json_number_value(value);
    if (json_is_number(value) && number == floor(number) && number >= (double)least &&
        number <= (double)most)
        return (int64_t)number;
    char wanted[80];
    snprintf(wanted, sizeof wanted, "a whole number from %" PRId64 " to %" PRId64, least, most);
    refuse(r, key, value, wanted);
    return 1;
}

static double positive(reader_t *r, const json_t *object, const char *key, double usual)
{
    const json_t *value = get(object, key);
    double number = value ? json_number_value(value) : usual;
    if (number >= 1e-30 && number <= 1e30)
        return number;
    refuse(r, key, value, "a number from 1e-30 to 1e30");
    return 1;
}

static bool flag(reader_t *r, const json_t *object, const char *key, bool usual)
{
    const json_t *value = get(object, key);
    if (value && !json_is_boolean(value))
        refuse(r, key, value, "true or false");
    return value ? json_is_true(value) : usual;
}

/* ---- The rotary embedding ---- */

static double clamp(double value)
{
    return fmin(fmax(value, 0), 1);
}

/* Llama 3 and YaRN slow the long waves by the factor, leave the short ones, and blend between. Each
 * of these two gives the share of a pair's frequency that is left as it is. */

static double llama3_share(reader_t *r, const json_t *rope, double turns)
{
    double low = positive(r, rope, "low_freq_factor", REQUIRED);
    double high = positive(r, rope, "high_freq_factor", REQUIRED);
    if (high < low)
        refuse(r, "high_freq_factor", get(rope, "high_freq_factor"), "at least low_freq_factor");
    return clamp((turns - low) / (high - low));
}

static double yarn_share(reader_t *r, const json_t *rope, double trained, double theta,
                         double head_dim, int pair)
{
    /* The pairs that make that many turns over the positions that the model was trained on. */
    double scale = head_dim / (2 * log(theta));
    double low = scale * log(trained / (2 * PI * positive(r, rope, "beta_fast", 32)));
    double high = scale * log(trained / (2 * PI * positive(r, rope, "beta_slow", 1)));
    bool whole = flag(r, rope, "truncate", true);
    low = fmax(whole ? floor(low) : low, 0);
    high = fmin(whole ? ceil(high) : high, head_dim - 1);
    return 1 - clamp((pair - low) / (high == low ? 0.001 : high - low));
}

static double yarn_scale(reader_t *r, const json_t *rope, double factor)
{
    double growth = 0.1 * log(fmax(factor, 1)), usual = 1 + growth;
    if (json_number_value(get(rope, "mscale")) != 0 &&
        json_number_value(get(rope, "mscale_all_dim")) != 0)
        usual = (1 + growth * positive(r, rope, "mscale", 1)) /
                (1 + growth * positive(r, rope, "mscale_all_dim", 1));
    return positive(r, rope, "attention_factor", usual);
}

static const json_t *find_rope(reader_t *r)
{
    const json_t *old = get(r->root, "rope_scaling");
    bool is_old = old && !(json_is_object(old) && !json_object_size(old));
    const char *key = is_old ? "rope_scaling" : "rope_parameters";
    const json_t *rope = get(r->root, key);
    if (rope &&
        (!json_is_object(rope) || get(rope, "full_attention") || get(rope, "sliding_attention")))
        refuse_key(r, key, "one object for all the layers");
    const json_t *holder = get(rope, "partial_rotary_factor") ? rope : r->root;
    if (positive(r, holder, "partial_rotary_factor", 1) != 1)
        refuse(r, "partial_rotary_factor", get(holder, "partial_rotary_factor"), "1");
    return rope;
}

static void read_rope(reader_t *r, decoder_config_t *c)
{
    const json_t *rope = find_rope(r);
    const json_t *type = get(rope, get(rope, "rope_type") ? "rope_type" : "type");
    bool yarn = is_text(type, "yarn"), llama3 = is_text(type, "llama3");
    bool scaled = yarn || llama3 || is_text(type, "linear");
    if (type && !scaled && !is_text(type, "default"))
        refuse(r, "rope_type", type, "default, linear, llama3 or yarn");

    const json_t *holder = get(rope, "rope_theta") ? rope : r->root;
    double theta = positive(r, holder, "rope_theta", 10000);
    if (theta <= 1)
        refuse(r, "rope_theta", get(holder, "rope_theta"), "more than 1");
    const char *original = "original_max_position_embeddings";
    double most = (double)c->max_positions;
    double trained = positive(r, get(r->root, original) ? r->root : rope, original, most);
    double factor = scaled ? positive(r, rope, "factor", yarn ? most / trained : REQUIRED) : 1;

    /* Linear scaling and YaRN are often added to a config that keeps its old length. */
    if (scaled && !llama3)
        c->max_positions = (int64_t)fmin(fmax(most, trained * factor), MAX_COUNT);
    c->rope_scale = yarn ? (float)yarn_scale(r, rope, factor) : 1;
    for (int pair = 0; pair < c->head_dim / 2; pair++) {
        double frequency = 1 / powf((float)theta, (float)(2 * pair) / (float)c->head_dim);
        double share = llama3 ? llama3_share(r, rope, trained * frequency / (2 * PI))
                       : yarn ? yarn_share(r, rope, trained, theta, (double)c->head_dim, pair)
                              : 0;
        c->rope_frequencies[pair] = (float)(frequency * (share + (1 - share) / factor));
    }
}

/* ---- The layers ---- */

static void read_heads(reader_t *r, family_t family, decoder_config_t *c)
{
    c->heads = integer(r, "num_attention_heads", REQUIRED, 1, MAX_WIDTH);
    bool is_null = json_is_null(json_object_get(r->root, "num_key_value_heads"));
    int64_t usual = families[family].kv_heads && !is_null ? families[family].kv_heads : c->heads;
    c->kv_heads = integer(r, "num_key_value_heads", usual, 1, MAX_WIDTH);
    if (c->heads % c->kv_heads)
        refuse_key(r, "num_key_value_heads", "a divisor of num_attention_heads");

    usual = families[family].head_dim;
    if (!usual && !get(r->root, "head_dim") && c->hidden % c->heads)
        refuse_key(r, "num_attention_heads", "a divisor of hidden_size, as there is no head_dim");
    c->head_dim = integer(r, "head_dim", usual ? usual : c->hidden / c->heads, 2, MAX_WIDTH);
    if (c->head_dim % 2 || c->head_dim > DECODER_MAX_HEAD_DIM) {
        json_t *value = json_integer(c->head_dim);
        refuse(r, "head_dim", value, "even, and at most 1024");
        json_decref(value);
        c->head_dim = 2;
    }
    if (c->heads * c->head_dim > MAX_WIDTH)
        refuse_key(r, "num_attention_heads", "at most 262144 / head_dim");
}

/* Qwen 2 and 3 choose a window layer by layer, and Qwen3-MoE for all. */
static void read_windows(reader_t *r, family_t family, decoder_config_t *c)
{
    bool slides = flag(r, r->root, "use_sliding_window", false) &&
                  !json_is_null(json_object_get(r->root, "sliding_window"));
    int64_t window = slides ? integer(r, "sliding_window", 4096, 1, MAX_COUNT) : 0;
    int64_t first = family == QWEN3_MOE ? 0 : integer(r, "max_window_layers", 28, 0, MAX_COUNT);
    const json_t *types = get(r->root, "layer_types");
    if (types && (int64_t)json_array_size(types) != c->layers)
        refuse_key(r, "layer_types", "a list with an entry for each layer");
    for (int64_t i = 0; i < c->layers; i++) {
        const json_t *type = json_array_get(types, (size_t)i);
        bool chooses = type && (family == QWEN2 || family == QWEN3);
        bool sliding = chooses ? is_text(type, "sliding_attention") : i >= first;
        c->windows[i] = sliding && family != LLAMA ? window : 0;
        if (type && !is_text(type, c->windows[i] ? "sliding_attention" : "full_attention"))
            refuse(r, "an entry of layer_types", type,
                   "full_attention, or sliding_attention, as use_sliding_window allows");
    }
}

static void read_mixtures(reader_t *r, decoder_config_t *c)
{
    const char *key = get(r->root, "num_experts") ? "num_experts" : "num_local_experts";
    if (!(c->experts = integer(r, key, 128, 0, MAX_EXPERTS)))
        return;
    c->top = integer(r, "num_experts_per_tok", 8, 1, c->experts);
    if (c->top > c->experts)
        refuse_key(r, "num_experts_per_tok", "given, for fewer than 8 experts");
    c->expert_inner = integer(r, "moe_intermediate_size", 768, 1, MAX_WIDTH);
    c->normalize_top = flag(r, r->root, "norm_topk_prob", false);
    int64_t step = integer(r, "decoder_sparse_step", 1, 1, MAX_COUNT);
    for (int64_t i = 0; i < c->layers; i++)
        c->mixtures[i] = (i + 1) % step == 0;

    const json_t *dense = get(r->root, "mlp_only_layers");
    bool valid = !dense || json_is_array(dense);
    for (size_t i = 0; i < json_array_size(dense); i++) {
        json_int_t layer = json_integer_value(json_array_get(dense, i));
        valid = valid && json_is_integer(json_array_get(dense, i)) && layer >= 0;
        if (valid && layer < c->layers)
            c->mixtures[layer] = false;
    }
    if (!valid)
        refuse_key(r, "mlp_only_layers", "a list of layers' numbers");
}

/* ---- The model ---- */

static family_t read_family(reader_t *r)
{
    const json_t *type = get(r->root, "model_type"), *names = get(r->root, "architectures");
    const json_t *name = json_array_get(names, 0);
    for (family_t family = 0; family < FAMILIES; family++) {
        bool is_named = is_text(name, families[family].architecture);
        if (type ? !is_text(type, families[family].type) : !is_named)
            continue;
        if (names && !is_named)
            refuse_key(r, "architectures", families[family].architecture);
        return family;
    }
    refuse_key(r, "model_type", "llama, qwen2, qwen3 or qwen3_moe");
    return LLAMA;
}

static dev_dtype_t read_dtype(reader_t *r)
{
    const char *key = get(r->root, "dtype") ? "dtype" : "torch_dtype";
    const json_t *name = get(r->root, key);
    if (is_text(name, "bfloat16") || is_text(name, "float16"))
        return is_text(name, "float16") ? DEV_F16 : DEV_BF16;
    if (name && !is_text(name, "float32"))
        refuse_key(r, key, "float32, float16 or bfloat16");
    return DEV_F32;
}

static void read_config(reader_t *r, decoder_config_t *c)
{
    family_t family = read_family(r);
    const json_t *activation = get(r->root, "hidden_act");
    if (activation && !is_text(activation, "silu") && !is_text(activation, "swish"))
        refuse_key(r, "hidden_act", "silu");
    if (json_object_size(get(r->root, "per_layer_config")))
        refuse_key(r, "per_layer_config", "absent");
    if (!flag(r, r->root, "is_causal", true))
        refuse_key(r, "is_causal", "true");

    *c = (decoder_config_t){.family = families[family].type, .dtype = read_dtype(r)};
    c->quantized = get(r->root, "quantization_config") || get(r->root, "quantization");
    c->vocabulary = integer(r, "vocab_size", REQUIRED, 1, 1 << 24);
    c->hidden = integer(r, "hidden_size", REQUIRED, 1, MAX_WIDTH);
    c->inner = integer(r, "intermediate_size", family == QWEN3_MOE ? 6144 : REQUIRED, 1, MAX_WIDTH);
    c->layers = integer(r, "num_hidden_layers", REQUIRED, 1, DECODER_MAX_LAYERS);
    c->max_positions =
        integer(r, "max_position_embeddings", families[family].max_positions, 1, MAX_COUNT);
    c->eps = (float)positive(r, r->root, "rms_norm_eps", 1e-6);
    c->tied = flag(r, r->root, "tie_word_embeddings", false);
    c->out_bias = family != QWEN2 && flag(r, r->root, "attention_bias", false);
    c->qkv_bias = family == QWEN2 || c->out_bias;
    c->mlp_bias = family == LLAMA && flag(r, r->root, "mlp_bias", false);
    c->qk_norm = family == QWEN3 || family == QWEN3_MOE;
    read_heads(r, family, c);
    read_rope(r, c);
    read_windows(r, family, c);
    if (family == QWEN3_MOE)
        read_mixtures(r, c);
}

/* ---- The files ---- */

static dev_status_t read_config_file(const char *path, decoder_config_t *out_config)
{
    FILE *file = fopen(path, "r");
    if (!file)
        return decoder_fail(DEV_ERR_NOT_FOUND, "cannot open %s: %s", path, strerror(errno));
    json_error_t error = {.line = 1, .text = "it is empty, or cannot be read"};
    json_t *root = fscanf(file, BYTE_ORDER_MARK) == EOF ? NULL : json_loadf(file, 0, &error);
    fclose(file);
    reader_t reader = {path, root, DEV_OK};
    if (json_is_object(root))
        read_config(&reader, out_config);
    else
        reader.status =
            decoder_fail(DEV_ERR_FORMAT, "cannot read %s as a config.json: line %d: %s", path,
                         root ? 1 : error.line, root ? "it holds a list" : error.text);
    json_decref(root);
    return reader.status;
}

/* A model in Hugging Face's cache has its files in the snapshot that refs/main names. */
static void find_config(const char *folder, char out_path[static PATH_BYTES])
{
    char revision[65];
    snprintf(out_path, PATH_BYTES, "%s/refs/main", folder);
    FILE *file = fopen(out_path, "r");
    if (file && fscanf(file, "%64[0-9a-f]", revision) == 1)
        snprintf(out_path, PATH_BYTES, "%s/snapshots/%s/config.json", folder, revision);
    else
        snprintf(out_path, PATH_BYTES, "%s/config.json", folder);
    if (file)
        fclose(file);
}

dev_status_t decoder_read_files(const char *path, decoder_config_t *out_config,
                                dev_state_t **out_weights)
{
    struct stat found;
    char inside[PATH_BYTES];
    *out_weights = NULL;
    if (stat(path, &found) != 0 || !S_ISDIR(found.st_mode))
        return read_config_file(path, out_config);
    find_config(path, inside);
    dev_status_t status = read_config_file(inside, out_config);
    if (status != DEV_OK)
        return status;
    if ((status = dev_state_open(path, NULL, out_weights)) != DEV_OK)
        return decoder_fail(status, "%s; for random weights, name the config.json itself",
                            dev_last_error());

    /* What the tensors are counts for more than what the config says of them. */
    const dev_contents_t *contents = dev_state_contents(*out_weights);
    for (size_t i = 0; i < contents->entry_count; i++) {
        dev_dtype_t dtype = dev_dtype_from_name(contents->entries[i]->dtype);
        if (strcmp(contents->entries[i]->name, "model.embed_tokens.weight") == 0 && is_float(dtype))
            out_config->dtype = dtype;
    }
    return DEV_OK;
}
