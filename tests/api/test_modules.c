/* Modules that one session loads, uses, changes and brings back. */
#include <dirent.h>
#include <stdio.h>
#include <unistd.h>

#include "tests/api/weights.h"

static void assert_same_state(const dev_state_t *found, const dev_state_t *expected)
{
    const dev_contents_t *a = dev_state_contents(found), *b = dev_state_contents(expected);
    assert_int_equal(a->entry_count, b->entry_count);
    assert_int_equal(a->bytes, b->bytes);
    for (size_t i = 0; i < b->entry_count; i++) {
        const dev_entry_info_t *entry = b->entries[i];
        char *bytes = malloc(2 * entry->bytes + 1);
        assert_ok(dev_state_read(found, entry->name, 0, bytes, entry->bytes));
        assert_ok(dev_state_read(expected, entry->name, 0, bytes + entry->bytes, entry->bytes));
        assert_true(memcmp(bytes, bytes + entry->bytes, entry->bytes) == 0);
        free(bytes);
    }
}

static void assert_same_contents(const dev_contents_t *found, const dev_contents_t *expected)
{
    assert_int_equal(found->entry_count, expected->entry_count);
    for (size_t i = 0; i < expected->entry_count; i++) {
        const dev_entry_info_t *a = found->entries[i], *b = expected->entries[i];
        assert_string_equal(a->name, b->name);
        assert_string_equal(a->dtype, b->dtype);
        assert_string_equal(a->tied_to, b->tied_to);
        assert_int_equal(a->rank, b->rank);
        for (uint32_t j = 0; j < b->rank; j++)
            assert_int_equal(a->shape[j], b->shape[j]);
    }
    assert_int_equal(found->metadata_count, expected->metadata_count);
    for (size_t i = 0; i < expected->metadata_count; i++) {
        assert_string_equal(found->metadata[i]->key, expected->metadata[i]->key);
        assert_true(strcmp(found->metadata[i]->value, expected->metadata[i]->value) == 0);
    }
}

/* Both ways back must give `state`. */
static void assert_comes_back(dev_session_t *session, dev_module_t module, const dev_state_t *state)
{
    dev_state_t *back = NULL;
    assert_ok(dev_module_fetch(session, module, NULL, &back));
    assert_same_contents(dev_state_contents(back), dev_state_contents(state));
    assert_same_state(back, state);
    dev_state_destroy(&back);

    char path[] = "/tmp/devd-module-XXXXXX";
    close(mkstemp(path));
    assert_ok(dev_module_save(session, module, path, NULL));
    assert_ok(dev_state_open(path, NULL, &back));
    assert_same_state(back, state);
    dev_state_destroy(&back);
    unlink(path);
}

/* `bytes` has 6 MiB. */
static dev_state_t *every_kind(const uint8_t *bytes)
{
    const int64_t deep[10] = {1, 2, 1, 2, 1, 2, 1, 2, 1, 2};
    dev_state_t *state = new_state();
    assert_ok(dev_state_add(state, "large", &(dev_layout_t){DEV_INT32, 2, {1201, 1025}}, bytes));
    assert_ok(dev_state_add(state, "scalar", &(dev_layout_t){DEV_F32, 0, {0}}, bytes + 1));
    assert_ok(dev_state_add(state, "vector", &(dev_layout_t){DEV_BF16, 1, {77}}, bytes + 2));
    assert_ok(dev_state_add(state, "empty", &(dev_layout_t){DEV_F16, 2, {0, 64}}, NULL));
    assert_ok(dev_state_add(state, "mx.权重", &(dev_layout_t){DEV_MXFP4, 2, {999, 777}}, bytes));
    assert_ok(dev_state_add(state, "q", &(dev_layout_t){DEV_QINT8, 2, {3, 5}}, bytes + 3));
    assert_ok(dev_state_add_opaque(state, "f64", "f64", 2, (int64_t[]){4, 32}, bytes + 4));
    assert_ok(dev_state_add_opaque(state, "deep", "f32", 10, deep, bytes + 5));
    assert_ok(dev_state_tie(state, "large.again", "large"));
    assert_ok(dev_state_tie(state, "f64.again", "f64"));
    static char essay[100001];
    for (size_t i = 0; i + 3 < sizeof essay; i += 3)
        memcpy(essay + i, i % 7 ? "语" : "abc", sizeof "abc");
    assert_ok(dev_state_set_metadata(state, "essay", essay));
    assert_ok(dev_state_set_metadata(state, "", ""));
    return state;
}

static void every_kind_of_entry_comes_back(void **context)
{
    dev_session_t *session = *context;
    uint8_t *bytes = make_pattern(6 * MIB, 1);
    dev_state_t *state = every_kind(bytes), *nothing = new_state();
    uint64_t sent;
    dev_module_t module = load(session, state, 0, &sent);
    assert_int_equal(sent, dev_state_contents(state)->bytes);
    const dev_contents_t *contents;
    assert_ok(dev_module_contents(session, module, &contents));
    assert_same_contents(contents, dev_state_contents(state));
    assert_entry(session, module, "large.again", bytes);
    assert_comes_back(session, module, state);

    assert_comes_back(session, load(session, state, 0, &sent), state);
    assert_int_equal(sent, 0);
    assert_comes_back(session, load(session, nothing, 0, NULL), nothing);
    assert_ok(dev_session_wait(session));
    dev_state_destroy(&state);
    dev_state_destroy(&nothing);
    free(bytes);
}

static void a_weight_is_read_only_and_outlives_its_module(void **context)
{
    dev_session_t *session = *context;
    const float values[] = {1, 2, 3, 4};
    dev_state_t *state = new_state();
    add_matrix(state, "w", 2, 2, values);
    dev_module_t module = load(session, state, 0, NULL), freed = module;
    dev_tensor_t w = look_up(session, module, "w"), out = make_matrix(session, DEV_F32, 2, 2), row;
    assert_status(dev_module_tensor(session, module, "v", &row), DEV_ERR_NOT_FOUND, "\"v\"");
    assert_ok(dev_module_free(session, &module));
    assert_status(dev_module_tensor(session, freed, "w", &row), DEV_ERR_HANDLE, "has been freed");

    assert_ok(dev_tensor_view_rows(session, w, 1, 1, &row));
    assert_int_not_equal(dev_fill(session, 0, w), DEV_OK);
    assert_int_not_equal(dev_tensor_write(session, row, 0, values, 4), DEV_OK);
    assert_ok(dev_matmul(session, w, w, out, NULL));
    assert_holds(session, out, (float[]){7, 10, 15, 22});
    dev_state_destroy(&state);
}

static void float_matrices_are_quantised_as_one_op_would(void **context)
{
    dev_session_t *session = *context;
    const dev_layout_t matrices[] = {
        {DEV_F32, 2, {1500, 777}}, /* several pieces, whose ends are no chunk's */
        {DEV_F32, 3, {3, 5, 33}},  {DEV_F32, 2, {2, 600001}}, /* a row longer than a piece */
        {DEV_F32, 2, {4, 0}},      {DEV_F32, 2, {0, 4}},
    };
    const char *const names[] = {"a", "b", "c", "d", "e"};
    const dev_dtype_t types[] = {DEV_MXFP4, DEV_QINT8, DEV_MXFP8, DEV_QINT4};
    float *values = fresh_floats(1300000);
    dev_state_t *state = new_state();
    for (size_t i = 0; i < 5; i++)
        assert_ok(dev_state_add(state, names[i], &matrices[i], values + i));
    assert_ok(dev_state_tie(state, "tie", "b"));
    /* The first load comes from here, and the others from the store. */
    for (size_t t = 0; t < 4; t++) {
        dev_module_t module = load(session, state, types[t], NULL);
        for (size_t i = 0; i < 5; i++)
            assert_quantized(session, module, names[i], types[t], matrices[i], values + i);
        assert_quantized(session, module, "tie", types[t], matrices[1], values + 1);
    }
    dev_module_t module;
    dev_load_options_t options = {.size = sizeof options, .quantize = DEV_F16};
    assert_status(dev_module_load(session, state, &options, &module), DEV_ERR_TYPE, "to f16");
    dev_state_destroy(&state);
    free(values);
}

static void nothing_else_is_quantised(void **context)
{
    dev_session_t *session = *context;
    uint8_t *bytes = make_pattern(6 * MIB, 2);
    dev_state_t *state = every_kind(bytes);
    dev_module_t module = load(session, state, DEV_MXFP8, NULL);
    const dev_contents_t *contents, *given = dev_state_contents(state);
    assert_ok(dev_module_contents(session, module, &contents));
    for (size_t i = 0; i < given->entry_count; i++) {
        const dev_entry_info_t *entry = given->entries[i];
        assert_string_equal(contents->entries[i]->dtype,
                            strcmp(entry->name, "empty") ? entry->dtype : "mxfp8");
    }
    assert_entry(session, module, "mx.权重", bytes);
    dev_state_destroy(&state);
    free(bytes);
}

static void packed_weights_are_not_quantised_again(void **context)
{
    dev_session_t *session = *context;
    float *values = fresh_floats(64);
    dev_state_t *state = new_state();
    add_matrix(state, "fc.weight_offset", 2, 32, values);
    dev_module_t converted = load(session, state, DEV_MXFP8, NULL);
    dev_module_t plain = load(session, state, 0, NULL), refused;
    assert_ok(dev_state_add(state, "fc.weight", &(dev_layout_t){DEV_INT8, 2, {2, 32}}, values));

    dev_load_options_t options = {.size = sizeof options, .quantize = DEV_MXFP8};
    assert_int_equal(dev_module_load(session, state, &options, &refused), DEV_ERR_TYPE);
    assert_contains(dev_last_error(), "already quantised, with ModelSlim");
    assert_int_equal(dev_module_load_state(session, converted, state, false, NULL), DEV_ERR_TYPE);
    assert_contains(dev_last_error(), "already quantised, with ModelSlim");
    assert_ok(dev_module_load_state(session, plain, state, false, NULL));
    dev_state_destroy(&state);
    free(values);
}

static void new_values_reach_tensors_and_graphs_after_the_work_before(void **context)
{
    dev_session_t *session = *context;
    enum { N = 512 };
    float *values = fresh_floats(N * N + 2);
    dev_state_t *first = new_state(), *second = new_state();
    add_matrix(first, "w", N, N, values);
    add_matrix(first, "kept", 2, 2, values);
    assert_ok(dev_state_tie(first, "tie", "w"));
    add_matrix(second, "tie", N, N, values + 1);
    add_matrix(second, "ignored", 1, 1, values);
    dev_module_t module = load(session, first, 0, NULL);
    dev_tensor_t w = look_up(session, module, "w"), before = make_matrix(session, DEV_F32, N, N);
    dev_tensor_t after = make_matrix(session, DEV_F32, N, N);
    dev_graph_t graph;
    assert_ok(dev_graph_begin(session));
    assert_ok(dev_copy(session, w, after));
    assert_ok(dev_graph_end(session, NULL, 0, &graph));
    assert_ok(dev_graph_run(session, graph, NULL, 0));
    assert_ok(dev_matmul(session, w, w, after, NULL));
    assert_ok(dev_copy(session, w, before));

    assert_ok(dev_module_load_state(session, module, second, false, NULL));
    assert_ok(dev_graph_run(session, graph, NULL, 0));
    assert_holds(session, before, values);
    assert_holds(session, after, values + 1);
    assert_holds(session, w, values + 1);
    assert_entry(session, module, "kept", values);
    daemon_await_memory(&shared_daemon, 3 * sizeof(float[N][N]) + sizeof(float[4]));

    module = load(session, first, DEV_MXFP4, NULL);
    assert_ok(dev_module_load_state(session, module, second, false, NULL));
    assert_quantized(session, module, "w", DEV_MXFP4, (dev_layout_t){DEV_F32, 2, {N, N}},
                     values + 1);
    dev_state_destroy(&first);
    dev_state_destroy(&second);
    free(values);
}

static void a_mismatch_lists_every_offender_and_changes_nothing(void **context)
{
    dev_session_t *session = *context;
    float *values = fresh_floats(16), same[4];
    dev_state_t *held = new_state(), *given = new_state();
    char name[64], line[160];
    for (int i = 0; i < 300; i++) {
        snprintf(name, sizeof name, "layers.%d.weight", i);
        add_matrix(held, name, 2, 3, values);
        add_matrix(given, name, 3, 2, values);
    }
    const char *const names[] = {"fits", "type", "gone", "a", "c"};
    for (size_t i = 0; i < 5; i++)
        add_matrix(held, names[i], 2, 2, values);
    assert_ok(dev_state_tie(held, "b", "a"));
    assert_ok(dev_state_tie(held, "d", "c"));
    add_matrix(given, "fits", 2, 2, values + 1);
    assert_ok(dev_state_add_opaque(given, "type", "f64", 2, (int64_t[]){2, 2}, values));
    add_matrix(given, "new\nline", 1, 1, values);
    add_matrix(given, "a", 2, 2, values);
    add_matrix(given, "b", 2, 2, values + 1);
    add_matrix(given, "c", 2, 2, values);
    add_matrix(given, "d", 2, 2, memcpy(same, values, sizeof same));
    dev_module_t module = load(session, held, 0, NULL);

    assert_status(dev_module_load_state(session, module, given, false, NULL), DEV_ERR_MISMATCH,
                  "302 entries do not fit");
    assert_status(dev_module_load_state(session, module, given, true, NULL), DEV_ERR_MISMATCH,
                  "304 entries do not fit");
    const char *message = dev_last_error();
    for (int i = 0; i < 300; i++) {
        snprintf(line, sizeof line,
                 "\n  wrong shape \"layers.%d.weight\": f32[2, 3] in the module, f32[3, 2] in the "
                 "state\n",
                 i);
        assert_non_null(strstr(message, line));
    }
    assert_non_null(strstr(message, "wrong type \"type\": f32[2, 2] in the module, f64[2, 2] in"));
    assert_non_null(strstr(message, "missing \"gone\": f32[2, 2] in the module, not in the state"));
    assert_non_null(strstr(message, "unexpected \"new?line\": not in the module, f32[1, 1] in"));
    assert_non_null(strstr(message, "untied \"b\""));
    assert_entry(session, module, "fits", values);
    assert_status(dev_module_load_state(session, module, NULL, true, NULL), DEV_ERR_INVALID,
                  "state is NULL");
    dev_state_destroy(&held);
    dev_state_destroy(&given);
    free(values);
}

/* Spoils the entry's end once its start has been sent, which is after all of it was hashed. */
static void change_under_load(void *context, const dev_progress_t *progress)
{
    if (progress->bytes_sent)
        ((float *)context)[progress->bytes / sizeof(float) - 1] = 99;
}

static void bytes_that_change_under_a_load_are_refused(void **context)
{
    dev_session_t *session = *context;
    float *old = fresh_floats(3 * MIB), *new = fresh_floats(3 * MIB);
    dev_state_t *first = new_state(), *second = new_state();
    add_matrix(first, "w", 3072, 1024, old);
    add_matrix(second, "w", 3072, 1024, new);
    dev_module_t module = load(session, first, 0, NULL);
    dev_load_options_t options = {
        .size = sizeof options, .progress = change_under_load, .context = new};
    assert_status(dev_module_load_state(session, module, second, true, &options), DEV_ERR_INVALID,
                  "the bytes of \"w\" do not have the hash");
    assert_entry(session, module, "w", old);
    assert_ok(dev_session_wait(session));
    daemon_await_memory(&shared_daemon, 12 * MIB);
    dev_state_destroy(&first);
    dev_state_destroy(&second);
    free(old);
    free(new);
}

static dev_state_t *many_entries(size_t count, int64_t columns, const float *values)
{
    dev_state_t *state = new_state();
    for (size_t i = 0; i < count; i++) {
        char name[64];
        snprintf(name, sizeof name, "layers.%zu.weight", i);
        add_matrix(state, name, 1, columns, values + i * (size_t)columns);
    }
    return state;
}

static void thousands_of_entries_take_few_round_trips(void **context)
{
    dev_session_t *session = *context;
    float *values = fresh_floats((size_t)3000 * 8);
    dev_state_t *state = many_entries(3000, 8, values);
    dev_module_t module = load(session, state, 0, NULL);
    assert_comes_back(session, module, state);
    assert_in_range(round_trips(session), 1, 30);
    dev_state_destroy(&state);
    free(values);
}

static uint64_t bytes_read_by_this_thread(void)
{
    char count[24];
    FILE *io = fopen("/proc/thread-self/io", "r");
    if (!io)
        skip();
    assert_int_equal(fscanf(io, "rchar: %23[0-9]", count), 1);
    fclose(io);
    return strtoull(count, NULL, 10);
}

static void a_file_of_new_sizes_is_read_once_and_then_sent_no_more(void **context)
{
    dev_session_t *session = *context;
    enum { COLUMNS = 300007 };
    const uint64_t bytes = sizeof(float[4][COLUMNS]);
    float *values = fresh_floats(bytes / sizeof(float));
    dev_state_t *state = many_entries(4, COLUMNS, values), *file;
    char path[] = "/tmp/devd-test-XXXXXX";
    close(mkstemp(path));
    assert_ok(dev_state_save(state, path));
    assert_ok(dev_state_open(path, NULL, &file));
    unlink(path);
    for (int round = 0; round < 2; round++) {
        uint64_t sent, before = bytes_read_by_this_thread();
        dev_module_t module = load(session, file, 0, &sent);
        assert_in_range(bytes_read_by_this_thread() - before, 0, bytes + bytes / 8);
        assert_int_equal(sent, round ? 0 : bytes);
        assert_comes_back(session, module, state);
    }
    dev_state_destroy(&file);
    dev_state_destroy(&state);
    free(values);
}

static bool past_half(void *context)
{
    const dev_progress_t *progress = context;
    return progress->bytes_sent > progress->bytes / 2;
}

static void an_interrupted_load_leaves_the_old_values_and_resumes(void **context)
{
    (void)context;
    dev_progress_t progress = {0, 0, 0};
    dev_connect_options_t connect = {.size = sizeof connect,
                                     .endpoint = shared_daemon.endpoint,
                                     .interrupted = past_half,
                                     .context = &progress};
    dev_session_t *session = NULL;
    assert_ok(dev_session_open(&connect, &session));
    float *old = fresh_floats(4 * MIB), *new = fresh_floats(4 * MIB);
    dev_state_t *first = many_entries(16, MIB / 4, old), *second = many_entries(16, MIB / 4, new);
    dev_module_t module = load(session, first, 0, NULL);
    dev_load_options_t options = {
        .size = sizeof options, .progress = keep_progress, .context = &progress};
    assert_status(dev_module_load_state(session, module, second, true, &options),
                  DEV_ERR_INTERRUPTED, "");
    progress = (dev_progress_t){0, 0, 0};
    assert_comes_back(session, module, first);
    daemon_await_memory(&shared_daemon, 16 * MIB);

    uint64_t sent;
    assert_comes_back(session, load(session, second, 0, &sent), second);
    assert_in_range(sent, 1, 15 * MIB);
    dev_session_close(&session);
    dev_state_destroy(&first);
    dev_state_destroy(&second);
    free(old);
    free(new);
}

static void a_full_device_leaves_the_old_values_and_floats_need_no_room(void **context)
{
    (void)context;
    daemon_t daemon = daemon_start((const char *[]){"--session-memory", "10M", NULL});
    dev_session_t *session = daemon_session(&daemon);
    float *values = fresh_floats(4 * MIB + 1);
    dev_state_t *first = many_entries(6, MIB / 4, values), *large = new_state();
    dev_state_t *second = many_entries(6, MIB / 4, values + 1);
    add_matrix(large, "w", 4096, 1024, values);
    dev_module_t module = load(session, first, 0, NULL), other;
    assert_status(dev_module_load_state(session, module, second, true, NULL), DEV_ERR_LIMIT,
                  "\"layers.4.weight\", f32[1, 262144]: cannot allocate");
    assert_status(dev_module_load(session, large, NULL, &other), DEV_ERR_LIMIT, "\"w\"");
    assert_ok(dev_session_wait(session));
    assert_comes_back(session, module, first);
    daemon_await_memory(&daemon, 6 * MIB);
    assert_ok(dev_module_free(session, &module));
    load(session, large, DEV_MXFP4, NULL);
    daemon_await_memory(&daemon, 2 * MIB + MIB / 8);
    dev_session_close(&session);
    daemon_stop(&daemon);
    dev_state_destroy(&first);
    dev_state_destroy(&second);
    dev_state_destroy(&large);
    free(values);
}

static size_t count_in(uint64_t pid, const char *folder)
{
    char path[64];
    snprintf(path, sizeof path, "/proc/%d/%s", (int)pid, folder);
    DIR *listing = opendir(path);
    assert_non_null(listing);
    size_t count = 0;
    while (readdir(listing))
        count++;
    closedir(listing);
    return count;
}

static void cycles_leave_no_memory_descriptors_or_threads(void **context)
{
    dev_session_t *session = *context;
    float *values = fresh_floats((size_t)4 * 64);
    dev_state_t *state = many_entries(4, 64, values);
    dev_tensor_t out = make_matrix(session, DEV_F32, 1, 64);
    uint64_t worker = dev_session_device(session)->worker_pid;
    size_t descriptors = count_in(worker, "fd"), threads = count_in(worker, "task");
    for (int i = 0; i < 1000; i++) {
        dev_module_t module = load(session, state, DEV_MXFP8, NULL);
        dev_tensor_t w = look_up(session, module, "layers.3.weight");
        assert_ok(dev_dequantize(session, w, out));
        assert_ok(dev_module_free(session, &module));
        assert_ok(dev_tensor_free(session, &w));
    }
    assert_ok(dev_session_wait(session));
    daemon_await_memory(&shared_daemon, sizeof(float[64]));
    /* The last few loads may still be winding down. */
    assert_in_range(count_in(worker, "fd"), 1, descriptors + 100);
    assert_in_range(count_in(worker, "task"), 1, threads + 100);
    dev_state_destroy(&state);
    free(values);
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        session_test(every_kind_of_entry_comes_back),
        session_test(a_weight_is_read_only_and_outlives_its_module),
        session_test(float_matrices_are_quantised_as_one_op_would),
        session_test(nothing_else_is_quantised),
        session_test(packed_weights_are_not_quantised_again),
        session_test(new_values_reach_tensors_and_graphs_after_the_work_before),
        session_test(a_mismatch_lists_every_offender_and_changes_nothing),
        session_test(bytes_that_change_under_a_load_are_refused),
        session_test(thousands_of_entries_take_few_round_trips),
        session_test(a_file_of_new_sizes_is_read_once_and_then_sent_no_more),
        session_test(an_interrupted_load_leaves_the_old_values_and_resumes),
        cmocka_unit_test(a_full_device_leaves_the_old_values_and_floats_need_no_room),
        session_test(cycles_leave_no_memory_descriptors_or_threads),
    };
    return cmocka_run_group_tests(tests, shared_daemon_setup, shared_daemon_teardown);
}
