/* fp8 blocks for the sets that convert f16 in hardware: a shift makes either format an f16. */

TEMPLATE void vec_load_e5m2(const uint8_t *from, uint8_t scale, vec_t out[BLOCK_VECTORS])
{
    UNROLL
    for (int64_t v = 0; v < BLOCK_VECTORS; v += 2) {
        uvec_t halves = (uvec_t)vec_shift_halves(vec_load_int8_pairs(from + v * LANES), 8);
        vec_scale_f16(halves, dev_mx_tables.scale[scale], out + v);
    }
}

/* The shift leaves a copy of the sign in the top bit of the exponent, which must be set for NaN
 * alone. Adding one to the code carries into that bit for NaN alone, so an xor does both. */
TEMPLATE void vec_load_e4m3(const uint8_t *from, uint8_t scale, vec_t out[BLOCK_VECTORS])
{
    UNROLL
    for (int64_t v = 0; v < BLOCK_VECTORS; v += 2) {
        uvec_t halves = (uvec_t)vec_shift_halves(vec_load_int8_pairs(from + v * LANES), 7);
        halves ^= (halves + 0x00800080) & 0x40004000;
        vec_scale_f16(halves, dev_mx_tables.scale_by_256[scale], out + v);
    }
}
