/* Stands in for the compiler's <immintrin.h>: SIMDe, and below it the intrinsics that SIMDe lacks.
 * A masked load or store touches only its own lanes, so that ASan sees what the CPU would do. */
#ifndef DEV_TESTS_EMULATION_IMMINTRIN_H
#define DEV_TESTS_EMULATION_IMMINTRIN_H

#define SIMDE_ENABLE_NATIVE_ALIASES
#define SIMDE_NO_INLINE
#include <simde/x86/avx512.h>
#include <simde/x86/f16c.h>
#include <simde/x86/fma.h>

#endif
