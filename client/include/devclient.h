/* libdevclient: use a devd node's accelerators from a host that has no device libraries.
 *
 * Queueing   Calls queue and return at once. The queue leaves when it is full, on a flush, and on
 *            any read or wait, so create, write, any number of ops and a read make one round trip.
 * Errors     Every call returns a status; dev_last_error() gives the cause and the remedy. What the
 *            library can check (handles, shapes, types, ranges) it refuses at the call, which then
 *            changes nothing. A command that fails on the device marks its output. Whatever reads
 *            a marked tensor fails with that same error, until the tensor is freed or wholly
 *            overwritten. Other work runs, and the session stays usable.
 * Deadlines  No call blocks for longer than the timeout, but for the system's look-up of a host
 *            name. A timeout abandons the wait, not the work.
 * Threads    Calls on one session are serialised, and sessions share no lock: open one a thread.
 * Processes  After fork(), the parent's sessions give DEV_ERR_FORKED in the child, which can open
 *            its own. The library never aborts, exits, prints or installs a signal handler.
 * Structs    One that starts with `size` can grow: set `size` to its sizeof and zero the fields
 *            that you do not use. A NULL pointer to options means all the defaults. */
#ifndef DEVCLIENT_H
#define DEVCLIENT_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define DEV_API __attribute__((visibility("default")))

/* ---- Status ---------------------------------------------------------------------------------- */

typedef enum {
    DEV_OK = 0,
    DEV_ERR_INVALID = 1,       /* an argument that makes no sense */
    DEV_ERR_SHAPE = 2,         /* shapes that do not fit together */
    DEV_ERR_TYPE = 3,          /* a type that the op is not defined for */
    DEV_ERR_RANGE = 4,         /* an offset, index or count out of range */
    DEV_ERR_HANDLE = 5,        /* a null, freed or foreign handle */
    DEV_ERR_NO_MEMORY = 6,     /* on the device or on the host */
    DEV_ERR_LIMIT = 7,         /* a stated limit or quota */
    DEV_ERR_UNSUPPORTED = 8,   /* well formed, but this device cannot do it */
    DEV_ERR_TIMEOUT = 9,       /* the work goes on; wait again to collect it */
    DEV_ERR_UNREACHABLE = 10,  /* no daemon answers at the endpoint */
    DEV_ERR_PROTOCOL = 11,     /* a malformed message */
    DEV_ERR_VERSION = 12,      /* the two ends share no protocol version */
    DEV_ERR_NO_DEVICE = 13,    /* the node has no device of that name */
    DEV_ERR_DEVICE_LOST = 14,  /* the device failed, and the session with it: open a new one */
    DEV_ERR_SESSION_LOST = 15, /* the daemon stopped or dropped the session: open a new one */
    DEV_ERR_FORKED = 16,       /* the object belongs to the parent process */
    DEV_ERR_SYSTEM = 17,       /* the operating system refused something */
} dev_status_t;

/* The message of this thread's latest failed call. Valid until the thread's next call. */
DEV_API const char *dev_last_error(void);

/* A short, stable name such as "device lost". */
DEV_API const char *dev_status_name(dev_status_t status);

/* The library's version, such as "0.1.0". */
DEV_API const char *dev_version(void);

/* ---- Types and layouts ----------------------------------------------------------------------- */

typedef enum {
    DEV_F32 = 1,
    DEV_F16 = 2,
    DEV_BF16 = 3,
    DEV_INT8 = 4,
    DEV_UINT8 = 5,
    DEV_INT32 = 6,
    DEV_INT64 = 7,
    /* The quantised types carry their scales with them. */
    DEV_QINT8 = 8,       /* int8, and an f32 scale for each row */
    DEV_MXFP8 = 9,       /* e4m3, and an e8m0 scale for each 32 elements of a row */
    DEV_MXFP8_E5M2 = 10, /* e5m2, scaled likewise */
    DEV_MXFP4 = 11,      /* e2m1, scaled likewise; two a byte, the even one in the low nibble */
} dev_dtype_t;

#define DEV_MAX_RANK 8

/* A tensor is dense, row-major and little-endian. A row is a run along the last dimension, and
 * starts on a whole byte. The bytes of a quantised tensor are all its rows of elements, then all
 * its rows of scales, with no padding. Any dimension may be 0; rank 0 is one element. */
typedef struct {
    dev_dtype_t dtype;
    uint32_t rank;
    int64_t shape[DEV_MAX_RANK];
} dev_layout_t;

/* "f32", "mxfp8_e5m2" and so on; NULL for a number that is no type. */
DEV_API const char *dev_dtype_name(dev_dtype_t dtype);

/* The type of that name, or 0. */
DEV_API dev_dtype_t dev_dtype_from_name(const char *name);

/* The bytes that a tensor holds, scales included; 0 for a layout that is not valid. */
DEV_API size_t dev_layout_bytes(const dev_layout_t *layout);

/* ---- Nodes ----------------------------------------------------------------------------------- */

typedef struct {
    uint32_t size;
    uint32_t timeout_ms; /* for each blocking call; 0: two minutes. Connecting takes at most 5 s */
    /* tcp://HOST:PORT, ipc://PATH, HOST or HOST:PORT.
     * NULL: $DEVD_ENDPOINT, else tcp://127.0.0.1:7717. */
    const char *endpoint;
    const char *device; /* for a session, such as "cpu:0" or "hip"; NULL: the node's first */
} dev_connect_options_t;

/* The library owns both info structs, and later versions add fields at their ends. */
typedef struct {
    const char *name;        /* "cpu:0" */
    const char *state;       /* "ready" when usable, else "restarting" */
    const char *description; /* the maker's name for it */
    const char *arch;        /* the kernel set in use, such as "avx512" */
    const char *last_fault;  /* why its worker was last replaced; "" if it never was */
    uint64_t memory_used;    /* bytes */
    uint64_t memory_total;
    uint64_t threads;    /* compute threads of a CPU device, else 0 */
    uint64_t sessions;   /* open on this device */
    uint64_t worker_pid; /* on the node; 0 while there is none */
    uint64_t restarts;
} dev_device_info_t;

typedef struct {
    const char *version; /* the daemon's */
    uint64_t sessions;
    size_t device_count;
    const dev_device_info_t *const *devices;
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

/* The node as it is now. *out_info is valid until the next query or the close. */
DEV_API dev_status_t dev_node_query(dev_node_t *node, const dev_node_info_t **out_info);

/* The library owns these structs too, and later versions add fields at their ends. */
typedef struct {
    const char *path;
    const char *state;  /* "ok", "absent", or "unusable": it does not load, or access is denied */
    const char *detail; /* the loader's own error; a device file's mode and owners */
} dev_path_info_t;

typedef struct {
    const char *cause;
    const char *remedy;
} dev_warning_t;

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
    const dev_warning_t *const *warnings;
} dev_backend_info_t;

typedef struct {
    size_t backend_count;
    const dev_backend_info_t *const *backends; /* each kind of accelerator that the daemon knows */
} dev_diagnosis_t;

/* Has the daemon look afresh for each vendor's driver, libraries and devices, which can take many
 * seconds and disturbs no session. One that has not loaded as the timeout nears is reported as
 * hung. *out_diagnosis is valid until the next diagnosis or the close. */
DEV_API dev_status_t dev_node_diagnose(dev_node_t *node, const dev_diagnosis_t **out_diagnosis);

/* ---- Sessions -------------------------------------------------------------------------------- */

/* One connection, one device, one ordered queue. A session lives as long as its process keeps it
 * open, however idle, and takes its tensors with it when it ends. */
typedef struct dev_session dev_session_t;

/* The caller ends *out_session with dev_session_close(). */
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

/* A view is a tensor that shares another's memory. Free it like any other, in any order. */

/* `count` entries of the first dimension, from `first`. */
DEV_API dev_status_t dev_tensor_view_rows(dev_session_t *session, dev_tensor_t tensor,
                                          int64_t first, int64_t count, dev_tensor_t *out_view);

/* The same elements in another shape. A quantised tensor keeps its last dimension. */
DEV_API dev_status_t dev_tensor_view_shape(dev_session_t *session, dev_tensor_t tensor,
                                           uint32_t rank, const int64_t *shape,
                                           dev_tensor_t *out_view);

/* The two parts of a quantised tensor [..., K]. For the MX types they are uint8 [..., bytes in a
 * row] and uint8 [..., ceil(K / 32)]; for qint8 they are int8 [..., K] and f32 [...]. */
DEV_API dev_status_t dev_tensor_view_elements(dev_session_t *session, dev_tensor_t tensor,
                                              dev_tensor_t *out_view);
DEV_API dev_status_t dev_tensor_view_scales(dev_session_t *session, dev_tensor_t tensor,
                                            dev_tensor_t *out_view);

/* Writes `size` bytes at byte `offset`, and returns once `data` may be reused. That takes no round
 * trip unless megabytes are already on their way. After a timeout only a part is written. */
DEV_API dev_status_t dev_tensor_write(dev_session_t *session, dev_tensor_t tensor, size_t offset,
                                      const void *data, size_t size);

/* Reads `size` bytes at byte `offset`, after the work queued before it. `data` is never touched
 * once the call has returned, even after a timeout. */
DEV_API dev_status_t dev_tensor_read(dev_session_t *session, dev_tensor_t tensor, size_t offset,
                                     void *data, size_t size);

/* The same two without waiting. `data` is borrowed until a dev_session_wait() returns anything but
 * DEV_ERR_TIMEOUT, or the session is closed; that wait also reports a failed read. The bytes move
 * during later calls on the session, since the library has no thread of its own. */
DEV_API dev_status_t dev_tensor_write_queued(dev_session_t *session, dev_tensor_t tensor,
                                             size_t offset, const void *data, size_t size);
DEV_API dev_status_t dev_tensor_read_queued(dev_session_t *session, dev_tensor_t tensor,
                                            size_t offset, void *data, size_t size);

/* ---- Ops ------------------------------------------------------------------------------------- */

/* Each op queues, and overwrites the whole of `out`, which may not overlap an input. "Float" means
 * f32, f16 or bf16. Arithmetic is in fp32 (int32 for int8) and rounds once, to nearest even. */

/* Both have the same type and shape. */
DEV_API dev_status_t dev_copy(dev_session_t *session, dev_tensor_t in, dev_tensor_t out);

/* `out` is a float tensor, or an integer one whose type holds `value` exactly. */
DEV_API dev_status_t dev_fill(dev_session_t *session, double value, dev_tensor_t out);

/* From one float type to another, in the same shape. */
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
 * never transposed and a quantised `b` always is. */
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

typedef enum {
    DEV_SCALE_FLOOR = 0, /* the OCP rule: the largest elements of a block may clip */
    DEV_SCALE_CEIL = 1,  /* nothing clips, and small elements lose up to one bit */
} dev_scale_rounding_t;

typedef struct {
    uint32_t size;
    dev_scale_rounding_t scale_rounding; /* the MX types only */
    bool per_tensor; /* qint8 only: every row gets one scale, from the whole tensor's maximum */
} dev_quantize_options_t;

/* From a float type to a quantised one, and back, in the same shape. */
DEV_API dev_status_t dev_quantize(dev_session_t *session, dev_tensor_t in, dev_tensor_t out,
                                  const dev_quantize_options_t *options);
DEV_API dev_status_t dev_dequantize(dev_session_t *session, dev_tensor_t in, dev_tensor_t out);

typedef enum {
    DEV_RELU = 0,
    DEV_GELU = 1, /* the erf form */
    DEV_GELU_TANH = 2,
    DEV_SILU = 3,
    /* gpt-oss's, always gated: g·sigmoid(alpha·g)·(v + 1), with g ≤ limit and |v| ≤ limit. */
    DEV_SWIGLU_CLAMPED = 4,
} dev_activation_t;

typedef enum {
    DEV_GATE_NONE = 0,        /* out[..., N] = f(in[..., N]); `out` may be `in` itself */
    DEV_GATE_SPLIT = 1,       /* out[..., N] = f(g)·v, where a row of `in` is N gates, N values */
    DEV_GATE_INTERLEAVED = 2, /* likewise, with the gates in the even columns */
} dev_gate_t;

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

/* out[i] = in[indices[i]], for in[R, N] and out[I, N] of any one type. `indices` is int32 or
 * int64 [I], checked on the device. */
DEV_API dev_status_t dev_gather_rows(dev_session_t *session, dev_tensor_t in, dev_tensor_t indices,
                                     dev_tensor_t out);

/* out[t] = the sum over j of weights[t, j] · in[indices[t, j]], for floats in[R, N], weights[T, J]
 * and out[T, N]. `indices` is int32 or int64 [T, J], checked on the device. */
DEV_API dev_status_t dev_sum_rows(dev_session_t *session, dev_tensor_t in, dev_tensor_t indices,
                                  dev_tensor_t weights, dev_tensor_t out);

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

/* The library owns it, and later versions add fields at its end. */
typedef struct {
    const char *backend; /* "hip" */
    const char *arch;    /* "gfx90a" */
    const char *name;
    const char *ops;     /* their names, with commas between */
    const char *origin;  /* "embedded", "vendor", "sent", or the name of a bundle's file */
    const char *why_off; /* "" if it can be used */
    uint64_t number;     /* on its device, from 1; 0 in the node's list */
} dev_kernel_info_t;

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

#define DEV_MAX_BUNDLE_BYTES (64 << 20)

/* Sends a bundle of GPU kernels, if the node's operator allows that. Unless each of them passes its
 * check on the device, nothing changes. They are then every session's first choice, until another
 * bundle is sent or the device's worker is replaced. */
DEV_API dev_status_t dev_session_add_kernels(dev_session_t *session, const void *bundle,
                                             size_t size);

#ifdef __cplusplus
}
#endif

#endif
