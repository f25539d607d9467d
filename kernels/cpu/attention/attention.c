/* Cuts an attention into tasks. Only the cuts between keys change a result's bits, and those depend
 * on nothing but the sequence itself: not on the threads, nor on the rest of the batch. */
#include "kernels/cpu/attention/task.h"
#include "kernels/cpu/row.h"

#define WAVE_SEQUENCES 64   /* that are planned and run together */
#define WAVE_PARTIALS  8192 /* and their partial results */
#define SPLIT_PARTIALS 4096 /* those of one sequence */
#define FINISH_ROWS    16   /* of a task that merges partial results */

#define MOST_PIECES    32
#define PIECE_KEYS     192                  /* at least */
#define PIECE_ELEMENTS (INT64_C(128) << 10) /* of a group's k and v in each, beyond two */

/* For each thread. Decoding's are of equal size, and memory streams faster in long ones. */
#define DECODE_TASKS 2
#define PROMPT_TASKS 8

#define TASK_WORK   1.5e5               /* at least, in multiply-adds */
#define READ_WORK   8                   /* of fetching an element of k or v */
#define TASK_FLOATS (INT64_C(96) << 10) /* of its rows' queries and sums, which stay in L2 */

typedef struct {
    dev_attention_fn *decode, *prompt;
    dev_attention_merge_fn *merge;
    dev_attention_finish_fn *finish;
} kernels_t;

#define KERNELS(set)                                                                               \
    ((kernels_t){dev_attention_decode_##set, dev_attention_prompt_##set,                           \
                 dev_attention_merge_##set, dev_attention_finish_##set})

DEV_ATTENTION_DECLARE(portable);
DEV_ATTENTION_DECLARE(avx2);
DEV_ATTENTION_DECLARE(avx512);
DEV_ATTENTION_DECLARE(avx512_bf16);
DEV_ATTENTION_DECLARE(neon);

static kernels_t kernels_of(dev_isa_t isa)
{
#if DEV_ISA_HIGHEST >= DEV_LEVEL_AVX512_BF16
    if (isa >= DEV_ISA_AVX512_BF16)
        return KERNELS(avx512_bf16);
#endif
#if DEV_ISA_HIGHEST >= DEV_LEVEL_AVX512
    if (isa >= DEV_ISA_AVX2)
        return isa == DEV_ISA_AVX2 ? KERNELS(avx2) : KERNELS(avx512);
#elif DEV_ISA_HIGHEST >= DEV_LEVEL_NEON
    if (isa >= DEV_ISA_NEON)
        return KERNELS(neon);
#endif
    (void)isa;
    return KERNELS(portable);
}

/* A length in parts of `size`, of which the last may be short. */
typedef struct {
    int64_t size, parts;
} cut_t;

/* Into about that many parts, each a multiple of `unit`. */
static cut_t cut(int64_t length, int64_t parts, int64_t unit)
{
    int64_t size = dev_round_up(dev_divide_up(DEV_MAX(length, 1), DEV_MAX(parts, 1)), unit);
    return (cut_t){size, DEV_MAX(dev_divide_up(length, size), 1)};
}

typedef struct {
    dev_attention_task_t whole; /* the sequence as one task */
    cut_t keys, groups, rows;
    int64_t tasks_end, finishes_end; /* counted from the start of the wave */
} plan_t;

typedef struct {
    dev_attention_job_t job;
    kernels_t kernels;
    double thread_work;
    int64_t task_rows; /* at most */
    char *scratch;
    int64_t scratch_bytes; /* of a thread */

    plan_t *plans;
    int64_t sequences, tasks, finishes, partials; /* in the wave so far */

    /* Causal tasks of different rows differ in length, and end together only if the longest start
     * first. The pool's shares would not keep that order, so they are numbered as they start. */
    bool in_order;
    _Atomic int64_t started;
} wave_t;

static double work_of(const dev_attention_t *a, dev_sequence_t sequence)
{
    const dev_key_range_t keys = dev_attention_keys(a, sequence, 0, sequence.queries);
    return (double)(keys.end - keys.first + 1) * (double)(a->key_size + a->value_size) *
           (double)(sequence.queries * a->heads + READ_WORK * a->groups);
}

/* Few rows give too few tasks, so their keys are cut too. A power of two divides among most numbers
 * of threads. `rows` are those of all groups. */
static cut_t cut_keys(const dev_attention_t *a, int64_t rows, int64_t keys)
{
    const int64_t most = DEV_MIN(DEV_MIN(keys / PIECE_KEYS, SPLIT_PARTIALS / rows), MOST_PIECES);
    const int64_t wanted = DEV_MAX(keys * (a->key_size + a->value_size) / PIECE_ELEMENTS, 2);
    int64_t pieces = 1;
    while (2 * pieces <= DEV_MIN(wanted, most))
        pieces *= 2;
    return cut(keys, pieces, 16);
}

static plan_t plan_sequence(const wave_t *wave, dev_sequence_t sequence, int64_t first_token)
{
    const dev_attention_t *a = &wave->job.a;
    const dev_key_range_t keys = dev_attention_keys(a, sequence, 0, sequence.queries);
    const int64_t rows = sequence.queries * wave->job.share;
    plan_t plan = {{&wave->job, sequence, first_token, 0, a->groups, 0, rows, .keys = keys},
                   .keys = cut_keys(a, rows * a->groups, keys.end - keys.first)};
    const double task_work =
        wave->thread_work / (rows <= DEV_DECODE_ROWS ? DECODE_TASKS : PROMPT_TASKS);
    const int64_t wanted = dev_divide_up(
        (int64_t)(work_of(a, sequence) / DEV_MAX(task_work, TASK_WORK)), plan.keys.parts);
    if (rows <= DEV_DECODE_ROWS) {
        const int64_t least = dev_divide_up(a->groups, wave->task_rows / rows);
        plan.groups = cut(a->groups, DEV_MAX(wanted, least), 1);
        plan.rows = (cut_t){rows, 1};
    } else {
        const int64_t least = dev_divide_up(rows, wave->task_rows);
        plan.groups = cut(a->groups, wanted, 1);
        plan.rows = cut(rows, DEV_MAX(wanted / plan.groups.parts, least), DEV_PANEL_ROWS);
    }
    return plan;
}

static void run_task(void *context, int64_t number, unsigned thread)
{
    wave_t *wave = context;
    const plan_t *plan = wave->plans;
    if (wave->in_order)
        number = atomic_fetch_add_explicit(&wave->started, 1, memory_order_relaxed);
    while (number >= plan->tasks_end)
        plan++;
    number -= plan == wave->plans ? 0 : plan[-1].tasks_end;
    const int64_t groups = number % plan->groups.parts, rest = number / plan->groups.parts;
    const int64_t piece = rest % plan->keys.parts;
    /* The last rows see the most keys, so they start first. */
    const int64_t rows = plan->rows.parts - 1 - rest / plan->keys.parts;
    dev_attention_task_t task = plan->whole;
    if (task.partials)
        task.partials =
            dev_partial_at(&wave->job.a, task.partials, piece * task.groups * task.rows);
    task.first_group = groups * plan->groups.size;
    task.groups = DEV_MIN(plan->groups.size, task.groups - task.first_group);
    task.first_row = rows * plan->rows.size;
    task.rows = DEV_MIN(plan->rows.size, task.rows - task.first_row);
    task.keys.first += piece * plan->keys.size;
    task.keys.end = DEV_MIN(task.keys.first + plan->keys.size, task.keys.end);
    task.scratch = wave->scratch + thread * wave->scratch_bytes;
    (plan->whole.rows <= DEV_DECODE_ROWS ? wave->kernels.decode : wave->kernels.prompt)(&task);
}

static void finish_task(void *context, int64_t number, unsigned thread)
{
    const wave_t *wave = context;
    const plan_t *plan = wave->plans;
    (void)thread;
    while (number >= plan->finishes_end)
        plan++;
    const dev_attention_t *a = &wave->job.a;
    const dev_attention_task_t *whole = &plan->whole;
    const int64_t first = (plan->finishes_end - 1 - number) * FINISH_ROWS;
    const int64_t rows = whole->groups * whole->rows, end = DEV_MIN(first + FINISH_ROWS, rows);
    /* Other cores wrote them, so they are fetched all at once. */
    for (int64_t piece = 0; piece < plan->keys.parts; piece++) {
        const float *from = &dev_partial_at(a, whole->partials, piece * rows + first)->top;
        for (int64_t at = 0; at < (end - first) * dev_padded_size(a->value_size); at += 16)
            __builtin_prefetch(from + at);
    }
    for (int64_t i = first; i < end; i++) {
        dev_partial_t *partial = dev_partial_at(a, whole->partials, i);
        for (int64_t piece = 1; piece < plan->keys.parts; piece++)
            wave->kernels.merge(a, partial, dev_partial_at(a, partial, piece * rows));
        wave->kernels.finish(whole, i / whole->rows, i % whole->rows, partial);
    }
}

static void run_wave(dev_pool_t *pool, wave_t *wave)
{
    dev_pool_run(pool, wave->tasks, run_task, wave);
    dev_pool_run(pool, wave->finishes, finish_task, wave);
    wave->sequences = wave->tasks = wave->finishes = wave->partials = 0;
    wave->in_order = false;
    atomic_store_explicit(&wave->started, 0, memory_order_relaxed);
}

static void add_to_wave(dev_pool_t *pool, wave_t *wave, plan_t plan)
{
    const int64_t rows = plan.keys.parts > 1 ? plan.whole.groups * plan.whole.rows : 0;
    if (wave->sequences == WAVE_SEQUENCES ||
        wave->partials + rows * plan.keys.parts > WAVE_PARTIALS)
        run_wave(pool, wave);
    if (rows)
        plan.whole.partials = dev_partial_at(
            &wave->job.a, wave->scratch + dev_pool_threads(pool) * wave->scratch_bytes,
            wave->partials);
    wave->partials += rows * plan.keys.parts;
    plan.tasks_end = wave->tasks += plan.keys.parts * plan.groups.parts * plan.rows.parts;
    plan.finishes_end = wave->finishes += dev_divide_up(rows, FINISH_ROWS);
    wave->in_order |= wave->job.a.causal && plan.rows.parts > 1;
    wave->plans[wave->sequences++] = plan;
}

/* The stride in bytes of a dimension counted from the end; 0 if the operand lacks it. */
static int64_t step_of(const dev_operand_t *operand, uint32_t from_end)
{
    const dev_layout_t *layout = &operand->layout;
    if (!layout->dtype || from_end > layout->rank)
        return 0;
    return dev_operand_stride(operand, layout->rank - from_end) *
           (dev_dtype_bits(layout->dtype) / 8);
}

static dev_heads_t heads_of(const dev_operand_t *operand)
{
    return (dev_heads_t){operand->data, step_of(operand, 4), step_of(operand, 3),
                         step_of(operand, 2)};
}

static dev_attention_job_t job_of(const dev_op_t *op)
{
    const dev_attention_t a = dev_attention_of(op);
    const dev_operand_t *mask = &op->operands[DEV_ATTENTION_MASK];
    const dev_operand_t *sinks = &op->operands[DEV_ATTENTION_SINKS];
    return (dev_attention_job_t){
        .a = a,
        .dtype = op->out.layout.dtype,
        .mask_dtype = mask->layout.dtype,
        .scale = dev_attention_scale(op),
        .share = a.heads / a.groups,
        .q = heads_of(&op->operands[DEV_ATTENTION_Q]),
        .k = heads_of(&op->operands[DEV_ATTENTION_K]),
        .v = heads_of(&op->operands[DEV_ATTENTION_V]),
        .out = heads_of(&op->out),
        .mask = {mask->data, step_of(mask, 4), step_of(mask, 2), step_of(mask, 3)},
        .mask_step = step_of(mask, 1),
        .sinks = sinks->layout.dtype ? sinks->data : NULL,
    };
}

/* The packed tokens after the last sequence. */
static void zero_rest(const dev_attention_job_t *job, int64_t token)
{
    const size_t bytes = dev_row_bytes(job->dtype, job->a.value_size);
    for (; token < job->a.tokens; token++)
        for (int64_t head = 0; head < job->a.heads; head++) {
            if (!dev_checkpoint())
                return;
            memset(job->out.data + token * job->out.token + head * job->out.head, 0, bytes);
        }
}

static const char *attention(dev_cpu_t *cpu, const dev_op_t *op)
{
    if (!dev_layout_elements(&op->out.layout))
        return "attention";
    plan_t plans[WAVE_SEQUENCES];
    wave_t wave = {job_of(op), kernels_of(cpu->isa), .plans = plans};
    const dev_attention_t *a = &wave.job.a;
    const int64_t threads = dev_pool_threads(cpu->pool), partial = dev_padded_size(a->value_size);
    const int64_t panels = TASK_FLOATS / DEV_PANEL_ROWS / (dev_padded_size(a->key_size) + partial);
    wave.task_rows = DEV_MAX(panels, 1) * DEV_PANEL_ROWS;
    wave.scratch_bytes = dev_attention_scratch_bytes(a, wave.task_rows);
    wave.scratch = dev_cpu_scratch(cpu, threads * wave.scratch_bytes +
                                            WAVE_PARTIALS * partial * sizeof(float));
    if (!wave.scratch)
        return NULL;

    double work = 0;
    for (int64_t b = 0; b < a->sequences && dev_checkpoint(); b++)
        work += work_of(a, dev_attention_sequence(a, b));
    wave.thread_work = work / (double)threads;

    int64_t token = 0, most_queries = 0;
    for (int64_t b = 0; b < a->sequences && dev_checkpoint(); b++) {
        const dev_sequence_t sequence = dev_attention_sequence(a, b);
        if (sequence.queries)
            add_to_wave(cpu->pool, &wave, plan_sequence(&wave, sequence, token));
        token += a->packed ? sequence.queries : 0;
        most_queries = DEV_MAX(most_queries, sequence.queries);
    }
    run_wave(cpu->pool, &wave);
    if (a->packed)
        zero_rest(&wave.job, token);
    return most_queries * wave.job.share <= DEV_DECODE_ROWS ? "attention_decode"
                                                            : "attention_prompt";
}

const dev_cpu_row_t dev_cpu_attention = {.run = attention};
