#include "server/backends/common/vendor.h"

#include <dlfcn.h>
#include <errno.h>
#include <link.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

/* What follows a file's name in glibc's error. The daemon sets no locale. */
#define NOT_FOUND ": cannot open shared object file: No such file or directory"

typedef struct {
    vendor_t *vendor;
    const vendor_library_t *library;
    probe_report_t *report;
    bool loaded;
    probe_problem_t unusable; /* the first candidate that was there but did not load */
    char places[448];         /* where it looked */
} search_t;

/* A list that is full says so, and never ends in half an item. */
static void list_add(char *list, size_t capacity, const char *item)
{
    static const char more[] = " and more";
    size_t used = strlen(list);
    if (used >= strlen(more) && strcmp(list + used - strlen(more), more) == 0)
        return;
    if (used && used + strlen(", ") + strlen(item) + sizeof more > capacity)
        snprintf(list + used, capacity - used, "%s", more);
    else
        snprintf(list + used, capacity - used, "%s%.*s", used ? ", " : "",
                 (int)(capacity - sizeof more), item);
}

static int folder_length(const char *path)
{
    const char *slash = strrchr(path, '/');
    return slash ? (int)(slash - path) : 0;
}

/* Absent paths leave room for the ones that matter. */
static void record(probe_report_t *report, probe_path_state_t state, const char *path,
                   const char *detail)
{
    size_t room = PROBE_MAX_LIBRARIES - (state == PROBE_PATH_ABSENT ? VENDOR_MAX_LIBRARIES : 0);
    for (size_t i = 0; i < report->library_count; i++)
        if (strcmp(report->libraries[i].path, path) == 0)
            return;
    if (report->library_count >= room)
        return;
    probe_path_t *entry = &report->libraries[report->library_count++];
    entry->state = state;
    dev_text_copy(entry->path, sizeof entry->path, path, strlen(path));
    dev_text_copy(entry->detail, sizeof entry->detail, detail, strlen(detail));
}

static void explain_dependency(const char *path, const dev_text_t *needed, probe_problem_t *out)
{
    char beside[PATH_MAX];
    int folder = folder_length(path);
    snprintf(beside, sizeof beside, "%.*s/%s", folder, path, needed->text);
    snprintf(out->cause, sizeof out->cause, "%.255s is there, but needs %s, which was not found",
             path, needed->text);
    if (folder && access(beside, F_OK) == 0)
        snprintf(out->remedy, sizeof out->remedy,
                 "add %.*s to devd's LD_LIBRARY_PATH, as the toolkit's set-up script does",
                 DEV_MIN(folder, 255), path);
    else
        snprintf(out->remedy, sizeof out->remedy,
                 "install the package that has %s, or add its folder to devd's LD_LIBRARY_PATH",
                 needed->text);
}

/* Returns whether there is such a file at all, and if so says what is wrong with it. */
static bool explain(const char *path, const char *error, probe_problem_t *out)
{
    const char *not_found = strstr(error, NOT_FOUND);
    const char *remedy = "install it again, built for this node's processor and C library";
    if (not_found) {
        size_t size = (size_t)(not_found - error);
        struct stat link;
        if (size != strlen(path) || strncmp(error, path, size) != 0) {
            dev_text_t needed = dev_text_printable(error, size);
            explain_dependency(path, &needed, out);
            return true;
        }
        /* The loader says the same of a link to nowhere and of another processor's code. */
        if (!strchr(path, '/') || lstat(path, &link) != 0)
            return false;
        error = access(path, F_OK) == 0 ? "it is for another kind of processor"
                                        : "it is a link to a file that does not exist";
    } else if (strstr(error, strerror(EACCES))) {
        remedy = "let devd's user read it and the folders above it";
    } else if (strstr(error, "undefined symbol") || strstr(error, "version `")) {
        remedy = "see that devd's LD_LIBRARY_PATH names one version of the toolkit, and that this "
                 "version supports the node's system";
    }
    if (strncmp(error, path, strlen(path)) == 0 && strncmp(error + strlen(path), ": ", 2) == 0)
        error += strlen(path) + 2;
    snprintf(out->cause, sizeof out->cause, "%.255s is there, but does not load: %.320s", path,
             error);
    snprintf(out->remedy, sizeof out->remedy, "%s", remedy);
    return true;
}

/* If the library's own code never comes back, the report is left saying so. */
static void *open_library(const char *path, bool global, probe_report_t *report)
{
    size_t recorded = report->library_count;
    probe_step(report, "loading %s", path);
    record(report, PROBE_PATH_UNUSABLE, path, "it never finished loading");
    void *handle = dlopen(path, RTLD_NOW | (global ? RTLD_GLOBAL : RTLD_LOCAL));
    report->library_count = recorded;
    return handle;
}

static bool try_file(search_t *search, const char *path)
{
    vendor_t *vendor = search->vendor;
    if (vendor->count == VENDOR_MAX_LIBRARIES) {
        record(search->report, PROBE_PATH_UNUSABLE, path, "not tried: too many libraries");
        return false;
    }
    void *handle = open_library(path, search->library->global, search->report);
    if (!handle) {
        const char *error = dlerror();
        probe_problem_t problem;
        bool present = explain(path, error, &problem);
        record(search->report, present ? PROBE_PATH_UNUSABLE : PROBE_PATH_ABSENT, path, error);
        if (present && !search->unusable.cause[0])
            search->unusable = problem;
        return false;
    }

    struct link_map *map;
    if (dlinfo(handle, RTLD_DI_LINKMAP, &map) == 0)
        path = map->l_name;
    record(search->report, PROBE_PATH_OK, path, "");
    if (vendor->count == 0)
        snprintf(vendor->origin, sizeof vendor->origin, "%s", path);
    vendor->handles[vendor->count++] = handle;
    return search->loaded = true;
}

static bool is_done(const search_t *search)
{
    return search->loaded && !search->library->every_folder;
}

/* The folder is `size` bytes of `head`, then `tail`. */
static void try_folder(search_t *search, const char *head, size_t size, const char *tail)
{
    char path[PATH_MAX + NAME_MAX + 1];
    snprintf(path, PATH_MAX, "%.*s%s", (int)size, head, tail);
    list_add(search->places, sizeof search->places, *path ? path : "the loader's path");
    if (*path && access(path, F_OK) != 0 && errno != EACCES) {
        record(search->report, PROBE_PATH_ABSENT, path, "no such folder");
        return;
    }
    size_t used = strlen(path);
    for (const char *const *name = search->library->names; *name; name++) {
        snprintf(path + used, sizeof path - used, "%s%s", used ? "/" : "", *name);
        if (try_file(search, path))
            return;
    }
}

static void expand_folder(search_t *search, const char *folder)
{
    if (folder[0] != '$') {
        try_folder(search, "", 0, folder);
        return;
    }
    dev_text_t variable = dev_text_printable(folder, strcspn(folder, "/"));
    const char *tail = folder + strlen(variable.text), *origin = search->vendor->origin;
    if (strcmp(variable.text, VENDOR_BESIDE) == 0) {
        if (*origin)
            try_folder(search, origin, (size_t)folder_length(origin), tail);
        return;
    }
    const char *value = getenv(variable.text + 1);
    if (!value || !*value) {
        record(search->report, PROBE_PATH_ABSENT, variable.text, "not set");
        return;
    }
    /* An empty item must not come to mean the root or the working directory. */
    while (*(value += strspn(value, ":")) && !is_done(search)) {
        size_t size = strcspn(value, ":");
        try_folder(search, value, size, tail);
        value += size;
    }
}

static void report_absence(const search_t *search)
{
    char names[160] = "";
    for (const char *const *name = search->library->names; *name; name++)
        list_add(names, sizeof names, *name);
    probe_fail(search->report, search->library->remedy, "cannot find %s (%s) in %s",
               search->library->title, names, *search->places ? search->places : "any folder");
}

bool vendor_load(vendor_t *vendor, const vendor_library_t *library, probe_report_t *report)
{
    search_t search = {.vendor = vendor, .library = library, .report = report};
    probe_problem_t *unusable = &search.unusable;
    const char *chosen = library->variable ? getenv(library->variable) : NULL;
    if (!chosen || !*chosen) {
        for (const char *const *folder = library->folders; *folder && !is_done(&search); folder++)
            expand_folder(&search, *folder);
    } else if (!try_file(&search, chosen) && !unusable->cause[0]) {
        snprintf(unusable->cause, sizeof unusable->cause, "%s is \"%s\", and there is no such file",
                 library->variable, chosen);
        snprintf(unusable->remedy, sizeof unusable->remedy, "set it to the file of %s, or unset it",
                 library->title);
    }

    bool failed = !search.loaded && !library->optional;
    if (failed && unusable->cause[0])
        probe_fail(report, unusable->remedy, "%s", unusable->cause);
    else if (failed)
        report_absence(&search);
    else if (unusable->cause[0])
        probe_warn(report, unusable->remedy, "%s", unusable->cause);
    return search.loaded;
}

bool vendor_resolve(const vendor_t *vendor, const vendor_symbol_t *symbols, size_t count,
                    void *out_api, probe_report_t *report)
{
    char missing[320] = "";
    for (const vendor_symbol_t *symbol = symbols; symbol < symbols + count; symbol++) {
        void *address = NULL;
        for (size_t i = 0; i < vendor->count && !address; i++)
            address = dlsym(vendor->handles[i], symbol->name);
        memcpy((char *)out_api + symbol->offset, &address, sizeof address);
        if (!address && symbol->need == VENDOR_REQUIRED)
            list_add(missing, sizeof missing, symbol->name);
    }
    if (!*missing)
        return true;
    return probe_fail(report, "install a newer, complete release of the toolkit", "%s%s %s",
                      vendor->origin, vendor->count > 1 ? " and its companions lack" : " lacks",
                      missing);
}
