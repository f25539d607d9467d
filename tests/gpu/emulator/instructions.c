/* The instructions that a whole wave takes part in, lane by lane. The layouts are the makers'
 * published ones, so the kernels are checked against those and not against silicon. */
#include <math.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/formats.h"
#include "tests/gpu/emulator/machine.h"

static void exchange(const void *context, emulator_lane_t *lanes, uint32_t count)
{
    (void)context;
    for (uint32_t l = 0; l < count; l++)
        lanes[l].sums[0] = (uint32_t)lanes[(l ^ lanes[l].b) & (count - 1)].a;
}

uint32_t emulator_exchange(uint32_t value, uint32_t mask)
{
    emulator_lane_t lane = {.a = value, .b = mask};
    emulator_wave_op(exchange, NULL, &lane);
    return lane.sums[0];
}

/* ---- 16 × 16 matrix instructions ------------------------------------------------------------- */

#define SIDE  16
#define MAX_K 32

typedef struct {
    const char *name;
    const char *archs;
    dev_dtype_t dtype;
    uint32_t bits; /* of an element */
    uint32_t k;
    bool hygon;
} matrix_t;

static const matrix_t matrices[] = {
    [EMULATOR_MFMA_F32] = {"mfma 16x16x4f32", "gfx908 gfx90a gfx942 gfx950", DEV_F32, 32, 4, false},
    [EMULATOR_MFMA_F16] = {"mfma 16x16x16f16", "gfx908 gfx90a gfx942 gfx950", DEV_F16, 16, 16,
                           false},
    [EMULATOR_MFMA_BF16] = {"mfma 16x16x16bf16_1k", "gfx90a gfx942 gfx950", DEV_BF16, 16, 16,
                            false},
    [EMULATOR_MFMA_BF16_K8] = {"mfma 16x16x8bf16", "gfx908 gfx90a", DEV_BF16, 16, 8, false},
    [EMULATOR_MFMA_INT8] = {"mfma 16x16x32_i8", "gfx942 gfx950", DEV_INT8, 8, 32, false},
    [EMULATOR_MFMA_INT8_K16] = {"mfma 16x16x16i8", "gfx908 gfx90a", DEV_INT8, 8, 16, false},
    [EMULATOR_MMAC_F16] = {"mmac 16x16x16f16", "gfx928 gfx936 gfx938", DEV_F16, 16, 16, true},
    [EMULATOR_MMAC_BF16] = {"mmac 16x16x16bf16", "gfx928 gfx936 gfx938", DEV_BF16, 16, 16, true},
};

static float flushed(float value, float least_normal)
{
    return fabsf(value) < least_normal ? 0 : value;
}

static float element(const matrix_t *matrix, uint64_t operand, uint32_t at, bool flush)
{
    uint64_t code = operand >> at * matrix->bits;
    switch (matrix->dtype) {
    case DEV_F32:
        return dev_f32_from_bits((uint32_t)code);
    case DEV_F16:
        return flushed(dev_f16_to_f32((uint16_t)code), flush ? 0x1p-14F : 0);
    case DEV_BF16:
        return flushed(dev_bf16_to_f32((uint16_t)code), flush ? 0x1p-126F : 0);
    default:
        return (int8_t)code;
    }
}

/* Lane l holds a quarter of K, number l / 16, of row l % 16 of A and of column l % 16 of B. */
static void multiply(const void *context, emulator_lane_t *lanes, uint32_t count)
{
    const matrix_t *matrix = context;
    bool flush = matrix->bits == 16 && (strcmp(emulator_state.arch, "gfx90a") == 0 ||
                                        getenv("EMULATOR_FLUSH_SUBNORMALS"));
    uint32_t quarter = matrix->k / 4;
    double a[SIDE][MAX_K] = {{0}}, b[MAX_K][SIDE] = {{0}}, products[SIDE][SIDE] = {{0}};
    for (uint32_t l = 0; l < count; l++)
        for (uint32_t e = 0; e < quarter; e++) {
            a[l % SIDE][quarter * (l / SIDE) + e] = element(matrix, lanes[l].a, e, flush);
            b[quarter * (l / SIDE) + e][l % SIDE] = element(matrix, lanes[l].b, e, flush);
        }
    for (uint32_t i = 0; i < SIDE; i++)
        for (uint32_t k = 0; k < matrix->k; k++)
            for (uint32_t j = 0; j < SIDE; j++)
                products[i][j] += a[i][k] * b[k][j];
    for (uint32_t l = 0; l < count; l++)
        for (uint32_t r = 0; r < 4; r++) {
            double product = matrix->hygon ? products[l % SIDE][l / SIDE + 4 * r]
                                           : products[4 * (l / SIDE) + r][l % SIDE];
            uint32_t *sum = &lanes[l].sums[r];
            if (matrix->dtype == DEV_INT8)
                *sum += (uint32_t)(int32_t)product;
            else
                *sum = dev_f32_bits(
                    flushed((float)(dev_f32_from_bits(*sum) + product), flush ? 0x1p-126F : 0));
        }
}

void emulator_matrix(emulator_matrix_t instruction, const void *a, const void *b, size_t size,
                     void *sums)
{
    const matrix_t *matrix = &matrices[instruction];
    if (emulator_state.thread == 0 && !strstr(matrix->archs, emulator_state.arch))
        emulator_fault("runs %s, which %s lacks", matrix->name, emulator_state.arch);
    emulator_lane_t lane = {0};
    memcpy(&lane.a, a, size);
    memcpy(&lane.b, b, size);
    memcpy(lane.sums, sums, sizeof lane.sums);
    emulator_wave_op(multiply, matrix, &lane);
    memcpy(sums, lane.sums, sizeof lane.sums);
}
