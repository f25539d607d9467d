/* The JSON files of a model's folder, beside two good shards. Each input is tried as the index, and
 * as the config.json of a good index. */
#include "tests/fuzz/checkpoints.h"

#include <stdio.h>

static const char good_index[] =
    "{\"metadata\": {\"total_size\": 19, \"tied\": \"w\"},\n \"weight_map\": {\"w_blocks\": \"a\", "
    "\"w_scales\": \"b\", \"model.embed_tokens.weight\": \"a\"}}\n";
static const char good_config[] =
    "{\"architectures\": [\"LlamaForCausalLM\"], \"eps\": 1e-05, "
    "\"x\": [NaN, -Infinity, 1e999, \"\\u0000\\ud83d\\ude00\\ud800\"], "
    "\"quantization_config\": {\"quant_method\": \"awq\"}, "
    "\"model_type\": \"gpt2\", \"tie_word_embeddings\": true}";

static void write_shard(const char *name, const char *header, size_t data_size)
{
    size_t size;
    char *file = make_file(header, strlen(header), data_size, &size);
    fuzz_file(name, file, size);
    free(file);
}

unsigned fuzz_start(void)
{
    write_shard("a",
                "{\"w_blocks\":{\"dtype\":\"U8\",\"shape\":[1,16],\"data_offsets\":[2,18]},"
                "\"model.embed_tokens.weight\":{\"dtype\":\"F16\",\"shape\":[1],"
                "\"data_offsets\":[0,2]}}",
                18);
    write_shard("b",
                "{\"__metadata__\":{\"format\":\"pt\"},"
                "\"w_scales\":{\"dtype\":\"U8\",\"shape\":[1],\"data_offsets\":[0,1]}}",
                1);
    fuzz_check(check_checkpoint(fuzz_file("good.json", good_index, strlen(good_index))));
    fuzz_seed(good_index, strlen(good_index));
    fuzz_seed(good_config, strlen(good_config));
    return 3000;
}

void fuzz_one(const uint8_t *data, size_t size)
{
    check_checkpoint(fuzz_file("index.json", data, size));

    dev_state_t *state;
    const char *config = fuzz_file("config.json", data, size);
    dev_status_t status = dev_state_open(fuzz_path("good.json"), NULL, &state);
    if (status == DEV_OK) {
        size_t count = dev_state_count(state);
        fuzz_check(count == 3 || (count == 4 && dev_state_entry(state, 3)->original));
        dev_state_destroy(&state);
    } else {
        fuzz_check(status == DEV_ERR_FORMAT && strstr(dev_last_error(), "config.json"));
    }
    remove(config);
}
