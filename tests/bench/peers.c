#include "tests/bench/peers.h"

#include <cblas.h>
#include <dlfcn.h>
#include <dnnl.h>
#include <err.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/cpu/isa.h"
#include "kernels/reference/host.h"
#include "proto/base/clock.h"

enum { A, B, OUT, OPERANDS };

typedef struct {
    dnnl_primitive_t primitive;
    dnnl_exec_arg_t arguments[OPERANDS];
} onednn_call_t;

typedef struct {
    dev_dtype_t dtype;
    int m, n, k;
    void *data[OPERANDS];
    bool transpose_b;
    onednn_call_t onednn[2]; /* by transpose_b */
} peer_t;

static dnnl_engine_t engine;
static dnnl_stream_t stream;

static void must_onednn(dnnl_status_t status)
{
    if (status != dnnl_success)
        errx(1, "oneDNN failed with status %d", (int)status);
}

dev_text_t peers_start(int threads)
{
    openblas_set_num_threads(threads);
    void *symbol = dlsym(RTLD_DEFAULT, "omp_set_num_threads"); /* of whichever runtime oneDNN has */
    void (*set_threads)(int);
    if (!symbol)
        errx(1, "this oneDNN does not use OpenMP, so its threads cannot be set");
    memcpy(&set_threads, &symbol, sizeof symbol);
    set_threads(threads);
    must_onednn(dnnl_engine_create(&engine, dnnl_cpu, 0));
    must_onednn(dnnl_stream_create(&stream, engine, dnnl_stream_default_flags));

    dev_text_t versions;
    const dnnl_version_t *onednn = dnnl_version();
    snprintf(versions.text, sizeof versions.text, "%s; oneDNN %d.%d.%d", openblas_get_config(),
             onednn->major, onednn->minor, onednn->patch);
    return versions;
}

static bool cpu_has(dev_isa_t isa)
{
    const char *forced = getenv("DEVD_CPU_ISA");
    dev_isa_t chosen;
    dev_error_t error;
    must_locally(dev_isa_choose(forced, &chosen, &error), &error);
    return forced && *forced ? chosen >= isa : dev_isa_usable(isa);
}

peer_kind_t peer_for(dev_dtype_t dtype)
{
    if (dtype == DEV_INT8 && cpu_has(DEV_ISA_AVX512_VNNI))
        return (peer_kind_t){dtype, "oneDNN int8"};
    if (dtype == DEV_BF16 && cpu_has(DEV_ISA_AVX512_BF16))
        return (peer_kind_t){dtype, "oneDNN bf16"};
    return (peer_kind_t){DEV_F32, "OpenBLAS sgemm"};
}

static onednn_call_t onednn_prepare(const peer_t *peer, bool transpose_b)
{
    static const int roles[] = {DNNL_ARG_SRC, DNNL_ARG_WEIGHTS, DNNL_ARG_DST};
    const dnnl_dims_t shapes[] = {{peer->m, peer->k}, {peer->k, peer->n}, {peer->m, peer->n}};
    onednn_call_t call;
    dnnl_memory_desc_t layouts[OPERANDS];
    for (int i = 0; i < OPERANDS; i++) {
        dnnl_data_type_t type = peer->dtype == DEV_BF16 ? dnnl_bf16 : i == OUT ? dnnl_s32 : dnnl_s8;
        dnnl_format_tag_t order = i == B && transpose_b ? dnnl_ba : dnnl_ab;
        dnnl_memory_t *memory = &call.arguments[i].memory;
        call.arguments[i].arg = roles[i];
#if DNNL_VERSION_MAJOR >= 3
        must_onednn(dnnl_memory_desc_create_with_tag(&layouts[i], 2, shapes[i], type, order));
        must_onednn(dnnl_memory_create(memory, layouts[i], engine, peer->data[i]));
#else
        must_onednn(dnnl_memory_desc_init_by_tag(&layouts[i], 2, shapes[i], type, order));
        must_onednn(dnnl_memory_create(memory, &layouts[i], engine, peer->data[i]));
#endif
    }
    dnnl_primitive_desc_t choice;
#if DNNL_VERSION_MAJOR >= 3
    must_onednn(dnnl_matmul_primitive_desc_create(&choice, engine, layouts[A], layouts[B], NULL,
                                                  layouts[OUT], NULL));
    for (int i = 0; i < OPERANDS; i++)
        dnnl_memory_desc_destroy(layouts[i]);
#else
    dnnl_matmul_desc_t matmul;
    must_onednn(dnnl_matmul_desc_init(&matmul, &layouts[A], &layouts[B], NULL, &layouts[OUT]));
    must_onednn(dnnl_primitive_desc_create(&choice, &matmul, NULL, engine, NULL));
#endif
    must_onednn(dnnl_primitive_create(&call.primitive, choice));
    dnnl_primitive_desc_destroy(choice);
    return call;
}

static void multiply(void *context)
{
    const peer_t *peer = context;
    if (peer->dtype == DEV_F32) {
        cblas_sgemm(CblasRowMajor, CblasNoTrans, peer->transpose_b ? CblasTrans : CblasNoTrans,
                    peer->m, peer->n, peer->k, 1, peer->data[A], peer->k, peer->data[B],
                    peer->transpose_b ? peer->k : peer->n, 0, peer->data[OUT], peer->n);
        return;
    }
    const onednn_call_t *call = &peer->onednn[peer->transpose_b];
    must_onednn(dnnl_primitive_execute(call->primitive, stream, OPERANDS, call->arguments));
    must_onednn(dnnl_stream_wait(stream));
}

static bool transposed_is_faster(peer_t *peer)
{
    int64_t best_ns[2] = {DEV_NEVER, DEV_NEVER};
    for (int trial = 0; trial < 6; trial++) {
        int64_t start_ns = dev_now_ns();
        peer->transpose_b = trial % 2;
        multiply(peer);
        int64_t took_ns = dev_now_ns() - start_ns;
        best_ns[trial % 2] = DEV_MIN(best_ns[trial % 2], took_ns);
    }
    return best_ns[true] < best_ns[false];
}

side_t peer_matmul(dev_dtype_t dtype, int64_t m, int64_t n, int64_t k)
{
    peer_t *peer = bench_alloc(sizeof *peer);
    *peer = (peer_t){.dtype = dtype, .m = (int)m, .n = (int)n, .k = (int)k};
    const dev_layout_t layouts[] = {{dtype, 2, {m, k}}, {dtype, 2, {n, k}}, {DEV_F32, 2, {m, n}}};
    for (int i = 0; i < OPERANDS; i++) {
        peer->data[i] = bench_alloc(dev_layout_bytes(&layouts[i]));
        dev_operand_randomize(&(dev_operand_t){layouts[i], .data = peer->data[i]},
                              &(dev_random_t){i});
    }
    for (int layout = 0; layout < 2 && dtype != DEV_F32; layout++)
        peer->onednn[layout] = onednn_prepare(peer, layout);
    peer->transpose_b = transposed_is_faster(peer);
    return (side_t){multiply, NULL, peer};
}

void peer_matmul_end(side_t side)
{
    peer_t *peer = side.context;
    for (int layout = 0; layout < 2 && peer->dtype != DEV_F32; layout++) {
        dnnl_primitive_destroy(peer->onednn[layout].primitive);
        for (int i = 0; i < OPERANDS; i++)
            dnnl_memory_destroy(peer->onednn[layout].arguments[i].memory);
    }
    for (int i = 0; i < OPERANDS; i++)
        free(peer->data[i]);
    free(peer);
}
