#include "client/devctl/output/table.h"

#include "client/devctl/text.h"
#include "proto/units.h"

#define GAP 2

dev_text_t ctl_cell_text(const ctl_column_t *column, const json_t *row)
{
    const json_t *value = json_object_get(row, column->key);
    if (!value || json_is_null(value))
        return (dev_text_t){""};
    switch (column->cell) {
    case CTL_CELL_INTEGER:
        return ctl_text("%" JSON_INTEGER_FORMAT, json_integer_value(value));
    case CTL_CELL_BYTES:
        return dev_size_text((uint64_t)json_integer_value(value));
    case CTL_CELL_DURATION:
        return ctl_text_duration(json_number_value(value));
    case CTL_CELL_FIGURE:
        return ctl_text_figure(json_number_value(value));
    case CTL_CELL_VERDICT:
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

/* A NULL row is the headings. Padding waits for the next text, so no line ends in spaces. */
static void print_row(FILE *to, const ctl_column_t *columns, const int *widths, size_t count,
                      const json_t *row)
{
    int owed = 0;
    for (size_t i = 0; i < count; i++) {
        if (widths[i] == 0)
            continue;
        dev_text_t cell =
            row ? ctl_cell_text(&columns[i], row) : ctl_text("%s", columns[i].heading);
        const char *text = *cell.text ? cell.text : "-";
        int padding = widths[i] - text_width(text);
        bool left = columns[i].cell == CTL_CELL_TEXT || columns[i].cell == CTL_CELL_VERDICT;
        fprintf(to, "%*s%s", owed + (left ? 0 : padding), "", text);
        owed = GAP + (left ? padding : 0);
    }
    fputc('\n', to);
}

void ctl_table_print(FILE *to, const ctl_column_t *columns, const json_t *rows)
{
    int widths[CTL_MAX_COLUMNS] = {0};
    size_t count = 0;
    for (; count < CTL_MAX_COLUMNS && columns[count].key; count++) {
        int widest = 0;
        for (size_t row = 0; row < json_array_size(rows); row++) {
            int width = text_width(ctl_cell_text(&columns[count], json_array_get(rows, row)).text);
            widest = DEV_MAX(widest, width);
        }
        if (widest > 0)
            widths[count] = DEV_MAX(widest, text_width(columns[count].heading));
    }
    print_row(to, columns, widths, count, NULL);
    for (size_t row = 0; row < json_array_size(rows); row++)
        print_row(to, columns, widths, count, json_array_get(rows, row));
}
