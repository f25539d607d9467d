/* A benchmark's run beyond its table: saved, compared with a saved one, or drawn as a page. */
#ifndef DEVCTL_CLI_RECORD_H
#define DEVCTL_CLI_RECORD_H

#include "client/devctl/cli/option.h"
#include "client/devctl/cli/output/sheet.h"

typedef struct {
    const char *save, *compare, *html;
    int64_t threshold_percent;
} ctl_record_settings_t;

extern ctl_record_settings_t ctl_record_settings;

/* Rows for a benchmark's table of options. */
// clang-format off
#define CTL_RECORD_OPTIONS                                                                         \
    {"--save", "FILE", "Save the run, for --compare", .text = &ctl_record_settings.save},          \
    {"--compare", "FILE", "Compare with a saved run, and exit 1 on a regression",                  \
     .text = &ctl_record_settings.compare},                                                        \
    {"--threshold", "PERCENT", "The loss of speed that is a regression (default 10)",              \
     .integer = &ctl_record_settings.threshold_percent, .least = 0, .most = 99},                   \
    {"--html", "FILE", "Write a report with charts, in one file", .text = &ctl_record_settings.html}
// clang-format on

/* Before the run, so that a mistake costs no measurement: reads the saved run, and checks that the
 * files can be written. */
dev_status_t ctl_record_begin(const char *command, dev_error_t *err);

/* Under --compare, adds baseline, speedup, change and regressed to a result that the saved run has
 * a counterpart of. */
void ctl_record_compare(const ctl_sheet_t *sheet, json_t *result);

/* Writes the files, then fails if a result has regressed, or if none could be compared. A run that
 * is not `whole` does not replace a saved one. */
dev_status_t ctl_record_end(const char *command, const ctl_sheet_t *sheet, const json_t *results,
                            bool whole, dev_error_t *err);

#endif
