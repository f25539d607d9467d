/* The files that sum a run up: a table, JUnit XML and a page. */
#ifndef DEVCTL_CONFORMANCE_SUMMARY_H
#define DEVCTL_CONFORMANCE_SUMMARY_H

#include <stdio.h>

#include "client/devctl/conformance/ledger.h"

#define CTL_PAGE_NAME "report.html"

/* Writes all three into the ledger's folder, if it has one. */
dev_status_t ctl_summary_write(const ctl_ledger_t *ledger, dev_error_t *err);

/* The page is in page.c. */
void ctl_page_print(FILE *file, const ctl_ledger_t *ledger);

#endif
