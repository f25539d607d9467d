#include "call.h"

#include "queue.h"

#include <inttypes.h>
#include <stdarg.h>
#include <stdio.h>
#include <string.h>

#define ALIGNMENT       32
#define SHAPE_TEXT_SIZE 192

/* ---- The first half -------------------------------------------------------------------------- */

sim_call_t sim_call(const char *name, void (*run)(const sim_call_t *call))
{
    SIM_LOCKED();
    sim_call_t call = {.name = name, .run = run, .device = sim_current};
    if (sim_need_context(name))
        call.error = ACLNN_RUNTIME_ERROR;
    return call;
}

bool sim_require(sim_call_t *call, bool holds, const char *format, ...)
{
    if (!holds && !call->error) {
        char text[512];
        va_list arguments;
        va_start(arguments, format);
        vsnprintf(text, sizeof text, format, arguments);
        va_end(arguments);
        call->error = sim_reject(ACLNN_BAD_ARGUMENT, call->name, "%s", text);
    }
    return !call->error;
}

void sim_require_950(sim_call_t *call)
{
    if (!sim_is_950() && !call->error)
        call->error = sim_reject(ACLNN_RUNTIME_ERROR, call->name, "%s lacks it", sim_soc());
}

static const char *list_text(char *text, const int64_t *values, int count)
{
    int length = 0;
    text[0] = '\0';
    for (int i = 0; i < count; i++)
        length += sprintf(text + length, "%s%" PRId64, i ? "," : "", values[i]);
    return text;
}

void sim_require_shape(sim_call_t *call, const sim_view_t *view, const int64_t *dims, int rank)
{
    char is[SHAPE_TEXT_SIZE], wanted[SHAPE_TEXT_SIZE];
    if (view->name && (view->rank != rank || memcmp(view->dims, dims, rank * sizeof *dims) != 0))
        sim_require(call, false, "the shape of %s is (%s), not (%s)", view->name,
                    list_text(is, view->dims, view->rank), list_text(wanted, dims, rank));
}

void sim_require_rank(sim_call_t *call, const sim_view_t *view, int least, int most)
{
    if (view->name)
        sim_require(call, view->rank >= least && view->rank <= most,
                    "the rank of %s is %d, outside %d to %d", view->name, view->rank, least, most);
}

void sim_require_type(sim_call_t *call, const sim_view_t *view, uint64_t types)
{
    if (!sim_is_950())
        types &= ~(SIM_MX | SIM_TYPE(E8M0));
    if (view->name)
        sim_require(call, sim_is(view->type, types), "%s cannot be %s here on %s", view->name,
                    sim_type_name(view->type), sim_soc());
}

void sim_require_dense(sim_call_t *call, const sim_view_t *view)
{
    char dims[SHAPE_TEXT_SIZE], strides[SHAPE_TEXT_SIZE];
    if (view->name && !sim_is_dense(*view))
        sim_require(call, false, "%s must be contiguous, but has shape (%s) and strides (%s)",
                    view->name, list_text(dims, view->dims, view->rank),
                    list_text(strides, view->strides, view->rank));
}

/* Notes the descriptor, which has to live until the second half. */
static const void *use(sim_call_t *call, sim_kind_t kind, const void *handle)
{
    call->descriptors[call->descriptor_count].kind = kind;
    call->descriptors[call->descriptor_count++].handle = handle;
    return sim_handle_get(call->name, kind, handle);
}

static bool require_present(sim_call_t *call, const char *name, const void *pointer)
{
    if (!pointer && !call->error)
        call->error = sim_reject(ACLNN_NULL_ARGUMENT, call->name, "%s is NULL", name);
    return pointer != NULL;
}

/* Two 4-bit elements share a byte, so every row has to start on one. */
static bool rows_are_whole_bytes(const sim_view_t *view)
{
    bool packed = false;
    for (int i = 0; i < view->rank; i++) {
        if (view->dims[i] == 1)
            continue;
        packed |= view->strides[i] == 1;
        if ((view->strides[i] == 1 ? view->dims[i] : view->strides[i]) % 2)
            return false;
    }
    return packed && view->offset % 2 == 0;
}

sim_view_t *sim_optional(sim_call_t *call, sim_role_t role, const char *name, acl_tensor_t *handle,
                         uint64_t types)
{
    sim_view_t *view = &call->views[role];
    view->type = SIM_NO_TYPE;
    if (!handle)
        return view;
    *view = *(const sim_view_t *)use(call, SIM_TENSOR, handle);
    view->name = name;
    if (view->format == ACL_FRACTAL_NZ)
        sim_unmodelled(call->name, "the format FRACTAL_NZ");
    sim_require(call, view->format == ACL_ND, "the format of %s is %d, not ND", name, view->format);
    sim_require_type(call, view, types);
    sim_require(call, sim_extent(view) <= view->storage,
                "%s reaches element %" PRId64 " of a storage of %" PRId64, name, sim_extent(view),
                view->storage);
    if (sim_type_bits(view->type) == 4)
        sim_require(call, rows_are_whole_bytes(view), "the packed axis of %s must be even", name);
    for (int i = 0; i < view->rank && role >= SIM_OUT; i++)
        sim_require(call, view->strides[i] || view->dims[i] < 2, "%s overlaps itself", name);
    return view;
}

sim_view_t *sim_tensor(sim_call_t *call, sim_role_t role, const char *name, acl_tensor_t *handle,
                       uint64_t types)
{
    require_present(call, name, handle);
    return sim_optional(call, role, name, handle, types);
}

sim_scalar_t sim_scalar(sim_call_t *call, const char *name, acl_scalar_t *handle)
{
    if (!require_present(call, name, handle))
        return (sim_scalar_t){.type = SIM_NO_TYPE};
    const sim_scalar_t *scalar = use(call, SIM_SCALAR, handle);
    sim_require(call, sim_is(scalar->type, SIM_PLAIN), "%s cannot be %s", name,
                sim_type_name(scalar->type));
    return *scalar;
}

sim_ints_t sim_ints(sim_call_t *call, const char *name, acl_ints_t *handle)
{
    if (!require_present(call, name, handle))
        return (sim_ints_t){0};
    return *(const sim_ints_t *)use(call, SIM_INTS, handle);
}

acl_tensor_t *sim_only(sim_call_t *call, acl_list_t *handle)
{
    return handle ? ((const sim_list_t *)use(call, SIM_LIST, handle))->only : NULL;
}

int sim_axis(sim_call_t *call, const sim_view_t *view, int64_t axis)
{
    if (!sim_require(call, axis >= -view->rank && axis < view->rank,
                     "there is no axis %" PRId64 " in rank %d", axis, view->rank))
        return 0;
    return (int)(axis < 0 ? axis + view->rank : axis);
}

int sim_plan(sim_call_t *call, uint64_t *out_bytes, acl_executor_t **out_executor)
{
    if (!require_present(call, "workspaceSize", out_bytes) ||
        !require_present(call, "executor", out_executor) || call->error)
        return call->error;
    /* Never 0, and growing with the problem, so that a caller's workspace has to grow too. */
    call->workspace_bytes = 512 * (1 + sim_count(&call->views[SIM_OUT]) / 256);
    *out_bytes = call->workspace_bytes;
    *out_executor = sim_handle_new(SIM_EXECUTOR, call, sizeof *call);
    return 0;
}

/* ---- The second half ------------------------------------------------------------------------- */

static void check_placed(const char *function, const char *what, uintptr_t address, size_t size)
{
    sim_check_on_device(function, what, (sim_range_t){.address = address, .size = size});
    if (address % ALIGNMENT)
        sim_misuse(function, "%s at %#zx is not aligned to %d bytes", what, address, ALIGNMENT);
}

/* Views with gaps may interleave without touching, so only dense ones are compared. */
static void check_apart(const sim_call_t *call, const sim_view_t *out, const sim_view_t *other)
{
    sim_range_t a = sim_range(out), b = sim_range(other);
    if (!sim_ranges_overlap(a, b) || !sim_is_dense(*out) || !sim_is_dense(*other))
        return;
    if (!call->in_place || a.address != b.address || a.size != b.size)
        sim_misuse(call->name, "%s overlaps %s", out->name, other->name);
}

static void check_memory(const sim_call_t *call, sim_range_t *out_ranges)
{
    sim_range_t workspace = {call->workspace, call->workspace_bytes, true};
    check_placed(call->name, "the workspace", workspace.address, workspace.size);
    out_ranges[SIM_ROLES] = workspace;
    for (int role = 0; role < SIM_ROLES; role++) {
        const sim_view_t *view = &call->views[role];
        out_ranges[role] = sim_range(view);
        out_ranges[role].written = role >= SIM_OUT;
        if (!out_ranges[role].size)
            continue;
        check_placed(call->name, view->name, view->data,
                     (view->storage * sim_type_bits(view->type) + 7) / 8);
        if (sim_ranges_overlap(out_ranges[role], workspace))
            sim_misuse(call->name, "the workspace overlaps %s", view->name);
        for (int other = 0; other < role && role >= SIM_OUT; other++)
            check_apart(call, view, &call->views[other]);
    }
}

static void run_call(void *argument)
{
    const sim_call_t *call = argument;
    sim_fill(call->workspace, 0xFF, call->workspace_bytes);
    if (sim_count(&call->views[SIM_OUT]))
        call->run(call);
}

int sim_launch(const char *name, void *workspace, uint64_t bytes, acl_executor_t *executor,
               acl_stream_t *on)
{
    SIM_LOCKED();
    if (!executor)
        return sim_reject(ACLNN_NULL_ARGUMENT, name, "executor is NULL");
    sim_call_t call = *(sim_call_t *)sim_handle_get(name, SIM_EXECUTOR, executor);
    if (strcmp(call.name, name) != 0)
        sim_misuse(name, "the executor was made for %s", call.name);
    if (!call.repeatable)
        sim_handle_destroy(name, SIM_EXECUTOR, executor);

    sim_stream_t *stream;
    if (sim_stream_get(name, on, &stream))
        return ACLNN_RUNTIME_ERROR;
    if (call.device != sim_current)
        sim_misuse(name, "the executor was made on device %d", call.device);
    for (int i = 0; i < call.descriptor_count; i++)
        sim_handle_get(name, call.descriptors[i].kind, call.descriptors[i].handle);
    if (bytes < call.workspace_bytes)
        sim_misuse(name, "the workspace has %" PRIu64 " bytes of the %" PRIu64 " asked for", bytes,
                   call.workspace_bytes);
    call.workspace = (uintptr_t)workspace;

    sim_work_t work = {
        .function = name, .run = run_call, .argument = &call, .argument_size = sizeof call};
    check_memory(&call, work.ranges);
    if (sim_injected(ACL_CORE_FAULT))
        work.failure = ACL_CORE_FAULT;
    else if (sim_injected(ACL_WAIT_TIMED_OUT))
        work.failure = ACL_WAIT_TIMED_OUT;
    sim_trace(name);
    return sim_enqueue(stream, &work) ? ACLNN_RUNTIME_ERROR : 0;
}
