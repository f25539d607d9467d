/* devctl bench model */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "client/devctl/cli/command.h"
#include "client/devctl/cli/record.h"
#include "client/devctl/job/audit.h"
#include "client/devctl/job/measure.h"
#include "client/devctl/job/room.h"
#include "client/devctl/job/samples.h"
#include "client/examples/decoder/decoder.h"
#include "proto/base/units.h"

#define MAX_BATCH     4096
#define WARM_UP_STEPS 4
#define REPLAY_STEPS  8

static struct {
    dev_dtype_t weight_dtype, activation_dtype;
    int64_t prompt, tokens, batch, seed;
    ctl_texts_t prompt_ids;
} settings;

static const ctl_option_t options[] = {
    {"--weight-dtype", "T", "Type of the weights (default the checkpoint's)",
     .dtype = &settings.weight_dtype, .dtypes = CTL_FLOATS | CTL_QUANTIZED | CTL_DTYPE(DEV_QINT8)},
    {"--activation-dtype", "T", "Type of the activations; int8 is not supported yet",
     .dtype = &settings.activation_dtype, .dtypes = CTL_FLOATS | CTL_DTYPE(DEV_INT8)},
    {"--prompt", "N", "Random tokens in each prompt (default 512)", .integer = &settings.prompt,
     .least = 1, .most = INT32_MAX},
    {"--prompt-ids", "ID,ID,...", "A prompt of your own; repeat it for a batch",
     .texts = &settings.prompt_ids},
    {"--tokens", "N", "Steps of generation after the prompt (default 128)",
     .integer = &settings.tokens, .least = 1, .most = INT32_MAX},
    {"--batch", "N", "Sequences at once (default 1)", .integer = &settings.batch, .least = 1,
     .most = MAX_BATCH},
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

/* The prompt, which ends by drawing the first token; or the generation after it. */
typedef struct {
    const char *name;
    int64_t first, draws; /* its place among an answer's tokens */

    /* Of the timed run. */
    double wall_us, device_us;
    uint64_t steps, round_trips;
    dev_operand_t logits; /* of its last step */

    /* Of the replay. */
    uint64_t profiled_steps;
    ctl_audit_t audit;
} phase_t;

typedef struct {
    ctl_context_t *context;
    dev_session_t *session;
    decoder_config_t config;
    decoder_t *decoder;
    const decoder_info_t *info;

    int batch, numbers[MAX_BATCH];
    int64_t lengths[MAX_BATCH], longest, all; /* of the prompts */
    int32_t *prompts;                         /* [batch, longest] */
    int32_t *answers, *again;                 /* [1 + tokens, batch]: timed, and not timed */
    int32_t *next;                            /* within one of those */
    int64_t steps_left;

    phase_t prefill, decode, *replayed;
    uint64_t judged_step, profile_end;
    int64_t layers_left;
    dev_error_t hook_error;
    uint64_t memory_used;
} bench_t;

static dev_status_t decoder_call(dev_status_t status, dev_error_t *err)
{
    return status == DEV_OK ? DEV_OK : dev_fail(err, status, "%s", decoder_last_error());
}

#define DECODER_TRY(call, err) DEV_TRY(decoder_call(call, err))

/* ---- Prompts ---- */

/* Sequences take turns through the prompts that were given. */
static const char *given_prompt(int sequence)
{
    const ctl_texts_t *given = &settings.prompt_ids;
    return given->count ? given->texts[(size_t)sequence % given->count] : NULL;
}

static dev_status_t check_settings(const ctl_context_t *context, dev_error_t *err)
{
    dev_dtype_t weights = settings.weight_dtype, floats = settings.activation_dtype;
    if (context->word_count != 1)
        return dev_fail(err, DEV_ERR_INVALID,
                        "bench model takes one PATH: a checkpoint's folder, or a config.json");
    if (floats == DEV_INT8)
        return dev_fail(err, DEV_ERR_INVALID,
                        "--activation-dtype int8 is not supported yet: use f32, f16 or bf16");
    if (floats && (CTL_DTYPE(weights) & CTL_FLOATS) && weights != floats)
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

/* The defaults shrink to fit a model with few positions. */
static void settle_sizes(bench_t *b)
{
    int64_t room = b->config.max_positions;
    int64_t usual = settings.tokens ? room - settings.tokens : DEV_MAX(room / 2, room - 128);
    b->batch = (int)(settings.batch ? settings.batch : DEV_MAX((int)settings.prompt_ids.count, 1));
    for (int i = 0; i < b->batch; i++) {
        const char *text = given_prompt(i);
        int64_t length = text ? 1 : settings.prompt ? settings.prompt : DEV_MIN(512, usual);
        for (; text && *text; text++)
            length += *text == ',';
        b->numbers[i] = i;
        b->all += b->lengths[i] = DEV_MAX(length, 1);
        b->longest = DEV_MAX(b->longest, b->lengths[i]);
    }
    int64_t tokens = settings.tokens ? settings.tokens : DEV_MIN(128, room - b->longest);
    b->prefill.name = "the prompt";
    b->prefill.draws = b->decode.first = 1;
    b->decode.name = "generation";
    b->decode.draws = DEV_MAX(tokens, 1);
}

static dev_status_t make_prompts(bench_t *b, dev_error_t *err)
{
    dev_random_t random = {(uint64_t)settings.seed};
    size_t answer = (size_t)b->batch * (size_t)(1 + b->decode.draws);
    size_t all = (size_t)b->batch * (size_t)b->longest + 2 * answer;
    DEV_TRY(ctl_room_check(NULL, 0, all * sizeof(int32_t), err));
    if (!(b->prompts = calloc(all, sizeof(int32_t))))
        return dev_out_of_memory(err);
    b->again = b->prompts + all - answer;
    b->answers = b->again - answer;
    for (int i = 0; i < b->batch; i++) {
        const char *text = given_prompt(i);
        for (int64_t at = 0; at < b->lengths[i]; at++) {
            int64_t id = dev_random_below(&random, b->config.vocabulary);
            if (text) {
                int size = (int)strcspn(text, ",");
                DEV_TRY(dev_parse_integer("an id of --prompt-ids",
                                          ctl_text("%.*s", size, text).text, 0,
                                          b->config.vocabulary - 1, &id, err));
                text += size + 1;
            }
            b->prompts[i * b->longest + at] = (int32_t)id;
        }
    }
    return DEV_OK;
}

/* ---- Running ---- */

static bool keep_tokens(void *context, const int32_t *tokens)
{
    bench_t *b = context;
    memcpy(b->next, tokens, (size_t)b->batch * sizeof *tokens);
    b->next += b->batch;
    return --b->steps_left > 0;
}

/* Leaves each sequence with its prompt and that many of the tokens after it. With none, the prompt
 * is yet to be read. */
static dev_status_t go_back(bench_t *b, int64_t tokens, dev_error_t *err)
{
    for (int i = 0; i < b->batch; i++) {
        DECODER_TRY(decoder_truncate(b->decoder, i, tokens ? b->lengths[i] + tokens : 0), err);
        if (!tokens)
            DECODER_TRY(decoder_append(b->decoder, i, b->prompts + i * b->longest, b->lengths[i]),
                        err);
    }
    return DEV_OK;
}

/* Plans for `draws` tokens, and stops after `steps` of them. */
static dev_status_t generate(bench_t *b, int64_t draws, int64_t steps, int32_t *into,
                             dev_error_t *err)
{
    decoder_answer_t answer = {b->numbers, b->batch, draws, keep_tokens, b, b->replayed != NULL};
    b->next = into;
    b->steps_left = steps;
    return decoder_call(decoder_generate(b->decoder, &answer), err);
}

static dev_status_t read_logits(bench_t *b, dev_operand_t *out_logits, dev_error_t *err)
{
    dev_layout_t layout = {DEV_F32, 2, {b->batch, b->config.vocabulary}};
    DEV_TRY(dev_operand_alloc(&layout, out_logits, err));
    return ctl_remote_read(b->session, b->info->logits, out_logits, err);
}

static uint64_t round_trips(const bench_t *b)
{
    dev_session_stats_t stats = {.size = sizeof stats};
    dev_session_stats(b->session, &stats);
    return stats.round_trips + b->info->waits;
}

static dev_status_t note_memory(bench_t *b, dev_error_t *err)
{
    const dev_node_info_t *node;
    const dev_device_info_t *before = dev_session_device(b->session);
    DEV_TRY(ctl_target_info(&b->context->target, &node, err));
    for (size_t i = 0; i < node->device_count; i++)
        if (strcmp(node->devices[i]->name, before->name) == 0 &&
            node->devices[i]->memory_used > before->memory_used + b->memory_used)
            b->memory_used = node->devices[i]->memory_used - before->memory_used;
    return DEV_OK;
}

/* The warm-up records the phase's graphs, and runs its first steps. */
static dev_status_t time_phase(bench_t *b, phase_t *phase, dev_error_t *err)
{
    dev_timer_t timer;
    dev_timing_t timing = {.size = sizeof timing};
    ctl_progress("warming up for %s", phase->name);
    DEV_TRY(go_back(b, phase->first, err));
    DEV_TRY(generate(b, phase->draws, WARM_UP_STEPS, b->again, err));
    DEV_TRY(go_back(b, phase->first, err));

    ctl_progress("timing %s", phase->name);
    uint64_t steps = b->info->steps, trips = round_trips(b);
    CTL_TRY(dev_timer_start(b->session, &timer), err);
    int64_t start_ns = dev_now_ns();
    DEV_TRY(generate(b, phase->draws, phase->draws, b->answers + phase->first * b->batch, err));
    phase->wall_us = ctl_us_since(start_ns);
    phase->steps = b->info->steps - steps;
    phase->round_trips = round_trips(b) - trips;
    CTL_TRY(dev_timer_stop(b->session, timer), err);
    CTL_TRY(dev_timer_finish(b->session, &timer, &timing), err);
    phase->device_us = timing.device_us;
    DEV_TRY(note_memory(b, err));
    return read_logits(b, &phase->logits, err);
}

/* ---- Replaying ---- */

/* The sample is from a phase's last step: each kind of op where it first comes, and again from a
 * layer that the seed picks. */
static dev_status_t audit_op(void *context, const dev_op_def_t *op, const dev_tensor_t *operands,
                             size_t count, const dev_param_t *params, size_t param_count)
{
    bench_t *b = context;
    ctl_audit_t *audit = &b->replayed->audit;
    bool candidate = b->info->steps == b->judged_step;
    audit->untimed = b->info->steps == b->profile_end;
    if (candidate && op->code == DEV_OP_CACHE_WRITE && b->layers_left-- == 0)
        audit->kind_count = 0;
    return ctl_audit_op(audit, candidate, op, operands, count, params, param_count, &b->hook_error);
}

/* Runs the phase's last steps again, op by op. They must end as the timed graphs did. */
static dev_status_t replay_phase(bench_t *b, phase_t *phase, dev_error_t *err)
{
    int64_t draws = DEV_MIN(phase->draws, REPLAY_STEPS),
            first = phase->first + phase->draws - draws;
    ctl_audit_t *audit = &phase->audit;
    ctl_progress("checking %s", phase->name);
    DEV_TRY(go_back(b, first, err));
    audit->session = b->session;
    audit->seed = (uint64_t)settings.seed;
    uint64_t steps = phase->steps - (uint64_t)(phase->draws - draws);
    b->judged_step = b->info->steps + steps - 1;
    /* A device that idles while an op is judged is slow to start the next, which short ops show. */
    phase->profiled_steps = draws > 1 ? steps - 1 : steps;
    b->profile_end = b->info->steps + phase->profiled_steps;
    b->layers_left = (b->config.layers / 2 + settings.seed % b->config.layers) % b->config.layers;
    b->replayed = phase;
    CTL_TRY(dev_session_set_op_hook(b->session, audit_op, b), err);
    dev_status_t status = generate(b, draws, draws, b->again, err);
    dev_session_set_op_hook(b->session, NULL, NULL);
    DEV_TRY(b->hook_error.status ? dev_error_pass(err, &b->hook_error) : status);
    DEV_TRY(ctl_audit_collect(audit, err));

    dev_operand_t logits = {0};
    if ((status = read_logits(b, &logits, err)) == DEV_OK && !*audit->first_wrong.text &&
        (memcmp(logits.data, phase->logits.data, dev_operand_bytes(&logits)) != 0 ||
         memcmp(b->again, b->answers + first * b->batch,
                (size_t)(draws * b->batch) * sizeof *b->again) != 0))
        audit->first_wrong =
            ctl_text("the timed graph's logits or tokens are not those of its ops, run one by one");
    dev_operand_free(&logits);
    return status;
}

/* ---- Reporting ---- */

static double percent_of(const ctl_audit_t *audit, size_t op)
{
    double all_us = 0;
    for (size_t i = 0; i < DEV_MAX_OPS; i++)
        all_us += audit->ops[i].device_us;
    return all_us > 0 ? 100 * audit->ops[op].device_us / all_us : 0;
}

static json_t *describe_ops(const bench_t *b)
{
    const ctl_audit_t *prefill = &b->prefill.audit, *decode = &b->decode.audit;
    int64_t steps = (int64_t)b->decode.profiled_steps;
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

static json_t *describe_answers(const bench_t *b)
{
    json_t *answers = json_array();
    for (int i = 0; i < b->batch; i++) {
        json_t *ids = json_array();
        for (int64_t at = 0; at <= b->decode.draws; at++)
            json_array_append_new(ids, json_integer(b->answers[at * b->batch + i]));
        json_array_append_new(answers, ids);
    }
    return answers;
}

static json_t *describe(const bench_t *b, bool verified)
{
    const decoder_config_t *c = &b->config;
    const decoder_info_t *info = b->info;
    const char *weights = dev_dtype_name(info->weight_dtype);
    const char *floats = dev_dtype_name(info->activation_dtype);
    dev_text_t name =
        ctl_text("%s %" PRId64 "x%" PRId64 ", %s, %s x %s, %dx(%" PRId64 "+%" PRId64 ")", c->family,
                 c->layers, c->hidden, dev_size_text(info->weight_bytes).text, floats, weights,
                 b->batch, b->longest, b->decode.draws);
    json_t *what = json_pack("{ss so so ss ss sI sI si sI}", "case", name.text, "path",
                             ctl_json_text(b->context->words[0]), "device",
                             ctl_json_text(dev_session_device(b->session)->name), "weight_dtype",
                             weights, "activation_dtype", floats, "prompt", (json_int_t)b->longest,
                             "tokens", (json_int_t)b->decode.draws, "batch", b->batch, "seed",
                             (json_int_t)settings.seed);
    json_t *speed = json_pack(
        "{sf sf sI sb sf sf sf sf}", "prefill_tokens_s", 1e6 * (double)b->all / b->prefill.wall_us,
        "decode_tokens_s", 1e6 * (double)(b->decode.draws * b->batch) / b->decode.wall_us,
        "round_trips", (json_int_t)b->prefill.round_trips + (json_int_t)b->decode.round_trips,
        "verified", verified, "prefill_us", b->prefill.wall_us, "prefill_device_us",
        b->prefill.device_us, "decode_us", b->decode.wall_us / (double)b->decode.draws,
        "decode_device_us", b->decode.device_us / (double)b->decode.draws);
    json_t *rest =
        json_pack("{sI sI sI sI so so}", "memory_bytes", (json_int_t)b->memory_used, "weight_bytes",
                  (json_int_t)info->weight_bytes, "cache_bytes", (json_int_t)info->cache_bytes,
                  "token_bytes", (json_int_t)info->token_bytes, "ops", describe_ops(b),
                  "generated_ids", describe_answers(b));
    return ctl_json_merge(ctl_json_merge(what, speed), rest);
}

static void print_details(const bench_t *b)
{
    ctl_report_t *report = &b->context->report;
    double step_us = b->decode.wall_us / (double)b->decode.draws;
    ctl_report_say(report, "%s", "");
    ctl_report_say(report, "The device holds %s, with %s of weights and %s of cache.",
                   dev_size_text(b->memory_used).text, dev_size_text(b->info->weight_bytes).text,
                   dev_size_text(b->info->cache_bytes).text);
    ctl_report_say(report,
                   "A token reads %s of weights. A step takes %s, with the device busy for %s.",
                   dev_size_text(b->info->token_bytes).text, ctl_text_duration(step_us).text,
                   ctl_text_duration(b->decode.device_us / (double)b->decode.draws).text);
    ctl_report_say(report, "Its time goes to these ops, when they run one by one:");
    ctl_report_say(report, "%s", "");
    json_t *rows = describe_ops(b);
    ctl_table_print(stdout, op_columns, rows);
    json_decref(rows);
}

/* ---- The command ---- */

static dev_status_t load(bench_t *b, const dev_state_t *weights, dev_error_t *err)
{
    settle_sizes(b);
    int64_t context = b->longest + b->decode.draws;
    if (context > b->config.max_positions)
        return dev_fail(err, DEV_ERR_INVALID,
                        "a prompt of %" PRId64 " and %" PRId64 " more tokens are past the model's "
                        "max_position_embeddings, %" PRId64 ": lower --prompt or --tokens",
                        b->longest, b->decode.draws, b->config.max_positions);
    if (settings.prompt_ids.count) /* random ones wait until the model is known to fit */
        DEV_TRY(make_prompts(b, err));
    DEV_TRY(ctl_target_session(&b->context->target, err));
    b->session = b->context->target.session;
    decoder_options_t wanted = {
        .sequences = b->batch,
        .context = context,
        .weight_dtype = settings.weight_dtype == DEV_INT8 ? DEV_QINT8 : settings.weight_dtype,
        .activation_dtype = settings.activation_dtype,
        .memory = ctl_room_on_device(b->session),
        .seed = (uint64_t)settings.seed,
    };
    ctl_progress(weights ? "sending the weights" : "making random weights");
    DECODER_TRY(decoder_open(b->session, &b->config, weights, &wanted, &b->decoder), err);
    b->info = decoder_info(b->decoder);
    return b->prompts ? DEV_OK : make_prompts(b, err);
}

/* Generation is replayed first, while the cache is as the timed run left it. */
static dev_status_t measure(bench_t *b, dev_error_t *err)
{
    ctl_report_t *report = &b->context->report;
    ctl_report_device(report);
    DEV_TRY(time_phase(b, &b->prefill, err));
    DEV_TRY(time_phase(b, &b->decode, err));
    DEV_TRY(replay_phase(b, &b->decode, err));
    DEV_TRY(replay_phase(b, &b->prefill, err));
    const phase_t *suspect = *b->prefill.audit.first_wrong.text ? &b->prefill : &b->decode;
    const char *wrong = suspect->audit.first_wrong.text;
    DEV_TRY(ctl_report_add(report, columns, describe(b, !*wrong), err));
    if (!report->json)
        print_details(b);
    return *wrong ? dev_fail(err, CTL_ERR_WRONG, "wrong result in %s: %s", suspect->name, wrong)
                  : DEV_OK;
}

static dev_status_t run(ctl_context_t *context, dev_error_t *err)
{
    static bench_t bench;
    dev_state_t *weights;
    memset(&bench, 0, sizeof bench);
    bench.context = context;
    DEV_TRY(check_settings(context, err));
    DECODER_TRY(decoder_read_files(context->words[0], &bench.config, &weights), err);
    dev_status_t status = load(&bench, weights, err);
    dev_state_destroy(&weights);
    if (status == DEV_OK)
        status = measure(&bench, err);
    decoder_close(&bench.decoder);
    dev_operand_free(&bench.prefill.logits);
    dev_operand_free(&bench.decode.logits);
    free(bench.prompts);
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
               "batch x (prompt + tokens).\n",
    .examples = "devctl --local bench model SmolLM2-135M-Instruct\n"
                "devctl bench model Qwen3-30B-A3B/config.json --weight-dtype mxfp4 --batch 8\n",
    .options = options,
    .sheet = &sheet,
    .run = run,
};
