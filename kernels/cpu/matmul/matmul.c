/* The matmul ops: their outermost loops, their kernels' names, and their scratch. */
#include <errno.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "kernels/cpu/limits.h"
#include "kernels/cpu/matmul/permute.h"
#include "kernels/cpu/matmul/wave.h"
#include "kernels/cpu/row.h"
#include "kernels/reference/host.h"

#define SHARED_WORDS   (INT64_C(8) << 20)
#define PERMUTED_BYTES (INT64_C(16) << 20) /* of A in a wave, unless one row is more */
#define TINY_SIDE      32
#define SHORT_SHARE    0x1p24 /* of work, for one thread: some 100 µs */

struct dev_multiplier {
    void *mapping;
    size_t mapping_bytes;
    dev_gemm_wave_t wave;

    /* Of the op that is running. */
    double tiles_a_work;
    bool allow_bf16;
};

/* ---- Products -------------------------------------------------------------------------------- */

/* Adds `rows` rows from `row` of each of the entries. Returns their path. */
static dev_gemm_path_id_t add_products(dev_multiplier_t *self, int64_t entry, int64_t entries,
                                       int64_t row, int64_t rows)
{
    dev_gemm_wave_t *wave = &self->wave;
    dev_gemm_t shape = wave->batch.first;
    shape.m = rows;
    if (wave->permuted_room)
        shape.a = wave->permuted;
    shape.k = dev_gemm_piece_k(&wave->machine, &shape);
    dev_gemm_slab_t slab = {.plan = dev_gemm_choose_path(&wave->machine, &shape, self->allow_bf16)};
    slab.plan.piece_k = shape.k;
    slab.plan.pieces = dev_divide_up(wave->batch.first.k, shape.k);

    int64_t slab_rows = dev_gemm_slab_rows(&wave->machine, &shape, &slab.plan);
    if (wave->permuted_room && slab_rows > wave->permuted_rows)
        slab_rows = dev_divide_up(rows, dev_divide_up(rows, wave->permuted_rows));
    const double tiles = self->tiles_a_work * dev_gemm_work(rows, shape.n, shape.k);
    for (slab.row = row; slab.row < row + rows && dev_checkpoint(); slab.row += slab_rows) {
        slab.rows = DEV_MIN(slab_rows, row + rows - slab.row);
        dev_gemm_cut(&wave->machine, &shape, slab.rows, tiles, &slab.plan);
        for (slab.entry = entry; slab.entry < entry + entries && dev_checkpoint();) {
            slab.entries = entry + entries - slab.entry;
            slab.entry += dev_gemm_wave_add(wave, &slab);
        }
    }
    return slab.plan.path;
}

static void set_total_work(dev_multiplier_t *self, double work)
{
    unsigned threads = dev_pool_threads(self->wave.pool);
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
    dev_gemm_wave_run(&self->wave);
    if (row < args->m) {
        dev_operand_t rest = op->out;
        rest.layout.shape[0] -= row;
        rest.data = (uint8_t *)rest.data + row * self->wave.batch.first.out_stride;
        dev_move_fill(self->wave.pool, 0, &rest);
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
    dev_gemm_path_id_t path = add_products(self, 0, args->batch, 0, self->wave.batch.first.m);
    dev_gemm_wave_run(&self->wave);
    return path;
}

/* Planning such a product would take longer than computing it. */
static bool is_tiny(const dev_matmul_args_t *args, const dev_gemm_t *gemm)
{
    return args->batch == 1 && !args->grouped && gemm->b.dtype == DEV_F32 &&
           DEV_MAX(DEV_MAX(gemm->m, gemm->n), gemm->k) <= TINY_SIDE;
}

/* Makes room for A in the order of an ordered B. False if the host lacks the memory. */
static bool prepare_permuting(dev_cpu_t *cpu, const dev_op_t *op)
{
    dev_gemm_wave_t *wave = &cpu->multiplier->wave;
    const dev_gemm_t *first = &wave->batch.first;
    wave->permuted_room = NULL;
    if (!first->b.quantization.ordered)
        return true;
    wave->permuted = dev_gemm_permuted_side(&first->a, first->k);
    const int64_t stride = wave->permuted.stride;
    wave->permuted_rows =
        DEV_MIN(dev_layout_rows(&op->out.layout), DEV_MAX(PERMUTED_BYTES / stride, 1));
    wave->permuted_room = dev_cpu_scratch(cpu, wave->permuted_rows * stride);
    return wave->permuted_room;
}

/* vdpbf16ps takes subnormals for zero. It met none if both operands' least magnitudes are normal
 * and their last bits multiply to a normal number, of which every sum is then a multiple. */
static bool bf16_may_have_flushed(const dev_gemm_batch_t *batch)
{
    uint32_t a_exponent = batch->least_a >> 23, b_exponent = batch->least_b >> 23;
    return a_exponent == 0 || b_exponent == 0 || a_exponent + b_exponent < 2 * (127 + 7) - 126;
}

/* ---- Ops ------------------------------------------------------------------------------------- */

typedef struct {
    _Atomic bool written;
    char text[63];
} name_t;

/* A static string such as "bf16_mxfp4_dot_avx512": the types' families, the path of the largest
 * product, and the kernel set. Any thread may call it. */
static const char *kernel_name(dev_dtype_t a, dev_dtype_t b, dev_gemm_path_id_t path, dev_isa_t isa)
{
    static const char *const paths[DEV_PATH_END] = {"blocked",         "dot",         "axpy",
                                                    "integer_blocked", "integer_dot", "direct"};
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
    dev_gemm_wave_t *wave = &cpu->multiplier->wave;
    dev_gemm_path_id_t path = DEV_PATH_BLOCKED;
    dev_isa_t isa = cpu->isa;
    atomic_store_explicit(&wave->exact_products, 0, memory_order_relaxed);
    if (args->m > 0 && args->n > 0 && (args->batch > 0 || args->grouped)) {
        dev_gemm_batch_describe(op, &wave->batch);
        const dev_gemm_t *first = &wave->batch.first;
        if (is_tiny(args, first)) {
            wave->machine.kernels->paths[DEV_PATH_DIRECT]->multiply(
                first, (dev_gemm_tile_t){0, 0, first->m, first->n}, wave->workspaces);
            return kernel_name(DEV_F32, DEV_F32, DEV_PATH_DIRECT, isa);
        }
        if (!args->grouped && dev_gemm_prefers_transpose(&wave->machine, first))
            dev_gemm_batch_transpose(&wave->batch);
        if (!prepare_permuting(cpu, op))
            return NULL;
        path = run_products(cpu->multiplier, op, true);
        if (bf16_may_have_flushed(&wave->batch)) {
            path = run_products(cpu->multiplier, op, false);
            isa = DEV_ISA_AVX512;
        }
    }
    return kernel_name(DEV_FAMILY(op->in[DEV_IN_A].layout.dtype),
                       DEV_FAMILY(op->in[DEV_IN_B].layout.dtype), path, isa);
}

const dev_cpu_row_t dev_cpu_matmul = {fits, run}, dev_cpu_grouped_matmul = {fits, run};

int64_t dev_cpu_exact_products(const dev_cpu_t *cpu)
{
    return cpu->multiplier->wave.exact_products;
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
    self->wave.pool = pool;
    self->wave.machine = (dev_gemm_machine_t){isa, kernel_sets[isa], block_words(), SHARED_WORDS,
                                              dev_pool_threads(pool)};
    self->mapping = mapping;
    self->mapping_bytes = bytes;
    self->wave.shared = (dev_word_t *)((char *)mapping + (slack ? -(uintptr_t)mapping % slack : 0));
    self->wave.workspaces = (dev_gemm_workspace_t *)(self->wave.shared + SHARED_WORDS);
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
