#include "checkpoint.h"

#include <inttypes.h>
#include <math.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

typedef struct checkpoint_entry {
    const dev_entry_info_t *info;
    bool claimed;
} entry_t;

static int by_name(const void *a, const void *b)
{
    return strcmp(((const entry_t *)a)->info->name, ((const entry_t *)b)->info->name);
}

void checkpoint_open(checkpoint_t *c)
{
    if (!c->state)
        return;
    const dev_contents_t *contents = dev_state_contents(c->state);
    if (!(c->entries = scope_calloc(c->scope, (int64_t)contents->entry_count, sizeof(entry_t))))
        return;
    for (; c->count < contents->entry_count; c->count++)
        c->entries[c->count].info = contents->entries[c->count];
    qsort(c->entries, c->count, sizeof *c->entries, by_name);
    for (size_t i = c->count; i-- > 0 && !c->quantized;)
        if (is_quantized(entry_dtype(c->entries[i].info)))
            c->quantized = entry_dtype(c->entries[i].info);
}

void checkpoint_close(checkpoint_t *c)
{
    free(c->entries);
}

static entry_t *find(const checkpoint_t *c, const char *name)
{
    entry_t key = {.info = &(dev_entry_info_t){.name = name}};
    return c->entries ? bsearch(&key, c->entries, c->count, sizeof key, by_name) : NULL;
}

const dev_entry_info_t *checkpoint_find(const checkpoint_t *c, const char *name)
{
    const entry_t *entry = find(c, name);
    return entry ? entry->info : NULL;
}

static const char *shape_text(uint32_t rank, const int64_t *shape, char text[static 128])
{
    int size = sprintf(text, "[");
    for (uint32_t i = 0; i < MIN(rank, 5); i++)
        size += sprintf(text + size, "%s%" PRId64, i ? ", " : "", shape[i]);
    sprintf(text + size, "]");
    return text;
}

void checkpoint_claim(checkpoint_t *c, const char *name, dev_layout_t wanted)
{
    scope_t *s = c->scope;
    char has[128], needs[128];
    entry_t *entry = find(c, name);
    if (!entry) {
        FAIL(s, DEV_ERR_NOT_FOUND, "the checkpoint lacks %s, which its config calls for", name);
        return;
    }
    const dev_entry_info_t *info = entry->info;
    if (!is_float(entry_dtype(info)) &&
        !(is_quantized(entry_dtype(info)) && is_quantized(wanted.dtype)))
        FAIL(s, DEV_ERR_UNSUPPORTED, "%s is %s, but must be f32, f16 or bf16%s", name, info->dtype,
             wanted.rank > 1 ? ", or come with its scales" : "");
    if (info->rank != wanted.rank ||
        memcmp(info->shape, wanted.shape, wanted.rank * sizeof *wanted.shape) != 0)
        FAIL(s, DEV_ERR_SHAPE, "%s is %s, but its config calls for %s", name,
             shape_text(info->rank, info->shape, has),
             shape_text(wanted.rank, wanted.shape, needs));
    entry->claimed = true;
}

/* What a quantised layer keeps for its maker's kernels, or one of attention's scales. */
static bool is_left_by_quantizing(const checkpoint_t *c, const char *name)
{
    const char *last = strrchr(name, '.');
    char weight[256];
    if (!last || !c->quantized)
        return false;
    snprintf(weight, sizeof weight, "%.*s.weight", (int)(last - name), name);
    if (is_quantized(entry_dtype(checkpoint_find(c, weight))))
        return strcmp(last, ".weight") != 0;
    return strstr(name, ".self_attn.") && !strstr(name, "_proj.") &&
           (strstr(last, "scale") || strstr(last, "zero_point") || strstr(last, "offset"));
}

void checkpoint_check_rest(const checkpoint_t *c)
{
    for (size_t i = 0; i < c->count; i++)
        if (!c->entries[i].claimed && !strstr(c->entries[i].info->name, "rotary_emb.inv_freq") &&
            !is_left_by_quantizing(c, c->entries[i].info->name))
            FAIL(c->scope, DEV_ERR_MISMATCH,
                 "the checkpoint has %s, for which its config has no place",
                 c->entries[i].info->name);
}

float checkpoint_number(const checkpoint_t *c, const char *name)
{
    const dev_entry_info_t *entry = checkpoint_find(c, name);
    float value = NAN;
    if (entry && entry_dtype(entry) == DEV_F32 && entry->bytes == sizeof value)
        CALL(c->scope, dev_state_read(c->state, name, 0, &value, sizeof value));
    if (entry && !isfinite(value))
        FAIL(c->scope, DEV_ERR_FORMAT, "%s must be one finite f32", name);
    return value;
}

bool checkpoint_same_end(const checkpoint_t *c, const dev_entry_info_t *a,
                         const dev_entry_info_t *b, size_t size)
{
    enum { PIECE = 1 << 20 };
    char *pieces = scope_calloc(c->scope, 2, MIN(size, PIECE) + 1);
    bool same = pieces && size <= MIN(a->bytes, b->bytes);
    for (size_t left = size, count; same && left; left -= count) {
        count = MIN(left, PIECE);
        CALL(c->scope, dev_state_read(c->state, a->name, a->bytes - left, pieces, count));
        CALL(c->scope, dev_state_read(c->state, b->name, b->bytes - left, pieces + count, count));
        same = !c->scope->status && memcmp(pieces, pieces + count, count) == 0;
    }
    free(pieces);
    return same;
}
