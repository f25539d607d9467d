#include "client/devctl/cli/output/text.h"

#include <ctype.h>
#include <math.h>
#include <string.h>

#define MAX_WORD 64 /* longer words get no guess */

dev_text_t ctl_text_quoted(const char *word)
{
    return ctl_text("\"%.180s\"", dev_text_shown(word).text);
}

dev_text_t ctl_text_count(uint64_t count, const char *noun)
{
    return ctl_text("%llu %s%s", (unsigned long long)count, noun, count == 1 ? "" : "s");
}

dev_text_t ctl_text_list(const char *const *words, size_t count)
{
    dev_text_t out = {""};
    for (size_t i = 0; i < count; i++)
        out = ctl_text("%s%s%s", out.text, i == 0 ? "" : i + 1 < count ? ", " : " or ", words[i]);
    return out;
}

dev_text_t ctl_text_figure(double value)
{
    if (!(value > 0))
        return ctl_text("0");
    if (value < 999.5)
        return ctl_text("%.*f", DEV_MIN(2 - (int)floor(log10(value * 1.0005)), 6), value);
    dev_text_t digits = ctl_text("%.0f", DEV_MIN(value, 1e30)), out = {""};
    char *to = out.text;
    for (const char *from = digits.text; *from; from++) {
        if (to > out.text && strlen(from) % 3 == 0)
            *to++ = ',';
        *to++ = *from;
    }
    return out;
}

dev_text_t ctl_text_duration(double us)
{
    if (us < 999.5)
        return ctl_text("%s us", ctl_text_figure(us).text);
    if (us < 999.5e3)
        return ctl_text("%s ms", ctl_text_figure(us / 1e3).text);
    return ctl_text("%s s", ctl_text_figure(us / 1e6).text);
}

static bool alike(char a, char b)
{
    return tolower((unsigned char)a) == tolower((unsigned char)b);
}

/* The fewest insertions, deletions, replacements and swaps of neighbours that turn a into b. */
static size_t edit_distance(const char *a, size_t a_size, const char *b, size_t b_size)
{
    size_t cost[MAX_WORD + 1][MAX_WORD + 1];
    for (size_t i = 0; i <= a_size; i++) {
        for (size_t j = 0; j <= b_size; j++) {
            size_t best = i + j;
            if (i > 0 && j > 0) {
                best = DEV_MIN(cost[i - 1][j], cost[i][j - 1]) + 1;
                best = DEV_MIN(best, cost[i - 1][j - 1] + !alike(a[i - 1], b[j - 1]));
            }
            if (i > 1 && j > 1 && alike(a[i - 1], b[j - 2]) && alike(a[i - 2], b[j - 1]))
                best = DEV_MIN(best, cost[i - 2][j - 2] + 1);
            cost[i][j] = best;
        }
    }
    return cost[a_size][b_size];
}

void ctl_guess_offer(ctl_guess_t *guess, const char *candidate)
{
    const char *typed = guess->typed + strspn(guess->typed, "-");
    const char *word = candidate + strspn(candidate, "-");
    size_t typed_size = strlen(typed), word_size = strlen(word);
    if (typed_size > MAX_WORD || word_size > MAX_WORD)
        return;
    size_t distance = edit_distance(typed, typed_size, word, word_size);
    bool close = distance <= DEV_MIN((DEV_MAX(typed_size, word_size) + 1) / 4, 3);
    bool part = DEV_MIN(typed_size, word_size) >= 3 && (strstr(word, typed) || strstr(typed, word));
    if ((close || part) && (!guess->best || distance < guess->distance)) {
        guess->best = candidate;
        guess->distance = distance;
    }
}

dev_status_t ctl_guess_append(const ctl_guess_t *guess, dev_error_t *err)
{
    return guess->best ? dev_error_append(err, "; did you mean \"%s\"?", guess->best) : err->status;
}
