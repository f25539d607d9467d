#include "server/memory_budget.h"

uint64_t memory_budget_share(const memory_budget_t *budget, size_t slot, uint64_t total)
{
    uint64_t others = 0;
    for (size_t i = 0, count = budget->slot_count; i < count; i++)
        others += i == slot ? 0 : budget->used[i];
    return others < total ? total - others : 0;
}

/* Each worker stores its claim and then reads the others', so of two that race at least one sees
 * the other. */
bool memory_budget_claim(memory_budget_t *budget, size_t slot, uint64_t used, uint64_t total)
{
    uint64_t before = atomic_exchange(&budget->used[slot], used);
    if (used <= memory_budget_share(budget, slot, total))
        return true;
    budget->used[slot] = before;
    return false;
}

void memory_budget_release(memory_budget_t *budget, size_t slot, uint64_t used)
{
    atomic_store_explicit(&budget->used[slot], used, memory_order_release);
}
