/* The one way that a back end loads its vendor's libraries. Each path tried goes into the report,
 * with the loader's own error. Nothing is ever unloaded: these runtimes do not survive it. */
#ifndef DEV_SERVER_BACKENDS_COMMON_VENDOR_H
#define DEV_SERVER_BACKENDS_COMMON_VENDOR_H

#include <limits.h>
#include <stddef.h>

#include "server/backends/common/probe.h"

#define VENDOR_MAX_LIBRARIES 16

/* Two special folders. */
#define VENDOR_BESIDE "$ORIGIN" /* that of the first library which this vendor_t loaded */
#define VENDOR_SYSTEM ""        /* the loader's own search: LD_LIBRARY_PATH, then ld.so.conf */

typedef struct {
    const char *title; /* "the HIP runtime" */
    /* A variable that, if set, gives the library's file, and then nothing else is tried. May be
     * NULL. */
    const char *variable;
    /* Each name is tried in the first folder, then in the next. A folder may start with a variable,
     * "$DTK_ROOT/lib", which may hold several with colons between. Both lists end with NULL. */
    const char *const *folders;
    const char *const *names;
    const char *remedy; /* if there is no such file; only for a library that is not optional */
    bool global;        /* RTLD_GLOBAL */
    bool optional;      /* absent, it is no failure; there but unusable, it is a warning */
    bool every_folder;  /* take one from each folder that has one, as for plug-ins */
} vendor_library_t;

/* Starts as zeros. */
typedef struct {
    void *handles[VENDOR_MAX_LIBRARIES];
    size_t count;
    char origin[PATH_MAX]; /* the first library's file */
} vendor_t;

/* Loads the first candidate that will, and returns whether one did. If none did and the library is
 * not optional, the report has failed. */
bool vendor_load(vendor_t *vendor, const vendor_library_t *library, probe_report_t *report);

/* One list makes a struct of function pointers and its table:
 *
 *     #define ACME_SYMBOLS(X) X(acmeInit, REQUIRED, unsigned) X(acmeTune, OPTIONAL, int, int)
 *     #define FIELD(name, need, ...)  int (*name)(__VA_ARGS__);
 *     #define SYMBOL(name, need, ...) {#name, offsetof(acme_api_t, name), VENDOR_##need},
 */
typedef struct {
    const char *name;
    size_t offset; /* of its function pointer */
    enum { VENDOR_REQUIRED, VENDOR_OPTIONAL } need;
} vendor_symbol_t;

/* Fills `out_api`, each symbol from the earliest library loaded that has it, else NULL. Fails the
 * report if a required one is missing. */
bool vendor_resolve(const vendor_t *vendor, const vendor_symbol_t *symbols, size_t count,
                    void *out_api, probe_report_t *report);

#endif
