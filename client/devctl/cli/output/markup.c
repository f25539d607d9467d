#include "client/devctl/cli/output/markup.h"

#include <stdarg.h>
#include <string.h>

static const char head[] =
    "<!DOCTYPE html>\n<html lang=\"en\">\n<meta charset=\"utf-8\">\n"
    "<meta name=\"viewport\" content=\"width=device-width, initial-scale=1\">\n<style>\n"
    ":root { color-scheme: light dark; --line: #8884 }\n"
    "body { font: 15px/1.45 system-ui, sans-serif; max-width: 90rem; margin: 2rem auto;\n"
    "       padding: 0 1rem }\n"
    "h1 { font-size: 1.5rem; margin: 0 } h2 { font-size: 1.1rem; margin: 2rem 0 .5rem }\n"
    "p { margin: .5rem 0; overflow-wrap: anywhere } small, .quiet { opacity: .75 }\n"
    "code { font: 13px ui-monospace, monospace; overflow-wrap: anywhere; user-select: all }\n"
    ".scroll { overflow-x: auto } table { border-collapse: collapse; width: 100% }\n"
    "th, td { text-align: left; vertical-align: top; padding: .3rem .5rem;\n"
    "         border-bottom: 1px solid var(--line) }\n"
    "th { font-size: 13px; white-space: nowrap } td { overflow-wrap: anywhere }\n";

static void print_escaped(FILE *file, const char *text)
{
    for (; *text; text++) {
        if (strchr("<>&\"'", *text)) {
            fprintf(file, "&#%d;", *text);
        } else if (strncmp(text, "\xEF\xBF\xBE", 3) == 0 || strncmp(text, "\xEF\xBF\xBF", 3) == 0) {
            fputc('?', file); /* U+FFFE and U+FFFF, which XML forbids */
            text += 2;
        } else {
            fputc(*text, file);
        }
    }
}

void ctl_markup_print(FILE *file, const char *format, ...)
{
    va_list args;
    va_start(args, format);
    for (const char *mark; (mark = strstr(format, "%s")); format = mark + 2) {
        fwrite(format, 1, (size_t)(mark - format), file);
        print_escaped(file, va_arg(args, const char *));
    }
    va_end(args);
    fputs(format, file);
}

void ctl_markup_start_page(FILE *file, const char *style)
{
    fprintf(file, "%s%s</style>\n", head, style);
}
