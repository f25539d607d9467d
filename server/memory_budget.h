/* What each of a daemon's CPU devices uses of the host's memory, in a page that the front and the
 * workers share. A worker writes only its own slot and takes no lock, so one that dies or stops at
 * any point holds up no other. The front clears its slot once it has ended. */
#ifndef DEV_SERVER_MEMORY_BUDGET_H
#define DEV_SERVER_MEMORY_BUDGET_H

#include <stdatomic.h>
#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#define MEMORY_BUDGET_SLOTS 32

typedef struct {
    _Atomic size_t slot_count; /* raised by the front before it starts a slot's worker */
    _Atomic uint64_t used[MEMORY_BUDGET_SLOTS];
} memory_budget_t;

/* What the other slots leave of `total`, for that one's use. */
uint64_t memory_budget_share(const memory_budget_t *budget, size_t slot, uint64_t total);

/* Raises a slot's use to `used`, unless all together would then pass `total`. Two that race for the
 * last room may both fail, so look at the share and try again. */
bool memory_budget_claim(memory_budget_t *budget, size_t slot, uint64_t used, uint64_t total);

/* Lowers it. */
void memory_budget_release(memory_budget_t *budget, size_t slot, uint64_t used);

#endif
