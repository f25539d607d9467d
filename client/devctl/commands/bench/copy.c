/* devctl bench copy */
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "client/devctl/cli/command.h"
#include "client/devctl/cli/record.h"
#include "client/devctl/job/room.h"
#include "client/devctl/job/samples.h"
#include "proto/base/units.h"

#define KIB        INT64_C(1024)
#define MIB        (KIB * KIB)
#define WINDOW     (256 * MIB) /* the most that the host holds; a larger copy goes in parts */
#define MAX_PASSES 1000
#define MIN_PASSES 3

static const int64_t swept_sizes[] = {4 * KIB, 64 * KIB, MIB, 16 * MIB, 256 * MIB};

static struct {
    int64_t size, iters;
} settings = {.size = CTL_UNSET};

static const ctl_option_t options[] = {
    {"--size", "SIZE", "Such as 4096, 256M or 2GiB (default a sweep from 4K to 256M)",
     .bytes = &settings.size},
    {"--iters", "N", "Copies each way (default about a second's worth)", .integer = &settings.iters,
     .least = 1, .most = MAX_PASSES},
    CTL_RECORD_OPTIONS,
    {0},
};

static const ctl_column_t columns[] = {
    {"size", "size", CTL_CELL_BYTES},
    {"upload_us", "upload", CTL_CELL_DURATION},
    {"upload_gb_s", "GB/s", CTL_CELL_FIGURE},
    {"download_us", "download", CTL_CELL_DURATION},
    {"download_gb_s", "GB/s", CTL_CELL_FIGURE},
    {"verified", "check", CTL_CELL_CHECK},
    CTL_NOTE_COLUMNS,
    {0},
};

static const ctl_figure_t figures[] = {
    {"upload_gb_s", "upload, GB/s", false}, {"download_gb_s", "download, GB/s", false}, {0}};
static const ctl_sheet_t sheet = {columns, .figures = figures};

typedef struct {
    dev_session_t *session;
    dev_tensor_t tensor;
    int64_t size;
    uint64_t *window;
    int64_t passes;
    int64_t wrong_at; /* the first byte that came back wrong, or -1 */
    double upload_us[MAX_PASSES], download_us[MAX_PASSES];
} copy_t;

/* Differs from place to place and from pass to pass, so that neither a misplaced nor a stale piece
 * can pass for the right one. */
static uint64_t pattern(const copy_t *copy, int64_t word)
{
    uint64_t mixed = ((uint64_t)word + ((uint64_t)(copy->passes + 1) << 48)) * 0x9E3779B97F4A7C15U;
    return mixed ^ mixed >> 32;
}

static int64_t words_in(int64_t bytes)
{
    return (bytes + 7) / 8;
}

static void fill_window(const copy_t *copy, int64_t offset, int64_t bytes, uint64_t flip)
{
    for (int64_t i = 0; i < words_in(bytes); i++)
        copy->window[i] = pattern(copy, offset / 8 + i) ^ flip;
}

static void check_window(copy_t *copy, int64_t offset, int64_t bytes)
{
    const unsigned char *got = (const unsigned char *)copy->window;
    for (int64_t i = 0; i < words_in(bytes) && copy->wrong_at < 0; i++) {
        uint64_t word = pattern(copy, offset / 8 + i);
        if (copy->window[i] == word)
            continue;
        unsigned char wanted[sizeof word];
        memcpy(wanted, &word, sizeof word);
        for (int64_t at = DEV_MIN(8 * i + 8, bytes) - 1; at >= 8 * i; at--)
            if (got[at] != wanted[at % 8])
                copy->wrong_at = offset + at;
    }
}

/* Only the transfers are timed, and an upload until the device has it. */
static dev_status_t move_window(copy_t *copy, bool upload, int64_t offset, dev_error_t *err)
{
    int64_t bytes = DEV_MIN(copy->size - offset, WINDOW);
    if (copy->size > WINDOW)
        ctl_progress("%s: %s, %" PRId64 "%%", dev_size_text((uint64_t)copy->size).text,
                     upload ? "uploading" : "downloading", offset / (copy->size / 100));
    fill_window(copy, offset, bytes, upload ? 0 : UINT64_MAX);
    int64_t start_ns = dev_now_ns();
    if (upload) {
        CTL_TRY(dev_tensor_write(copy->session, copy->tensor, (size_t)offset, copy->window,
                                 (size_t)bytes),
                err);
        CTL_TRY(dev_session_wait(copy->session), err);
        copy->upload_us[copy->passes] += ctl_us_since(start_ns);
        return DEV_OK;
    }
    CTL_TRY(
        dev_tensor_read(copy->session, copy->tensor, (size_t)offset, copy->window, (size_t)bytes),
        err);
    copy->download_us[copy->passes] += ctl_us_since(start_ns);
    check_window(copy, offset, bytes);
    return DEV_OK;
}

static bool wants_another_pass(const copy_t *copy, double elapsed_s, double seconds)
{
    if (settings.iters)
        return copy->passes < settings.iters;
    return copy->passes < MAX_PASSES && elapsed_s < seconds * (copy->passes < MIN_PASSES ? 5 : 1);
}

static dev_status_t run_passes(copy_t *copy, double seconds, dev_error_t *err)
{
    dev_layout_t layout = {DEV_UINT8, 1, {copy->size}};
    int64_t window_bytes = DEV_MIN(copy->size, WINDOW);
    ctl_progress("%s: copying", dev_size_text((uint64_t)copy->size).text);
    DEV_TRY(ctl_room_check(copy->session, (uint64_t)copy->size, (uint64_t)window_bytes, err));
    CTL_TRY(dev_tensor_create(copy->session, &layout, &copy->tensor), err);
    CTL_TRY(dev_fill(copy->session, 1, copy->tensor), err); /* so that no pass pays for new pages */
    CTL_TRY(dev_session_wait(copy->session), err);
    copy->window = calloc((size_t)words_in(window_bytes) + 1, sizeof *copy->window);
    if (!copy->window)
        return dev_fail(err, DEV_ERR_NO_MEMORY, "cannot allocate %s on this host",
                        dev_size_text((uint64_t)window_bytes).text);

    int64_t start_ns = dev_now_ns();
    do {
        for (int upload = 1; upload >= 0; upload--)
            for (int64_t offset = 0; offset < DEV_MAX(copy->size, 1); offset += WINDOW)
                DEV_TRY(move_window(copy, upload, offset, err));
        copy->passes++;
    } while (copy->wrong_at < 0 && wants_another_pass(copy, ctl_us_since(start_ns) / 1e6, seconds));
    return DEV_OK;
}

static dev_status_t report_copy(ctl_report_t *report, copy_t *copy, dev_error_t *err)
{
    double up_us = ctl_samples_spread(copy->upload_us, (size_t)copy->passes).median;
    double down_us = ctl_samples_spread(copy->download_us, (size_t)copy->passes).median;
    json_t *result = json_pack(
        "{ss sI so sI sf sf sf sf sb}", "case", dev_size_text((uint64_t)copy->size).text, "size",
        (json_int_t)copy->size, "device", ctl_json_text(dev_session_device(copy->session)->name),
        "iters", (json_int_t)copy->passes, "upload_us", up_us, "upload_gb_s",
        ctl_giga_rate((double)copy->size, up_us), "download_us", down_us, "download_gb_s",
        ctl_giga_rate((double)copy->size, down_us), "verified", copy->wrong_at < 0);
    DEV_TRY(ctl_report_add(report, columns, result, err));
    if (copy->wrong_at >= 0)
        return dev_fail(err, CTL_ERR_WRONG,
                        "wrong result: byte %" PRId64 " of %" PRId64 " came back changed",
                        copy->wrong_at, copy->size);
    return DEV_OK;
}

static dev_status_t measure_size(ctl_context_t *context, int64_t size, double seconds,
                                 dev_error_t *err)
{
    copy_t copy = {.session = context->target.session, .size = size, .wrong_at = -1};
    dev_status_t status = run_passes(&copy, seconds, err);
    if (status == DEV_OK)
        status = report_copy(&context->report, &copy, err);
    dev_tensor_free(copy.session, &copy.tensor);
    free(copy.window);
    return status;
}

static dev_status_t run(ctl_context_t *context, dev_error_t *err)
{
    DEV_TRY(ctl_target_session(&context->target, err));
    ctl_report_device(&context->report);
    if (settings.size != CTL_UNSET)
        return measure_size(context, settings.size, 1, err);
    for (size_t i = 0; i < DEV_COUNT(swept_sizes); i++) {
        DEV_TRY(ctl_report_checkpoint(&context->report, err));
        dev_status_t status = measure_size(context, swept_sizes[i], 0.4, err);
        if (i > 0 && ctl_room_ran_out(status))
            break; /* the sweep goes as far as memory allows */
        DEV_TRY(status);
    }
    return DEV_OK;
}

const ctl_command_t ctl_bench_copy_command = {
    .name = "bench copy",
    .summary = "Time and check uploads and downloads",
    .details = "Times are medians, and an upload counts until the device has it. GB/s is 10^9\n"
               "bytes a second. Every byte is checked. This host holds at most 256 MiB at a\n"
               "time, whatever the size.\n",
    .examples = "devctl -e node7 bench copy\n"
                "devctl bench copy --size 5GiB --json\n",
    .options = options,
    .sheet = &sheet,
    .run = run,
};
