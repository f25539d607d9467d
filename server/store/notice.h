/* What the store tells a worker about the published modules of its device. */
#ifndef DEV_SERVER_STORE_NOTICE_H
#define DEV_SERVER_STORE_NOTICE_H

#include "server/store/key.h"
#include "server/user.h"

typedef enum {
    NOTICE_PUBLISHED, /* the name now stands for the module of `tag`, in place of any other */
    NOTICE_REFUSED,   /* the publication of `tag` changed nothing, because of `error` */
    NOTICE_LACKING,   /* as a refusal, but it may succeed once `owner` has all its blobs again */
    NOTICE_DROPPED,   /* the name stands for nothing */
    NOTICE_RESTORE,   /* load the module again, from `manifest` and its owner's other blobs;
                       * or with an `error`, do not try */
} notice_kind_t;

/* How a module is to be published. */
typedef struct {
    bool keep;
    /* For a move, the device that has the name for this very module, and is to lose it; else "". */
    char from[MAX_DEVICE_NAME + 1];
    bool replace; /* a move may replace a different module, as any other publication does */
} publish_options_t;

/* From the least durable to the most. */
typedef enum { DURABILITY_VOLATILE, DURABILITY_STORED, DURABILITY_KEPT } durability_t;

typedef struct {
    notice_kind_t kind;
    uint64_t tag;
    uint64_t version; /* tells a module from the others that have had its name; never 0 */
    char name[MAX_MODULE_NAME + 1];
    /* Who is charged. A name keeps its owner, even when an admin replaces or moves the module. */
    char owner[MAX_USER_NAME + 1];
    durability_t durability;
    blob_key_t manifest;
    /* Its message also says why a module is volatile. With NOTICE_PUBLISHED, a failure means that a
     * move has left the name on both devices. */
    dev_error_t error;
} notice_t;

#endif
