/* The emulated GPU, as a kernel sees it. */
#ifndef DEV_TESTS_GPU_MACHINE_H
#define DEV_TESTS_GPU_MACHINE_H

#include "tests/gpu/emulator/emulator.h"

struct emulator_kernel {
    const char *symbol;
    void (*run)(const void *args);
    size_t args_size;
};

/* The kernels of this program, then NULL. */
extern const emulator_kernel_t *const emulator_kernels[];

/* What is running now. */
extern struct emulator_state {
    const char *arch;
    int64_t block;
    uint32_t thread;
    int64_t double_products; /* since the program began */
} emulator_state;

/* Ends the launch with an error. It does not return. */
void emulator_fault(const char *format, ...) DEV_PRINTF(1, 2);

/* The block's shared memory, which starts as bytes of 0xFF: NaN in every float type. */
void *emulator_shared(size_t size);

void emulator_barrier(void);

/* What one lane gives to an operation of its whole wave, and takes from it. */
typedef struct {
    uint64_t a, b;
    uint32_t sums[4];
} emulator_lane_t;

/* Waits for the wave. Then `apply` runs once, on all its lanes. */
typedef void emulator_wave_fn(const void *context, emulator_lane_t *lanes, uint32_t count);
void emulator_wave_op(emulator_wave_fn *apply, const void *context, emulator_lane_t *lane);

/* ---- The instructions, from instructions.c --------------------------------------------------- */

uint32_t emulator_exchange(uint32_t value, uint32_t mask);

typedef enum {
    EMULATOR_MFMA_F32,
    EMULATOR_MFMA_F16,
    EMULATOR_MFMA_BF16,
    EMULATOR_MFMA_BF16_K8,
    EMULATOR_MFMA_INT8,
    EMULATOR_MFMA_INT8_K16,
    EMULATOR_MMAC_F16,
    EMULATOR_MMAC_BF16,
} emulator_matrix_t;

/* `a` and `b` have `size` bytes each, and `sums` is four floats or int32s. */
void emulator_matrix(emulator_matrix_t instruction, const void *a, const void *b, size_t size,
                     void *sums);

#endif
