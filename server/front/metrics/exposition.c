#include "server/front/metrics/exposition.h"

#include <string.h>

#include "proto/base/error.h"

void exposition_family(FILE *to, const char *name, const char *help)
{
    const char *suffix = strrchr(name, '_');
    bool counter = suffix && strcmp(suffix, "_total") == 0;
    fprintf(to, "# HELP %s %s\n# TYPE %s %s\n", name, help, name, counter ? "counter" : "gauge");
}

static void write_label(FILE *to, const char *label, const char *text)
{
    dev_text_t printable = dev_text_shown(text);
    fprintf(to, "{%s=\"", label);
    for (const char *at = printable.text; *at; at++) {
        if (*at == '"' || *at == '\\')
            fputc('\\', to);
        fputc(*at, to);
    }
    fputs("\"}", to);
}

void exposition_sample(FILE *to, const char *name, const char *label, const char *text,
                       double value)
{
    fputs(name, to);
    if (label)
        write_label(to, label, text);
    fprintf(to, " %.16g\n", value);
}

void exposition_single(FILE *to, const char *name, const char *help, double value)
{
    exposition_family(to, name, help);
    exposition_sample(to, name, NULL, NULL, value);
}
