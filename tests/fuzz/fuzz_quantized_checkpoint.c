/* Checkpoints that other tools quantised. An input is a line for each tensor, and then from its
 * first brace the quantization_config. A line is "NAME TYPE FIRST STEP PERIOD DIMENSION...", for
 * elements whose bits are FIRST + STEP * (i % PERIOD).
 *
 * An input that starts with a brace is instead a packing, as the publisher of a module chose it. */
#include "tests/fuzz/checkpoints.h"

#include <stdio.h>

#define MAX_DATA_BYTES 65536
#define MAX_TENSORS    16

// clang-format off
#define GROUPS(weights, more) "\"config_groups\":{\"g\":{\"weights\":{" weights "}," more "}}"
static const char *const seeds[] = {
    "a.qweight I32 7 305419896 99 64 2\na.qzeros I32 5 99991 9 2 2\na.scales F16 9000 3 7 2 16\n"
    "{\"quant_method\":\"awq\",\"bits\":4,\"group_size\":32,\"zero_point\":true,\"version\":\"gemm\"}",
    "a.qweight I32 7 305419896 99 8 8\na.qzeros I32 5 99991 9 2 1\na.scales F16 9000 3 7 2 8\n"
    "a.g_idx I32 0 1 2 64\n{\"quant_method\":\"gptq\",\"bits\":4,\"sym\":false,\"desc_act\":true}",
    "a.qweight I32 7 99991 99 2 8 4\na.qzeros I32 2139062143 0 1 2 1 1\na.scales BF16 9000 3 7 2 1 4\n",
    "a.weight_packed I32 7 99991 99 3 8\na.weight_scale BF16 9000 3 7 3 2\n"
    "a.weight_shape I64 3 61 2 2\na.weight_zero_point I32 5 1 2 1 2\na.weight_g_idx I64 0 1 2 64\n"
    "{\"format\":\"pack-quantized\",\"ignore\":[\"re:.*b$\"],"
    GROUPS("\"num_bits\":4,\"group_size\":32,\"actorder\":\"group\"",
           "\"targets\":[\"re:(?:a|\\\\d+?)[.a-c]*\",\"Linear\"]") "}",
    "a.weight I8 0 7 99 3 5\na.weight_scale F16 9000 3 7 3 1\na.input_scale BF16 9000 0 1 1\n"
    "a.input_zero_point I8 3 0 1\n{"
    GROUPS("\"type\":\"int\",\"strategy\":\"channel\"",
           "\"input_activations\":{\"dynamic\":false,\"symmetric\":false}") "}",
    "a.weight F8_E4M3 0 7 99 2 33 40\na.weight_scale_inv F32 999999999 3 7 2 2 2\n"
    "{\"quant_method\":\"fp8\",\"activation_scheme\":\"dynamic\",\"weight_block_size\":[32,32]}",
    "a.weight F8_E4M3 0 7 99 2 3 4\na.weight_scale F16 9000 0 1 1\n",
    "a.weight U8 0 7 99 2 32\na.weight_scale U8 120 1 7 2 2\n{\"quant_method\":\"quark\","
    "\"exclude\":[\"b*\"],\"global_quant_config\":{\"weight\":{\"dtype\":\"fp4\",\"group_size\":32}}}",
    "a.weight I8 0 7 99 3 5\na.deq_scale I64 999999999 3 7 3\na.quant_bias I32 9 9 9 3\n"
    "a.input_scale F16 9000 0 1 1\na.input_offset F16 17408 0 1 1\na.bias F16 9 9 9 3\n"
    "a.weight_scale F16 9000 3 7 3 1\n{\"model_quant_type\":\"W8A8\",\"a.weight\":\"W8A8\"}",
    "a.weight I8 0 7 99 2 64\na.weight_scale F16 9000 3 7 2 2\na.weight_offset F16 32768 16384 2 2 2\n",
};
// clang-format on

static char payload[MAX_DATA_BYTES];

/* Adds a line's tensor to the header and the data, unless it is none or too large. */
static void add_tensor(char *line, FILE *header, size_t *used)
{
    char *rest;
    const char *name = strtok_r(line, " ", &rest), *stored = strtok_r(NULL, " ", &rest);
    const dev_file_type_t *type = stored ? dev_file_type(stored) : NULL;
    uint64_t numbers[3 + 4], count = 0, elements = 1;
    for (const char *word;
         type && count < DEV_COUNT(numbers) && (word = strtok_r(NULL, " ", &rest));)
        numbers[count++] = strtoull(word, NULL, 10);
    for (size_t i = 3; i < count; i++)
        elements *= numbers[i] %= 1024;
    if (count < 3 || type->bits < 8 || elements * type->bits / 8 > sizeof payload - *used)
        return;
    size_t start = *used;
    for (uint64_t i = 0; i < elements; i++, *used += type->bits / 8)
        memcpy(payload + *used, &(uint64_t){numbers[0] + numbers[1] * (i % DEV_MAX(numbers[2], 1))},
               type->bits / 8);
    fprintf(header, ",\"%s\":{\"dtype\":\"%s\",\"shape\":[", name, stored);
    for (size_t i = 3; i < count; i++)
        fprintf(header, "%s%u", i > 3 ? "," : "", (unsigned)numbers[i]);
    fprintf(header, "],\"data_offsets\":[%zu,%zu]}", start, *used);
}

/* It changes `text`. */
static const char *write_checkpoint(char *text)
{
    char *settings = strchr(text, '{'), *config, *header, *rest;
    fuzz_check(asprintf(&config, "{\"quantization_config\":%s}", settings ? settings : "null") > 0);
    fuzz_file("config.json", config, strlen(config));
    free(config);
    if (settings)
        *settings = '\0';

    size_t size, used = 0, tensors = 0;
    FILE *stream = open_memstream(&header, &size);
    fputs("{\"__metadata__\":null", stream);
    for (char *line = strtok_r(text, "\n", &rest); line && tensors++ < MAX_TENSORS;
         line = strtok_r(NULL, "\n", &rest))
        add_tensor(line, stream, &used);
    fputc('}', stream);
    fclose(stream);
    char *file = make_file(header, size, used, &size);
    memcpy(file + size - used, payload, used);
    const char *path = fuzz_file("model.safetensors", file, size);
    free(file);
    free(header);
    return path;
}

/* Whatever it says, saving a weight of its type stays within bounds. */
static void try_packing(const char *text)
{
    static const int64_t shapes[][3] = {{2, 8, 64}, {3, 33, 40}, {1, 1, 1}};
    dev_packing_t packing;
    dev_dtype_t dtype =
        dev_packing_parse(text, &packing) && packing.dtype ? packing.dtype : DEV_F32;
    for (uint32_t i = 0; i < 3 * DEV_COUNT(shapes); i++) {
        uint32_t rank = 1 + i % 3;
        dev_entry_info_t info = {"a.weight", dev_dtype_name(dtype), .rank = rank,
                                 .shape = shapes[i / 3] + 3 - rank};
        dev_source_t source = {.kind = DEV_SOURCE_MEMORY, .memory = payload};
        dev_state_t *state;
        dev_error_t err;
        fuzz_check(dev_state_create(&state) == DEV_OK);
        if (dev_state_append(state, &info, DEV_SPELLING_PACKED, &source, &err) == DEV_OK &&
            dev_state_set_metadata(state, DEV_PACKING_KEY "3", text) == DEV_OK &&
            dev_state_entry(state, 0)->packing)
            fuzz_check(dev_state_save(state, fuzz_path("saved")) == DEV_OK);
        dev_state_destroy(&state);
    }
}

/* The saved file has to open alone, so the config goes first. */
static dev_state_t *try_checkpoint(char *text)
{
    dev_state_t *state = NULL;
    dev_status_t status = dev_state_open(write_checkpoint(text), NULL, &state);
    remove(fuzz_path("config.json"));
    if (status == DEV_OK)
        check_round_trip(state);
    else
        fuzz_check(status == DEV_ERR_FORMAT && *dev_last_error());
    return state;
}

unsigned fuzz_start(void)
{
    for (size_t i = 0; i < DEV_COUNT(seeds); i++) {
        char *text = strdup(seeds[i]);
        dev_state_t *state = try_checkpoint(text);
        fuzz_check(state && *dev_state_find(state, "a.weight")->info.scheme);
        fuzz_seed(seeds[i], strlen(seeds[i]));
        const dev_contents_t *contents = dev_state_contents(state);
        const char *packing = contents->metadata[i % 2 ? 0 : contents->metadata_count - 1]->value;
        fuzz_seed(packing, strlen(packing));
        dev_state_destroy(&state);
        free(text);
    }
    return 3000;
}

void fuzz_one(const uint8_t *data, size_t size)
{
    char *text = strndup((const char *)data, size);
    fuzz_check(text);
    if (*text == '{') {
        try_packing(text);
    } else {
        dev_state_t *state = try_checkpoint(text);
        dev_state_destroy(&state);
    }
    free(text);
}
