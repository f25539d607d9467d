#include "client/devctl/cli/output/sheet.h"

#include "client/devctl/cli/output/json.h"
#include "client/devctl/cli/output/text.h"
#include "proto/base/units.h"

const char *ctl_row_text(const json_t *result, const char *key)
{
    const char *text = json_string_value(json_object_get(result, key));
    return text ? text : "";
}

void ctl_row_note(json_t *result, const char *note)
{
    const char *before = ctl_row_text(result, "note");
    json_object_set_new(result, "note",
                        ctl_json_text(ctl_text("%s%s%s", before, *before ? "; " : "", note).text));
}

void ctl_row_blame(json_t *result, const char *label, const ctl_figure_t *figures,
                   const ctl_figure_t *at_fault)
{
    ctl_row_note(result, figures[1].key ? ctl_text("%s (%s)", label, at_fault->name).text : label);
}

double ctl_figure_ratio(const ctl_figure_t *figure, const json_t *result, const json_t *other)
{
    double own = json_number_value(json_object_get(result, figure->key));
    double others = json_number_value(json_object_get(other, figure->key));
    if (own <= 0 || others <= 0)
        return 0;
    return figure->lower_is_better ? others / own : own / others;
}

/* ---- Tables ---- */

#define GAP 2

static dev_text_t names_text(const json_t *names)
{
    dev_text_t text = {""};
    for (size_t i = 0; i < json_array_size(names); i++)
        text = ctl_text("%s%s%s", text.text, i ? "," : "",
                        json_string_value(json_array_get(names, i)));
    return dev_text_shown(text.text);
}

dev_text_t ctl_cell_text(const ctl_column_t *column, const json_t *row)
{
    const json_t *value = json_object_get(row, column->key);
    if (!value || json_is_null(value))
        return (dev_text_t){""};
    switch (column->cell) {
    case CTL_CELL_NAMES:
        return names_text(value);
    case CTL_CELL_INTEGER:
        return ctl_text("%" JSON_INTEGER_FORMAT, json_integer_value(value));
    case CTL_CELL_BYTES:
        return dev_size_text((uint64_t)json_integer_value(value));
    case CTL_CELL_DURATION:
        return ctl_text_duration(json_number_value(value));
    case CTL_CELL_SECONDS:
        return ctl_text("%" JSON_INTEGER_FORMAT, json_integer_value(value) / 1000);
    case CTL_CELL_FIGURE:
        return ctl_text_figure(json_number_value(value));
    case CTL_CELL_CHECK:
        return ctl_text("%s", json_is_true(value) ? "ok" : "WRONG");
    case CTL_CELL_TEXT:
        break;
    }
    return dev_text_printable(json_string_value(value), json_string_length(value));
}

static int text_width(const char *text)
{
    int width = 0;
    for (; *text; text++)
        width += (*text & 0xC0) != 0x80;
    return width;
}

void ctl_table_fit(ctl_table_t *table, const json_t *row)
{
    for (size_t i = 0; i < CTL_MAX_COLUMNS && table->columns[i].key; i++) {
        int width = text_width(ctl_cell_text(&table->columns[i], row).text);
        if (width > table->widths[i])
            table->widths[i] = DEV_MAX(width, text_width(table->columns[i].heading));
    }
}

/* Padding waits for the next text, so no line ends in spaces. */
void ctl_table_print_row(FILE *to, const ctl_table_t *table, const json_t *row)
{
    int owed = 0;
    for (size_t i = 0; i < CTL_MAX_COLUMNS; i++) {
        if (table->widths[i] == 0)
            continue;
        const ctl_column_t *column = &table->columns[i];
        dev_text_t cell = row ? ctl_cell_text(column, row) : ctl_text("%s", column->heading);
        const char *text = *cell.text ? cell.text : "-";
        int padding = table->widths[i] - text_width(text);
        bool left = column->cell == CTL_CELL_TEXT || column->cell == CTL_CELL_NAMES ||
                    column->cell == CTL_CELL_CHECK;
        fprintf(to, "%*s%s", owed + (left ? 0 : padding), "", text);
        owed = GAP + (left ? padding : 0);
    }
    fputc('\n', to);
}

void ctl_table_print(FILE *to, const ctl_column_t *columns, const json_t *rows)
{
    ctl_table_t table = {.columns = columns};
    for (size_t i = 0; i < json_array_size(rows); i++)
        ctl_table_fit(&table, json_array_get(rows, i));
    ctl_table_print_row(to, &table, NULL);
    for (size_t i = 0; i < json_array_size(rows); i++)
        ctl_table_print_row(to, &table, json_array_get(rows, i));
}
