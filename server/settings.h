/* The one table of settings, which serves the command line, --help, the configuration file and the
 * limits in the clients file. A new setting is a row here and a field of options_t. */
#ifndef DEV_SERVER_SETTINGS_H
#define DEV_SERVER_SETTINGS_H

#include "server/options.h"

#define MAX_SETTINGS 64

typedef struct setting setting_t;

/* One value on its way into its field. */
typedef struct {
    const setting_t *setting;
    const char *label; /* what an error calls it: "--lease", or "lease" in a file */
    const char *text;
    void *field;
    options_t *options; /* NULL for a limit in the clients file */
} assignment_t;

struct setting {
    const char *name;
    const char *value; /* its kind, as the help shows it; NULL for a switch */
    dev_status_t (*parse)(const assignment_t *to, dev_error_t *err);
    size_t offset, size; /* of its field in options_t */
    const char *help;
    const char *initial; /* parsed if nothing sets it; NULL leaves zeros */
    const char *heading; /* starts a part of the help */
    uint64_t most;       /* for a number */
    bool repeats;
    bool command_line_only;
};

extern const setting_t settings[];
extern const size_t setting_count;

/* Case does not matter, and '_' is as good as '-'. NULL if there is none. */
const setting_t *settings_find(const char *name);

/* Whether its field lies in options_t's `limits`. */
bool setting_is_limit(const setting_t *setting);

dev_status_t setting_apply(const setting_t *setting, const char *label, const char *text,
                           options_t *options, dev_error_t *err);

/* In config.c. Reads options->config, and marks what it sets in `given`. A setting that is already
 * marked is checked, and left as it is. An error gives the file and the line. */
dev_status_t config_read(options_t *options, bool given[MAX_SETTINGS], dev_error_t *err);

#endif
