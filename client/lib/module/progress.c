#include "client/lib/module/progress.h"

#include "proto/base/clock.h"
#include "proto/base/units.h"

/* A report is due after this long, or this many bytes. */
#define PERIOD_NS    (20 * DEV_MS)
#define PERIOD_BYTES (4 * DEV_MIB)

static void report(dev_reporter_t *reporter)
{
    reporter->reported = reporter->progress.bytes_done;
    if (reporter->report)
        reporter->report(reporter->context, &reporter->progress);
}

dev_status_t dev_reporter_step(dev_reporter_t *reporter, dev_error_t *err)
{
    const dev_link_t *link = &reporter->session->link;
    dev_session_restart_deadline(reporter->session);
    int64_t now = dev_now_ns();
    if (now < reporter->due_ns && reporter->progress.bytes_done - reporter->reported < PERIOD_BYTES)
        return DEV_OK;
    reporter->due_ns = now + PERIOD_NS;
    report(reporter);
    if (link->interrupted && link->interrupted(link->context))
        return dev_fail(err, DEV_ERR_INTERRUPTED, "interrupted after %s of the module's %s",
                        dev_size_text(reporter->progress.bytes_done).text,
                        dev_size_text(reporter->progress.bytes).text);
    return DEV_OK;
}

void dev_reporter_finish(dev_reporter_t *reporter)
{
    reporter->progress.bytes_done = reporter->progress.bytes;
    report(reporter);
}
