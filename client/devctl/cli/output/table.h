/* Prints JSON objects as an aligned table. */
#ifndef DEVCTL_CLI_OUTPUT_TABLE_H
#define DEVCTL_CLI_OUTPUT_TABLE_H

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

#endif
