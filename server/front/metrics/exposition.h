/* Prometheus's text format, version 0.0.4. */
#ifndef DEV_SERVER_FRONT_METRICS_EXPOSITION_H
#define DEV_SERVER_FRONT_METRICS_EXPOSITION_H

#include <stdio.h>

#define EXPOSITION_TYPE "text/plain; version=0.0.4; charset=utf-8"

/* Comes before a metric's samples. One whose name ends in _total is a counter, any other a gauge.
 */
void exposition_family(FILE *to, const char *name, const char *help);

/* `label` is NULL for none. Its `text` may be anything. */
void exposition_sample(FILE *to, const char *name, const char *label, const char *text,
                       double value);

/* A family of one sample with no label. */
void exposition_single(FILE *to, const char *name, const char *help, double value);

#endif
