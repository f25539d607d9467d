/* The worker's rig on a device that computes nothing, and two users of it. */
#ifndef DEV_TESTS_UNIT_FAKE_DEVICE_H
#define DEV_TESTS_UNIT_FAKE_DEVICE_H

#include "tests/worker_rig.h"

/* A device on which an op takes a nanosecond for each element of its output. One of under half a
 * millisecond that finds it idle is done at once, as on the CPU; others end when the test says. */
#define LONG_NS  (5 * DEV_MS)
#define SHORT_NS (50 * DEV_US)
#define LIGHT_NS DEV_US

static struct {
    backend_device_t base;
    backend_job_t *jobs[BACKEND_MAX_JOBS];
    size_t submitted, finished, returned, uploads;
    size_t before_light; /* the jobs that came before the latest light one */
} fake;

static dev_status_t fake_alloc(backend_device_t *device, size_t size, void **out_address,
                               dev_error_t *err)
{
    (void)size, (void)err;
    *out_address = device;
    return DEV_OK;
}

static void fake_free(backend_device_t *device, void *address, size_t size)
{
    (void)device, (void)address, (void)size;
}

static dev_status_t fake_upload(backend_device_t *device, void *address, const void *host,
                                size_t size, dev_error_t *err)
{
    (void)device, (void)address, (void)host, (void)size, (void)err;
    fake.uploads++;
    return DEV_OK;
}

static dev_status_t fake_fits(const backend_device_t *device, const dev_op_t *op, dev_error_t *err)
{
    (void)device, (void)op, (void)err;
    return DEV_OK;
}

static void fake_submit(backend_device_t *device, backend_job_t *job)
{
    (void)device;
    job->device_ns = dev_layout_elements(&job->op.out.layout);
    if (job->device_ns == LIGHT_NS)
        fake.before_light = fake.submitted;
    fake.finished += fake.submitted == fake.returned && job->device_ns < DEV_MS / 2;
    fake.jobs[fake.submitted++ % BACKEND_MAX_JOBS] = job;
}

static backend_job_t *fake_poll(backend_device_t *device)
{
    (void)device;
    return fake.returned < fake.finished ? fake.jobs[fake.returned++ % BACKEND_MAX_JOBS] : NULL;
}

static int start_fake(void **state)
{
    static const backend_t backend = {.alloc = fake_alloc,
                                      .free = fake_free,
                                      .upload = fake_upload,
                                      .fits = fake_fits,
                                      .submit = fake_submit,
                                      .poll = fake_poll};
    (void)state;
    fake.base.info = (backend_info_t){
        .memory_total = UINT64_MAX, .work_per_ms = 64.0 * DEV_MS, .caps = dev_caps_all()};
    rig_start(&backend, &fake.base);
    return 0;
}

/* A round, after which the device finishes one op. */
static inline round_t tick(void)
{
    round_t round = rig_round();
    fake.finished += fake.finished < fake.submitted;
    return round;
}

static inline void settle(void)
{
    while (tick() != ROUND_IDLE || !jobs_idle(&rig.jobs))
        continue;
}

static inline uint64_t ops_of(const rig_client_t *client)
{
    return client->session->account->usage->ops;
}

static const user_t ann = {.name = "ann"}, bob = {.name = "bob"};
static const dev_command_t fill = {.code = DEV_OP_FILL, .target = 1};

static inline rig_client_t *open_with_tensor(const user_t *user, int64_t op_ns)
{
    rig_client_t *client = rig_open(user);
    rig_create(client, 1, 1, op_ns);
    return client;
}

static inline const fault_t *fault_on(const rig_client_t *client, uint64_t handle)
{
    const tensor_t *tensor = session_find(client->session, handle);
    return tensor->fault
               ? tensor->fault
               : storage_fault(tensor->storage, &tensor->view.operand, tensor->view.spans);
}

#endif
