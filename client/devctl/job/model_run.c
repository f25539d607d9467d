#include "client/devctl/job/model_run.h"

#include <stdlib.h>
#include <string.h>

#include "client/devctl/cli/output/progress.h"
#include "client/devctl/cli/output/text.h"
#include "client/devctl/job/room.h"
#include "client/devctl/job/samples.h"

#define WARM_UP_STEPS 4
#define REPLAY_STEPS  8

dev_status_t ctl_decoder_call(dev_status_t status, dev_error_t *err)
{
    return status == DEV_OK ? DEV_OK : dev_fail(err, status, "%s", decoder_last_error());
}

/* ---- Generating ---- */

/* Gives each sequence its prompt, which is yet to be read, with `shift` added to each id. */
static dev_status_t set_prompts(const ctl_model_run_t *run, int32_t shift, dev_error_t *err)
{
    const ctl_prompts_t *prompts = run->prompts;
    for (int i = 0; i < prompts->batch; i++) {
        CTL_DECODER_TRY(decoder_truncate(run->decoder, i, 0), err);
        for (int64_t at = 0; at < prompts->lengths[i]; at++) {
            int32_t id = prompts->ids[i * prompts->longest + at] + shift;
            id %= (int32_t)run->config->vocabulary;
            CTL_DECODER_TRY(decoder_append(run->decoder, i, &id, 1), err);
        }
    }
    return DEV_OK;
}

/* Leaves each sequence with its prompt and that many of the tokens after it. */
static dev_status_t go_back(const ctl_model_run_t *run, int64_t tokens, dev_error_t *err)
{
    if (tokens == 0)
        return set_prompts(run, 0, err);
    for (int i = 0; i < run->prompts->batch; i++)
        CTL_DECODER_TRY(decoder_truncate(run->decoder, i, run->prompts->lengths[i] + tokens), err);
    return DEV_OK;
}

typedef struct {
    int32_t *next; /* NULL: they are not kept */
    int batch;
    int64_t steps_left;
} receiver_t;

static bool receive_tokens(void *context, const int32_t *tokens)
{
    receiver_t *receiver = context;
    for (int i = 0; receiver->next && i < receiver->batch; i++)
        *receiver->next++ = tokens[i];
    return --receiver->steps_left > 0;
}

/* Plans for `draws` tokens, and stops after `steps` of them. */
static dev_status_t generate(const ctl_model_run_t *run, int64_t draws, int64_t steps,
                             bool op_by_op, int32_t *into, dev_error_t *err)
{
    int sequences[DECODER_MAX_SEQUENCES], batch = run->prompts->batch;
    for (int i = 0; i < batch; i++)
        sequences[i] = i;
    receiver_t receiver = {into, batch, steps};
    decoder_answer_t answer = {sequences, batch, draws, receive_tokens, &receiver, op_by_op};
    return ctl_decoder_call(decoder_generate(run->decoder, &answer), err);
}

static dev_status_t read_logits(const ctl_model_run_t *run, dev_operand_t *out_logits,
                                dev_error_t *err)
{
    dev_layout_t layout = {DEV_F32, 2, {run->prompts->batch, run->config->vocabulary}};
    DEV_TRY(ctl_room_check(NULL, 0, dev_layout_bytes(&layout), err));
    DEV_TRY(dev_operand_alloc(&layout, out_logits, err));
    return ctl_remote_read(run->target->session, decoder_info(run->decoder)->logits, out_logits,
                           err);
}

/* ---- Timing ---- */

static uint64_t round_trips(const ctl_model_run_t *run)
{
    dev_session_stats_t stats = {.size = sizeof stats};
    dev_session_stats(run->target->session, &stats);
    return stats.round_trips + decoder_info(run->decoder)->waits;
}

static dev_status_t note_memory(ctl_model_run_t *run, dev_error_t *err)
{
    const dev_node_info_t *node;
    const dev_device_info_t *before = dev_session_device(run->target->session);
    DEV_TRY(ctl_target_info(run->target, &node, err));
    for (size_t i = 0; i < node->device_count; i++)
        if (strcmp(node->devices[i]->name, before->name) == 0 &&
            node->devices[i]->memory_used > before->memory_used + run->memory_bytes)
            run->memory_bytes = node->devices[i]->memory_used - before->memory_used;
    return DEV_OK;
}

/* Records both phases' graphs, and runs their first steps. The prompt is another one, so that
 * nothing that it leaves on the device can pass for the timed run's result. */
static dev_status_t warm_up(const ctl_model_run_t *run, dev_error_t *err)
{
    ctl_progress("warming up");
    DEV_TRY(set_prompts(run, 1, err));
    DEV_TRY(generate(run, 1 + run->tokens, 1 + WARM_UP_STEPS, false, NULL, err));
    return set_prompts(run, 0, err);
}

static dev_status_t time_phase(ctl_model_run_t *run, ctl_phase_t *phase, dev_error_t *err)
{
    dev_session_t *session = run->target->session;
    const decoder_info_t *info = decoder_info(run->decoder);
    int32_t *answers = run->answers + phase->first * run->prompts->batch;
    dev_timer_t timer;
    dev_timing_t timing = {.size = sizeof timing};

    ctl_progress("timing %s", phase->name);
    uint64_t steps = info->steps, trips = round_trips(run);
    CTL_TRY(dev_timer_start(session, &timer), err);
    int64_t start_ns = dev_now_ns();
    DEV_TRY(generate(run, phase->draws, phase->draws, false, answers, err));
    phase->wall_us = ctl_us_since(start_ns);
    phase->steps = info->steps - steps;
    phase->round_trips = round_trips(run) - trips;
    CTL_TRY(dev_timer_stop(session, timer), err);
    CTL_TRY(dev_timer_finish(session, &timer, &timing), err);
    phase->device_us = timing.device_us;
    DEV_TRY(note_memory(run, err));
    return read_logits(run, &phase->logits, err);
}

/* ---- Replaying ---- */

typedef struct {
    ctl_audit_t *audit;
    const decoder_info_t *info;
    uint64_t judged_step, profile_end; /* as `info` counts steps */
    int64_t layers_left;               /* before the second layer that is judged */
    dev_error_t error;
} replay_t;

/* The sample is from a phase's last step: each kind of op where it first comes, and again from a
 * layer that the seed picks. */
static dev_status_t audit_op(void *context, const dev_op_def_t *op, const dev_tensor_t *operands,
                             size_t count, const dev_param_t *params, size_t param_count)
{
    replay_t *replay = context;
    bool candidate = replay->info->steps == replay->judged_step;
    replay->audit->untimed = replay->info->steps == replay->profile_end;
    if (candidate && op->code == DEV_OP_CACHE_WRITE && replay->layers_left-- == 0)
        replay->audit->kind_count = 0;
    return ctl_audit_op(replay->audit, candidate, op, operands, count, params, param_count,
                        &replay->error);
}

/* Runs the steps that draw the phase's last `draws` tokens again. */
static dev_status_t replay_steps(const ctl_model_run_t *run, ctl_phase_t *phase, int64_t draws,
                                 int32_t *out_tokens, dev_error_t *err)
{
    dev_session_t *session = phase->audit.session = run->target->session;
    const decoder_info_t *info = decoder_info(run->decoder);
    uint64_t steps = phase->steps - (uint64_t)(phase->draws - draws);
    uint64_t layers = (uint64_t)run->config->layers;
    phase->audit.seed = run->seed;
    /* A device that idles while an op is judged is slow to start the next, which short ops show. */
    phase->profiled_steps = draws > 1 ? steps - 1 : steps;
    replay_t replay = {&phase->audit, info, .judged_step = info->steps + steps - 1,
                       .profile_end = info->steps + phase->profiled_steps,
                       .layers_left = (int64_t)((layers / 2 + run->seed) % layers)};
    CTL_TRY(dev_session_set_op_hook(session, audit_op, &replay), err);
    dev_status_t status = generate(run, draws, draws, true, out_tokens, err);
    dev_session_set_op_hook(session, NULL, NULL);
    DEV_TRY(replay.error.status ? dev_error_pass(err, &replay.error) : status);
    return ctl_audit_collect(&phase->audit, err);
}

static dev_status_t check_phase(const ctl_model_run_t *run, ctl_phase_t *phase, dev_error_t *err)
{
    int64_t draws = DEV_MIN(phase->draws, REPLAY_STEPS), batch = run->prompts->batch;
    int64_t first = phase->first + phase->draws - draws;
    int32_t tokens[REPLAY_STEPS * DECODER_MAX_SEQUENCES];
    ctl_progress("checking %s", phase->name);
    DEV_TRY(go_back(run, first, err));
    DEV_TRY(replay_steps(run, phase, draws, tokens, err));

    dev_operand_t logits = {0};
    dev_status_t status = read_logits(run, &logits, err);
    if (status == DEV_OK && !*phase->audit.first_wrong.text &&
        (memcmp(logits.data, phase->logits.data, dev_operand_bytes(&logits)) != 0 ||
         memcmp(tokens, run->answers + first * batch, (size_t)(draws * batch) * sizeof *tokens) !=
             0))
        phase->audit.first_wrong =
            ctl_text("the timed graph's logits or tokens are not those of its ops, run one by one");
    dev_operand_free(&logits);
    return status;
}

/* Generation is checked first, while the cache is as the timed run left it. */
dev_status_t ctl_model_run(ctl_model_run_t *run, dev_error_t *err)
{
    size_t answers = (size_t)run->prompts->batch * (size_t)(1 + run->tokens);
    if (!(run->answers = calloc(answers, sizeof *run->answers)))
        return dev_out_of_memory(err);
    run->prefill = (ctl_phase_t){.name = "the prompt", .first = 0, .draws = 1};
    run->decode = (ctl_phase_t){.name = "generation", .first = 1, .draws = run->tokens};
    DEV_TRY(warm_up(run, err));
    DEV_TRY(time_phase(run, &run->prefill, err));
    DEV_TRY(time_phase(run, &run->decode, err));
    DEV_TRY(check_phase(run, &run->decode, err));
    return check_phase(run, &run->prefill, err);
}

void ctl_model_run_close(ctl_model_run_t *run)
{
    dev_operand_free(&run->prefill.logits);
    dev_operand_free(&run->decode.logits);
    free(run->answers);
}
