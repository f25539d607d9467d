/* devctl keygen */
#include <limits.h>
#include <stdio.h>

#include "client/devctl/cli/command.h"

#define DEFAULT_FILE "devd.key"

static dev_status_t run(ctl_context_t *context, dev_error_t *err)
{
    const char *key = context->target.key;
    if (context->word_count + (key != NULL) > 1)
        return dev_fail(err, DEV_ERR_INVALID, "keygen takes one FILE, for the secret key");
    const char *path = context->word_count ? context->words[0] : key ? key : DEFAULT_FILE;
    char public_key[DEV_KEY_TEXT_BYTES], public_path[PATH_MAX];
    CTL_TRY(dev_key_create(path, public_key), err);
    snprintf(public_path, sizeof public_path, "%s.pub", path);

    ctl_report_say(&context->report, "The secret key is in %s, which only you can read.", path);
    ctl_report_say(&context->report, "The public key is in %s:", public_path);
    ctl_report_say(&context->report, "  %s", public_key);
    ctl_report_say(&context->report,
                   "A client's goes in the daemon's clients file, with a name after it.");
    ctl_report_say(&context->report, "A daemon's goes to its clients, for --server-key.");
    return ctl_report_add(&context->report, NULL,
                          json_pack("{ss so so}", "public_key", public_key, "secret_file",
                                    ctl_json_text(path), "public_file", ctl_json_text(public_path)),
                          err);
}

const ctl_command_t ctl_keygen_command = {
    .name = "keygen",
    .arguments = "[FILE]",
    .summary = "Make a key pair for a client or a daemon",
    .details = "Writes the secret key to FILE (default " DEFAULT_FILE ") and the public key to\n"
               "FILE.pub. It overwrites nothing, and needs no daemon.\n",
    .examples = "devctl keygen node.key     for devd --key node.key\n"
                "devctl keygen my.key       for devctl --key my.key --server-key node.key.pub\n",
    .run = run,
};
