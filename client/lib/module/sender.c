/* Three cursors run through the entries, one behind another: hashing, the daemon's answers, and
 * sending. The thread sends whenever the window has room and hashes while it has none, so both ends
 * and the wire work at once, and a round trip stalls nothing. */
#include "client/lib/module/module.h"

#include <endian.h>
#include <openssl/evp.h>
#include <stdlib.h>
#include <string.h>

#include "proto/base/crypto.h"

/* An offer leaves once it has this many entries, or covers this many bytes. */
#define OFFER_ENTRIES (DEV_MAX_COMMAND_DATA / DEV_HASH_BYTES)
#define OFFER_BYTES   (4 * DEV_MIB)
#define MAX_OFFERS    64 /* unanswered */

/* How far hashing may run ahead of sending, so that a file is still in memory for its second read.
 */
#define MAX_LEAD (256 * DEV_MIB)

/* A survey costs a round trip, so it leaves out small entries and small loads. A model has a few
 * dozen sizes; entries of any beyond the limit are hashed. */
#define SURVEY_ENTRY_BYTES (64 * DEV_KIB)
#define SURVEY_LOAD_BYTES  (4 * DEV_MIB)
#define SURVEY_SIZES       256

#define CHUNK_BYTES DEV_MAX_BULK

_Static_assert(DEV_MAX_RECORD_BYTES <= DEV_MAX_COMMAND_DATA, "a command holds any record");

typedef struct {
    uint64_t id;
    size_t count;
    dev_document_t flags;
    dev_error_t failure;
} offer_t;

typedef struct {
    size_t entry;
    uint64_t offset;
} cursor_t;

typedef struct {
    const dev_load_t *load;
    dev_session_t *session;
    dev_reporter_t *reporter;
    uint32_t target;

    cursor_t hashing, sending;
    size_t offered, answered; /* entries */
    uint64_t bytes_hashed, bytes_offered;
    bool *wanted; /* for each entry that has been answered */

    uint64_t sizes[SURVEY_SIZES]; /* little-endian; after the survey, those that the store lacks */
    size_t size_count;
    EVP_MD_CTX *digest;
    uint8_t hashes[OFFER_ENTRIES][DEV_HASH_BYTES]; /* of the entries from `offered` on */
    offer_t offers[MAX_OFFERS];
    size_t offers_made, offers_read, offers_awaited;
    char chunk[CHUNK_BYTES];
} sender_t;

static uint64_t size_of(const sender_t *sender, size_t entry)
{
    const dev_manifest_t *manifest = &sender->load->manifest;
    return dev_manifest_has_bytes(manifest, entry) ? manifest->entries[entry].source_bytes : 0;
}

static size_t chunk_at(const sender_t *sender, cursor_t cursor)
{
    return (size_t)DEV_MIN(size_of(sender, cursor.entry) - cursor.offset, CHUNK_BYTES);
}

/* Gives the chunk at the cursor, and moves past it. Unless it is in memory it is read to `room`. */
static dev_status_t take(const sender_t *sender, cursor_t *cursor, char *room,
                         const char **out_data, dev_error_t *err)
{
    const dev_state_entry_t *source = sender->load->sources[cursor->entry];
    uint64_t offset = cursor->offset;
    size_t size = chunk_at(sender, *cursor);
    if ((cursor->offset += size) == size_of(sender, cursor->entry))
        *cursor = (cursor_t){cursor->entry + 1, 0};
    const char *memory = dev_entry_memory(source);
    *out_data = memory ? memory + offset : room;
    return memory || !size ? DEV_OK : dev_entry_read(source, offset, room, size, err);
}

static dev_status_t describe(sender_t *sender, dev_error_t *err)
{
    dev_command_t command = {.code = DEV_CMD_MODULE_BEGIN,
                             .target = sender->target,
                             .inputs = {dev_handle_slot(sender->load->base.id)}};
    DEV_TRY(dev_queue_command(sender->session, &command, err));
    command = (dev_command_t){
        .code = DEV_CMD_MODULE_DESCRIBE, .target = sender->target, .data = sender->chunk};
    dev_manifest_cursor_t cursor = {0, 0, 0};
    while ((command.data_size = dev_manifest_pack_some(&sender->load->manifest, false, &cursor,
                                                       sender->chunk, DEV_MAX_COMMAND_DATA))) {
        DEV_TRY(dev_queue_command(sender->session, &command, err));
        DEV_TRY(dev_reporter_step(sender->reporter, err));
    }
    return DEV_OK;
}

/* ---- The survey ---- */

/* A file that changes is noticed as it is read. For memory, only the hash would tell. */
static bool may_go_unhashed(const dev_state_entry_t *source)
{
    return source->source.kind == DEV_SOURCE_FILES && source->info.bytes >= SURVEY_ENTRY_BYTES;
}

static bool has_size(const sender_t *sender, const dev_state_entry_t *source)
{
    for (size_t i = 0; i < sender->size_count; i++)
        if (le64toh(sender->sizes[i]) == source->info.bytes)
            return true;
    return false;
}

/* An entry need not be hashed if the store has nothing of its size, as when a model is new to the
 * node. The daemon hashes it anyway, so that spares most of this thread's work. */
static dev_status_t survey(sender_t *sender, dev_error_t *err)
{
    const dev_load_t *load = sender->load;
    if (load->manifest.source_bytes < SURVEY_LOAD_BYTES)
        return DEV_OK;
    for (size_t i = 0; i < load->manifest.entry_count && sender->size_count < SURVEY_SIZES; i++)
        if (may_go_unhashed(load->sources[i]) && !has_size(sender, load->sources[i]))
            sender->sizes[sender->size_count++] = htole64(load->sources[i]->info.bytes);
    size_t count = sender->size_count;
    if (!count)
        return DEV_OK;
    dev_command_t command = {.code = DEV_CMD_MODULE_SURVEY,
                             .target = sender->target,
                             .data = (const char *)sender->sizes,
                             .data_size = count * sizeof *sender->sizes};
    dev_document_t flags;
    dev_status_t status = dev_queue_ask(sender->session, command, &flags, err);
    sender->size_count = 0;
    for (size_t i = 0; status == DEV_OK && i < DEV_MIN(flags.size, count); i++)
        if (!flags.data[i])
            sender->sizes[sender->size_count++] = sender->sizes[i];
    dev_document_destroy(&flags);
    return status;
}

/* ---- Hashing and offering ---- */

static dev_status_t make_offer(sender_t *sender, dev_error_t *err)
{
    offer_t *offer = &sender->offers[sender->offers_made % MAX_OFFERS];
    offer->count = sender->hashing.entry - sender->offered;
    offer->failure.status = DEV_OK;
    dev_command_t command = {.code = DEV_CMD_MODULE_OFFER,
                             .target = sender->target,
                             .data = (const char *)sender->hashes,
                             .data_size = offer->count * DEV_HASH_BYTES};
    dev_awaited_t awaited = {.document = &offer->flags, .failure = &offer->failure};
    DEV_TRY(dev_queue_question(sender->session, command, awaited, &offer->id, err));
    sender->offers_made++;
    sender->offered = sender->hashing.entry;
    sender->bytes_offered = sender->bytes_hashed;
    return DEV_OK;
}

static dev_status_t digest(sender_t *sender, const char *data, size_t size, uint8_t *out_hash,
                           dev_error_t *err)
{
    /* A NULL type keeps the context's own, which spares OpenSSL 3 a look-up for each entry. */
    if (EVP_DigestUpdate(sender->digest, data, size) &&
        (!out_hash || (EVP_DigestFinal_ex(sender->digest, out_hash, NULL) &&
                       EVP_DigestInit_ex(sender->digest, NULL, NULL))))
        return DEV_OK;
    return dev_crypto_fail("compute SHA-256", err);
}

/* Hashes the next chunk, or passes over a whole entry that the store cannot have. */
static dev_status_t hash_next(sender_t *sender, uint64_t *out_size, dev_error_t *err)
{
    cursor_t *cursor = &sender->hashing;
    uint8_t *hash = sender->hashes[cursor->entry - sender->offered];
    const dev_state_entry_t *source = sender->load->sources[cursor->entry];
    if (may_go_unhashed(source) && has_size(sender, source)) {
        memset(hash, 0, DEV_HASH_BYTES);
        *out_size = size_of(sender, cursor->entry++);
        return DEV_OK;
    }
    const char *data;
    *out_size = chunk_at(sender, *cursor);
    DEV_TRY(take(sender, cursor, sender->chunk, &data, err));
    return digest(sender, data, *out_size, cursor->offset ? NULL : hash, err);
}

/* Hashes about a chunk's worth, or up to the end of an offer. */
static dev_status_t hash_some(sender_t *sender, dev_error_t *err)
{
    cursor_t *cursor = &sender->hashing;
    for (uint64_t done = 0, size; done < CHUNK_BYTES; done += size) {
        DEV_TRY(hash_next(sender, &size, err));
        sender->bytes_hashed += size;
        if (!cursor->offset && (cursor->entry == sender->load->manifest.entry_count ||
                                cursor->entry - sender->offered == OFFER_ENTRIES ||
                                sender->bytes_hashed - sender->bytes_offered >= OFFER_BYTES))
            return make_offer(sender, err);
    }
    return DEV_OK;
}

/* Notes which of the next `count` entries are to be sent. */
static dev_status_t take_flags(sender_t *sender, const dev_document_t *flags, size_t count,
                               dev_error_t *err)
{
    if (flags->size != count)
        return dev_fail(err, DEV_ERR_PROTOCOL, "the daemon answered for %zu entries, not for %zu",
                        flags->size, count);
    for (size_t i = 0; i < count; i++, sender->answered++)
        sender->wanted[sender->answered] = flags->data[i] && size_of(sender, sender->answered);
    return DEV_OK;
}

static offer_t *oldest_offer(sender_t *sender)
{
    return sender->offers_read < sender->offers_made
               ? &sender->offers[sender->offers_read % MAX_OFFERS]
               : NULL;
}

static dev_status_t read_answers(sender_t *sender, dev_error_t *err)
{
    for (offer_t *offer; (offer = oldest_offer(sender)) &&
                         dev_replies_settled(&sender->session->replies, offer->id);
         sender->offers_read++) {
        DEV_TRY(dev_error_pass(err, &offer->failure));
        size_t first = sender->answered;
        DEV_TRY(take_flags(sender, &offer->flags, offer->count, err));
        dev_document_destroy(&offer->flags);
        for (size_t i = first; i < sender->answered; i++)
            sender->reporter->progress.bytes_done += sender->wanted[i] ? 0 : size_of(sender, i);
    }
    return DEV_OK;
}

/* Waiting for all the offers that have been made so far counts as one round trip. */
static dev_status_t await_offer(sender_t *sender, dev_error_t *err)
{
    if (sender->offers_read >= sender->offers_awaited) {
        sender->offers_awaited = sender->offers_made;
        sender->session->round_trips++;
    }
    return dev_queue_await(sender->session, oldest_offer(sender)->id, err);
}

/* A failed load fails each later offer too. Their answers are awaited, or the next wait would
 * report them. */
static void forget_offers(sender_t *sender, dev_status_t status)
{
    dev_session_t *session = sender->session;
    dev_error_t later;
    if (oldest_offer(sender) && !dev_wait_gave_up(status) && session->lost.status == DEV_OK)
        dev_queue_await(session, sender->offers[(sender->offers_made - 1) % MAX_OFFERS].id, &later);
    for (offer_t *offer; (offer = oldest_offer(sender)); sender->offers_read++) {
        dev_replies_abandon(&session->replies, offer->id);
        dev_document_destroy(&offer->flags);
    }
}

/* ---- Sending ---- */

static bool find_wanted(sender_t *sender)
{
    while (sender->sending.entry < sender->answered && !sender->wanted[sender->sending.entry])
        sender->sending.entry++;
    return sender->sending.entry < sender->answered;
}

/* A small chunk shares a batch; a large one is read straight into a message of its own. Without
 * `wait` it sends nothing if the window is full. */
static dev_status_t send_chunk(sender_t *sender, bool wait, size_t *out_size, dev_error_t *err)
{
    dev_session_t *session = sender->session;
    cursor_t *cursor = &sender->sending;
    size_t size = chunk_at(sender, *cursor);
    dev_command_t command = {
        .code = DEV_CMD_MODULE_WRITE,
        .target = sender->target,
        .params = {{(int64_t)cursor->entry}, {(int64_t)cursor->offset}, {(int64_t)size}}};
    const char *data;
    *out_size = 0;
    if (size <= DEV_BATCH_BULK / 2) {
        if (session->outbox.backlog_count)
            return wait ? dev_queue_drain(session, err) : DEV_OK;
        DEV_TRY(take(sender, cursor, sender->chunk, &data, err));
        DEV_TRY(dev_queue_reserve(session, 1, size, err));
        dev_outbox_add(&session->outbox, &command, data, size);
    } else {
        dev_record_t record;
        DEV_TRY(dev_queue_claim(session, &command, size, wait, &record, err));
        if (!record.bulk)
            return DEV_OK;
        DEV_TRY(take(sender, cursor, record.bulk, &data, err));
        if (data != record.bulk)
            memcpy(record.bulk, data, size);
        dev_queue_commit(session, &record);
    }
    *out_size = size;
    return DEV_OK;
}

/* Sends about a chunk's worth, and says whether there was room for any. */
static dev_status_t send_some(sender_t *sender, bool wait, bool *out_sent, dev_error_t *err)
{
    dev_progress_t *progress = &sender->reporter->progress;
    size_t done = 0;
    for (size_t size = 1; size && done < CHUNK_BYTES && find_wanted(sender); done += size)
        DEV_TRY(send_chunk(sender, wait && !done, &size, err));
    progress->bytes_sent += done;
    progress->bytes_done = DEV_MIN(progress->bytes_done + done, progress->bytes);
    *out_sent = done > 0;
    return DEV_OK;
}

static bool may_hash(sender_t *sender)
{
    return sender->hashing.entry < sender->load->manifest.entry_count &&
           sender->offers_made - sender->offers_read < MAX_OFFERS &&
           (!find_wanted(sender) ||
            sender->bytes_hashed - sender->reporter->progress.bytes_done < MAX_LEAD);
}

/* Runs until every entry has been answered for, and sent if it is wanted. */
static dev_status_t run(sender_t *sender, dev_error_t *err)
{
    dev_session_t *session = sender->session;
    while (find_wanted(sender) || sender->answered < sender->load->manifest.entry_count) {
        bool sent, hash = may_hash(sender);
        DEV_TRY(send_some(sender, !hash, &sent, err));
        if (!sent && hash)
            DEV_TRY(hash_some(sender, err));
        else if (!sent && !find_wanted(sender))
            DEV_TRY(await_offer(sender, err));
        DEV_TRY(dev_queue_nudge(session, err));
        DEV_TRY(read_answers(sender, err));
        DEV_TRY(dev_reporter_step(sender->reporter, err));
    }
    return DEV_OK;
}

/* The worker may find that a stored entry is damaged, and then wants it after all. */
static dev_status_t commit(sender_t *sender, bool *out_committed, dev_error_t *err)
{
    dev_command_t command = {.code = DEV_CMD_MODULE_COMMIT, .target = sender->target};
    dev_document_t flags;
    dev_status_t status = dev_queue_ask(sender->session, command, &flags, err);
    *out_committed = flags.size == 0;
    if (status == DEV_OK && !*out_committed) {
        sender->sending.entry = sender->answered = 0;
        status = take_flags(sender, &flags, sender->load->manifest.entry_count, err);
    }
    dev_document_destroy(&flags);
    return status;
}

static dev_status_t send_all(sender_t *sender, dev_error_t *err)
{
    if (!sender->wanted || !sender->digest)
        return dev_out_of_memory(err);
    if (!EVP_DigestInit_ex(sender->digest, EVP_sha256(), NULL))
        return dev_crypto_fail("compute SHA-256", err);
    DEV_TRY(describe(sender, err));
    DEV_TRY(survey(sender, err));
    for (int round = 0; round < 2; round++) {
        bool committed;
        DEV_TRY(run(sender, err));
        DEV_TRY(commit(sender, &committed, err));
        if (committed)
            return DEV_OK;
    }
    return dev_fail(err, DEV_ERR_PROTOCOL, "the daemon keeps asking for entries that it was sent");
}

dev_status_t dev_load_send(const dev_load_t *load, dev_reporter_t *reporter, dev_error_t *err)
{
    DEV_TRY(dev_crypto_start(err));
    sender_t *sender = calloc(1, sizeof *sender);
    if (!sender)
        return dev_out_of_memory(err);
    sender->load = load;
    sender->session = reporter->session;
    sender->reporter = reporter;
    sender->target = dev_handle_slot(load->handle.id);
    sender->wanted = malloc(load->manifest.entry_count + 1);
    sender->digest = EVP_MD_CTX_new();
    reporter->progress.bytes = load->manifest.source_bytes;
    dev_status_t status = send_all(sender, err);
    forget_offers(sender, status);
    EVP_MD_CTX_free(sender->digest);
    free(sender->wanted);
    free(sender);
    if (status == DEV_OK)
        dev_reporter_finish(reporter);
    return status;
}
