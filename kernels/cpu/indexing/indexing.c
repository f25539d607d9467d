/* The rows of gather and scatter. Threads share out one axis of the walk, or the places that are
 * named. A scatter's indexed axis is never cut, so a place gets its values in their order. */
#include <stdlib.h>

#include "kernels/cpu/elementwise/kernel_set.h"
#include "kernels/cpu/indexing/tiles.h"
#include "kernels/cpu/row.h"

#define TASK_MOVES  16384 /* of single elements; a run counts by its bytes */
#define RUN_BYTES   8     /* that take about as long as one such move */
#define TILE_MOVES  8192  /* between checkpoints; each may fault on a new page */
#define LONG_RUN    16384 /* bytes; threads that write shorter pieces of a row slow each other */
#define LEAST_WIDTH 64    /* of a task's part of the innermost axis: a cache line or more */

/* 16-bit floats are summed a window of places at a time, and the indices are read for each. A
 * window stays in L2, unless that would take too many: its sums are then a sixteenth of its lines'
 * bytes. */
#define WINDOW_SUMS  131072
#define MOST_WINDOWS 32

typedef struct {
    dev_move_t move;
    const dev_moves_t *moves;
    dev_move_tile_fn *run;
    dev_operand_t operands[DEV_WALK_OPERANDS];
    dev_walk_t walk;
    int cut;       /* the axis that is shared out */
    int64_t share; /* its length in a task */
    int64_t parts; /* if not 0, each task walks all, and takes one such part of the places */
} job_t;

static void run_task(void *context, int64_t task, unsigned thread)
{
    (void)thread;
    const job_t *job = context;
    const int64_t first = job->parts ? 0 : task * job->share;
    dev_walk_t walk = job->walk;
    dev_axis_t *cut = &walk.axes[job->cut];
    cut->count = DEV_MIN(job->share, cut->count - first);
    dev_walk_cut(&walk, TILE_MOVES, dev_divide_up(TILE_MOVES, walk.axes[0].count),
                 DEV_MAX_ELEMENTS);
    dev_move_tile_t part = {
        .x = walk.axes[0], .y = walk.axes[1], .part = task, .parts = job->parts};
    DEV_FOR_EACH_TILE (tile, &walk, 0) {
        part.x.count = dev_walk_side(&walk, &tile, 0);
        part.y.count = dev_walk_side(&walk, &tile, 1);
        for (int i = DEV_MOVE_TABLE; i <= DEV_MOVE_INDICES; i++)
            part.data[i] = (char *)job->operands[i].data + first * cut->steps[i] + tile.offsets[i];
        job->run(job->move, job->moves, &part);
    }
}

/* Cuts the outermost axis that gives enough tasks, or else the one that gives the most. Returns how
 * many that is. */
static int64_t share_out(job_t *job, int64_t wanted)
{
    int64_t tasks = 1;
    job->share = job->walk.axes[0].count;
    for (int i = job->walk.axis_count - 1; i >= 0 && tasks < wanted; i--) {
        const dev_axis_t *axis = &job->walk.axes[i];
        if (job->move != DEV_MOVE_TAKE && axis->steps[DEV_MOVE_TABLE] == 0)
            continue;
        int64_t share = dev_round_up(dev_divide_up(axis->count, wanted), i ? 1 : LEAST_WIDTH);
        if (dev_divide_up(axis->count, share) > tasks) {
            tasks = dev_divide_up(axis->count, share);
            job->cut = i;
            job->share = share;
        }
    }
    const dev_axis_t *x = job->walk.axes;
    if (tasks > 1 && job->cut == 0 && job->move != DEV_MOVE_TAKE && dev_moves_runs(x) &&
        job->share * x->steps[DEV_MOVE_TABLE] < LONG_RUN) {
        job->share = x->count;
        return job->parts = wanted;
    }
    return tasks;
}

static void run_moves(dev_cpu_t *cpu, dev_move_t move, const dev_moves_t *moves)
{
    const dev_layout_t *layout = &moves->listed.layout;
    int64_t work = dev_layout_elements(layout);
    if (work == 0)
        return;
    job_t job = {move, moves, DEV_VECTOR_CHOOSE(cpu->isa, dev_move_tile),
                 .operands = {{.layout = *layout}, moves->table, moves->listed, moves->indices}};
    dev_walk_plan(&job.walk, job.operands, DEV_WALK_OPERANDS);
    if (dev_moves_runs(job.walk.axes))
        work = (int64_t)dev_layout_data_bytes(layout) / RUN_BYTES;
    const int64_t wanted = DEV_MIN(work / TASK_MOVES, (int64_t)dev_pool_threads(cpu->pool));
    dev_pool_run(cpu->pool, share_out(&job, wanted), run_task, &job);
}

static const char *gather(dev_cpu_t *cpu, const dev_op_t *op)
{
    const dev_moves_t moves = dev_gather_moves(op);
    run_moves(cpu, DEV_MOVE_TAKE, &moves);
    return "gather";
}

static void copy_unless_in_place(dev_cpu_t *cpu, const dev_op_t *op)
{
    if (op->out.data != op->in[DEV_IN_SOURCE].data)
        dev_cpu_copy.run(cpu, op);
}

/* ---- Adding 16-bit floats ---- */

typedef struct {
    const dev_moves_t *moves;
    dev_add_tile_fn *run;
    dev_walk_t walk;      /* over the lines */
    dev_add_tile_t whole; /* the first tile */
    int64_t task_sums, task_terms;
} add_job_t;

static void add_task(void *context, int64_t task, unsigned thread)
{
    (void)thread;
    const add_job_t *job = context;
    dev_add_tile_t part = job->whole;
    part.sums += task * job->task_sums;
    part.terms += task * job->task_terms;
    part.part = task % part.parts;
    DEV_FOR_EACH_TILE (tile, &job->walk, task / part.parts) {
        part.x.count = dev_walk_side(&job->walk, &tile, 0);
        for (int i = DEV_MOVE_TABLE; i <= DEV_MOVE_INDICES; i++)
            part.data[i] = job->whole.data[i] + tile.offsets[i];
        job->run(job->moves, &part);
    }
}

/* Returns the number of tasks. */
static int64_t plan_adding(add_job_t *job, const dev_op_t *op, int64_t threads)
{
    const uint32_t along = dev_op_dimension(op, DEV_INDEXING_DIMENSION);
    const dev_moves_t *moves = job->moves;
    const dev_layout_t *layout = &moves->listed.layout;
    const dev_operand_t operands[] = {
        {.layout = *layout}, moves->table, moves->listed, moves->indices};
    dev_add_tile_t *whole = &job->whole;
    whole->along.count = layout->shape[along];
    for (int i = DEV_MOVE_TABLE; i <= DEV_MOVE_INDICES; i++) {
        whole->data[i] = operands[i].data;
        whole->along.steps[i] = dev_operand_stride(&operands[i], along) *
                                (dev_dtype_bits(operands[i].layout.dtype) / 8);
    }
    dev_walk_plan_lines(&job->walk, operands, DEV_WALK_OPERANDS, along);
    whole->x = job->walk.axes[0];
    whole->together = whole->x.count >= DEV_SHORT_AXIS && dev_moves_runs(&whole->x) &&
                      whole->x.steps[DEV_MOVE_TABLE] == sizeof(uint16_t);

    const int64_t elements = dev_layout_elements(layout);
    const int64_t wanted = DEV_MIN(dev_divide_up(elements, TASK_MOVES), threads);
    const int64_t share = dev_round_up(dev_divide_up(elements / whole->along.count, wanted),
                                       whole->together ? LEAST_WIDTH : 1);
    const bool short_runs = whole->together && share * (int64_t)sizeof(uint16_t) < LONG_RUN;
    whole->places = op->out.layout.shape[along];
    whole->parts = short_runs ? DEV_MIN(wanted, whole->places) : 1;
    const int64_t lines = share * whole->parts;
    const int64_t columns = dev_divide_up(lines, dev_divide_up(lines, DEV_STRIP));
    const int64_t tasks = dev_walk_cut(&job->walk, columns, 1, lines) * whole->parts;
    const int64_t width = whole->together ? job->walk.axes[0].tile : 1;
    const int64_t places = dev_divide_up(whole->places, whole->parts);
    whole->window = DEV_MAX(WINDOW_SUMS / width, dev_divide_up(places, MOST_WINDOWS));
    whole->window = DEV_MIN(whole->window, places);
    job->task_sums = dev_round_up(whole->window * width, LEAST_WIDTH);
    job->task_terms = whole->together ? dev_round_up(whole->window, LEAST_WIDTH) : 0;
    return tasks;
}

/* The sums may grow with the tensor, and so are not kept in the device's scratch. */
static const char *add_halves(dev_cpu_t *cpu, const dev_op_t *op, const dev_moves_t *moves)
{
    add_job_t job = {moves, DEV_VECTOR_CHOOSE(cpu->isa, dev_add_halves), .task_sums = 0};
    const int64_t tasks = plan_adding(&job, op, dev_pool_threads(cpu->pool));
    job.whole.sums =
        malloc(tasks * (job.task_sums * sizeof(float) + job.task_terms * sizeof(dev_terms_t)));
    if (!job.whole.sums)
        return NULL;
    job.whole.terms = (void *)(job.whole.sums + tasks * job.task_sums);
    copy_unless_in_place(cpu, op);
    dev_pool_run(cpu->pool, tasks, add_task, &job);
    free(job.whole.sums);
    return "scatter_add_halves";
}

static const char *scatter(dev_cpu_t *cpu, const dev_op_t *op)
{
    const bool adds = op->params[DEV_SCATTER_ACCUMULATE].integer;
    const dev_moves_t moves = dev_scatter_moves(op);
    if (adds && dev_dtype_bits(op->out.layout.dtype) == 16 &&
        dev_layout_elements(&moves.listed.layout) > 0)
        return add_halves(cpu, op, &moves);
    copy_unless_in_place(cpu, op);
    run_moves(cpu, adds ? DEV_MOVE_ADD : DEV_MOVE_PUT, &moves);
    return adds ? "scatter_add" : "scatter";
}

const dev_cpu_row_t dev_cpu_gather = {.run = gather};
const dev_cpu_row_t dev_cpu_scatter = {.run = scatter};
