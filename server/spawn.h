/* The daemon's child processes. Each is this binary again, by exec, so that no vendor runtime ever
 * meets the remains of a fork. */
#ifndef DEV_SERVER_SPAWN_H
#define DEV_SERVER_SPAWN_H

#include <sys/types.h>

#include "proto/base/error.h"

/* Starts `devd FLAG ARGUMENT`, joined to *out_socket by a SOCK_SEQPACKET pair. The caller closes
 * that and reaps the child. */
dev_status_t spawn_start(const char *flag, const char *argument, pid_t *out_pid, int *out_socket,
                         dev_error_t *err);

/* The child's first call. Names the process, ties its life to its parent's, and returns its end of
 * the pair; or -1 if it was not started by spawn_start(), or its parent has gone. */
int spawn_adopt(const char *process_name);

/* "was killed by signal 11 (Segmentation fault)", for a status from waitpid(). */
dev_text_t spawn_exit_text(int status);

#endif
