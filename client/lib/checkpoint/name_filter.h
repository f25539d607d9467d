/* Picks a state's entries by name. */
#ifndef DEV_CLIENT_CHECKPOINT_NAME_FILTER_H
#define DEV_CLIENT_CHECKPOINT_NAME_FILTER_H

#include "client/lib/checkpoint/state.h"

/* Adds the entries that the patterns take, and all the metadata, to an empty state. Their sources
 * are still those of `whole`. A pattern that matches nothing is an error, and so is taking nothing.
 */
dev_status_t dev_state_select(const dev_state_t *whole, const dev_checkpoint_options_t *patterns,
                              dev_state_t *chosen, dev_error_t *err);

#endif
