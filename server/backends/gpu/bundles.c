#include "server/backends/gpu/bundles.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

#include "kernels/gpu/host/embedded.h"
#include "proto/base/file.h"
#include "server/log.h"

typedef struct {
    const char *kind;
    gpu_bundle_visit_t *visit;
    void *context;
} search_t;

static dev_status_t offer(search_t search, dev_gpu_bundle_t *bundle, const char *origin,
                          dev_error_t *err)
{
    bool wanted = strcmp(bundle->backend.text, search.kind) == 0;
    dev_status_t status = wanted ? search.visit(search.context, &bundle, origin, err) : DEV_OK;
    dev_gpu_bundle_destroy(&bundle);
    return status;
}

static dev_status_t parse_file(int file, dev_gpu_bundle_t **out_bundle, dev_error_t *err)
{
    struct stat found;
    if (fstat(file, &found) != 0 || !S_ISREG(found.st_mode))
        return dev_fail(err, DEV_ERR_SYSTEM, "it is not a regular file");
    /* One byte past the limit is enough for the parser to refuse it. */
    size_t size = DEV_MIN((size_t)found.st_size, DEV_GPU_BUNDLE_MAX_BYTES + 1);
    char *bytes = malloc(size + 1);
    if (!bytes)
        return dev_out_of_memory(err);
    int code = dev_file_read_at(file, bytes, size, 0);
    dev_status_t status = code ? dev_fail(err, DEV_ERR_SYSTEM, "%s", strerror(code))
                               : dev_gpu_bundle_parse(bytes, size, out_bundle, err);
    free(bytes);
    return status;
}

static dev_status_t load_file(const char *path, dev_gpu_bundle_t **out_bundle, dev_error_t *err)
{
    int fd = open(path, O_RDONLY | O_CLOEXEC | O_NONBLOCK); /* a FIFO must not hold up the front */
    if (fd < 0)
        return dev_fail(err, DEV_ERR_SYSTEM, "%s", strerror(errno));
    dev_status_t status = parse_file(fd, out_bundle, err);
    close(fd);
    return status;
}

static int has_suffix(const struct dirent *entry)
{
    return fnmatch("*" DEV_GPU_BUNDLE_SUFFIX, entry->d_name, FNM_PERIOD) == 0;
}

static dev_status_t visit_folder(search_t search, const char *folder, dev_error_t *err)
{
    struct dirent **entries = NULL;
    int count = scandir(folder, &entries, has_suffix, alphasort);
    if (count < 0 && errno != ENOENT)
        log_line(LOG_WARNING, "ignoring the kernel bundles in %s: %s", folder, strerror(errno));
    dev_status_t status = DEV_OK;
    for (int i = 0; i < count && status == DEV_OK; i++) {
        dev_file_path_t path = dev_file_path_join(folder, entries[i]->d_name);
        dev_gpu_bundle_t *bundle;
        if (load_file(path.text, &bundle, err) == DEV_OK)
            status = offer(search, bundle, entries[i]->d_name, err);
        else
            log_line(LOG_WARNING, "ignoring %s: %s", path.text, err->message);
    }
    while (count > 0)
        free(entries[--count]);
    free(entries);
    return status;
}

dev_status_t gpu_bundles_visit(const char *kind, const char *folder, gpu_bundle_visit_t *visit,
                               void *context, dev_error_t *err)
{
    search_t search = {kind, visit, context};
    for (const dev_gpu_embedded_t *entry = dev_gpu_embedded; entry->backend; entry++) {
        if (strcmp(entry->backend, kind) != 0)
            continue;
        dev_gpu_bundle_t *bundle;
        size_t size = (uintptr_t)entry->end - (uintptr_t)entry->start;
        DEV_TRY(dev_gpu_bundle_parse(entry->start, size, &bundle, err));
        DEV_TRY(offer(search, bundle, GPU_EMBEDDED, err));
    }
    return visit_folder(search, folder, err);
}

dev_status_t gpu_bundle_require_current(const dev_gpu_bundle_t *bundle, const char *folder,
                                        dev_error_t *err)
{
    if (dev_gpu_bundle_check_version(bundle, err) == DEV_OK)
        return DEV_OK;
    dev_error_append(err, " --out '%s'", folder);
    return err->status;
}

backend_kernel_t gpu_variant_describe(const dev_gpu_variant_t *variant, const char *arch,
                                      const char *origin)
{
    backend_kernel_t kernel = {.why_off = ""};
    dev_text_copy(kernel.arch, sizeof kernel.arch, arch, strlen(arch));
    dev_text_copy(kernel.name, sizeof kernel.name, variant->name.text, strlen(variant->name.text));
    dev_text_copy(kernel.origin, sizeof kernel.origin, origin, strlen(origin));
    kernel.ops = variant->serves.ops;
    return kernel;
}

typedef struct {
    const char *kind, *folder;
    backend_visit_t *visit;
    void *context;
} listing_t;

static dev_status_t list_bundle(void *context, dev_gpu_bundle_t **bundle, const char *origin,
                                dev_error_t *err)
{
    const listing_t *listing = context;
    if (gpu_bundle_require_current(*bundle, listing->folder, err) != DEV_OK) {
        backend_kernel_t kernel =
            gpu_variant_describe(&(dev_gpu_variant_t){.name = {""}}, (*bundle)->arch.text, origin);
        memcpy(kernel.name, kernel.origin, sizeof kernel.name);
        dev_text_copy(kernel.why_off, sizeof kernel.why_off, err->message, strlen(err->message));
        listing->visit(listing->context, listing->kind, &kernel);
    }
    const dev_gpu_variants_t *variants = &(*bundle)->variants;
    for (size_t i = 0; i < variants->count; i++) {
        backend_kernel_t kernel =
            gpu_variant_describe(&variants->list[i], (*bundle)->arch.text, origin);
        listing->visit(listing->context, listing->kind, &kernel);
    }
    return DEV_OK;
}

void gpu_list_kernels(const char *kind, const char *kernel_dir, backend_visit_t *visit,
                      void *context)
{
    listing_t listing = {kind, kernel_dir, visit, context};
    dev_error_t err;
    if (gpu_bundles_visit(kind, kernel_dir, list_bundle, &listing, &err) != DEV_OK)
        log_line(LOG_ERROR, "cannot list the %s kernels: %s", kind, err.message);
}
