/* An application that calls every function of the header, and checks what comes back. Each release
 * keeps a copy. It needs $DEVD_ENDPOINT, with the devices cpu:0 and cpu:1, and an empty folder. */
#include <devclient.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#define CHECK(condition) check(condition, #condition, __LINE__)
#define OK(call)         check((call) == DEV_OK, #call, __LINE__)
#define SAME(a, b)       check(strcmp(a, b) == 0, #a " is " #b, __LINE__)

/* Wants those floats in a tensor. */
#define HOLDS(tensor, ...)                                                                         \
    holds(session, tensor, (float[]){__VA_ARGS__}, sizeof(float[]){__VA_ARGS__}, __LINE__)

static const float a_values[] = {1, -2, 3, 4}, b_values[] = {2, 1, 0, -1};
static const dev_layout_t square = {DEV_F32, 2, {2, 2}};

static void check(bool held, const char *what, int line)
{
    if (held)
        return;
    fprintf(stderr, "line %d: %s (%s)\n", line, what, dev_last_error());
    exit(1);
}

static void holds(dev_session_t *session, dev_tensor_t tensor, const float *wanted, size_t size,
                  int line)
{
    float values[8];
    check(dev_tensor_read(session, tensor, 0, values, size) == DEV_OK, "the read", line);
    check(memcmp(values, wanted, size) == 0, "the values", line);
}

static dev_tensor_t make(dev_session_t *session, dev_layout_t layout, const void *data)
{
    dev_tensor_t tensor;
    OK(dev_tensor_create(session, &layout, &tensor));
    if (data)
        OK(dev_tensor_write(session, tensor, 0, data, dev_layout_bytes(&layout)));
    return tensor;
}

/* The test compares these lines with the release's. */
static void print_names(void)
{
    for (int status = DEV_OK; status <= DEV_ERR_MISMATCH; status++)
        printf("%s\n", dev_status_name((dev_status_t)status));
    for (int dtype = DEV_F32; dtype <= DEV_MXFP4; dtype++) {
        const char *name = dev_dtype_name((dev_dtype_t)dtype);
        CHECK((int)dev_dtype_from_name(name) == dtype);
        printf("%s %zu\n", name, dev_layout_bytes(&(dev_layout_t){dtype, 2, {3, 33}}));
    }
}

static void use_tensors(dev_session_t *session, dev_tensor_t a, dev_tensor_t out)
{
    dev_tensor_t row, flat;
    dev_layout_t layout;
    OK(dev_tensor_view_rows(session, a, 1, 1, &row));
    OK(dev_tensor_view_shape(session, row, 1, (int64_t[]){2}, &flat));
    OK(dev_tensor_layout(session, flat, &layout));
    CHECK(layout.dtype == DEV_F32 && layout.rank == 1 && layout.shape[0] == 2);
    HOLDS(flat, 3, 4);
    CHECK(dev_copy(session, flat, out) == DEV_ERR_SHAPE && *dev_last_error());
    OK(dev_tensor_free(session, &row));
    CHECK(row.id == 0);

    float value = 0;
    OK(dev_tensor_write_queued(session, out, 0, b_values, sizeof b_values));
    OK(dev_tensor_read_queued(session, out, 4, &value, sizeof value));
    OK(dev_session_flush(session));
    OK(dev_session_wait(session));
    CHECK(value == 1);

    dev_read_t read;
    bool done;
    int descriptor = -1;
    OK(dev_session_descriptor(session, &descriptor));
    OK(dev_read_start(session, a, 8, &value, sizeof value, &read));
    OK(dev_read_test(session, read, &done));
    OK(dev_read_finish(session, &read));
    CHECK(value == 3 && descriptor >= 0);
    OK(dev_read_start(session, a, 0, &value, sizeof value, &read));
    OK(dev_read_abandon(session, &read));
    OK(dev_session_cancel(session));
}

static void use_ops(dev_session_t *session, dev_tensor_t a, dev_tensor_t b, dev_tensor_t out)
{
    OK(dev_fill(session, 2.5, out));
    HOLDS(out, 2.5F, 2.5F, 2.5F, 2.5F);
    dev_tensor_t half = make(session, (dev_layout_t){DEV_BF16, 2, {2, 2}}, NULL);
    OK(dev_cast(session, a, half));
    OK(dev_cast(session, half, out));
    HOLDS(out, 1, -2, 3, 4);

    dev_matmul_options_t matmul = {.size = sizeof matmul, .transpose_b = true};
    matmul.bias = make(session, (dev_layout_t){DEV_F32, 1, {2}}, (float[]){10, 20});
    OK(dev_matmul(session, a, b, out, &matmul));
    HOLDS(out, 10, 22, 20, 16);
    dev_tensor_t experts = make(session, (dev_layout_t){DEV_F32, 3, {1, 2, 2}}, b_values);
    dev_tensor_t counts = make(session, (dev_layout_t){DEV_INT32, 1, {1}}, (int32_t[]){1});
    OK(dev_grouped_matmul(session, a, experts, counts, out, NULL));
    HOLDS(out, 2, 3, 0, 0);
    OK(dev_grouped_matmul_host(session, a, experts, (int64_t[]){2}, 1, out, NULL));
    HOLDS(out, 2, 3, 6, -1);

    dev_quantize_options_t quantize = {.size = sizeof quantize, .scale_rounding = DEV_SCALE_CEIL};
    dev_tensor_t small = make(session, (dev_layout_t){DEV_MXFP4, 2, {2, 2}}, NULL), part;
    uint8_t bytes[4];
    OK(dev_quantize(session, a, small, &quantize));
    OK(dev_dequantize(session, small, out));
    HOLDS(out, 1, -2, 3, 4);
    OK(dev_tensor_view_elements(session, small, &part));
    OK(dev_tensor_read(session, part, 0, bytes, 2));
    OK(dev_tensor_view_scales(session, small, &part));
    OK(dev_tensor_read(session, part, 0, bytes + 2, 2));
    CHECK(memcmp(bytes, "\xE4\x65\x7E\x7F", 4) == 0);

    dev_activate_options_t activate = {.size = sizeof activate, .gate = DEV_GATE_SPLIT};
    dev_tensor_t column = make(session, (dev_layout_t){DEV_F32, 2, {2, 1}}, NULL);
    OK(dev_activate(session, DEV_RELU, a, column, &activate));
    HOLDS(column, -2, 12);
    const int32_t rows[] = {1, 0, 0, 0};
    OK(dev_gather_rows(session, a, make(session, (dev_layout_t){DEV_INT32, 1, {2}}, rows), out));
    HOLDS(out, 3, 4, 1, -2);
    OK(dev_sum_rows(session, a, make(session, (dev_layout_t){DEV_INT32, 2, {2, 2}}, rows), b, out));
    HOLDS(out, 7, 6, -1, 2);
}

static void use_graphs_and_timers(dev_session_t *session, dev_tensor_t a, dev_tensor_t b,
                                  dev_tensor_t out)
{
    dev_graph_t graph;
    dev_timer_t timer;
    OK(dev_graph_begin(session));
    OK(dev_matmul(session, a, b, out, NULL));
    OK(dev_graph_end(session, &a, 1, &graph));
    OK(dev_timer_start(session, &timer));
    OK(dev_graph_run(session, graph, &b, 1));
    OK(dev_timer_stop(session, timer));
    OK(dev_graph_free(session, &graph));
    HOLDS(out, 4, 1, 0, 1);

    /* The second of each shows a library that writes all of a struct that has since grown. */
    dev_timing_t timing[2] = {{.size = sizeof *timing}, {.size = 77}};
    dev_session_stats_t stats[2] = {{.size = sizeof *stats}, {.size = 77}};
    OK(dev_timer_finish(session, &timer, timing));
    OK(dev_session_stats(session, stats));
    CHECK(timing[0].device_us >= 0 && *timing[0].kernel && timing[1].size == 77);
    CHECK(stats[0].commands > 0 && stats[0].bytes_read > 0 && stats[1].size == 77);
}

static dev_state_t *make_state(void)
{
    dev_state_t *state;
    OK(dev_state_create(&state));
    OK(dev_state_add(state, "weight", &square, a_values));
    OK(dev_state_add_opaque(state, "flags", "bool", 1, (int64_t[]){2}, "\1\0"));
    OK(dev_state_tie(state, "head", "weight"));
    OK(dev_state_set_metadata(state, "note", "kept"));
    OK(dev_state_save(state, "state.safetensors"));
    return state;
}

static void note_progress(void *out_bytes, const dev_progress_t *progress)
{
    *(uint64_t *)out_bytes = progress->bytes_done;
}

static void use_modules(dev_session_t *session, dev_session_t *other)
{
    uint64_t loaded = 0, fetched = 0;
    dev_load_options_t load = {.size = sizeof load, .progress = note_progress, .context = &loaded};
    dev_state_t *state = make_state();
    dev_module_t module;
    const dev_contents_t *contents;
    OK(dev_module_load(session, state, &load, &module));
    OK(dev_module_load_state(session, module, state, true, NULL));
    dev_state_destroy(&state);
    OK(dev_module_contents(session, module, &contents));
    CHECK(loaded == 18 && contents->bytes == 18 && contents->entry_count == 3);
    SAME(contents->entries[1]->dtype, "bool");
    SAME(contents->entries[2]->tied_to, "weight");
    SAME(contents->metadata[0]->value, "kept");

    dev_publish_options_t publish = {.size = sizeof publish, .keep = true};
    dev_tensor_t head;
    OK(dev_module_publish(session, module, "model", &publish));
    OK(dev_module_free(session, &module));
    OK(dev_module_attach(session, "model", &module));
    OK(dev_module_tensor(session, module, "head", &head));
    HOLDS(head, 1, -2, 3, 4);
    OK(dev_module_stack(session, module, (const char *[]){"weight", "head"}, 2, &head));
    HOLDS(head, 1, -2, 3, 4, 1, -2, 3, 4);

    float value;
    dev_fetch_options_t fetch = {
        .size = sizeof fetch, .progress = note_progress, .context = &fetched};
    OK(dev_module_move(session, &module, other));
    OK(dev_module_move_name(other, module, "model", "cpu:0", false));
    OK(dev_module_fetch(other, module, &fetch, &state));
    OK(dev_state_read(state, "head", 4, &value, sizeof value));
    CHECK(value == -2 && fetched == 18);
    dev_state_destroy(&state);

    dev_checkpoint_options_t some = {.size = sizeof some, .exclude = (const char *[]){"f*", NULL}};
    OK(dev_module_save(other, module, "module.safetensors", NULL));
    OK(dev_state_open("module.safetensors", &some, &state));
    CHECK(dev_state_contents(state)->entry_count == 2);
    dev_state_t *part;
    OK(dev_state_select(state, (const char *[]){"head"}, 1, &part));
    OK(dev_state_read(part, "head", 8, &value, sizeof value));
    CHECK(value == 3 && dev_state_contents(part)->entry_count == 1);
    SAME(dev_state_contents(part)->metadata[0]->value, "kept");
    dev_state_destroy(&part);
    dev_state_destroy(&state);
}

static void use_kernels(dev_node_t *node, dev_session_t *session)
{
    const dev_kernel_info_t *const *kernels;
    OK(dev_node_kernels(node, "cpu:0", &kernels));
    SAME(kernels[0]->backend, "cpu");
    OK(dev_session_use_kernel(session, kernels[0]->number));
    OK(dev_session_keep_kernel(session));
    CHECK(dev_session_add_kernels(session, "none", 4) == DEV_ERR_UNSUPPORTED);
}

static void use_node(dev_node_t *node, dev_session_t *other)
{
    const dev_node_info_t *info;
    OK(dev_node_ping(node));
    OK(dev_node_info(node, &info));
    CHECK(info->sessions == 2 && info->device_count == 2 && info->admin && *info->version);
    SAME(info->devices[1]->name, "cpu:1");
    SAME(info->devices[1]->state, "ready");

    const dev_diagnosis_t *diagnosis;
    OK(dev_node_diagnose(node, &diagnosis));
    CHECK(diagnosis->backend_count >= 3 && *diagnosis->backends[2]->libraries[0]->path);

    const dev_module_info_t *const *modules;
    OK(dev_node_modules(node, &modules));
    CHECK(modules[0] && !modules[1] && modules[0]->tensors == 3 && modules[0]->bytes == 18);
    SAME(modules[0]->durability, "kept");
    OK(dev_node_drop_module(node, "model", NULL));

    const dev_session_info_t *const *sessions;
    OK(dev_node_sessions(node, &sessions));
    SAME(sessions[1]->device, "cpu:1");
    OK(dev_node_end_session(node, sessions[1]->id));
    dev_status_t status = DEV_OK;
    while (status == DEV_OK) /* over shared memory, the worker may answer before it hears */
        status = dev_session_wait(other);
    CHECK(status == DEV_ERR_SESSION_LOST);
}

int main(void)
{
    char key[DEV_KEY_TEXT_BYTES];
    OK(dev_key_create("new.key", key));
    CHECK(strlen(key) == sizeof key - 1 && *dev_version());
    print_names();

    dev_node_t *node;
    dev_session_t *session, *other;
    dev_connect_options_t options = {.size = sizeof options, .device = "cpu:1"};
    OK(dev_node_open(NULL, &node));
    OK(dev_session_open(NULL, &session));
    OK(dev_session_open(&options, &other));
    OK(dev_session_set_timeout(session, 0));
    SAME(dev_session_endpoint(session), dev_node_endpoint(node));
    SAME(dev_session_device(session)->name, "cpu:0");

    dev_tensor_t a = make(session, square, a_values), b = make(session, square, b_values);
    dev_tensor_t out = make(session, square, NULL), far = make(other, square, b_values);
    use_tensors(session, a, out);
    use_ops(session, a, b, out);
    use_graphs_and_timers(session, a, b, out);
    OK(dev_copy_between(other, far, session, out));
    HOLDS(out, 2, 1, 0, -1);
    use_modules(session, other);
    use_kernels(node, session);
    use_node(node, other);

    dev_session_close(&other);
    dev_session_close(&session);
    dev_node_close(&node);
    return 0;
}
