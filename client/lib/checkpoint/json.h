/* The JSON of a safetensors header. It is given to jansson one member at a time: as one
 * tree, it would take longer, and over twice the memory.   */
#ifndef DEV_CLIENT_CHECKPOINT_JSON_H
#define DEV_CLIENT_CHECKPOINT_JSON_H

#include "client/lib/checkpoint/files.h"

#include <jansson.h>

#define DEV_MAX_JSON_VALUE (256 << 10)

typedef struct dev_json dev_json_t;

/* Called before each member's value, which it reads with one of the calls below. */
typedef dev_status_t dev_member_visitor_t(void *context, dev_json_t *json, const char *key,
                                          dev_error_t *err);

/* Visits the members of the object that, but for white space, is the whole of `text`. No value may
 * be longer than DEV_MAX_JSON_VALUE bytes, unless it is a string or is visited in its turn.
 * Messages do not name the file. */
dev_status_t dev_json_visit(dev_extent_t text, dev_member_visitor_t *visit, void *context,
                            dev_error_t *err);

/* Visits the members of the next value, which is an object or null. */
dev_status_t dev_json_members(dev_json_t *json, dev_member_visitor_t *visit, void *context,
                              dev_error_t *err);

/* The next value, which the caller releases. With a NULL `out_value` it is passed over. */
dev_status_t dev_json_value(dev_json_t *json, json_t **out_value, dev_error_t *err);

#endif
