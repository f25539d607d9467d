/* The results of many runs as one table, in which a slow device stands out. */
#include "client/devctl/cli/fleet/fleet.h"

#include <string.h>

#define SLOW_BELOW 0.8 /* of the best device's speed */

/* By its worst figure. */
static void rank(json_t *result, const json_t *peers, const ctl_figure_t *figures)
{
    double least = 1;
    const ctl_figure_t *worst = NULL;
    for (const ctl_figure_t *figure = figures; figure->key; figure++)
        for (size_t i = 0; i < json_array_size(peers); i++) {
            const json_t *peer = json_array_get(peers, i);
            double ratio = ctl_figure_ratio(figure, result, peer);
            if (ratio > 0 && ratio < least && !json_is_false(json_object_get(peer, "verified"))) {
                least = ratio;
                worst = figure;
            }
        }
    bool slow = worst && least < SLOW_BELOW;
    json_object_set_new(result, "percent_of_best", json_integer((json_int_t)(100 * least + 0.5)));
    json_object_set_new(result, "slow", json_boolean(slow));
    if (slow)
        ctl_row_blame(result, "SLOW", figures, worst);
}

/* Moves `from` to `to` a case at a time, so that peers are neighbours. */
static void move_by_case(json_t *from, json_t *to, const ctl_figure_t *figures)
{
    while (json_array_size(from)) {
        json_t *peers = json_array();
        const char *name = ctl_row_text(json_array_get(from, 0), "case");
        for (size_t i = 0; peers && i < json_array_size(from);) {
            if (strcmp(name, ctl_row_text(json_array_get(from, i), "case")) == 0 &&
                json_array_append(peers, json_array_get(from, i)) == 0)
                json_array_remove(from, i);
            else
                i++;
        }
        size_t count = json_array_size(peers);
        for (size_t i = 0; figures && i < count; i++)
            rank(json_array_get(peers, i), peers, figures);
        json_array_extend(to, peers);
        json_decref(peers);
        if (count == 0)
            return;
    }
}

static json_t *rows_of(const json_t *results, const char *rows_key)
{
    json_t *rows = json_array();
    for (size_t i = 0; i < json_array_size(results); i++) {
        json_t *result = json_array_get(results, i);
        const json_t *inner = rows_key ? json_object_get(result, rows_key) : NULL;
        if (!inner)
            json_array_append(rows, result);
        for (size_t j = 0; j < json_array_size(inner); j++)
            json_array_append_new(
                rows, ctl_json_merge(json_copy(result), json_incref(json_array_get(inner, j))));
    }
    return rows;
}

static void print_table(const json_t *results, const ctl_sheet_t *sheet, bool private_daemon)
{
    ctl_column_t columns[CTL_MAX_COLUMNS + 1] = {{0}};
    size_t count = 0;
    if (!private_daemon)
        columns[count++] = (ctl_column_t){"endpoint", "node", CTL_CELL_TEXT};
    if (!sheet->whole_node)
        columns[count++] = (ctl_column_t){"device", "device", CTL_CELL_TEXT};
    for (const ctl_column_t *own = sheet->columns; own->key && count < CTL_MAX_COLUMNS - 2; own++)
        if (strcmp(own->key, "note") != 0)
            columns[count++] = *own;
    columns[count++] = (ctl_column_t){"percent_of_best", "% of best", CTL_CELL_INTEGER};
    columns[count++] = (ctl_column_t){"note", "note", CTL_CELL_TEXT};
    json_t *rows = rows_of(results, sheet->rows_key);
    ctl_table_print(stdout, columns, rows);
    json_decref(rows);
}

/* An argument that every node's run refuses is a mistake in the command, not in the nodes. */
static const char *usage_error_of(const ctl_node_run_t *runs, size_t count)
{
    const char *message = NULL;
    for (size_t i = 0; i < count; i++) {
        const json_t *failure = ctl_node_run_failure(&runs[i]);
        if (!failure)
            return NULL;
        if (strcmp(ctl_row_text(failure, "status"), dev_status_name(DEV_ERR_INVALID)) == 0)
            message = ctl_row_text(failure, "error");
    }
    return message;
}

dev_status_t ctl_tally_report(const ctl_node_run_t *runs, size_t count, const ctl_sheet_t *sheet,
                              ctl_report_t *report, dev_error_t *err)
{
    const char *usage_error = usage_error_of(runs, count);
    if (usage_error)
        return dev_fail(err, DEV_ERR_INVALID, "%s", usage_error);

    json_t *succeeded = json_array(), *failures = json_array(),
           *all = report->results = json_array();
    for (size_t i = 0; i < count; i++) {
        json_t *failure = ctl_node_run_failure(&runs[i]);
        for (size_t j = 0; j + (failure != NULL) < json_array_size(runs[i].results); j++)
            json_array_append(succeeded, json_array_get(runs[i].results, j));
        if (failure && json_array_append(failures, failure) == 0)
            ctl_row_note(failure, ctl_text("FAILED: %s", ctl_row_text(failure, "error")).text);
    }
    move_by_case(succeeded, all, sheet->figures);
    json_array_extend(all, failures);
    size_t failed = json_array_size(failures);
    json_decref(succeeded);
    json_decref(failures);

    if (json_array_size(all) == 0)
        ctl_report_say(report, "there is nothing to list");
    else if (!report->json)
        print_table(all, sheet, report->target->local);
    for (size_t i = 0; report->json && i < json_array_size(all); i++)
        DEV_TRY(ctl_report_print_object(json_array_get(all, i), err));
    if (failed)
        return dev_fail(err, DEV_ERR_UNREACHABLE, "%zu of %zu failed; the rows say why", failed,
                        count);
    return DEV_OK;
}
