/* A model's folder, as Hugging Face lays it out. */
#ifndef DEV_CLIENT_STATE_FOLDER_H
#define DEV_CLIENT_STATE_FOLDER_H

#include "client/lib/state/state.h"

/* The file or the index to open in `folder`. A models--* folder of the cache stands for its current
 * snapshot. If there are only weights of another format it gives those, for the reader to name. */
dev_status_t dev_folder_find(const char *folder, dev_file_path_t *out_path, dev_error_t *err);

/* transformers leaves out a language model's head if it is tied to the embeddings. Adds that tie if
 * the folder's config.json makes it certain; one that is absent or unreadable does not. */
dev_status_t dev_folder_add_tie(const char *folder, dev_state_t *state, dev_error_t *err);

#endif
