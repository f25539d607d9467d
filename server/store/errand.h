/* What a worker asks of the store. Both are one build, so nothing is versioned.
 *
 * A worker's own socket carries reports one way and notices the other. Each of its threads that
 * uses the disk also has a line: a socket on which it runs one errand at a time, for one user. What
 * a line has found or stored is held until it closes, so a dead worker holds nothing. */
#ifndef DEV_SERVER_STORE_ERRAND_H
#define DEV_SERVER_STORE_ERRAND_H

#include "server/store/format.h"
#include "server/store/notice.h"

#define ERRAND_MAX_KEYS 512

/* Follows the notices that a new worker starts with. */
#define NOTICE_UP_TO_DATE ((notice_kind_t)(NOTICE_RESTORE + 1))

typedef enum {
    REPORT_LINE, /* with the line's other end */
    REPORT_RESTORING,
    REPORT_RESTORED, /* or not, because of `error` */
    REPORT_ATTACHED,
} report_kind_t;

typedef struct {
    report_kind_t kind;
    user_t user;
    uint64_t version;
    int change;
    dev_error_t error;
} report_t;

typedef enum {
    ERRAND_FOLDER,   /* gets the directory of the packs, if there is one */
    ERRAND_ASK,      /* gets `places`, on a client's behalf */
    ERRAND_FIND,     /* the same, but counts no hit or miss, and holds absent blobs too */
    ERRAND_FETCH,    /* as a find, by one who is about to read them */
    ERRAND_SIZES,    /* gets pack 0 for a key only if the user has no blob of its size */
    ERRAND_RESERVE,  /* gets the `number` for a pack of that many bytes, or 0 */
    ERRAND_EVICT,    /* the disk refused that pack; gets `number` 0 if nothing could be evicted */
    ERRAND_COMMIT,   /* that pack is written, or is not because of `error` */
    ERRAND_COMPLAIN, /* the first key's bytes in pack `number` are wrong, or else gave `error` */
    ERRAND_CLAIM,    /* gets leave to publish `module`; the line then works for its `owner` */
    ERRAND_PUBLISH,  /* with all that the line holds, and `number` for a tag. A notice answers */
} errand_kind_t;

typedef struct {
    errand_kind_t kind;
    uint64_t number;
    record_head_t module;
    publish_options_t options;
    bool can_resupply; /* the worker can act on a NOTICE_LACKING */
    bool incomplete;   /* the line could not find or store all of the module's blobs */
    int error;         /* an errno */
    size_t count;
    blob_key_t keys[ERRAND_MAX_KEYS]; /* only `count` are sent */
} errand_t;

typedef struct {
    uint64_t pack, offset; /* pack 0: absent */
} place_t;

typedef struct {
    uint64_t number;
    char owner[MAX_USER_NAME + 1];
    bool must_keep; /* nothing was published: sync the packs, and ask again with `keep` */
    dev_error_t error;
    place_t places[ERRAND_MAX_KEYS]; /* only as many as the keys are sent */
} outcome_t;

#endif
