/* A gpt-oss mixture-of-experts layer with MXFP4 weights, on the daemon at $DEVD_ENDPOINT.
 *
 *   example_expert_layer TOKENS EXPERTS HIDDEN INTERMEDIATE
 *
 * It reads these raw arrays from the current folder, and writes output.bin, f32 [TOKENS, HIDDEN]:
 *
 *   input.bin            bf16 [TOKENS, HIDDEN]
 *   router_logits.bin    f32 [TOKENS, EXPERTS]
 *   gate_up_proj_*.bin   for weights [EXPERTS, 2 × INTERMEDIATE, HIDDEN]
 *   down_proj_*.bin      for weights [EXPERTS, HIDDEN, INTERMEDIATE]
 *
 * where * is blocks, scales and bias (bf16): the bytes of a checkpoint's tensors of those names. */
#include <devclient.h>
#include <errno.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

enum { TOP = 4, MAX_SIZE = 1 << 20 }; /* each token goes to its TOP experts */

static dev_session_t *session;
static int64_t tokens, experts, hidden, intermediate;

static _Noreturn void die(const char *subject, const char *problem)
{
    fprintf(stderr, "expert_layer: %s: %s\n", subject, problem);
    exit(1);
}

static void check(dev_status_t status)
{
    if (status != DEV_OK)
        die(dev_status_name(status), dev_last_error());
}

/* ---- Files and tensors ----------------------------------------------------------------------- */

static void *allocate(size_t count, size_t size)
{
    void *data = calloc(count, size);
    if (!data)
        die("calloc", strerror(errno));
    return data;
}

static void *read_file(const char *path, size_t bytes)
{
    FILE *file = fopen(path, "rb");
    if (!file)
        die(path, strerror(errno));
    void *data = allocate(bytes, 1);
    if (fread(data, 1, bytes, file) != bytes || fgetc(file) != EOF) {
        char problem[64];
        snprintf(problem, sizeof problem, "these sizes need exactly %zu bytes", bytes);
        die(path, problem);
    }
    fclose(file);
    return data;
}

static void write_file(const char *path, const void *data, size_t bytes)
{
    FILE *file = fopen(path, "wb");
    if (!file || fwrite(data, 1, bytes, file) != bytes || fclose(file) != 0)
        die(path, strerror(errno));
}

/* `data` may be NULL, for zeros. */
static dev_tensor_t create(dev_layout_t layout, const void *data)
{
    dev_tensor_t tensor;
    check(dev_tensor_create(session, &layout, &tensor));
    if (data)
        check(dev_tensor_write(session, tensor, 0, data, dev_layout_bytes(&layout)));
    return tensor;
}

static dev_tensor_t matrix(dev_dtype_t dtype, int64_t rows, int64_t columns)
{
    return create((dev_layout_t){dtype, 2, {rows, columns}}, NULL);
}

static void load(dev_tensor_t tensor, const char *name, const char *suffix)
{
    char path[64];
    snprintf(path, sizeof path, "%s%s.bin", name, suffix);
    dev_layout_t layout;
    check(dev_tensor_layout(session, tensor, &layout));
    void *data = read_file(path, dev_layout_bytes(&layout));
    check(dev_tensor_write(session, tensor, 0, data, dev_layout_bytes(&layout)));
    free(data);
}

/* A linear layer for each expert. */
typedef struct {
    dev_tensor_t weights;
    dev_matmul_options_t options;
} projection_t;

static projection_t load_projection(const char *name, int64_t outputs, int64_t inputs)
{
    dev_tensor_t weights = create((dev_layout_t){DEV_MXFP4, 3, {experts, outputs, inputs}}, NULL);
    dev_tensor_t blocks, scales, bias = matrix(DEV_BF16, experts, outputs);
    check(dev_tensor_view_elements(session, weights, &blocks));
    check(dev_tensor_view_scales(session, weights, &scales));
    load(blocks, name, "_blocks");
    load(scales, name, "_scales");
    load(bias, name, "_bias");
    return (projection_t){
        weights, {.size = sizeof(dev_matmul_options_t), .transpose_b = true, .bias = bias}};
}

/* ---- Routing, on the client ------------------------------------------------------------------ */

/* Each token makes TOP rows, and the rows are sorted by expert. */
typedef struct {
    dev_tensor_t counts;  /* [EXPERTS]: how many rows each has */
    dev_tensor_t sources; /* [TOKENS × TOP]: the token of each row */
    dev_tensor_t rows;    /* [TOKENS, TOP]: the rows of each token */
    dev_tensor_t shares;  /* [TOKENS, TOP]: their weights */
} routing_t;

/* The TOP largest of a token's logits, which it strikes out, and their softmax. */
static void choose(float *logits, int32_t *out_experts, float *out_shares)
{
    for (int j = 0; j < TOP; j++) {
        int32_t best = 0;
        for (int32_t expert = 1; expert < experts; expert++)
            if (logits[expert] > logits[best])
                best = expert;
        out_experts[j] = best;
        out_shares[j] = logits[best];
        logits[best] = -INFINITY;
    }
    float largest = out_shares[0], total = 0;
    for (int j = 0; j < TOP; j++)
        total += out_shares[j] = expf(out_shares[j] - largest);
    for (int j = 0; j < TOP; j++)
        out_shares[j] /= total;
}

static routing_t route(float *logits)
{
    int64_t slots = tokens * TOP;
    int32_t *chosen = allocate(slots, sizeof *chosen), *counts = allocate(experts, sizeof *counts);
    int32_t *sources = allocate(slots, sizeof *sources), *rows = allocate(slots, sizeof *rows);
    float *shares = allocate(slots, sizeof *shares);
    for (int64_t token = 0; token < tokens; token++)
        choose(logits + token * experts, chosen + token * TOP, shares + token * TOP);
    for (int32_t expert = 0, row = 0; expert < experts; expert++)
        for (int32_t slot = 0; slot < slots; slot++)
            if (chosen[slot] == expert) {
                counts[expert]++;
                sources[row] = slot / TOP;
                rows[slot] = row++;
            }

    routing_t routing = {
        .counts = create((dev_layout_t){DEV_INT32, 1, {experts}}, counts),
        .sources = create((dev_layout_t){DEV_INT32, 1, {slots}}, sources),
        .rows = create((dev_layout_t){DEV_INT32, 2, {tokens, TOP}}, rows),
        .shares = create((dev_layout_t){DEV_F32, 2, {tokens, TOP}}, shares),
    };
    free(chosen), free(counts), free(sources), free(rows), free(shares);
    return routing;
}

/* ---- The layer, on the device ---------------------------------------------------------------- */

/* Every call only queues, so the layer and the read of its result make one round trip. */
static dev_tensor_t expert_layer(dev_tensor_t input, const routing_t *routing,
                                 const projection_t *gate_up, const projection_t *down)
{
    int64_t rows = tokens * TOP;
    dev_tensor_t sorted = matrix(DEV_BF16, rows, hidden);
    check(dev_gather_rows(session, input, routing->sources, sorted));

    dev_tensor_t pairs = matrix(DEV_F32, rows, 2 * intermediate);
    check(dev_grouped_matmul(session, sorted, gate_up->weights, routing->counts, pairs,
                             &gate_up->options));

    dev_tensor_t activated = matrix(DEV_BF16, rows, intermediate);
    dev_activate_options_t gating = {.size = sizeof gating, .gate = DEV_GATE_INTERLEAVED};
    check(dev_activate(session, DEV_SWIGLU_CLAMPED, pairs, activated, &gating));

    dev_tensor_t results = matrix(DEV_F32, rows, hidden);
    check(dev_grouped_matmul(session, activated, down->weights, routing->counts, results,
                             &down->options));

    dev_tensor_t output = matrix(DEV_F32, tokens, hidden);
    check(dev_sum_rows(session, results, routing->rows, routing->shares, output));
    return output;
}

static int64_t parse_size(const char *text, long least)
{
    char *end;
    long size = strtol(text, &end, 10);
    if (*end || size < least || size > MAX_SIZE)
        die(text, "a size goes from 1 (4 for EXPERTS) to 1048576");
    return size;
}

int main(int argc, char **argv)
{
    if (argc != 5)
        die("usage", "example_expert_layer TOKENS EXPERTS HIDDEN INTERMEDIATE");
    tokens = parse_size(argv[1], 1);
    experts = parse_size(argv[2], TOP);
    hidden = parse_size(argv[3], 1);
    intermediate = parse_size(argv[4], 1);

    check(dev_session_open(NULL, &session));
    projection_t gate_up = load_projection("gate_up_proj", 2 * intermediate, hidden);
    projection_t down = load_projection("down_proj", hidden, intermediate);
    dev_tensor_t input = matrix(DEV_BF16, tokens, hidden);
    load(input, "input", "");
    float *logits = read_file("router_logits.bin", tokens * experts * sizeof *logits);
    routing_t routing = route(logits);
    free(logits);

    dev_tensor_t output = expert_layer(input, &routing, &gate_up, &down);
    size_t bytes = tokens * hidden * sizeof(float);
    void *result = allocate(bytes, 1);
    check(dev_tensor_read(session, output, 0, result, bytes));
    write_file("output.bin", result, bytes);
    free(result);
    dev_session_close(&session); /* which frees every tensor */
    return 0;
}
