/* The tiled matmul's engine for matrix cores: AMD's MFMA and Hygon's mmac. Four waves of 64 make a
 * 32 × 32 patch, out of one 16 × 16 instruction each.
 *
 * In all of these instructions, lane l supplies a few k of line l % 16 of A and of B. Which k does
 * not matter to a sum, so long as A and B agree. So a lane reads four neighbouring words of its
 * line in one access, and feeds them to as many instructions as that takes. */
#ifndef DEV_KERNELS_GPU_DEVICE_ENGINE_MATRIX_H
#define DEV_KERNELS_GPU_DEVICE_ENGINE_MATRIX_H

#include "kernels/gpu/device/run.h"

#define PATCH_SIDE  32
#define PATCH_WORDS 16 /* of each line, in one step */
#define WAVE        64

#define VECTOR(type, count) type __attribute__((vector_size((count) * sizeof(type))))

/* An operand_t is what a lane gives to one instruction. */
#if defined(MFMA_F32)
typedef float operand_t;
#define INSTRUCTION(a, b, c) __builtin_amdgcn_mfma_f32_16x16x4f32(a, b, c, 0, 0, 0)
#elif defined(MFMA_F16)
typedef VECTOR(_Float16, 4) operand_t;
#define INSTRUCTION(a, b, c) __builtin_amdgcn_mfma_f32_16x16x16f16(a, b, c, 0, 0, 0)
#elif defined(MFMA_BF16)
typedef VECTOR(short, 4) operand_t;
#define INSTRUCTION(a, b, c) __builtin_amdgcn_mfma_f32_16x16x16bf16_1k(a, b, c, 0, 0, 0)
#elif defined(MFMA_BF16_K8)
typedef VECTOR(short, 2) operand_t;
#define INSTRUCTION(a, b, c) __builtin_amdgcn_mfma_f32_16x16x8bf16(a, b, c, 0, 0, 0)
#elif defined(MFMA_INT8_K16)
typedef int32_t operand_t;
#define INSTRUCTION(a, b, c) __builtin_amdgcn_mfma_i32_16x16x16i8(a, b, c, 0, 0, 0)
#elif defined(MFMA_INT8)
typedef int64_t operand_t;
#define INSTRUCTION(a, b, c) __builtin_amdgcn_mfma_i32_16x16x32_i8(a, b, c, 0, 0, 0)

/* DTK's releases and targets spell the mmac builtins in three ways. */
#elif defined(MMAC_F16)
typedef VECTOR(_Float16, 4) operand_t;
#if defined(__gfx938__) && DEV_HAS_BUILTIN(__builtin_hcu_mmac_f32_16x16x16_f16_lit_lts)
#define INSTRUCTION(a, b, c) __builtin_hcu_mmac_f32_16x16x16_f16_lit_lts(a, b, c, false, false)
#elif DEV_HAS_BUILTIN(__builtin_hcu_mmac_f32_16x16x16_f16)
#define INSTRUCTION(a, b, c) __builtin_hcu_mmac_f32_16x16x16_f16(a, b, c)
#else
#define INSTRUCTION(a, b, c) __builtin_amdgcn_mmac_f32_16x16x16f16(a, b, c)
#endif
#elif defined(MMAC_BF16)
typedef VECTOR(short, 4) operand_t;
#if defined(__gfx938__) && DEV_HAS_BUILTIN(__builtin_hcu_mmac_f32_16x16x16_bf16_lit_lts)
#define INSTRUCTION(a, b, c) __builtin_hcu_mmac_f32_16x16x16_bf16_lit_lts(a, b, c, false, false)
#elif DEV_HAS_BUILTIN(__builtin_hcu_mmac_f32_16x16x16_bf16)
#define INSTRUCTION(a, b, c) __builtin_hcu_mmac_f32_16x16x16_bf16(a, b, c)
#else
#define INSTRUCTION(a, b, c) __builtin_amdgcn_mmac_f32_16x16x16bf16(a, b, c)
#endif
#endif

#if WORD_LENGTH == 4
typedef VECTOR(int32_t, 4) patch_t;
#else
typedef VECTOR(float, 4) patch_t;
#endif

DEV_FN uint32_t patch_a_line(void)
{
    return dev_thread() / (2 * WAVE) * 16 + dev_thread() % 16;
}

DEV_FN uint32_t patch_b_line(void)
{
    return dev_thread() / WAVE % 2 * 16 + dev_thread() % 16;
}

DEV_FN uint32_t patch_word(void)
{
    return dev_thread() % WAVE / 16 * 4;
}

DEV_FN void patch_multiply(dev_quad_t a, dev_quad_t b, patch_t *patch)
{
    DEV_UNROLLED
    for (size_t word = 0; word < 4; word += sizeof(operand_t) / 4) {
        operand_t x, y;
        __builtin_memcpy(&x, &a.words[word], sizeof x);
        __builtin_memcpy(&y, &b.words[word], sizeof y);
        *patch = INSTRUCTION(x, y, *patch);
    }
}

/* The two makers deal the sums out to the lanes differently. */
DEV_FN void patch_store(const patch_t *patch, uint32_t *sums, uint32_t pitch)
{
    uint32_t quarter = dev_thread() % WAVE / 16, bits[4];
    __builtin_memcpy(bits, patch, sizeof bits);
    DEV_UNROLLED
    for (uint32_t r = 0; r < 4; r++) {
#if defined(MMAC_F16) || defined(MMAC_BF16)
        uint32_t row = patch_a_line(), column = patch_b_line() / 16 * 16 + quarter + 4 * r;
#else
        uint32_t row = patch_a_line() / 16 * 16 + 4 * quarter + r, column = patch_b_line();
#endif
        sums[row * pitch + column] = bits[r];
    }
}

#endif
