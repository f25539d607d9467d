/* The winners of `devctl tune`: a kernel's name for each shape of matmul. There is one file in the
 * state directory for each model of device, which all the workers of that model share. */
#ifndef DEV_SERVER_WORKER_EXEC_TUNING_H
#define DEV_SERVER_WORKER_EXEC_TUNING_H

#include <limits.h>
#include <sys/stat.h>

#include "server/backends/backend.h"

#define TUNING_VERSION    1
#define TUNING_MAX_SHAPES 4096

/* What a winner is kept by. All zeros is no shape. */
typedef struct {
    dev_opcode_t code;
    dev_dtype_t a, b, out;
    dev_matmul_args_t args;
} tuning_shape_t;

/* The fields but the first are private. */
typedef struct {
    uint64_t version;          /* rises when the winners change, or the kernels that they name */
    char path[PATH_MAX + 256]; /* "" if there is no state directory */
    struct stat seen;
    struct json_t *winners;
    struct {
        tuning_shape_t shape;
        const char *kernel;
    } recent[64]; /* by a hash of the shape: making a key takes longer than a small op */
} tuning_t;

tuning_shape_t tuning_shape_of(const dev_op_t *matmul);

void tuning_open(tuning_t *tuning, const char *state_dir, const char *kind,
                 const backend_info_t *info);
void tuning_close(tuning_t *tuning);

/* Reads the file if it has changed. One that cannot be used is logged, and counts as empty. */
void tuning_refresh(tuning_t *tuning);

/* NULL if there is none. An M shares its winner with all that round up to the same power of two. */
const char *tuning_find(tuning_t *tuning, const tuning_shape_t *shape);

/* Replaces the file in one step. A NULL `kernel` forgets the shape. */
dev_status_t tuning_store(tuning_t *tuning, const tuning_shape_t *shape, const char *kernel,
                          dev_error_t *err);

#endif
