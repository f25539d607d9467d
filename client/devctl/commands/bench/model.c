/* devctl bench model */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "client/devctl/cli/command.h"
#include "client/devctl/cli/record.h"
#include "client/devctl/job/measure.h"
#include "client/devctl/job/model_run.h"
#include "client/devctl/job/room.h"
#include "proto/base/units.h"

#define USUAL_PROMPT 512
#define USUAL_TOKENS 128

static struct {
    dev_dtype_t weight_dtype, activation_dtype;
    int64_t prompt, tokens, batch, seed;
    ctl_texts_t prompt_ids;
} settings;

static const ctl_option_t options[] = {
    {"--weight-dtype", "T", "Type of the weights (default the checkpoint's)",
     .dtype = &settings.weight_dtype, .dtypes = DEV_FLOAT_TYPES | CTL_QUANTIZE_TYPES},
    {"--activation-dtype", "T", "A float type, or what matmuls' inputs are rounded to",
     .dtype = &settings.activation_dtype, .dtypes = DEV_FLOAT_TYPES | CTL_ROUNDED_TYPES},
    {"--prompt", "N", "Random tokens in each prompt (default 512)", .integer = &settings.prompt,
     .least = 1, .most = INT32_MAX},
    {"--prompt-ids", "ID,ID,...", "A prompt of your own; repeat it for a batch",
     .texts = &settings.prompt_ids},
    {"--tokens", "N", "Steps of generation after the prompt (default 128)",
     .integer = &settings.tokens, .least = 1, .most = INT32_MAX},
    {"--batch", "N", "Sequences at once (default 1)", .integer = &settings.batch, .least = 1,
     .most = DECODER_MAX_SEQUENCES},
    CTL_SEED_OPTION(&settings.seed),
    CTL_RECORD_OPTIONS,
    {0},
};

static const ctl_column_t columns[] = {
    {"case", "model", CTL_CELL_TEXT},
    {"prefill_tokens_s", "prompt tokens/s", CTL_CELL_FIGURE},
    {"decode_tokens_s", "generated tokens/s", CTL_CELL_FIGURE},
    {"round_trips", "round trips", CTL_CELL_INTEGER},
    {"verified", "check", CTL_CELL_CHECK},
    CTL_NOTE_COLUMNS,
    {0},
};

static const ctl_figure_t figures[] = {{"prefill_tokens_s", "prompt tokens a second", false},
                                       {"decode_tokens_s", "generated tokens a second", false},
                                       {0}};
static const ctl_sheet_t sheet = {columns, .figures = figures};

static const ctl_column_t op_columns[] = {
    {"op", "op", CTL_CELL_TEXT},
    {"prefill_us", "prompt", CTL_CELL_DURATION},
    {"prefill_percent", "%", CTL_CELL_FIGURE},
    {"decode_us", "a step", CTL_CELL_DURATION},
    {"decode_percent", "%", CTL_CELL_FIGURE},
    {"decode_calls", "calls", CTL_CELL_INTEGER},
    {"judged", "checked", CTL_CELL_INTEGER},
    {0},
};

/* ---- Settings and prompts ---- */

static dev_status_t check_settings(const ctl_context_t *context, dev_error_t *err)
{
    dev_dtype_t weights = settings.weight_dtype, floats = settings.activation_dtype;
    if (context->word_count != 1)
        return dev_fail(err, DEV_ERR_INVALID,
                        "bench model takes one PATH: a checkpoint's folder, or a config.json");
    if (dev_dtype_is_float(floats) && dev_dtype_is_float(weights) && weights != floats)
        return dev_fail(err, DEV_ERR_INVALID,
                        "%s weights need activations of that type, not %s: leave one option out",
                        dev_dtype_name(weights), dev_dtype_name(floats));
    if (settings.prompt && settings.prompt_ids.count)
        return dev_fail(err, DEV_ERR_INVALID, "give --prompt or --prompt-ids, not both");
    if (settings.batch && (size_t)settings.batch < settings.prompt_ids.count)
        return dev_fail(err, DEV_ERR_INVALID, "--batch is %" PRId64 ", but there are %zu prompts",
                        settings.batch, settings.prompt_ids.count);
    return DEV_OK;
}

/* Sequences take turns through the prompts that were given. */
static const char *given_prompt(int sequence)
{
    const ctl_texts_t *given = &settings.prompt_ids;
    return given->count ? given->texts[(size_t)sequence % given->count] : NULL;
}

static int64_t count_ids(const char *text)
{
    int64_t count = 1;
    for (; *text; text++)
        count += *text == ',';
    return count;
}

/* The defaults shrink to fit a model with few positions. */
static dev_status_t choose_sizes(int64_t positions, ctl_prompts_t *prompts, int64_t *out_tokens,
                                 dev_error_t *err)
{
    int64_t room =
        positions - (settings.tokens ? settings.tokens : DEV_MIN(USUAL_TOKENS, positions / 2));
    int64_t length = settings.prompt ? settings.prompt : DEV_MAX(DEV_MIN(USUAL_PROMPT, room), 1);
    prompts->batch =
        (int)(settings.batch ? settings.batch : DEV_MAX((int)settings.prompt_ids.count, 1));
    for (int i = 0; i < prompts->batch; i++) {
        prompts->lengths[i] = given_prompt(i) ? count_ids(given_prompt(i)) : length;
        prompts->longest = DEV_MAX(prompts->longest, prompts->lengths[i]);
    }
    room = positions - prompts->longest;
    int64_t tokens = settings.tokens ? settings.tokens : DEV_MAX(DEV_MIN(USUAL_TOKENS, room), 1);
    if (tokens > room)
        return dev_fail(err, DEV_ERR_INVALID,
                        "the prompt and the answer need %" PRId64 " + %" PRId64 " positions, but "
                        "the model has %" PRId64 ": lower --prompt or --tokens",
                        prompts->longest, tokens, positions);
    *out_tokens = tokens;
    return DEV_OK;
}

static dev_status_t fill_prompts(ctl_prompts_t *prompts, int64_t vocabulary, dev_error_t *err)
{
    dev_random_t random = {(uint64_t)settings.seed};
    size_t count = (size_t)prompts->batch * (size_t)prompts->longest;
    DEV_TRY(ctl_room_check(NULL, 0, 2 * count * sizeof *prompts->ids, err)); /* the decoder's too */
    if (!(prompts->ids = calloc(DEV_MAX(count, 1), sizeof *prompts->ids)))
        return dev_out_of_memory(err);
    for (int i = 0; i < prompts->batch; i++) {
        const char *text = given_prompt(i);
        for (int64_t at = 0; at < prompts->lengths[i]; at++) {
            int64_t id = dev_random_below(&random, vocabulary);
            if (text) {
                int size = (int)strcspn(text, ",");
                DEV_TRY(dev_parse_integer("an id of --prompt-ids",
                                          ctl_text("%.*s", size, text).text, 0, vocabulary - 1, &id,
                                          err));
                text += size + 1;
            }
            prompts->ids[i * prompts->longest + at] = (int32_t)id;
        }
    }
    return DEV_OK;
}

/* ---- Reporting ---- */

static double percent_of(const ctl_audit_t *audit, size_t op)
{
    double all_us = 0;
    for (size_t i = 0; i < DEV_MAX_OPS; i++)
        all_us += audit->ops[i].device_us;
    return all_us > 0 ? 100 * audit->ops[op].device_us / all_us : 0;
}

static json_t *describe_ops(const ctl_model_run_t *run)
{
    const ctl_audit_t *prefill = &run->prefill.audit, *decode = &run->decode.audit;
    int64_t steps = (int64_t)run->decode.profiled_steps;
    json_t *rows = json_array();
    DEV_FOR_EACH_OP (def) {
        size_t i = DEV_OP_INDEX(def->code), at = 0;
        double us = decode->ops[i].device_us / (double)steps;
        if (!prefill->ops[i].calls)
            continue;
        while (json_real_value(json_object_get(json_array_get(rows, at), "decode_us")) > us)
            at++;
        json_array_insert_new(
            rows, at,
            json_pack("{ss sf sf sI sf sf sI sI}", "op", def->name, "prefill_us",
                      prefill->ops[i].device_us, "prefill_percent", percent_of(prefill, i),
                      "prefill_calls", (json_int_t)prefill->ops[i].calls, "decode_us", us,
                      "decode_percent", percent_of(decode, i), "decode_calls",
                      (json_int_t)(decode->ops[i].calls / steps), "judged",
                      (json_int_t)prefill->ops[i].judged + decode->ops[i].judged));
    }
    return rows;
}

static json_t *describe_answers(const ctl_model_run_t *run)
{
    json_t *answers = json_array();
    for (int i = 0; i < run->prompts->batch; i++) {
        json_t *ids = json_array();
        for (int64_t at = 0; at <= run->tokens; at++)
            json_array_append_new(ids, json_integer(run->answers[at * run->prompts->batch + i]));
        json_array_append_new(answers, ids);
    }
    return answers;
}

static json_t *describe_case(const ctl_model_run_t *run, const char *path)
{
    const decoder_config_t *c = run->config;
    const decoder_info_t *info = decoder_info(run->decoder);
    const char *weights = dev_dtype_name(info->weight_dtype);
    const char *activations = dev_dtype_name(info->activation_dtype);
    dev_text_t name =
        ctl_text("%s %" PRId64 "x%" PRId64 ", %s, %s x %s, %dx(%" PRId64 "+%" PRId64 ")", c->family,
                 c->layers, c->hidden, dev_size_text(info->weight_bytes).text, activations, weights,
                 run->prompts->batch, run->prompts->longest, run->tokens);
    return json_pack(
        "{ss so so ss ss ss sI sI si sI}", "case", name.text, "path", ctl_json_text(path), "device",
        ctl_json_text(dev_session_device(run->target->session)->name), "dtype",
        dev_dtype_name(info->dtype), "weight_dtype", weights, "activation_dtype", activations,
        "prompt", (json_int_t)run->prompts->longest, "tokens", (json_int_t)run->tokens, "batch",
        run->prompts->batch, "seed", (json_int_t)run->seed);
}

static json_t *describe_results(const ctl_model_run_t *run, bool verified)
{
    const ctl_phase_t *prefill = &run->prefill, *decode = &run->decode;
    const decoder_info_t *info = decoder_info(run->decoder);
    double prompt_tokens = 0, steps = (double)run->tokens;
    for (int i = 0; i < run->prompts->batch; i++)
        prompt_tokens += (double)run->prompts->lengths[i];
    json_t *speed = json_pack(
        "{sf sf sI sb sf sf sf sf}", "prefill_tokens_s", 1e6 * prompt_tokens / prefill->wall_us,
        "decode_tokens_s", 1e6 * steps * run->prompts->batch / decode->wall_us, "round_trips",
        (json_int_t)prefill->round_trips + (json_int_t)decode->round_trips, "verified", verified,
        "prefill_us", prefill->wall_us, "prefill_device_us", prefill->device_us, "decode_us",
        decode->wall_us / steps, "decode_device_us", decode->device_us / steps);
    json_t *rest =
        json_pack("{sI sI sI sI so so}", "memory_bytes", (json_int_t)run->memory_bytes,
                  "weight_bytes", (json_int_t)info->weight_bytes, "cache_bytes",
                  (json_int_t)info->cache_bytes, "token_bytes", (json_int_t)info->token_bytes,
                  "ops", describe_ops(run), "generated_ids", describe_answers(run));
    return ctl_json_merge(speed, rest);
}

static void print_details(ctl_report_t *report, const ctl_model_run_t *run)
{
    const decoder_info_t *info = decoder_info(run->decoder);
    ctl_report_say(report, "%s", "");
    ctl_report_say(report, "The device holds %s, with %s of weights and %s of cache.",
                   dev_size_text(run->memory_bytes).text, dev_size_text(info->weight_bytes).text,
                   dev_size_text(info->cache_bytes).text);
    ctl_report_say(report,
                   "A token reads %s of weights. A step takes %s, with the device busy for %s.",
                   dev_size_text(info->token_bytes).text,
                   ctl_text_duration(run->decode.wall_us / (double)run->tokens).text,
                   ctl_text_duration(run->decode.device_us / (double)run->tokens).text);
    ctl_report_say(report, "Its time goes to these ops, when they run one by one:");
    ctl_report_say(report, "%s", "");
    json_t *rows = describe_ops(run);
    ctl_table_print(stdout, op_columns, rows);
    json_decref(rows);
}

/* ---- The command ---- */

static dev_status_t load(ctl_model_run_t *run, ctl_prompts_t *prompts, const dev_state_t *weights,
                         dev_error_t *err)
{
    DEV_TRY(choose_sizes(run->config->max_positions, prompts, &run->tokens, err));
    if (settings.prompt_ids.count) /* random ones wait until the model is known to fit */
        DEV_TRY(fill_prompts(prompts, run->config->vocabulary, err));
    DEV_TRY(ctl_target_session(run->target, err));
    dev_session_t *session = run->target->session;
    decoder_options_t wanted = {
        .sequences = prompts->batch,
        .context = prompts->longest + run->tokens,
        .weight_dtype = settings.weight_dtype,
        .activation_dtype = settings.activation_dtype,
        .memory = ctl_room_on_device(session),
        .seed = run->seed,
    };
    ctl_progress(weights ? "sending the weights" : "making random weights");
    CTL_DECODER_TRY(decoder_open(session, run->config, weights, &wanted, &run->decoder), err);
    return prompts->ids ? DEV_OK : fill_prompts(prompts, run->config->vocabulary, err);
}

static dev_status_t measure(ctl_context_t *context, ctl_model_run_t *run, dev_error_t *err)
{
    ctl_report_t *report = &context->report;
    ctl_report_device(report);
    DEV_TRY(ctl_model_run(run, err));
    const ctl_phase_t *phase = *run->prefill.audit.first_wrong.text ? &run->prefill : &run->decode;
    const char *wrong = phase->audit.first_wrong.text;
    json_t *result =
        ctl_json_merge(describe_case(run, context->words[0]), describe_results(run, !*wrong));
    DEV_TRY(ctl_report_add(report, columns, result, err));
    if (!report->json)
        print_details(report, run);
    return *wrong ? dev_fail(err, CTL_ERR_WRONG, "wrong result in %s: %s", phase->name, wrong)
                  : DEV_OK;
}

static dev_status_t bench_model(ctl_context_t *context, dev_error_t *err)
{
    decoder_config_t config;
    dev_state_t *weights;
    ctl_prompts_t prompts = {0};
    ctl_model_run_t run = {&context->target, &config, .prompts = &prompts,
                           .seed = (uint64_t)settings.seed};
    DEV_TRY(check_settings(context, err));
    CTL_DECODER_TRY(decoder_read_files(context->words[0], &config, &weights), err);
    dev_status_t status = load(&run, &prompts, weights, err);
    dev_state_destroy(&weights);
    if (status == DEV_OK)
        status = measure(context, &run, err);
    ctl_model_run_close(&run);
    decoder_close(&run.decoder);
    free(prompts.ids);
    return status;
}

const ctl_command_t ctl_bench_model_command = {
    .name = "bench model",
    .arguments = "PATH",
    .summary = "Time and check a whole language model",
    .details = "PATH is the folder of a Llama, Qwen 2, Qwen 3 or Qwen3-MoE checkpoint, or a\n"
               "config.json alone, which gives random weights. The prompt is read, and greedy\n"
               "generation follows it. Both rates are by this host's clock, and count the whole\n"
               "batch. The last steps then run again op by op, to time each op and to check a\n"
               "sample of them on this host. Sizes are layers x hidden, the weights' bytes, and\n"
               "batch x (prompt + tokens). A quantised checkpoint runs as it is stored.\n"
               "Activations of int8 are qint8_g32 if the device has it, and else qint8.\n",
    .examples = "devctl --local bench model SmolLM2-135M-Instruct\n"
                "devctl bench model Qwen3-8B --weight-dtype qint4 --activation-dtype int8\n"
                "devctl bench model Qwen3-30B-A3B/config.json --weight-dtype mxfp4 --batch 8\n",
    .options = options,
    .sheet = &sheet,
    .run = bench_model,
};
