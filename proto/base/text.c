/* UTF-8: checking it, and making someone else's text safe to show. */
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "proto/base/error.h"

/* The length of the UTF-8 character at `text`, within `most` bytes, or 0 if the bytes there are not
 * one. */
static size_t decode(const char *text, size_t most, uint32_t *out_code)
{
    static const uint32_t least[] = {0, 0, 0x80, 0x800, 0x10000};
    const unsigned char *at = (const unsigned char *)text;
    *out_code = at[0];
    if (at[0] < 0x80)
        return 1;
    size_t length = at[0] >= 0xF8   ? 0
                    : at[0] >= 0xF0 ? 4
                    : at[0] >= 0xE0 ? 3
                    : at[0] >= 0xC0 ? 2
                                    : 0;
    uint32_t code = at[0] & (0x7FU >> length);
    for (size_t i = 1; i < length; i++) {
        if (i == most || (at[i] & 0xC0) != 0x80)
            return 0;
        code = code << 6 | (at[i] & 0x3FU);
    }
    *out_code = code;
    bool surrogate = code >= 0xD800 && code <= 0xDFFF;
    return code >= least[length] && code <= 0x10FFFF && !surrogate ? length : 0;
}

dev_status_t dev_text_read_utf8(const char **text, size_t *size, dev_error_t *err)
{
    for (size_t at = 0, line = 1, length; at < *size; at += length) {
        uint32_t code;
        length = decode(*text + at, *size - at, &code);
        if (length == 0 || code == 0)
            return dev_fail(err, DEV_ERR_FORMAT,
                            "line %zu is not valid UTF-8 text: if the file is in UTF-16 or another "
                            "encoding, save it as UTF-8",
                            line);
        line += code == '\n';
    }
    size_t mark = strlen(DEV_BYTE_ORDER_MARK);
    if (*size >= mark && memcmp(*text, DEV_BYTE_ORDER_MARK, mark) == 0) {
        *text += mark;
        *size -= mark;
    }
    return DEV_OK;
}

/* C0, DEL and C1. */
static bool is_control(uint32_t code)
{
    return code < ' ' || (code >= 0x7F && code < 0xA0);
}

/* Those, Unicode's Bidi_Control characters, and the line and paragraph separators. The joiners
 * U+200C and U+200D are printable: Persian words and emoji need them. */
static bool is_unprintable(uint32_t code)
{
    return is_control(code) || code == 0x061C || code == 0x200E || code == 0x200F ||
           (code >= 0x2028 && code <= 0x202E) || (code >= 0x2066 && code <= 0x2069);
}

static void replace(char *text, bool (*is_unwanted)(uint32_t code))
{
    while (*text) {
        uint32_t code;
        size_t length = decode(text, SIZE_MAX, &code);
        if (length == 0 || is_unwanted(code))
            *text++ = '?';
        else
            text += length;
    }
}

void dev_text_sanitize(char *text)
{
    replace(text, is_unprintable);
}

void dev_text_copy_name(char *out_text, size_t capacity, const char *text, size_t size)
{
    size = DEV_MIN(size, capacity - 1);
    for (size_t i = 0; i < size; i++)
        out_text[i] = (char)(text[i] ? text[i] : '?');
    out_text[size] = '\0';
    replace(out_text, is_control);
}

void dev_text_copy(char *out_text, size_t capacity, const char *text, size_t size)
{
    dev_text_copy_name(out_text, capacity, text, size);
    dev_text_sanitize(out_text);
}

dev_text_t dev_text_printable(const char *text, size_t size)
{
    dev_text_t out;
    dev_text_copy(out.text, sizeof out.text, text, size);
    return out;
}

dev_text_t dev_text_shown(const char *text)
{
    return dev_text_printable(text, strlen(text));
}

dev_text_t dev_text_format(const char *format, ...)
{
    dev_text_t out;
    va_list args;
    va_start(args, format);
    vsnprintf(out.text, sizeof out.text, format, args);
    va_end(args);
    return out;
}

char *dev_text_escape_json(const char *json)
{
    char *escaped = malloc(strlen(json) * strlen("\\u007F") + 1), *end = escaped;
    if (!escaped)
        return NULL;
    while (*json) {
        uint32_t code;
        size_t length = decode(json, SIZE_MAX, &code);
        if (length == 0)
            *end++ = '?';
        else if (code != '\n' && is_unprintable(code))
            end += sprintf(end, "\\u%04X", (unsigned)code);
        else
            end = mempcpy(end, json, length);
        json += DEV_MAX(length, 1);
    }
    *end = '\0';
    return escaped;
}
