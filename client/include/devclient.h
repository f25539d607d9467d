/* libdevclient: use a devd node's accelerators from a host that has no device libraries.
 *
 * Queueing   Calls queue and return at once. The queue leaves when it is full, on a flush, and on
 *            any read or wait, so create, write, any number of ops and a read make one round trip.
 * Errors     Every call returns a status; dev_last_error() gives the cause and the remedy. What the
 *            library can check (handles, shapes, types, ranges) it refuses at the call, which then
 *            changes nothing. A command that fails on the device marks its output. Whatever reads
 *            a marked tensor fails with that same error, until the tensor is freed or wholly
 *            overwritten. Other work runs, and the session stays usable. A call that fails leaves
 *            its `out_` results alone.
 * Deadlines  No call waits for the daemon for longer than the timeout; one that moves a whole
 *            module may wait that long for each part. A timeout abandons the wait, not the work.
 *            Whatever is said of a timeout also holds for DEV_ERR_INTERRUPTED.
 * Threads    Calls on one session or node are serialised, and sessions share no lock: open one a
 *            thread. The library's only threads are libzmq's, and one for the length of each
 *            look-up of a host's name. None of them calls the caller's functions.
 * Memory     A pointer argument is used only during the call, unless the call says that it borrows.
 * Processes  After fork(), the parent's sessions give DEV_ERR_FORKED in the child, which can open
 *            its own. The library never aborts, exits, prints or installs a signal handler.
 * Structs    One that starts with `size` can grow: set `size` to its sizeof and zero the fields
 *            that you do not use. A NULL pointer to options means all the defaults. An older
 *            library refuses an option that it lacks, with DEV_ERR_UNSUPPORTED, and gives zero for
 *            a result that it lacks. The structs that the library owns grow at their ends.
 * Growth     Later versions add calls, statuses, types and states, and may raise the limits. They
 *            may reword a message, so a program should go by the status. */
#ifndef DEVCLIENT_H
#define DEVCLIENT_H

#include "devclient_types.h"

#ifdef __cplusplus
extern "C" {
#endif

/* For #if: it rises with each release that adds to this header. */
#define DEV_API_LEVEL 2

/* The message of this thread's latest failed call. Valid until the thread's next call. */
DEV_API const char *dev_last_error(void);

/* ---- Nodes ----------------------------------------------------------------------------------- */

typedef struct {
    uint32_t size;
    uint32_t timeout_ms; /* for each blocking call; 0: two minutes. Connecting takes at most 5 s */
    /* tcp://HOST:PORT, ipc://PATH, HOST or HOST:PORT.
     * NULL: $DEVD_ENDPOINT, else tcp://127.0.0.1:7717. Given several with commas between, or a name
     * with several addresses, the library takes one that is healthy and has room for the session,
     * and then keeps to it. */
    const char *endpoint;
    const char *device; /* for a session, such as "cpu:0" or "hip"; NULL: the node's first */
    const char *module; /* take only a node, and a device, where this module is published */

    /* For a daemon with keys. An ipc endpoint needs none: its user is the process's. */
    const char *key; /* the file of this client's secret key; NULL: $DEVD_KEY */
    /* The daemon's public key, or its file; or one for each endpoint, with commas between.
     * NULL: $DEVD_SERVER_KEY. */
    const char *server_key;

    /* Called on the waiting thread at least ten times a second, and after a signal. If it returns
     * true the call gives DEV_ERR_INTERRUPTED, which otherwise acts as a timeout does. It may not
     * use the session or the node. `context` is borrowed until the close. */
    bool (*interrupted)(void *context);
    void *context;

    bool no_shared_memory; /* keep an ipc session on ZeroMQ; so does $DEVD_NO_SHARED_MEMORY=1 */
    uint8_t reserved[7];   /* zero */
} dev_connect_options_t;

/* Makes a key pair: the secret in `path`, which only its owner may read, and the public key in
 * `path`.pub and in `out_public`. It never overwrites a file. */
DEV_API dev_status_t dev_key_create(const char *path, char out_public[DEV_KEY_TEXT_BYTES]);

/* The library owns it. */
typedef struct {
    const char *version; /* the daemon's */
    uint64_t sessions;
    size_t device_count;
    const dev_device_info_t *const *devices;
    const char *user; /* whom the daemon takes this client for */
    bool admin;
    bool shared_memory; /* whether a session from here would bypass ZeroMQ */
} dev_node_info_t;

/* A connection for questions about a node. It holds no device and counts as no session, and the
 * daemon answers it at once whatever the devices are doing. */
typedef struct dev_node dev_node_t;

/* Connects and checks that a daemon answers. The caller ends *out_node with dev_node_close(). */
DEV_API dev_status_t dev_node_open(const dev_connect_options_t *options, dev_node_t **out_node);

/* Sets *node to NULL. Accepts a NULL *node. */
DEV_API void dev_node_close(dev_node_t **node);

/* The endpoint in full, such as "tcp://node7:7717". Valid until the node is closed. */
DEV_API const char *dev_node_endpoint(const dev_node_t *node);

/* One round trip to the daemon. */
DEV_API dev_status_t dev_node_ping(dev_node_t *node);

/* The node as it is now. *out_info is valid until the next such call or the close. */
DEV_API dev_status_t dev_node_info(dev_node_t *node, const dev_node_info_t **out_info);

/* The library owns these structs too. */
typedef struct {
    const char *path;
    const char *state;  /* "ok", "absent", or "unusable": it does not load, or access is denied */
    const char *detail; /* the loader's own error; a device file's mode and owners */
} dev_path_info_t;

typedef struct {
    const char *cause;
    const char *remedy;
} dev_warning_info_t;

typedef struct {
    const char *kind; /* "hip" */
    /* "ready"    it finds devices
     * "broken"   the node has a card's device files, yet it finds none
     * "no_card"  the node has some of the vendor's software, and no such files
     * "absent"   the node has neither */
    const char *state;
    const char *cause; /* why it is not ready, and what to do; both "" if it is */
    const char *remedy;
    uint64_t device_count; /* whether or not the daemon serves them */
    size_t library_count;
    const dev_path_info_t *const *libraries; /* every path tried, in order */
    size_t device_file_count;
    const dev_path_info_t *const *device_files;
    size_t warning_count;
    const dev_warning_info_t *const *warnings;
} dev_backend_info_t;

typedef struct {
    size_t backend_count;
    const dev_backend_info_t *const *backends; /* each kind of accelerator that the daemon knows */
} dev_diagnosis_t;

/* Has the daemon look afresh for each vendor's driver, libraries and devices, which can take many
 * seconds and disturbs no session. One that has not loaded as the timeout nears is reported as
 * hung. *out_diagnosis is valid until the next diagnosis or the close. */
DEV_API dev_status_t dev_node_diagnose(dev_node_t *node, const dev_diagnosis_t **out_diagnosis);

/* Lists every session to an admin, and a user's own to a user. *out_sessions ends with NULL, and is
 * valid until the next such call or the close. */
DEV_API dev_status_t dev_node_sessions(dev_node_t *node,
                                       const dev_session_info_t *const **out_sessions);

/* Ends one of those. Its client gets DEV_ERR_SESSION_LOST, and learns who ended it. */
DEV_API dev_status_t dev_node_end_session(dev_node_t *node, uint64_t id);

/* ---- Sessions -------------------------------------------------------------------------------- */

/* One connection, one device, one ordered queue. A session lives as long as its process keeps it
 * open, however idle, and takes its tensors with it when it ends. */
typedef struct dev_session dev_session_t;

/* The caller ends *out_session with dev_session_close(). While the device's worker is being
 * replaced, this gives DEV_ERR_DEVICE_LOST at once: pause, and try again. */
DEV_API dev_status_t dev_session_open(const dev_connect_options_t *options,
                                      dev_session_t **out_session);

/* Frees the session's tensors, drops its unfinished work and sets *session to NULL. Accepts a NULL
 * *session. No other thread may be using the session. */
DEV_API void dev_session_close(dev_session_t **session);

/* The endpoint in full, and the device as it was at the open. Valid until the close. */
DEV_API const char *dev_session_endpoint(const dev_session_t *session);
DEV_API const dev_device_info_t *dev_session_device(const dev_session_t *session);

/* Changes the timeout of later calls; 0 restores the default. */
DEV_API dev_status_t dev_session_set_timeout(dev_session_t *session, uint32_t timeout_ms);

/* Sends all that is queued, so that the device can start, and does not wait for results. */
DEV_API dev_status_t dev_session_flush(dev_session_t *session);

/* Waits until all queued work is done. Returns the first error that no call has yet reported; any
 * later ones stay on the tensors that they marked, and the next wait starts afresh. */
DEV_API dev_status_t dev_session_wait(dev_session_t *session);

/* Drops the queued ops, stops a long one that has started if the device can, and waits for the
 * rest. The outputs of those that did not finish are marked DEV_ERR_CANCELLED, which no wait
 * reports. */
DEV_API dev_status_t dev_session_cancel(dev_session_t *session);

typedef struct {
    uint32_t size;
    bool shared_memory;   /* the session's bytes bypass ZeroMQ */
    uint64_t round_trips; /* the times that a call has waited for a reply to what it just sent */
    uint64_t commands;
    uint64_t bytes_written, bytes_read; /* of tensors */
} dev_session_stats_t;

/* Asks the daemon nothing. Set out_stats->size first. */
DEV_API dev_status_t dev_session_stats(dev_session_t *session, dev_session_stats_t *out_stats);

/* ---- Tensors --------------------------------------------------------------------------------- */

/* A handle, passed by value and good in one session. All zeros is "no tensor". A freed handle or
 * another session's is an error, never undefined behaviour. */
typedef struct {
    uint64_t id;
} dev_tensor_t;

/* A new tensor reads as zeros. If the device lacks the memory, every use of the tensor says so. */
DEV_API dev_status_t dev_tensor_create(dev_session_t *session, const dev_layout_t *layout,
                                       dev_tensor_t *out_tensor);

/* Zeroes *tensor, and accepts one that is zero. The memory goes once no view and no queued work
 * uses it. */
DEV_API dev_status_t dev_tensor_free(dev_session_t *session, dev_tensor_t *tensor);

DEV_API dev_status_t dev_tensor_layout(dev_session_t *session, dev_tensor_t tensor,
                                       dev_layout_t *out_layout);

/* A stride for each dimension, in elements. Strides that make no difference to a dense view, such
 * as that of a dimension of 1, come back as the dense ones. */
DEV_API dev_status_t dev_tensor_strides(dev_session_t *session, dev_tensor_t tensor,
                                        int64_t out_strides[DEV_MAX_RANK]);

/* A view is a tensor that shares another's memory. Free it like any other, in any order. */

/* `count` entries of the first dimension, from `first`. */
DEV_API dev_status_t dev_tensor_view_rows(dev_session_t *session, dev_tensor_t tensor,
                                          int64_t first, int64_t count, dev_tensor_t *out_view);

/* The same elements in another shape. A quantised tensor keeps its last dimension. */
DEV_API dev_status_t dev_tensor_view_shape(dev_session_t *session, dev_tensor_t tensor,
                                           uint32_t rank, const int64_t *shape,
                                           dev_tensor_t *out_view);

/* Any view within the bytes from the first element of `tensor` to its last. Element [i, j, ...] is
 * `offset` bytes and i·strides[0] + j·strides[1] + ... elements from that first one. So it may be a
 * transpose, a slice of any dimension, or with a stride of 0 a broadcast. NULL strides are dense.
 *
 * No stride is negative, and the view is aligned to its elements. Its type may differ from the
 * tensor's, but neither is quantised: take the views below of the elements and the scales.
 *
 * Reads and writes count its bytes as if it were dense. They go a contiguous run at a time, so
 * where runs are short, a dev_copy() to or from a dense tensor is much faster. Each operand of an
 * op says which strides it takes. A view whose elements may repeat cannot be written, and one that
 * is not dense has no dev_tensor_view_shape(). */
DEV_API dev_status_t dev_tensor_view_strided(dev_session_t *session, dev_tensor_t tensor,
                                             const dev_layout_t *layout, const int64_t *strides,
                                             size_t offset, dev_tensor_t *out_view);

/* The two parts of a quantised tensor [..., K]. For the MX types they are uint8 [..., bytes in a
 * row] and uint8 [..., ceil(K / 32)]; for qint8 they are int8 [..., K] and f32 [...].
 * docs/formats.md has the other types'. */
DEV_API dev_status_t dev_tensor_view_elements(dev_session_t *session, dev_tensor_t tensor,
                                              dev_tensor_t *out_view);
DEV_API dev_status_t dev_tensor_view_scales(dev_session_t *session, dev_tensor_t tensor,
                                            dev_tensor_t *out_view);

/* Writes `size` bytes at byte `offset`, and returns once `data` may be reused. That takes no round
 * trip unless megabytes are already on their way. A timeout ends the write with only a part done,
 * and no wait completes it: write the bytes again. */
DEV_API dev_status_t dev_tensor_write(dev_session_t *session, dev_tensor_t tensor, size_t offset,
                                      const void *data, size_t size);

/* Reads `size` bytes at byte `offset`, after the work queued before it. `data` is never touched
 * once the call has returned, even after a timeout. */
DEV_API dev_status_t dev_tensor_read(dev_session_t *session, dev_tensor_t tensor, size_t offset,
                                     void *data, size_t size);

/* The same two without waiting. `data` is borrowed until a dev_session_wait() returns anything but
 * DEV_ERR_TIMEOUT or DEV_ERR_INTERRUPTED, or the session is closed; that wait also reports a failed
 * read. The bytes move during later calls on the session, and not in the background. */
DEV_API dev_status_t dev_tensor_write_queued(dev_session_t *session, dev_tensor_t tensor,
                                             size_t offset, const void *data, size_t size);
DEV_API dev_status_t dev_tensor_read_queued(dev_session_t *session, dev_tensor_t tensor,
                                            size_t offset, void *data, size_t size);

/* ---- Reads that do not block ----------------------------------------------------------------- */

/* With these a client keeps several steps in flight. Reads finish in the order that they began. */
typedef struct {
    uint64_t id;
} dev_read_t;

/* Queues a read and sends the queue. `data` is borrowed until the read is finished or abandoned. */
DEV_API dev_status_t dev_read_start(dev_session_t *session, dev_tensor_t tensor, size_t offset,
                                    void *data, size_t size, dev_read_t *out_read);

/* Says whether dev_read_finish() would return at once, with a result or with an error. */
DEV_API dev_status_t dev_read_test(dev_session_t *session, dev_read_t read, bool *out_done);

/* Waits for the read, gives its outcome and zeroes *read. After a timeout it is still pending. */
DEV_API dev_status_t dev_read_finish(dev_session_t *session, dev_read_t *read);

/* Zeroes *read, whose `data` is never touched again. Accepts one that is zero. */
DEV_API dev_status_t dev_read_abandon(dev_session_t *session, dev_read_t *read);

/* A descriptor for poll or epoll, which the session owns. Whenever a dev_read_test() has just said
 * "not done", it becomes readable once that is worth asking again. Never read from it. */
DEV_API dev_status_t dev_session_descriptor(dev_session_t *session, int *out_descriptor);

/* ---- Ops ------------------------------------------------------------------------------------- */

/* Each op queues, and overwrites the whole of `out`, which may not overlap an input. "Float" means
 * f32, f16 or bf16. Arithmetic is in fp32 (int32 for int8) and rounds once, to nearest even.
 * Operands are dense, unless the op says otherwise. */

/* Both have the same type and shape, and any strides. */
DEV_API dev_status_t dev_copy(dev_session_t *session, dev_tensor_t in, dev_tensor_t out);

/* The same op, but unless it is quantised, `in` is broadcast to the shape of `out`, as in NumPy. */
DEV_API dev_status_t dev_broadcast(dev_session_t *session, dev_tensor_t in, dev_tensor_t out);

/* `out` is a float tensor, or an integer one whose type holds `value` exactly. Any strides. */
DEV_API dev_status_t dev_fill(dev_session_t *session, double value, dev_tensor_t out);

/* Between any two types that are not quantised, in the same shape and with any strides. A float
 * becomes an integer by rounding towards zero, and stops at the ends of that type's range; NaN
 * gives 0. An integer wraps into a narrower one. All but 0 become true. */
DEV_API dev_status_t dev_cast(dev_session_t *session, dev_tensor_t in, dev_tensor_t out);

typedef struct {
    uint32_t size;
    bool transpose_a;  /* `a` is stored [..., K, M] */
    bool transpose_b;  /* `b` is stored [..., N, K], as the weights of a linear layer are */
    dev_tensor_t bias; /* added to each row: [N], or [..., N] for one a batch entry or group */
} dev_matmul_options_t;

/* out[..., M, N] = a[..., M, K] × b[..., K, N] + bias. The leading dimensions are the batch; an
 * operand of rank 2 serves every entry.
 *
 *   a                    b                           out
 *   a float              the same float              a's type or f32
 *   a float              any MX, qint8 or int8       a's type or f32
 *   mxfp8 or mxfp8_e5m2  any MX                      any float
 *   mxfp4                mxfp4                       any float
 *   int8                 int8                        int32, exact (K < 131072)
 *   int8 or qint8        int8 or qint8               any float
 *
 * The bias is any float, or int32 for an int32 result. Scales run along K, so a quantised `a` is
 * never transposed and a quantised `b` always is. `a`, `b` and `out` may have gaps between rows,
 * and `a` and `b` may be transposed views. */
DEV_API dev_status_t dev_matmul(dev_session_t *session, dev_tensor_t a, dev_tensor_t b,
                                dev_tensor_t out, const dev_matmul_options_t *options);

/* The matmul of a mixture-of-experts layer: group g takes the next counts[g] rows of a[M, K] and
 * out[M, N], and entry g of b[G, K, N]. Rows after the last group become zeros. `counts` is an
 * int32 or int64 tensor [G], checked on the device. Types as for dev_matmul(); no transpose_a. */
DEV_API dev_status_t dev_grouped_matmul(dev_session_t *session, dev_tensor_t a, dev_tensor_t b,
                                        dev_tensor_t counts, dev_tensor_t out,
                                        const dev_matmul_options_t *options);

/* The same with the counts on the host, where they are checked and copied during the call. */
DEV_API dev_status_t dev_grouped_matmul_host(dev_session_t *session, dev_tensor_t a, dev_tensor_t b,
                                             const int64_t *counts, size_t group_count,
                                             dev_tensor_t out, const dev_matmul_options_t *options);

typedef struct {
    uint32_t size;
    dev_scale_rounding_t scale_rounding; /* DEV_SCALE_CEIL is for the MX types only */
    bool per_tensor;     /* with a scale for each row: all get one, from the whole tensor's range */
    uint8_t reserved[7]; /* zero */
    /* A given scale and zero point for all of `in`, as a checkpoint stores them for activations.
     * Each is one float. `out` then has a scale for each row, and with the second a zero point. */
    dev_tensor_t scale, zero_point;
} dev_quantize_options_t;

/* From a float type to a quantised one, and back, in the same shape. */
DEV_API dev_status_t dev_quantize(dev_session_t *session, dev_tensor_t in, dev_tensor_t out,
                                  const dev_quantize_options_t *options);
DEV_API dev_status_t dev_dequantize(dev_session_t *session, dev_tensor_t in, dev_tensor_t out);

typedef struct {
    uint32_t size;
    dev_gate_t gate;
    float alpha; /* DEV_SWIGLU_CLAMPED only; 0: 1.702 */
    float limit; /* DEV_SWIGLU_CLAMPED only; 0: 7 */
} dev_activate_options_t;

/* From any float type to any float type. */
DEV_API dev_status_t dev_activate(dev_session_t *session, dev_activation_t function,
                                  dev_tensor_t in, dev_tensor_t out,
                                  const dev_activate_options_t *options);

/* out[i] = in[indices[i]], for in[R, N] and out[I, N] of any one type; or from a quantised table
 * into any float. `indices` is int32 or int64 [I], checked on the device. */
DEV_API dev_status_t dev_gather_rows(dev_session_t *session, dev_tensor_t in, dev_tensor_t indices,
                                     dev_tensor_t out);

/* out[t] = the sum over j of weights[t, j] · in[indices[t, j]], for floats in[R, N], weights[T, J]
 * and out[T, N]. `indices` is int32 or int64 [T, J], checked on the device. */
DEV_API dev_status_t dev_sum_rows(dev_session_t *session, dev_tensor_t in, dev_tensor_t indices,
                                  dev_tensor_t weights, dev_tensor_t out);

/* ---- Arithmetic and indexing ----------------------------------------------------------------- */

/* These take any strides, and any type that is not quantised and that the function is defined for.
 * Floats may differ in type within an op, but integers may not, and their arithmetic wraps. `out`
 * may be `in`, `a` or `b` itself. A `dimension` of -1 is the last. */

DEV_API dev_status_t dev_unary(dev_session_t *session, dev_unary_t function, dev_tensor_t in,
                               dev_tensor_t out);

/* `a` and `b` are broadcast against each other, as in NumPy. A tensor of rank 0 is a scalar. */
DEV_API dev_status_t dev_binary(dev_session_t *session, dev_binary_t function, dev_tensor_t a,
                                dev_tensor_t b, dev_tensor_t out);

/* out = condition ? a : b, all broadcast. `condition` is bool, and the rest have one type. */
DEV_API dev_status_t dev_select(dev_session_t *session, dev_tensor_t condition, dev_tensor_t a,
                                dev_tensor_t b, dev_tensor_t out);

/* out[..., i] = start + i·step. For an integer type, both are whole numbers. */
DEV_API dev_status_t dev_arange(dev_session_t *session, double start, double step,
                                dev_tensor_t out);

/* `out` is dense and its own tensor. It has the shape of `in`, with 1 in that dimension unless it
 * is a running sum. Sums of integers and bools, and positions, are int32 or int64. */
DEV_API dev_status_t dev_reduce(dev_session_t *session, dev_reduction_t function, dev_tensor_t in,
                                int dimension, dev_tensor_t out);

/* out[..., i, ...] = in[..., indices[..., i, ...], ...], along that dimension. `indices` is dense
 * and has the rank of `in`, and in the other dimensions the two are broadcast. `out` is dense and
 * its own tensor. */
DEV_API dev_status_t dev_gather(dev_session_t *session, dev_tensor_t in, int dimension,
                                dev_tensor_t indices, dev_tensor_t out);

typedef struct {
    uint32_t size;
    bool accumulate;     /* add each value, where otherwise the last one for a place stays */
    uint8_t reserved[3]; /* zero */
} dev_scatter_options_t;

/* out = in, but out[..., indices[..., i, ...], ...] = values[..., i, ...]. `indices` is dense, and
 * it and `values` are broadcast. Where `out` is `in`, only those places are touched. */
DEV_API dev_status_t dev_scatter(dev_session_t *session, dev_tensor_t in, int dimension,
                                 dev_tensor_t indices, dev_tensor_t values, dev_tensor_t out,
                                 const dev_scatter_options_t *options);

/* ---- The layers of a model ------------------------------------------------------------------- */

/* These are for floats, and work along the last dimension, which has a stride of 1. The others may
 * have any strides. Tensors of indices, counts and seeds are dense, and checked on the device. */

typedef struct {
    uint32_t size;
    float eps;                 /* 0: 1e-5 */
    dev_tensor_t weight, bias; /* [N], of any float type; either may be absent */
    /* What is normalised is then in + residual, rounded to their one type. That also goes to `sum`,
     * if there is one, which may be `residual` itself. */
    dev_tensor_t residual, sum;
    double weight_offset; /* is added to the weight: 1 for Gemma */
} dev_norm_options_t;

/* out = x / sqrt(mean(x²) + eps) · weight + bias, where x is a row of in[..., N], less its mean for
 * a layer norm. `out` is any float, and may be `in` itself. */
DEV_API dev_status_t dev_rms_norm(dev_session_t *session, dev_tensor_t in, dev_tensor_t out,
                                  const dev_norm_options_t *options);
DEV_API dev_status_t dev_layer_norm(dev_session_t *session, dev_tensor_t in, dev_tensor_t out,
                                    const dev_norm_options_t *options);

typedef struct {
    uint32_t size;
    bool log;            /* give its logarithm */
    uint8_t reserved[3]; /* zero */
} dev_softmax_options_t;

/* `out` is any float, and may be `in` itself. */
DEV_API dev_status_t dev_softmax(dev_session_t *session, dev_tensor_t in, dev_tensor_t out,
                                 const dev_softmax_options_t *options);

typedef struct {
    uint32_t size;
    dev_pairing_t pairing;
    dev_tensor_t positions; /* [..., T]: each token's row of the tables, which are then [P, R/2] */
} dev_rope_options_t;

/* The rotary embedding of in[..., T, H, D]: turns the first R elements of each head, in pairs, and
 * copies the rest. `cos` and `sin` have one float type. Without positions they are [..., T, R/2],
 * and are broadcast. `out` has the type of `in`, and may be `in` itself. */
DEV_API dev_status_t dev_rope(dev_session_t *session, dev_tensor_t in, dev_tensor_t cos,
                              dev_tensor_t sin, dev_tensor_t out,
                              const dev_rope_options_t *options);

typedef struct {
    uint32_t size;
    float scale; /* of the scores; 0: 1/sqrt(D) */

    /* Each of these may be absent. */
    dev_tensor_t mask;    /* floats to add to the scores, or bools that are true for what is seen;
                           * broadcast to [B, H, T, keys], or with counts to [H, T, keys] */
    dev_tensor_t sinks;   /* [H]: a score for each head, which joins the softmax with no value */
    dev_tensor_t counts;  /* int32 [B]: each sequence's queries, which then follow each other */
    dev_tensor_t lengths; /* int32 [B]: each sequence's keys; absent: all that it has room for */
    dev_tensor_t pages;   /* int32 [B, L]: each sequence's pages in order; absent: page b alone */
    dev_tensor_t written; /* of the dev_cache_write() that this needs, so its error follows */

    int64_t window; /* if causal, a query sees only that many keys, its own among them; 0: all */
    float soft_cap; /* a score s becomes soft_cap·tanh(s/soft_cap), before the mask; 0: none */
    bool causal;    /* a sequence's queries are its last tokens, and none sees a later key */
    uint8_t reserved[3]; /* zero */
} dev_attention_options_t;

/* out = softmax(scale · q × kᵀ + mask) × v, for each head of each of B sequences.
 *
 *   q    [B, T, H, D], or with counts [T, H, D]
 *   k    [P, S, G, D]: pages of S keys. G divides H, and neighbouring heads of q share one of k
 *   v    [P, S, G, E]
 *   out  as q, with E for D
 *
 * All four have one type, as do the sinks; a mask has that type, or is f32 or bool. A query that
 * sees no key, or is after the last sequence, gives zeros. See docs/attention.md. */
DEV_API dev_status_t dev_attention(dev_session_t *session, dev_tensor_t q, dev_tensor_t k,
                                   dev_tensor_t v, dev_tensor_t out,
                                   const dev_attention_options_t *options);

/* An update, as described below: stores k[T, G, D] and v[T, G, E] in caches [P, S, G, D] and
 * [P, S, G, E] of their type. Token t goes to place slots[t] % S of page slots[t] / S.
 * If tokens share a slot, each element there comes from any one of them. `out_written` is an int32
 * of rank 0, which gets T, or the error. */
DEV_API dev_status_t dev_cache_write(dev_session_t *session, dev_tensor_t k, dev_tensor_t v,
                                     dev_tensor_t slots, dev_tensor_t k_cache, dev_tensor_t v_cache,
                                     dev_tensor_t out_written);

/* ---- Choosing experts and tokens ------------------------------------------------------------- */

typedef struct {
    uint32_t size;
    bool smallest;
    uint8_t reserved[3]; /* zero */
} dev_top_k_options_t;

/* The k largest of each row of floats or integers, in order, into `out` [..., k]; and their int32
 * or int64 `indices`, if those are wanted. Of equal values the earlier comes first, and NaN is the
 * largest. With all of a row, it is a stable sort. */
DEV_API dev_status_t dev_top_k(dev_session_t *session, dev_tensor_t in, int64_t k, dev_tensor_t out,
                               dev_tensor_t indices, const dev_top_k_options_t *options);

typedef struct {
    uint32_t size;
    dev_scoring_t scoring;
    dev_tensor_t bias; /* [E]: added to the scores for the choice, and not for the weights */
    /* With groups, only the experts of the best `groups_kept` can be chosen. A group counts as the
     * sum of its best `group_top` scores; 0: 1. */
    uint32_t groups, groups_kept, group_top;
    float scale; /* of the weights; 0: 1 */

    /* More outputs, all int32; each may be absent. The T·k choices are sorted by expert, and then
     * by token. */
    dev_tensor_t counts; /* [E]: for dev_grouped_matmul() */
    dev_tensor_t rows;   /* [T·k]: the token of each sorted choice, for dev_gather_rows() */
    dev_tensor_t places; /* [T, k]: where each choice went, for dev_sum_rows() */

    bool normalize;      /* each token's weights add up to 1, before the scale */
    uint8_t reserved[7]; /* zero */
} dev_route_options_t;

/* Chooses k experts for each row of logits[T, E], the best first, into the int32 `experts` [T, k].
 * Their scores go to the floats `weights` [T, k], which are all NaN for a row with a NaN. */
DEV_API dev_status_t dev_route(dev_session_t *session, dev_tensor_t logits, int64_t k,
                               dev_tensor_t weights, dev_tensor_t experts,
                               const dev_route_options_t *options);

typedef struct {
    uint32_t size;
    float temperature;  /* 0: greedy */
    int64_t top_k;      /* 0: all */
    float top_p;        /* 0: 1 */
    float penalty;      /* for repeating a token that is `seen`; 0: 1 */
    dev_tensor_t seeds; /* int64 [B], for any temperature but 0. Give each draw another */
    dev_tensor_t seen;  /* bool [B, V] */
} dev_sample_options_t;

/* Draws a token from each row of logits[B, V], into the int32 or int64 `out` [B]; B may be several
 * dimensions, or none. The same logits and seed give the same token on every device. A row with a
 * NaN, or with nothing but -Inf, gives -1, which any op that takes it as an index refuses. */
DEV_API dev_status_t dev_sample(dev_session_t *session, dev_tensor_t logits, dev_tensor_t out,
                                const dev_sample_options_t *options);

/* ---- Any op, by its description -------------------------------------------------------------- */

/* These take an op's operands and its parameters as arrays, in the order of dev_op_operand() and
 * dev_op_param(). What is left off the end is zero: an absent operand, or a usual value.
 *
 * An op with a DEV_ROLE_UPDATED operand is an update. One that is cancelled or refused, has a
 * marked input, or meets an index out of range changes nothing of that operand, and marks only its
 * outputs. Give one of those as an input to whatever depends on the update. Only a device's own
 * failure in the midst of an update marks the updated tensor. No update clears a mark. */

/* DEV_ERR_NOT_FOUND, with the names of all, if no op has that name. */
DEV_API dev_status_t dev_op_find(const char *name, const dev_op_def_t **out_op);

/* Checks the inputs' layouts and the parameters, and replaces the outputs' layouts, those of
 * optional ones too. Type 0 is an absent input. Give an output as zeros, or with the type that you
 * want; and with a shape where the op leaves that to you, as fill and a broadcast do. */
DEV_API dev_status_t dev_op_infer(const dev_op_def_t *op, dev_layout_t *layouts, size_t count,
                                  const dev_param_t *params, size_t param_count);

/* Whether the session's device has the op at all, for some types and strides. It never waits. */
DEV_API bool dev_session_has_op(const dev_session_t *session, const dev_op_def_t *op);

/* DEV_OK if the session's device runs this very op, DEV_ERR_UNSUPPORTED with the reason if it does
 * not, and otherwise what is wrong with the op. It needs no tensors, and waits for the daemon's
 * answer. `strides` has an array for each operand; NULL, or an entry that is NULL, means dense. */
DEV_API dev_status_t dev_op_supported(dev_session_t *session, const dev_op_def_t *op,
                                      const dev_layout_t *layouts, const int64_t *const *strides,
                                      size_t count, const dev_param_t *params, size_t param_count);

/* Queues the op, or records it, as its own function does. */
DEV_API dev_status_t dev_op_run(dev_session_t *session, const dev_op_def_t *op,
                                const dev_tensor_t *operands, size_t count,
                                const dev_param_t *params, size_t param_count);

/* Is given each op of a session in the place of dev_op_run(), which every typed call but
 * dev_grouped_matmul_host() goes through, and its status is that call's. So it can time or check
 * ops that other code queues. While it runs the session has no hook, and it may make any call but
 * the close: it passes the op on with dev_op_run(). */
typedef dev_status_t dev_op_hook_t(void *context, const dev_op_def_t *op,
                                   const dev_tensor_t *operands, size_t count,
                                   const dev_param_t *params, size_t param_count);

/* For a session that one thread uses. NULL removes the hook. `context` is borrowed until then. */
DEV_API dev_status_t dev_session_set_op_hook(dev_session_t *session, dev_op_hook_t *hook,
                                             void *context);

/* ---- Graphs ---------------------------------------------------------------------------------- */

/* A sequence of ops that the daemon checks and plans once, and replays on one small command. It
 * keeps the tensors that it uses, so they may be freed, and sees whatever they hold when it runs.
 */
typedef struct {
    uint64_t id;
} dev_graph_t;

/* Until the end, ops are recorded and do not run. Other calls act as they always do, but a graph
 * can be neither begun nor run. The counts of dev_grouped_matmul_host() are recorded as they are.
 */
DEV_API dev_status_t dev_graph_begin(dev_session_t *session);

/* `parameters` are the tensors, inputs or outputs, that a run may put others in the place of; there
 * may be none. They are dense, and any view within one follows its argument. This waits for the
 * daemon's verdict. The recording ends even if it fails, and with a NULL `out_graph` it is dropped.
 */
DEV_API dev_status_t dev_graph_end(dev_session_t *session, const dev_tensor_t *parameters,
                                   size_t parameter_count, dev_graph_t *out_graph);

/* Queues the ops. `arguments` has a dense tensor of the same layout for each parameter; with a
 * count of 0 the recorded ones serve. */
DEV_API dev_status_t dev_graph_run(dev_session_t *session, dev_graph_t graph,
                                   const dev_tensor_t *arguments, size_t argument_count);

/* Zeroes *graph, and accepts one that is zero. Queued runs still happen. */
DEV_API dev_status_t dev_graph_free(dev_session_t *session, dev_graph_t *graph);

/* ---- States ---------------------------------------------------------------------------------- */

/* A state is named tensors on the host, in memory or in a checkpoint: a framework's state dict.
 * Names are UTF-8, with dots between the levels of the tree. One thread changes it at a time. */
typedef struct dev_state dev_state_t;

/* The library owns these structs. */
typedef struct {
    const char *name;
    /* As dev_dtype_name() gives it. A type that no op takes is opaque, as is bool: it has its
     * safetensors name in lower case, such as "f64", and a device holds it as uint8 [bytes]. */
    const char *dtype;
    uint32_t rank;
    const int64_t *shape;
    uint64_t bytes;
    const char *tied_to; /* the entry whose bytes it shares; "" if they are its own */
    /* Of a weight that another tool quantised: its scheme, such as "AWQ", and the type that its
     * checkpoint rounds the activations to. Otherwise "" and 0. */
    const char *scheme;
    dev_dtype_t activation_dtype;
} dev_entry_info_t;

typedef struct {
    uint64_t bytes; /* tied entries count once */
    size_t entry_count;
    const dev_entry_info_t *const *entries;
    size_t metadata_count;
    const dev_metadata_t *const *metadata;
} dev_contents_t;

/* An empty one. The caller ends *out_state with dev_state_destroy(). */
DEV_API dev_status_t dev_state_create(dev_state_t **out_state);

typedef struct {
    uint32_t size;
    /* Lists of shell patterns, each ended by NULL. An entry is taken if it matches one of `include`
     * (NULL: all do) and none of `exclude`. */
    const char *const *include;
    const char *const *exclude;
} dev_checkpoint_options_t;

/* Opens a safetensors file, a sharded index or a Hugging Face folder, and checks its headers. The
 * tensors stay on the disk until they are needed. */
DEV_API dev_status_t dev_state_open(const char *path, const dev_checkpoint_options_t *options,
                                    dev_state_t **out_state);

/* A state of those entries, with their ties and all the metadata. It reads their bytes through
 * `state`, which must outlive it. The caller ends *out_state with dev_state_destroy(). */
DEV_API dev_status_t dev_state_select(const dev_state_t *state, const char *const *names,
                                      size_t count, dev_state_t **out_state);

/* Sets *state to NULL. Accepts a NULL *state. */
DEV_API void dev_state_destroy(dev_state_t **state);

/* Each copies its strings, and borrows `data` until the state is destroyed. */
DEV_API dev_status_t dev_state_add(dev_state_t *state, const char *name, const dev_layout_t *layout,
                                   const void *data);
DEV_API dev_status_t dev_state_add_opaque(dev_state_t *state, const char *name, const char *dtype,
                                          uint32_t rank, const int64_t *shape, const void *data);

/* Adds `name` as another name for the entry `to`. */
DEV_API dev_status_t dev_state_tie(dev_state_t *state, const char *name, const char *to);

DEV_API dev_status_t dev_state_set_metadata(dev_state_t *state, const char *key, const char *value);

/* Valid until the state is changed or destroyed. */
DEV_API const dev_contents_t *dev_state_contents(const dev_state_t *state);

/* Copies `size` of an entry's bytes, from byte `offset`. */
DEV_API dev_status_t dev_state_read(const dev_state_t *state, const char *name, size_t offset,
                                    void *data, size_t size);

/* Writes a safetensors file. `path` has either all of it or what it had before. */
DEV_API dev_status_t dev_state_save(const dev_state_t *state, const char *path);

/* ---- Modules --------------------------------------------------------------------------------- */

/* A module is a state on a device. Ops only read its tensors. Whatever makes or changes one is all
 * or nothing, and waits for the outcome. Like a tensor's, the handle is good in one session. */
typedef struct {
    uint64_t id;
} dev_module_t;

/* The library owns it, for the length of the call that it is given to. */
typedef struct {
    uint64_t bytes;      /* in all; tied entries count once */
    uint64_t bytes_done; /* so far, sent or not */
    uint64_t bytes_sent; /* that crossed the wire, since the daemon's store lacked them */
} dev_progress_t;

typedef struct {
    uint32_t size;
    /* The quantised type to which the device converts projections and experts as they arrive; 0:
     * none. Embeddings and the output layer get 8 bits, and small sensitive tensors stay floats:
     * see docs/modules.md. A checkpoint that is already quantised is refused. */
    dev_dtype_t quantize;
    /* Called on the caller's thread as the work goes on, and at its end. It may not use the
     * session. */
    void (*progress)(void *context, const dev_progress_t *progress);
    void *context;
    /* "PATTERN=TYPE" or "PATTERN=keep", then NULL. The first whose shell pattern matches a float
     * matrix's name decides for it, with or without `quantize`. Each must match one. */
    const char *const *overrides;
} dev_load_options_t;

/* As dev_dtype_from_name(), for a type of weights: "int8" means qint8. */
DEV_API dev_dtype_t dev_weight_dtype_from_name(const char *name);

/* A load's two choices, for a program that places its weights itself. The first gives the type in
 * which it holds an entry: `layout`'s own if it stays as it is. The second gives the best rule for
 * a quantised type's scales that the device has, and waits for the daemon's answer. */
DEV_API dev_status_t dev_weight_dtype(const char *name, const dev_layout_t *layout,
                                      const dev_load_options_t *options, dev_dtype_t *out_dtype);
DEV_API dev_status_t dev_weight_rounding(dev_session_t *session, dev_dtype_t dtype,
                                         dev_scale_rounding_t *out_rounding);

/* Replaces int8, as a type to round activations to, by the most exact one that the device has:
 * qint8_g32, or else qint8. That waits for the daemon's answer. Any other type stays. */
DEV_API dev_status_t dev_activation_dtype(dev_session_t *session, dev_dtype_t *dtype);

/* Sends a state to the session's device, as a module that only this session sees. */
DEV_API dev_status_t dev_module_load(dev_session_t *session, const dev_state_t *state,
                                     const dev_load_options_t *options, dev_module_t *out_module);

/* Gives a module that is not published new values, after the work queued before. Tensors that were
 * looked up, and graphs, then see them. A float entry may go into one that the module quantised;
 * any other type or shape that differs is DEV_ERR_MISMATCH. With `strict`, so is a name that only
 * one side has. The message lists every offender. */
DEV_API dev_status_t dev_module_load_state(dev_session_t *session, dev_module_t module,
                                           const dev_state_t *state, bool strict,
                                           const dev_load_options_t *options);

/* Valid until the module is freed or moved. */
DEV_API dev_status_t dev_module_contents(dev_session_t *session, dev_module_t module,
                                         const dev_contents_t **out_contents);

/* A read-only tensor, for any op. It queues, keeps its memory alive, and is freed like any other.
 */
DEV_API dev_status_t dev_module_tensor(dev_session_t *session, dev_module_t module,
                                       const char *name, dev_tensor_t *out_tensor);

/* The same, of `count` entries of one type and shape, along a new first dimension. A published
 * module moves the entries into the first stack that each is in, so all sessions share that. Any
 * other stack is a copy. */
DEV_API dev_status_t dev_module_stack(dev_session_t *session, dev_module_t module,
                                      const char *const *names, size_t count,
                                      dev_tensor_t *out_tensor);

typedef struct {
    uint32_t size;
    void (*progress)(void *context, const dev_progress_t *progress); /* as for a load */
    void *context;
} dev_fetch_options_t;

/* Bring a module back, as the device holds it: into a state that owns its bytes, or a piece at a
 * time into a file, as dev_state_save() writes it. The caller ends *out_state with
 * dev_state_destroy(). */
DEV_API dev_status_t dev_module_fetch(dev_session_t *session, dev_module_t module,
                                      const dev_fetch_options_t *options, dev_state_t **out_state);
DEV_API dev_status_t dev_module_save(dev_session_t *session, dev_module_t module, const char *path,
                                     const dev_fetch_options_t *options);

/* Zeroes *module, and accepts one that is zero. A published module stays published. */
DEV_API dev_status_t dev_module_free(dev_session_t *session, dev_module_t *module);

typedef struct {
    uint32_t size;
    bool keep;           /* it also outlives the daemon; an error if the store cannot hold it */
    uint8_t reserved[3]; /* zero */
} dev_publish_options_t;

/* Gives a module a name on its device, under which it outlives the session and any user may attach
 * it. It replaces one of that name for that one's owner or an admin. Sessions keep the
 * version that they attached. A replacement lasts at least as long as what it replaces, so one of a
 * kept module is kept. If the store cannot hold it, the call fails and the old module stays. */
DEV_API dev_status_t dev_module_publish(dev_session_t *session, dev_module_t module,
                                        const char *name, const dev_publish_options_t *options);

/* One round trip, whatever the module's size. */
DEV_API dev_status_t dev_module_attach(dev_session_t *session, const char *name,
                                       dev_module_t *out_module);

/* The library owns it. */
typedef struct {
    const char *name;
    const char *device;
    const char *owner;
    const char *state; /* "ready", "restoring" after a restart, or "failed" to restore */
    /* "kept"      it outlives the daemon
     * "stored"    it outlives its device's worker
     * "volatile"  neither, since the store could not hold it */
    const char *durability;
    const char *detail; /* why it failed, or is volatile; else "" */
    uint64_t tensors, bytes;
    uint64_t sessions; /* that have it attached */
    const char *users; /* theirs, with commas between */
} dev_module_info_t;

/* Lists the published modules. *out_modules ends with NULL, and is valid until the next such call
 * or the close. */
DEV_API dev_status_t dev_node_modules(dev_node_t *node,
                                      const dev_module_info_t *const **out_modules);

/* Takes the name away, on one device or with NULL on all. For its owner or an admin. The memory
 * goes once no session has the module attached. */
DEV_API dev_status_t dev_node_drop_module(dev_node_t *node, const char *name, const char *device);

/* ---- Between devices ------------------------------------------------------------------------- */

/* Both sessions are one user's, on one daemon, and no bytes pass through the client. Each call
 * comes after the work queued in both, and waits for the outcome. */

/* `in` and `out` are dense, and have the same type and shape. */
DEV_API dev_status_t dev_copy_between(dev_session_t *from, dev_tensor_t in, dev_session_t *to,
                                      dev_tensor_t out);

/* Makes *module a handle of `to`, to a module that only it sees, and frees the handle of `from`. A
 * published module stays published where it was. A failure changes nothing. */
DEV_API dev_status_t dev_module_move(dev_session_t *from, dev_module_t *module, dev_session_t *to);

/* Ends the move of a published module, in one step: publishes `module` on the session's device, as
 * durable as `name` is on `from_device` (such as "hip:0"), and drops the name there. It gives
 * DEV_ERR_MISMATCH unless that is the same module, and without `replace` DEV_ERR_DENIED if the name
 * has a different one on this device. No failure or kill loses a module, but one may leave the name
 * on both devices: repeat the call. */
DEV_API dev_status_t dev_module_move_name(dev_session_t *session, dev_module_t module,
                                          const char *name, const char *from_device, bool replace);

/* ---- Timers ---------------------------------------------------------------------------------- */

/* Measures the device's time on the ops that this session queues between the start and the stop.
 * Transfers, idle gaps and other sessions' ops do not count. Timers may nest and overlap. */
typedef struct {
    uint64_t id;
} dev_timer_t;

typedef struct {
    uint32_t size;
    double device_us;
    char kernel[64]; /* what ran the last of those ops; "" if there was none */
} dev_timing_t;

/* Both queue, like ops. */
DEV_API dev_status_t dev_timer_start(dev_session_t *session, dev_timer_t *out_timer);
DEV_API dev_status_t dev_timer_stop(dev_session_t *session, dev_timer_t timer);

/* Waits for a stopped timer's result, then frees the timer and zeroes *timer. One round trip brings
 * the results of all the timers stopped so far. Set out_timing->size first. */
DEV_API dev_status_t dev_timer_finish(dev_session_t *session, dev_timer_t *timer,
                                      dev_timing_t *out_timing);

/* ---- Kernels --------------------------------------------------------------------------------- */

/* A device chooses its kernels by itself. These calls are for tools that tune or develop them. */

/* Lists the kernels of a device, such as "hip:0". With a NULL `device` it lists those that the node
 * has for every back end, whether or not such a device is there. *out_kernels ends with NULL, and
 * is valid until the next such call or the close. */
DEV_API dev_status_t dev_node_kernels(dev_node_t *node, const char *device,
                                      const dev_kernel_info_t *const **out_kernels);

/* The next three wait for the session's queued work, and for the daemon's answer. */

/* Runs the session's later matmuls, plain and grouped, on the kernel of that number. One that it
 * cannot run fails with DEV_ERR_UNSUPPORTED. 0 gives the choice back to the device. */
DEV_API dev_status_t dev_session_use_kernel(dev_session_t *session, uint64_t number);

/* Makes that kernel every session's choice for the types and the shape of this session's latest
 * matmul, and stores that on the node. With no kernel in use, it forgets what was stored. */
DEV_API dev_status_t dev_session_keep_kernel(dev_session_t *session);

/* Sends a bundle of GPU kernels, if the node's operator allows that. Unless each of them passes its
 * check on the device, nothing changes. They are then every session's first choice, until another
 * bundle is sent or the device's worker is replaced. */
DEV_API dev_status_t dev_session_add_kernels(dev_session_t *session, const void *bundle,
                                             size_t size);

#ifdef __cplusplus
}
#endif

#endif
