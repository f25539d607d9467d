/* devctl: the command-line client. */
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

#include "client/devctl/cli/child.h"
#include "client/devctl/cli/command.h"
#include "client/devctl/cli/fleet/fleet.h"
#include "client/devctl/cli/record.h"
#include "client/devctl/cli/signals.h"

#define EXIT_USAGE 2

/* In the order of the help. */
#define COMMANDS(X)                                                                                \
    X(ctl_info_command)                                                                            \
    X(ctl_ping_command)                                                                            \
    X(ctl_top_command)                                                                             \
    X(ctl_end_command)                                                                             \
    X(ctl_doctor_command)                                                                          \
    X(ctl_keygen_command)                                                                          \
    X(ctl_ops_command)                                                                             \
    X(ctl_kernels_command)                                                                         \
    X(ctl_tune_command)                                                                            \
    X(ctl_module_load_command)                                                                     \
    X(ctl_module_save_command)                                                                     \
    X(ctl_module_move_command)                                                                     \
    X(ctl_module_drop_command)                                                                     \
    X(ctl_module_list_command)                                                                     \
    X(ctl_module_show_command)                                                                     \
    X(ctl_bench_op_command)                                                                        \
    X(ctl_bench_matmul_command)                                                                    \
    X(ctl_bench_quantize_command)                                                                  \
    X(ctl_bench_dequantize_command)                                                                \
    X(ctl_bench_activate_command)                                                                  \
    X(ctl_bench_gather_command)                                                                    \
    X(ctl_bench_sum_command)                                                                       \
    X(ctl_bench_copy_command)                                                                      \
    X(ctl_bench_latency_command)                                                                   \
    X(ctl_bench_layer_command)                                                                     \
    X(ctl_bench_model_command)                                                                     \
    X(ctl_test_command)                                                                            \
    X(ctl_recipe_command)

#define DECLARATION(command) extern const ctl_command_t command;
#define ADDRESS(command)     &(command),
COMMANDS(DECLARATION)
static const ctl_command_t *const commands[] = {COMMANDS(ADDRESS) NULL};

static ctl_context_t context;
static ctl_command_line_t line;
static ctl_fleet_t fleet = {.info = &ctl_info_command};

static const ctl_option_t shared_options[] = {
    {"--endpoint", "ENDPOINT",
     "The daemon: HOST, HOST:PORT, tcp://HOST:PORT or ipc://PATH (default $DEVD_ENDPOINT, else "
     "tcp://127.0.0.1:7717). Repeat it for several nodes",
     .texts = &fleet.endpoints, .alias = "-e"},
    {"--hosts", "FILE", "Several nodes, a line each: ENDPOINT [SERVER_KEY]",
     .text = &fleet.hosts_file},
    {"--local", NULL, "Start a private devd for this one command", .flag = &context.target.local},
    {"--device", "DEVICE", "Such as cpu:0, hip:1 or all (default the node's first)",
     .text = &context.target.device, .alias = "-d"},
    {"--key", "FILE", "Your secret key, from devctl keygen (default $DEVD_KEY)",
     .text = &context.target.key},
    {"--server-key", "FILE", "The daemon's public key, or its file (default $DEVD_SERVER_KEY)",
     .text = &context.target.server_key},
    {"--timeout", "SECONDS", "The longest wait for the daemon (default 120)",
     .duration_ns = &context.target.timeout_ns},
    {"--parallel", "N",
     "Of several nodes or devices, how many at a time (default 1 for a benchmark)",
     .integer = &fleet.parallel, .least = 1, .most = CTL_MAX_CHILDREN},
    {"--json", NULL, "Print one JSON object a line", .flag = &context.report.json},
    {"--help", NULL, "Show the help", .flag = &line.help, .alias = "-h"},
    {"--version", NULL, "Show the version", .flag = &line.version},
    {0},
};

/* A closed standard descriptor would be reused for a socket or a file, which would then receive
 * our output. A read-only /dev/null keeps the place, and writes to it still fail. */
static void occupy_standard_descriptors(void)
{
    int fd;
    do
        fd = open("/dev/null", O_RDONLY);
    while (fd >= 0 && fd <= STDERR_FILENO);
    if (fd >= 0)
        close(fd);
}

/* Every step runs, and the first failure is the one to tell. */
static dev_status_t run_command(const ctl_command_t *command, dev_error_t *err)
{
    dev_error_t later;
    ctl_report_t *report = &context.report;
    bool benchmark = command->sheet && command->sheet->figures;
    if (benchmark)
        DEV_TRY(ctl_record_begin(command->name, err));
    context.words = line.words;
    context.word_count = line.word_count;
    context.target.endpoint = fleet.endpoints.texts[0];
    report->target = &context.target;
    dev_status_t status = ctl_fleet_is_wanted(&fleet, &context.target)
                              ? ctl_fleet_run(&fleet, command, &context, err)
                              : ctl_command_run(command, &context, err);
    ctl_progress_clear();
    dev_status_t next = ctl_report_finish(report, status == DEV_OK ? err : &later);
    status = status == DEV_OK ? next : status;
    if (benchmark)
        next = ctl_record_end(command->name, command->sheet, report->results, status == DEV_OK,
                              status == DEV_OK ? err : &later);
    status = status == DEV_OK ? next : status;
    json_decref(report->results);
    next = ctl_target_close(&context.target, status == DEV_OK ? err : &later);
    return status == DEV_OK ? next : status;
}

static dev_status_t run(int argc, char **argv, dev_error_t *err)
{
    line = (ctl_command_line_t){.commands = commands, .shared = shared_options};
    DEV_TRY(ctl_command_line_parse(&line, argc, argv, err));
    if (line.help)
        ctl_help_print(&line);
    else if (line.version)
        printf("devctl %s\n", dev_version());
    else if (context.target.local && (fleet.endpoints.count || fleet.hosts_file))
        return dev_fail(err, DEV_ERR_INVALID,
                        "--local starts its own daemon, so it takes no -e and no --hosts");
    else
        return run_command(line.command, err);
    return ctl_report_flush(err);
}

int main(int argc, char **argv)
{
    occupy_standard_descriptors();
    ctl_signals_init();

    dev_error_t err;
    dev_status_t status = run(argc, argv, &err);
    if (status == DEV_OK)
        return EXIT_SUCCESS;
    dev_text_sanitize(err.message);
    if (*err.message)
        fprintf(stderr, "devctl: %s\n", err.message);
    if (status != DEV_ERR_INVALID)
        return EXIT_FAILURE;
    const char *topic = line.command ? line.command->name : line.family;
    fprintf(stderr, "Try \"devctl %s%s--help\".\n", topic ? topic : "", topic ? " " : "");
    return EXIT_USAGE;
}
