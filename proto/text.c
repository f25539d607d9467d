/* Makes someone else's text safe to show. */
#include "proto/error.h"

/* The length of the printable UTF-8 character at `at`, or 0. */
static size_t printable_length(const unsigned char *at)
{
    static const uint32_t least[] = {0, 0, 0xA0, 0x800, 0x10000};
    if (at[0] < 0x80)
        return at[0] >= ' ' && at[0] != 0x7F;
    size_t length = at[0] >= 0xF8   ? 0
                    : at[0] >= 0xF0 ? 4
                    : at[0] >= 0xE0 ? 3
                    : at[0] >= 0xC0 ? 2
                                    : 0;
    uint32_t code = at[0] & (0x7FU >> length);
    for (size_t i = 1; i < length; i++) {
        if ((at[i] & 0xC0) != 0x80)
            return 0;
        code = code << 6 | (at[i] & 0x3FU);
    }
    bool surrogate = code >= 0xD800 && code <= 0xDFFF;
    return code >= least[length] && code <= 0x10FFFF && !surrogate ? length : 0;
}

void dev_text_sanitize(char *text)
{
    while (*text) {
        size_t length = printable_length((const unsigned char *)text);
        if (length == 0)
            *text++ = '?';
        text += length;
    }
}

void dev_text_copy(char *out_text, size_t capacity, const char *text, size_t size)
{
    size = DEV_MIN(size, capacity - 1);
    for (size_t i = 0; i < size; i++)
        out_text[i] = (char)(text[i] ? text[i] : '?');
    out_text[size] = '\0';
    dev_text_sanitize(out_text);
}

dev_text_t dev_text_printable(const char *text, size_t size)
{
    dev_text_t out;
    dev_text_copy(out.text, sizeof out.text, text, size);
    return out;
}
