/* ACL's element types. A code is an element's bits; a set of types is a mask of SIM_TYPE bits. */
#ifndef DEV_TESTS_ACL_NUMBER_H
#define DEV_TESTS_ACL_NUMBER_H

#include "process.h"

#define SIM_TYPE(name)    (UINT64_C(1) << ACL_##name)
#define SIM_HALVES        (SIM_TYPE(F16) | SIM_TYPE(BF16))
#define SIM_FLOATS        (SIM_HALVES | SIM_TYPE(F32))
#define SIM_FP8           (SIM_TYPE(E4M3) | SIM_TYPE(E5M2))
#define SIM_MX            (SIM_FP8 | SIM_TYPE(E2M1))
#define SIM_SIGNED        (SIM_TYPE(I8) | SIM_TYPE(I16) | SIM_TYPE(I32) | SIM_TYPE(I64))
#define SIM_WIDE_UNSIGNED (SIM_TYPE(U16) | SIM_TYPE(U32) | SIM_TYPE(U64))
#define SIM_INTEGERS      (SIM_SIGNED | SIM_TYPE(U8) | SIM_WIDE_UNSIGNED)
#define SIM_ARITHMETIC    (SIM_FLOATS | SIM_TYPE(F64) | SIM_SIGNED | SIM_TYPE(U8))
#define SIM_PLAIN         (SIM_ARITHMETIC | SIM_WIDE_UNSIGNED)

#define SIM_NO_TYPE 63

static inline bool sim_is(int type, uint64_t set)
{
    return set >> type & 1;
}

/* 0 for a type that the stand-in does not know. */
int sim_type_bits(int type);
const char *sim_type_name(int type);

/* The type in which two tensors, or a tensor and a scalar, are combined; or SIM_NO_TYPE. */
int sim_promote(int a, int b);
int sim_promote_scalar(int tensor, int scalar);

/* Whether an operator may store a result of one type as the other. */
bool sim_can_store(int result, int out);

int64_t sim_integer(int type, uint64_t code);
double sim_decode(int type, uint64_t code);

/* Floats round to nearest even and overflow to Inf, or NaN in e4m3; e2m1 saturates. Integers are
 * rounded toward zero, and NaN gives 0. */
uint64_t sim_encode(int type, double value);
uint64_t sim_convert(int from, int to, uint64_t code);

#endif
