/* A batch of commands, through the worker's decoder, its checks and the CPU's kernels. */
#include <sched.h>

#include "server/backends/cpu/cpu_backend.h"
#include "tests/fuzz/fuzz.h"
#include "tests/worker_rig.h"

#define MAX_BATCH 4096

static void seed(const dev_command_t *commands, size_t count)
{
    static const dev_command_t prelude[] = {
        {.code = DEV_CMD_CREATE, .target = 1, .params = {{DEV_F32}, {2}, {32}, {32}}},
        {.code = DEV_CMD_CREATE, .target = 2, .params = {{DEV_F32}, {2}, {32}, {32}}},
        {.code = DEV_CMD_CREATE, .target = 3, .params = {{DEV_MXFP4}, {2}, {32}, {32}}},
        {.code = DEV_CMD_CREATE, .target = 4, .params = {{DEV_INT32}, {1}, {8}}},
        {.code = DEV_CMD_VIEW_ROWS, .target = 5, .inputs = {2}, .params = {{8}, {8}}},
    };
    char bytes[MAX_BATCH];
    dev_writer_t batch;
    dev_writer_init(&batch, bytes, sizeof bytes);
    for (size_t i = 0; i < DEV_COUNT(prelude) + count; i++)
        dev_command_pack(i < DEV_COUNT(prelude) ? &prelude[i] : &commands[i - DEV_COUNT(prelude)],
                         &batch);
    fuzz_seed(bytes, batch.size);
}

unsigned fuzz_start(void)
{
    static const dev_command_t queued[] = {
        {.code = DEV_CMD_WRITE, .target = 1, .params = {{4}, {64}}},
        {.code = DEV_OP_QUANTIZE, .target = 3, .inputs = {1}},
        {.code = DEV_OP_MATMUL, .target = 2, .inputs = {1, 3}, .params = {{0}, {1}}},
        {.code = DEV_OP_MATMUL, .target = 1, .inputs = {2, 2}},
        {.code = DEV_CMD_VIEW_SCALES, .target = 300, .inputs = {3}},
        {.code = DEV_CMD_CLOCK, .params = {{1}}},
        {.code = DEV_CMD_READ, .inputs = {300}, .params = {{2}, {0}, {32}}},
        {.code = DEV_CMD_WAIT, .params = {{3}}},
    };
    static const dev_command_t recorded[] = {
        {.code = DEV_CMD_GRAPH_BEGIN},
        {.code = DEV_OP_FILL, .target = 1, .params = {{.real = 1.5}}},
        {.code = DEV_OP_GATHER_ROWS, .target = 5, .inputs = {1, 4}},
        {.code = DEV_OP_QUANTIZE, .target = 3, .inputs = {2}},
        {.code = DEV_CMD_FREE, .target = 4},
        {.code = DEV_CMD_GRAPH_END,
         .target = 1,
         .params = {{1}},
         .data = "\1\0\0\0\2\0\0\0\3\0\0",
         .data_size = 12},
        {.code = DEV_CMD_GRAPH_RUN, .target = 1},
        {.code = DEV_CMD_GRAPH_RUN, .target = 1, .data = "\2\0\0\0\1\0\0\0\3\0\0", .data_size = 12},
        {.code = DEV_CMD_GRAPH_FREE, .target = 1},
    };
    static const int64_t transposed[] = {1, 32}, question[] = {0, DEV_F32, 1, 4, 2};
    static const dev_command_t strided[] = {
        {.code = DEV_CMD_VIEW_STRIDED,
         .target = 6,
         .inputs = {1},
         .params = {{8}, {DEV_F32}, {2}, {8}, {32}},
         .data = (const char *)transposed,
         .data_size = sizeof transposed},
        {.code = DEV_CMD_WRITE, .target = 6, .params = {{2}, {64}}},
        {.code = DEV_OP_MATMUL, .target = 5, .inputs = {6, 1}},
        {.code = DEV_OP_COPY, .target = 6, .inputs = {5}},
        {.code = DEV_CMD_READ, .inputs = {6}, .params = {{1}, {2}, {64}}},
        {.code = DEV_CMD_OP_SUPPORTED,
         .params = {{2}, {DEV_OP_FILL}, {1}},
         .data = (const char *)question,
         .data_size = sizeof question},
    };
    backend_device_t *cpu;
    dev_error_t err;
    fuzz_check(cpu_backend.open(0, &(backend_options_t){.threads = 1}, &cpu, &err) == DEV_OK);
    rig_start(&cpu_backend, cpu);
    seed(queued, DEV_COUNT(queued));
    seed(strided, DEV_COUNT(strided));
    seed(recorded, DEV_COUNT(recorded));
    return 3000;
}

/* The quick decoder must agree with msgpack-c's on everything. */
static void compare_decoders(const uint8_t *data, size_t size)
{
    dev_reader_t quick, full;
    dev_error_t err;
    fuzz_check(dev_reader_init(&quick, &err) == DEV_OK && dev_reader_init(&full, &err) == DEV_OK);
    dev_reader_start(&quick, data, size);
    dev_reader_start(&full, data, size);
    while (!dev_reader_done(&full)) {
        msgpack_object object;
        dev_command_t a, b;
        bool good = dev_reader_next(&full, &object, &err) == DEV_OK &&
                    dev_command_unpack(&object, &a, &err) == DEV_OK;
        fuzz_check(good == (dev_command_read(&quick, &b, &err) == DEV_OK));
        if (!good)
            break;
        fuzz_check(quick.offset == full.offset && a.too_new == b.too_new &&
                   a.data_size == b.data_size);
        fuzz_check(memcmp(&a, &b, offsetof(dev_command_t, data)) == 0);
    }
    dev_reader_destroy(&quick);
    dev_reader_destroy(&full);
}

void fuzz_one(const uint8_t *data, size_t size)
{
    if (size == 0 || size > MAX_BATCH)
        return;
    compare_decoders(data, size);
    rig_client_t *client =
        rig_open(&(user_t){.name = "ann", .limits.session_memory = 64 * DEV_KIB});
    memcpy(client->bytes, data, size);
    client->batch.size = size;
    fuzz_check(rig_send(client, 64));
    while (rig_round() != ROUND_IDLE || !jobs_idle(&rig.jobs))
        if (!jobs_idle(&rig.jobs))
            sched_yield();
    rig_close(client);
    fuzz_check(rig.page.total.memory == 0 && rig.page.total.handles == 0);
}
