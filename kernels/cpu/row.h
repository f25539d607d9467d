/* How the CPU runs an op. Each op of the list has a row, dev_cpu_NAME. */
#ifndef DEV_KERNELS_CPU_ROW_H
#define DEV_KERNELS_CPU_ROW_H

#include "kernels/cpu/cpu.h"
#include "kernels/cpu/isa.h"
#include "kernels/cpu/pool.h"

/* Matmul's scratch: 32 MiB and 4 MiB a thread, which become resident only as they are used. */
typedef struct dev_multiplier dev_multiplier_t;

/* `isa` is usable, and `pool` outlives the result, which the caller ends with
 * dev_multiplier_destroy(). */
dev_status_t dev_multiplier_create(dev_pool_t *pool, dev_isa_t isa,
                                   dev_multiplier_t **out_multiplier, dev_error_t *err);
void dev_multiplier_destroy(dev_multiplier_t **multiplier);

struct dev_cpu {
    dev_isa_t isa;
    dev_pool_t *pool;
    dev_multiplier_t *multiplier;
    void *scratch;
    size_t scratch_bytes;
};

/* At least that many bytes for the op that is running, aligned to a cache line and holding
 * anything; or NULL. It is kept for later ops, so it should not grow with the operands. */
void *dev_cpu_scratch(dev_cpu_t *cpu, size_t bytes);

typedef struct {
    /* As dev_cpu_fits(). NULL: it runs all that the description allows. */
    dev_status_t (*fits)(const dev_op_t *op, dev_error_t *err);
    /* Runs an op that fits and has valid counts and indices. Returns the kernel's name, a static
     * string; or NULL, having written nothing, if the host lacks the memory for its scratch.
     * Short tasks on the pool can be suspended and aborted as they are; see dev_checkpoint(). */
    const char *(*run)(dev_cpu_t *cpu, const dev_op_t *op);
} dev_cpu_row_t;

#define DEV_CPU_DECLARE(constant, code, name) extern const dev_cpu_row_t dev_cpu_##name;
#define DEV_CPU_ENTRY(constant, code, name)   [DEV_OP_INDEX(code)] = &dev_cpu_##name,
DEV_OPS(DEV_CPU_DECLARE)
extern const dev_cpu_row_t *const dev_cpu_list[DEV_MAX_OPS];

/* Copies between operands of one layout, neither empty nor quantised. Returns the kernel's name. */
const char *dev_move_strided(dev_pool_t *pool, const dev_operand_t *in, const dev_operand_t *out);

/* `out` is not quantised. */
void dev_move_fill(dev_pool_t *pool, double value, const dev_operand_t *out);

#endif
