/* All that the kernels need from a compiler, for HIP and for CUDA. No vendor header or device
 * library is used, so a bare clang builds them.
 *
 * The kernels are written in what C and C++ share, with every function inlined. A C compiler builds
 * them too, given its own definitions of these names: that is how the tests run them. */
#ifndef DEV_KERNELS_GPU_DEVICE_PLATFORM_H
#define DEV_KERNELS_GPU_DEVICE_PLATFORM_H

#include "kernels/gpu/device/args.h"

#define DEV_THREADS 256 /* in every block: DTK's default bound, and whole waves of 32 or 64 */
#define DEV_TEAM    32  /* neighbouring threads that share a wave at either size */

#if defined(__HIP__) || defined(__CUDACC__)
#define DEV_FN        static __attribute__((device, always_inline)) inline
#define DEV_FORMAT_FN DEV_FN
#define DEV_UNROLLED  _Pragma("unroll")
#define DEV_ROLLED    _Pragma("unroll 1")

/* Declares `name`, a pointer to the block's shared memory (LDS). One to a kernel. */
#define DEV_SHARED(type, name)                                                                     \
    static __attribute__((shared)) type name##_memory;                                             \
    type *name = &name##_memory

/* The same for an array of the launch's `shared_bytes`, in the place of that. */
#define DEV_DYNAMIC_SHARED(type, name) extern __attribute__((shared)) type name[]

/* `address` as a pointer to `type`, for which it is aligned. */
#define DEV_AS(type, address) ((type *)(address))
#endif

#if defined(__HIP__)

#define DEV_KERNEL(symbol, args_type)                                                              \
    extern "C" __attribute__((global, amdgpu_flat_work_group_size(DEV_THREADS, DEV_THREADS))) void \
    symbol(const args_type args)

#define DEV_HAS_BUILTIN(name) __has_builtin(name)

/* gfx90a's 16-bit matrix instructions read subnormals as zero. Only these are known not to. */
#if defined(__gfx942__) || defined(__gfx950__)
#define DEV_MATRIX_MAY_FLUSH false
#else
#define DEV_MATRIX_MAY_FLUSH true
#endif

DEV_FN uint32_t dev_thread(void)
{
    return __builtin_amdgcn_workitem_id_x();
}

DEV_FN int64_t dev_block(void)
{
    return (int64_t)__builtin_amdgcn_workgroup_id_y() *
               (__builtin_amdgcn_grid_size_x() / DEV_THREADS) +
           __builtin_amdgcn_workgroup_id_x();
}

DEV_FN void dev_barrier(void)
{
    __builtin_amdgcn_fence(__ATOMIC_RELEASE, "workgroup");
    __builtin_amdgcn_s_barrier();
    __builtin_amdgcn_fence(__ATOMIC_ACQUIRE, "workgroup");
}

/* The value of thread dev_thread() ^ mask, for a mask below DEV_TEAM. The whole wave calls it. */
DEV_FN uint32_t dev_exchange(uint32_t value, uint32_t mask)
{
    return __builtin_amdgcn_ds_bpermute((dev_thread() ^ mask) * 4, value);
}

/* Returns a value that the whole block shares, so that it can live in a scalar register. */
DEV_FN uint32_t dev_uniform(uint32_t value)
{
    return __builtin_amdgcn_readfirstlane(value);
}

/* The kernel's argument again, at an address that the compiler cannot recognise. It loads every
 * field at the kernel's entry otherwise, and those that only the finish needs crowd the main loop's
 * scalar registers out. */
DEV_FN const dev_gpu_matmul_args_t *dev_args_afresh(const dev_gpu_matmul_args_t *)
{
    auto address = __builtin_amdgcn_kernarg_segment_ptr();
    asm volatile("" : "+s"(address));
    return (const dev_gpu_matmul_args_t *)address;
}

/* Returns `value`, which must be in a register at this very point. The compiler can neither put off
 * the load or the arithmetic that makes it, nor hoist what uses it out of a loop. */
DEV_FN uint32_t dev_pin(uint32_t value)
{
    asm volatile("" : "+v"(value));
    return value;
}

/* Each byte of `indices`, from 0 to 7, chooses a byte of `table`. */
DEV_FN uint32_t dev_lookup4(uint64_t table, uint32_t indices)
{
    return __builtin_amdgcn_perm((uint32_t)(table >> 32), (uint32_t)table, indices);
}

DEV_FN float dev_half_to_f32(uint32_t code)
{
    return __builtin_bit_cast(_Float16, (uint16_t)code);
}

DEV_FN uint32_t dev_half_from_f32(float value)
{
    return __builtin_bit_cast(uint16_t, (_Float16)value);
}

DEV_FN float dev_fma(float a, float b, float c)
{
    return __builtin_fmaf(a, b, c);
}

DEV_FN double dev_fma_double(double a, double b, double c)
{
    return __builtin_fma(a, b, c);
}

#if defined(__gfx906__) || defined(__gfx908__) || defined(__gfx90a__) || defined(__gfx942__) ||    \
    defined(__gfx950__)
#define DEV_DOT4(a, b, sum) __builtin_amdgcn_sdot4(a, b, sum, false)
#endif

#elif defined(__CUDACC__)

#define DEV_KERNEL(symbol, args_type)                                                              \
    extern "C" __global__ void __launch_bounds__(DEV_THREADS) symbol(const args_type args)

#define DEV_MATRIX_MAY_FLUSH false
#define DEV_DOT4(a, b, sum)  __dp4a((int)(a), (int)(b), sum)

DEV_FN uint32_t dev_thread(void)
{
    return threadIdx.x;
}

DEV_FN int64_t dev_block(void)
{
    return (int64_t)blockIdx.y * gridDim.x + blockIdx.x;
}

DEV_FN void dev_barrier(void)
{
    __syncthreads();
}

DEV_FN uint32_t dev_exchange(uint32_t value, uint32_t mask)
{
    return __shfl_xor_sync(0xFFFFFFFF, value, mask);
}

DEV_FN uint32_t dev_uniform(uint32_t value)
{
    return value;
}

DEV_FN const dev_gpu_matmul_args_t *dev_args_afresh(const dev_gpu_matmul_args_t *args)
{
    return args;
}

DEV_FN uint32_t dev_pin(uint32_t value)
{
    return value;
}

DEV_FN uint32_t dev_lookup4(uint64_t table, uint32_t indices)
{
    uint32_t nibbles = __byte_perm(indices | indices >> 4, 0, 0x4420);
    return __byte_perm((uint32_t)table, (uint32_t)(table >> 32), nibbles);
}

DEV_FN float dev_half_to_f32(uint32_t code)
{
    float value;
    asm("cvt.f32.f16 %0, %1;" : "=f"(value) : "h"((uint16_t)code));
    return value;
}

DEV_FN uint32_t dev_half_from_f32(float value)
{
    uint16_t code;
    asm("cvt.rn.f16.f32 %0, %1;" : "=h"(code) : "f"(value));
    return code;
}

DEV_FN float dev_fma(float a, float b, float c)
{
    return __fmaf_rn(a, b, c);
}

DEV_FN double dev_fma_double(double a, double b, double c)
{
    return __fma_rn(a, b, c);
}

#endif

#include "kernels/formats.h"

/* `value`, kept from 0 to `most`: how much of a piece lies before an edge. */
DEV_FN uint32_t dev_within(int64_t value, uint32_t most)
{
    return value <= 0 ? 0 : value < most ? (uint32_t)value : most;
}

/* For operands that are not negative. GPUs divide in software, and far faster in 32 bits. */
DEV_FN int64_t dev_divide(int64_t a, int64_t b)
{
    /* NOLINTNEXTLINE(clang-analyzer-core.DivideZero): an empty output is never launched */
    return (a | b) >> 32 ? (int64_t)((uint64_t)a / (uint64_t)b) : (uint32_t)a / (uint32_t)b;
}

#endif
