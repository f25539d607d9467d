/* A storage is one allocation on the device. Handles and jobs each hold a reference, so freeing a
 * tensor that a view or a running op uses is safe. */
#ifndef DEV_SERVER_WORKER_MEMORY_STORAGE_H
#define DEV_SERVER_WORKER_MEMORY_STORAGE_H

#include "proto/wire/view.h"
#include "server/worker/memory/account.h"
#include "server/worker/memory/fault.h"

typedef struct {
    account_t *account; /* a reference, so a storage may outlive its session */
    char *address;      /* NULL if `size` is 0 */
    size_t size;
    size_t references;
    size_t jobs, writers; /* in flight. With no writer, the bytes and the marks are settled */
    marks_t marks;
    struct lifetime *lifetime; /* in the graph whose temporary it may become, or NULL */
    size_t written_page;       /* the huge page that the host wrote last */
} storage_t;

dev_status_t storage_create(account_t *account, size_t size, storage_t **out_storage,
                            dev_error_t *err);

static inline storage_t *storage_retain(storage_t *storage)
{
    storage->references++;
    return storage;
}

/* Only for storage_release(). */
void storage_destroy(storage_t *storage);

/* Sets *storage to NULL. Accepts a NULL *storage. */
static inline void storage_release(storage_t **storage)
{
    if (*storage && --(*storage)->references == 0)
        storage_destroy(*storage);
    *storage = NULL;
}

/* Moves the charge to another account of the device, whatever that one's limits. */
void storage_give(storage_t *storage, account_t *account);

/* Exchanges the bytes of two storages that no job uses. They have one size or one account. */
void storage_swap(storage_t *a, storage_t *b);

/* Marks a tensor's bytes with `fault`, or clears them if it is NULL and they were all written. */
void storage_mark(storage_t *storage, const dev_operand_t *operand,
                  const dev_span_t spans[DEV_SPAN_COUNT], fault_t *fault);

/* The earliest fault on a tensor's bytes, or NULL. */
fault_t *storage_fault(const storage_t *storage, const dev_operand_t *operand,
                       const dev_span_t spans[DEV_SPAN_COUNT]);

/* What a handle names. One whose making failed has no storage, and its fault for ever. */
typedef struct {
    storage_t *storage;
    fault_t *fault;
    dev_view_t view;
} tensor_t;

#endif
