/* The rows of gather and scatter. Tasks share out one loop of the nest. For a scatter that is never
 * the indexed one, so each place gets its values from one thread and in their order. */
#include "kernels/cpu/indexing/plane.h"
#include "kernels/cpu/row.h"

#define TASK_MOVES     16384 /* of single elements; a run counts by its bytes */
#define RUN_BYTES      8     /* that take about as long as one such move */
#define PLANE_MOVES    65536 /* between checkpoints */
#define TASKS_A_THREAD 4
#define LEAST_WIDTH    64 /* of a task's part of the innermost loop: a cache line or more */

typedef struct {
    dev_move_t move;
    const dev_moves_t *moves;
    dev_plane_fn *run;
    dev_nest_t nest;
    int cut;       /* the loop that is shared out */
    int64_t share; /* its turns in a task */
} job_t;

/* Keeps at most `count` of a loop's turns, from `first`. */
static void narrow(dev_loop_t *loop, int64_t first, int64_t count, int64_t *offsets)
{
    loop->count = DEV_MIN(count, loop->count - first);
    for (int i = 0; i < DEV_NEST_OPERANDS; i++)
        offsets[i] += first * loop->steps[i];
}

static bool run_plane(const job_t *job, const dev_plane_t *whole)
{
    const int64_t rows = dev_divide_up(PLANE_MOVES, whole->x.count);
    for (int64_t y = 0; y < whole->y.count; y += rows)
        for (int64_t x = 0; x < whole->x.count; x += PLANE_MOVES) {
            if (!dev_checkpoint())
                return false;
            dev_plane_t part = *whole;
            narrow(&part.x, x, PLANE_MOVES, part.offsets);
            narrow(&part.y, y, rows, part.offsets);
            job->run(job->move, job->moves, &part);
        }
    return true;
}

static void run_task(void *context, int64_t task, unsigned thread)
{
    (void)thread;
    const job_t *job = context;
    dev_nest_t nest = job->nest;
    dev_plane_t first = {0};
    narrow(&nest.loops[job->cut], task * job->share, job->share, first.offsets);
    first.x = nest.loops[0];
    first.y = nest.loops[1];
    for (int64_t turn = 0, turns = dev_nest_turns(&nest, 2); turn < turns; turn++) {
        dev_plane_t plane = first;
        dev_nest_seek(&nest, 2, turn, plane.offsets);
        if (!run_plane(job, &plane))
            return;
    }
}

/* Cuts the outermost loop that gives enough tasks, or else the one that gives the most. */
static void share_out(job_t *job, int64_t tasks, int64_t threads)
{
    int64_t most = 1;
    job->share = job->nest.loops[0].count;
    for (int i = job->nest.depth - 1; i >= 0 && most < tasks; i--) {
        const dev_loop_t *loop = &job->nest.loops[i];
        if (job->move != DEV_MOVE_TAKE && loop->steps[DEV_MOVE_TABLE] == 0)
            continue;
        /* Narrow columns read memory slowly, so there are no more of those than threads. */
        int64_t share =
            i ? dev_divide_up(loop->count, tasks)
              : dev_round_up(dev_divide_up(loop->count, DEV_MIN(tasks, threads)), LEAST_WIDTH);
        if (dev_divide_up(loop->count, share) > most) {
            most = dev_divide_up(loop->count, share);
            job->cut = i;
            job->share = share;
        }
    }
}

static void run_moves(dev_cpu_t *cpu, dev_move_t move, const dev_moves_t *moves)
{
    int64_t work = dev_layout_elements(&moves->listed.layout);
    if (work == 0)
        return;
    job_t job = {move, moves, .run = DEV_VECTOR_CHOOSE(cpu->isa, dev_move_plane)};
    dev_nest_init(&job.nest, &moves->listed.layout,
                  (const dev_operand_t *[]){&moves->table, &moves->listed, &moves->indices});
    if (job.nest.loops[0].steps[DEV_MOVE_INDICES] == 0 &&
        job.nest.loops[0].steps[DEV_MOVE_TABLE] == 1)
        work = (int64_t)dev_layout_data_bytes(&moves->listed.layout) / RUN_BYTES;
    const int64_t threads = dev_pool_threads(cpu->pool);
    share_out(&job, DEV_MIN(work / TASK_MOVES, TASKS_A_THREAD * threads), threads);
    dev_pool_run(cpu->pool, dev_divide_up(job.nest.loops[job.cut].count, job.share), run_task,
                 &job);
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
