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

dev_status_t job_fill(job_t *job, const device_t *device, const dev_op_def_t *def,
                      tensor_t *const *tensors, const dev_param_t *params, dev_error_t *err)
{
    const dev_view_t *views[DEV_MAX_OPERANDS];
    dev_op_t *op = &job->on_device.op;
    job_begin(job, def);
    for (unsigned i = 0; i < def->operand_count; i++) {
        views[i] = tensors[i] ? &tensors[i]->view : NULL;
        job->regions[i].storage = tensors[i] ? tensors[i]->storage : NULL;
        if (tensors[i])
            memcpy(job->regions[i].spans, views[i]->spans, sizeof views[i]->spans);
    }
    DEV_TRY(dev_views_make_op(def, views, params, op, err));
    job->graph_op = 0;
    job->on_device.work = dev_op_work(op);
    return device->backend->fits(device->handle, op, err);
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

/* The first fault on anything that the op reads. */
static fault_t *input_fault(const job_t *job)
{
    for (unsigned i = 0; i < job->def->operand_count; i++) {
        const region_t *region = &job->regions[i];
        if (!region->storage || !region->storage->marks.count ||
            job->def->operands[i].role == DEV_ROLE_WRITTEN)
            continue;
        fault_t *fault =
            storage_fault(region->storage, &job->on_device.op.operands[i], region->spans);
        if (fault)
            return fault;
    }
    return NULL;
}

/* Holds the storages and gives the op its addresses. Returns whether it has a byte to write. */
static bool take_regions(job_t *job)
{
    dev_operand_t *operands = job->on_device.op.operands;
    const size_t count = job->def->operand_count;
    job->regions[0].storage->writers++;
    for (size_t i = 0; i < count; i++) {
        const region_t *region = &job->regions[i];
        if (!region->storage)
            continue;
        storage_retain(region->storage)->jobs++;
        operands[i].data = address_of(region->storage, region->spans[DEV_SPAN_DATA]);
        operands[i].scales = address_of(region->storage, region->spans[DEV_SPAN_SCALES]);
    }
    bool writes = operands[0].data || operands[0].scales;
    for (size_t i = job->inputs_end; i < count; i++)
        if (job->regions[i].storage) {
            job->regions[i].storage->writers++;
            writes |= operands[i].data || operands[i].scales;
        }
    return writes;
}

void jobs_start(jobs_t *jobs, job_t *job, session_t *session)
{
    dev_op_t *op = &job->on_device.op;
    job->kind = take_regions(job) ? JOB_OP : JOB_SKIPPED;
    job->fault = job->is_update ? input_fault(job) : NULL;
    if (job->fault) {
        fault_retain(job->fault);
        job->kind = JOB_SKIPPED;
    }
    if (!op->out.data && op->out.scales && job->def->narrow_to_scales)
        job->def->narrow_to_scales(op);
    job->on_device.error.status = DEV_OK;
    job->on_device.device_ns = 0;
    job->on_device.kernel = "none";
    job->on_device.kernel_wanted = 0;
    job->on_device.insist = false;
    if (job->def->is_matmul)
        kernels_choose(jobs->device, session ? &session->kernel_choice : &jobs->own_choice,
                       &job->on_device);
    jobs->work += job->on_device.work;
    jobs->ops++;
    enqueue(jobs, job, session, session ? session->command_number : 0);
    if (job->kind == JOB_OP)
        jobs->device->backend->submit(jobs->device->handle, &job->on_device);
    jobs_retire(jobs);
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
    if (job->fault)
        return job->fault;
    fault_t *fault = input_fault(job);
    if (fault)
        return fault_retain(fault);
    const backend_job_t *done = &job->on_device;
    if (done->error.status == DEV_OK)
        return NULL;
    const char *name = job->def->name;
    account_t *account = job->session ? job->session->account : NULL;
    if (!job->graph_op)
        return fault_create(account, job->id, name, &done->error);
    dev_error_t cause = done->error;
    dev_error_prefix(&cause, "op %zu, %s: ", job->graph_op, name);
    return fault_create(account, job->id, "graph_run", &cause);
}

__attribute__((noinline)) static void mark_results(const job_t *job)
{
    fault_t *fault = fault_of(job);
    dev_status_t status = job->on_device.error.status;
    bool half_done = status != DEV_OK && status != DEV_ERR_RANGE && status != DEV_ERR_UNSUPPORTED;
    DEV_FOR_EACH_WRITTEN (i, job->def, job->inputs_end) {
        const region_t *region = &job->regions[i];
        if (region->storage && (job->def->operands[i].role == DEV_ROLE_UPDATED
                                    ? half_done
                                    : fault || region->storage->marks.count))
            storage_mark(region->storage, &job->on_device.op.operands[i], region->spans, fault);
    }
    if (fault && job->session)
        unreported_add(&job->session->unreported, fault);
    fault_release(&fault);
}

static void account_for(session_t *session, const backend_job_t *done)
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
        account_for(session, done);

    const size_t count = job->def->operand_count;
    if (done->error.status != DEV_OK || job->fault || marks_in_worker)
        mark_results(job);
    job->regions[0].storage->writers--;
    for (size_t i = job->inputs_end; i < count; i++)
        if (job->regions[i].storage)
            job->regions[i].storage->writers--;
    for (region_t *region = job->regions; region < job->regions + count; region++)
        if (region->storage) {
            region->storage->jobs--;
            storage_release(&region->storage);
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
