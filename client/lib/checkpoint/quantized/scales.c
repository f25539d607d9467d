/* A weight's scales and zero points. Each is stored as a grid, with a field for each block of rows
 * and group of columns, and the entry has a copy of that field for each of its rows and groups. */
#include "client/lib/checkpoint/quantized/weight.h"

#include <math.h>
#include <stdlib.h>
#include <string.h>

#define SURVEY_BYTES 16384

/* The fields of one member for one band. */
typedef struct {
    dev_region_t region;
    uint8_t *bytes; /* NULL if there is no such member */
    unsigned bits;  /* of a field */
    dev_number_t number;
    bool in_words;
    size_t step; /* in fields, from one group to the next */
} grid_t;

typedef struct {
    const dev_packed_weight_t *weight;
    const dev_packing_t *packing;
    dev_band_t band;
    dev_quantization_t type;
    size_t row_bytes, zeros_offset, scale_bytes;
    size_t groups, stored_groups, copies; /* `copies` of the first make one of the second */
    grid_t grids[DEV_MEMBER_END];
} table_t;

/* ---- Grids ---- */

static grid_t describe_grid(const dev_packed_weight_t *weight, dev_member_role_t role)
{
    const dev_file_type_t *type = weight->packing->members[role].type;
    bool in_words = dev_packing_in_words(weight->packing, role);
    return (grid_t){.bits = in_words ? (unsigned)dev_dtype_bits(weight->layout.dtype) : type->bits,
                    .number = dev_number_of(type, role == DEV_MEMBER_SCALES),
                    .in_words = in_words};
}

static void place_grid(const table_t *table, grid_t *grid)
{
    const dev_packing_t *packing = table->packing;
    dev_band_t band = table->band;
    int64_t height = dev_weight_height(table->weight);
    if (dev_maker_transposes(packing->maker)) {
        uint64_t stride = height * grid->bits / 8;
        grid->region = (dev_region_t){band.matrix * table->stored_groups * stride +
                                          band.first * grid->bits / 8,
                                      stride, band.rows * grid->bits / 8, table->stored_groups};
        grid->step = (size_t)band.rows;
        return;
    }
    grid->step = grid->in_words ? 32 / grid->bits : 1;
    int64_t rows = packing->block == DEV_WHOLE ? height : packing->block * (int64_t)grid->step;
    int64_t before = packing->one_scale ? 0 : band.matrix * dev_divide_up(height, rows);
    size_t size = table->stored_groups * grid->step * grid->bits / 8;
    grid->region =
        dev_region_run((before + band.first / rows) * size, dev_divide_up(band.rows, rows) * size);
}

/* The field of the first group of a row of the band. */
static size_t first_field(const table_t *table, const grid_t *grid, size_t row)
{
    const dev_packing_t *packing = table->packing;
    if (packing->maker == DEV_MAKER_AWQ && grid->in_words)
        return row / 8 * 8 + row % 2 * 4 + row % 8 / 2;
    if (dev_maker_transposes(packing->maker))
        return row;
    size_t block = packing->block == DEV_WHOLE ? 0 : row / packing->block;
    return (block - block % grid->step) * table->stored_groups + block % grid->step;
}

/* The low 32 bits of any that is wider. */
static inline uint32_t get_field(const uint8_t *bytes, unsigned bits, size_t at)
{
    uint16_t half;
    uint32_t word;
    if (bits <= 8)
        return bits == 8 ? bytes[at] : bytes[at / 2] >> at % 2 * 4 & 15;
    if (bits == 16) {
        memcpy(&half, bytes + at * sizeof half, sizeof half);
        return half;
    }
    memcpy(&word, bytes + at * (bits / 8), sizeof word);
    return word;
}

/* A nibble must be zero beforehand. */
static inline void put_field(uint8_t *bytes, unsigned bits, size_t at, uint32_t code)
{
    if (bits == 4)
        bytes[at / 2] |= (uint8_t)((code & 15) << at % 2 * 4);
    else if (bits == 8)
        bytes[at] = (uint8_t)code;
    else if (bits == 16)
        memcpy(bytes + at * 2, &code, 2);
    else
        memcpy(bytes + at * 4, &code, 4);
}

static float value_at(const grid_t *grid, size_t at)
{
    return dev_number_value(grid->number, get_field(grid->bytes, grid->bits, at));
}

/* Makes the grids. It reads them all, or with `only_kept` leaves zeros in those to be written. */
static dev_status_t open_table(const dev_packed_weight_t *weight, dev_band_t band, bool only_kept,
                               table_t *out_table, dev_error_t *err)
{
    static const dev_member_role_t roles[] = {DEV_MEMBER_SCALES, DEV_MEMBER_ZEROS,
                                              DEV_MEMBER_DEQ_SCALE, DEV_MEMBER_QUANT_BIAS};
    const dev_packing_t *packing = weight->packing;
    dev_dtype_t dtype = weight->layout.dtype;
    dev_quantization_t type = dev_dtype_quantization(dtype);
    int64_t columns = dev_layout_columns(&weight->layout);
    *out_table = (table_t){.weight = weight,
                           .packing = packing,
                           .band = band,
                           .type = type,
                           .row_bytes = dev_row_scale_bytes(dtype, columns),
                           .zeros_offset = dev_row_zeros_offset(dtype, columns),
                           .scale_bytes = dev_row_bytes(type.scale_dtype, 1),
                           .groups = (size_t)dev_row_groups(&type, columns),
                           .copies = type.group ? (size_t)packing->group / type.group : 1};
    out_table->stored_groups = (out_table->groups + out_table->copies - 1) / out_table->copies;
    for (size_t i = 0; i < DEV_COUNT(roles); i++) {
        const dev_member_t *member = &packing->members[roles[i]];
        if (!member->type || (roles[i] == DEV_MEMBER_ZEROS && !type.zero_points && !only_kept))
            continue;
        grid_t *grid = &out_table->grids[roles[i]];
        *grid = describe_grid(weight, roles[i]);
        place_grid(out_table, grid);
        if (!(grid->bytes = calloc(grid->region.count * grid->region.run + 1, 1)))
            return dev_out_of_memory(err);
        if (member->kept || !only_kept)
            DEV_TRY(dev_stored_read(weight, roles[i], grid->region, grid->bytes, err));
    }
    return DEV_OK;
}

static void close_table(table_t *table)
{
    for (dev_member_role_t role = 0; role < DEV_MEMBER_END; role++)
        free(table->grids[role].bytes);
}

/* ---- Zero points, counted from the middle of the elements' range ---- */

static int middle_field(const dev_packing_t *packing, unsigned bits)
{
    return (1 << (bits - 1)) - (packing->maker == DEV_MAKER_GPTQ);
}

/* GPTQ's field for the lowest zero point wraps round. */
static inline int zero_in_word(const dev_packing_t *packing, unsigned bits, uint32_t field)
{
    int half = 1 << (bits - 1);
    return (((int)field - middle_field(packing, bits) + half) & (2 * half - 1)) - half;
}

static int stored_middle(const table_t *table)
{
    return table->type.element == DEV_ELEMENT_UINT4 ? DEV_UINT4_ZERO : 0;
}

/* Returns whether the rest need looking at. */
static bool survey_some(const dev_packed_weight_t *weight, const grid_t *grid, size_t size,
                        dev_zeros_survey_t *survey)
{
    int bits = dev_dtype_bits(weight->layout.dtype);
    float half = (float)(1 << (bits - 1));
    uint8_t middles = (uint8_t)(middle_field(weight->packing, bits) * (bits == 4 ? 0x11 : 1));
    if (grid->bytes[0] == (grid->in_words ? middles : 0) &&
        memcmp(grid->bytes, grid->bytes + 1, size - 1) == 0)
        return true;
    for (size_t at = 0; at < size * 8 / grid->bits; at++) {
        float zero = grid->in_words ? (float)zero_in_word(weight->packing, grid->bits,
                                                          get_field(grid->bytes, grid->bits, at))
                                    : value_at(grid, at);
        survey->negative_zero |= zero == 0 && signbit(zero);
        if (survey->other == 0)
            survey->other = zero == 0 ? 0 : zero;
        if (!(zero >= -half && zero < half) || zero != (float)(int)zero) {
            survey->unfit = zero;
            return false;
        }
    }
    return !grid->in_words;
}

dev_status_t dev_zeros_survey(const dev_packed_weight_t *weight, dev_zeros_survey_t *out_survey,
                              dev_error_t *err)
{
    uint8_t bytes[SURVEY_BYTES];
    grid_t grid = describe_grid(weight, DEV_MEMBER_ZEROS);
    grid.bytes = bytes;
    *out_survey = (dev_zeros_survey_t){0};
    uint64_t end = weight->members[DEV_MEMBER_ZEROS].piece.size;
    for (uint64_t at = 0; at < end; at += sizeof bytes) {
        size_t size = DEV_MIN(end - at, sizeof bytes);
        DEV_TRY(dev_stored_read(weight, DEV_MEMBER_ZEROS, dev_region_run(at, size), bytes, err));
        if (!survey_some(weight, &grid, size, out_survey))
            break;
    }
    return DEV_OK;
}

/* ---- From grids to rows ---- */

/* The kernels use only deq_scale, which is the weight's scale times the activations'. Dividing it
 * may miss the former by a bit, so a stored one that gives the same product is better. */
static float unfolded_scale(const table_t *table, size_t row)
{
    const grid_t *stored = &table->grids[DEV_MEMBER_SCALES];
    float product = value_at(&table->grids[DEV_MEMBER_DEQ_SCALE], row);
    float scale = stored->bytes ? value_at(stored, row) : 0;
    return scale * table->weight->input_scale == product ? scale
                                                         : product / table->weight->input_scale;
}

static void unpack_scales(const table_t *table, size_t row, uint8_t *restrict out)
{
    const grid_t grid = table->grids[DEV_MEMBER_SCALES];
    const unsigned bits = 8 * (unsigned)table->scale_bytes;
    size_t at = first_field(table, &grid, row);
    for (size_t group = 0; group < table->groups; at += grid.step) {
        uint32_t code = get_field(grid.bytes, grid.bits, at);
        if (bits != grid.bits)
            code = dev_number_code(DEV_NUMBER_F32, dev_number_value(grid.number, code));
        for (size_t end = DEV_MIN(group + table->copies, table->groups); group < end; group++)
            put_field(out, bits, group, code);
    }
}

static void unpack_zeros(const table_t *table, size_t row, uint8_t *restrict out)
{
    const grid_t grid = table->grids[DEV_MEMBER_ZEROS];
    const int middle = stored_middle(table);
    size_t at = first_field(table, &grid, row);
    for (size_t group = 0; group < table->groups; at += grid.step) {
        int zero = grid.in_words ? zero_in_word(table->packing, grid.bits,
                                                get_field(grid.bytes, grid.bits, at))
                                 : (int8_t)dev_number_code(DEV_NUMBER_INT8, value_at(&grid, at));
        for (size_t end = DEV_MIN(group + table->copies, table->groups); group < end; group++)
            out[group] = (uint8_t)(zero + middle);
    }
    memset(out + table->groups, 0, table->row_bytes - table->zeros_offset - table->groups);
}

static void unpack_rows(const table_t *table, uint8_t *out)
{
    for (size_t row = 0; row < (size_t)table->band.rows; row++, out += table->row_bytes) {
        if (table->grids[DEV_MEMBER_DEQ_SCALE].bytes)
            memcpy(out, &(float){unfolded_scale(table, row)}, sizeof(float));
        else
            unpack_scales(table, row, out);
        if (table->type.zero_points)
            unpack_zeros(table, row, out + table->zeros_offset);
    }
}

dev_status_t dev_scales_unpack(const dev_packed_weight_t *weight, dev_band_t band,
                               uint8_t *out_rows, dev_error_t *err)
{
    table_t table;
    dev_status_t status = open_table(weight, band, false, &table, err);
    if (status == DEV_OK)
        unpack_rows(&table, out_rows);
    close_table(&table);
    return status;
}

/* The kernels give (x·w + quant_bias) × deq_scale, where x still has its zero point. */
dev_status_t dev_bias_unfold(const dev_packed_weight_t *weight, dev_band_t band,
                             const int8_t *elements, float *out_bias, dev_error_t *err)
{
    table_t table;
    int64_t columns = dev_layout_columns(&weight->layout);
    dev_status_t status = open_table(weight, band, false, &table, err);
    for (size_t row = 0; status == DEV_OK && row < (size_t)band.rows; row++) {
        int64_t sum = 0;
        for (int64_t i = 0; i < columns; i++)
            sum += elements[row * columns + i];
        int32_t folded = (int32_t)get_field(table.grids[DEV_MEMBER_QUANT_BIAS].bytes, 32, row);
        out_bias[row] = (float)((folded + (double)sum * weight->input_zero_point) *
                                value_at(&table.grids[DEV_MEMBER_DEQ_SCALE], row));
    }
    close_table(&table);
    return status;
}

/* ---- From rows to grids ---- */

static uint32_t scale_field(const table_t *table, const uint8_t *row, size_t group)
{
    const grid_t *grid = &table->grids[DEV_MEMBER_SCALES];
    unsigned bits = 8 * (unsigned)table->scale_bytes;
    uint32_t code = get_field(row, bits, group);
    return bits == grid->bits
               ? code
               : dev_number_code(grid->number, dev_number_value(DEV_NUMBER_F32, code));
}

static uint32_t zero_field(const table_t *table, const uint8_t *row, size_t group)
{
    const grid_t *grid = &table->grids[DEV_MEMBER_ZEROS];
    int zero = table->type.zero_points
                   ? (int8_t)row[table->zeros_offset + group] - stored_middle(table)
                   : 0;
    return grid->in_words ? (uint32_t)(zero + middle_field(table->packing, grid->bits))
                          : dev_number_code(grid->number, (float)zero);
}

static dev_status_t pack_grid(const table_t *table, dev_member_role_t role, const uint8_t *rows,
                              const uint8_t *leader, dev_error_t *err)
{
    const grid_t *grid = &table->grids[role];
    if (!grid->bytes || table->packing->members[role].kept)
        return DEV_OK;
    bool whole = table->packing->block == DEV_WHOLE;
    int64_t block = whole ? table->band.rows : table->packing->block;
    for (int64_t row = 0; row < table->band.rows; row += block) {
        const uint8_t *from = whole ? leader : rows + row * table->row_bytes;
        size_t at = first_field(table, grid, (size_t)row);
        for (size_t group = 0; group < table->groups; group += table->copies, at += grid->step)
            put_field(grid->bytes, grid->bits, at,
                      role == DEV_MEMBER_SCALES ? scale_field(table, from, group)
                                                : zero_field(table, from, group));
    }
    return dev_stored_write(table->weight, role, grid->region, grid->bytes, err);
}

dev_status_t dev_scales_pack(const dev_packed_weight_t *weight, dev_band_t band,
                             const uint8_t *rows, const uint8_t *leader, bool *exact,
                             dev_error_t *err)
{
    table_t table;
    dev_status_t status = open_table(weight, band, true, &table, err);
    if (status == DEV_OK)
        status = pack_grid(&table, DEV_MEMBER_SCALES, rows, leader, err);
    if (status == DEV_OK)
        status = pack_grid(&table, DEV_MEMBER_ZEROS, rows, leader, err);
    uint8_t *again = calloc((size_t)band.rows, table.row_bytes);
    if (status == DEV_OK && !again)
        status = dev_out_of_memory(err);
    if (status == DEV_OK) {
        unpack_rows(&table, again);
        *exact &= memcmp(again, rows, band.rows * table.row_bytes) == 0;
    }
    free(again);
    close_table(&table);
    return status;
}
