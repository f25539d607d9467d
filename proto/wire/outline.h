/* The outline of a graph: which bytes each op reads and writes, and which of those belong to a
 * parameter. The client and the worker each keep one, and so refuse the same arguments in the same
 * words. */
#ifndef DEV_PROTO_WIRE_OUTLINE_H
#define DEV_PROTO_WIRE_OUTLINE_H

#include "proto/wire/view.h"

#define DEV_MAX_GRAPH_OPS        65536
#define DEV_MAX_GRAPH_PARAMETERS 2048

/* An operand as the op's check left it; dtype 0 if it is absent. In a parameter, each of its spans
 * counts from the start of the parameter's span `parts[i]`. */
typedef struct {
    uint16_t parameter; /* from 1; 0: none */
    uint8_t parts[DEV_SPAN_COUNT];
    dev_view_t view;
} dev_outline_operand_t;

typedef struct {
    const dev_op_def_t *def;
    dev_outline_operand_t *operands; /* as many as it has */
    unsigned inputs_end;             /* as dev_op_inputs_end() */
    unsigned in_parameters;          /* a bit for each operand that lies in one */
} dev_outline_op_t;

typedef struct {
    dev_view_t view;
    bool written;
    size_t misalignment[DEV_SPAN_COUNT]; /* the bits of a shift that would misalign an operand */
} dev_parameter_t;

/* Zeroed, it is empty. */
typedef struct {
    dev_outline_op_t *ops;
    size_t op_count, capacity;
    dev_parameter_t *parameters;
    size_t parameter_count;
} dev_outline_t;

void dev_outline_destroy(dev_outline_t *outline);

/* Adds what dev_views_make_op() made of those views, within the limit; and takes it back. */
dev_status_t dev_outline_add(dev_outline_t *outline, const dev_op_t *op,
                             const dev_view_t *const *views, dev_error_t *err);
void dev_outline_remove_last(dev_outline_t *outline);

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

/* Where an operand lies in a run with arguments that passed that check. */
static inline void dev_outline_locate(const dev_outline_operand_t *operand,
                                      const dev_view_t *const *arguments,
                                      dev_span_t out_spans[DEV_SPAN_COUNT])
{
    memcpy(out_spans, operand->view.spans, sizeof operand->view.spans);
    for (int i = 0; operand->parameter && i < DEV_SPAN_COUNT; i++)
        out_spans[i].offset += arguments[operand->parameter - 1]->spans[operand->parts[i]].offset;
}

/* Whether an argument may stand for that parameter, if the op's operands do not overlap then. */
dev_status_t dev_outline_check_argument(const dev_parameter_t *parameter,
                                        const dev_view_t *argument, dev_error_t *err);

#endif
