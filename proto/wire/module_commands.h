/* The commands of modules, which have handles of their own kind. A session has one load in hand at
 * most: begin, describe, offer and write build it apart, and commit makes it real. */
#ifndef DEV_PROTO_WIRE_MODULE_COMMANDS_H
#define DEV_PROTO_WIRE_MODULE_COMMANDS_H

#include "proto/wire/command.h"

enum {
    /*                          target      input     parameters           data     document */
    DEV_CMD_MODULE_BEGIN = DEV_MODULE_CODES, /* new, [the module that is to get its values] */
    DEV_CMD_MODULE_DESCRIBE,  /* load                                       records */
    DEV_CMD_MODULE_OFFER,     /* load                  id                   hashes   flags */
    DEV_CMD_MODULE_WRITE,     /* load                  entry, offset, size */
    DEV_CMD_MODULE_COMMIT,    /* load                  id                            [flags] */
    DEV_CMD_MODULE_FREE,      /* either */
    DEV_CMD_MODULE_TENSOR,    /* new tensor  module    entry */
    DEV_CMD_MODULE_PUBLISH,   /* module                id, keep             name */
    DEV_CMD_MODULE_ATTACH,    /* new                   id                   name     records */
    DEV_CMD_MODULE_SURVEY,    /* load                  id                   sizes    flags */
    DEV_CMD_MODULE_MOVE_NAME, /* module               id, replace          device and name */
};

#endif
