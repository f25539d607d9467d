/* Answers DIAGNOSE. Whoever asks while the probes run shares that run. */
#include "proto/base/clock.h"
#include "server/front/requests.h"

#define NO_PATHS   (PROBE_PATH_OK + 1)
#define MAX_ASKERS 256

typedef struct {
    dev_address_t address;
    uint64_t sequence;
    int64_t deadline_ns;
} asker_t;

static asker_t askers[MAX_ASKERS];
static size_t asker_count;

_Static_assert((sizeof(probe_problem_t) * (PROBE_MAX_WARNINGS + 1) + 256) * PROBES_MAX <=
                   DEV_MAX_BODY,
               "without its paths, the answer always fits");

/* Paths in a state below `least` are left out. */
static void pack_paths(const probe_path_t *paths, size_t count, unsigned least, dev_writer_t *out)
{
    static const char *const states[] = {
        [PROBE_PATH_ABSENT] = "absent", [PROBE_PATH_UNUSABLE] = "unusable", [PROBE_PATH_OK] = "ok"};
    size_t kept = 0;
    for (size_t i = 0; i < count; i++)
        kept += paths[i].state >= least;
    msgpack_pack_array(&out->packer, kept);
    for (const probe_path_t *path = paths; path < paths + count; path++) {
        if (path->state < least)
            continue;
        msgpack_pack_map(&out->packer, 3);
        dev_writer_key_string(out, "path", path->path);
        dev_writer_key_string(out, "state", states[path->state]);
        dev_writer_key_string(out, "detail", path->detail);
    }
}

/* Two keys of a map. */
static void pack_problem(const probe_problem_t *problem, dev_writer_t *out)
{
    dev_writer_key_string(out, "cause", problem->cause);
    dev_writer_key_string(out, "remedy", problem->remedy);
}

static void pack_probe(const probe_t *probe, unsigned least, dev_writer_t *out)
{
    static const char *const states[] = {[PROBE_ABSENT] = "absent",
                                         [PROBE_NO_CARD] = "no_card",
                                         [PROBE_BROKEN] = "broken",
                                         [PROBE_READY] = "ready"};
    const probe_report_t *report = &probe->report;
    msgpack_pack_map(&out->packer, 8);
    dev_writer_key_string(out, "kind", probe->backend->kind);
    dev_writer_key_string(out, "state", states[probe->verdict]);
    dev_writer_key_integer(out, "device_count", (uint64_t)report->device_count);
    pack_problem(&report->failure, out);
    dev_writer_string(out, "libraries");
    pack_paths(report->libraries, report->library_count, least, out);
    dev_writer_string(out, "device_files");
    pack_paths(report->files, report->file_count, least, out);
    dev_writer_string(out, "warnings");
    msgpack_pack_array(&out->packer, report->warning_count);
    for (size_t i = 0; i < report->warning_count; i++) {
        msgpack_pack_map(&out->packer, 2);
        pack_problem(&report->warnings[i], out);
    }
}

/* What does not fit in one message loses its least telling paths. */
static void pack_answer(requests_t *requests, dev_writer_t *out)
{
    const probes_t *probes = requests->probes;
    unsigned least = PROBE_PATH_ABSENT;
    do {
        dev_writer_init(out, requests->answer, sizeof requests->answer);
        msgpack_pack_map(&out->packer, 1);
        dev_writer_string(out, "backends");
        msgpack_pack_array(&out->packer, probes->count);
        for (size_t i = 0; i < probes->count; i++)
            pack_probe(&probes->all[i], least, out);
    } while (out->overflowed && least++ < NO_PATHS);
}

void diagnosis_answer(requests_t *requests)
{
    probes_t *probes = requests->probes;
    dev_writer_t answer = {.size = 0};
    size_t waiting = 0;
    for (size_t i = 0; i < asker_count; i++) {
        const asker_t *asker = &askers[i];
        if (probes_running(probes) && probes->loop->now_ns < asker->deadline_ns) {
            loop_tick_by(probes->loop, asker->deadline_ns);
            askers[waiting++] = *asker;
            continue;
        }
        if (answer.size == 0) {
            probes_peek(probes);
            pack_answer(requests, &answer);
        }
        dev_envelope_t envelope = {.kind = DEV_MSG_ANSWER, .sequence = asker->sequence};
        dev_envelope_send(requests->router, &asker->address, &envelope, &answer);
    }
    asker_count = waiting;
}

dev_status_t diagnosis_ask(requests_t *requests, request_t *request, dev_error_t *err)
{
    const dev_sender_t *sender = request->sender;
    uint64_t wait_ms = dev_map_unsigned(&request->body, "wait_ms");
    int64_t wait_ns = (int64_t)DEV_MIN(wait_ms, UINT32_MAX) * DEV_MS;

    /* A connection's new request takes the place of its last. */
    size_t at = 0;
    while (at < asker_count && !dev_address_equal(&askers[at].address, &sender->address))
        at++;
    if (at == MAX_ASKERS)
        return dev_fail(err, DEV_ERR_LIMIT,
                        "%d clients are already waiting for a diagnosis: try again shortly",
                        MAX_ASKERS);
    asker_count += at == asker_count;
    askers[at] = (asker_t){sender->address, request->envelope.sequence,
                           wait_ns ? dev_now_ns() + wait_ns : DEV_NEVER};
    request->answer_later = true;
    probes_start(requests->probes, NULL);
    loop_tick_by(requests->probes->loop, requests->probes->loop->now_ns);
    return DEV_OK;
}
