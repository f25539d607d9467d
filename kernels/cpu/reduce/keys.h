/* The loops of extremes.c, which includes this once for each width with KEY_BITS set. They are
 * written for each, as the compiler then fills a vector with keys as narrow as the elements. */
#define WIDTH(name) DEV_PASTE(name, KEY_BITS)
#define KEY         WIDTH(key)

static inline KEY WIDTH(key_of)(coding_t coding, KEY bits)
{
    const KEY most = (KEY)(INT64_MAX >> (64 - KEY_BITS)), sign = (KEY)(bits >> (KEY_BITS - 1));
    if (KEY_BITS == 8)
        bits = (KEY)DEV_MIN((uint8_t)bits, (uint8_t)coding.largest);
    if (KEY_BITS == 8 || KEY_BITS == 64)
        return (KEY)(bits ^ (KEY)coding.flip);
    const KEY ordered = (KEY)((bits ^ (sign & (KEY)coding.magnitude)) - (sign & (KEY)coding.zeros));
    const KEY key = (KEY)(ordered ^ (KEY)coding.flip);
    return (KEY)(bits & most) > (KEY)coding.largest ? most : key;
}

static void WIDTH(fold_along)(const dev_block_t *block, coding_t coding, dev_totals_t *totals)
{
    const int64_t most = sizeof(dev_buffer_t) / sizeof(KEY);
    const bool locates = dev_reduction_is_position(block->function);
    dev_buffer_t buffer;
    for (int64_t line = 0; line < block->lines; line++)
        for (int64_t at = block->first; at < block->end && dev_checkpoint(); at += most) {
            const int count = (int)DEV_MIN(most, block->end - at);
            const KEY *from = dev_block_read(block, line, at, count, &buffer);
            KEY best = WIDTH(key_of)(coding, from[0]);
            for (int i = 0; i < count; i++) {
                const KEY key = WIDTH(key_of)(coding, from[i]);
                best = DEV_MAX(best, key);
            }
            if (best <= totals->keys[line])
                continue;
            int first = count;
            for (int i = 0; i < (locates ? count : 0); i++) {
                const int place = WIDTH(key_of)(coding, from[i]) == best ? i : count;
                first = DEV_MIN(first, place);
            }
            totals->keys[line] = best;
            totals->positions[line] = at + first;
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
        for (KEY depth = 1; depth < DEV_MIN(DEV_ACROSS_DEPTH, block->end - at); depth++) {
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
#undef KEY_BITS
