/* Writes an entry as the tensors that it came from. Its values may have been replaced since, by
 * some that those cannot hold, so all that is narrowed or left out is checked on the way. */
#include "client/lib/checkpoint/quantized/weight.h"

#include "client/lib/checkpoint/tensor_table.h"

#include <stdlib.h>
#include <string.h>

#define LEAST_READ_BYTES ((size_t)4 << 20) /* since each may be a round trip */

static const dev_state_entry_t *sibling(const dev_state_t *state, const dev_state_entry_t *entry,
                                        const char *word)
{
    return dev_state_find(state, dev_member_name(entry->info.name, word).text);
}

static bool is_of_kind(const dev_state_entry_t *entry, dev_packing_kind_t kind)
{
    return entry && entry->packing && !entry->original && entry->packing->kind == kind;
}

static bool is_folded(const dev_state_entry_t *entry)
{
    return is_of_kind(entry, DEV_PACKING_WEIGHT) &&
           dev_packing_has(entry->packing, DEV_MEMBER_DEQ_SCALE);
}

static bool is_member(const dev_state_entry_t *other, const dev_state_entry_t *weight,
                      dev_member_role_t role)
{
    int64_t shape[3];
    uint32_t rank = dev_member_shape(weight->packing, &weight->layout, role, shape);
    return other && strcmp(other->info.dtype, weight->packing->members[role].type->name) == 0 &&
           other->info.rank == rank && memcmp(other->info.shape, shape, rank * sizeof *shape) == 0;
}

static bool has_folded_entries(const dev_state_t *state, const dev_state_entry_t *weight)
{
    const dev_state_entry_t *bias = sibling(state, weight, "bias");
    return is_of_kind(sibling(state, weight, DEV_INPUT_SCALE), DEV_PACKING_NUMBER) &&
           is_of_kind(sibling(state, weight, DEV_INPUT_ZERO_POINT), DEV_PACKING_NUMBER) &&
           is_of_kind(bias, DEV_PACKING_BIAS) && bias->layout.shape[0] == weight->layout.shape[0];
}

bool dev_packed_can_write(const dev_state_t *state, const dev_state_entry_t *entry)
{
    const dev_packing_t *packing = entry->packing;
    if (packing->kind == DEV_PACKING_BIAS)
        return sibling(state, entry, "bias") == entry && is_folded(sibling(state, entry, "weight"));
    bool is_weight = packing->kind == DEV_PACKING_WEIGHT;
    for (dev_member_role_t role = 0; role < (is_weight ? DEV_MEMBER_END : 1); role++) {
        const dev_member_t *member = &packing->members[role];
        if (!member->type)
            continue;
        const dev_state_entry_t *other = sibling(state, entry, member->word);
        if (is_weight && member->kept
                ? !is_member(other, entry, role)
                : other && other != entry && !is_of_kind(other, DEV_PACKING_BIAS))
            return false;
        /* A tie that took over the bytes may have any name. */
        if (is_weight && !dev_word_is_suffix(member->word) &&
            sibling(state, entry, "weight") != entry)
            return false;
    }
    return !is_folded(entry) || has_folded_entries(state, entry);
}

/* ---- A weight ---- */

typedef struct {
    dev_packed_weight_t weight;
    const dev_state_entry_t *entry, *bias; /* the second only beside a deq_scale */
    int64_t band_rows;
    uint8_t *rows;
    uint32_t *places;
    uint8_t leader[2 * sizeof(float)]; /* a row's one scale and its zero point */
    bool *exact;
} writer_t;

static dev_status_t check_bias(const writer_t *writer, dev_band_t band, dev_error_t *err)
{
    size_t size = band.rows * sizeof(float);
    float *both = malloc(2 * size);
    dev_status_t status =
        both ? dev_entry_read(writer->bias, band.first * sizeof(float), both, size, err)
             : dev_out_of_memory(err);
    if (status == DEV_OK)
        status = dev_bias_unfold(&writer->weight, band, (const int8_t *)writer->rows,
                                 both + band.rows, err);
    if (status == DEV_OK)
        *writer->exact &= memcmp((char *)both, (char *)both + size, size) == 0;
    free(both);
    return status;
}

static dev_status_t write_elements(writer_t *writer, int64_t matrix, dev_error_t *err)
{
    const dev_packed_weight_t *weight = &writer->weight;
    int64_t height = dev_weight_height(weight);
    size_t size = dev_row_bytes(weight->layout.dtype, dev_layout_columns(&weight->layout));
    for (int64_t first = 0; first < height && *writer->exact; first += writer->band_rows) {
        dev_band_t band = dev_band_at(weight, matrix, first, writer->band_rows);
        DEV_TRY(dev_entry_read(writer->entry, (matrix * height + first) * size, writer->rows,
                               band.rows * size, err));
        if (writer->bias)
            DEV_TRY(check_bias(writer, band, err));
        DEV_TRY(dev_elements_pack(weight, band, writer->rows, writer->places, err));
    }
    return DEV_OK;
}

static dev_status_t write_scales(writer_t *writer, int64_t matrix, dev_error_t *err)
{
    const dev_packed_weight_t *weight = &writer->weight;
    const dev_layout_t *layout = &weight->layout;
    int64_t height = dev_weight_height(weight), columns = dev_layout_columns(layout);
    size_t start = dev_layout_data_bytes(layout),
           size = dev_row_scale_bytes(layout->dtype, columns);
    for (int64_t first = 0; first < height; first += DEV_SCALES_BAND_ROWS) {
        dev_band_t band = dev_band_at(weight, matrix, first, DEV_SCALES_BAND_ROWS);
        DEV_TRY(dev_entry_read(writer->entry,
                               start + dev_layout_scales_offset(layout, matrix * height + first),
                               writer->rows, band.rows * size, err));
        if (first == 0 && (matrix == 0 || !weight->packing->one_scale))
            memcpy(writer->leader, writer->rows, DEV_MIN(size, sizeof writer->leader));
        DEV_TRY(dev_scales_pack(weight, band, writer->rows, writer->leader, writer->exact, err));
    }
    if (writer->places)
        DEV_TRY(dev_entry_read(writer->entry,
                               start + dev_layout_places_offset(layout, matrix * height),
                               writer->places, columns * sizeof *writer->places, err));
    return dev_packing_has(weight->packing, DEV_MEMBER_G_IDX)
               ? dev_places_pack(weight, matrix, writer->places, writer->exact, err)
               : DEV_OK;
}

static dev_status_t write_matrices(writer_t *writer, dev_error_t *err)
{
    const dev_packed_weight_t *weight = &writer->weight;
    const dev_file_type_t *dimension = weight->packing->members[DEV_MEMBER_SHAPE].type;
    for (uint32_t i = 0; dimension && i < weight->layout.rank; i++)
        DEV_TRY(dev_stored_write(weight, DEV_MEMBER_SHAPE,
                                 dev_region_run(i * dimension->bits / 8, dimension->bits / 8),
                                 &weight->layout.shape[i], err));
    /* The scales come first, since that checks the places. */
    for (int64_t matrix = 0; matrix < dev_weight_matrices(weight) && *writer->exact; matrix++) {
        DEV_TRY(write_scales(writer, matrix, err));
        DEV_TRY(write_elements(writer, matrix, err));
    }
    return DEV_OK;
}

static dev_status_t write_weight(const dev_state_t *state, writer_t *writer, dev_error_t *err)
{
    dev_packed_weight_t *weight = &writer->weight;
    const dev_state_entry_t *entry = writer->entry;
    for (dev_member_role_t role = 0; role < DEV_MEMBER_END; role++)
        if (weight->packing->members[role].kept)
            weight->members[role].entry =
                sibling(state, entry, weight->packing->members[role].word);
    if (is_folded(entry)) {
        writer->bias = sibling(state, entry, "bias");
        DEV_TRY(dev_entry_read(sibling(state, entry, DEV_INPUT_SCALE), 0, &weight->input_scale,
                               sizeof(float), err));
        DEV_TRY(dev_entry_read(sibling(state, entry, DEV_INPUT_ZERO_POINT), 0,
                               &weight->input_zero_point, sizeof(float), err));
    }
    dev_dtype_t dtype = weight->layout.dtype;
    int64_t height = dev_weight_height(weight), columns = dev_layout_columns(&weight->layout);
    size_t size = dev_row_bytes(dtype, columns);
    /* A band of AWQ's is whole words, which have 8 rows. */
    writer->band_rows =
        DEV_MAX(dev_elements_band_rows(weight), (int64_t)(LEAST_READ_BYTES / size / 8 * 8));
    writer->rows = malloc(
        DEV_MAX(DEV_MIN(writer->band_rows, height) * size,
                DEV_MIN(DEV_SCALES_BAND_ROWS, height) * dev_row_scale_bytes(dtype, columns)));
    writer->places = dev_dtype_is_ordered(dtype) ? malloc(columns * sizeof(uint32_t)) : NULL;
    dev_status_t status = writer->rows && (writer->places || !dev_dtype_is_ordered(dtype))
                              ? write_matrices(writer, err)
                              : dev_out_of_memory(err);
    free(writer->rows);
    free(writer->places);
    return status;
}

static dev_status_t write_number(const writer_t *writer, dev_error_t *err)
{
    const dev_file_type_t *type = writer->weight.packing->members[DEV_MEMBER_ELEMENTS].type;
    dev_number_t number = dev_number_of(type, false);
    uint32_t bits;
    DEV_TRY(dev_entry_read(writer->entry, 0, &bits, sizeof bits, err));
    uint32_t code = dev_number_code(number, dev_number_value(DEV_NUMBER_F32, bits));
    *writer->exact &= dev_number_code(DEV_NUMBER_F32, dev_number_value(number, code)) == bits;
    return dev_stored_write(&writer->weight, DEV_MEMBER_ELEMENTS, dev_region_run(0, type->bits / 8),
                            &code, err);
}

dev_status_t dev_packed_write(const dev_state_t *state, const dev_state_entry_t *entry,
                              const dev_draft_t *draft, const uint64_t offsets[DEV_MEMBER_END],
                              bool *exact, dev_error_t *err)
{
    writer_t writer = {
        .weight = {.packing = entry->packing, .layout = entry->layout, .draft = draft},
        .entry = entry};
    writer.exact = exact;
    for (dev_member_role_t role = 0; role < DEV_MEMBER_END; role++)
        writer.weight.members[role].piece.offset = offsets[role];
    if (entry->packing->kind == DEV_PACKING_NUMBER)
        return write_number(&writer, err);
    return entry->packing->kind == DEV_PACKING_WEIGHT ? write_weight(state, &writer, err) : DEV_OK;
}
