/* The outline of a graph: which bytes each op reads and writes, and which of those belong to a
 * parameter. The client and the worker each keep one, and so refuse the same arguments in the same
 * words. */
#ifndef DEV_PROTO_OPS_OUTLINE_H
#define DEV_PROTO_OPS_OUTLINE_H

#include "proto/ops/view.h"

#define DEV_MAX_GRAPH_OPS        65536
#define DEV_MAX_GRAPH_PARAMETERS 2048

enum { DEV_PLACE_OUT = DEV_MAX_INPUTS, DEV_PLACES };

/* An operand's bytes. In a parameter, each span counts from the start of one of the parameter's. */
typedef struct {
    uint64_t storage;
    dev_span_t spans[DEV_SPAN_COUNT];
    dev_dtype_t dtype;  /* 0: the operand is absent */
    uint16_t parameter; /* from 1; 0: none */
    uint8_t parts[DEV_SPAN_COUNT];
} dev_place_t;

typedef struct {
    dev_opcode_t code;
    dev_place_t places[DEV_PLACES];
} dev_outline_op_t;

typedef struct {
    dev_view_t view;
    bool written;
} dev_parameter_t;

/* Zeroed, it is empty. */
typedef struct {
    dev_outline_op_t *ops;
    size_t op_count, capacity;
    dev_parameter_t *parameters;
    size_t parameter_count;
} dev_outline_t;

void dev_outline_destroy(dev_outline_t *outline);

/* Makes room for an op, within the limit. Adding a checked one then cannot fail. */
dev_status_t dev_outline_reserve(dev_outline_t *outline, dev_error_t *err);
void dev_outline_add(dev_outline_t *outline, dev_opcode_t code, const dev_view_t *out,
                     const dev_view_t *const inputs[DEV_MAX_INPUTS]);

/* Ends the recording, and gives each parameter the operands that lie within it. After a failure
 * the outline can only be destroyed. */
dev_status_t dev_outline_close(dev_outline_t *outline, const dev_view_t *const *parameters,
                               size_t count, dev_error_t *err);

/* The checks on how many parameters, or arguments, there are. */
dev_status_t dev_outline_check_parameter_count(size_t count, dev_error_t *err);
dev_status_t dev_outline_check_argument_count(const dev_outline_t *outline, size_t count,
                                              dev_error_t *err);

/* Checks that each op would pass with these arguments, one for each parameter. */
dev_status_t dev_outline_check(const dev_outline_t *outline, const dev_view_t *const *arguments,
                               dev_error_t *err);

/* Where a parameter's operand lies in an argument of the parameter's layout. */
static inline void dev_place_locate(const dev_place_t *place, const dev_view_t *argument,
                                    dev_span_t out_spans[DEV_SPAN_COUNT])
{
    for (int i = 0; i < DEV_SPAN_COUNT; i++)
        out_spans[i] = (dev_span_t){
            argument->spans[place->parts[i]].offset + place->spans[i].offset, place->spans[i].size};
}

#endif
