/* A service that shares one published module between its threads, and rides out a lost device.
 *
 *   devctl module load NAME CHECKPOINT
 *   example_service NAME WEIGHT [THREADS] < requests
 *
 * WEIGHT names a matrix [N, K] of the module: f32, or quantised. A request is a line of K numbers,
 * and its answer is a line with the request's number and the N numbers of x · WEIGHTᵀ. Each thread
 * has a session of its own, so they share no lock, and the device holds the weights once. */
#include <devclient.h>
#include <pthread.h>
#include <stdio.h>
#include <stdlib.h>
#include <time.h>

#define MAX_THREADS  64
#define MAX_ATTEMPTS 100 /* at one request, over about a minute and a half */

typedef struct {
    const char *module_name, *weight_name;
    pthread_t thread;
    bool failed;

    dev_session_t *session; /* NULL until it is needed, and after it was lost */
    dev_tensor_t weight, x, y;
    int64_t n, k;
} server_t;

static pthread_mutex_t input_lock = PTHREAD_MUTEX_INITIALIZER;

/* Gives the request's number, from 1, or 0 at the end of the input. */
static long next_request(char **line, size_t *capacity)
{
    static long count;
    pthread_mutex_lock(&input_lock);
    long number = getline(line, capacity, stdin) < 0 ? 0 : ++count;
    pthread_mutex_unlock(&input_lock);
    return number;
}

/* Attaching is one round trip. After a restart it waits until the daemon has the module back. */
static dev_status_t attach(server_t *server)
{
    dev_module_t module;
    dev_layout_t layout;
    dev_status_t status = dev_session_open(NULL, &server->session);
    dev_session_t *session = server->session;
    if (status || (status = dev_module_attach(session, server->module_name, &module)) ||
        (status = dev_module_tensor(session, module, server->weight_name, &server->weight)) ||
        (status = dev_tensor_layout(session, server->weight, &layout)))
        return status;
    server->n = layout.rank == 2 ? layout.shape[0] : 0; /* the matmul refuses any other rank */
    server->k = layout.rank == 2 ? layout.shape[1] : 0;
    status = dev_tensor_create(session, &(dev_layout_t){DEV_F32, 2, {1, server->k}}, &server->x);
    return status ? status
                  : dev_tensor_create(session, &(dev_layout_t){DEV_F32, 2, {1, server->n}},
                                      &server->y);
}

static bool parse(const char *line, float *values, int64_t count)
{
    char *end, rest;
    for (int64_t i = 0; i < count; i++, line = end) {
        values[i] = strtof(line, &end);
        if (end == line)
            return false;
    }
    return sscanf(line, " %c", &rest) != 1;
}

/* One round trip. */
static dev_status_t multiply(const server_t *server, const float *x, float *y)
{
    dev_session_t *session = server->session;
    dev_matmul_options_t options = {.size = sizeof options, .transpose_b = true};
    dev_status_t status = dev_tensor_write(session, server->x, 0, x, server->k * sizeof *x);
    if (status || (status = dev_matmul(session, server->x, server->weight, server->y, &options)))
        return status;
    return dev_tensor_read(session, server->y, 0, y, server->n * sizeof *y);
}

static void print_answer(long number, const float *values, int64_t count)
{
    flockfile(stdout);
    printf("%ld", number);
    for (int64_t i = 0; i < count; i++)
        printf(" %.9g", values[i]);
    printf("\n");
    funlockfile(stdout);
}

static dev_status_t answer(server_t *server, long number, const char *line)
{
    dev_status_t status = server->session ? DEV_OK : attach(server);
    if (status != DEV_OK)
        return status;
    float *x = calloc((size_t)(server->k + server->n) + 1, sizeof *x);
    if (!x)
        printf("%ld error: out of memory\n", number);
    else if (!parse(line, x, server->k))
        printf("%ld error: a request is %lld numbers\n", number, (long long)server->k);
    else if ((status = multiply(server, x, x + server->k)) == DEV_OK)
        print_answer(number, x + server->k, server->n);
    free(x);
    return status;
}

/* A lost session takes its handles with it, so the cure is a new one. A request changes nothing
 * on the device, and so is safe to repeat. */
static bool answer_despite_losses(server_t *server, long number, const char *line)
{
    bool was_lost = false;
    for (long attempt = 1;; attempt++) {
        dev_status_t status = answer(server, number, line);
        if (status == DEV_OK)
            return true;
        fprintf(stderr, "request %ld: %s: %s\n", number, dev_status_name(status), dev_last_error());
        dev_session_close(&server->session);
        bool lost = status == DEV_ERR_DEVICE_LOST || status == DEV_ERR_SESSION_LOST;
        was_lost |= lost;
        if (!(lost || (was_lost && status == DEV_ERR_UNREACHABLE)) || attempt == MAX_ATTEMPTS)
            return false;
        nanosleep(&(struct timespec){0, (attempt < 18 ? attempt : 18) * 50000000}, NULL);
    }
}

static void *serve(void *context)
{
    server_t *server = context;
    char *line = NULL;
    size_t capacity = 0;
    for (long number; !server->failed && (number = next_request(&line, &capacity));)
        server->failed = !answer_despite_losses(server, number, line);
    free(line);
    dev_session_close(&server->session);
    return NULL;
}

int main(int argc, char **argv)
{
    long threads = argc == 4 ? strtol(argv[3], NULL, 10) : 4, started = 0;
    if (argc < 3 || argc > 4 || threads < 1 || threads > MAX_THREADS) {
        fprintf(stderr, "usage: %s NAME WEIGHT [THREADS, at most %d]\n", argv[0], MAX_THREADS);
        return 2;
    }
    setvbuf(stdout, NULL, _IOLBF, 0);
    static server_t servers[MAX_THREADS];
    for (; started < threads; started++) {
        servers[started] = (server_t){.module_name = argv[1], .weight_name = argv[2]};
        if (pthread_create(&servers[started].thread, NULL, serve, &servers[started]) != 0)
            break;
    }
    bool failed = started < threads;
    if (failed)
        fprintf(stderr, "only %ld of %ld threads could start\n", started, threads);
    for (long i = 0; i < started; i++) {
        pthread_join(servers[i].thread, NULL);
        failed |= servers[i].failed;
    }
    return failed;
}
