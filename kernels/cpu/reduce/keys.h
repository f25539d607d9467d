/* The loops of extremes.c, which includes this once for each width with KEY_BITS set. They are
 * written for each, as the compiler then fills a vector with keys as narrow as the elements. */
#define WIDTH(name) DEV_PASTE(name, KEY_BITS)
#define KEY         WIDTH(key)
#define UNSIGNED    WIDTH(bits)

static inline KEY WIDTH(key_of)(coding_t coding, KEY bits)
{
    if (KEY_BITS == 8)
        bits = (KEY)DEV_MIN((uint8_t)bits, (uint8_t)coding.largest);
    if (KEY_BITS == 8 || KEY_BITS == 64)
        return (KEY)(bits ^ (KEY)coding.flip);
    const KEY most = (KEY)(INT64_MAX >> (64 - KEY_BITS)), sign = (KEY)(bits >> (KEY_BITS - 1));
    const KEY ordered = (KEY)((bits ^ (sign & (KEY)coding.magnitude)) - (sign & (KEY)coding.zeros));
    const KEY key = (KEY)(ordered ^ (KEY)coding.flip);
    return (KEY)((KEY)(bits & most) > (KEY)coding.largest ? most : key);
}

/* The best element is always among those whose bits are the greatest or the least, as signed or as
 * unsigned integers. Finding those four takes fewer operations than making every key. */
static inline KEY WIDTH(best_key)(coding_t coding, const KEY *from, int count)
{
    KEY top = from[0], bottom = from[0];
    UNSIGNED high = (UNSIGNED)from[0], low = high;
    for (int i = 0; i < count; i++) {
        top = DEV_MAX(top, from[i]);
        bottom = DEV_MIN(bottom, from[i]);
        high = DEV_MAX(high, (UNSIGNED)from[i]);
        low = DEV_MIN(low, (UNSIGNED)from[i]);
    }
    const KEY candidates[] = {bottom, (KEY)high, (KEY)low};
    KEY best = WIDTH(key_of)(coding, top);
    for (int i = 0; i < (KEY_BITS == 64 ? 1 : 3); i++) {
        const KEY key = WIDTH(key_of)(coding, candidates[i]);
        best = DEV_MAX(best, key);
    }
    return best;
}

static void WIDTH(fold_along)(const dev_block_t *block, coding_t coding,
                              dev_totals_t *restrict totals)
{
    const bool locates = dev_reduction_is_position(block->function);
    /* A part that has a new best is searched for it, which is quicker if it is short. */
    const int64_t most = locates || block->in.step != sizeof(KEY) ? DEV_STRIP : 16 * DEV_STRIP;
    dev_buffer_t buffer;
    FOR_EACH_CHUNK (line, at, length, block, most) {
        const int count = (int)length;
        const KEY *from = dev_block_read(block, line, at, count, &buffer);
        const KEY best = WIDTH(best_key)(coding, from, count);
        int first = count;
        if (locates && best > totals->keys[line])
            for (int i = 0; i < count; i++) {
                const int place = i + (WIDTH(key_of)(coding, from[i]) != best) * count;
                first = DEV_MIN(first, place);
            }
        keep_better(totals, line, best, at + first);
    }
}

static void WIDTH(fold_across)(const dev_block_t *block, coding_t coding, dev_totals_t *totals)
{
    const int64_t lines = block->lines;
    alignas(64) KEY best[DEV_BLOCK_LINES], depths[DEV_BLOCK_LINES];
    dev_buffer_t buffer;
    for (int64_t at = block->first; at < block->end && dev_checkpoint(); at += DEV_ACROSS_DEPTH) {
        const KEY *from = dev_block_read(block, 0, at, lines, &buffer);
        for (int64_t i = 0; i < lines; i++) {
            best[i] = WIDTH(key_of)(coding, from[i]);
            depths[i] = 0;
        }
        const KEY count = (KEY)DEV_MIN(DEV_ACROSS_DEPTH, block->end - at);
        for (KEY depth = 1; depth < count; depth++) {
            from = dev_block_read(block, 0, at + depth, lines, &buffer);
            for (int64_t i = 0; i < lines; i++) {
                const KEY key = WIDTH(key_of)(coding, from[i]);
                const KEY raised = (KEY)(key > best[i] ? depth : 0);
                depths[i] = DEV_MAX(depths[i], raised);
                best[i] = DEV_MAX(best[i], key);
            }
        }
        for (int64_t i = 0; i < lines; i++)
            keep_better(totals, i, best[i], at + depths[i]);
    }
}

#undef WIDTH
#undef KEY
#undef UNSIGNED
#undef KEY_BITS
