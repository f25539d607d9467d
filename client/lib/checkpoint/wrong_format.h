/* The kinds of file that people mistake for a checkpoint. */
#ifndef DEV_CLIENT_CHECKPOINT_WRONG_FORMAT_H
#define DEV_CLIENT_CHECKPOINT_WRONG_FORMAT_H

#include "client/lib/checkpoint/files.h"

/* Fails, saying what the file is and what to do, if it is empty or starts as one of them does. Some
 * safetensors files start as a pickle does, so ask only about one that is not plausible. */
dev_status_t dev_refuse_wrong_format(const dev_file_t *file, dev_error_t *err);

#endif
