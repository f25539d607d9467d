/* What kernels/gpu/device/platform.h gives a GPU's compiler, for the host's. It is put ahead of
 * each kernel source, which is otherwise compiled as it is. */
#ifndef DEV_TESTS_GPU_PRELUDE_H
#define DEV_TESTS_GPU_PRELUDE_H

#include <string.h>

#include "kernels/formats.h"
#include "tests/gpu/emulator/machine.h"

#define DEV_FN static inline
#define DEV_UNROLLED
#define DEV_ROLLED
#define DEV_HAS_BUILTIN(name) 0
#define DEV_MATRIX_MAY_FLUSH  (strcmp(emulator_state.arch, "gfx942") != 0)
#define DEV_SHARED(type, name)                                                                     \
    type *const name =                                                                             \
        emulator_shared(sizeof(type)) /* NOLINT(bugprone-macro-parentheses): a type */
#define DEV_DYNAMIC_SHARED(type, name)                                                             \
    type *const name = emulator_shared(0) /* NOLINT(bugprone-macro-parentheses): a type */
#define DEV_AS(type, address) ((type *)aligned_for(address, _Alignof(type)))

/* Two levels, so that `symbol` may be a macro. */
#define DEV_KERNEL(symbol, args_type) DEFINE_KERNEL(symbol, args_type)
#define DEFINE_KERNEL(symbol, args_type)                                                           \
    static void symbol##_body(args_type args);                                                     \
    static void symbol##_run(const void *args)                                                     \
    {                                                                                              \
        symbol##_body(*(const args_type *)args);                                                   \
    }                                                                                              \
    const emulator_kernel_t symbol = {#symbol, symbol##_run, sizeof(args_type)};                   \
    static void symbol##_body(const args_type args)

#define dev_args_afresh(args) (args)
#define dev_pin(value)        (value)
#define dev_barrier           emulator_barrier
#define dev_exchange          emulator_exchange

static inline void *aligned_for(const void *address, size_t alignment)
{
    if ((uintptr_t)address % alignment)
        emulator_fault("accesses %zu bytes at the misaligned address %p", alignment, address);
    return (void *)address;
}

static inline uint32_t dev_thread(void)
{
    return emulator_state.thread;
}

static inline int64_t dev_block(void)
{
    return emulator_state.block;
}

/* As on the hardware, a value that differs between lanes does not survive it. */
static inline uint32_t dev_uniform(uint32_t value)
{
    return emulator_exchange(value, dev_thread());
}

static inline uint32_t dev_lookup4(uint64_t table, uint32_t indices)
{
    uint32_t bytes = 0;
    for (uint32_t shift = 0; shift < 32; shift += 8)
        bytes |= (uint32_t)(uint8_t)(table >> 8 * (uint8_t)(indices >> shift)) << shift;
    return bytes;
}

static inline float dev_half_to_f32(uint32_t code)
{
    return dev_f16_to_f32((uint16_t)code);
}

static inline uint32_t dev_half_from_f32(float value)
{
    return dev_f16_from_f32(value);
}

/* The product is exact in double. Unlike fmaf(), it needs no call on a CPU without the instruction.
 */
static inline float dev_fma(float a, float b, float c)
{
    return (float)((double)a * b + c);
}

static inline double dev_fma_double(double a, double b, double c)
{
    emulator_state.double_products++;
    return a * b + c;
}

/* The kernels only carry these from memory to an instruction, and not every compiler has the type.
 */
#define _Float16 short

#define MATRIX(instruction, a, b, c)                                                               \
    (emulator_matrix(EMULATOR_##instruction, &(a), &(b), sizeof(a), &(c)), (c))

#define __builtin_amdgcn_mfma_f32_16x16x4f32(a, b, c, ...)      MATRIX(MFMA_F32, a, b, c)
#define __builtin_amdgcn_mfma_f32_16x16x16f16(a, b, c, ...)     MATRIX(MFMA_F16, a, b, c)
#define __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(a, b, c, ...) MATRIX(MFMA_BF16, a, b, c)
#define __builtin_amdgcn_mfma_f32_16x16x8bf16(a, b, c, ...)     MATRIX(MFMA_BF16_K8, a, b, c)
#define __builtin_amdgcn_mfma_i32_16x16x32_i8(a, b, c, ...)     MATRIX(MFMA_INT8, a, b, c)
#define __builtin_amdgcn_mfma_i32_16x16x16i8(a, b, c, ...)      MATRIX(MFMA_INT8_K16, a, b, c)
#define __builtin_amdgcn_mmac_f32_16x16x16f16(a, b, c)          MATRIX(MMAC_F16, a, b, c)
#define __builtin_amdgcn_mmac_f32_16x16x16bf16(a, b, c)         MATRIX(MMAC_BF16, a, b, c)

#endif
