/* Two invented kinds of accelerator, acme and zeta. They are found as real ones are, with the
 * stand-in runtime's help, and then compute on the CPU. With $ACME_WRONG set, acme's downloads have
 * one wrong bit. */
#include <stdlib.h>

#include "server/backends/common/vendor.h"
#include "server/backends/cpu/cpu_backend.h"

#define LIST(...) ((const char *const[]){__VA_ARGS__, NULL})

typedef struct {
    int (*standInDeviceCount)(const char *variable);
    int (*standInExtra)(void);
} api_t;

static const vendor_symbol_t symbols[] = {
    {"standInDeviceCount", offsetof(api_t, standInDeviceCount), VENDOR_REQUIRED},
    {"standInExtra", offsetof(api_t, standInExtra), VENDOR_OPTIONAL},
};

static void probe(const probe_driver_t *driver, const char *name, const char *count_variable,
                  probe_report_t *report)
{
    const vendor_library_t runtime = {
        .title = "the runtime",
        .variable = "STAND_IN_LIBRARY",
        .folders = LIST("$STAND_IN_HOME/lib", VENDOR_SYSTEM),
        .names = LIST(name),
        .remedy = "install the toolkit",
    };
    const vendor_library_t blas = {
        .folders = LIST(VENDOR_BESIDE), .names = LIST("libblas_of_its_own.so"), .optional = true};
    vendor_t vendor = {.count = 0};
    api_t api;
    probe_check_driver(report, driver);
    if (!vendor_load(&vendor, &runtime, report) ||
        !vendor_resolve(&vendor, symbols, DEV_COUNT(symbols), &api, report))
        return;
    vendor_load(&vendor, &blas, report);
    report->device_count = api.standInDeviceCount(count_variable);
    if (report->device_count == 0)
        probe_no_device(report, driver, "the runtime counts 0 devices");
}

static void acme_probe(probe_report_t *report)
{
    const probe_driver_t driver = {
        .cards = "acme[0-9]*", .files = LIST("acmectl"), .visibility = LIST("ACME_VISIBLE")};
    probe(&driver, "libacme.so", "ACME_DEVICES", report);
}

static void zeta_probe(probe_report_t *report)
{
    probe(&(probe_driver_t){.cards = "zeta"}, "libzeta.so", "ZETA_DEVICES", report);
}

static dev_status_t download_wrongly(backend_device_t *device, void *host, const void *address,
                                     size_t size, dev_error_t *err)
{
    DEV_TRY(cpu_backend.download(device, host, address, size, err));
    ((unsigned char *)host)[size - 1] ^= 0x40;
    return DEV_OK;
}

static backend_t acme, zeta;

__attribute__((constructor)) static void invent(void)
{
    acme = zeta = cpu_backend;
    acme.kind = "acme";
    acme.probe = acme_probe;
    zeta.kind = "zeta";
    zeta.probe = zeta_probe;
    if (getenv("ACME_WRONG"))
        acme.download = download_wrongly;
}

const backend_t *const backend_list[] = {&cpu_backend, &acme, &zeta, NULL};
