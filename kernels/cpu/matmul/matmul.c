/* The outer loops. An op is cut into slabs, and as many slabs as fit the shared space form a wave:
 * one run of the pool packs their A, and a second computes their tiles. For an ordered B, a run
 * before those permutes A. No task waits for another. */
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "kernels/cpu/limits.h"
#include "kernels/cpu/matmul/permute.h"
#include "kernels/cpu/matmul/plan.h"
#include "kernels/cpu/row.h"
#include "kernels/formats.h"
#include "kernels/reference/host.h"

#define SHARED_WORDS   (INT64_C(8) << 20)
#define PERMUTED_BYTES (INT64_C(16) << 20) /* of A in a wave, unless one row is more */
#define WAVE_SLABS     256
#define SHORT_SHARE    0x1p24 /* of work, for one thread: some 100 µs */
#define TINY_SIDE      32
#define PACKING_WORK   16 /* of a word, in multiply-adds */

typedef enum { PERMUTE, PACK, MULTIPLY, PHASES } phase_t;

/* A phase's items are rows of A, parts of it or tiles, and a task is several of them if they are
 * small. */
typedef struct {
    int64_t first_task, items, items_a_task;
} tasks_t;

/* The same rows of consecutive batch entries, or rows of one group. */
typedef struct {
    int64_t entry, entries;
    int64_t row, rows;
    dev_gemm_plan_t plan;
    dev_word_t *packed_a; /* NULL unless the plan shares it */
    uint8_t *permuted_a;  /* NULL unless B is ordered */
    tasks_t tasks[PHASES];
} slab_t;

struct dev_multiplier {
    dev_pool_t *pool;
    dev_gemm_machine_t machine;
    void *mapping;
    size_t mapping_bytes;
    dev_word_t *shared;
    dev_gemm_workspace_t *workspaces; /* one a thread */

    /* The op that is running. */
    dev_gemm_t first;         /* its first entry, as the kernels see it */
    dev_gemm_side_t stored_a; /* that entry's A before any permuting */
    uint8_t *permuted;        /* scratch, if B is ordered */
    int64_t permuted_rows;    /* that it holds */
    struct {
        int64_t a, a_scales, b, b_scales, bias, out;
    } entry_bytes;
    double tiles_a_work;
    bool allow_bf16;
    _Atomic uint32_t least_a, least_b;
    _Atomic int64_t exact_products;

    /* The wave that is being gathered. */
    slab_t slabs[WAVE_SLABS];
    int slab_count;
    int64_t task_counts[PHASES], shared_used, permuted_used;
};

/* ---- Tasks ----------------------------------------------------------------------------------- */

static void advance(dev_gemm_side_t *side, int64_t bytes, int64_t scale_bytes)
{
    side->data += bytes;
    if (side->scales)
        side->scales += scale_bytes;
}

/* The rows of A that the slab has of its entry number `index`, where the op stores them. */
static dev_gemm_side_t stored_rows(const dev_multiplier_t *self, const slab_t *slab, int64_t index)
{
    dev_gemm_side_t a = self->stored_a;
    int64_t entry = slab->entry + index;
    int64_t row_bytes = a.k_first ? (int64_t)dev_row_bytes(a.dtype, 1) : a.stride;
    advance(&a, entry * self->entry_bytes.a + slab->row * row_bytes,
            entry * self->entry_bytes.a_scales + slab->row * a.scale_stride);
    return a;
}

/* The product of that entry. */
static dev_gemm_t product_of(const dev_multiplier_t *self, const slab_t *slab, int64_t index)
{
    dev_gemm_t gemm = self->first;
    const int64_t entry = slab->entry + index;
    const dev_gemm_side_t a = stored_rows(self, slab, index);
    if (slab->permuted_a)
        dev_gemm_place_permuted(&a, slab->permuted_a + index * slab->rows * gemm.a.stride, &gemm.a);
    else
        gemm.a = a;
    advance(&gemm.b, entry * self->entry_bytes.b, entry * self->entry_bytes.b_scales);
    if (gemm.bias)
        gemm.bias += entry * self->entry_bytes.bias;
    gemm.out += entry * self->entry_bytes.out + slab->row * gemm.out_stride;
    gemm.m = slab->rows;
    gemm.kind = slab->plan.kind;
    gemm.block_depth = slab->plan.block_depth;
    gemm.block_columns = slab->plan.block_columns;
    gemm.packed_a = slab->packed_a ? slab->packed_a + index * slab->plan.packed_words : NULL;
    return gemm;
}

typedef struct {
    const slab_t *slab;
    const dev_gemm_path_t *path;
    int64_t first, end; /* items */
} share_t;

static share_t share_of(const dev_multiplier_t *self, phase_t phase, int64_t task)
{
    int low = 0; /* the last slab that starts at or before the task */
    for (int high = self->slab_count; high - low > 1;) {
        int middle = (low + high) / 2;
        *(self->slabs[middle].tasks[phase].first_task <= task ? &low : &high) = middle;
    }
    const slab_t *slab = &self->slabs[low];
    const tasks_t *tasks = &slab->tasks[phase];
    int64_t first = (task - tasks->first_task) * tasks->items_a_task;
    return (share_t){slab, self->machine.kernels->paths[slab->plan.path], first,
                     DEV_MIN(first + tasks->items_a_task, tasks->items)};
}

static void permute_rows(void *context, int64_t task, unsigned thread)
{
    (void)thread;
    const dev_multiplier_t *self = context;
    const dev_gemm_t *first = &self->first;
    const share_t share = share_of(self, PERMUTE, task);
    const slab_t *slab = share.slab;
    for (int64_t item = share.first; item < share.end; item++) {
        const int64_t index = item / slab->rows;
        const dev_gemm_side_t a = stored_rows(self, slab, index);
        const uint8_t *scales =
            first->b.scales + (slab->entry + index) * self->entry_bytes.b_scales;
        dev_gemm_permute_row(&a, first->k, item % slab->rows,
                             scales + first->n * first->b.scale_stride,
                             slab->permuted_a + item * first->a.stride);
    }
}

static void pack_parts(void *context, int64_t task, unsigned thread)
{
    (void)thread;
    share_t share = share_of(context, PACK, task);
    const int64_t rows = share.slab->plan.pack_rows, parts = dev_divide_up(share.slab->rows, rows);
    for (int64_t item = share.first; item < share.end; item++) {
        dev_gemm_t gemm = product_of(context, share.slab, item / parts);
        int64_t row = item % parts * rows;
        share.path->pack_rows(&gemm, row, DEV_MIN(rows, gemm.m - row));
    }
}

static void multiply_tiles(void *context, int64_t task, unsigned thread)
{
    dev_multiplier_t *self = context;
    dev_gemm_workspace_t *workspace = &self->workspaces[thread];
    share_t share = share_of(self, MULTIPLY, task);
    const dev_gemm_plan_t *plan = &share.slab->plan;
    for (int64_t item = share.first; item < share.end && dev_checkpoint(); item++) {
        int64_t strip = item / plan->column_tiles;
        dev_gemm_t gemm = product_of(self, share.slab, strip / plan->row_tiles);
        dev_gemm_tile_t tile = {.row = strip % plan->row_tiles * plan->tile_rows,
                                .column = item % plan->column_tiles * plan->tile_columns};
        tile.rows = DEV_MIN(plan->tile_rows, gemm.m - tile.row);
        tile.columns = DEV_MIN(plan->tile_columns, gemm.n - tile.column);
        if (!gemm.packed_a && plan->path != DEV_PATH_BLOCKED) {
            gemm.packed_a = workspace->b;
            share.path->pack_rows(&gemm, 0, gemm.m);
        }
        dev_gemm_overflow_t overflow = {.tile = tile};
        gemm.overflow = &overflow;
        share.path->multiply(&gemm, tile, workspace);
        if (overflow.exact_products)
            self->exact_products += overflow.exact_products;
    }
}

/* ---- Waves ----------------------------------------------------------------------------------- */

static void run_wave(dev_multiplier_t *self)
{
    static dev_task_fn *const tasks[PHASES] = {permute_rows, pack_parts, multiply_tiles};
    for (int phase = 0; phase < PHASES; phase++) {
        if (self->task_counts[phase])
            dev_pool_run(self->pool, self->task_counts[phase], tasks[phase], self);
        self->task_counts[phase] = 0;
    }
    self->slab_count = 0;
    self->shared_used = self->permuted_used = 0;
}

static void add_tasks(dev_multiplier_t *self, slab_t *slab, phase_t phase, int64_t items,
                      double item_work)
{
    int64_t items_a_task = 1 + (int64_t)(DEV_TASK_WORK / item_work);
    slab->tasks[phase] = (tasks_t){self->task_counts[phase], items, items_a_task};
    self->task_counts[phase] += dev_divide_up(items, items_a_task);
}

/* Adds as many of the slab's entries to the wave as fit, at least one. Returns how many. */
static int64_t add_slab(dev_multiplier_t *self, slab_t slab)
{
    const dev_gemm_plan_t *plan = &slab.plan;
    if (self->slab_count == WAVE_SLABS ||
        (plan->shares_a && self->shared_used + plan->packed_words > SHARED_WORDS) ||
        (self->permuted && self->permuted_used + slab.rows > self->permuted_rows))
        run_wave(self);
    if (self->permuted)
        slab.entries =
            DEV_MIN(slab.entries, (self->permuted_rows - self->permuted_used) / slab.rows);
    int64_t parts = 0;
    if (plan->shares_a) {
        slab.entries =
            DEV_MIN(slab.entries, (SHARED_WORDS - self->shared_used) / plan->packed_words);
        slab.packed_a = self->shared + self->shared_used;
        self->shared_used += slab.entries * plan->packed_words;
        parts = dev_divide_up(slab.rows, plan->pack_rows);
    }
    if (self->permuted) {
        slab.permuted_a = self->permuted + self->permuted_used * self->first.a.stride;
        self->permuted_used += slab.entries * slab.rows;
    }
    add_tasks(self, &slab, PERMUTE, self->permuted ? slab.entries * slab.rows : 0,
              PACKING_WORK * (double)self->first.k);
    add_tasks(self, &slab, PACK, slab.entries * parts,
              PACKING_WORK * (double)plan->packed_words / (double)DEV_MAX(parts, 1));
    add_tasks(self, &slab, MULTIPLY, slab.entries * plan->row_tiles * plan->column_tiles,
              dev_gemm_work(plan->tile_rows, plan->tile_columns, self->first.k));
    self->slabs[self->slab_count++] = slab;
    return slab.entries;
}

/* Adds `rows` rows from `row` of each of the entries. Returns their path. */
static dev_gemm_path_id_t add_products(dev_multiplier_t *self, int64_t entry, int64_t entries,
                                       int64_t row, int64_t rows)
{
    dev_gemm_t *shape = &self->first;
    shape->m = rows;
    dev_gemm_plan_t plan = dev_gemm_choose_path(&self->machine, shape, self->allow_bf16);
    int64_t slab_rows = dev_gemm_slab_rows(&self->machine, shape, &plan);
    if (self->permuted && slab_rows > self->permuted_rows)
        slab_rows = dev_divide_up(rows, dev_divide_up(rows, self->permuted_rows));
    for (int64_t done = 0; done < rows && dev_checkpoint(); done += slab_rows) {
        int64_t height = DEV_MIN(slab_rows, rows - done);
        dev_gemm_cut(&self->machine, shape, height,
                     self->tiles_a_work *
                         dev_gemm_work(slab_rows < rows ? rows : height, shape->n, shape->k),
                     &plan);
        for (int64_t added = 0; added < entries && dev_checkpoint();)
            added += add_slab(
                self, (slab_t){entry + added, entries - added, row + done, height, .plan = plan});
    }
    return plan.path;
}

/* ---- Ops ------------------------------------------------------------------------------------- */

static void set_total_work(dev_multiplier_t *self, double work)
{
    unsigned threads = dev_pool_threads(self->pool);
    /* More tiles even out the threads' ends, but each starts on cold memory. */
    unsigned tiles_a_thread = work / threads < SHORT_SHARE ? 2 : 4;
    self->tiles_a_work = threads > 1 ? tiles_a_thread * threads / work : 0;
}

static dev_gemm_path_id_t run_groups(dev_multiplier_t *self, const dev_op_t *op)
{
    const dev_matmul_args_t *args = &op->args.matmul;
    const dev_operand_t *counts = &op->in[DEV_IN_COUNTS];
    double work = 0;
    for (int64_t group = 0; group < args->batch; group++) {
        int64_t rows = dev_index_at(counts, group);
        work += rows ? dev_gemm_work(rows, args->n, args->k) : 0;
    }
    set_total_work(self, DEV_MAX(work, 1));

    dev_gemm_path_id_t path_of_most = DEV_PATH_BLOCKED;
    int64_t row = 0, most = 0;
    for (int64_t group = 0; group < args->batch; group++) {
        int64_t rows = dev_index_at(counts, group);
        if (rows == 0)
            continue;
        dev_gemm_path_id_t path = add_products(self, group, 1, row, rows);
        path_of_most = rows > most ? path : path_of_most;
        most = DEV_MAX(most, rows);
        row += rows;
    }
    run_wave(self);
    if (row < args->m) {
        dev_operand_t rest = op->out;
        rest.layout.shape[0] -= row;
        rest.data = self->first.out + row * self->first.out_stride;
        dev_move_fill(self->pool, 0, &rest);
    }
    return path_of_most;
}

static dev_gemm_path_id_t run_products(dev_multiplier_t *self, const dev_op_t *op, bool allow_bf16)
{
    const dev_matmul_args_t *args = &op->args.matmul;
    self->allow_bf16 = allow_bf16;
    if (op->code == DEV_OP_GROUPED_MATMUL)
        return run_groups(self, op);
    set_total_work(self, (double)args->batch * dev_gemm_work(args->m, args->n, args->k));
    dev_gemm_path_id_t path = add_products(self, 0, args->batch, 0, args->m);
    run_wave(self);
    return path;
}

/* The bytes from one row to the next, as the op's arguments count rows. */
static int64_t row_stride(const dev_operand_t *operand)
{
    const dev_layout_t *layout = &operand->layout;
    int64_t stride = dev_layout_columns(layout);
    if (operand->strided)
        stride = layout->shape[layout->rank - 2] > 1
                     ? operand->strides[layout->rank - 2]
                     : dev_operand_outer_stride(operand, layout->rank - 2);
    return (int64_t)dev_row_bytes(layout->dtype, stride);
}

/* And from one entry to the next, given what that is for a dense operand. */
static int64_t entry_stride(const dev_operand_t *operand, int64_t dense)
{
    if (!operand->strided)
        return dense;
    int64_t stride = dev_operand_outer_stride(operand, operand->layout.rank - 2);
    return (int64_t)dev_row_bytes(operand->layout.dtype, stride);
}

static dev_gemm_side_t side_of(const dev_operand_t *operand, bool k_first, int64_t k,
                               _Atomic uint32_t *least)
{
    dev_dtype_t dtype = operand->layout.dtype;
    atomic_store_explicit(least, DEV_F32_INF, memory_order_relaxed);
    dev_gemm_side_t side = {.dtype = dtype,
                            .k_first = k_first,
                            .data = operand->data,
                            .stride = row_stride(operand),
                            .least = least};
    if (dev_dtype_is_quantized(dtype)) {
        side.quantization = dev_dtype_quantization(dtype);
        side.unscaled = !side.quantization.group;
        side.scales = operand->scales;
        side.scales_end = side.scales + dev_layout_scale_bytes(&operand->layout);
        side.scale_stride = (int64_t)dev_row_scale_bytes(dtype, k);
        side.zeros_offset = (int64_t)dev_row_zeros_offset(dtype, k);
    }
    return side;
}

static void describe(dev_multiplier_t *self, const dev_op_t *op)
{
    const dev_matmul_args_t *args = &op->args.matmul;
    const dev_operand_t *bias = &op->in[DEV_IN_BIAS];
    const int64_t m = args->m, n = args->n, k = args->k;
    dev_gemm_t *gemm = &self->first;
    gemm->a = self->stored_a = side_of(&op->in[DEV_IN_A], args->transpose_a, k, &self->least_a);
    gemm->b = side_of(&op->in[DEV_IN_B], !args->transpose_b, k, &self->least_b);
    gemm->n = n;
    gemm->k = k;
    gemm->out_dtype = op->out.layout.dtype;
    gemm->out = op->out.data;
    gemm->out_stride = row_stride(&op->out);
    gemm->bias_dtype = bias->layout.dtype;
    gemm->bias = bias->layout.dtype ? bias->data : NULL;

    int64_t a_rows = !args->batched_a ? 0 : gemm->a.k_first ? k : m;
    int64_t b_rows = !args->batched_b ? 0 : gemm->b.k_first ? k : n;
    self->entry_bytes.a = entry_stride(&op->in[DEV_IN_A], a_rows * gemm->a.stride);
    self->entry_bytes.a_scales = a_rows * gemm->a.scale_stride;
    self->entry_bytes.b = entry_stride(&op->in[DEV_IN_B], b_rows * gemm->b.stride);
    self->entry_bytes.b_scales =
        (int64_t)dev_layout_scales_offset(&op->in[DEV_IN_B].layout, b_rows);
    self->entry_bytes.bias = args->batched_bias ? (int64_t)dev_row_bytes(gemm->bias_dtype, n) : 0;
    self->entry_bytes.out =
        op->code == DEV_OP_GROUPED_MATMUL ? 0 : entry_stride(&op->out, m * gemm->out_stride);
}

/* Makes room for A in the order of an ordered B. False if the host lacks the memory. */
static bool prepare_permuting(dev_cpu_t *cpu, const dev_op_t *op)
{
    dev_multiplier_t *self = cpu->multiplier;
    self->permuted = NULL;
    if (!self->first.b.quantization.ordered)
        return true;
    self->first.a = dev_gemm_permuted_side(&self->stored_a, self->first.k);
    const int64_t stride = self->first.a.stride;
    self->permuted_rows =
        DEV_MIN(dev_layout_rows(&op->out.layout), DEV_MAX(PERMUTED_BYTES / stride, 1));
    self->permuted = dev_cpu_scratch(cpu, self->permuted_rows * stride);
    return self->permuted;
}

/* vdpbf16ps takes subnormals for zero. It met none if both operands' least magnitudes are normal
 * and their last bits multiply to a normal number, of which every sum is then a multiple. */
static bool bf16_may_have_flushed(const dev_multiplier_t *self)
{
    uint32_t a_exponent = self->least_a >> 23, b_exponent = self->least_b >> 23;
    return a_exponent == 0 || b_exponent == 0 || a_exponent + b_exponent < 2 * (127 + 7) - 126;
}

static bool is_tiny(const dev_op_t *op)
{
    const dev_matmul_args_t *args = &op->args.matmul;
    dev_dtype_t bias = op->in[DEV_IN_BIAS].layout.dtype;
    return op->code == DEV_OP_MATMUL && args->batch == 1 && !args->transpose_b &&
           op->in[DEV_IN_B].layout.dtype == DEV_F32 && (!bias || bias == DEV_F32) &&
           !op->out.strided && !op->in[DEV_IN_A].strided && !op->in[DEV_IN_B].strided &&
           DEV_MAX(DEV_MAX(args->m, args->n), args->k) <= TINY_SIDE;
}

typedef struct {
    _Atomic bool written;
    char text[63];
} name_t;

/* A static string such as "bf16_mxfp4_dot_avx512": the types' families, the path of the largest
 * product, and the kernel set. Any thread may call it. */
static const char *kernel_name(dev_dtype_t a, dev_dtype_t b, dev_gemm_path_id_t path, dev_isa_t isa)
{
    static const char *const paths[DEV_PATH_END] = {"blocked",         "dot",         "axpy",
                                                    "integer_blocked", "integer_dot", "tiny"};
    static name_t names[DEV_ISA_END][DEV_DTYPE_END][DEV_DTYPE_END][DEV_PATH_END];
    static pthread_mutex_t writing = PTHREAD_MUTEX_INITIALIZER;

    name_t *name = &names[isa][a][b][path];
    if (!atomic_load(&name->written)) {
        pthread_mutex_lock(&writing);
        if (!atomic_load(&name->written))
            snprintf(name->text, sizeof name->text, "%s%s%s_%s_%s", dev_dtype_name(a),
                     a == b ? "" : "_", a == b ? "" : dev_dtype_name(b), paths[path],
                     dev_isa_name(isa));
        atomic_store(&name->written, true);
        pthread_mutex_unlock(&writing);
    }
    return name->text;
}

static dev_status_t fits(const dev_op_t *op, dev_error_t *err)
{
    for (const dev_operand_t *each = &op->operands[0]; each <= &op->operands[1 + DEV_IN_B]; each++)
        if (each->strided && dev_operand_outer_stride(each, each->layout.rank - 2) < 0)
            return dev_fail(
                err, DEV_ERR_UNSUPPORTED,
                "the matrices of %s are not evenly spaced: copy it into a dense tensor, "
                "or multiply a part of the batch at a time",
                dev_operand_text(each).text);
    return DEV_OK;
}

/* With nothing to multiply, each row is its entry's bias, or zeros. */
static void write_bias(const dev_op_t *op)
{
    const dev_matmul_args_t *args = &op->args.matmul;
    const dev_operand_t *bias = &op->in[DEV_IN_BIAS];
    int64_t row = 0, rows = args->n ? dev_layout_rows(&op->out.layout) : 0;
    for (int64_t entry = 0; row < rows && dev_checkpoint(); entry++) {
        bool listed = entry < args->batch;
        int64_t count = !listed         ? rows - row
                        : args->grouped ? dev_index_at(&op->in[DEV_IN_COUNTS], entry)
                                        : args->m;
        for (int64_t i = 0; count && i < args->n && dev_checkpoint(); i++) {
            bool biased = listed && bias->layout.dtype;
            double value = biased ? dev_operand_get(bias, args->batched_bias ? entry : 0, i) : 0;
            dev_operand_set(&op->out, row, i, 0.0 + value);
        }
        for (int64_t i = 1; i < count && dev_checkpoint(); i++)
            dev_operand_copy_row(&op->out, row, &op->out, row + i);
        row += count;
    }
}

static const char *run(dev_cpu_t *cpu, const dev_op_t *op)
{
    const dev_matmul_args_t *args = &op->args.matmul;
    if (args->k == 0) {
        write_bias(op);
        return "bias";
    }
    dev_multiplier_t *multiplier = cpu->multiplier;
    dev_gemm_path_id_t path = DEV_PATH_BLOCKED;
    dev_isa_t isa = multiplier->machine.isa;
    atomic_store_explicit(&multiplier->exact_products, 0, memory_order_relaxed);
    if (is_tiny(op)) {
        path = DEV_PATH_TINY;
        multiplier->machine.kernels->tiny(op);
    } else if (args->m > 0 && args->n > 0 &&
               (args->batch > 0 || op->code == DEV_OP_GROUPED_MATMUL)) {
        describe(multiplier, op);
        if (!prepare_permuting(cpu, op))
            return NULL;
        path = run_products(multiplier, op, true);
        if (bf16_may_have_flushed(multiplier)) {
            path = run_products(multiplier, op, false);
            isa = DEV_ISA_AVX512;
        }
    }
    return kernel_name(DEV_FAMILY(op->in[DEV_IN_A].layout.dtype),
                       DEV_FAMILY(op->in[DEV_IN_B].layout.dtype), path, isa);
}

const dev_cpu_row_t dev_cpu_matmul = {fits, run}, dev_cpu_grouped_matmul = {fits, run};

int64_t dev_cpu_exact_products(const dev_cpu_t *cpu)
{
    return cpu->multiplier->exact_products;
}

/* ---- Life cycle ------------------------------------------------------------------------------ */

static const dev_gemm_kernels_t *const kernel_sets[DEV_ISA_END] = {
    &dev_gemm_kernels_portable,
#if DEV_ISA_HIGHEST >= DEV_LEVEL_AVX512_VNNI
    &dev_gemm_kernels_avx2,        &dev_gemm_kernels_avx512,   &dev_gemm_kernels_avx512_vnni,
#endif
#if DEV_ISA_HIGHEST >= DEV_LEVEL_AVX512_BF16
    &dev_gemm_kernels_avx512_bf16,
#endif
#if DEV_ISA_HIGHEST >= DEV_LEVEL_NEON_DOT
    &dev_gemm_kernels_neon,        &dev_gemm_kernels_neon_dot,
#endif
};

/* Half of a core's L2, which glibc knows on x86-64 only. */
static int64_t block_words(void)
{
    long l2_bytes = sysconf(_SC_LEVEL2_CACHE_SIZE);
    int64_t words = (l2_bytes > 0 ? l2_bytes : 512 << 10) / 2 / (int64_t)sizeof(dev_word_t);
    return DEV_MIN(DEV_MAX(words, 32 << 10), 256 << 10);
}

dev_status_t dev_multiplier_create(dev_pool_t *pool, dev_isa_t isa,
                                   dev_multiplier_t **out_multiplier, dev_error_t *err)
{
    /* On huge pages a block of B spreads evenly over L2. One that is larger than the shared space
     * would make far more scratch resident than is used. */
    const size_t shared_bytes = SHARED_WORDS * sizeof(dev_word_t);
    const size_t huge_page = dev_host_huge_page_bytes();
    const size_t slack = huge_page <= shared_bytes ? huge_page : 0;
    size_t bytes = slack + shared_bytes + dev_pool_threads(pool) * sizeof(dev_gemm_workspace_t);
    void *mapping = mmap(NULL, bytes, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED)
        return dev_fail(err, DEV_ERR_NO_MEMORY,
                        "cannot map %zu bytes of scratch for %u threads: %s", bytes,
                        dev_pool_threads(pool), strerror(errno));
    dev_multiplier_t *self = calloc(1, sizeof *self);
    if (!self) {
        munmap(mapping, bytes);
        return dev_fail(err, DEV_ERR_NO_MEMORY, "no memory for the matmul scheduler");
    }
    madvise(mapping, bytes, slack ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
    dev_mx_tables_fill();
    self->pool = pool;
    self->machine = (dev_gemm_machine_t){isa, kernel_sets[isa], block_words(), SHARED_WORDS};
    self->mapping = mapping;
    self->mapping_bytes = bytes;
    self->shared = (dev_word_t *)((char *)mapping + (slack ? -(uintptr_t)mapping % slack : 0));
    self->workspaces = (dev_gemm_workspace_t *)(self->shared + SHARED_WORDS);
    *out_multiplier = self;
    return DEV_OK;
}

void dev_multiplier_destroy(dev_multiplier_t **multiplier)
{
    if (!*multiplier)
        return;
    munmap((*multiplier)->mapping, (*multiplier)->mapping_bytes);
    free(*multiplier);
    *multiplier = NULL;
}
