#include "server/worker/exec/jobs.h"

#include <string.h>

bool jobs_idle(const jobs_t *jobs)
{
    return jobs->count == 0;
}

static job_t *next_slot(jobs_t *jobs)
{
    return &jobs->ring[(jobs->first + jobs->count) % BACKEND_MAX_JOBS];
}

void jobs_open_round(jobs_t *jobs, int64_t now_ns)
{
    jobs->round_ns = now_ns;
    jobs->held = false;
}

void jobs_hold(jobs_t *jobs)
{
    jobs->held = true;
}

bool jobs_held(const jobs_t *jobs)
{
    return jobs->held;
}

job_t *jobs_next(jobs_t *jobs)
{
    jobs->held |= jobs->count == BACKEND_MAX_JOBS ||
                  (jobs->ops >= 2 && jobs->work >= jobs->device->handle->info.work_per_ms);
    return jobs->held ? NULL : next_slot(jobs);
}

dev_op_t *jobs_next_op(jobs_t *jobs)
{
    job_t *job = jobs_next(jobs);
    return job ? &job->on_device.op : NULL;
}

/* Tells the watchdog, and whoever reports a crash, what the device is at. A round is short, so the
 * time of its start saves a reading of the clock for each op. */
static void announce_oldest(jobs_t *jobs)
{
    status_page_t *page = jobs->device->page;
    const job_t *job = &jobs->ring[jobs->first];
    uint64_t code = jobs->count && job->kind == JOB_OP ? job->on_device.op.code : 0;
    atomic_store_explicit(&page->running_op, code, memory_order_relaxed);
    atomic_store_explicit(&page->busy_since_ns, jobs->round_ns, memory_order_relaxed);
}

static void enqueue(jobs_t *jobs, job_t *job, session_t *session, uint64_t id)
{
    job->session = session;
    job->id = id;
    if (session)
        session->jobs++;
    if (jobs->count++ == 0)
        announce_oldest(jobs);
}

static void *address_of(const storage_t *storage, dev_span_t span)
{
    return span.size ? storage->address + span.offset : NULL;
}

static dev_operand_t scales_of(const dev_operand_t *operand)
{
    dev_layout_t column = {DEV_F32, 2, {dev_layout_rows(&operand->layout), 1}};
    return (dev_operand_t){.layout = column, .data = operand->scales};
}

/* A qint8 row of no elements still has a scale. Back ends are spared that shape: quantize becomes a
 * fill of the scales with zeros, and a copy or a gather moves the scales alone. */
static void narrow_to_scales(dev_op_t *op)
{
    op->out = scales_of(&op->out);
    if (op->code == DEV_OP_QUANTIZE)
        *op = (dev_op_t){.code = DEV_OP_FILL, .out = op->out};
    else
        op->in[DEV_IN_SOURCE] = scales_of(&op->in[DEV_IN_SOURCE]);
}

static void take_region(const region_t *region, dev_operand_t *operand)
{
    storage_retain(region->storage)->jobs++;
    operand->data = address_of(region->storage, region->spans[DEV_SPAN_DATA]);
    operand->scales = address_of(region->storage, region->spans[DEV_SPAN_SCALES]);
}

void jobs_start(jobs_t *jobs, job_t *job, session_t *session)
{
    dev_op_t *op = &job->on_device.op;
    for (int i = 0; i < DEV_MAX_INPUTS; i++)
        if (job->regions[i].storage)
            take_region(&job->regions[i], &op->in[i]);
    take_region(&job->regions[JOB_OUT], &op->out);
    job->regions[JOB_OUT].storage->writers++;
    if (!op->out.data && op->out.scales)
        narrow_to_scales(op);
    job->kind = op->out.data ? JOB_OP : JOB_EMPTY_OP;
    job->on_device.error.status = DEV_OK;
    job->on_device.device_ns = 0;
    job->on_device.kernel = "none";
    kernels_choose(jobs->device, session ? &session->kernel_choice : &jobs->own_choice,
                   &job->on_device);
    jobs->work += job->on_device.work;
    jobs->ops++;
    enqueue(jobs, job, session, session ? session->command_number : 0);
    if (job->kind == JOB_OP)
        jobs->device->backend->submit(jobs->device->handle, &job->on_device);
    jobs_retire(jobs);
}

void jobs_start_op(jobs_t *jobs, session_t *session, tensor_t *const tensors[JOB_TENSORS])
{
    job_t *job = next_slot(jobs);
    for (int i = 0; i < JOB_TENSORS; i++) {
        job->regions[i].storage = tensors[i] ? tensors[i]->storage : NULL;
        if (tensors[i])
            memcpy(job->regions[i].spans, tensors[i]->view.spans, sizeof job->regions[i].spans);
    }
    job->graph_op = 0;
    job->on_device.work = dev_op_work(&job->on_device.op);
    jobs_start(jobs, job, session);
}

static void read_clock(session_t *session, uint64_t id)
{
    const char *kernel = session->kernel;
    dev_reply_t reply = {id,
                         DEV_OK,
                         (uint64_t)session->clock_ns,
                         kernel,
                         kernel ? strnlen(kernel, MAX_KERNEL_NAME) : 0,
                         false};
    dev_reply_pack(&reply, &session->replies);
    session->clock_ns = 0;
    session->kernel = NULL;
}

bool jobs_start_clock(jobs_t *jobs, session_t *session, uint64_t id)
{
    if (session->jobs == 0) {
        read_clock(session, id);
        return true;
    }
    if (jobs->count == BACKEND_MAX_JOBS)
        return false;
    job_t *job = next_slot(jobs);
    job->kind = JOB_CLOCK;
    session->clocks++;
    enqueue(jobs, job, session, id);
    return true;
}

/* An input's fault comes before the op's own, which the spoiled input may have caused. */
static fault_t *fault_of(const job_t *job)
{
    for (int i = 0; i < DEV_MAX_INPUTS; i++) {
        const storage_t *storage = job->regions[i].storage;
        fault_t *fault = storage && storage->marks.count
                             ? marks_find(&storage->marks, job->regions[i].spans)
                             : NULL;
        if (fault)
            return fault_retain(fault);
    }
    const backend_job_t *done = &job->on_device;
    if (done->error.status == DEV_OK)
        return NULL;
    const char *name = dev_command_name(done->op.code);
    account_t *account = job->session ? job->session->account : NULL;
    if (!job->graph_op)
        return fault_create(account, job->id, name, &done->error);
    dev_error_t cause = done->error;
    dev_error_prefix(&cause, "op %zu, %s: ", job->graph_op, name);
    return fault_create(account, job->id, "graph_run", &cause);
}

static void credit(session_t *session, const backend_job_t *done)
{
    session->clock_ns += done->device_ns;
    account_serve(session->account, done->device_ns);
    session->kernel = done->kernel;
    ACCOUNT_COUNT(session->account, ops, 1);
    ACCOUNT_COUNT(session->account, device_ns, (uint64_t)done->device_ns);
}

static void settle_op(jobs_t *jobs, job_t *job)
{
    const backend_job_t *done = &job->on_device;
    session_t *session = job->session;
    device_outcome(jobs->device, done->error.status, &done->error);
    if (session)
        credit(session, done);

    fault_t *fault = fault_of(job);
    const region_t *out = &job->regions[JOB_OUT];
    if (fault || out->storage->marks.count) {
        storage_mark(out->storage, out->spans, fault);
        if (fault && session)
            unreported_add(&session->unreported, fault);
        fault_release(&fault);
    }
    out->storage->writers--;
    for (int i = 0; i < JOB_TENSORS; i++) {
        storage_t **storage = &job->regions[i].storage;
        if (*storage) {
            (*storage)->jobs--;
            storage_release(storage);
        }
    }
    jobs->work = --jobs->ops ? jobs->work - done->work : 0;
}

void jobs_retire(jobs_t *jobs)
{
    while (jobs->count) {
        job_t *job = &jobs->ring[jobs->first];
        if (job->kind == JOB_OP && !jobs->device->backend->poll(jobs->device->handle))
            break;
        if (job->kind == JOB_CLOCK) {
            read_clock(job->session, job->id);
            job->session->clocks--;
        } else {
            settle_op(jobs, job);
        }
        if (job->session)
            job->session->jobs--;
        jobs->retired++;
        /* An empty ring starts over, so that short ops keep to one slot in the cache. */
        jobs->first = --jobs->count ? (jobs->first + 1) % BACKEND_MAX_JOBS : 0;
        announce_oldest(jobs);
    }
}

uint64_t jobs_retired(const jobs_t *jobs)
{
    return jobs->retired;
}
