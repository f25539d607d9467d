/* Each allocation is a mapping of its own, which ends against a guard page. */
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <unistd.h>

#include "proto/base/units.h"
#include "tests/gpu/standin/device.h"

#define ALIGNMENT 256
#define POISON    0xFF /* NaN in every float type */

typedef struct {
    object_t object;
    char *mapping, *start;
    size_t mapped, size; /* the first leaves out the guard */
} allocation_t;

typedef struct {
    void *to;
    const void *from; /* NULL: `byte` over and over */
    size_t size;
    kind_t to_kind;
    int byte;
} copy_t;

static size_t used;

static size_t page_size(void)
{
    return (size_t)sysconf(_SC_PAGESIZE);
}

static int allocate(kind_t kind, void **out_address, size_t size)
{
    size_t mapped = size + -size % page_size();
    char *mapping = mmap(NULL, mapped + page_size(), PROT_READ | PROT_WRITE,
                         MAP_PRIVATE | MAP_ANONYMOUS, -1, 0);
    if (mapping == MAP_FAILED)
        return GPU_OUT_OF_MEMORY;
    madvise(mapping, mapped, MADV_HUGEPAGE); /* far fewer pages to protect, over and over */
    memset(mapping, POISON, mapped);
    size_t open = kind == PINNED ? mapped : 0;
    mprotect(mapping + open, mapped + page_size() - open, PROT_NONE);
    allocation_t *made = object_create(kind, sizeof *made);
    *made = (allocation_t){made->object, mapping, mapping + (mapped - size) / ALIGNMENT * ALIGNMENT,
                           mapped, size};
    *out_address = made->start;
    return 0;
}

static allocation_t *holder_of(kind_t kind, const void *address, size_t size)
{
    for (allocation_t *each = NULL; (each = object_next(kind, each));) {
        size_t offset = (uintptr_t)address - (uintptr_t)each->start;
        if (offset < each->size && size <= each->size - offset)
            return each;
    }
    standin_misuse("%zu bytes at %p are not within one allocation of %s memory", size, address,
                   kind == PINNED ? "pinned" : "device");
}

static int release(kind_t kind, void *address)
{
    allocation_t *allocation = holder_of(kind, address, 1);
    if (address != allocation->start)
        standin_misuse("a free of %p, which is inside an allocation", address);
    used -= kind == MEMORY ? allocation->size : 0;
    munmap(allocation->mapping, allocation->mapped + page_size());
    object_destroy(kind, allocation);
    return device_state();
}

void memory_check(kind_t kind, const void *address, size_t size)
{
    holder_of(kind, address, size);
}

void memory_expose(bool exposed)
{
    for (allocation_t *each = NULL; (each = object_next(MEMORY, each));)
        mprotect(each->mapping, each->mapped, exposed ? PROT_READ | PROT_WRITE : PROT_NONE);
}

int standin_memory_info(size_t *out_free, size_t *out_total)
{
    const char *given = getenv("STANDIN_MEMORY");
    uint64_t total;
    dev_error_t err;
    if (dev_parse_size("STANDIN_MEMORY", given ? given : "2G", &total, &err) != DEV_OK)
        standin_misuse("%s", err.message);
    *out_total = total;
    *out_free = total - used;
    return device_state();
}

int standin_alloc(void **out_address, size_t size)
{
    size_t available, total;
    int code = standin_memory_info(&available, &total);
    if (code || (code = fault_at("alloc", "")))
        return code;
    code = size > available ? GPU_OUT_OF_MEMORY : allocate(MEMORY, out_address, size);
    used += code ? 0 : size;
    return code;
}

int standin_free(void *address)
{
    return release(MEMORY, address);
}

int standin_alloc_pinned(void **out_host, size_t size, unsigned flags)
{
    return flags            ? STANDIN_BAD_VALUE
           : device_state() ? device_state()
                            : allocate(PINNED, out_host, size);
}

int standin_free_pinned(void *host)
{
    return release(PINNED, host);
}

/* ---- Copies ---- */

/* Pageable memory is a misuse: a real copy from it would work, but would overlap nothing. */
static void check_copy(const copy_t *copy)
{
    memory_check(copy->to_kind, copy->to, copy->size);
    if (copy->from)
        memory_check(copy->to_kind == MEMORY ? PINNED : MEMORY, copy->from, copy->size);
}

static int run_copy(void *work)
{
    const copy_t *copy = work;
    check_copy(copy); /* again, in case it was freed meanwhile */
    if (copy->from)
        memcpy(copy->to, copy->from, copy->size);
    else
        memset(copy->to, copy->byte, copy->size);
    return 0;
}

static int queue_copy(const char *point, copy_t copy, void *stream)
{
    check_copy(&copy);
    int code = fault_at(point, "");
    return code ? DEV_MAX(code, 0) : stream_queue(stream, run_copy, &copy, sizeof copy);
}

int standin_set(void *address, int byte, size_t size, void *stream)
{
    return queue_copy("set", (copy_t){address, NULL, size, MEMORY, byte}, stream);
}

int standin_upload(void *address, const void *pinned, size_t size, void *stream)
{
    return queue_copy("upload", (copy_t){address, pinned, size, MEMORY, 0}, stream);
}

int standin_download(void *pinned, const void *address, size_t size, void *stream)
{
    return queue_copy("download", (copy_t){pinned, address, size, PINNED, 0}, stream);
}
