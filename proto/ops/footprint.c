#include "proto/ops/footprint.h"

/* Of the dimensions in the set `left`, the one with the least stride. */
static uint32_t innermost(const dev_operand_t *operand, unsigned left)
{
    uint32_t least = (uint32_t)__builtin_ctz(left);
    for (uint32_t i = least + 1; i < operand->layout.rank; i++)
        if (left >> i & 1 && operand->strides[i] < operand->strides[least])
            least = i;
    return least;
}

dev_footprint_t dev_footprint_of(const dev_operand_t *operand,
                                 const dev_span_t spans[DEV_SPAN_COUNT], int part)
{
    dev_footprint_t footprint = {.span = spans[part]};
    if (!operand->strided || part == DEV_SPAN_SCALES)
        return footprint;
    size_t extent = dev_row_bytes(operand->layout.dtype, 1);
    size_t next = extent; /* the step that would only continue the outermost level, or the run */
    for (unsigned left = (1U << operand->layout.rank) - 1; left;) {
        uint32_t i = innermost(operand, left);
        size_t count = (size_t)operand->layout.shape[i];
        size_t step = dev_row_bytes(operand->layout.dtype, operand->strides[i]);
        left ^= 1U << i;
        footprint.repeats |= count > 1 && step < extent;
        if (count == 1 || step == 0)
            continue;
        if (step < extent) {
            footprint.level_count = 0;
        } else if (step != next) {
            footprint.levels[footprint.level_count].size = extent;
            footprint.levels[footprint.level_count++].step = step;
        }
        extent += (count - 1) * step;
        next = footprint.level_count ? count * step : extent;
    }
    return footprint;
}

/* The inner `levels` of a footprint, moved to `span`. */
typedef struct {
    const dev_footprint_t *of;
    uint32_t levels;
    dev_span_t span;
} part_t;

static size_t step_of(part_t part)
{
    return part.levels ? part.of->levels[part.levels - 1].step : 0;
}

/* One repeat of it, if it repeats by `step`; else all of it. */
static part_t within_step(part_t part, size_t step)
{
    if (step_of(part) == step)
        part.span.size = part.of->levels[--part.levels].size;
    return part;
}

/* Modulo the longer step, each is one piece, and b's can meet a's or the next repeat of a's. */
/* NOLINTNEXTLINE(misc-no-recursion): each call has a level less */
static bool parts_overlap(part_t a, part_t b)
{
    size_t step = DEV_MAX(step_of(a), step_of(b));
    bool spans_overlap = dev_spans_overlap(a.span, b.span);
    if (!spans_overlap || step == 0)
        return spans_overlap;
    a = within_step(a, step);
    b = within_step(b, step);
    if (a.span.size > step || b.span.size > step)
        return true;
    b.span.offset = (b.span.offset % step + step - a.span.offset % step) % step;
    a.span.offset = 0;
    part_t next = {a.of, a.levels, {step, a.span.size}};
    return parts_overlap(a, b) || parts_overlap(next, b);
}

bool dev_footprints_overlap(const dev_footprint_t *a, const dev_footprint_t *b)
{
    return parts_overlap((part_t){a, a->level_count, a->span},
                         (part_t){b, b->level_count, b->span});
}

bool dev_footprints_equal(const dev_footprint_t *a, const dev_footprint_t *b)
{
    return a->span.offset == b->span.offset && a->span.size == b->span.size &&
           a->level_count == b->level_count &&
           memcmp(a->levels, b->levels, a->level_count * sizeof a->levels[0]) == 0;
}

bool dev_operands_overlap(const dev_operand_t *a, const dev_span_t a_spans[DEV_SPAN_COUNT],
                          const dev_operand_t *b, const dev_span_t b_spans[DEV_SPAN_COUNT])
{
    for (int i = 0; i < DEV_SPAN_COUNT; i++)
        for (int j = 0; j < DEV_SPAN_COUNT; j++) {
            if (!dev_spans_overlap(a_spans[i], b_spans[j]))
                continue;
            dev_footprint_t of_a = dev_footprint_of(a, a_spans, i);
            dev_footprint_t of_b = dev_footprint_of(b, b_spans, j);
            if (dev_footprints_overlap(&of_a, &of_b))
                return true;
        }
    return false;
}
