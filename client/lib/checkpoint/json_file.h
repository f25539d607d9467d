/* The JSON files of a model's folder, read as Python's json module reads them. */
#ifndef DEV_CLIENT_CHECKPOINT_JSON_FILE_H
#define DEV_CLIENT_CHECKPOINT_JSON_FILE_H

#include "client/lib/checkpoint/files.h"

#include <jansson.h>

/* Parses a file that holds one object, which the caller releases. Of keys that repeat, the last
 * counts. NaN, an infinity and a number out of range read as 0. In a string, a NUL and half of a
 * surrogate pair read as U+FFFD. Messages do not name the file. */
dev_status_t dev_json_file_load(const dev_file_t *file, json_t **out_object, dev_error_t *err);

#endif
