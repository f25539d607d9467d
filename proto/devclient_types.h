/* The part of libdevclient's interface that the daemon shares. Programs include devclient.h. */
#ifndef DEVCLIENT_TYPES_H
#define DEVCLIENT_TYPES_H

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
    DEV_ERR_DENIED = 18,       /* the key is not admitted, or its user may not do that */
    DEV_ERR_NOT_FOUND = 19,    /* no module, entry, session or file has that name */
    DEV_ERR_CANCELLED = 20,    /* dev_session_cancel() dropped the work */
    DEV_ERR_INTERRUPTED = 21,  /* the caller's own function ended the wait; the work goes on */
    DEV_ERR_FORMAT = 22,       /* a file that is damaged, or of the wrong kind */
    DEV_ERR_MISMATCH = 23,     /* a state that does not fit the module */
} dev_status_t;

/* A short, stable name such as "device lost"; "unknown status" for one that this library lacks. */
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

    DEV_BOOL = 12, /* a byte. Ops write 0 or 1, and take any byte but 0 for true */

    /* Each of these is the usual type of a family, whose others have no constant: see
     * dev_dtype_from_quantization(). */
    DEV_QINT4 = 13,     /* 4 bits, and a bf16 scale and a zero point for each 32 elements */
    DEV_QINT8_G32 = 14, /* int8, and a bf16 scale for each 32 elements */
    DEV_FP8 = 15,       /* e4m3, and an f32 scale for each row */
    DEV_HIF8 = 16,      /* HiFloat8, scaled likewise */

    DEV_DTYPE_RANGE = 0xFFFF, /* no type: it makes room in the enum for those without a constant */
} dev_dtype_t;

/* The family of a type. A type with a constant is its own. */
#define DEV_FAMILY(dtype) ((dev_dtype_t)(63 & (dtype)))

typedef enum {
    DEV_ELEMENT_INT8 = 1,
    DEV_ELEMENT_UINT4 = 2, /* two a byte, the even one in the low nibble */
    DEV_ELEMENT_E4M3 = 3,
    DEV_ELEMENT_E5M2 = 4,
    DEV_ELEMENT_E2M1 = 5, /* two a byte, likewise */
    DEV_ELEMENT_HIF8 = 6,
} dev_element_t;

/* What a quantised type is made of. A value is (element - zero point) × scale. */
typedef struct {
    dev_element_t element;
    uint32_t group;          /* neighbours in a row that share a scale: 32, 64, 128, or 0 for all */
    dev_dtype_t scale_dtype; /* a float type, or uint8 for the e8m0 of an MX type */
    bool zero_points;        /* each group has one. If not, it is 8 for uint4 and else 0 */
    bool ordered;            /* each matrix stores its columns in an order of its own */
} dev_quantization_t;

#define DEV_MAX_RANK 8

/* A tensor is little-endian, and unless it is a strided view, dense and row-major. A row is a run
 * along the last dimension, and starts on a whole byte. The bytes of a quantised tensor are all its
 * rows of elements, then all its rows of scales, with no padding. Any dimension may be 0; rank 0 is
 * one element. */
typedef struct {
    dev_dtype_t dtype;
    uint32_t rank;
    int64_t shape[DEV_MAX_RANK];
} dev_layout_t;

/* "f32", "qint4_g128_zp_f16" and so on; NULL for a number that is no type. */
DEV_API const char *dev_dtype_name(dev_dtype_t dtype);

/* The type of that name, or 0. */
DEV_API dev_dtype_t dev_dtype_from_name(const char *name);

/* What a type is made of; zeros unless it is quantised. */
DEV_API dev_quantization_t dev_dtype_quantization(dev_dtype_t dtype);

/* The type that is made of that, or 0. docs/formats.md lists those that exist. */
DEV_API dev_dtype_t dev_dtype_from_quantization(const dev_quantization_t *quantization);

/* The bytes that a tensor holds, scales included; 0 for a layout that is not valid. */
DEV_API size_t dev_layout_bytes(const dev_layout_t *layout);

/* ---- The ops' choices ------------------------------------------------------------------------ */

typedef enum {
    DEV_SCALE_FLOOR = 0,  /* the OCP rule: the largest elements of a block may clip */
    DEV_SCALE_CEIL = 1,   /* nothing clips, and small elements lose up to one bit */
    DEV_SCALE_SEARCH = 2, /* of several scales, the one that gives the least squared error */
} dev_scale_rounding_t;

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

typedef enum {
    DEV_UNARY_NEG = 0,
    DEV_UNARY_ABS = 1,
    DEV_UNARY_SIGN = 2,
    DEV_UNARY_NOT = 3, /* of each bit of an integer, or of a bool */
    /* The rest are for floats. */
    DEV_UNARY_FLOOR = 4,
    DEV_UNARY_CEIL = 5,
    DEV_UNARY_ROUND = 6, /* to nearest even */
    DEV_UNARY_TRUNC = 7,
    DEV_UNARY_RECIPROCAL = 8,
    DEV_UNARY_SQRT = 9,
    DEV_UNARY_RSQRT = 10,
    DEV_UNARY_EXP = 11,
    DEV_UNARY_LOG = 12,
    DEV_UNARY_SIN = 13,
    DEV_UNARY_COS = 14,
    DEV_UNARY_TANH = 15,
    DEV_UNARY_SIGMOID = 16,
    DEV_UNARY_ERF = 17,
} dev_unary_t;

typedef enum {
    DEV_BINARY_ADD = 0,
    DEV_BINARY_SUB = 1,
    DEV_BINARY_MUL = 2,
    DEV_BINARY_DIV = 3, /* integers round towards zero */
    DEV_BINARY_FLOOR_DIV = 4,
    DEV_BINARY_REMAINDER = 5, /* of the floor division, so with the sign of b */
    DEV_BINARY_POW = 6,
    DEV_BINARY_MIN = 7,
    DEV_BINARY_MAX = 8,
    /* Of each bit of two integers, or of two bools. */
    DEV_BINARY_AND = 9,
    DEV_BINARY_OR = 10,
    DEV_BINARY_XOR = 11,
    /* These give a bool. */
    DEV_BINARY_EQ = 12,
    DEV_BINARY_NE = 13,
    DEV_BINARY_LT = 14,
    DEV_BINARY_LE = 15,
    DEV_BINARY_GT = 16,
    DEV_BINARY_GE = 17,
} dev_binary_t;

typedef enum {
    DEV_REDUCE_SUM = 0,
    DEV_REDUCE_MEAN = 1,
    DEV_REDUCE_MAX = 2, /* of bools: whether any is true */
    DEV_REDUCE_MIN = 3, /* of bools: whether all are */
    DEV_REDUCE_ARGMAX = 4,
    DEV_REDUCE_ARGMIN = 5,
    DEV_REDUCE_CUMSUM = 6, /* the running sum, in the shape of the input */
} dev_reduction_t;

/* Which of a head's first R elements a rotary embedding turns together. */
typedef enum {
    DEV_PAIR_HALVES = 0,      /* i and i + R/2, as in Llama */
    DEV_PAIR_INTERLEAVED = 1, /* 2i and 2i + 1, as in GPT-J */
} dev_pairing_t;

/* How a router's logits become the experts' scores. */
typedef enum {
    DEV_SCORE_SOFTMAX = 0,
    DEV_SCORE_SIGMOID = 1,
} dev_scoring_t;

/* ---- Descriptions of ops --------------------------------------------------------------------- */

/* An op's description. It and all that it points to are the library's, and never change. */
typedef struct dev_op_def dev_op_def_t;

#define DEV_MAX_OPERANDS  16
#define DEV_MAX_OP_PARAMS 12

typedef enum {
    DEV_ROLE_READ = 0,
    DEV_ROLE_WRITTEN = 1, /* an output: every element is overwritten */
    DEV_ROLE_UPDATED = 2, /* some elements are overwritten, and the rest stay */
    DEV_ROLE_INDICES = 3, /* read; each is from 0 to below the bound */
    DEV_ROLE_COUNTS = 4,  /* read; none is negative, and their sum is at most the bound */
} dev_role_t;

typedef enum {
    DEV_STRIDES_DENSE = 0,
    DEV_STRIDES_ROWS = 1,   /* any, as long as the last dimension has a stride of 1 */
    DEV_STRIDES_MATRIX = 2, /* any, as long as one of the last two has a stride of 1 */
    DEV_STRIDES_ANY = 3,
} dev_strides_t;

/* Operand 0 is an output, called "out". The inputs follow, and then any others that are written. */
typedef struct {
    const char *name;
    dev_role_t role;
    uint64_t dtypes; /* bit t: it may be of family t. The op may refuse some combinations */
    dev_strides_t strides;
    bool optional;
    uint32_t may_alias; /* of an output: bit i is set if it may be the very tensor of operand i */
    /* Of indices and counts: the bound is that dimension of the operand of that number, unless the
     * op says otherwise. */
    uint32_t bound_operand, bound_dimension;
    uint32_t type_of; /* the number of a required input whose type it must have; 0: none */
} dev_operand_info_t;

typedef enum {
    DEV_PARAM_INTEGER = 0,
    DEV_PARAM_REAL = 1,
    DEV_PARAM_FLAG = 2,   /* an integer, 0 or 1 */
    DEV_PARAM_CHOICE = 3, /* an integer that counts through `choices` */
} dev_param_kind_t;

typedef struct {
    const char *name;
    dev_param_kind_t kind;
    double usual;               /* the value that 0 stands for */
    double least, most;         /* of any other value; if both are 0, any will do, NaN too */
    const char *const *choices; /* their names, then NULL; NULL for the other kinds */
} dev_param_info_t;

/* A parameter's value: `real` for DEV_PARAM_REAL, else `integer`. */
typedef union {
    int64_t integer;
    double real;
} dev_param_t;

/* The first op for NULL, else the one after `op`; NULL after the last. */
DEV_API const dev_op_def_t *dev_op_next(const dev_op_def_t *op);

/* "matmul", and one line on what it computes. */
DEV_API const char *dev_op_name(const dev_op_def_t *op);
DEV_API const char *dev_op_summary(const dev_op_def_t *op);

/* The operand or the parameter of that number, from 0; NULL past the last. */
DEV_API const dev_operand_info_t *dev_op_operand(const dev_op_def_t *op, size_t number);
DEV_API const dev_param_info_t *dev_op_param(const dev_op_def_t *op, size_t number);

/* ---- Limits, and what a node reports --------------------------------------------------------- */

#define DEV_KEY_TEXT_BYTES   41 /* a public key as text, and its NUL */
#define DEV_MAX_ENTRIES      1000000
#define DEV_MAX_NAME_BYTES   1024
#define DEV_MAX_BUNDLE_BYTES (64 << 20)

/* The library owns these structs. */
typedef struct {
    const char *name;        /* "cpu:0" */
    const char *state;       /* "ready" when usable, else "restarting" */
    const char *description; /* the maker's name for it */
    const char *arch;        /* the kernel set in use, such as "avx512" or "gfx90a" */
    const char *last_fault;  /* why its worker was last replaced; "" if it never was */
    uint64_t memory_used;    /* bytes */
    uint64_t memory_total;   /* of a CPU device, what the node's other CPU devices leave it */
    uint64_t threads;        /* compute threads of a CPU device, else 0 */
    uint64_t sessions;       /* open on this device */
    uint64_t worker_pid;     /* on the node; 0 while there is none */
    uint64_t restarts;
    /* Totals over all sessions, since the daemon started. */
    uint64_t ops, device_ns, bytes_written, bytes_read;
} dev_device_info_t;

typedef struct {
    uint64_t id; /* never reused while the daemon runs */
    const char *user;
    const char *device;
    const char *peer;    /* its address, as the daemon saw it */
    const char *program; /* such as "serve[4711]", as the client gave it */
    const char *state;   /* "connected", "shared memory", or "disconnected" during its lease */
    uint64_t age_ms;
    uint64_t memory_used, handles;
    uint64_t ops, device_ns, bytes_written, bytes_read; /* so far */
} dev_session_info_t;

typedef struct {
    const char *backend; /* "hip" */
    const char *arch;    /* "gfx90a" */
    const char *name;
    const char *ops;     /* their names, with commas between */
    const char *origin;  /* "embedded", "vendor", "sent", or the name of a bundle's file */
    const char *why_off; /* "" if it can be used */
    uint64_t number;     /* on its device, from 1; 0 in the node's list */
} dev_kernel_info_t;

typedef struct {
    const char *key, *value;
} dev_metadata_t;

#ifdef __cplusplus
}
#endif

#endif
