/* A command is one file that defines a ctl_command_t, and one row of CTL_COMMANDS. */
#ifndef DEVCTL_CLI_COMMAND_H
#define DEVCTL_CLI_COMMAND_H

#include "client/devctl/cli/option.h"
#include "client/devctl/cli/output/report.h"
#include "client/devctl/cli/target.h"

/* What a command runs with. */
typedef struct {
    ctl_target_t target;
    ctl_report_t report;
    char **words; /* the arguments after the command's name that are not options */
    size_t word_count;
} ctl_context_t;

typedef struct {
    const char *name;      /* one word, or a family and a word: "bench copy" */
    const char *arguments; /* for the usage line; NULL if it takes none */
    const char *summary;   /* one line */
    const char *details;   /* whole lines, or NULL */
    const char *examples;  /* whole lines */
    const ctl_option_t *options;
    const ctl_sheet_t *sheet; /* NULL if it has none */

    /* DEV_ERR_INVALID means bad usage and exits 2, so check the arguments before connecting. Any
     * other failure exits 1. The caller prints the report's rows, then the error, and closes what
     * the target opened. */
    dev_status_t (*run)(ctl_context_t *context, dev_error_t *err);
} ctl_command_t;

/* The status of a result that fails its check. */
#define CTL_ERR_WRONG DEV_ERR_RANGE

/* In the order of the help. */
#define CTL_COMMANDS(X)                                                                            \
    X(ctl_info_command)                                                                            \
    X(ctl_ping_command)                                                                            \
    X(ctl_top_command)                                                                             \
    X(ctl_end_command)                                                                             \
    X(ctl_doctor_command)                                                                          \
    X(ctl_keygen_command)                                                                          \
    X(ctl_kernels_command)                                                                         \
    X(ctl_tune_command)                                                                            \
    X(ctl_module_load_command)                                                                     \
    X(ctl_module_save_command)                                                                     \
    X(ctl_module_move_command)                                                                     \
    X(ctl_module_drop_command)                                                                     \
    X(ctl_module_list_command)                                                                     \
    X(ctl_module_show_command)                                                                     \
    X(ctl_bench_matmul_command)                                                                    \
    X(ctl_bench_quantize_command)                                                                  \
    X(ctl_bench_dequantize_command)                                                                \
    X(ctl_bench_activate_command)                                                                  \
    X(ctl_bench_gather_command)                                                                    \
    X(ctl_bench_sum_command)                                                                       \
    X(ctl_bench_copy_command)                                                                      \
    X(ctl_bench_latency_command)                                                                   \
    X(ctl_bench_layer_command)                                                                     \
    X(ctl_test_command)                                                                            \
    X(ctl_recipe_command)

#define CTL_DECLARE_COMMAND(command) extern const ctl_command_t command;
CTL_COMMANDS(CTL_DECLARE_COMMAND)

/* The same list, ending with NULL. */
extern const ctl_command_t *const ctl_commands[];

/* Runs it on the context's one target. */
dev_status_t ctl_command_run(const ctl_command_t *command, ctl_context_t *context,
                             dev_error_t *err);

/* The command of that name, or NULL. */
const ctl_command_t *ctl_command_find(const char *name);

/* The command's second word if `family` is its first, else NULL. */
const char *ctl_command_member(const ctl_command_t *command, const char *family);

#endif
