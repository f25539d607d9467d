/* Command-line options, described as data. The parser and the help both read these tables. */
#ifndef DEVCTL_CLI_OPTION_H
#define DEVCTL_CLI_OPTION_H

#include "proto/base/error.h"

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
    unsigned dtypes;            /* a CTL_DTYPE() bit for each */
    const char *const *choices; /* ends with NULL */
} ctl_option_t;

#define CTL_DTYPE(dtype) (1U << (dtype))
#define CTL_FLOATS       (CTL_DTYPE(DEV_F32) | CTL_DTYPE(DEV_F16) | CTL_DTYPE(DEV_BF16))
#define CTL_QUANTIZED                                                                              \
    (CTL_DTYPE(DEV_INT8) | CTL_DTYPE(DEV_MXFP8) | CTL_DTYPE(DEV_MXFP8_E5M2) | CTL_DTYPE(DEV_MXFP4))

/* The default of a number that a command must tell from any that can be typed. */
#define CTL_UNSET (-1)

/* The entry spelled `name` ("--size" or "-s"), or NULL. Accepts a NULL table. */
const ctl_option_t *ctl_option_find(const ctl_option_t *table, const char *name);

/* Reads `value`, which is NULL for a flag, into the option's variable. */
dev_status_t ctl_option_set(const ctl_option_t *option, const char *value, dev_error_t *err);

/* The words that the value may be, as "f32, f16 or bf16"; "" if it is not one of a list. */
dev_text_t ctl_option_choices(const ctl_option_t *option);

#endif
