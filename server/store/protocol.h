/* The messages between a worker and the store's thread. Both are one build, so nothing is
 * versioned.
 *
 * The worker's own socket carries reports to the store, and events back. Each transfer also has a
 * connection: a socket on which it makes one request at a time, for one user. The blobs that a
 * connection has asked for or stored are held until it closes, so a dead worker holds nothing. */
#ifndef DEV_SERVER_STORE_PROTOCOL_H
#define DEV_SERVER_STORE_PROTOCOL_H

#include "server/store/format.h"

/* From the least durable to the most. */
typedef enum { DURABILITY_VOLATILE, DURABILITY_STORED, DURABILITY_KEPT } durability_t;

/* ---- The worker's socket ---- */

typedef struct {
    enum {
        REPORT_CONNECT,   /* with a connection for `user`, whose first reply brings packs/ */
        REPORT_RESTORING, /* so that only this module is blamed if the worker ends meanwhile */
        REPORT_RESTORED,  /* or not, because of `error` */
        REPORT_ATTACHED,  /* by one more (+1) or one fewer (-1) of the sessions of `user` */
    } kind;
    uint64_t version; /* one that has been dropped or replaced is ignored */
    user_t user;
    int change;
    dev_error_t error;
} report_t;

/* A change to the published names of the worker's device. */
typedef struct {
    enum {
        EVENT_PUBLISHED,  /* the name stands for the module of the publication with `tag` */
        EVENT_DROPPED,    /* the name stands for nothing */
        EVENT_RESTORE,    /* load the module again from `manifest`; with an `error`, do not try */
        EVENT_UP_TO_DATE, /* follows the restores that a new worker starts with */
    } kind;
    uint64_t tag;
    uint64_t version; /* tells a module from the others that have had its name; never 0 */
    char name[MAX_MODULE_NAME + 1];
    /* Who is charged. A name keeps its owner, even when an admin replaces or moves the module. */
    char owner[MAX_USER_NAME + 1];
    durability_t durability;
    blob_key_t manifest;
    /* Its message also says why a module is volatile. With EVENT_PUBLISHED, a failure means that a
     * move has left the name on both devices. */
    dev_error_t error;
} store_event_t;

/* ---- Connections ---- */

#define REQUEST_MAX_KEYS 512

typedef enum {
    REQUEST_FIND,    /* holds the keys' blobs, even absent ones, and gets their `places` */
    REQUEST_RESERVE, /* gets the `number` for a pack of that many bytes, or 0 */
    REQUEST_EVICT,   /* the disk refused that pack; gets `number` 0 if nothing could be evicted */
    REQUEST_COMMIT,  /* that pack is written, or is not because of `error` */
    REQUEST_REJECT,  /* the first key's bytes in pack `number` are wrong, or else gave `error` */
    REQUEST_CONFIRM, /* the first key's bytes in pack `number` were read, and are right */
    REQUEST_CLAIM,   /* checks a publication; the connection then works for the name's `owner` */
    REQUEST_PUBLISH, /* with the blobs held since the claim. Success is an event */
} request_kind_t;

typedef enum {
    FIND_OFFERED,    /* to read them for a client, which counts as a hit or a miss */
    FIND_TO_READ,    /* to read them */
    FIND_TO_PUBLISH, /* one that has not been read since its pack gave an error is absent */
    FIND_SIZES,      /* holds nothing, and gives pack 0 only if the user has no blob of that size */
} find_purpose_t;

typedef struct {
    bool keep;
    /* For a move, the device that has the name for this very module, and is to lose it; else "". */
    char from[MAX_DEVICE_NAME + 1];
    bool replace; /* a move may replace a different module, as any other publication does */
} publish_options_t;

typedef struct {
    uint64_t tag;
    record_head_t module;
    publish_options_t options;
    bool can_supply; /* the worker can put the blobs that are missing, and try again */
} publish_request_t;

typedef struct {
    request_kind_t kind;
    find_purpose_t purpose;
    uint64_t number;
    int error; /* an errno */
    publish_request_t publish;
    bool incomplete; /* the worker could not find or store all of the module's blobs */
    size_t count;
    blob_key_t keys[REQUEST_MAX_KEYS]; /* only `count` are sent */
} blob_request_t;

typedef struct {
    uint64_t pack, offset; /* pack 0: absent */
    bool unconfirmed;      /* its pack gave an error, so whoever reads it says how that went */
} place_t;

typedef struct {
    uint64_t number;
    char owner[MAX_USER_NAME + 1];
    /* Nothing was published yet. Sync the packs and ask with `keep`; or put the missing blobs. */
    bool must_keep, needs_blobs;
    dev_error_t error;
    place_t places[REQUEST_MAX_KEYS]; /* only as many as the keys are sent */
} blob_reply_t;

#endif
