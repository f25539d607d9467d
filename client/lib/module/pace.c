#include "client/lib/module/pace.h"

#include "proto/base/clock.h"
#include "proto/base/units.h"

/* A report is due after this long, or this many bytes. */
#define PERIOD_NS    (20 * DEV_MS)
#define PERIOD_BYTES (4 * DEV_MIB)

static void report(dev_pace_t *pace)
{
    pace->reported = pace->progress.bytes_done;
    if (pace->report)
        pace->report(pace->context, &pace->progress);
}

dev_status_t dev_pace_step(dev_pace_t *pace, dev_error_t *err)
{
    const dev_link_t *link = &pace->session->link;
    dev_session_restart_deadline(pace->session);
    int64_t now = dev_now_ns();
    if (now < pace->due_ns && pace->progress.bytes_done - pace->reported < PERIOD_BYTES)
        return DEV_OK;
    pace->due_ns = now + PERIOD_NS;
    report(pace);
    if (link->interrupted && link->interrupted(link->context))
        return dev_fail(err, DEV_ERR_INTERRUPTED, "interrupted after %s of the module's %s",
                        dev_size_text(pace->progress.bytes_done).text,
                        dev_size_text(pace->progress.bytes).text);
    return DEV_OK;
}

void dev_pace_finish(dev_pace_t *pace)
{
    pace->progress.bytes_done = pace->progress.bytes;
    report(pace);
}
