#include "kernels/cpu/matmul/wave.h"

#include "kernels/cpu/matmul/permute.h"

#define PACKING_WORK 16 /* of a word, in multiply-adds */

/* ---- Products -------------------------------------------------------------------------------- */

/* That of the slab's entry number `index`. */
static void product_of(const dev_gemm_wave_t *wave, const dev_gemm_slab_t *slab, int64_t index,
                       dev_gemm_t *out_gemm)
{
    const dev_gemm_plan_t *plan = &slab->plan;
    dev_gemm_batch_entry(&wave->batch, slab->entry + index, slab->row, slab->rows, out_gemm);
    if (slab->permuted_a) {
        const dev_gemm_side_t stored = out_gemm->a;
        out_gemm->a = wave->permuted;
        dev_gemm_place_permuted(
            &stored, slab->permuted_a + index * slab->rows * wave->permuted.stride, &out_gemm->a);
    }
    out_gemm->kind = plan->kind;
    out_gemm->block_depth = plan->block_depth;
    out_gemm->block_columns = plan->block_columns;
    out_gemm->packed_a = plan->shares_a ? slab->shared + index * plan->packed_words : NULL;
}

/* Where a row's sums over the first piece of K lie. Those over the other pieces follow. */
static dev_word_t *piece_sums(const dev_gemm_slab_t *slab, int64_t index, int64_t row, int64_t n)
{
    return slab->shared + (index * slab->rows + row) * slab->plan.pieces * dev_piece_words(n);
}

/* Makes it the product over one piece of K, whose result is its sums. */
static void narrow_to_piece(const dev_gemm_slab_t *slab, int64_t index, int64_t piece,
                            dev_gemm_t *gemm)
{
    const int64_t words = dev_piece_words(gemm->n);
    dev_gemm_narrow(gemm, piece * slab->plan.piece_k, slab->plan.piece_k);
    gemm->block_depth = DEV_MIN(gemm->block_depth, dev_packed_depth(gemm->kind, gemm->k));
    gemm->out = (uint8_t *)(piece_sums(slab, index, 0, gemm->n) + piece * words);
    gemm->out_dtype = DEV_F32;
    gemm->out_stride = slab->plan.pieces * words * (int64_t)sizeof(dev_word_t);
    gemm->transposed_out = false;
    gemm->bias = NULL;
}

/* ---- Tasks ----------------------------------------------------------------------------------- */

typedef struct {
    const dev_gemm_slab_t *slab;
    const dev_gemm_path_t *path;
    int64_t first, end; /* items */
} share_t;

static share_t share_of(const dev_gemm_wave_t *wave, dev_gemm_phase_t phase, int64_t task)
{
    int low = 0; /* the last slab that starts at or before the task */
    for (int high = wave->slab_count; high - low > 1;) {
        int middle = (low + high) / 2;
        *(wave->slabs[middle].tasks[phase].first_task <= task ? &low : &high) = middle;
    }
    const dev_gemm_slab_t *slab = &wave->slabs[low];
    const dev_gemm_tasks_t *tasks = &slab->tasks[phase];
    int64_t first = (task - tasks->first_task) * tasks->items_a_task;
    return (share_t){slab, wave->machine.kernels->paths[slab->plan.path], first,
                     DEV_MIN(first + tasks->items_a_task, tasks->items)};
}

static void permute_rows(void *context, int64_t task, unsigned thread)
{
    (void)thread;
    const dev_gemm_wave_t *wave = context;
    const share_t share = share_of(wave, DEV_PHASE_PERMUTE, task);
    const dev_gemm_slab_t *slab = share.slab;
    const int64_t parts = dev_divide_up(slab->rows, DEV_PERMUTED_ROWS),
                  stride = wave->permuted.stride;
    for (int64_t item = share.first; item < share.end; item++) {
        const int64_t index = item / parts, row = item % parts * DEV_PERMUTED_ROWS;
        dev_gemm_t part;
        dev_gemm_batch_entry(&wave->batch, slab->entry + index, slab->row + row,
                             DEV_MIN(DEV_PERMUTED_ROWS, slab->rows - row), &part);
        dev_gemm_permute_rows(&part, slab->permuted_a + (index * slab->rows + row) * stride,
                              stride);
    }
}

static void pack_parts(void *context, int64_t task, unsigned thread)
{
    (void)thread;
    const share_t share = share_of(context, DEV_PHASE_PACK, task);
    const int64_t rows = share.slab->plan.pack_rows, parts = dev_divide_up(share.slab->rows, rows);
    for (int64_t item = share.first; item < share.end; item++) {
        dev_gemm_t gemm;
        product_of(context, share.slab, item / parts, &gemm);
        const int64_t row = item % parts * rows;
        share.path->pack_rows(&gemm, row, DEV_MIN(rows, gemm.m - row));
    }
}

/* Takes the lowest digit, in that base, from a number. Most bases are 1, and dividing is slow. */
static int64_t take_digit(int64_t *number, int64_t base)
{
    if (base == 1)
        return 0;
    const int64_t digit = *number % base;
    *number /= base;
    return digit;
}

static void multiply_tiles(void *context, int64_t task, unsigned thread)
{
    dev_gemm_wave_t *wave = context;
    dev_gemm_workspace_t *workspace = &wave->workspaces[thread];
    const share_t share = share_of(wave, DEV_PHASE_MULTIPLY, task);
    const dev_gemm_plan_t *plan = &share.slab->plan;
    for (int64_t item = share.first; item < share.end && dev_checkpoint(); item++) {
        int64_t index = item;
        const int64_t column = take_digit(&index, plan->column_tiles) * plan->tile_columns;
        const int64_t row = take_digit(&index, plan->row_tiles) * plan->tile_rows;
        const int64_t piece = take_digit(&index, plan->pieces);
        dev_gemm_t gemm;
        product_of(wave, share.slab, index, &gemm);
        if (plan->pieces > 1)
            narrow_to_piece(share.slab, index, piece, &gemm);
        const dev_gemm_tile_t tile = {row, column, DEV_MIN(plan->tile_rows, gemm.m - row),
                                      DEV_MIN(plan->tile_columns, gemm.n - column)};
        if (!gemm.packed_a && dev_path_streams_b(plan->path)) {
            gemm.packed_a = workspace->b;
            share.path->pack_rows(&gemm, 0, gemm.m);
        }
        dev_gemm_overflow_t overflow = {.tile = tile};
        gemm.overflow = &overflow;
        share.path->multiply(&gemm, tile, workspace);
        if (overflow.exact_products)
            wave->exact_products += overflow.exact_products;
    }
}

static void add_pieces(void *context, int64_t task, unsigned thread)
{
    (void)thread;
    const dev_gemm_wave_t *wave = context;
    const share_t share = share_of(wave, DEV_PHASE_ADD, task);
    const dev_gemm_slab_t *slab = share.slab;
    for (int64_t item = share.first; item < share.end; item++) {
        const int64_t index = item / slab->rows, row = item % slab->rows;
        dev_gemm_t gemm;
        product_of(wave, slab, index, &gemm);
        wave->machine.kernels->finish_pieces(&gemm, row, piece_sums(slab, index, row, gemm.n),
                                             slab->plan.pieces);
    }
}

/* ---- Waves ----------------------------------------------------------------------------------- */

void dev_gemm_wave_run(dev_gemm_wave_t *wave)
{
    static dev_task_fn *const tasks[DEV_PHASE_END] = {permute_rows, pack_parts, multiply_tiles,
                                                      add_pieces};
    for (int phase = 0; phase < DEV_PHASE_END; phase++) {
        if (wave->task_counts[phase])
            dev_pool_run(wave->pool, wave->task_counts[phase], tasks[phase], wave);
        wave->task_counts[phase] = 0;
    }
    wave->slab_count = 0;
    wave->shared_used = wave->permuted_used = 0;
}

static void add_tasks(dev_gemm_wave_t *wave, dev_gemm_slab_t *slab, dev_gemm_phase_t phase,
                      int64_t items_an_entry, double item_work)
{
    dev_gemm_tasks_t *tasks = &slab->tasks[phase];
    *tasks = (dev_gemm_tasks_t){wave->task_counts[phase], slab->entries * items_an_entry, 1};
    if (!tasks->items)
        return;
    tasks->items_a_task += (int64_t)(DEV_TASK_WORK / item_work);
    wave->task_counts[phase] += dev_divide_up(tasks->items, tasks->items_a_task);
}

/* Of the shared space, that each of the slab's entries takes. */
static int64_t shared_words(const dev_gemm_wave_t *wave, const dev_gemm_slab_t *slab)
{
    const dev_gemm_plan_t *plan = &slab->plan;
    if (plan->pieces > 1)
        return slab->rows * plan->pieces * dev_piece_words(wave->batch.first.n);
    return plan->shares_a ? plan->packed_words : 0;
}

static int64_t entries_that_fit(const dev_gemm_wave_t *wave, const dev_gemm_slab_t *slab)
{
    const int64_t words = shared_words(wave, slab);
    int64_t entries = wave->slab_count < DEV_WAVE_SLABS ? slab->entries : 0;
    if (words)
        entries = DEV_MIN(entries, (wave->machine.shared_words - wave->shared_used) / words);
    if (wave->permuted_room)
        entries = DEV_MIN(entries, (wave->permuted_rows - wave->permuted_used) / slab->rows);
    return entries;
}

int64_t dev_gemm_wave_add(dev_gemm_wave_t *wave, const dev_gemm_slab_t *slab)
{
    if (!entries_that_fit(wave, slab))
        dev_gemm_wave_run(wave);
    const int64_t entries = entries_that_fit(wave, slab), words = shared_words(wave, slab);
    dev_gemm_slab_t *added = &wave->slabs[wave->slab_count++];
    *added = *slab;
    added->entries = entries;
    added->shared = wave->shared + wave->shared_used;
    wave->shared_used += entries * words;
    if (wave->permuted_room) {
        added->permuted_a = wave->permuted_room + wave->permuted_used * wave->permuted.stride;
        wave->permuted_used += entries * slab->rows;
    }

    const dev_gemm_plan_t *plan = &slab->plan;
    const int64_t parts = plan->shares_a ? dev_divide_up(slab->rows, plan->pack_rows) : 0;
    add_tasks(wave, added, DEV_PHASE_PERMUTE,
              wave->permuted_room ? dev_divide_up(slab->rows, DEV_PERMUTED_ROWS) : 0,
              PACKING_WORK * DEV_PERMUTED_ROWS * (double)plan->piece_k);
    add_tasks(wave, added, DEV_PHASE_PACK, parts,
              PACKING_WORK * (double)words / (double)DEV_MAX(parts, 1));
    add_tasks(wave, added, DEV_PHASE_MULTIPLY, plan->pieces * plan->row_tiles * plan->column_tiles,
              dev_gemm_work(plan->tile_rows, plan->tile_columns, plan->piece_k));
    add_tasks(wave, added, DEV_PHASE_ADD, plan->pieces > 1 ? slab->rows : 0,
              PACKING_WORK * (double)words / (double)slab->rows);
    return entries;
}
