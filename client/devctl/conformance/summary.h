/* The files that sum a run up: a table, JUnit XML and a page. */
#ifndef DEVCTL_CONFORMANCE_SUMMARY_H
#define DEVCTL_CONFORMANCE_SUMMARY_H

#include <stdio.h>

#include "client/devctl/conformance/run_log.h"

#define CTL_PAGE_NAME "report.html"

/* Writes all three into the run_log's folder, if it has one. */
dev_status_t ctl_summary_write(const ctl_run_log_t *run_log, dev_error_t *err);

/* The page is in page.c. */
void ctl_page_print(FILE *file, const ctl_run_log_t *run_log);

#endif
