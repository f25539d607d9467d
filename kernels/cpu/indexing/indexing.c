/* The rows of gather and scatter. Threads share out one axis of the walk, or the places that are
 * named. A scatter's indexed axis is never cut, so a place gets its values in their order. */
#include "kernels/cpu/indexing/tiles.h"
#include "kernels/cpu/row.h"

#define TASK_MOVES  16384 /* of single elements; a run counts by its bytes */
#define RUN_BYTES   8     /* that take about as long as one such move */
#define TILE_MOVES  8192  /* between checkpoints; each may fault on a new page */
#define LONG_RUN    16384 /* bytes; threads that write shorter pieces of a row slow each other */
#define LEAST_WIDTH 64    /* of a task's part of the innermost axis: a cache line or more */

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

static const char *scatter(dev_cpu_t *cpu, const dev_op_t *op)
{
    const bool adds = op->params[DEV_SCATTER_ACCUMULATE].integer;
    const dev_moves_t moves = dev_scatter_moves(op);
    if (op->out.data != op->in[DEV_IN_SOURCE].data)
        dev_cpu_copy.run(cpu, op);
    run_moves(cpu, adds ? DEV_MOVE_ADD : DEV_MOVE_PUT, &moves);
    return adds ? "scatter_add" : "scatter";
}

const dev_cpu_row_t dev_cpu_gather = {.run = gather};
const dev_cpu_row_t dev_cpu_scatter = {.run = scatter};
