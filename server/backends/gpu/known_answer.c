#include "server/backends/gpu/known_answer.h"

#include "kernels/reference/host.h"
#include "kernels/reference/verify.h"

#define OPERANDS     (DEV_MAX_INPUTS + 1)
#define ENTRIES      2 /* of a batch, and groups */
#define MAX_TILE     8192
#define MAX_PRODUCTS 0x1p28
#define FEW_ROWS     8 /* a tile of so few spreads K over its threads, and so takes long steps */
#define DEEP_K       640

/* What an op varies in. */
enum { CODE, TYPE_A, TYPE_B, TYPE_OUT, PARAM_0, PARAM_1, TRAITS };

typedef struct {
    gpu_dispatcher_t *dispatcher;
    const gpu_kernel_t *kernel;
    gpu_status_slot_t ticket;
    dev_random_t random;
    uint32_t seen[TRAITS]; /* a bit for each value that has come up */
    unsigned cases;
} check_t;

/* ---- The ops ---- */

static int64_t within(dev_gpu_range_t range, int64_t wanted)
{
    return DEV_MAX(DEV_MAX(DEV_MIN(wanted, range.most), range.least), 1);
}

static dev_layout_t matrix(unsigned dtype, int64_t entries, bool transposed, int64_t rows,
                           int64_t columns)
{
    dev_layout_t layout = {dtype, entries ? 1 : 0, {entries}};
    layout.shape[layout.rank++] = transposed ? columns : rows;
    layout.shape[layout.rank++] = transposed ? rows : columns;
    return layout;
}

/* The first case fills a tile and starts another, from aligned rows and in several steps along K.
 * The others are small. */
static bool shape_matmul(const check_t *check, const unsigned *traits, dev_op_t *op)
{
    const dev_gpu_variant_t *variant = check->kernel->variant;
    bool whole = check->cases == 0, odd = check->cases % 2;
    int64_t m = within(variant->serves.m, whole ? DEV_MAX(variant->tile_rows, 1) : 19);
    int64_t n = within(variant->serves.n, whole ? variant->tile_columns + 32 : 21);
    bool deep = whole && variant->code && m <= FEW_ROWS;
    int64_t k = within(variant->serves.k, deep ? DEEP_K : odd ? 70 : 128);
    if (!variant->code && whole) /* BLAS, whose tiles are unknown */
        m = n = 64;
    if ((double)m * (double)n * (double)k > MAX_PRODUCTS)
        return false;

    bool grouped = op->code == DEV_OP_GROUPED_MATMUL;
    int64_t batch = !grouped && check->cases == 1 ? ENTRIES : 0;
    m *= grouped ? ENTRIES : 1;
    op->in[DEV_IN_A].layout = matrix(traits[TYPE_A], batch, traits[PARAM_0], m, k);
    op->in[DEV_IN_B].layout =
        matrix(traits[TYPE_B], grouped ? ENTRIES : batch, traits[PARAM_1], k, n);
    op->out.layout = matrix(traits[TYPE_OUT], batch, false, m, n);
    if (odd)
        op->in[DEV_IN_BIAS].layout = (dev_layout_t){traits[TYPE_OUT], 1, {n}};
    if (grouped)
        op->in[DEV_IN_COUNTS].layout = (dev_layout_t){odd ? DEV_INT32 : DEV_INT64, 1, {ENTRIES}};
    return true;
}

static void shape_rows(const check_t *check, const unsigned *traits, dev_op_t *op)
{
    const int64_t rows = 3, terms = 2;
    int64_t tile = DEV_MIN(check->kernel->variant->tile_columns, MAX_TILE);
    int64_t columns = check->cases ? 70 : tile + 64;
    bool gated = op->code == DEV_OP_ACTIVATE && traits[PARAM_1] != DEV_GATE_NONE;
    op->out.layout = matrix(traits[TYPE_OUT], 0, false, rows, columns);
    if (op->code == DEV_OP_FILL)
        op->params[0].real = 3;
    else
        op->in[DEV_IN_SOURCE].layout = matrix(traits[TYPE_A], 0, false, rows, columns << gated);
    if (op->code == DEV_OP_GATHER_ROWS)
        op->in[DEV_IN_INDICES].layout = (dev_layout_t){traits[TYPE_B], 1, {rows}};
    if (op->code == DEV_OP_SUM_ROWS) {
        op->in[DEV_IN_INDICES].layout = matrix(traits[TYPE_B], 0, false, rows, terms);
        op->in[DEV_IN_WEIGHTS].layout = matrix(traits[TYPE_A], 0, false, rows, terms);
    }
}

/* False unless the traits make an op that the kernel serves. */
static bool make_op(const check_t *check, const unsigned *traits, dev_op_t *out_op)
{
    dev_error_t ignored;
    *out_op = (dev_op_t){traits[CODE], .params = {{traits[PARAM_0]}, {traits[PARAM_1]}}};
    if (!dev_op_def(out_op->code)->is_matmul)
        shape_rows(check, traits, out_op);
    else if (!dev_matmul_defined(traits[TYPE_A], traits[TYPE_B]) ||
             !shape_matmul(check, traits, out_op))
        return false;
    return dev_op_check(out_op, &ignored) == DEV_OK &&
           dev_gpu_filter_matches(&check->kernel->variant->serves, out_op);
}

/* The values that each trait of an op can take for this kernel, a bit for each. */
static void allowed_values(const dev_gpu_filter_t *serves, dev_opcode_t code, uint32_t *out_values)
{
    const dev_op_def_t *info = dev_op_def(code);
    const uint32_t types = (1U << DEV_DTYPE_END) - 2, only_zero = 1, flag = 3;
    bool has_params = info->param_count > 1, activate = code == DEV_OP_ACTIVATE;
    out_values[CODE] = serves->ops & DEV_OP_BIT(code) ? 1U << code : 0;
    out_values[TYPE_A] = info->operand_count > 1 ? (uint32_t)serves->a & types : only_zero;
    out_values[TYPE_B] = info->operand_count > 2 ? (uint32_t)serves->b & types : only_zero;
    out_values[TYPE_OUT] = (uint32_t)serves->out & types;
    out_values[PARAM_0] = activate ? (2U << DEV_SWIGLU_CLAMPED) - 1 : has_params ? flag : only_zero;
    out_values[PARAM_1] = activate     ? (2U << DEV_GATE_INTERLEAVED) - 1
                          : has_params ? flag
                                       : only_zero;
}

/* ---- One case ---- */

static dev_operand_t *operand_at(dev_op_t *op, int place)
{
    return place < DEV_MAX_INPUTS ? &op->in[place] : &op->out;
}

/* Where the op has counts or indices; -1 if it has none. */
static int place_of_numbers(const dev_op_t *op)
{
    if (op->code == DEV_OP_GROUPED_MATMUL)
        return DEV_IN_COUNTS;
    return op->code == DEV_OP_GATHER_ROWS || op->code == DEV_OP_SUM_ROWS ? DEV_IN_INDICES : -1;
}

/* Of the first stored row, or else the first stored column. */
static void rescale_first(const dev_operand_t *operand, bool row, double factor)
{
    const dev_layout_t *layout = &operand->layout;
    for (int64_t i = 0; i < (row ? dev_layout_columns(layout) : dev_layout_rows(layout)); i++)
        dev_operand_set(operand, row ? 0 : i, row ? i : 0,
                        dev_operand_get(operand, row ? 0 : i, row ? i : 0) * factor);
}

/* Some matrix cores take subnormals for zero. Those of f16 start at 6e-5, where real values lie.
 * Those of the wider types matter only beside a large factor, and are given to BLAS alone: the
 * bundles' kernels would take their slow path, and leave their usual one unchecked. */
static void plant_subnormals(const check_t *check, const dev_op_t *host)
{
    const dev_operand_t *a = &host->in[DEV_IN_A];
    if (a->layout.dtype == DEV_F16) {
        rescale_first(a, true, 0x1p-16);
    } else if (!check->kernel->variant->code) {
        rescale_first(a, !host->args.matmul.transpose_a, 0x1p-128);
        rescale_first(&host->in[DEV_IN_B], host->args.matmul.transpose_b, 0x1p64);
    }
}

static dev_status_t fill_host(check_t *check, dev_op_t *host, dev_error_t *err)
{
    for (int place = 0; place < OPERANDS; place++) {
        dev_operand_t *operand = operand_at(host, place);
        dev_layout_t layout = operand->layout;
        if (!layout.dtype)
            continue;
        DEV_TRY(dev_operand_alloc(&layout, operand, err));
        dev_operand_randomize(operand, &check->random); /* the output too: it must be overwritten */
        if (place != place_of_numbers(host))
            continue;
        int64_t rows = host->in[0].layout.shape[0], columns = dev_layout_columns(&layout);
        for (int64_t i = 0; i < dev_layout_elements(&layout); i++)
            dev_operand_set(operand, i / columns, i % columns,
                            (double)(place == DEV_IN_COUNTS
                                         ? rows / (i + 2)
                                         : dev_random_below(&check->random, rows)));
    }
    plant_subnormals(check, host);
    return DEV_OK;
}

static dev_status_t send_part(gpu_memory_t *memory, void **address, const void *host, size_t size,
                              dev_error_t *err)
{
    if (size && !*address)
        DEV_TRY(gpu_memory_alloc(memory, size, address, err));
    return gpu_memory_upload(memory, *address, host, size, err);
}

/* Leaves the device's result in host->out. */
static dev_status_t run(check_t *check, dev_op_t *host, dev_op_t *device, dev_error_t *err)
{
    gpu_memory_t *memory = check->dispatcher->memory;
    const gpu_runtime_t *runtime = check->dispatcher->runtime;
    for (int place = 0; place < OPERANDS; place++) {
        dev_operand_t *from = operand_at(host, place), *to = operand_at(device, place);
        if (!from->layout.dtype)
            continue;
        DEV_TRY(send_part(memory, &to->data, from->data, dev_layout_data_bytes(&to->layout), err));
        DEV_TRY(
            send_part(memory, &to->scales, from->scales, dev_layout_scale_bytes(&to->layout), err));
    }
    DEV_TRY(gpu_memory_prepare(memory, device, err));
    dev_status_t status = gpu_launch(check->dispatcher, check->kernel, device, &check->ticket, err);
    if (status != DEV_ERR_DEVICE_LOST) /* even a refused op may have queued a part of itself */
        DEV_TRY(
            gpu_require(runtime, runtime->call.stream_wait(runtime->compute), "run a kernel", err));
    DEV_TRY(status);
    const dev_operand_t *out = &device->out;
    DEV_TRY(gpu_memory_download(memory, host->out.data, out->data,
                                dev_layout_data_bytes(&out->layout), err));
    return gpu_memory_download(memory, host->out.scales, out->scales,
                               dev_layout_scale_bytes(&out->layout), err);
}

static dev_status_t judge(check_t *check, dev_op_t *host, dev_op_t *device, dev_error_t *err)
{
    const char *name = dev_op_def(host->code)->name;
    dev_verdict_t verdict;
    DEV_TRY(fill_host(check, host, err));
    DEV_TRY(run(check, host, device, err));
    DEV_TRY(gpu_status_slot_check(&check->ticket, device, err));
    DEV_TRY(dev_verify(host, &verdict, err));
    if (!verdict.passed)
        return dev_fail(err, DEV_ERR_UNSUPPORTED, "wrong result of %s into %s: %s", name,
                        dev_layout_text(&host->out.layout).text, verdict.text.text);

    int place = place_of_numbers(host);
    if (place < 0 || check->seen[CODE] >> host->code & 1)
        return DEV_OK;
    dev_operand_set(&host->in[place], 0, 1, -1);
    DEV_TRY(run(check, host, device, err));
    if (gpu_status_slot_check(&check->ticket, device, err) != DEV_ERR_RANGE)
        return dev_fail(err, DEV_ERR_UNSUPPORTED, "%s does not report a -1 in its %s", name,
                        dev_op_def(host->code)->operands[1 + place].name);
    return DEV_OK;
}

static dev_status_t try_traits(check_t *check, const unsigned *traits, dev_error_t *err)
{
    dev_op_t host;
    if (!make_op(check, traits, &host))
        return DEV_OK;
    dev_op_t device = host;
    dev_status_t status = judge(check, &host, &device, err);
    for (int place = 0; place < OPERANDS; place++) {
        dev_operand_free(operand_at(&host, place));
        gpu_memory_free(check->dispatcher->memory, operand_at(&device, place)->data);
        gpu_memory_free(check->dispatcher->memory, operand_at(&device, place)->scales);
    }
    for (int trait = 0; trait < TRAITS; trait++)
        check->seen[trait] |= 1U << traits[trait];
    check->cases++;
    return status;
}

/* ---- All the cases ---- */

/* Steps like an odometer through every combination. False after the last. */
static bool advance(const uint32_t *allowed, unsigned *traits)
{
    for (int trait = TRAITS - 1; trait >= 0; trait--) {
        uint32_t higher = allowed[trait] & ~((2U << traits[trait]) - 1);
        traits[trait] = (unsigned)__builtin_ctz(higher ? higher : allowed[trait]);
        if (higher)
            return true;
    }
    return false;
}

static dev_status_t try_op(check_t *check, dev_opcode_t code, dev_error_t *err)
{
    uint32_t allowed[TRAITS];
    unsigned traits[TRAITS];
    allowed_values(&check->kernel->variant->serves, code, allowed);
    for (int trait = 0; trait < TRAITS; trait++) {
        if (!allowed[trait])
            return DEV_OK;
        traits[trait] = (unsigned)__builtin_ctz(allowed[trait]);
    }
    do {
        bool is_new = false;
        for (int trait = 0; trait < TRAITS; trait++)
            is_new |= !(check->seen[trait] >> traits[trait] & 1);
        if (is_new)
            DEV_TRY(try_traits(check, traits, err));
        if (check->cases == 1) /* so that even a kernel for one op meets ragged tiles */
            DEV_TRY(try_traits(check, traits, err));
    } while (advance(allowed, traits));
    return DEV_OK;
}

dev_status_t gpu_known_answer_check(gpu_dispatcher_t *dispatcher, const gpu_kernel_t *kernel,
                                    dev_gpu_status_t *status, dev_error_t *err)
{
    check_t check = {dispatcher, kernel, .ticket.status = status};
    DEV_FOR_EACH_OP (def)
        DEV_TRY(try_op(&check, def->code, err));
    if (check.cases == 0)
        return dev_fail(err, DEV_ERR_UNSUPPORTED, "it serves no op that is small enough to check");
    return DEV_OK;
}
