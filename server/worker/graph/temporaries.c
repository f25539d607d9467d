#include "server/worker/graph/temporaries.h"

#include <stdlib.h>

/* A graph's use of one storage, by the ops from `first` to `last`. */
typedef struct lifetime {
    graph_t *graph;
    storage_t *storage; /* borrowed from those ops */
    size_t first, last;
    size_t uses;                  /* operands, each of which holds a reference */
    size_t written;               /* how many bytes from the start the ops so far have written */
    struct lifetime *next;        /* in the graph */
    struct lifetime *next_shared; /* of the first in each storage that temporaries share */
    struct lifetime *sharers;     /* of that one: all in the storage, the latest first */
    struct lifetime *earlier;     /* among those */
} lifetime_t;

static size_t end_of(dev_span_t span)
{
    return span.size ? span.offset + span.size : 0;
}

/* A storage that a run may find with the last run's bytes, or the host's, is no candidate. */
static void note_read(const graph_t *graph, storage_t *storage, const dev_view_t *view)
{
    const lifetime_t *life = storage->lifetime;
    size_t end = DEV_MAX(end_of(view->spans[DEV_SPAN_DATA]), end_of(view->spans[DEV_SPAN_SCALES]));
    if (life && life->graph == graph && end > life->written)
        storage->lifetime = NULL;
}

/* No view reaches the padding between a whole tensor's elements and its scales. */
static void note_write(lifetime_t *life, const dev_view_t *view)
{
    dev_span_t data = view->spans[DEV_SPAN_DATA];
    if (view->operand.strided || data.offset > life->written)
        return;
    bool whole = data.size && data.offset == 0 &&
                 end_of(view->spans[DEV_SPAN_SCALES]) == life->storage->size;
    life->written = whole ? life->storage->size : DEV_MAX(life->written, end_of(data));
}

static dev_status_t add_lifetime(graph_t *graph, storage_t *storage, size_t at, dev_error_t *err)
{
    DEV_TRY(graph_charge(graph, sizeof(lifetime_t), err));
    lifetime_t *life = malloc(sizeof *life);
    if (!life)
        return dev_out_of_memory(err);
    *life = (lifetime_t){graph, storage, at, .next = graph->lifetimes};
    graph->lifetimes = storage->lifetime = life;
    return DEV_OK;
}

/* Only the uses from a lifetime's start are counted. So a storage that the graph used before, or
 * that another graph uses, never seems to have lost all its other references. */
dev_status_t temporaries_note_op(graph_t *graph, dev_error_t *err)
{
    size_t at = graph->outline.op_count - 1;
    const dev_outline_op_t *op = &graph->outline.ops[at];
    storage_t *const *storages = graph->ops[at].storages;
    for (unsigned i = 0; i < op->def->operand_count; i++)
        if (storages[i] && !storages[i]->lifetime && storages[i]->size &&
            op->def->operands[i].role == DEV_ROLE_WRITTEN)
            DEV_TRY(add_lifetime(graph, storages[i], at, err));
    for (unsigned i = 0; i < op->def->operand_count; i++)
        if (storages[i] && op->def->operands[i].role != DEV_ROLE_WRITTEN)
            note_read(graph, storages[i], &op->operands[i].view);
    for (unsigned i = 0; i < op->def->operand_count; i++) {
        lifetime_t *life = storages[i] ? storages[i]->lifetime : NULL;
        if (!life || life->graph != graph)
            continue;
        life->last = at;
        life->uses++;
        if (op->def->operands[i].role == DEV_ROLE_WRITTEN)
            note_write(life, &op->operands[i].view);
    }
    return DEV_OK;
}

/* Where a lifetime goes among a storage's, or NULL if it overlaps one of them. */
static lifetime_t **find_gap(lifetime_t *shared, const lifetime_t *life, size_t *passed)
{
    lifetime_t **gap = &shared->sharers;
    for (; *gap && (*gap)->first > life->last; gap = &(*gap)->earlier)
        ++*passed;
    return !*gap || (*gap)->last < life->first ? gap : NULL;
}

/* The smallest that is large enough is best, and failing that the largest. */
static bool is_better(const storage_t *one, const storage_t *other, size_t size)
{
    return other->size < size ? one->size > other->size
                              : one->size >= size && one->size < other->size;
}

static lifetime_t *choose_shared(const lifetime_t *life, size_t *passed)
{
    const storage_t *own = life->storage;
    lifetime_t *best = NULL;
    for (lifetime_t *each = life->graph->shared; each; each = each->next_shared, ++*passed) {
        const storage_t *storage = each->storage;
        bool can_grow = !storage->jobs && !own->jobs && storage->account == own->account;
        if ((storage->size >= own->size || can_grow) &&
            (!best || is_better(storage, best->storage, own->size)) && find_gap(each, life, passed))
            best = each;
    }
    return best;
}

static void move_ops(lifetime_t *life, storage_t *to)
{
    graph_t *graph = life->graph;
    for (size_t at = life->first; at <= life->last; at++)
        for (unsigned i = 0; i < graph->outline.ops[at].def->operand_count; i++) {
            storage_t **storage = &graph->ops[at].storages[i];
            if (*storage != life->storage)
                continue;
            storage_release(storage);
            *storage = storage_retain(to);
            graph->outline.ops[at].operands[i].view.storage = (uintptr_t)to;
        }
    life->storage = to;
}

/* Marks need no care: the first write of each temporary sets or clears those of its bytes. */
size_t temporaries_note_free(storage_t *storage)
{
    lifetime_t *life = storage->lifetime;
    if (!life || storage->references != life->uses + storage->jobs + 1)
        return 0;
    storage->lifetime = NULL;
    size_t passed = life->last - life->first;
    lifetime_t *shared = choose_shared(life, &passed);
    if (!shared) {
        life->sharers = life;
        life->next_shared = life->graph->shared;
        life->graph->shared = life;
        return passed;
    }
    lifetime_t **gap = find_gap(shared, life, &passed);
    life->earlier = *gap;
    *gap = life;
    if (shared->storage->size < storage->size)
        storage_swap(shared->storage, storage);
    move_ops(life, shared->storage);
    return passed;
}

void temporaries_destroy(graph_t *graph)
{
    for (lifetime_t *life; (life = graph->lifetimes);) {
        graph->lifetimes = life->next;
        if (life->storage->lifetime == life)
            life->storage->lifetime = NULL;
        free(life);
    }
}
