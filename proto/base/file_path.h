/* The paths of files, held by value. */
#ifndef DEV_PROTO_BASE_FILE_PATH_H
#define DEV_PROTO_BASE_FILE_PATH_H

#include <limits.h>

#define DEV_FILE_PATH_MOST_SHOWN 300

/* Room for one byte more than the system takes, so that it refuses a path that was cut. */
typedef struct {
    char text[PATH_MAX + 1];
} dev_file_path_t;

/* A NULL or empty folder is the current one. */
dev_file_path_t dev_file_path_join(const char *folder, const char *name);

dev_file_path_t dev_file_path_folder(const char *path);

/* As much of the end of a path as leaves room in a message for the cause. */
const char *dev_file_path_shown(const char *path);

#endif
