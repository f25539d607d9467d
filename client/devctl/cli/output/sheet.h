/* A command's results, which are JSON objects: printing them as an aligned table, and the sheet
 * that describes them. */
#ifndef DEVCTL_CLI_OUTPUT_SHEET_H
#define DEVCTL_CLI_OUTPUT_SHEET_H

#include <jansson.h>
#include <stdio.h>

#include "proto/base/error.h"

#define CTL_MAX_COLUMNS 24

typedef enum {
    CTL_CELL_TEXT,
    CTL_CELL_NAMES, /* from a list of texts */
    CTL_CELL_INTEGER,
    CTL_CELL_BYTES,    /* "1.5 GiB" */
    CTL_CELL_DURATION, /* from microseconds */
    CTL_CELL_SECONDS,  /* whole ones, from milliseconds */
    CTL_CELL_FIGURE,   /* a measured number */
    CTL_CELL_CHECK,    /* from a boolean: "ok" or "WRONG" */
} ctl_cell_t;

/* A list of columns ends with a zeroed entry. */
typedef struct {
    const char *key;
    const char *heading;
    ctl_cell_t cell;
} ctl_column_t;

/* "" for no value. */
dev_text_t ctl_cell_text(const ctl_column_t *column, const json_t *row);

/* `rows` is an array of objects. A column that no row has a value for is left out. */
void ctl_table_print(FILE *to, const ctl_column_t *columns, const json_t *rows);

/* The same in steps, for more rows than should be held at once: fit every row, then print the
 * headings and each row. Set `columns`, and zero the rest. */
typedef struct {
    const ctl_column_t *columns;
    int widths[CTL_MAX_COLUMNS];
} ctl_table_t;

void ctl_table_fit(ctl_table_t *table, const json_t *row);

/* A NULL row is the headings. */
void ctl_table_print_row(FILE *to, const ctl_table_t *table, const json_t *row);

/* A list of figures ends with a zeroed entry. */
typedef struct {
    const char *key;
    const char *name; /* with its unit: "upload, GB/s" */
    bool lower_is_better;
} ctl_figure_t;

/* What a command says of its results, so that those of many nodes, devices and runs can be set side
 * by side. A command without a sheet takes one device of one node. */
typedef struct {
    const ctl_column_t *columns;
    /* A benchmark's. Each of its results also has "case", a text that says all that was measured.
     */
    const ctl_figure_t *figures;

    bool whole_node;      /* it runs once for a node, not for each device */
    const char *rows_key; /* its result holds the table's rows, in an array under this key */
} ctl_sheet_t;

/* The last of a benchmark's columns. */
// clang-format off
#define CTL_NOTE_COLUMNS {"change", "change", CTL_CELL_TEXT}, {"note", "note", CTL_CELL_TEXT}
// clang-format on

/* A text of a result, or "". */
const char *ctl_row_text(const json_t *result, const char *key);

/* Adds to the result's "note", which is for people. */
void ctl_row_note(json_t *result, const char *note);

/* Notes a label, such as "SLOW", with the figure at fault if there are several. */
void ctl_row_blame(json_t *result, const char *label, const ctl_figure_t *figures,
                   const ctl_figure_t *at_fault);

/* How many times better the figure is in `result` than in `other`; 0 if either lacks it. */
double ctl_figure_ratio(const ctl_figure_t *figure, const json_t *result, const json_t *other);

/* In charts.c. Prints a benchmark's run as one page: a bar chart for each figure, then the table.
 * `run` is as --save writes it. */
void ctl_charts_print(FILE *file, const json_t *run, const ctl_sheet_t *sheet);

#endif
