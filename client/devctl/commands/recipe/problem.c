#include "client/devctl/commands/recipe/problem.h"

#include <inttypes.h>
#include <stdlib.h>
#include <string.h>

#include "client/devctl/cli/file.h"
#include "client/devctl/cli/output/progress.h"
#include "client/devctl/cli/output/text.h"
#include "client/devctl/job/job.h"
#include "client/devctl/job/room.h"
#include "proto/base/units.h"

#define SIZES_FILE "input/input_groupList.bin"

typedef struct {
    const char *name, *elements, *scales;
} input_t;

/* `which` is DEV_IN_A or DEV_IN_B. */
static input_t input_of(const ctl_case_t *shape, int which)
{
    const bool hif8 = shape->recipe->a == DEV_HIF8;
    if (which == DEV_IN_A)
        return (input_t){"A", hif8 ? "input/x1.bin" : "input/input_a.bin",
                         "input/input_scaleA.bin"};
    return (input_t){"B", hif8 ? "input/x2.bin" : "input/input_b.bin", "input/input_scaleB.bin"};
}

/* ---- The ops --------------------------------------------------------------------------------- */

/* `source` says where the sizes came from, and `status` how to fail. */
static dev_status_t check_sizes(ctl_problem_t *problem, const char *source, dev_status_t status,
                                dev_error_t *err)
{
    const ctl_case_t *shape = &problem->shape;
    const int64_t *sizes = problem->sizes.data;
    const char *axis = ctl_case_splits_k(shape) ? "K" : "M";
    int64_t room = ctl_case_splits_k(shape) ? shape->k : shape->m;
    problem->covered = shape->groups ? 0 : shape->m;
    for (int64_t g = 0; g < shape->groups; g++) {
        if (sizes[g] < 0 || sizes[g] > room)
            return dev_fail(err, status,
                            "%s gives group %" PRId64 " the size %" PRId64
                            ", but a size is from 0 to %s = %" PRId64,
                            source, g, sizes[g], axis, room);
        problem->covered += sizes[g];
    }
    if (problem->covered > room)
        return dev_fail(err, status,
                        "the sizes in %s add up to %" PRId64 ", more than %s = %" PRId64
                        "; they are sizes, not running totals",
                        source, problem->covered, axis, room);
    return DEV_OK;
}

static dev_status_t add_part(ctl_problem_t *problem, int64_t ks, int64_t first_row,
                             ctl_origin_t origin, dev_error_t *err)
{
    const ctl_case_t *shape = &problem->shape;
    ctl_part_t *part = &problem->parts[problem->part_count++];
    *part = (ctl_part_t){.first_row = first_row, .origin = origin};
    dev_op_t *op = &part->op;
    op->code = DEV_OP_MATMUL;
    op->params[1].integer = true; /* transpose_b */
    op->out.layout = (dev_layout_t){shape->recipe->out, 2, {shape->m, shape->n}};
    op->in[DEV_IN_A].layout = (dev_layout_t){shape->recipe->a, 2, {shape->m, ks}};
    op->in[DEV_IN_B].layout = (dev_layout_t){shape->recipe->b, 2, {shape->n, ks}};
    if (shape->groups && !ctl_case_splits_k(shape)) {
        op->code = DEV_OP_GROUPED_MATMUL;
        op->in[DEV_IN_B].layout =
            (dev_layout_t){shape->recipe->b, 3, {shape->groups, shape->n, ks}};
        op->in[DEV_IN_COUNTS] = problem->sizes;
    }
    return dev_op_check(op, err);
}

static dev_status_t plan_parts(ctl_problem_t *problem, dev_error_t *err)
{
    const ctl_case_t *shape = &problem->shape;
    const int64_t *sizes = problem->sizes.data;
    problem->parts = calloc((size_t)shape->groups + 1, sizeof *problem->parts);
    if (!problem->parts)
        return dev_fail(err, DEV_ERR_NO_MEMORY, "cannot allocate %" PRId64 " groups",
                        shape->groups);
    if (!ctl_case_splits_k(shape))
        return add_part(problem, shape->k, 0, (ctl_origin_t){0}, err);
    for (int64_t g = 0, k = 0; g < shape->groups; k += sizes[g++])
        if (sizes[g] > 0)
            DEV_TRY(add_part(problem, sizes[g], g * shape->m,
                             (ctl_origin_t){k, k / CTL_PAIR_SPAN + g}, err));
    return DEV_OK;
}

int64_t ctl_problem_compared_rows(const ctl_problem_t *problem)
{
    return ctl_case_splits_k(&problem->shape) ? dev_layout_rows(&problem->out.layout)
                                              : problem->covered;
}

uint64_t ctl_problem_bytes(const ctl_problem_t *problem)
{
    dev_layout_t out = ctl_case_output(&problem->shape);
    uint64_t bytes = dev_layout_bytes(&out);
    for (size_t i = 0; i < problem->part_count; i++) {
        const dev_op_t *op = &problem->parts[i].op;
        bytes += ctl_op_bytes(op) - dev_layout_bytes(&op->out.layout);
    }
    return bytes;
}

static size_t file_bytes(const ctl_stored_t *stored)
{
    return ctl_stored_element_bytes(stored) + ctl_stored_scale_bytes(stored);
}

static dev_status_t allocate(ctl_problem_t *problem, dev_error_t *err)
{
    DEV_TRY(plan_parts(problem, err));
    dev_layout_t out = ctl_case_output(&problem->shape);
    ctl_stored_t a = ctl_stored_describe(&problem->shape, DEV_IN_A);
    ctl_stored_t b = ctl_stored_describe(&problem->shape, DEV_IN_B);
    size_t one_file = DEV_MAX(DEV_MAX(file_bytes(&a), file_bytes(&b)), dev_layout_bytes(&out));
    DEV_TRY(ctl_room_check(NULL, 0, ctl_problem_bytes(problem) + one_file, err));

    DEV_TRY(dev_operand_alloc(&out, &problem->out, err));
    for (int i = 0; i < CTL_FACTOR_FILES; i++) {
        const dev_layout_t layout = ctl_factors_layout(&problem->shape, i);
        if (layout.dtype)
            DEV_TRY(dev_operand_alloc(&layout, &problem->factors[i], err));
    }
    for (size_t i = 0; i < problem->part_count; i++) {
        dev_op_t *op = &problem->parts[i].op;
        op->out = dev_operand_rows(&problem->out, problem->parts[i].first_row, problem->shape.m);
        for (int which = DEV_IN_A; which <= DEV_IN_B; which++) {
            dev_layout_t layout = op->in[which].layout;
            DEV_TRY(dev_operand_alloc(&layout, &op->in[which], err));
        }
    }
    return DEV_OK;
}

static dev_status_t begin(ctl_problem_t *problem, const ctl_case_t *shape, dev_error_t *err)
{
    *problem = (ctl_problem_t){.shape = *shape};
    return dev_operand_alloc(&(dev_layout_t){DEV_INT64, 1, {shape->groups}}, &problem->sizes, err);
}

void ctl_problem_free(ctl_problem_t *problem)
{
    for (size_t i = 0; i < problem->part_count; i++) {
        dev_operand_free(&problem->parts[i].op.in[DEV_IN_A]);
        dev_operand_free(&problem->parts[i].op.in[DEV_IN_B]);
    }
    free(problem->parts);
    for (int i = 0; i < CTL_FACTOR_FILES; i++)
        dev_operand_free(&problem->factors[i]);
    dev_operand_free(&problem->out);
    dev_operand_free(&problem->sizes);
}

/* ---- The files ------------------------------------------------------------------------------- */

static dev_status_t move_file(const ctl_case_t *shape, const char *name, void *data, size_t size,
                              ctl_direction_t direction, dev_error_t *err)
{
    if (size == 0)
        return DEV_OK; /* this recipe has no such file */
    dev_file_path_t path = dev_file_path_join(shape->folder, name);
    ctl_progress("%s %s", direction == CTL_TO_FILES ? "writing" : "reading", name);
    return direction == CTL_TO_FILES ? ctl_file_write(path.text, data, size, err)
                                     : ctl_file_read(path.text, data, size, err);
}

static dev_status_t move_sizes(ctl_problem_t *problem, ctl_direction_t direction, dev_error_t *err)
{
    return move_file(&problem->shape, SIZES_FILE, problem->sizes.data,
                     dev_layout_bytes(&problem->sizes.layout), direction, err);
}

static dev_status_t move_factors(const ctl_problem_t *problem, ctl_direction_t direction,
                                 dev_error_t *err)
{
    for (int i = 0; i < CTL_FACTOR_FILES; i++)
        DEV_TRY(move_file(&problem->shape, ctl_factor_files[i], problem->factors[i].data,
                          dev_layout_bytes(&problem->factors[i].layout), direction, err));
    return DEV_OK;
}

static dev_status_t move_input(const ctl_problem_t *problem, int which, ctl_direction_t direction,
                               dev_error_t *err)
{
    const ctl_case_t *shape = &problem->shape;
    const input_t input = input_of(shape, which);
    ctl_stored_t stored = ctl_stored_describe(shape, which);
    size_t element_bytes = ctl_stored_element_bytes(&stored);
    stored.elements = calloc(file_bytes(&stored), 1);
    if (!stored.elements)
        return dev_fail(err, DEV_ERR_NO_MEMORY, "cannot allocate %s for %s",
                        dev_size_text(file_bytes(&stored)).text, input.elements);
    stored.scales = stored.elements + element_bytes;

    const ctl_part_t *end = problem->parts + problem->part_count;
    for (const ctl_part_t *part = problem->parts; direction == CTL_TO_FILES && part < end; part++)
        ctl_stored_convert(&stored, &part->op.in[which], part->origin, direction);
    dev_status_t status =
        move_file(shape, input.elements, stored.elements, element_bytes, direction, err);
    if (status == DEV_OK)
        status = move_file(shape, input.scales, stored.scales, ctl_stored_scale_bytes(&stored),
                           direction, err);
    if (status == DEV_OK && direction == CTL_FROM_FILES)
        for (const ctl_part_t *part = problem->parts; part < end; part++)
            ctl_stored_convert(&stored, &part->op.in[which], part->origin, direction);
    free(stored.elements);
    return status;
}

/* Nothing in a file records its shape, so an error says what was assumed. */
static dev_status_t expect_file(const ctl_case_t *shape, const char *name, size_t size,
                                const char *content, dev_error_t *err)
{
    dev_file_path_t path = dev_file_path_join(shape->folder, name);
    dev_status_t status = size ? ctl_file_expect(path.text, size, err) : DEV_OK;
    if (status == DEV_ERR_SHAPE)
        dev_error_append(err, " for %s; the arguments are %s", content,
                         ctl_recipe_arguments(shape->recipe));
    else if (status != DEV_OK)
        dev_error_append(err, "; --dir names the folder that holds input/, and --generate makes "
                              "the inputs");
    return status;
}

static dev_status_t expect_input(const ctl_case_t *shape, int which, dev_error_t *err)
{
    const input_t input = input_of(shape, which);
    ctl_stored_t stored = ctl_stored_describe(shape, which);
    dev_text_t x = ctl_text("%s=%" PRId64, which == DEV_IN_A ? "M" : "N", stored.xs);
    dev_text_t k = ctl_text("K=%" PRId64, stored.ks);
    dev_text_t stack =
        stored.count > 1 ? ctl_text("[%" PRId64 "]", stored.count) : (dev_text_t){""};
    dev_text_t matrix =
        ctl_text("%s as %s %s[%s][%s]", input.name, dev_dtype_name(stored.dtype), stack.text,
                 stored.k_first ? k.text : x.text, stored.k_first ? x.text : k.text);
    DEV_TRY(expect_file(shape, input.elements, ctl_stored_element_bytes(&stored),
                        ctl_text("%s%s", matrix.text, stored.nz_width ? " in NZ tiles" : "").text,
                        err));
    return expect_file(
        shape, input.scales, ctl_stored_scale_bytes(&stored),
        ctl_text("the %sscales of %s", stored.scale_nz ? "tiled " : "", matrix.text).text, err);
}

static dev_status_t expect_factors(const ctl_case_t *shape, dev_error_t *err)
{
    for (int i = 0; i < CTL_FACTOR_FILES; i++) {
        const dev_layout_t layout = ctl_factors_layout(shape, i);
        if (layout.dtype)
            DEV_TRY(expect_file(shape, ctl_factor_files[i], dev_layout_bytes(&layout),
                                ctl_text("scales per %s as %s", ctl_scaling_name(shape->scaling),
                                         dev_layout_text(&layout).text)
                                    .text,
                                err));
    }
    return DEV_OK;
}

dev_status_t ctl_problem_read(ctl_problem_t *problem, const ctl_case_t *shape, dev_error_t *err)
{
    DEV_TRY(begin(problem, shape, err));
    DEV_TRY(expect_file(shape, SIZES_FILE, dev_layout_bytes(&problem->sizes.layout),
                        ctl_text("%" PRId64 " int64 sizes", shape->groups).text, err));
    DEV_TRY(expect_input(shape, DEV_IN_A, err));
    DEV_TRY(expect_input(shape, DEV_IN_B, err));
    DEV_TRY(expect_factors(shape, err));
    DEV_TRY(move_sizes(problem, CTL_FROM_FILES, err));
    DEV_TRY(check_sizes(problem, SIZES_FILE, DEV_ERR_RANGE, err));
    DEV_TRY(allocate(problem, err));
    DEV_TRY(move_factors(problem, CTL_FROM_FILES, err));
    if (shape->scaling)
        ctl_factors_apply(shape, problem->factors, &problem->parts->op);
    DEV_TRY(move_input(problem, DEV_IN_A, CTL_FROM_FILES, err));
    return move_input(problem, DEV_IN_B, CTL_FROM_FILES, err);
}

/* ---- Generating ------------------------------------------------------------------------------ */

static dev_status_t parse_sizes(ctl_problem_t *problem, const char *list, dev_error_t *err)
{
    int64_t *sizes = problem->sizes.data, count = 1;
    for (const char *comma = list; (comma = strchr(comma, ',')); comma++)
        count++;
    if (count != problem->shape.groups)
        return dev_fail(err, DEV_ERR_INVALID,
                        "--group-sizes lists %" PRId64 ", but GROUP_NUM is %" PRId64, count,
                        problem->shape.groups);
    for (int64_t g = 0; g < count; g++) {
        size_t size = strcspn(list, ",");
        DEV_TRY(dev_parse_integer("an entry of --group-sizes", dev_text_printable(list, size).text,
                                  0, INT32_MAX, &sizes[g], err));
        list += size + 1;
    }
    return DEV_OK;
}

/* The recipes' pass rule can reject a correct sum whose terms cancel, so the data is positive
 * wherever the recipe's own is. */
static void draw_input(const ctl_recipe_t *recipe, const dev_operand_t *input, dev_random_t *random)
{
    dev_dtype_t dtype = input->layout.dtype;
    dev_operand_randomize(input, random);
    if (dtype == DEV_INT8 || ctl_recipe_is_mixed(recipe))
        return;
    uint8_t *bytes = input->data, magnitude = dtype == DEV_MXFP4 ? 0x77 : 0x7F;
    size_t step = dev_row_bytes(dtype, 1), size = dev_layout_data_bytes(&input->layout);
    for (size_t at = step - 1; at < size; at += step)
        bytes[at] &= magnitude;
}

dev_status_t ctl_problem_generate(ctl_problem_t *problem, const ctl_case_t *shape,
                                  const char *sizes, uint64_t seed, dev_error_t *err)
{
    const ctl_recipe_t *recipe = shape->recipe;
    dev_random_t random = {seed};
    DEV_TRY(begin(problem, shape, err));
    if (sizes)
        DEV_TRY(parse_sizes(problem, sizes, err));
    else
        dev_draw_indices(&problem->sizes, DEV_ROLE_COUNTS,
                         ctl_case_splits_k(shape) ? shape->k : shape->m, DEV_INDICES_SPREAD,
                         &random);
    DEV_TRY(check_sizes(problem, "--group-sizes", DEV_ERR_INVALID, err));
    DEV_TRY(allocate(problem, err));
    for (size_t i = 0; i < problem->part_count; i++) {
        const dev_op_t *op = &problem->parts[i].op;
        draw_input(recipe, &op->in[DEV_IN_A], &random);
        draw_input(recipe, &op->in[DEV_IN_B], &random);
    }
    if (shape->scaling) {
        ctl_factors_draw(problem->factors, &random);
        ctl_factors_apply(shape, problem->factors, &problem->parts->op);
    }
    DEV_TRY(ctl_expected_compute(problem, err));

    /* The old results go first, so that they are never found beside the new inputs. */
    DEV_TRY(ctl_file_remove(dev_file_path_join(shape->folder, recipe->result_file).text, err));
    DEV_TRY(ctl_file_remove(dev_file_path_join(shape->folder, recipe->expected_file).text, err));
    if (shape->scaling == CTL_PER_COLUMN)
        DEV_TRY(ctl_file_remove(dev_file_path_join(shape->folder, ctl_factor_files[DEV_IN_A]).text,
                                err));
    DEV_TRY(move_sizes(problem, CTL_TO_FILES, err));
    DEV_TRY(move_factors(problem, CTL_TO_FILES, err));
    DEV_TRY(move_input(problem, DEV_IN_A, CTL_TO_FILES, err));
    DEV_TRY(move_input(problem, DEV_IN_B, CTL_TO_FILES, err));
    return move_file(shape, recipe->expected_file, problem->out.data,
                     dev_layout_bytes(&problem->out.layout), CTL_TO_FILES, err);
}
