/* Command-line options, described as data. The parser and the help both read these tables. */
#ifndef DEVCTL_CLI_OPTION_H
#define DEVCTL_CLI_OPTION_H

#include "proto/ops/dtype.h"

#define CTL_MAX_TEXTS 256

/* The values of an option that may be given many times. Zeroed, it has none. */
typedef struct {
    const char *texts[CTL_MAX_TEXTS + 1]; /* ends with NULL */
    size_t count;
} ctl_texts_t;

/* Exactly one of the pointers from `flag` on is set: it says how the value is read and where it
 * goes. What is there beforehand is the default. A table ends with a zeroed entry.
 *
 * Options may come before the command, so a name that is a flag in one command is a flag in all. */
typedef struct {
    const char *name;  /* "--size" */
    const char *value; /* the value's name in the help, such as "SIZE"; NULL for a flag */
    const char *help;
    const char *alias; /* its short form, such as "-s", or NULL */

    bool *flag;
    const char **text; /* starts as NULL; never empty, and given at most once */
    ctl_texts_t *texts;
    int64_t *integer; /* from `least` to `most` */
    int64_t *bytes;   /* "256M" */
    int64_t *duration_ns;
    dev_dtype_t *dtype; /* one of `dtypes` */
    int *choice;        /* an index into `choices` */

    int64_t least, most;
    uint64_t dtypes;            /* families. Where int8 is not among them, "int8" is qint8 */
    const char *const *choices; /* ends with NULL */
} ctl_option_t;

/* What a factor of a matmul may be. */
#define CTL_FACTOR_TYPES (DEV_FLOAT_TYPES | DEV_TYPE(DEV_INT8) | DEV_QUANTIZED_TYPES)

/* What floats can be quantised to, and what the input of a matmul can be rounded to. */
#define CTL_QUANTIZE_TYPES (DEV_QUANTIZED_TYPES & ~DEV_TYPE(DEV_HIF8))
#define CTL_ROUNDED_TYPES  (DEV_TYPE(DEV_INT8) | (CTL_QUANTIZE_TYPES & ~DEV_TYPE(DEV_QINT4)))

/* How the types are named that ctl_option_choices() leaves out. */
#define CTL_OTHER_TYPES                                                                            \
    "qint{4,8}_{g32,g64,g128,row}[_zp][_f16|_f32][_ordered] or fp8_{g32,g64,g128}"

/* The default of a number that a command must tell from any that can be typed. */
#define CTL_UNSET (-1)

/* The entry spelled `name` ("--size" or "-s"), or NULL. Accepts a NULL table. */
const ctl_option_t *ctl_option_find(const ctl_option_t *table, const char *name);

/* Reads `value`, which is NULL for a flag, into the option's variable. */
dev_status_t ctl_option_set(const ctl_option_t *option, const char *value, dev_error_t *err);

/* The words that the value may be, as "f32, f16 or bf16"; "" if it is not one of a list. Of a
 * family of types it gives the usual one. */
dev_text_t ctl_option_choices(const ctl_option_t *option);

#endif
