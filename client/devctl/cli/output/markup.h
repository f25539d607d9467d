/* Writing XML and HTML. */
#ifndef DEVCTL_CLI_OUTPUT_MARKUP_H
#define DEVCTL_CLI_OUTPUT_MARKUP_H

#include <stdio.h>

#include "proto/base/error.h"

/* fprintf() in which every conversion is %s and is escaped. The arguments are UTF-8 without control
 * characters, as a result's texts are. */
void ctl_markup_print(FILE *file, const char *format, ...) DEV_PRINTF(2, 3);

/* Starts a page that has no script and fetches nothing, with `style` after the common rules. */
void ctl_markup_start_page(FILE *file, const char *style);

#endif
