/* Picks cases by name. Names match whatever their case, and may hold the wildcards of a shell. One
 * that matches no case is bad usage, so that a typing error cannot pass for success. */
#ifndef DEVCTL_CONFORMANCE_CHOICE_H
#define DEVCTL_CONFORMANCE_CHOICE_H

#include "client/devctl/conformance/run_log.h"

/* Marks as wanted what a list of names matches. Commas or spaces separate them. */
dev_status_t ctl_choose_names(ctl_run_log_t *run_log, const char *names, dev_error_t *err);

/* The same from a file with one name a line and # comments, or from standard input for "-". */
dev_status_t ctl_choose_from_file(ctl_run_log_t *run_log, const char *path, dev_error_t *err);

#endif
