/* The commands that move bytes between devices. None names two: one session exports, and gets a
 * ticket with which another imports. A session has one export and one import in hand at most.
 *
 * An import is answered after each part, with a value of 1 while there is more. */
#ifndef DEV_PROTO_WIRE_PEER_COPY_COMMANDS_H
#define DEV_PROTO_WIRE_PEER_COPY_COMMANDS_H

#include "proto/wire/command.h"

#define DEV_TICKET_BYTES 16

enum {
    DEV_CMD_EXPORT = DEV_PEER_COPY_CODES, /* as the next, with a tensor */
    /*                        target      input   parameters  data    document */
    DEV_CMD_EXPORT_MODULE, /*             module  id                  ticket */
    DEV_CMD_IMPORT,        /* tensor              id          ticket */
    DEV_CMD_IMPORT_MODULE, /* new module          id          ticket */
    DEV_CMD_IMPORT_MORE,   /*                     id */
    DEV_CMD_WITHDRAW,      /* ends the export and the import, however far they have come */
};

#endif
