/* Building and printing JSON that holds other people's text. */
#ifndef DEVCTL_CLI_OUTPUT_JSON_H
#define DEVCTL_CLI_OUTPUT_JSON_H

#include <jansson.h>

/* A JSON string from any bytes, such as a path: those that are not UTF-8 become '?'. */
json_t *ctl_json_text(const char *text);

/* json_dumps(), with unprintable characters escaped. The caller frees it. NULL if `value` is, or if
 * the host is out of memory. */
char *ctl_json_dump(const json_t *value, size_t flags);

/* A JSON list from names with commas between. NULL if the host is out of memory. */
json_t *ctl_json_names(const char *names);

/* Takes two objects and returns the first with the keys of the second; NULL if either was. */
json_t *ctl_json_merge(json_t *object, json_t *more);

#endif
