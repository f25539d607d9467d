#include "proto/base/units.h"

#include <ctype.h>
#include <errno.h>
#include <inttypes.h>
#include <stdlib.h>
#include <string.h>
#include <strings.h>

#include "proto/base/clock.h"

static dev_status_t refuse(const char *name, const char *text, const char *wanted, dev_error_t *err)
{
    return dev_fail(err, DEV_ERR_INVALID, "%s is \"%s\", but must be %s", name,
                    dev_text_shown(text).text, wanted);
}

dev_status_t dev_parse_integer(const char *name, const char *text, int64_t least, int64_t most,
                               int64_t *out_value, dev_error_t *err)
{
    char *end;
    errno = 0;
    int64_t value = strtoll(text, &end, 10);
    if (end == text || *end || errno || value < least || value > most) {
        refuse(name, text, "a whole number", err);
        dev_error_append(err, " from %" PRId64 " to %" PRId64, least, most);
        return DEV_ERR_INVALID;
    }
    *out_value = value;
    return DEV_OK;
}

/* Reads digits with at most one point, in any locale, and the spaces after them. Returns what
 * follows, or NULL if there was no digit. */
static const char *scan_decimal(const char *text, double *out_value)
{
    double value = 0, divisor = 1;
    bool point = false, digits = false;
    for (; isdigit((unsigned char)*text) || (*text == '.' && !point); text++) {
        if (*text == '.') {
            point = true;
            continue;
        }
        value = value * 10 + (*text - '0');
        divisor *= point ? 10 : 1;
        digits = true;
    }
    *out_value = value / divisor;
    return digits ? text + strspn(text, " ") : NULL;
}

dev_status_t dev_parse_size(const char *name, const char *text, uint64_t *out_bytes,
                            dev_error_t *err)
{
    static const char prefixes[] = "kmgt";
    double value;
    const char *rest = scan_decimal(text, &value);
    const char *prefix = rest && *rest ? strchr(prefixes, tolower((unsigned char)*rest)) : NULL;
    if (prefix) {
        value *= (double)(UINT64_C(1024) << 10 * (prefix - prefixes));
        rest += tolower((unsigned char)rest[1]) == 'i' ? 2 : 1;
    }
    if (!rest || (*rest && strcasecmp(rest, "b") != 0) || !(value <= 0x1p50) ||
        (!prefix && value != (double)(uint64_t)value))
        return refuse(name, text, "a size such as 4096, 256M or 2GiB, up to 1024T", err);
    *out_bytes = (uint64_t)value;
    return DEV_OK;
}

dev_status_t dev_parse_seconds(const char *name, const char *text, int64_t *out_ns,
                               dev_error_t *err)
{
    double value;
    const char *rest = scan_decimal(text, &value);
    if (!rest || (*rest && strcmp(rest, "s") != 0) || !(value >= 0.001 && value <= 30 * 86400))
        return refuse(name, text, "a number of seconds from 0.001 to 2592000", err);
    *out_ns = (int64_t)(value * (double)DEV_S + 0.5);
    return DEV_OK;
}

dev_text_t dev_size_text(uint64_t bytes)
{
    static const char *const units[] = {"B", "KiB", "MiB", "GiB", "TiB", "PiB", "EiB"};
    size_t unit = 0;
    while (unit + 1 < DEV_COUNT(units) && bytes >> 10 * (unit + 1))
        unit++;
    uint64_t one = UINT64_C(1) << 10 * unit;
    return dev_text_format("%.*f %s", bytes % one ? 1 : 0, (double)bytes / (double)one,
                           units[unit]);
}
