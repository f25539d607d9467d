/* The conductor. The seed fixes the faults, their victims and each client's work, though not how
 * the processes interleave. Faults are paced by finished work, so a slow host sees as much of each.
 */
#include <err.h>
#include <getopt.h>
#include <inttypes.h>
#include <signal.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>

#include "proto/base/units.h"
#include "tests/chaos/census.h"
#include "tests/chaos/tasks.h"

#define TASKS_A_FAULT 12
#define POLL_US       5000

typedef enum { CUT, KILL_CLIENT, KILL_WORKER, FAULT_KINDS } fault_t;

typedef struct {
    pid_t daemon, proxy, clients[MAX_CLIENTS];
    uint64_t random, dealt[FAULT_KINDS];
} conductor_t;

static bool has_failed(void)
{
    return board->wrong || board->hangs || board->errors;
}

static uint64_t tasks_verified(void)
{
    uint64_t sum = 0;
    for (size_t i = 0; i < TASKS; i++)
        sum += board->verified[i];
    return sum;
}

static void end_process(pid_t *pid)
{
    kill(*pid, SIGKILL);
    waitpid(*pid, NULL, 0);
    *pid = 0;
}

/* Waits a moment, and returns how many clients are left. */
static size_t watch_clients(conductor_t *conductor)
{
    size_t left = 0;
    usleep(POLL_US);
    if (waitpid(conductor->daemon, NULL, WNOHANG) != 0)
        errx(1, "the daemon has died; the daemon's log is %s", node_file("log").text);
    for (unsigned i = 0; i < board->clients; i++) {
        pid_t *pid = &conductor->clients[i];
        int status;
        if (*pid && waitpid(*pid, &status, WNOHANG) == *pid) {
            *pid = 0;
            if (status != 0)
                report(&board->errors, "client %u ended with the wait status %#x", i,
                       (unsigned)status);
        } else if (*pid && dev_now_ns() - board->heard_ns[i] > 2 * PATIENCE_NS) {
            report(&board->hangs, "client %u is stuck beyond its deadlines", i);
            end_process(pid);
        }
        left += *pid != 0;
    }
    return left;
}

static void start_client(conductor_t *conductor, unsigned number)
{
    conductor->clients[number] = client_start(number, random_below(&conductor->random, UINT64_MAX));
}

static bool was_killed(pid_t worker)
{
    for (size_t i = 0; i < board->killed_count; i++)
        if (board->killed_workers[i] == worker)
            return true;
    return false;
}

static void kill_worker(conductor_t *conductor)
{
    size_t which = random_below(&conductor->random, DEVICES);
    device_state_t devices[DEVICES];
    for (node_info(devices); !devices[which].ready || was_killed(devices[which].worker);
         node_info(devices))
        if (!watch_clients(conductor) || has_failed())
            return;
    board->killed_workers[board->killed_count] = devices[which].worker;
    board->killed_count++;
    kill(devices[which].worker, SIGKILL);
}

/* A worker's death ends every client's sessions, so it is the rarest. */
static void deal(conductor_t *conductor, int64_t number)
{
    fault_t fault = number % 20 == 9                          ? KILL_WORKER
                    : random_below(&conductor->random, 3) > 0 ? CUT
                                                              : KILL_CLIENT;
    conductor->dealt[fault]++;
    if (fault == CUT) {
        board->cuts_ordered++;
    } else if (fault == KILL_WORKER) {
        kill_worker(conductor);
    } else {
        unsigned victim = (unsigned)random_below(&conductor->random, (uint64_t)board->clients);
        end_process(&conductor->clients[victim]);
        start_client(conductor, victim);
    }
}

static void await_tasks(conductor_t *conductor, uint64_t count)
{
    for (uint64_t due = tasks_verified() + count; tasks_verified() < due && !has_failed();)
        watch_clients(conductor);
}

static void conduct(conductor_t *conductor, int64_t faults)
{
    board->ending = false;
    for (unsigned i = 0; i < board->clients; i++)
        board->published[i] = false;
    for (unsigned i = 0; i < board->clients; i++)
        start_client(conductor, i);
    await_tasks(conductor, (uint64_t)board->clients * TASKS);
    for (int64_t i = 0; i < faults && !has_failed(); i++) {
        deal(conductor, i);
        await_tasks(conductor, 1 + random_below(&conductor->random, 2 * (uint64_t)TASKS_A_FAULT));
    }
    while (board->cuts_made < board->cuts_ordered && !has_failed())
        watch_clients(conductor);
    board->ending = true;
    while (watch_clients(conductor) > 0) {
    }
}

static void check_restarts(void)
{
    device_state_t devices[DEVICES];
    node_info(devices);
    uint64_t restarts = devices[0].restarts + devices[1].restarts;
    if (restarts != board->killed_count)
        report(&board->errors, "%zu workers were killed, but %" PRIu64 " were replaced",
               board->killed_count, restarts);
}

static void print_census(const char *when, const census_t *census)
{
    printf("%-9s %" PRIu64 " descriptors, %" PRIu64
           " threads, %s in the front, %s in the workers, %" PRIu64 " sessions, %" PRIu64
           " channels, %s on the devices\n",
           when, census->descriptors, census->threads,
           dev_size_text(census->front_kib * DEV_KIB).text,
           dev_size_text(census->workers_kib * DEV_KIB).text, census->sessions, census->channels,
           dev_size_text(census->device_bytes).text);
}

static void print_results(const conductor_t *conductor, int64_t elapsed_ns)
{
    printf("seed %" PRId64 ", %" PRId64 " clients, %.0f s\n", board->seed, board->clients,
           (double)elapsed_ns / 1e9);
    printf("faults    %" PRIu64 " connections cut, %" PRIu64
           " clients killed, %zu workers killed\n",
           board->cuts_made, conductor->dealt[KILL_CLIENT], board->killed_count);
    printf("sessions  %" PRIu64 " opened, %" PRIu64 " lost with their worker, %" PRIu64
           " opens tried again\n",
           board->sessions, board->sessions_lost, board->opens_retried);
    printf("verified  %" PRIu64 " tasks, %s:", tasks_verified(), dev_size_text(board->bytes).text);
    for (size_t i = 0; i < TASKS; i++)
        printf(" %s %" PRIu64 "%s", task_names[i], board->verified[i], i + 1 < TASKS ? "," : "\n");
}

/* The baseline is the daemon at rest after the same work with no fault, which has started its lazy
 * threads and touched its tables. */
static void run(conductor_t *conductor)
{
    int64_t start_ns = dev_now_ns();
    conduct(conductor, 0);
    if (has_failed())
        return;
    census_t before = census_take(conductor->daemon, NULL);
    conduct(conductor, board->faults);
    print_results(conductor, dev_now_ns() - start_ns);
    if (has_failed())
        return;
    census_t after = census_take(conductor->daemon, &before);
    print_census("baseline", &before);
    print_census("after", &after);
    check_restarts();
}

static void parse_options(int argc, char **argv)
{
    static const struct option options[] = {
        {"seed", required_argument, NULL, 's'},   {"clients", required_argument, NULL, 'c'},
        {"faults", required_argument, NULL, 'f'}, {"program", required_argument, NULL, 'p'},
        {"device", required_argument, NULL, 'd'}, {NULL, 0, NULL, 0},
    };
    dev_error_t error = {DEV_OK, ""};
    int code;
    while ((code = getopt_long(argc, argv, "", options, NULL)) != -1 && code != '?')
        if (code == 's')
            dev_parse_integer("--seed", optarg, 0, INT64_MAX, &board->seed, &error);
        else if (code == 'c')
            dev_parse_integer("--clients", optarg, 1, MAX_CLIENTS, &board->clients, &error);
        else if (code == 'f')
            dev_parse_integer("--faults", optarg, 0, MAX_FAULTS, &board->faults, &error);
        else
            *(code == 'p' ? &board->program : &board->devices[1]) = optarg;
    if (error.status != DEV_OK)
        errx(2, "%s", error.message);
    if (code == '?' || optind < argc)
        errx(2, "the options are --seed N (1), --clients N (64), --faults N (1000), --device NAME "
                "(cpu:1, served beside cpu:0) and --program DEVD (by its full path)");
}

int main(int argc, char **argv)
{
    board = mmap(NULL, sizeof *board, PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    if (board == MAP_FAILED)
        err(1, "cannot map the board");
    board->seed = 1;
    board->clients = 64;
    board->faults = 1000;
    board->program = DEVD_PROGRAM;
    board->devices[0] = "cpu:0";
    board->devices[1] = "cpu:1";
    parse_options(argc, argv);
    setvbuf(stdout, NULL, _IOLBF, 0);

    conductor_t conductor = {.daemon = node_start(), .random = (uint64_t)board->seed};
    conductor.proxy = proxy_start();
    run(&conductor);
    end_process(&conductor.proxy);
    node_stop(conductor.daemon);
    printf("%s: %" PRIu64 " wrong results, %" PRIu64 " hangs, %" PRIu64 " other errors\n",
           has_failed() ? "FAILED" : "passed", board->wrong, board->hangs, board->errors);
    return has_failed() ? EXIT_FAILURE : EXIT_SUCCESS;
}
