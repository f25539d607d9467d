/* A publication runs on a thread of its own. It gathers the module's blobs under the name's owner,
 * stores the manifest, and for a kept module waits for the disk. Only then does the store write the
 * record, so a record never names a blob that a power cut could lose. */
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proto/wire/manifest.h"
#include "server/worker/blobs/packer.h"

typedef struct {
    blobs_t *blobs;
    uint64_t tag;
    user_t user, lender;
    publish_options_t options;
    bool can_resupply;
    record_head_t about;
    line_t line, source;
    packer_t *packer;
    char *manifest;
    char piece[BLOBS_MAX_PIECE];
    size_t key_count;
    blob_key_t keys[]; /* none is empty. There is room for the manifest's */
} job_t;

static size_t batch_at(const job_t *job, size_t first)
{
    return DEV_MIN(job->key_count - first, ERRAND_MAX_KEYS);
}

/* Holds those that the owner has. */
static bool has_all(job_t *job)
{
    bool all = true;
    for (size_t first = 0; first < job->key_count; first += ERRAND_MAX_KEYS) {
        size_t count = batch_at(job, first);
        const place_t *places = line_find(&job->line, ERRAND_FIND, &job->keys[first], count);
        for (size_t i = 0; i < count; i++)
            all &= places[i].pack != 0;
    }
    return all;
}

static void copy_blob(job_t *job, const blob_key_t *key, place_t place)
{
    for (uint64_t done = 0; done < key->size; done += BLOBS_MAX_PIECE) {
        size_t size = DEV_MIN(key->size - done, BLOBS_MAX_PIECE);
        int error = line_read(&job->source, place, done, job->piece, size);
        if (!error && packer_add(job->packer, key, job->piece, size))
            continue;
        packer_abandon(job->packer);
        line_complain(&job->source, key, place.pack, error);
        return;
    }
}

/* Copies what the owner lacks from the blobs of another user. */
static void borrow(job_t *job, const user_t *from)
{
    if (!from->name[0] || strcmp(from->name, job->line.user) == 0)
        return;
    line_open(&job->source, job->blobs, from);
    for (size_t first = 0; first < job->key_count; first += ERRAND_MAX_KEYS) {
        place_t own[ERRAND_MAX_KEYS], theirs[ERRAND_MAX_KEYS];
        const blob_key_t *keys = &job->keys[first];
        size_t count = batch_at(job, first);
        memcpy(own, line_find(&job->line, ERRAND_FIND, keys, count), count * sizeof *own);
        memcpy(theirs, line_find(&job->source, ERRAND_FIND, keys, count), count * sizeof *theirs);
        for (size_t i = 0; i < count; i++)
            if (!own[i].pack && theirs[i].pack)
                copy_blob(job, &keys[i], theirs[i]);
    }
    line_close(&job->source);
    packer_flush(job->packer);
}

/* A copy that is already there is read first: no load has verified it, as one has the others. */
static bool has_manifest(job_t *job)
{
    const blob_key_t *key = &job->about.manifest;
    place_t place = *line_find(&job->line, ERRAND_FETCH, key, 1);
    for (uint64_t done = 0; place.pack && done < key->size; done += BLOBS_MAX_PIECE) {
        size_t size = DEV_MIN(key->size - done, BLOBS_MAX_PIECE);
        int error = line_read(&job->line, place, done, job->piece, size);
        if (error || memcmp(job->piece, job->manifest + done, size) != 0) {
            line_complain(&job->line, key, place.pack, error);
            return false;
        }
    }
    return place.pack || !key->size;
}

static bool gather(job_t *job)
{
    if (!has_all(job)) {
        borrow(job, &job->user);
        borrow(job, &job->lender);
        if (!has_all(job))
            return false;
    }
    const blob_key_t *key = &job->about.manifest;
    if (key->size)
        job->keys[job->key_count++] = *key;
    if (has_manifest(job))
        return true;
    packer_add(job->packer, key, job->manifest, key->size);
    packer_flush(job->packer);
    return line_find(&job->line, ERRAND_FIND, key, 1)->pack != 0;
}

/* Returns 0 or an errno. Small blobs come pack by pack, with large ones between them. */
static int sync_packs(job_t *job)
{
    uint64_t recent[256] = {0};
    for (size_t first = 0; first < job->key_count; first += ERRAND_MAX_KEYS) {
        size_t count = batch_at(job, first);
        const place_t *places = line_find(&job->line, ERRAND_FIND, &job->keys[first], count);
        for (size_t i = 0; i < count; i++) {
            uint64_t pack = places[i].pack, *seen = &recent[pack % DEV_COUNT(recent)];
            int error = pack == *seen ? 0 : line_sync(&job->line, pack);
            if (error) { /* a second sync would succeed, whether or not the disk has the bytes */
                line_complain(&job->line, &job->keys[first + i], pack, error);
                return error;
            }
            *seen = pack;
        }
    }
    return line_sync(&job->line, 0);
}

static const outcome_t *publish(job_t *job)
{
    errand_t *errand = &job->line.errand;
    job->about.manifest = digest_key(job->manifest, job->about.manifest.size);
    errand->module = job->about;
    errand->options = job->options;
    errand->can_resupply = job->can_resupply;
    const outcome_t *outcome = line_run(&job->line, ERRAND_CLAIM, 0);
    if (outcome->error.status != DEV_OK)
        return outcome;
    memcpy(job->line.user, outcome->owner, sizeof job->line.user);
    errand->incomplete = !gather(job);
    for (;; errand->options.keep = true) {
        errand->error = errand->options.keep && !errand->incomplete ? sync_packs(job) : 0;
        errand->number = job->tag;
        outcome = line_run(&job->line, ERRAND_PUBLISH, 0);
        if (!outcome->must_keep)
            return outcome;
    }
}

static void destroy(job_t *job)
{
    packer_destroy(&job->packer);
    free(job->manifest);
    free(job);
}

static void run(void *argument)
{
    job_t *job = argument;
    line_open(&job->line, job->blobs, &job->user);
    const outcome_t *outcome = publish(job);
    if (outcome->error.status != DEV_OK)
        blobs_refuse(job->blobs, job->tag, &outcome->error);
    line_close(&job->line);
    destroy(job);
}

static void fill(job_t *job, const publication_t *given)
{
    job->tag = given->tag;
    job->user = *given->user;
    job->options = given->options;
    job->can_resupply = given->can_resupply;
    snprintf(job->lender.name, sizeof job->lender.name, "%s", given->lender ? given->lender : "");
    snprintf(job->about.name, sizeof job->about.name, "%s", given->name);
    job->about.tensors = given->tensors;
    job->about.bytes = given->bytes;
    job->about.manifest.size = given->manifest_size;
    if (given->manifest_size)
        memcpy(job->manifest, given->manifest, given->manifest_size);
    for (size_t i = 0; i < given->key_count; i++)
        if (given->keys[i].size)
            job->keys[job->key_count++] = given->keys[i];
}

dev_status_t blobs_publish(blobs_t *blobs, const publication_t *publication, dev_error_t *err)
{
    DEV_TRY(dev_module_name_check(publication->name, strlen(publication->name), err));
    job_t *job = calloc(1, sizeof *job + (publication->key_count + 1) * sizeof *job->keys);
    if (!job)
        return dev_out_of_memory(err);
    job->blobs = blobs;
    job->packer = packer_create(&job->line);
    job->manifest = malloc(publication->manifest_size + 1);
    dev_status_t status = job->packer && job->manifest ? DEV_OK : dev_out_of_memory(err);
    if (status == DEV_OK) {
        fill(job, publication);
        status = blobs_spawn(blobs, "blob-publisher", run, job, err);
    }
    if (status != DEV_OK)
        destroy(job);
    return status;
}
