/* Activation order. A g_idx gives each column's group; an ordered type has the columns sorted by
 * group, and each one's place. The sort is stable, so either gives the other. */
#include "client/lib/checkpoint/quantized/weight.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

typedef struct {
    size_t columns, group;
    size_t width; /* of an index, in bytes */
    dev_region_t region;
    uint8_t *indices;
    uint32_t *places;
    uint32_t *counts; /* the columns that each group has so far */
} order_t;

static dev_status_t start(const dev_packed_weight_t *weight, int64_t matrix, order_t *out_order,
                          dev_error_t *err)
{
    const dev_packing_t *packing = weight->packing;
    size_t columns = (size_t)dev_layout_columns(&weight->layout);
    size_t group = packing->group == DEV_WHOLE ? columns : (size_t)packing->group;
    size_t width = packing->members[DEV_MEMBER_G_IDX].type->bits / 8;
    *out_order = (order_t){columns,
                           group,
                           width,
                           dev_region_run(matrix * columns * width, columns * width),
                           calloc(columns, width),
                           calloc(columns, sizeof(uint32_t)),
                           calloc(columns / group, sizeof(uint32_t))};
    return out_order->indices && out_order->places && out_order->counts ? DEV_OK
                                                                        : dev_out_of_memory(err);
}

static void finish(order_t *order)
{
    free(order->indices);
    free(order->places);
    free(order->counts);
}

static int64_t index_at(const order_t *order, size_t column)
{
    int32_t narrow;
    int64_t wide;
    memcpy(order->width == sizeof wide ? (void *)&wide : &narrow,
           order->indices + column * order->width, order->width);
    return order->width == sizeof wide ? wide : narrow;
}

static dev_status_t sort(order_t *order, dev_error_t *err)
{
    size_t groups = order->columns / order->group;
    for (size_t column = 0; column < order->columns; column++) {
        int64_t group = index_at(order, column);
        if (group < 0 || (uint64_t)group >= groups)
            return dev_fail(err, DEV_ERR_RANGE,
                            "puts column %zu in group %" PRId64 ", which is out of range: there "
                            "are %zu groups, from 0 to %zu",
                            column, group, groups, groups - 1);
        order->places[column] = (uint32_t)(group * order->group + order->counts[group]++);
    }
    for (size_t group = 0; group < groups; group++)
        if (order->counts[group] != order->group)
            return dev_fail(err, DEV_ERR_RANGE,
                            "puts %" PRIu32 " columns in group %zu, and the group size is %zu",
                            order->counts[group], group, order->group);
    return DEV_OK;
}

dev_status_t dev_places_unpack(const dev_packed_weight_t *weight, int64_t matrix,
                               uint32_t **out_places, dev_error_t *err)
{
    order_t order;
    dev_status_t status = start(weight, matrix, &order, err);
    if (status == DEV_OK)
        status = dev_stored_read(weight, DEV_MEMBER_G_IDX, order.region, order.indices, err);
    if (status == DEV_OK)
        status = sort(&order, err);
    if (status == DEV_OK) {
        *out_places = order.places;
        order.places = NULL;
    }
    finish(&order);
    return status;
}

dev_status_t dev_places_pack(const dev_packed_weight_t *weight, int64_t matrix,
                             const uint32_t *places, bool *exact, dev_error_t *err)
{
    order_t order;
    dev_status_t status = start(weight, matrix, &order, err);
    if (status == DEV_OK) {
        for (size_t column = 0; column < order.columns; column++) {
            uint64_t group = (places ? places[column] : column) / order.group;
            memcpy(order.indices + column * order.width, &group, order.width);
        }
        dev_error_t ignored;
        if (places && (sort(&order, &ignored) != DEV_OK ||
                       memcmp(order.places, places, order.columns * sizeof *places) != 0))
            *exact = false;
        status = dev_stored_write(weight, DEV_MEMBER_G_IDX, order.region, order.indices, err);
    }
    finish(&order);
    return status;
}
