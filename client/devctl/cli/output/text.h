/* Short pieces of text for messages and tables. */
#ifndef DEVCTL_CLI_OUTPUT_TEXT_H
#define DEVCTL_CLI_OUTPUT_TEXT_H

#include "proto/base/error.h"

#define ctl_text dev_text_format

/* A user's word in quotes, safe to print. */
dev_text_t ctl_text_quoted(const char *word);

/* "1 session", "2 sessions" */
dev_text_t ctl_text_count(uint64_t count, const char *noun);

/* "a, b or c" */
dev_text_t ctl_text_list(const char *const *words, size_t count);

/* Three or more significant digits, never an exponent: "0.0123", "45.6", "12,345". */
dev_text_t ctl_text_figure(double value);

/* "850 us", "1.25 ms", "3.10 s" */
dev_text_t ctl_text_duration(double us);

/* Finds what a mistyped word was meant to be: set `typed`, then offer each candidate. */
typedef struct {
    const char *typed;
    const char *best; /* NULL while nothing was close */
    size_t distance;
} ctl_guess_t;

void ctl_guess_offer(ctl_guess_t *guess, const char *candidate);

/* Adds "; did you mean …?" to the message if there is a guess. Returns the error's status. */
dev_status_t ctl_guess_append(const ctl_guess_t *guess, dev_error_t *err);

#endif
