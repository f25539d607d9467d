/* What the stand-in's own files share. */
#ifndef DEV_TESTS_STANDIN_DEVICE_H
#define DEV_TESTS_STANDIN_DEVICE_H

#include <sys/queue.h>

#include "tests/gpu/standin/standin.h"

/* ---- device.c ---- */

#define FAULT_SKIP (-1)

/* The injected code for that point, FAULT_SKIP, or 0. */
int fault_at(const char *point, const char *symbol);

/* The sticky error, or 0. It is a misuse if no device is selected. */
int device_state(void);
void device_break(int code);
const char *device_arch(void);

typedef enum { MEMORY, PINNED, STREAM, EVENT, MODULE, FUNCTION, BLAS, KINDS } kind_t;

/* Every handle points to a struct that starts with this. */
typedef struct object {
    LIST_ENTRY(object) link;
} object_t;

void *object_create(kind_t kind, size_t size); /* zeroed */
void *object_check(kind_t kind, void *handle);
void object_destroy(kind_t kind, void *handle);
void *object_next(kind_t kind, void *previous); /* from NULL, to NULL */

/* ---- memory.c ---- */

/* It is a misuse unless one allocation of that kind holds the whole range. */
void memory_check(kind_t kind, const void *address, size_t size);
void memory_expose(bool exposed);

/* ---- streams.c ---- */

/* Queues run(copy of `size` bytes of `work`), which returns a sticky code or 0. */
int stream_queue(void *handle, int (*run)(void *work), const void *work, size_t size);

#endif
