/* A model's folder, as Hugging Face lays it out. */
#ifndef DEV_CLIENT_CHECKPOINT_FOLDER_H
#define DEV_CLIENT_CHECKPOINT_FOLDER_H

#include "client/lib/checkpoint/state.h"

/* The file or the index to open in `folder`. A models--* folder of the cache stands for its current
 * snapshot. If there are only weights of another format it gives those, for the reader to name. */
dev_status_t dev_folder_find(const char *folder, dev_file_path_t *out_path, dev_error_t *err);

/* Whether a name in the folder matches a shell pattern. */
bool dev_folder_has(const char *folder, const char *pattern);

#endif
