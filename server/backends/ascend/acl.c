#include "server/backends/ascend/acl.h"

#include <dlfcn.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "server/backends/common/vendor.h"

#ifdef __aarch64__
#define HOST "aarch64"
#else
#define HOST "x86_64"
#endif

#define NAMES(...)     ((const char *const[]){__VA_ARGS__, NULL})
#define CUSTOM_LIBRARY "libcust_opapi.so"
#define ROOT(folder)   folder "/lib64", folder "/" HOST "-linux/lib64"

enum { ALREADY_INITIALISED = 100002, NO_OPERATOR_PACKAGE = 561112 };
enum { DEVICE_FAULTS = 507 }; /* the thousands of their codes */

acl_t acl;

/* ---- Errors ---------------------------------------------------------------------------------- */

/* Appends ACL's own text, after `lead` if there is any. ACL gives it only once. */
static void explain(int result, const char *lead, dev_error_t *err)
{
    /* The text has several indented lines. */
    const char *text = acl.aclGetRecentErrMsg(), *blank = " \t\r\n";
    for (; text && *(text += strspn(text, blank)); lead = " ") {
        size_t size = strcspn(text, blank);
        dev_error_append(err, "%s%s", lead, dev_text_printable(text, size).text);
        text += size;
    }
    if (result == NO_OPERATOR_PACKAGE)
        dev_error_append(err, "%sinstall %s", *lead ? "; " : "", acl.package);
}

dev_status_t acl_check(const char *call, int result, dev_status_t usual, dev_error_t *err)
{
    if (result == 0)
        return DEV_OK;
    dev_status_t status = result == ACL_OUT_OF_MEMORY      ? DEV_ERR_NO_MEMORY
                          : result / 1000 == DEVICE_FAULTS ? DEV_ERR_DEVICE_LOST
                                                           : usual;
    dev_error_set(err, status, "%s returned %d", call, result);
    explain(result, ": ", err);
    return status;
}

/* ---- Operators ------------------------------------------------------------------------------- */

#define OPERATOR_SYMBOLS(name, ...)                                                                \
    {{"aclnn" #name, offsetof(acl_t, launch[ACLNN_##name]), VENDOR_OPTIONAL},                      \
     {"aclnn" #name "GetWorkspaceSize", offsetof(acl_t, plan.name), VENDOR_OPTIONAL}},
static const vendor_symbol_t operator_symbols[ACLNN_COUNT][2] = {ACL_OPERATORS(OPERATOR_SYMBOLS)};

const char *acl_operator_name(acl_operator_t number)
{
    return operator_symbols[number][0].name;
}

static void *address_in(const vendor_symbol_t *symbol)
{
    void *address;
    memcpy((void *)&address, (const char *)&acl + symbol->offset, sizeof address);
    return address;
}

/* Takes the operators that are still missing from these libraries. Both halves of one must come
 * from the same file, and a look-up in a custom package also finds what that package links. */
static void take_operators(const vendor_t *vendor, bool custom, probe_report_t *report)
{
    for (int i = 0; i < ACLNN_COUNT; i++) {
        if (acl.launch[i])
            continue;
        const vendor_symbol_t *halves = operator_symbols[i];
        vendor_resolve(vendor, halves, 2, &acl, report);
        Dl_info launch, plan;
        if (dladdr(address_in(&halves[0]), &launch) && dladdr(address_in(&halves[1]), &plan) &&
            launch.dli_fbase == plan.dli_fbase &&
            (!custom || strstr(launch.dli_fname, CUSTOM_LIBRARY)))
            acl.is_custom[i] = custom;
        else
            acl.launch[i] = NULL;
    }
}

static void load_custom_package(const char *folder, probe_report_t *report)
{
    vendor_t vendor = {.count = 0};
    vendor_library_t library = {.title = "a custom operator package",
                                .folders = NAMES(folder),
                                .names = NAMES(CUSTOM_LIBRARY),
                                .optional = true,
                                .every_folder = true};
    if (vendor_load(&vendor, &library, report))
        take_operators(&vendor, true, report);
}

/* A package's installer puts it in the vendors folder, and its name first in the load_priority line
 * of the config.ini there. */
static void load_installed_packages(const char *runtime, probe_report_t *report)
{
    static const char key[] = "load_priority=", *const separators = ", \t\r\n";
    char vendors[PATH_MAX], line[1024], path[PATH_MAX + sizeof line + 16];
    const char *root = getenv("ASCEND_OPP_PATH"), *slash = strrchr(runtime, '/');
    const char *home = getenv("ASCEND_HOME_PATH");
    if (root && *root)
        snprintf(vendors, sizeof vendors, "%s/vendors", root);
    else if (home && *home)
        snprintf(vendors, sizeof vendors, "%s/opp/vendors", home);
    else /* lib64 is a link to a deeper folder, so ".." would not lead back */
        snprintf(vendors, sizeof vendors, "%.*s/opp/vendors",
                 (int)DEV_MAX((slash ? slash - runtime : 0) - (ptrdiff_t)strlen("/lib64"), 0),
                 runtime);
    snprintf(path, sizeof path, "%s/config.ini", vendors);
    FILE *file = fopen(path, "re");
    if (!file)
        return;
    while (fgets(line, sizeof line, file)) {
        char *list = strstr(line, key), *rest = NULL;
        if (!list || memchr(line, '#', (size_t)(list - line)))
            continue;
        for (char *name = strtok_r(list + strlen(key), separators, &rest); name;
             name = strtok_r(NULL, separators, &rest)) {
            snprintf(path, sizeof path, "%s/%s/op_api/lib", vendors, name);
            load_custom_package(path, report);
        }
    }
    fclose(file);
}

/* Counts the operators that this SoC could have and does not, and lists them. */
static int list_missing(dev_error_t *out_list)
{
    int count = 0;
    out_list->message[0] = '\0';
    for (int i = 0; i < ACLNN_COUNT; i++)
        if (!acl.launch[i] && (acl.has_mx || (i != ACLNN_DynamicMxQuant && i != ACLNN_AntiMxQuant)))
            dev_error_append(out_list, "%s%s", count++ ? ", " : "", acl_operator_name(i));
    return count;
}

/* Custom packages load first and locally, so that their own symbols bind to themselves. The single
 * library, which is every operator that there is, comes last and only if it is needed. */
static bool load_operators(vendor_t *vendor, probe_report_t *report)
{
    load_custom_package("$ASCEND_CUSTOM_OPP_PATH/op_api/lib", report);
    load_installed_packages(vendor->origin, report);

    const char *const *files =
        NAMES("libopapi_math.so", "libopapi_nn.so", "libopapi_transformer.so", "libopapi.so");
    const char *const *folders = NAMES(
        VENDOR_BESIDE, "$ASCEND_OPP_PATH/built-in/op_impl/ai_core/tbe/op_api/lib/linux/" HOST);
    dev_error_t missing;
    bool has_package = false;
    for (; list_missing(&missing) && *files; files++) {
        vendor_library_t library = {.title = "an operator library",
                                    .folders = folders,
                                    .names = NAMES(*files),
                                    .global = true,
                                    .optional = true};
        has_package |= vendor_load(vendor, &library, report);
        take_operators(vendor, false, report);
    }

    char remedy[160];
    snprintf(remedy, sizeof remedy, "install %s, of the toolkit's version and in its folder",
             acl.package);
    for (size_t i = 0; !has_package && i < report->warning_count; i++) {
        probe_problem_t problem = report->warnings[i];
        if (!strstr(problem.cause, "/libopapi"))
            continue;
        report->warning_count = i; /* the package is there, and this is why it does not load */
        return probe_fail(report, problem.remedy, "%s", problem.cause);
    }
    if (!has_package && *missing.message)
        return probe_fail(report, remedy,
                          "the CANN toolkit is there, but its operator package %s is missing: no "
                          "libopapi.so or libopapi_math.so loads beside %.255s",
                          acl.package, vendor->origin);
    if (*missing.message)
        probe_warn(report, remedy, "the operator package lacks %.512s", missing.message);
    return true;
}

/* ---- The runtime ----------------------------------------------------------------------------- */

static void identify(probe_report_t *report)
{
    static const struct {
        const char *prefix, *package;
        bool has_mx;
    } families[] = {
        {"Ascend950", "Ascend-cann-950-ops", true},
        {"Ascend910_95", "Ascend-cann-950-ops", true},
        {"Ascend910_93", "Ascend-cann-A3-ops", false},
        {"Ascend910B", "Ascend-cann-910b-ops", false},
    };
    probe_step(report, "calling aclrtGetSocName");
    const char *soc = acl.aclrtGetSocName();
    soc = soc && *soc ? soc : "unknown";
    dev_text_copy(acl.soc, sizeof acl.soc, soc, strlen(soc));
    for (size_t i = 0; i < DEV_COUNT(families); i++)
        if (strncmp(soc, families[i].prefix, strlen(families[i].prefix)) == 0) {
            acl.package = families[i].package;
            acl.has_mx = families[i].has_mx;
            return;
        }
    probe_warn(report, "see what 'devctl test' passes before relying on it",
               "the SoC is %s, which is no 910B, A3 or 950, and is treated as a 910B", acl.soc);
}

static bool count_devices(const probe_driver_t *driver, probe_report_t *report)
{
    dev_error_t err;
    uint32_t count = 0;
    probe_step(report, "calling aclInit");
    int result = acl.aclInit(NULL);
    if (result != ALREADY_INITIALISED &&
        acl_check("aclInit", result, DEV_ERR_SYSTEM, &err) != DEV_OK)
        return probe_no_device(report, driver, "%.320s", err.message);
    probe_step(report, "calling aclrtGetDeviceCount");
    result = acl.aclrtGetDeviceCount(&count);
    if (acl_check("aclrtGetDeviceCount", result, DEV_ERR_SYSTEM, &err) != DEV_OK)
        return probe_no_device(report, driver, "%.320s", err.message);
    if (count == 0)
        return probe_no_device(report, driver, "aclrtGetDeviceCount counts no device");
    report->device_count = (int)DEV_MIN(count, INT_MAX);
    return true;
}

/* Loads and initialises the libraries, and counts the devices. */
static bool load(probe_report_t *report)
{
#define FUNCTION_SYMBOL(result, name, ...) {#name, offsetof(acl_t, name), VENDOR_REQUIRED},
    static const vendor_symbol_t symbols[] = {ACL_FUNCTIONS(FUNCTION_SYMBOL)};
    const probe_driver_t driver = {
        .cards = "davinci[0-9]*",
        .files = NAMES("davinci_manager", "devmm_svm", "hisi_hdc"),
        .visibility = NAMES("ASCEND_RT_VISIBLE_DEVICES"),
    };
    const vendor_library_t runtime = {
        .title = "the ACL runtime",
        .variable = "DEVD_ASCEND_LIBRARY",
        .folders = NAMES(
            ROOT("$ASCEND_HOME_PATH"), ROOT("$ASCEND_TOOLKIT_HOME"), ROOT("/usr/local/Ascend/cann"),
            ROOT("/usr/local/Ascend/ascend-toolkit/latest"), ROOT("/usr/local/Ascend/nnrt/latest"),
            ROOT("$HOME/Ascend/cann"), ROOT("$HOME/Ascend/ascend-toolkit/latest"), VENDOR_SYSTEM),
        .names = NAMES("libacl_rt.so", "libascendcl.so"),
        .remedy = "install the CANN toolkit, and source its set_env.sh before starting devd",
        .global = true};
    const vendor_library_t descriptors = {.title = "aclnn's base library",
                                          .folders = NAMES(VENDOR_BESIDE, VENDOR_SYSTEM),
                                          .names = NAMES("libnnopbase.so"),
                                          .remedy = runtime.remedy,
                                          .global = true};
    vendor_t vendor = {.count = 0};
    acl.package = "Ascend-cann-<SoC>-ops";
    probe_check_driver(report, &driver);
    if (!vendor_load(&vendor, &runtime, report) || !vendor_load(&vendor, &descriptors, report) ||
        !vendor_resolve(&vendor, symbols, DEV_COUNT(symbols), &acl, report) ||
        !count_devices(&driver, report))
        return false;
    identify(report);
    if (load_operators(&vendor, report))
        return true;
    acl.aclFinalize();
    return false;
}

/* ---- The common runtime table ---- */

#define QUEUED_COPY_ALIGNMENT 64

enum { HUGE_PAGES_FIRST = 0, HOST_TO_DEVICE = 1, DEVICE_TO_HOST = 2, HBM = 1 };
enum { EVENT_FOR_WAITS = 1, EVENT_FOR_QUERIES = 2, EVENT_FOR_TIMING = 8 };

static int attached;

static const char *error_text(int code)
{
    static dev_error_t text;
    text.message[0] = '\0';
    explain(code, "", &text);
    return *text.message ? text.message : NULL;
}

static int memory_info(size_t *out_free, size_t *out_total)
{
    return acl.aclrtGetMemInfo(HBM, out_free, out_total);
}

static int alloc(void **out_address, size_t size)
{
    return acl.aclrtMalloc(out_address, size, HUGE_PAGES_FIRST);
}

static int alloc_pinned(void **out_host, size_t size, unsigned flags)
{
    (void)flags;
    return acl.aclrtMallocHost(out_host, size);
}

static int zero(void *address, size_t size, gpu_stream_t stream)
{
    return acl.aclrtMemsetAsync(address, size, 0, size, stream);
}

/* Some editions of its page have aclrtMemcpyAsync need aligned addresses. A copy at an odd offset
 * in a tensor therefore blocks, once the copies before it are done. It waits for no operator. */
static int copy(void *to, const void *from, size_t size, int kind, gpu_stream_t stream)
{
    if (((uintptr_t)to | (uintptr_t)from) % QUEUED_COPY_ALIGNMENT == 0)
        return acl.aclrtMemcpyAsync(to, size, from, size, kind, stream);
    int code = acl.aclrtSynchronizeStream(stream);
    return code ? code : acl.aclrtMemcpy(to, size, from, size, kind);
}

static int upload(void *address, const void *pinned, size_t size, gpu_stream_t stream)
{
    return copy(address, pinned, size, HOST_TO_DEVICE, stream);
}

static int download(void *pinned, const void *address, size_t size, gpu_stream_t stream)
{
    return copy(pinned, address, size, DEVICE_TO_HOST, stream);
}

static int stream_create(gpu_stream_t *out_stream, unsigned flags)
{
    (void)flags; /* no ACL stream waits for the default one */
    return acl.aclrtCreateStream(out_stream);
}

static int stream_follow(gpu_stream_t stream, gpu_event_t event, unsigned flags)
{
    (void)flags;
    return acl.aclrtStreamWaitEvent(stream, event);
}

static int event_create(gpu_event_t *out_event, unsigned flags)
{
    uint32_t use = flags == GPU_EVENT_TIMED ? EVENT_FOR_TIMING : EVENT_FOR_WAITS;
    return acl.aclrtCreateEventExWithFlag(out_event, use | EVENT_FOR_QUERIES);
}

/* Only a wait is documented to report a failed task, so a finished event gets one. */
static int event_query(gpu_event_t event)
{
    int finished = 0, code = acl.aclrtQueryEventStatus(event, &finished);
    if (code != 0)
        return code;
    return finished ? acl.aclrtSynchronizeEvent(event) : GPU_NOT_READY;
}

static bool start(gpu_calls_t *out_calls, probe_report_t *report)
{
    if (!load(report))
        return false;
    *out_calls = (gpu_calls_t){
        .error_text = error_text,
        .memory_info = memory_info,
        .alloc = alloc,
        .free = acl.aclrtFree,
        .alloc_pinned = alloc_pinned,
        .free_pinned = acl.aclrtFreeHost,
        .zero = zero,
        .upload = upload,
        .download = download,
        .stream_create = stream_create,
        .stream_destroy = acl.aclrtDestroyStream,
        .stream_wait = acl.aclrtSynchronizeStream,
        .stream_follow = stream_follow,
        .event_create = event_create,
        .event_destroy = acl.aclrtDestroyEvent,
        .event_record = acl.aclrtRecordEvent,
        .event_query = event_query,
        .event_wait = acl.aclrtSynchronizeEvent,
        .event_elapsed = acl.aclrtEventElapsedTime,
    };
    return true;
}

/* This also gives the thread the device's default context. */
static int attach(int ordinal, gpu_properties_t *out_properties)
{
    attached = ordinal;
    snprintf(out_properties->arch, sizeof out_properties->arch, "%s", acl.soc);
    return acl.aclrtSetDevice(ordinal);
}

static void detach(void)
{
    acl.aclrtResetDevice(attached);
    acl.aclFinalize();
}

const gpu_vendor_t ascend_vendor = {
    .kind = "ascend",
    .title = "ACL",
    .start = start,
    .attach = attach,
    .detach = detach,
    .out_of_memory = ACL_OUT_OF_MEMORY,
};
