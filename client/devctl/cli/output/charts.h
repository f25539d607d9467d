/* A benchmark's run as one page: a bar chart for each figure, then the table. */
#ifndef DEVCTL_CLI_OUTPUT_CHARTS_H
#define DEVCTL_CLI_OUTPUT_CHARTS_H

#include "client/devctl/cli/output/sheet.h"

/* `run` is as --save writes it. */
void ctl_charts_print(FILE *file, const json_t *run, const ctl_sheet_t *sheet);

#endif
