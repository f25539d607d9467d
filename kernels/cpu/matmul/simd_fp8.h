/* fp8 blocks for the sets that convert f16 in hardware: a shift makes either format an f16. */

TEMPLATE void vec_load_e5m2(const uint8_t *from, uint8_t scale, vec_t out[BLOCK_VECTORS])
{
    UNROLL
    for (int64_t v = 0; v < BLOCK_VECTORS; v += 2) {
        uvec_t halves = (uvec_t)((uhvec_t)vec_load_int8_pairs(from + v * LANES) << 8);
        vec_scale_f16(halves, dev_mx_tables.scale[scale], out + v);
    }
}

TEMPLATE void vec_load_e4m3(const uint8_t *from, uint8_t scale, vec_t out[BLOCK_VECTORS])
{
    UNROLL
    for (int64_t v = 0; v < BLOCK_VECTORS; v += 2) {
        uvec_t halves =
            e4m3_shifted_to_f16((uvec_t)((uhvec_t)vec_load_int8_pairs(from + v * LANES) << 7));
        vec_scale_f16(halves, dev_mx_tables.scale_by_256[scale], out + v);
    }
}
