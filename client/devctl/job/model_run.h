/* Times a decoder's prompt and then its generation. Both then run again op by op, which times each
 * op and judges a sample of them, and must end as the timed graphs did. */
#ifndef DEVCTL_JOB_MODEL_RUN_H
#define DEVCTL_JOB_MODEL_RUN_H

#include "client/devctl/job/audit.h"
#include "client/examples/decoder/decoder.h"

/* Gives a call of the decoder's its message. */
dev_status_t ctl_decoder_call(dev_status_t status, dev_error_t *err);
#define CTL_DECODER_TRY(call, err) DEV_TRY(ctl_decoder_call(call, err))

typedef struct {
    int batch;
    int64_t lengths[DECODER_MAX_SEQUENCES], longest;
    int32_t *ids; /* [batch, longest] */
} ctl_prompts_t;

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
} ctl_phase_t;

/* The caller sets the first six fields, and zeroes the rest. */
typedef struct {
    ctl_target_t *target; /* with the decoder's session */
    const decoder_config_t *config;
    decoder_t *decoder;
    const ctl_prompts_t *prompts;
    int64_t tokens; /* the steps of generation */
    uint64_t seed;

    ctl_phase_t prefill, decode;
    int32_t *answers;      /* [1 + tokens, batch] */
    uint64_t memory_bytes; /* the most that the device held after a phase */
} ctl_model_run_t;

/* A wrong result is noted in its phase's audit, and is no failure. The caller ends the run with
 * ctl_model_run_close(), also after a failure. */
dev_status_t ctl_model_run(ctl_model_run_t *run, dev_error_t *err);
void ctl_model_run_close(ctl_model_run_t *run);

#endif
