#include "server/backends/ascend/operators.h"

#include <math.h>
#include <stdio.h>

#define FORMAT_ND     2
#define MAX_ARGUMENTS 8 /* descriptors of one kind */

/* ---- One call -------------------------------------------------------------------------------- */

/* It owns the descriptors that its arguments make. */
typedef struct {
    npu_t *npu;
    acl_operator_t number;
    uint64_t workspace_bytes;
    acl_executor_t executor;

    acl_tensor_t tensors[MAX_ARGUMENTS];
    acl_list_t lists[MAX_ARGUMENTS];
    acl_scalar_t scalars[MAX_ARGUMENTS];
    acl_integers_t axes;
    int tensor_count, list_count, scalar_count;
} call_t;

/* The arguments may use `call`. */
#define RUN(device, name, ...)                                                                     \
    do {                                                                                           \
        call_t *call = &(call_t){.npu = (device), .number = ACLNN_##name};                         \
        if (may_begin(call))                                                                       \
            finish(call, acl.plan.name(__VA_ARGS__, &call->workspace_bytes, &call->executor));     \
    } while (0)

static bool may_begin(const call_t *call)
{
    npu_t *npu = call->npu;
    if (!npu_failed(npu) && !acl.launch[call->number])
        dev_error_set(&npu->error, DEV_ERR_UNSUPPORTED,
                      "it needs %s, which this node lacks: install a newer %s",
                      acl_operator_name(call->number), acl.package);
    return !npu_failed(npu);
}

/* An operator would take a descriptor that could not be made for an absent argument. */
static bool was_made(const call_t *call, const void *descriptor)
{
    if (!descriptor)
        dev_error_set(&call->npu->error, DEV_ERR_NO_MEMORY, "cannot describe an argument of %s",
                      acl_operator_name(call->number));
    return descriptor != NULL;
}

/* The pointer must be aligned, so the rest of the address goes as an offset into a flat storage. */
static acl_tensor_t tensor(call_t *call, array_t array)
{
    if (array.shape.rank == 0)
        return NULL;
    uintptr_t excess = array.address % ACL_ALIGNMENT;
    int64_t offset = (int64_t)excess * 8 / acl_type_bits(array.type);
    shape_t stored = SHAPE(offset + array_extent(array));
    if (offset == 0 && array_is_dense(array))
        stored = array.shape;
    acl_tensor_t made = acl.aclCreateTensor(
        array.shape.dims, (uint64_t)array.shape.rank, array.type, array.strides, offset, FORMAT_ND,
        stored.dims, (uint64_t)stored.rank, (void *)(array.address - excess));
    if (was_made(call, made))
        call->tensors[call->tensor_count++] = made;
    return made;
}

static acl_list_t list(call_t *call, array_t array)
{
    acl_tensor_t member = tensor(call, array);
    acl_list_t made = member ? acl.aclCreateTensorList(&member, 1) : NULL;
    if (member && was_made(call, made)) {
        call->tensor_count--; /* the list owns it */
        call->lists[call->list_count++] = made;
    }
    return made;
}

static acl_scalar_t scalar_at(call_t *call, void *value, acl_type_t type)
{
    acl_scalar_t made = acl.aclCreateScalar(value, type);
    if (was_made(call, made))
        call->scalars[call->scalar_count++] = made;
    return made;
}

static acl_scalar_t scalar(call_t *call, double value, acl_type_t type)
{
    if (type == ACL_F32)
        return scalar_at(call, &(float){(float)value}, type);
    return scalar_at(call, &(int64_t){(int64_t)value}, type); /* the low bytes come first */
}

static acl_integers_t axes(call_t *call, int64_t axis)
{
    call->axes = acl.aclCreateIntArray(&axis, 1);
    was_made(call, call->axes);
    return call->axes;
}

static void launch(const call_t *call)
{
    npu_t *npu = call->npu;
    size_t mark = scratch_mark(npu);
    array_t workspace = NO_ARRAY;
    if (call->workspace_bytes)
        workspace = scratch_array(npu, ACL_U8, SHAPE((int64_t)call->workspace_bytes));
    if (!npu_failed(npu)) {
        int result = acl.launch[call->number](array_pointer(workspace), call->workspace_bytes,
                                              call->executor, npu->runtime.compute);
        acl_check(acl_operator_name(call->number), result, DEV_ERR_SYSTEM, &npu->error);
    } else if (acl.aclSetAclOpExecutorRepeatable(call->executor) == 0) {
        acl.aclDestroyAclOpExecutor(call->executor); /* no other kind may be destroyed */
    }
    scratch_release(npu, mark);
}

static void finish(call_t *call, int planned)
{
    if (planned == 0) {
        launch(call);
    } else if (!npu_failed(call->npu)) {
        char name[64];
        snprintf(name, sizeof name, "%sGetWorkspaceSize", acl_operator_name(call->number));
        acl_check(name, planned, DEV_ERR_UNSUPPORTED, &call->npu->error);
    }
    while (call->tensor_count)
        acl.aclDestroyTensor(call->tensors[--call->tensor_count]);
    while (call->list_count)
        acl.aclDestroyTensorList(call->lists[--call->list_count]);
    while (call->scalar_count)
        acl.aclDestroyScalar(call->scalars[--call->scalar_count]);
    if (call->axes)
        acl.aclDestroyIntArray(call->axes);
}

/* ---- Moving data ----------------------------------------------------------------------------- */

static array_t like(npu_t *npu, array_t array)
{
    return scratch_array(npu, array.type, array.shape);
}

void nn_zero(npu_t *npu, array_t dense)
{
    size_t bytes = array_bytes(dense);
    if (bytes && !npu_failed(npu))
        gpu_require(&npu->runtime,
                    npu->runtime.call.zero(array_pointer(dense), bytes, npu->runtime.compute),
                    "zero memory", &npu->error);
}

void nn_fill_bits(npu_t *npu, int64_t bits, array_t integers)
{
    RUN(npu, InplaceFillScalar, tensor(call, integers), scalar_at(call, &bits, integers.type));
}

array_t nn_constant(npu_t *npu, float value)
{
    array_t out = scratch_array(npu, ACL_F32, SHAPE(1));
    RUN(npu, InplaceFillScalar, tensor(call, out), scalar(call, value, ACL_F32));
    return out;
}

void nn_store(npu_t *npu, array_t in, array_t out)
{
    if (array_elements(out) == 0)
        return;
    if (in.type == out.type)
        RUN(npu, InplaceCopy, tensor(call, out), tensor(call, in));
    else
        RUN(npu, Cast, tensor(call, in), out.type, tensor(call, out));
}

array_t nn_cast(npu_t *npu, array_t in, acl_type_t type)
{
    if (in.type == type && array_is_dense(in))
        return array_reshape(in, in.shape);
    array_t out = scratch_array(npu, type, in.shape);
    nn_store(npu, in, out);
    return out;
}

array_t nn_aligned(npu_t *npu, array_t in)
{
    if (array_is_aligned(in))
        return in;
    array_t bytes = array_dense(in.address, ACL_U8, SHAPE((int64_t)array_bytes(in)));
    array_t copy = like(npu, bytes);
    nn_store(npu, bytes, copy);
    in.address = copy.address;
    return in;
}

void nn_select(npu_t *npu, array_t rows, array_t indices, array_t out)
{
    if (array_elements(out))
        RUN(npu, IndexSelect, tensor(call, rows), 0, tensor(call, indices), tensor(call, out));
}

/* ---- Arithmetic ------------------------------------------------------------------------------ */

void nn_add_into(npu_t *npu, array_t a, double b_factor, array_t b, array_t out)
{
    RUN(npu, Add, tensor(call, a), tensor(call, b), scalar(call, b_factor, a.type),
        tensor(call, out));
}

void nn_multiply_into(npu_t *npu, array_t a, array_t b, array_t out)
{
    RUN(npu, Mul, tensor(call, a), tensor(call, b), tensor(call, out));
}

array_t nn_add(npu_t *npu, array_t a, double b_factor, array_t b)
{
    array_t out = like(npu, a);
    nn_add_into(npu, a, b_factor, b, out);
    return out;
}

array_t nn_multiply(npu_t *npu, array_t a, array_t b)
{
    array_t out = like(npu, a);
    nn_multiply_into(npu, a, b, out);
    return out;
}

array_t nn_divide(npu_t *npu, array_t a, array_t b)
{
    array_t out = like(npu, a);
    RUN(npu, Div, tensor(call, a), tensor(call, b), tensor(call, out));
    return out;
}

array_t nn_or(npu_t *npu, array_t a, array_t b)
{
    array_t out = like(npu, a);
    RUN(npu, BitwiseOrTensor, tensor(call, a), tensor(call, b), tensor(call, out));
    return out;
}

array_t nn_plus(npu_t *npu, array_t in, double term)
{
    array_t out = like(npu, in);
    RUN(npu, Adds, tensor(call, in), scalar(call, term, in.type), scalar(call, 1, in.type),
        tensor(call, out));
    return out;
}

array_t nn_times(npu_t *npu, array_t in, double factor)
{
    array_t out = like(npu, in);
    RUN(npu, Muls, tensor(call, in), scalar(call, factor, in.type), tensor(call, out));
    return out;
}

array_t nn_clamp(npu_t *npu, array_t in, double least, double most)
{
    array_t out = like(npu, in);
    RUN(npu, Clamp, tensor(call, in), isinf(least) ? NULL : scalar(call, least, in.type),
        scalar(call, most, in.type), tensor(call, out));
    return out;
}

array_t nn_and(npu_t *npu, array_t in, int32_t mask)
{
    array_t out = like(npu, in);
    RUN(npu, BitwiseAndScalar, tensor(call, in), scalar(call, mask, in.type), tensor(call, out));
    return out;
}

/* A 910B runs aclnnRightShift on its scalar cores. These steps are exact, and are vector work. */
array_t nn_shift_right(npu_t *npu, array_t in, int bits)
{
    array_t kept = nn_cast(npu, nn_and(npu, in, -(1 << bits)), ACL_F32);
    return nn_cast(npu, nn_times(npu, kept, ldexp(1, -bits)), in.type);
}

void nn_activate(npu_t *npu, dev_activation_t function, array_t in, array_t out)
{
    if (function == DEV_RELU)
        RUN(npu, Relu, tensor(call, in), tensor(call, out));
    else if (function == DEV_SILU)
        RUN(npu, Silu, tensor(call, in), tensor(call, out));
    else if (function == DEV_SWIGLU_CLAMPED)
        RUN(npu, Sigmoid, tensor(call, in), tensor(call, out));
    else
        RUN(npu, GeluV2, tensor(call, in), function == DEV_GELU_TANH, tensor(call, out));
}

array_t nn_largest(npu_t *npu, array_t in, int axis)
{
    array_t out = like(npu, array_slice(in, axis, 0, 1));
    RUN(npu, Amax, tensor(call, in), axes(call, axis), true, tensor(call, out));
    return out;
}

array_t nn_sum(npu_t *npu, array_t in, int axis)
{
    array_t out = like(npu, array_slice(in, axis, 0, 1));
    RUN(npu, ReduceSum, tensor(call, in), axes(call, axis), true, in.type, tensor(call, out));
    return out;
}

/* ---- MX -------------------------------------------------------------------------------------- */

void nn_quantize_mx(npu_t *npu, array_t in, array_t elements, array_t scales)
{
    enum { LAST_AXIS = -1, FLOOR_RULE = 0 };
    char to_nearest_even[] = "rint";
    RUN(npu, DynamicMxQuant, tensor(call, in), LAST_AXIS, to_nearest_even, elements.type,
        DEV_MX_BLOCK, FLOOR_RULE, tensor(call, elements), tensor(call, scales));
}

void nn_dequantize_mx(npu_t *npu, array_t elements, array_t scales, array_t out)
{
    RUN(npu, AntiMxQuant, tensor(call, elements), tensor(call, scales), -1, out.type,
        tensor(call, out));
}

/* ---- Matmul ---------------------------------------------------------------------------------- */

/* Most of the operators take b as [..., K, N], and read a transposition from its strides. */
static array_t k_first(array_t b)
{
    return array_transpose(b, b.shape.rank - 2);
}

void nn_matmul(npu_t *npu, const product_t *product)
{
    enum { KEEP_PRECISION = 0 };
    RUN(npu, Matmul, tensor(call, product->a), tensor(call, k_first(product->b)),
        tensor(call, product->out), KEEP_PRECISION);
}

/* This one has flags instead, and is given each matrix as it is stored. */
static array_t as_stored(array_t matrix)
{
    return array_reshape(matrix, (array_is_dense(matrix) ? matrix : k_first(matrix)).shape);
}

void nn_quant_matmul(npu_t *npu, const product_t *product)
{
    /* The rows of a, the rows of b and the elements along K that share a scale, in 16 bits each. */
    int64_t mx_block = INT64_C(1) << 32 | INT64_C(1) << 16 | DEV_MX_BLOCK;
    RUN(npu, QuantMatmulV5, tensor(call, as_stored(product->a)),
        tensor(call, as_stored(product->b)), tensor(call, product->a_scales),
        tensor(call, product->b_scales), NULL, NULL, NULL, NULL, tensor(call, product->bias),
        !array_is_dense(product->a), array_is_dense(product->b),
        product->b_scales.type == ACL_E8M0 ? mx_block : 0, tensor(call, product->out));
}

void nn_weight_quant_matmul(npu_t *npu, const product_t *product)
{
    bool mx = product->b_scales.type == ACL_E8M0;
    RUN(npu, WeightQuantBatchMatmulV2, tensor(call, product->a), tensor(call, k_first(product->b)),
        tensor(call, mx ? k_first(product->b_scales) : product->b_scales), NULL, NULL, NULL,
        tensor(call, product->bias), mx ? DEV_MX_BLOCK : 0, tensor(call, product->out));
}

void nn_grouped_matmul(npu_t *npu, const product_t *product, array_t counts)
{
    enum { ONE_OUTPUT = 3, GROUPS_ALONG_M = 0, SIZES = 1, NO_ACTIVATION = 0 };
    RUN(npu, GroupedMatmulV5, list(call, product->a), list(call, k_first(product->b)),
        list(call, product->bias), list(call, array_transpose(product->b_scales, 1)), NULL, NULL,
        NULL, list(call, product->a_scales), tensor(call, counts), NULL, NULL, NULL, ONE_OUTPUT,
        GROUPS_ALONG_M, SIZES, NO_ACTIVATION, NULL, list(call, product->out), NULL, NULL);
}
