/* States and checks that the tests of modules share. */
#ifndef DEV_TESTS_API_WEIGHTS_H
#define DEV_TESTS_API_WEIGHTS_H

#include <stdlib.h>

#include "tests/api/fixture.h"

static inline dev_state_t *new_state(void)
{
    dev_state_t *state = NULL;
    assert_ok(dev_state_create(&state));
    return state;
}

/* Floats from -4 to 4 that no other call in this process gives, so that no store has them yet. The
 * caller frees them. */
static inline float *fresh_floats(size_t count)
{
    static uint32_t seed = 1;
    float *values = malloc(count * sizeof *values + 1);
    assert_non_null(values);
    for (size_t i = 0; i < count; i++) {
        seed = seed * 1664525 + 1013904223;
        values[i] = (float)(seed >> 8) / (1 << 21) - 4;
    }
    return values;
}

static inline void add_matrix(dev_state_t *state, const char *name, int64_t rows, int64_t columns,
                              const float *values)
{
    assert_ok(dev_state_add(state, name, &(dev_layout_t){DEV_F32, 2, {rows, columns}}, values));
}

static inline void keep_progress(void *context, const dev_progress_t *progress)
{
    dev_progress_t *latest = context;
    assert_true(progress->bytes_done >= latest->bytes_done);
    assert_true(progress->bytes_done <= progress->bytes);
    *latest = *progress;
}

/* Also gives the bytes that were sent, unless `out_sent` is NULL. */
static inline dev_module_t load(dev_session_t *session, const dev_state_t *state,
                                dev_dtype_t quantize, uint64_t *out_sent)
{
    dev_progress_t progress = {0, 0, 0};
    dev_load_options_t options = {.size = sizeof options,
                                  .quantize = quantize,
                                  .progress = keep_progress,
                                  .context = &progress};
    dev_module_t module = {0};
    assert_ok(dev_module_load(session, state, &options, &module));
    assert_int_equal(progress.bytes_done, dev_state_contents(state)->bytes);
    if (out_sent)
        *out_sent = progress.bytes_sent;
    return module;
}

static inline dev_tensor_t look_up(dev_session_t *session, dev_module_t module, const char *name)
{
    dev_tensor_t tensor = {0};
    assert_ok(dev_module_tensor(session, module, name, &tensor));
    return tensor;
}

/* The caller frees them. */
static inline void *read_all(dev_session_t *session, dev_tensor_t tensor, size_t *out_size)
{
    dev_layout_t layout;
    assert_ok(dev_tensor_layout(session, tensor, &layout));
    void *bytes = malloc((*out_size = dev_layout_bytes(&layout)) + 1);
    assert_ok(dev_tensor_read(session, tensor, 0, bytes, *out_size));
    return bytes;
}

static inline void assert_holds(dev_session_t *session, dev_tensor_t tensor, const void *expected)
{
    size_t size;
    void *bytes = read_all(session, tensor, &size);
    assert_true(memcmp(bytes, expected, size) == 0);
    free(bytes);
}

static inline void assert_entry(dev_session_t *session, dev_module_t module, const char *name,
                                const void *expected)
{
    dev_tensor_t tensor = look_up(session, module, name);
    assert_holds(session, tensor, expected);
    assert_ok(dev_tensor_free(session, &tensor));
}

/* The entry must hold what one dev_quantize() of all of `values` gives, with searched scales. */
static inline void assert_quantized(dev_session_t *session, dev_module_t module, const char *name,
                                    dev_dtype_t dtype, dev_layout_t layout, const void *values)
{
    dev_tensor_t in, out;
    assert_ok(dev_tensor_create(session, &layout, &in));
    assert_ok(dev_tensor_write(session, in, 0, values, dev_layout_bytes(&layout)));
    layout.dtype = dtype;
    assert_ok(dev_tensor_create(session, &layout, &out));
    dev_quantize_options_t options = {.size = sizeof options, .scale_rounding = DEV_SCALE_SEARCH};
    assert_ok(dev_quantize(session, in, out, &options));
    size_t size;
    void *expected = read_all(session, out, &size);
    assert_ok(dev_tensor_free(session, &in));
    assert_ok(dev_tensor_free(session, &out));
    assert_ok(dev_tensor_layout(session, out = look_up(session, module, name), &layout));
    assert_int_equal(layout.dtype, dtype);
    assert_holds(session, out, expected);
    assert_ok(dev_tensor_free(session, &out));
    free(expected);
}

static inline uint64_t round_trips(dev_session_t *session)
{
    dev_session_stats_t stats = {.size = sizeof stats};
    assert_ok(dev_session_stats(session, &stats));
    return stats.round_trips;
}

#endif
