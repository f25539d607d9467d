/* What a back end learns as it looks for its driver, libraries and devices.
 *
 * A report starts as zeros, holds no pointer and is written as the search goes. A probe's lies in
 * shared memory, so a crash or a hang still shows how far it came. A back end's `open` runs the
 * same code on a report of its own, and gives a failure to probe_error():
 *
 *     static bool start(api_t *api, probe_report_t *report)
 *     {
 *         vendor_t vendor = {0};
 *         probe_check_driver(report, &driver);
 *         if (!vendor_load(&vendor, &runtime, report) ||
 *             !vendor_resolve(&vendor, symbols, DEV_COUNT(symbols), api, report))
 *             return false;
 *         probe_step(report, "calling acmeGetDeviceCount");
 *         int result = api->acmeGetDeviceCount(&report->device_count);
 *         if (result != 0 || report->device_count == 0)
 *             return probe_no_device(report, &driver, "acmeGetDeviceCount returned %d", result);
 *         return true;
 *     }
 */
#ifndef DEV_SERVER_BACKENDS_COMMON_PROBE_H
#define DEV_SERVER_BACKENDS_COMMON_PROBE_H

#include "proto/base/error.h"

/* Further entries are left out, the least telling first. */
#define PROBE_MAX_LIBRARIES 96
#define PROBE_MAX_FILES     32
#define PROBE_MAX_WARNINGS  4

typedef enum {
    PROBE_PATH_ABSENT,
    PROBE_PATH_UNUSABLE, /* it is there, but does not load, or this user may not open it */
    PROBE_PATH_OK,
} probe_path_state_t;

typedef struct {
    probe_path_state_t state;
    char path[256];
    char detail[320]; /* the loader's own error; a device file's mode and owners */
} probe_path_t;

typedef struct {
    char cause[640];
    char remedy[376];
} probe_problem_t;

typedef struct {
    int device_count;        /* the back end sets it */
    bool has_card;           /* a card's device files are there, whether or not it can be used */
    char step[320];          /* "loading /opt/dtk/lib/libgalaxyhip.so.5" */
    probe_problem_t failure; /* its cause is "" if there is none */

    size_t library_count, file_count, warning_count;
    probe_path_t libraries[PROBE_MAX_LIBRARIES], files[PROBE_MAX_FILES];
    probe_problem_t warnings[PROBE_MAX_WARNINGS];
} probe_report_t;

/* A kernel driver. Patterns are glob(3)'s, under /dev, or under $DEVD_DEV_DIR if that is set.
 * Lists end with NULL, and may be NULL. */
typedef struct {
    const char *cards;             /* exist only with such a card: "davinci[0-9]*" */
    const char *const *files;      /* also needed: "davinci_manager" */
    const char *const *visibility; /* variables that hide devices: "HIP_VISIBLE_DEVICES" */
    const char *const *extras;     /* needed where they exist, and never missed: "nvidia-uvm" */
} probe_driver_t;

/* Records the device files and who may open them. It opens none, and never fails: the runtime has
 * the last word on what it needs. Call it first. */
void probe_check_driver(probe_report_t *report, const probe_driver_t *driver);

/* Says what vendor code is about to run: "calling hipInit". */
void probe_step(probe_report_t *report, const char *format, ...) DEV_PRINTF(2, 3);

/* Something that limits the devices but leaves them usable, such as a missing operator package.
 * The format is the cause's. */
void probe_warn(probe_report_t *report, const char *remedy, const char *format, ...)
    DEV_PRINTF(3, 4);

/* Why there is no device. Returns false. */
bool probe_fail(probe_report_t *report, const char *remedy, const char *format, ...)
    DEV_PRINTF(3, 4);

/* The same for a runtime that loaded but offers no device. The format gives the runtime's answer;
 * the likely reason and the remedy come from the device files and the visibility variables. */
bool probe_no_device(probe_report_t *report, const probe_driver_t *driver, const char *format, ...)
    DEV_PRINTF(3, 4);

/* The failure as DEV_ERR_NO_DEVICE, with its cause and remedy. */
dev_status_t probe_error(const probe_report_t *report, dev_error_t *err);

#endif
