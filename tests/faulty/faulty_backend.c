/* The device kind "faulty": the CPU back end, with the faults that $DEVD_FAULTS asks for.
 *
 * That is a list like "segv=cast f32:1x1 *;wrong=matmul *". Each glob is matched against an op's
 * name, inputs and output, such as "matmul f16:3x5 f16:7x5 f32:3x7", or against "start" or "alloc".
 * While the file $DEVD_FAULTS_OFF exists there are none, and a "once-" before a fault creates that
 * file. A fault such as "idle@2" spares the first two ops that match; only one rule may do so. */
#include <fnmatch.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <unistd.h>

#include "server/backends/cpu/cpu_backend.h"

typedef enum {
    NONE,
    SEGV,
    HANG,        /* the job never finishes */
    BLOCK,       /* the call never returns */
    FATAL,       /* the job reports a lost device */
    UNSUPPORTED, /* with a reason that is hostile to every format of report */
    LENIENT,     /* a bad count or index is not reported */
    WRONG,       /* one bit of one element */
    IDLE,        /* the output is not written */
    OVERRUN,     /* one byte past the output */
    SCRIBBLE,    /* on the first input */
    /* These leave the job's own result right. */
    STICKY, /* each later allocation reports a lost device */
    MUTE,   /* each later allocation fails, but not as fatal, so the worker stays */
    TRAP,   /* the next matmul crashes */
    FULL,   /* "full=alloc": no allocation succeeds */
    FAULT_END,
} fault_t;

static const char *const fault_names[FAULT_END] = {
    "",     "segv",    "hang",     "block",  "fatal", "unsupported", "lenient", "wrong",
    "idle", "overrun", "scribble", "sticky", "mute",  "trap",        "full",
};

static fault_t lasting;

/* The faults of the jobs in flight, which come back in order. */
static struct {
    backend_job_t *job;
    fault_t fault;
} flight[BACKEND_MAX_JOBS];
static size_t submitted, returned;

static fault_t parse_rule(char *rule, const char *subject, const char *off_path)
{
    static long spared;
    char *to_spare = strsep(&rule, "=");
    const char *name = strsep(&to_spare, "@");
    if (!rule || fnmatch(rule, subject, 0) != 0)
        return NONE;
    if (to_spare && spared++ < strtol(to_spare, NULL, 10))
        return NONE;
    if (strncmp(name, "once-", strlen("once-")) == 0) {
        FILE *off = off_path ? fopen(off_path, "we") : NULL;
        if (off)
            fclose(off);
        name += strlen("once-");
    }
    for (fault_t fault = SEGV; fault < FAULT_END; fault++)
        if (strcmp(name, fault_names[fault]) == 0)
            return fault;
    abort();
}

static fault_t fault_for(const char *subject)
{
    const char *rules = getenv("DEVD_FAULTS"), *off_path = getenv("DEVD_FAULTS_OFF");
    if (!rules || (off_path && access(off_path, F_OK) == 0))
        return NONE;
    char copy[4096];
    snprintf(copy, sizeof copy, "%s", rules);
    fault_t fault = NONE;
    for (char *rest = copy; rest && !fault;)
        fault = parse_rule(strsep(&rest, ";"), subject, off_path);
    return fault;
}

static fault_t fault_for_op(const dev_op_t *op)
{
    dev_error_t text;
    dev_error_set(&text, DEV_OK, "%s", dev_op_def(op->code)->name);
    for (int i = 0; i <= DEV_MAX_INPUTS; i++) {
        const dev_layout_t *layout = i < DEV_MAX_INPUTS ? &op->in[i].layout : &op->out.layout;
        if (!layout->dtype)
            continue;
        dev_error_append(&text, " %s", dev_dtype_name(layout->dtype));
        for (uint32_t d = 0; d < layout->rank; d++)
            dev_error_append(&text, "%c%" PRId64, d ? 'x' : ':', layout->shape[d]);
    }
    return fault_for(text.message);
}

/* As a vendor's library would, with no sanitizer's handler in the way and no core file. */
static void crash(void)
{
    setrlimit(RLIMIT_CORE, &(struct rlimit){0, 0});
    signal(SIGSEGV, SIG_DFL);
    raise(SIGSEGV);
}

static dev_status_t faulty_open(int ordinal, const backend_options_t *options,
                                backend_device_t **out_device, dev_error_t *err)
{
    fault_t fault = fault_for("start");
    if (fault == SEGV)
        crash();
    if (fault == FATAL)
        return dev_fail(err, DEV_ERR_DEVICE_LOST, "the card has fallen off the bus");
    return cpu_backend.open(ordinal, options, out_device, err);
}

static void faulty_close(backend_device_t *device)
{
    cpu_backend.close(device);
}

static dev_status_t faulty_alloc(backend_device_t *device, size_t size, void **out_address,
                                 dev_error_t *err)
{
    if (lasting == STICKY)
        return dev_fail(err, DEV_ERR_DEVICE_LOST, "an earlier kernel left a sticky error");
    if (lasting == MUTE)
        return dev_fail(err, DEV_ERR_SYSTEM, "the driver returns error 999");
    if (fault_for("alloc") == FULL)
        return dev_fail(err, DEV_ERR_NO_MEMORY, "another process has the card's memory");
    return cpu_backend.alloc(device, size, out_address, err);
}

static void faulty_free(backend_device_t *device, void *address, size_t size)
{
    cpu_backend.free(device, address, size);
}

static dev_status_t faulty_upload(backend_device_t *device, void *address, const void *host,
                                  size_t size, dev_error_t *err)
{
    return cpu_backend.upload(device, address, host, size, err);
}

static dev_status_t faulty_download(backend_device_t *device, void *host, const void *address,
                                    size_t size, dev_error_t *err)
{
    return cpu_backend.download(device, host, address, size, err);
}

static dev_status_t faulty_fits(const backend_device_t *device, const dev_op_t *op,
                                dev_error_t *err)
{
    return cpu_backend.fits(device, op, err);
}

static bool skips_the_kernel(fault_t fault)
{
    return fault == HANG || fault == IDLE;
}

static void faulty_submit(backend_device_t *device, backend_job_t *job)
{
    fault_t fault = fault_for_op(&job->op);
    if (fault == SEGV || (lasting == TRAP && job->op.code == DEV_OP_MATMUL))
        crash();
    if (fault == BLOCK)
        for (;;)
            pause();
    flight[submitted % BACKEND_MAX_JOBS].job = job;
    flight[submitted++ % BACKEND_MAX_JOBS].fault = fault;
    if (!skips_the_kernel(fault))
        cpu_backend.submit(device, job);
}

static void spoil(backend_job_t *job, fault_t fault)
{
    const dev_layout_t *layout = &job->op.out.layout;
    uint8_t *out = job->op.out.data;
    size_t size = dev_layout_data_bytes(layout);
    if (fault == FATAL)
        dev_error_set(&job->error, DEV_ERR_DEVICE_LOST, "an uncorrectable ECC error");
    else if (fault == UNSUPPORTED)
        dev_error_set(&job->error, DEV_ERR_UNSUPPORTED,
                      "no \"tile\", <script>alert(1)</script> & \xFF\xEF\xBF\xBF\n;=1+1");
    else if (fault == LENIENT)
        job->error.status = DEV_OK;
    else if (fault == WRONG)
        out[size - 1] ^= 0x40; /* the top of the last element's exponent */
    else if (fault == OVERRUN)
        out[size] = 0;
    else if (fault == SCRIBBLE)
        *(uint8_t *)job->op.in[0].data ^= 1;
    else if (fault >= STICKY)
        lasting = fault;
    if (fault == WRONG)
        job->kernel = "=cmd|' /C calc'!A0";
}

static backend_job_t *faulty_poll(backend_device_t *device)
{
    backend_job_t *job = flight[returned % BACKEND_MAX_JOBS].job;
    fault_t fault = flight[returned % BACKEND_MAX_JOBS].fault;
    if (returned == submitted || fault == HANG ||
        (!skips_the_kernel(fault) && !cpu_backend.poll(device)))
        return NULL;
    returned++;
    spoil(job, fault);
    return job;
}

static int64_t faulty_end_run(backend_device_t *device)
{
    return cpu_backend.end_run(device);
}

static const backend_t faulty_backend = {
    .kind = "faulty",
    .open = faulty_open,
    .close = faulty_close,
    .alloc = faulty_alloc,
    .free = faulty_free,
    .upload = faulty_upload,
    .download = faulty_download,
    .fits = faulty_fits,
    .submit = faulty_submit,
    .poll = faulty_poll,
    .end_run = faulty_end_run,
};

const backend_t *const backend_list[] = {&cpu_backend, &faulty_backend, NULL};
