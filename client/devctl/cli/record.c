#include "client/devctl/cli/record.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <time.h>
#include <unistd.h>

#include "client/devctl/cli/file.h"
#include "client/devctl/cli/output/json.h"
#include "client/devctl/cli/output/sheet.h"
#include "client/devctl/cli/output/text.h"
#include "client/devctl/cli/target.h"

#define FORMAT_KEY        "devctl_bench_format"
#define FORMAT            1
#define MAX_SAVED_BYTES   (64 << 20)
#define DEFAULT_THRESHOLD 10

ctl_record_settings_t ctl_record_settings = {.threshold_percent = CTL_UNSET};

static json_t *saved;

static dev_status_t parse_saved(const char *path, const char *text, size_t size, dev_error_t *err)
{
    if (dev_text_read_utf8(&text, &size, err) != DEV_OK)
        return dev_error_prefix(err, "%s: ", path);
    json_error_t fault;
    saved = json_loadb(text, size, 0, &fault);
    if (!saved)
        return dev_fail(err, DEV_ERR_FORMAT, "%s:%d: not a run that --save wrote: %s", path,
                        fault.line, fault.text);
    json_int_t format = json_integer_value(json_object_get(saved, FORMAT_KEY));
    if (format > FORMAT)
        return dev_fail(err, DEV_ERR_FORMAT,
                        "%s has format %" JSON_INTEGER_FORMAT
                        ", and this devctl reads %d: upgrade it",
                        path, format, FORMAT);
    if (format < 1 || !json_is_array(json_object_get(saved, "results")))
        return dev_fail(err, DEV_ERR_FORMAT, "%s is not a run that --save wrote", path);
    return DEV_OK;
}

static dev_status_t load_saved(const char *path, const char *command, dev_error_t *err)
{
    void *text;
    size_t size;
    DEV_TRY(ctl_file_load(path, MAX_SAVED_BYTES, &text, &size, err));
    dev_status_t status = parse_saved(path, text, size, err);
    free(text);
    if (status == DEV_OK && strcmp(ctl_row_text(saved, "command"), command) != 0)
        return dev_fail(err, DEV_ERR_FORMAT, "%s is a run of %s, not of \"%s\"", path,
                        ctl_text_quoted(ctl_row_text(saved, "command")).text, command);
    return status;
}

dev_status_t ctl_record_begin(const char *command, dev_error_t *err)
{
    ctl_record_settings_t *settings = &ctl_record_settings;
    if (settings->threshold_percent == CTL_UNSET)
        settings->threshold_percent = DEFAULT_THRESHOLD;
    else if (!settings->compare)
        return dev_fail(err, DEV_ERR_INVALID, "--threshold needs --compare FILE");
    if (settings->html && ((settings->save && strcmp(settings->html, settings->save) == 0) ||
                           (settings->compare && strcmp(settings->html, settings->compare) == 0)))
        return dev_fail(err, DEV_ERR_INVALID, "--html would overwrite the saved run");
    if (settings->compare)
        DEV_TRY(load_saved(settings->compare, command, err));
    if (settings->save)
        DEV_TRY(ctl_file_check_writable(settings->save, err));
    return settings->html ? ctl_file_check_writable(settings->html, err) : DEV_OK;
}

static bool agree(const json_t *a, const json_t *b, const char *key)
{
    return strcmp(ctl_row_text(a, key), ctl_row_text(b, key)) == 0;
}

/* The same case: on the same device of the same node, else on a device of that name, else on any.
 * So one good card's run can be the standard for a fleet. */
static const json_t *counterpart_of(const json_t *result)
{
    const json_t *results = json_object_get(saved, "results"), *best = NULL;
    int best_likeness = 0;
    for (size_t i = 0; i < json_array_size(results); i++) {
        const json_t *other = json_array_get(results, i);
        int likeness = 1 + agree(result, other, "endpoint") + 2 * agree(result, other, "device");
        if (agree(result, other, "case") && likeness > best_likeness) {
            best = other;
            best_likeness = likeness;
        }
    }
    return best;
}

void ctl_record_compare(const ctl_sheet_t *sheet, json_t *result)
{
    if (!saved)
        return;
    const json_t *other = counterpart_of(result);
    const ctl_figure_t *worst = NULL;
    double least = 0;
    json_t *baseline = json_object();
    for (const ctl_figure_t *figure = sheet->figures; figure->key; figure++) {
        double ratio = ctl_figure_ratio(figure, result, other);
        if (ratio == 0)
            continue;
        json_object_set(baseline, figure->key, json_object_get(other, figure->key));
        if (!worst || ratio < least) {
            worst = figure;
            least = ratio;
        }
    }
    if (!worst) {
        json_decref(baseline);
        ctl_row_note(result, "not in the saved run");
        return;
    }
    bool regressed = 100 * (1 - least) > (double)ctl_record_settings.threshold_percent;
    json_object_set_new(result, "baseline", baseline);
    json_object_set_new(result, "speedup", json_real(least));
    json_object_set_new(result, "change", json_string(ctl_text("%+.1f%%", 100 * (least - 1)).text));
    json_object_set_new(result, "regressed", json_boolean(regressed));
    if (regressed)
        ctl_row_blame(result, "REGRESSED", sheet->figures, worst);
}

static json_t *describe_run(const char *command, const json_t *results)
{
    char date[32] = "";
    struct tm now;
    if (gmtime_r(&(time_t){time(NULL)}, &now))
        strftime(date, sizeof date, "%Y-%m-%dT%H:%M:%SZ", &now);
    return json_pack("{si ss ss ss sO}", FORMAT_KEY, FORMAT, "command", command, "version",
                     dev_version(), "date", date, "results", results);
}

/* The page if there is a sheet, else the JSON. */
static dev_status_t write_run(const char *path, const json_t *run, const ctl_sheet_t *sheet,
                              dev_error_t *err)
{
    char *text = NULL;
    size_t size;
    FILE *file = run ? open_memstream(&text, &size) : NULL;
    if (!file)
        return dev_out_of_memory(err);
    char *json = sheet ? NULL : ctl_json_dump(run, JSON_INDENT(1) | JSON_REAL_PRECISION(8));
    if (sheet)
        ctl_charts_print(file, run, sheet);
    fprintf(file, "%s\n", json ? json : "");
    bool whole = !ferror(file) && (sheet || json);
    whole &= fclose(file) == 0;
    dev_status_t status = whole ? ctl_file_write(path, text, size, err) : dev_out_of_memory(err);
    free(json);
    free(text);
    return status;
}

static dev_status_t check_regressions(const json_t *results, dev_error_t *err)
{
    size_t compared = 0, regressed = 0;
    for (size_t i = 0; i < json_array_size(results); i++) {
        const json_t *flag = json_object_get(json_array_get(results, i), "regressed");
        compared += flag != NULL;
        regressed += json_is_true(flag);
    }
    if (compared == 0)
        return dev_fail(err, DEV_ERR_NOT_FOUND,
                        "%s has none of these cases: run with the options that it was saved with",
                        ctl_record_settings.compare);
    if (regressed)
        return dev_fail(err, CTL_ERR_WRONG,
                        "%zu of %zu results fell more than %" PRId64 "%% below %s", regressed,
                        compared, ctl_record_settings.threshold_percent,
                        ctl_record_settings.compare);
    return DEV_OK;
}

dev_status_t ctl_record_end(const char *command, const ctl_sheet_t *sheet, const json_t *results,
                            bool whole, dev_error_t *err)
{
    const ctl_record_settings_t *settings = &ctl_record_settings;
    dev_status_t comparison = saved && whole ? check_regressions(results, err) : DEV_OK,
                 status = DEV_OK;
    json_decref(saved);
    saved = NULL;
    if (json_array_size(results) == 0)
        return comparison;
    json_t *run = describe_run(command, results);
    if (settings->html)
        status = write_run(settings->html, run, sheet, err);
    bool passed = whole && comparison == DEV_OK;
    if (status == DEV_OK && settings->save && (passed || access(settings->save, F_OK) != 0))
        status = write_run(settings->save, run, NULL, err);
    else if (status == DEV_OK && settings->save)
        fprintf(stderr, "devctl: %s is left as it was, since this run failed\n",
                dev_text_shown(settings->save).text);
    json_decref(run);
    return status == DEV_OK ? comparison : status;
}
