#include "server/front/metrics/metrics.h"

#include <string.h>

#include "server/front/metrics/exposition.h"
#include "server/front/sessions/sessions.h"

const char *metrics_why_not_ready(const requests_t *node)
{
    if (node->draining)
        return "stopping";
    for (size_t i = 0; i < node->device_count; i++)
        if (node->devices[i].state == WORKER_READY)
            return NULL;
    return node->device_count ? "every device is restarting" : "starting";
}

/* A metric that is a uint64_t of some struct. */
typedef struct {
    const char *name, *help;
    size_t offset;
    double unit; /* 0: one */
} field_t;

static double value_of(const field_t *field, const void *object)
{
    uint64_t value;
    memcpy(&value, (const char *)object + field->offset, sizeof value);
    return (double)value / DEV_MAX(field->unit, 1);
}

#define DEVICE(name, member, unit, help)                                                           \
    {                                                                                              \
        "devd_device_" name, help, offsetof(dev_device_info_t, member), unit                       \
    }

static void write_devices(const requests_t *node, FILE *to)
{
    static const field_t fields[] = {
        DEVICE("memory_used_bytes", memory_used, 0, "Memory in tensors and modules."),
        DEVICE("memory_limit_bytes", memory_total, 0,
               "Memory that sessions may have between them."),
        DEVICE("sessions", sessions, 0, "Open sessions."),
        DEVICE("restarts_total", restarts, 0, "Times that the worker was replaced."),
        DEVICE("busy_seconds_total", device_ns, 1e9, "Time spent on ops."),
        DEVICE("ops_total", ops, 0, "Ops run."),
        DEVICE("written_bytes_total", bytes_written, 0, "Tensor bytes that clients have written."),
        DEVICE("read_bytes_total", bytes_read, 0, "Tensor bytes that clients have read."),
    };
    dev_device_info_t devices[MAX_DEVICES];
    exposition_family(to, "devd_device_up", "Whether the device takes sessions.");
    for (size_t i = 0; i < node->device_count; i++) {
        devices[i] = supervisor_describe(&node->devices[i]);
        exposition_sample(to, "devd_device_up", "device", devices[i].name,
                          node->devices[i].state == WORKER_READY);
    }
    for (const field_t *field = fields; field < fields + DEV_COUNT(fields); field++) {
        exposition_family(to, field->name, field->help);
        for (size_t i = 0; i < node->device_count; i++)
            exposition_sample(to, field->name, "device", devices[i].name,
                              value_of(field, &devices[i]));
    }
}

typedef struct {
    const char *name;
    uint64_t sessions, memory, queued;
} user_usage_t;

static size_t add_up_users(const relays_t *relays, user_usage_t users[MAX_SESSIONS])
{
    size_t count = 0;
    FOR_EACH_RELAY (relay, relays) {
        dev_session_info_t session = sessions_describe(relay);
        user_usage_t *user = users;
        while (user < users + count && strcmp(user->name, session.user) != 0)
            user++;
        if (user == users + count)
            users[count++] = (user_usage_t){.name = session.user};
        user->sessions++;
        user->memory += session.memory_used;
        user->queued += relay->held;
    }
    return count;
}

static void write_users(const relays_t *relays, FILE *to)
{
    static const field_t fields[] = {
        {"devd_user_sessions", "Open sessions.", offsetof(user_usage_t, sessions), 0},
        {"devd_user_memory_used_bytes", "Device memory in sessions, without published modules.",
         offsetof(user_usage_t, memory), 0},
        {"devd_user_queued_bytes", "Bytes on their way that the front holds.",
         offsetof(user_usage_t, queued), 0},
    };
    static user_usage_t users[MAX_SESSIONS];
    size_t count = add_up_users(relays, users);
    for (const field_t *field = fields; count && field < fields + DEV_COUNT(fields); field++) {
        exposition_family(to, field->name, field->help);
        for (size_t i = 0; i < count; i++)
            exposition_sample(to, field->name, "user", users[i].name, value_of(field, &users[i]));
    }
}

static void write_store(const store_t *store, FILE *to)
{
    store_figures_t figures = store_figures(store);
    exposition_single(to, "devd_modules", "Published modules, counted once a device.",
                      (double)figures.modules);
    exposition_single(to, "devd_store_used_bytes", "Size of the store.", (double)figures.bytes);
    exposition_single(to, "devd_store_limit_bytes",
                      "The most that the store may hold; 0 if there is none.",
                      (double)figures.limit);
    exposition_single(to, "devd_store_blobs", "Tensors and manifests in the store.",
                      (double)figures.entries);
    exposition_single(to, "devd_store_hits_total", "Tensors that a load found in the store.",
                      (double)figures.hits);
    exposition_single(to, "devd_store_misses_total", "Tensors that a load had to send.",
                      (double)figures.misses);
    exposition_single(to, "devd_store_evictions_total", "Tensors dropped to make room.",
                      (double)figures.evictions);
    exposition_single(to, "devd_store_damaged_total",
                      "Tensors dropped because they failed their hash.", (double)figures.damaged);
}

static void write_refusals(FILE *to, const char *reason, uint64_t count)
{
    exposition_sample(to, "devd_refused_total", "reason", reason, (double)count);
}

static void write_admission(const requests_t *node, FILE *to)
{
    exposition_single(to, "devd_sessions", "Open sessions.", (double)node->relays->count);
    exposition_single(to, "devd_sessions_limit", "The most sessions.", MAX_SESSIONS);
    exposition_single(to, "devd_connections", "Open connections.",
                      (double)node->connections->count);
    exposition_single(to, "devd_connections_limit", "The most connections.",
                      (double)node->connections->limit);
    exposition_family(to, "devd_refused_total", "Connections and sessions turned away.");
    write_refusals(to, "key", node->gate->refused_keys);
    write_refusals(to, "user", node->gate->refused_users);
    write_refusals(to, "connection_limit", node->connections->refused);
    write_refusals(to, "misbehaviour", node->connections->misbehaved);
    write_refusals(to, "session", node->refused_sessions);
}

void metrics_write(const requests_t *node, time_t start_time, FILE *to)
{
    exposition_family(to, "devd_build_info", "Always 1; the label has the version.");
    exposition_sample(to, "devd_build_info", "version", dev_version(), 1);
    exposition_single(to, "devd_start_time_seconds", "When the daemon started, in Unix time.",
                      (double)start_time);
    exposition_single(to, "devd_ready", "Whether a client could open a session.",
                      !metrics_why_not_ready(node));
    write_admission(node, to);
    write_devices(node, to);
    write_users(node->relays, to);
    write_store(node->store, to);
}
