/* The bars are boxes sized by the style sheet, so they reflow on a narrow screen and print. */
#include "client/devctl/cli/output/sheet.h"

#include <string.h>

#include "client/devctl/cli/output/markup.h"
#include "client/devctl/cli/output/text.h"

static const char style[] =
    "td { font-size: 13px; white-space: nowrap }\n"
    "td:last-child { white-space: normal; min-width: 12rem }\n"
    ".number { text-align: right; font-variant-numeric: tabular-nums }\n"
    ".chart { display: grid; grid-template-columns: fit-content(45%) 1fr auto; gap: 4px .75rem;\n"
    "         align-items: center; font-size: 13px; overflow-wrap: anywhere }\n"
    ".chart h3 { grid-column: 1 / -1; font-size: 13px; margin: .6rem 0 0 }\n"
    ".track { position: relative; height: 1.1rem; border-left: 1px solid var(--line) }\n"
    ".bar { height: 100%; min-width: 1px; background: #3b7dc4; border-radius: 0 3px 3px 0;\n"
    "       print-color-adjust: exact }\n"
    ".bar.bad { background: #d1433f } b.bad, td.bad { color: #d1433f; font-weight: 600 }\n"
    ".saved { position: absolute; top: -2px; bottom: -2px; border-left: 2px solid CanvasText }\n";

static bool is_bad(const json_t *result)
{
    return json_is_true(json_object_get(result, "slow")) ||
           json_is_true(json_object_get(result, "regressed")) ||
           json_is_false(json_object_get(result, "verified")) || json_object_get(result, "error");
}

static dev_text_t place_of(const json_t *result)
{
    bool local = json_is_true(json_object_get(result, "local"));
    return ctl_text("%s %s",
                    local ? "private devd" : dev_text_shown(ctl_row_text(result, "endpoint")).text,
                    dev_text_shown(ctl_row_text(result, "device")).text);
}

static bool has_one_place(const json_t *results)
{
    dev_text_t first = place_of(json_array_get(results, 0));
    for (size_t i = 1; i < json_array_size(results); i++)
        if (strcmp(first.text, place_of(json_array_get(results, i)).text) != 0)
            return false;
    return true;
}

static double value_of(const json_t *result, const ctl_figure_t *figure)
{
    return json_number_value(json_object_get(result, figure->key));
}

static double saved_value_of(const json_t *result, const ctl_figure_t *figure)
{
    return value_of(json_object_get(result, "baseline"), figure);
}

static void print_bar(FILE *file, const char *label, const json_t *result,
                      const ctl_figure_t *figure, double longest)
{
    double value = value_of(result, figure), saved = saved_value_of(result, figure);
    ctl_markup_print(file, "<div>%s</div><div class=\"track\">", label);
    fprintf(file, "<div class=\"bar%s\" style=\"width: %.1f%%\"></div>",
            is_bad(result) ? " bad" : "", 100 * value / longest);
    if (saved > 0)
        fprintf(file, "<div class=\"saved\" style=\"left: %.1f%%\" title=\"saved: %s\"></div>",
                100 * saved / longest, ctl_text_figure(saved).text);
    fprintf(file, "</div><div class=\"number\">%s</div>\n", ctl_text_figure(value).text);
}

/* With several devices the results come a case at a time, and each case has a heading. */
static void print_chart(FILE *file, const json_t *results, const ctl_figure_t *figure)
{
    double longest = 0;
    for (size_t i = 0; i < json_array_size(results); i++) {
        const json_t *result = json_array_get(results, i);
        longest =
            DEV_MAX(longest, DEV_MAX(value_of(result, figure), saved_value_of(result, figure)));
    }
    if (longest <= 0)
        return;
    ctl_markup_print(file, "<h2>%s <small>(%s is better)</small></h2>\n<div class=\"chart\">\n",
                     figure->name, figure->lower_is_better ? "less" : "more");
    bool one_place = has_one_place(results);
    dev_text_t heading = {""};
    for (size_t i = 0; i < json_array_size(results); i++) {
        const json_t *result = json_array_get(results, i);
        dev_text_t name = dev_text_shown(ctl_row_text(result, "case"));
        if (value_of(result, figure) <= 0)
            continue;
        if (!one_place && strcmp(heading.text, name.text) != 0)
            ctl_markup_print(file, "<h3>%s</h3>\n", name.text);
        heading = name;
        print_bar(file, one_place ? name.text : place_of(result).text, result, figure, longest);
    }
    fputs("</div>\n", file);
}

static bool has_values(const json_t *results, const ctl_column_t *column)
{
    for (size_t i = 0; i < json_array_size(results); i++)
        if (*ctl_cell_text(column, json_array_get(results, i)).text)
            return true;
    return false;
}

/* A NULL result is the headings. */
static void print_row(FILE *file, const json_t *results, const ctl_column_t *columns,
                      const json_t *result)
{
    const char *tag = result ? "td" : "th";
    ctl_markup_print(file, "<tr><%s>%s", tag, result ? place_of(result).text : "where");
    for (const ctl_column_t *column = columns; column->key; column++) {
        bool words = column->cell == CTL_CELL_TEXT || column->cell == CTL_CELL_CHECK;
        bool alarming = result && is_bad(result) && strcmp(column->key, "note") == 0;
        if (has_values(results, column))
            ctl_markup_print(file, "<%s class=\"%s\">%s", tag,
                             alarming ? "bad"
                             : words  ? ""
                                      : "number",
                             result ? ctl_cell_text(column, result).text : column->heading);
    }
    fputc('\n', file);
}

static void print_heading(FILE *file, const json_t *run)
{
    const json_t *results = json_object_get(run, "results"), *first = json_array_get(results, 0);
    const char *command = ctl_row_text(run, "command");
    size_t bad = 0;
    bool compared = false;
    for (size_t i = 0; i < json_array_size(results); i++) {
        bad += is_bad(json_array_get(results, i));
        compared |= json_object_get(json_array_get(results, i), "baseline") != NULL;
    }
    ctl_markup_print(file, "<title>devctl %s</title>\n<h1>devctl %s</h1>\n<p class=\"quiet\">",
                     command, command);
    if (has_one_place(results))
        ctl_markup_print(file, "%s (%s) · ", place_of(first).text,
                         dev_text_shown(ctl_row_text(first, "description")).text);
    ctl_markup_print(file, "devctl %s · %s</p>\n", ctl_row_text(run, "version"),
                     ctl_row_text(run, "date"));
    if (bad)
        fprintf(file,
                "<p><b class=\"bad\">%zu of %zu results failed, regressed or lag behind the "
                "others.</b> They are red, and <a href=\"#table\">the table</a> says why.</p>\n",
                bad, json_array_size(results));
    if (compared)
        fputs("<p>The upright line on a bar is the saved run's figure.</p>\n", file);
}

void ctl_charts_print(FILE *file, const json_t *run, const ctl_sheet_t *sheet)
{
    const json_t *results = json_object_get(run, "results");
    ctl_markup_start_page(file, style);
    print_heading(file, run);
    for (const ctl_figure_t *figure = sheet->figures; figure->key; figure++)
        print_chart(file, results, figure);
    fputs("<h2 id=\"table\">All results</h2>\n<div class=\"scroll\"><table>\n", file);
    print_row(file, results, sheet->columns, NULL);
    for (size_t i = 0; i < json_array_size(results); i++)
        print_row(file, results, sheet->columns, json_array_get(results, i));
    fputs("</table></div>\n</html>", file);
}
