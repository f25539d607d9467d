#include "server/worker/exec/jobs.h"

#include <stdlib.h>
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
    jobs->held |= jobs->count == BACKEND_MAX_JOBS || jobs->interrupting ||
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
    job->plan = NULL;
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
    jobs->oldest_since_ns = jobs->round_ns;
    atomic_store_explicit(&page->running_op, code, memory_order_relaxed);
    atomic_store_explicit(&page->busy_since_ns, jobs->round_ns, memory_order_relaxed);
}

static void charge_time(session_t *session, int64_t ns)
{
    if (!session || !ns)
        return;
    session->clock_ns += ns;
    account_serve(session->account, ns);
    ACCOUNT_COUNT(session->account, device_ns, (uint64_t)ns);
}

void jobs_end_run(jobs_t *jobs)
{
    const device_t *device = jobs->device;
    if (!jobs->run.jobs)
        return;
    jobs->run.jobs = 0;
    jobs->run.work = 0;
    if (device->backend->end_run)
        charge_time(jobs->run.session, device->backend->end_run(device->handle));
}

/* A run is at most half of what may be in flight, so that the next is queued behind it. */
static void submit(jobs_t *jobs, job_t *job)
{
    const device_t *device = jobs->device;
    double most_work = device->handle->info.work_per_ms / 2;
    if (job->on_device.work >= most_work || job->session != jobs->run.session)
        jobs_end_run(jobs);
    device->backend->submit(device->handle, &job->on_device);
    jobs->run.session = job->session;
    jobs->run.work += job->on_device.work;
    if (++jobs->run.jobs == BACKEND_MAX_JOBS / 2 || jobs->run.work >= most_work || !job->session)
        jobs_end_run(jobs);
}

/* Takes the job in the next slot. */
static void enqueue(jobs_t *jobs, job_t *job)
{
    if (jobs->count++ == 0)
        announce_oldest(jobs);
    if (job->kind == JOB_CLOCK) {
        jobs_end_run(jobs);
        return;
    }
    jobs->work += job->on_device.work;
    jobs->ops++;
    job->on_device.device_ns = 0;
    job->on_device.unfinished = false;
    if (job->kind == JOB_OP)
        submit(jobs, job);
}

static void add(jobs_t *jobs, job_t *job, session_t *session, uint64_t id)
{
    job->session = session;
    job->id = id;
    job->on_device.resume_at = 0;
    if (session)
        session->jobs++;
    enqueue(jobs, job);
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
    if (!op->out.data && op->out.scales && job->def->narrow_to_scales) {
        job->def->narrow_to_scales(op);
        job->plan = NULL;
    }
    job->on_device.error.status = DEV_OK;
    job->on_device.kernel = "none";
    kernels_choose(jobs->device, session ? &session->kernel_choice : &jobs->own_choice, job->plan,
                   &job->on_device);
    job->is_long = job_is_long(job, jobs->device);
    if (session && job->is_long && session->long_ops++ == 0)
        session->account->user->long_sessions++;
    add(jobs, job, session, session ? session->command_number : 0);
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
    if (jobs->count == BACKEND_MAX_JOBS || session->suspended)
        return false;
    job_t *job = next_slot(jobs);
    job->kind = JOB_CLOCK;
    session->clocks++;
    add(jobs, job, session, id);
    return true;
}

/* An input's fault comes before the op's own, which it may have caused. */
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
    if (fault && job->session && job->kind != JOB_CANCELLED)
        unreported_add(&job->session->unreported, fault);
    fault_release(&fault);
}

static void settle_op(jobs_t *jobs, job_t *job)
{
    const backend_job_t *done = &job->on_device;
    session_t *session = job->session;
    device_outcome(jobs->device, done->error.status, &done->error);
    if (session && job->kind != JOB_CANCELLED) {
        session->kernel = done->kernel;
        ACCOUNT_COUNT(session->account, ops, 1);
    }
    if (session && job->is_long && --session->long_ops == 0)
        session->account->user->long_sessions--;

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
}

static void settle(jobs_t *jobs, job_t *job)
{
    if (job->kind == JOB_CLOCK) {
        read_clock(job->session, job->id);
        job->session->clocks--;
    } else {
        settle_op(jobs, job);
    }
    if (job->session)
        job->session->jobs--;
    jobs->retired++;
}

/* ---- Suspending ---- */

const job_t *jobs_overdue(jobs_t *jobs)
{
    const device_t *device = jobs->device;
    const job_t *job = &jobs->ring[jobs->first];
    if (!jobs->count || jobs->interrupting || !device->backend->interrupt ||
        jobs->round_ns - jobs->oldest_since_ns < SLICE_NS)
        return NULL;
    int64_t ns = device->backend->progress(device->handle);
    if (ns)
        atomic_store_explicit(&device->page->busy_since_ns, jobs->round_ns, memory_order_relaxed);
    charge_time(job->session, ns);
    return job;
}

int64_t jobs_next_check_ns(const jobs_t *jobs)
{
    int64_t end_ns = jobs->oldest_since_ns + SLICE_NS;
    return !jobs->count ? DEV_NEVER : end_ns > jobs->round_ns ? end_ns : jobs->round_ns + SLICE_NS;
}

bool jobs_of_others(const jobs_t *jobs, const session_t *session)
{
    for (size_t i = 0; i < jobs->count; i++)
        if (jobs->ring[(jobs->first + i) % BACKEND_MAX_JOBS].session != session)
            return true;
    return false;
}

void jobs_interrupt(jobs_t *jobs)
{
    jobs->interrupting = jobs->count > 0;
    jobs->device->backend->interrupt(jobs->device->handle);
    jobs_retire(jobs);
}

static job_t **suspended_of(jobs_t *jobs, session_t *session)
{
    return session ? &session->suspended : &jobs->own_suspended;
}

/* An update that has started is finished, unless its session has ended. */
static void drop_cancelled(jobs_t *jobs, session_t *session)
{
    for (job_t *job; (job = session->suspended);) {
        if (job->kind == JOB_OP) {
            fault_t *fault = session_cancellation(session, job->id,
                                                  job->graph_op ? "graph_run" : job->def->name);
            if (!fault || (job->is_update && job->on_device.resume_at && session->channel))
                return;
            if (job->on_device.resume_at && jobs->device->backend->abort)
                jobs->device->backend->abort(&job->on_device);
            job->kind = JOB_CANCELLED;
            job->fault = fault_retain(fault);
        }
        session->suspended = job->next;
        settle(jobs, job);
        free(job);
    }
}

__attribute__((noinline)) static void suspend(jobs_t *jobs, const job_t *job)
{
    session_t *session = job->session;
    job_t *kept = malloc(sizeof *kept), **end = suspended_of(jobs, session);
    if (!kept)
        device_give_up(jobs->device, &(dev_error_t){DEV_ERR_NO_MEMORY, "out of host memory"});
    *kept = *job;
    kept->next = NULL;
    while (*end)
        end = &(*end)->next;
    *end = kept;
    if (session && session->channel)
        worker_wake(session);
    else if (session)
        drop_cancelled(jobs, session);
}

/* All at once, so that no session has jobs both in flight and suspended after them. */
static void resubmit(jobs_t *jobs, job_t **list)
{
    for (job_t *kept; (kept = *list);) {
        job_t *job = next_slot(jobs);
        *job = *kept;
        *list = kept->next;
        free(kept);
        enqueue(jobs, job);
    }
    jobs_end_run(jobs);
}

void jobs_resume(jobs_t *jobs, session_t *session)
{
    drop_cancelled(jobs, session);
    if (!session->suspended)
        return;
    jobs->held |= jobs->count + session->jobs > BACKEND_MAX_JOBS;
    if (jobs_next(jobs)) {
        resubmit(jobs, &session->suspended);
        jobs_retire(jobs);
    }
}

/* ---- Retiring ---- */

void jobs_retire(jobs_t *jobs)
{
    while (jobs->count) {
        job_t *job = &jobs->ring[jobs->first];
        if (job->kind == JOB_OP && !jobs->device->backend->poll(jobs->device->handle))
            break;
        if (job->kind != JOB_CLOCK) {
            charge_time(job->session, job->on_device.device_ns);
            jobs->work = --jobs->ops ? jobs->work - job->on_device.work : 0;
        }
        if (jobs->interrupting &&
            (job->kind == JOB_OP ? job->on_device.unfinished : !!*suspended_of(jobs, job->session)))
            suspend(jobs, job);
        else
            settle(jobs, job);
        /* An empty ring starts over, so that short ops keep to one slot in the cache. */
        jobs->first = --jobs->count ? (jobs->first + 1) % BACKEND_MAX_JOBS : 0;
        announce_oldest(jobs);
        if (jobs->interrupting && !jobs->count) {
            jobs->interrupting = false;
            resubmit(jobs, &jobs->own_suspended);
        }
    }
}

uint64_t jobs_retired(const jobs_t *jobs)
{
    return jobs->retired;
}
