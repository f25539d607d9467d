/* Fills a device's set of kernels. Each is turned on only by its check on the device.
 * $DEVD_KERNELS_OFF lists patterns, with commas between, for the names of any to leave off. */
#include <fnmatch.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "server/backends/common/crash_guard.h"
#include "server/backends/gpu/device.h"
#include "server/log.h"

#define OFF_VARIABLE "DEVD_KERNELS_OFF"

/* A bundle on the device. The last two arrays follow its variants. */
typedef struct gpu_loaded {
    struct gpu_loaded *next;
    dev_gpu_bundle_t *bundle;
    gpu_module_t modules[DEV_GPU_MAX_CODES];
    gpu_kernel_t kernels[DEV_GPU_MAX_VARIANTS];
    backend_kernel_t listed[DEV_GPU_MAX_VARIANTS];
} loaded_t;

/* Returns whether the operator has switched it off, and then says so in its entry. */
static bool switch_off_if_named(backend_kernel_t *listed)
{
    for (const char *list = getenv(OFF_VARIABLE); list && *(list += strspn(list, ", "));) {
        size_t size = strcspn(list, ", ");
        if (fnmatch(dev_text_printable(list, size).text, listed->name, 0) == 0) {
            snprintf(listed->why_off, sizeof listed->why_off, OFF_VARIABLE " names it");
            return true;
        }
        list += size;
    }
    return false;
}

/* Turns a kernel on or off by the result of its check. Fails only if the device is lost. A library
 * that is simply absent is worth no warning. */
static dev_status_t conclude(const gpu_device_t *device, gpu_kernel_t *kernel,
                             backend_kernel_t *listed, dev_status_t status, const dev_error_t *err)
{
    kernel->on = status == DEV_OK;
    if (kernel->on || status == DEV_ERR_DEVICE_LOST)
        return status;
    dev_text_copy(listed->why_off, sizeof listed->why_off, err->message, strlen(err->message));
    if (status != DEV_ERR_NO_DEVICE)
        log_line(LOG_WARNING, "%s: %s (%s) is off: %s", device->name, listed->name, listed->origin,
                 err->message);
    return DEV_OK;
}

/* ---- Bundles ---- */

static void unload(const gpu_device_t *device, loaded_t *loaded)
{
    if (!loaded)
        return;
    for (size_t i = 0; i < DEV_GPU_MAX_CODES; i++)
        if (loaded->modules[i])
            device->runtime.call.module_unload(loaded->modules[i]);
    dev_gpu_bundle_destroy(&loaded->bundle);
    free(loaded);
}

static dev_status_t load_and_check(gpu_device_t *device, loaded_t *loaded, gpu_kernel_t *kernel,
                                   dev_error_t *err)
{
    const gpu_runtime_t *runtime = &device->runtime;
    const dev_gpu_variant_t *variant = kernel->variant;
    gpu_module_t *module = &loaded->modules[variant->code - loaded->bundle->codes];
    if (!*module) {
        gpu_module_t made = NULL;
        int code = runtime->call.module_load(&made, variant->code->image);
        DEV_TRY(gpu_attempt(runtime, code, "load its code", err));
        *module = made;
    }
    for (size_t i = 0; i < variant->symbol_count; i++) {
        int code =
            runtime->call.module_find(&kernel->functions[i], *module, variant->symbols[i].text);
        DEV_TRY(gpu_attempt(runtime, code, "find its symbol", err));
    }
    return gpu_check_kernel(device, kernel, err);
}

/* A wrong description can crash right code, so a crash is held against the two together. */
static bool begin_guard(const dev_gpu_variant_t *variant)
{
    const uint64_t identity[] = {
        crash_guard_digest(variant->code->image, variant->code->size),
        crash_guard_digest(variant->symbols, sizeof variant->symbols),
        crash_guard_digest(&variant->serves, sizeof variant->serves),
        variant->threads,
        variant->tile_rows,
        variant->tile_columns,
        variant->tiles_per_block,
    };
    return crash_guard_begin(variant->name.text, identity, sizeof identity);
}

/* Fails only if the device is lost. A portable kernel of the node's own is not guarded: if that
 * crashes, the device is of no use, and the start should fail at once. */
static dev_status_t load_kernel(gpu_device_t *device, loaded_t *loaded, size_t index,
                                dev_error_t *err)
{
    gpu_kernel_t *kernel = &loaded->kernels[index];
    backend_kernel_t *listed = &loaded->listed[index];
    const dev_gpu_variant_t *variant = kernel->variant;
    if (switch_off_if_named(listed))
        return DEV_OK;
    dev_status_t status = (variant->portable && !kernel->sent) || begin_guard(variant)
                              ? load_and_check(device, loaded, kernel, err)
                              : dev_fail(err, DEV_ERR_UNSUPPORTED, CRASH_GUARD_CRASHED);
    DEV_TRY(conclude(device, kernel, listed, status, err));
    crash_guard_end();
    return DEV_OK;
}

/* Takes *bundle over. The caller unloads *out_loaded, also after a failure. */
static dev_status_t load(gpu_device_t *device, dev_gpu_bundle_t **bundle, const char *origin,
                         bool sent, loaded_t **out_loaded, dev_error_t *err)
{
    loaded_t *loaded = *out_loaded = calloc(1, sizeof *loaded);
    if (!loaded)
        return dev_out_of_memory(err);
    loaded->bundle = *bundle;
    *bundle = NULL;
    const dev_gpu_variants_t *variants = &loaded->bundle->variants;
    for (int portable = 1; portable >= 0; portable--) {
        for (size_t i = 0; i < variants->count; i++) {
            const dev_gpu_variant_t *variant = &variants->list[i];
            if (variant->portable != portable)
                continue;
            loaded->kernels[i] = (gpu_kernel_t){variant, .sent = sent};
            loaded->listed[i] = gpu_variant_describe(variant, loaded->bundle->arch.text, origin);
            DEV_TRY(load_kernel(device, loaded, i, err));
        }
    }
    return DEV_OK;
}

/* A kernel takes the place of an earlier one of its name, unless only that one is on. */
static dev_status_t install(gpu_kernel_set_t *set, const loaded_t *loaded, dev_error_t *err)
{
    DEV_TRY(dev_gpu_choice_add(&set->choice, loaded->bundle, err));
    for (size_t i = 0; i < loaded->bundle->variants.count; i++) {
        int index = dev_gpu_choice_find(&set->choice, loaded->listed[i].name);
        gpu_kernel_t *kernel = &set->kernels[GPU_BLAS_KERNELS + index];
        if (loaded->kernels[i].on || !kernel->on) {
            *kernel = loaded->kernels[i];
            set->listed[GPU_BLAS_KERNELS + index] = loaded->listed[i];
        }
        set->choice.variants[index] = kernel->variant;
        set->choice.off[index] = !kernel->on;
    }
    return DEV_OK;
}

static bool fits(const gpu_runtime_t *runtime, const dev_gpu_bundle_t *bundle)
{
    return dev_gpu_bundle_fits(bundle, runtime->vendor->kind, runtime->properties.arch);
}

static dev_status_t take_bundle(void *context, dev_gpu_bundle_t **bundle, const char *origin,
                                dev_error_t *err)
{
    gpu_device_t *device = context;
    if (!fits(&device->runtime, *bundle)) {
        size_t used = strlen(device->other_archs);
        snprintf(device->other_archs + used, sizeof device->other_archs - used, "%s%s",
                 used ? ", " : "", (*bundle)->arch.text);
        return DEV_OK;
    }
    if (gpu_bundle_require_current(*bundle, device->kernel_dir, err) != DEV_OK) {
        log_line(LOG_WARNING, "%s: ignoring %s: %s", device->name, origin, err->message);
        return DEV_OK;
    }
    loaded_t *loaded;
    dev_status_t status = load(device, bundle, origin, false, &loaded, err);
    if (!loaded)
        return status;
    loaded->next = device->bundles;
    device->bundles = loaded;
    return status == DEV_OK ? install(&device->set, loaded, err) : status;
}

static dev_status_t require_kernels(const gpu_device_t *device, dev_error_t *err)
{
    const gpu_kernel_set_t *set = &device->set;
    const char *kernel_dir = device->kernel_dir;
    const gpu_properties_t *card = &device->runtime.properties;
    for (size_t i = 0; i < set->choice.count; i++)
        if (set->kernels[GPU_BLAS_KERNELS + i].on)
            return DEV_OK;
    if (set->choice.count)
        return dev_fail(err, DEV_ERR_NO_DEVICE, "no kernel for %s passes its check; %s: %s",
                        card->arch, set->listed[GPU_BLAS_KERNELS].name,
                        set->listed[GPU_BLAS_KERNELS].why_off);
    return dev_fail(err, DEV_ERR_NO_DEVICE,
                    "there are no kernels for %s (%s); this devd has %s%s. Build them on the node, "
                    "with its own compiler: " DEV_GPU_BUNDLE_COMMAND " --arch %s --out '%.400s'%s",
                    card->arch, card->name, *device->other_archs ? "them for " : "none for ",
                    *device->other_archs ? device->other_archs : device->runtime.vendor->title,
                    card->arch, *kernel_dir ? kernel_dir : "DIR",
                    *kernel_dir ? "" : ", and give devd --kernel-dir DIR");
}

/* ---- BLAS ---- */

static dev_status_t open_blas(gpu_device_t *device, dev_error_t *err)
{
    const gpu_blas_t *blas = device->runtime.vendor->blas;
    probe_report_t *report = calloc(1, sizeof *report);
    if (!report)
        return dev_out_of_memory(err);
    int code = 0;
    err->status = DEV_OK;
    if (!blas->load(report)) {
        const char *cause =
            report->warning_count ? report->warnings[0].cause : report->failure.cause;
        dev_error_set(err, *cause ? DEV_ERR_SYSTEM : DEV_ERR_NO_DEVICE, "%s",
                      *cause ? cause : "the library is not installed");
    } else if ((code = blas->create(device->runtime.compute, &device->blas))) {
        dev_error_set(err, DEV_ERR_SYSTEM, "it does not start, with status %d", code);
    }
    free(report);
    return err->status;
}

/* Its kernels share one crash guard: rocBLAS aborts at any product if it lacks its files for a
 * device. */
static dev_status_t load_blas(gpu_device_t *device, dev_error_t *err)
{
    static const dev_dtype_t types[GPU_BLAS_KERNELS] = {DEV_F32, DEV_F16, DEV_BF16};
    const dev_gpu_range_t either = {0, 1}, an_int = {1, INT32_MAX};
    gpu_kernel_set_t *set = &device->set;
    const char *name = device->runtime.vendor->blas->name;
    dev_error_t unusable = {.status = DEV_OK};
    if (!crash_guard_begin(name, NULL, 0))
        dev_error_set(&unusable, DEV_ERR_UNSUPPORTED, CRASH_GUARD_CRASHED);
    for (size_t i = 0; i < GPU_BLAS_KERNELS; i++) {
        dev_gpu_variant_t *variant = &device->blas_variants[i];
        uint64_t type = DEV_TYPE(types[i]);
        variant->serves = (dev_gpu_filter_t){DEV_OP_BIT(DEV_OP_MATMUL),
                                             type,
                                             type,
                                             type | DEV_TYPE(DEV_F32),
                                             either,
                                             either,
                                             an_int,
                                             an_int,
                                             an_int,
                                             false};
        snprintf(variant->name.text, sizeof variant->name.text, "%s_%s", name,
                 dev_dtype_name(types[i]));
        set->kernels[i] = (gpu_kernel_t){.variant = variant};
        set->listed[i] = gpu_variant_describe(variant, device->runtime.properties.arch, "vendor");
        if (switch_off_if_named(&set->listed[i]))
            continue;
        if (unusable.status == DEV_OK && !device->blas)
            open_blas(device, &unusable);
        *err = unusable;
        dev_status_t status = unusable.status != DEV_OK
                                  ? unusable.status
                                  : gpu_check_kernel(device, &set->kernels[i], err);
        DEV_TRY(conclude(device, &set->kernels[i], &set->listed[i], status, err));
    }
    crash_guard_end();
    return DEV_OK;
}

/* ---- The whole set ---- */

static void publish(gpu_device_t *device)
{
    backend_device_t *base = &device->ring.base;
    base->kernels = device->set.listed;
    base->kernel_count = GPU_BLAS_KERNELS + device->set.choice.count;
    base->info.caps = backend_find_caps(&(backend_t){.fits = gpu_fits}, base);
}

/* Takes `loaded` over unless it fails. Its checks have waited for the compute stream, so nothing is
 * running the earlier one's code. */
static dev_status_t replace_sent(gpu_device_t *device, loaded_t *loaded, dev_error_t *err)
{
    for (size_t i = 0; i < loaded->bundle->variants.count; i++)
        if (!loaded->kernels[i].on)
            return dev_fail(err, DEV_ERR_UNSUPPORTED, "%s cannot be used: %s",
                            loaded->listed[i].name, loaded->listed[i].why_off);
    gpu_kernel_set_t grown = device->unsent;
    DEV_TRY(install(&grown, loaded, err));
    device->set = grown;
    unload(device, device->sent);
    device->sent = loaded;
    publish(device);
    return DEV_OK;
}

dev_status_t gpu_add_kernels(backend_device_t *base, const void *bytes, size_t size,
                             dev_error_t *err)
{
    gpu_device_t *device = (gpu_device_t *)base;
    dev_gpu_bundle_t *bundle;
    loaded_t *loaded = NULL;
    DEV_TRY(dev_gpu_bundle_parse(bytes, size, &bundle, err));
    gpu_memory_trim(base); /* code takes device memory too */
    dev_status_t status =
        fits(&device->runtime, bundle)
            ? dev_gpu_bundle_check_version(bundle, err)
            : dev_fail(err, DEV_ERR_UNSUPPORTED, "the bundle is for %s %s, but %s is a %s",
                       bundle->backend.text, bundle->arch.text, device->name,
                       device->runtime.properties.arch);
    if (status == DEV_OK)
        status = load(device, &bundle, "sent", true, &loaded, err);
    if (status == DEV_OK)
        status = replace_sent(device, loaded, err);
    if (status != DEV_OK)
        unload(device, loaded);
    dev_gpu_bundle_destroy(&bundle);
    return status;
}

dev_status_t gpu_load_kernels(gpu_device_t *device, const char *kernel_dir, dev_error_t *err)
{
    device->kernel_dir = kernel_dir;
    DEV_TRY(gpu_bundles_visit(device->runtime.vendor->kind, kernel_dir, take_bundle, device, err));
    DEV_TRY(require_kernels(device, err));
    DEV_TRY(load_blas(device, err));
    device->unsent = device->set;
    publish(device);
    return DEV_OK;
}

void gpu_unload_kernels(gpu_device_t *device)
{
    if (device->blas)
        device->runtime.vendor->blas->destroy(device->blas);
    unload(device, device->sent);
    for (loaded_t *loaded = device->bundles, *next; loaded; loaded = next) {
        next = loaded->next;
        unload(device, loaded);
    }
}
