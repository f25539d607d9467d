/* Tells the files that --generate wrote from a user's own, by a list of their sizes and times that
 * it keeps in the case's folder. */
#ifndef DEVCTL_RECIPE_GENERATED_H
#define DEVCTL_RECIPE_GENERATED_H

#include "proto/error.h"

/* `names` are the files, under `folder`, that --generate writes for a case. NULL ends them. */

/* Fails if one of them is there, and is not as --generate left it. */
dev_status_t ctl_generated_check(const char *folder, const char *const *names, dev_error_t *err);

/* Adds them to the list, as they are. */
dev_status_t ctl_generated_note(const char *folder, const char *const *names, dev_error_t *err);

#endif
