/* The front's life: start, the event loop, and the stop. */
#include "server/front/front.h"

#include <fcntl.h>
#include <inttypes.h>
#include <malloc.h>
#include <signal.h>
#include <sys/resource.h>
#include <sys/signalfd.h>
#include <unistd.h>

#include "proto/base/clock.h"
#include "proto/wire/wire.h"
#include "server/front/metrics/metrics.h"
#include "server/front/notify.h"
#include "server/front/sessions/sessions.h"
#include "server/front/sessions/shm_listener.h"
#include "server/log.h"

#define TURN_MESSAGES 8           /* taken from the ROUTER before the relays run */
#define STOP_GRACE_NS (5 * DEV_S) /* for a running op to finish */

typedef struct {
    const options_t *options;
    loop_t loop;
    int signals;
    dev_socket_t router;
    gate_t gate;
    connections_t connections;
    listener_t listeners[MAX_LISTENERS];
    size_t listener_count;
    supervisor_t devices[MAX_DEVICES];
    size_t device_count;
    worker_services_t services;
    probes_t probes;
    relays_t relays;
    shm_listener_t shm_listener;
    requests_t requests;
    http_t http;
    int64_t drain_end_ns;
    bool serving, stopping;
    bool hurried; /* a running op is not waited for */
} front_t;

static const dev_error_t told_to_stop = {DEV_ERR_SESSION_LOST,
                                         "session lost: the daemon was told to stop"};

/* ---- Events ---- */

static void report_loss(front_t *front, const supervisor_t *device)
{
    if (!front->serving || front->stopping)
        return;
    dev_error_t why;
    dev_error_set(&why, DEV_ERR_DEVICE_LOST, "device lost: %s: %s", device->name.text,
                  device->fault.message);
    log_about((log_subject_t){.device = device->name.text}, LOG_WARNING, "%s", why.message);
    relays_end(&front->relays, device, &why);
}

static void reload(front_t *front)
{
    const char *path = front->options->clients;
    bool announced = front->serving && !front->requests.draining;
    dev_error_t err;
    if (announced)
        notify_send(
            dev_text_format("RELOADING=1\nMONOTONIC_USEC=%" PRId64, dev_now_ns() / DEV_US).text);
    if (gate_reload(&front->gate, &err) != DEV_OK) {
        log_line(LOG_ERROR, "kept the clients as they were: %s", err.message);
    } else if (!*path) {
        log_line(LOG_INFO, "there is no --clients file for SIGHUP to read again");
    } else {
        size_t count = front->gate.clients.count;
        sessions_review(&front->relays, &front->gate);
        connections_review(&front->connections);
        log_line(LOG_INFO, "read %s again, and it lists %zu client%s", path, count,
                 count == 1 ? "" : "s");
    }
    if (announced)
        notify_send("READY=1");
}

static void start_stopping(front_t *front, unsigned signal)
{
    size_t sessions = front->relays.count;
    log_line(LOG_INFO, "stopping on signal %u", signal);
    notify_send("STOPPING=1");
    front->hurried = front->requests.draining;
    front->stopping |= front->hurried || !sessions || front->options->private_daemon;
    front->requests.draining = true;
    if (front->stopping)
        return;
    log_line(LOG_INFO, "the open sessions have %g s to finish; another signal stops at once",
             (double)front->options->drain_ns / 1e9);
    front->drain_end_ns = front->loop.now_ns + front->options->drain_ns;
    loop_tick_by(&front->loop, front->loop.now_ns);
}

static void go_on_draining(front_t *front)
{
    drain_on_tick(&front->requests, &told_to_stop);
    if (front->loop.now_ns >= front->drain_end_ns) {
        log_line(LOG_WARNING, "the time of --drain is up, and unfinished work is dropped");
        front->hurried = true;
    }
    front->stopping = front->hurried || !front->relays.count;
}

static void reap_children(front_t *front)
{
    for (size_t i = 0; i < front->device_count; i++)
        if (supervisor_on_child(&front->devices[i]))
            report_loss(front, &front->devices[i]);
    probes_on_child(&front->probes);
    diagnosis_answer(&front->requests);
}

static void take_signals(front_t *front)
{
    struct signalfd_siginfo signal;
    while (read(front->signals, &signal, sizeof signal) == sizeof signal) {
        if (signal.ssi_signo == CONNECTIONS_SIGNAL)
            connections_on_signal(&front->connections);
        else if (signal.ssi_signo == SIGCHLD)
            reap_children(front);
        else if (signal.ssi_signo == SIGHUP && !front->options->private_daemon)
            reload(front);
        else
            start_stopping(front, signal.ssi_signo);
    }
}

static void answer_handshakes(front_t *front)
{
    gate_on_logins(&front->gate);
    while (gate_has_handshake(&front->gate)) {
        connections_on_events(&front->connections);
        gate_answer_handshake(&front->gate);
    }
}

static void take_event(front_t *front, watch_t owner)
{
    char ignored[256];
    switch (owner.kind) {
    case WATCH_ROUTER: /* read on every round anyway */
        break;
    case WATCH_MONITOR:
        connections_on_events(&front->connections);
        break;
    case WATCH_GATE:
        answer_handshakes(front);
        requests_take_held(&front->requests);
        break;
    case WATCH_SIGNALS:
        take_signals(front);
        break;
    case WATCH_PARENT:
        front->stopping |= read(STDIN_FILENO, ignored, sizeof ignored) <= 0;
        break;
    case WATCH_STORE:
        modules_send_answers(&front->requests);
        break;
    case WATCH_TICKETS:
        tickets_on_input(&front->services.tickets);
        break;
    case WATCH_HTTP:
        http_run(&front->http);
        break;
    case WATCH_WORKER:
        supervisor_on_input(&front->devices[owner.index]);
        break;
    case WATCH_SHM:
        shm_listener_on_input(&front->shm_listener, owner.index);
        break;
    case WATCH_RELAY:
        relays_on_bell(&front->relays, owner.index);
        break;
    }
}

static void renew_listeners(front_t *front)
{
    for (listener_t *at = front->listeners; at < front->listeners + front->listener_count; at++) {
        dev_error_t err;
        if (gate_prepare_bind(&front->gate, &front->router, &at->endpoint, &err) != DEV_OK ||
            listener_renew(at, &front->router, &err) != DEV_OK)
            log_line(LOG_ERROR, "cannot listen afresh on %s: %s",
                     dev_endpoint_text(&at->endpoint).text, err.message);
    }
}

static void take_events(front_t *front, bool sleep)
{
    watch_t ready[LOOP_MAX_EVENTS];
    size_t count = loop_wait(&front->loop, sleep, ready);
    for (size_t i = 0; i < count; i++)
        take_event(front, ready[i]);
    if (!loop_take_tick(&front->loop))
        return;
    relays_on_tick(&front->relays);
    shm_listener_on_tick(&front->shm_listener);
    connections_on_tick(&front->connections);
    if (connections_want_new_listeners(&front->connections))
        renew_listeners(front);
    http_run(&front->http);
    if (front->requests.draining && !front->stopping)
        go_on_draining(front);
    probes_on_tick(&front->probes);
    diagnosis_answer(&front->requests);
    for (size_t i = 0; i < front->device_count; i++)
        if (supervisor_on_tick(&front->devices[i]))
            report_loss(front, &front->devices[i]);
}

/* The socket's descriptor signals only edges, and any call on the socket can swallow one, so this
 * is the last thing asked of it before a sleep. */
static bool router_has_input(front_t *front)
{
    return dev_socket_get(front->router.handle, ZMQ_EVENTS) & ZMQ_POLLIN;
}

static void serve(front_t *front)
{
    while (!front->stopping) {
        int taken = 0;
        while (taken < TURN_MESSAGES && requests_take(&front->requests))
            taken++;
        bool spin = relays_run(&front->relays);
        /* Spinning without yielding would starve libzmq's thread on a small host. */
        if (spin)
            dev_spinner_yield(&front->loop.spinner, dev_now_ns());
        take_events(front, !spin && !router_has_input(front));
    }
}

/* ---- Starting ---- */

/* Sets up descriptors, the allocator and signals, before any thread starts. Returns a signalfd for
 * the signals that the front handles, which the caller closes, or -1. */
static int configure_process(void)
{
    /* A closed standard stream would lend its number to some socket. */
    int spare;
    do
        spare = open("/dev/null", O_RDWR);
    while (spare >= 0 && spare <= STDERR_FILENO);
    if (spare >= 0)
        close(spare);

    /* Each session takes two descriptors, and libzmq aborts if an ipc accept finds none. */
    struct rlimit files;
    if (getrlimit(RLIMIT_NOFILE, &files) == 0) {
        files.rlim_cur = files.rlim_max;
        setrlimit(RLIMIT_NOFILE, &files);
    }

    /* Every chunk is a malloc in libzmq. By default each would be mapped and faulted in anew. */
    mallopt(M_MMAP_THRESHOLD, 4 * DEV_MAX_BULK);
    mallopt(M_TRIM_THRESHOLD, 2 * DEV_WINDOW);

    sigset_t handled;
    sigemptyset(&handled);
    sigaddset(&handled, SIGTERM);
    sigaddset(&handled, SIGINT);
    sigaddset(&handled, SIGHUP);
    sigaddset(&handled, SIGCHLD);
    sigaddset(&handled, CONNECTIONS_SIGNAL);
    signal(SIGPIPE, SIG_IGN);
    signal(SIGXFSZ, SIG_IGN);
    signal(SIGCHLD, SIG_DFL); /* an inherited SIG_IGN would hide how workers end */
    sigprocmask(SIG_BLOCK, &handled, NULL);
    return signalfd(-1, &handled, SFD_NONBLOCK | SFD_CLOEXEC);
}

static dev_status_t prepare_process(front_t *front, dev_error_t *err)
{
    front->signals = configure_process();
    notify_open();
    DEV_TRY(loop_open(&front->loop, err));
    DEV_TRY(loop_watch(&front->loop, front->signals, (watch_t){WATCH_SIGNALS, 0}, err));
    if (front->options->private_daemon &&
        loop_watch(&front->loop, STDIN_FILENO, (watch_t){WATCH_PARENT, 0}, err) != DEV_OK)
        return dev_error_prefix(err, "--private needs a pipe for its standard input: ");
    return DEV_OK;
}

static dev_status_t watch_socket(front_t *front, void *socket, watch_kind_t kind, dev_error_t *err)
{
    return loop_watch(&front->loop, dev_socket_get(socket, ZMQ_FD), (watch_t){kind, 0}, err);
}

static dev_status_t open_router(front_t *front, dev_error_t *err)
{
    static const dev_socket_option_t router_options[] = {
        {ZMQ_ROUTER_MANDATORY, 1}, /* a send to a peer that has gone says so */
        {ZMQ_ROUTER_HANDOVER, 1},  /* a client's new connection replaces its dead one */
        {ZMQ_RCVHWM, 64},          /* the front always reads, so it need buffer little */
    };
    const options_t *options = front->options;
    DEV_TRY(dev_socket_open(ZMQ_ROUTER, CONNECTIONS_EVENTS, &front->router, err));
    DEV_TRY(dev_socket_set(&front->router, router_options, DEV_COUNT(router_options), err));
    DEV_TRY(gate_attach(&front->gate, &front->router, err));
    connections_open(&front->connections, &front->router, &front->relays, &front->gate,
                     options->max_connections);
    for (size_t i = 0; i < options->listen_count; i++, front->listener_count++) {
        DEV_TRY(gate_prepare_bind(&front->gate, &front->router, &options->listen[i], err));
        DEV_TRY(
            listener_open(&front->listeners[i], &options->listen[i], options, &front->router, err));
    }
    /* Their descriptors signal only once they have been read empty. */
    DEV_TRY(watch_socket(front, front->gate.handler, WATCH_GATE, err));
    DEV_TRY(loop_watch(&front->loop, front->gate.logins.answers, (watch_t){WATCH_GATE, 0}, err));
    DEV_TRY(watch_socket(front, front->router.monitor, WATCH_MONITOR, err));
    answer_handshakes(front);
    connections_on_events(&front->connections);
    return DEV_OK;
}

/* Returns once every device is ready, or a signal has said to stop. */
static dev_status_t start_devices(front_t *front, dev_error_t *err)
{
    selection_t selection;
    probes_open(&front->probes, &front->loop, front->options->probe_timeout_ns);
    selection_probe(front->options, &front->probes);
    while (probes_running(&front->probes) && !front->stopping)
        take_events(front, true);
    if (front->stopping)
        return DEV_OK;
    DEV_TRY(selection_make(front->options, &front->probes, &selection, err));
    for (size_t i = 0; i < selection.count; i++)
        DEV_TRY(supervisor_open(&front->devices[front->device_count++], &selection.names[i],
                                front->options, &front->loop, &front->services, i, err));
    for (size_t ready = 0; ready < front->device_count && !front->stopping;) {
        take_events(front, true);
        ready = 0;
        for (size_t i = 0; i < front->device_count && !front->stopping; i++) {
            const supervisor_t *device = &front->devices[i];
            if (device->fault.status != DEV_OK && !device->lost_in_trial)
                return dev_fail(err, DEV_ERR_NO_DEVICE, "cannot start %s: %s", device->name.text,
                                device->fault.message);
            ready += device->state == WORKER_READY;
        }
    }
    return DEV_OK;
}

/* Clients that come early wait in the ROUTER until the devices are ready. */
static dev_status_t start(front_t *front, dev_error_t *err)
{
    DEV_TRY(prepare_process(front, err));
    DEV_TRY(gate_open(&front->gate, front->options, err));
    front->relays.loop = &front->loop;
    TAILQ_INIT(&front->relays.all);
    DEV_TRY(open_router(front, err));
    DEV_TRY(worker_services_open(&front->services, front->options, err));
    front->requests.store = front->services.store;
    DEV_TRY(
        loop_watch(&front->loop, store_fd(front->services.store), (watch_t){WATCH_STORE, 0}, err));
    DEV_TRY(
        loop_watch(&front->loop, front->services.tickets.poller, (watch_t){WATCH_TICKETS, 0}, err));
    front->requests.gate = &front->gate;
    front->requests.connections = &front->connections;
    front->relays.lease_ns = front->options->lease_ns;
    front->relays.router = front->requests.router = front->router.handle;
    front->requests.probes = &front->probes;
    front->requests.relays = &front->relays;
    front->requests.devices = front->devices;
    front->requests.options = front->options;
    DEV_TRY(dev_reader_init(&front->requests.reader, err));
    if (*front->options->metrics)
        DEV_TRY(
            http_open(&front->http, front->options->metrics, &front->loop, &front->requests, err));
    DEV_TRY(start_devices(front, err));
    front->requests.device_count = front->device_count;

    DEV_TRY(watch_socket(front, front->router.handle, WATCH_ROUTER, err));
    shm_listener_open(&front->shm_listener, &front->relays, front->listeners,
                      front->listener_count);
    front->serving = true;
    for (size_t i = 0; i < front->listener_count && !front->stopping; i++)
        printf("listening on %s\n", dev_endpoint_text(&front->listeners[i].endpoint).text);
    fflush(stdout);
    if (!front->stopping)
        notify_send("READY=1");
    return DEV_OK;
}

static void stop(front_t *front)
{
    relays_end(&front->relays, NULL, &told_to_stop);
    shm_listener_close(&front->shm_listener);
    for (size_t i = 0; i < front->device_count; i++)
        supervisor_dismiss(&front->devices[i]);
    for (size_t i = 0; i < front->listener_count; i++)
        listener_close(&front->listeners[i], front->options->private_daemon);
    http_close(&front->http);
    gate_close(&front->gate);
    connections_close(&front->connections);
    dev_socket_close(&front->router);
    int64_t grace_ns = front->options->private_daemon ? DEV_S : STOP_GRACE_NS;
    int64_t deadline_ns = dev_now_ns() + (front->hurried ? 0 : grace_ns);
    for (size_t i = 0; i < front->device_count; i++)
        supervisor_close(&front->devices[i], deadline_ns);
    worker_services_close(&front->services);
    probes_close(&front->probes);
    requests_close(&front->requests);
    close(front->loop.poller);
    close(front->signals);
}

dev_status_t front_check(const options_t *options, dev_error_t *err)
{
    static gate_t gate;
    dev_status_t status = gate_open(&gate, options, err);
    gate_close(&gate);
    for (size_t i = 0; i < options->listen_count && status == DEV_OK; i++)
        status = listener_check(&options->listen[i], options, err);
    return status;
}

dev_status_t front_run(const options_t *options, dev_error_t *err)
{
    static front_t front;
    front.options = options;
    dev_status_t status = start(&front, err);
    if (status == DEV_OK)
        serve(&front);
    stop(&front);
    return status;
}
