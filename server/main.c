/* One binary is the front and, started again by it, each worker and prober. */
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "server/control.h"
#include "server/front/front.h"
#include "server/log.h"
#include "server/spawn.h"
#include "server/store/digest.h"
#include "server/worker/worker.h"

#define EXIT_USAGE 2

static unsigned index_of(const char *name, const char *const *names)
{
    unsigned index = 0;
    while (names[index + 1] && strcmp(names[index], name) != 0)
        index++;
    return index;
}

/* Returns only if it was not started by the front. */
static int run_prober(const char *kind)
{
    int fds[CONTROL_MAX_FDS];
    backend_choice_t choice;
    dev_error_t err;
    prober_page_t *page;
    log_inherit(NULL);
    int control = spawn_adopt("devd-probe");
    if (control < 0 || control_receive(control, fds, NULL) != 1 ||
        backend_parse_name(kind, &choice, &err) != DEV_OK ||
        !(page = shared_page_attach(fds[0], sizeof *page))) {
        log_line(LOG_ERROR, PROBER_FLAG " is for devd's own use");
        return EXIT_FAILURE;
    }
    probe_step(&page->report, "looking for the driver");
    choice.backend->probe(&page->report);
    page->finished = true;
    _exit(EXIT_SUCCESS); /* a vendor's destructors are one more chance to crash or hang */
}

static int run_front(const options_t *options)
{
    dev_error_t err;
    log_configure(index_of(options->log_level, log_level_names),
                  index_of(options->log_format, log_format_names));
    if (verifier_check_openssl(&err) == DEV_OK && front_run(options, &err) == DEV_OK)
        return EXIT_SUCCESS;
    log_line(LOG_ERROR, "%s", err.message);
    return EXIT_FAILURE;
}

/* OpenSSL's configuration may have changed since the front started. */
static int run_worker(const char *name)
{
    dev_error_t err;
    log_inherit(name);
    if (verifier_check_openssl(&err) == DEV_OK)
        return worker_main(name);
    log_line(LOG_ERROR, "%s", err.message);
    return EXIT_FAILURE;
}

static void complain(dev_error_t *err)
{
    dev_text_sanitize(err->message);
    fprintf(stderr, "devd: %s\n", err->message);
}

int main(int argc, char **argv)
{
    if (argc == 3 && strcmp(argv[1], WORKER_FLAG) == 0)
        return run_worker(argv[2]);
    if (argc == 3 && strcmp(argv[1], PROBER_FLAG) == 0)
        return run_prober(argv[2]);

    static options_t options;
    bool bad_usage;
    dev_error_t err;
    if (options_parse(argc, argv, &options, &bad_usage, &err) != DEV_OK) {
        complain(&err);
        if (bad_usage && !options.private_daemon) /* whose command line a program wrote */
            fputs("Try 'devd --help'.\n", stderr);
        return bad_usage ? EXIT_USAGE : EXIT_FAILURE;
    }
    if (options.help) {
        options_print_help(stdout);
    } else if (options.version) {
        printf("devd %s\n", dev_version());
    } else if (!options.check_config) {
        return run_front(&options);
    } else if (verifier_check_openssl(&err) == DEV_OK && front_check(&options, &err) == DEV_OK) {
        puts("the configuration is valid");
    } else {
        complain(&err);
        return EXIT_FAILURE;
    }
    return EXIT_SUCCESS;
}
