#include "proto/wire/peer_copy_commands.h"

const dev_signature_t dev_peer_copy_signatures[DEV_CODES_END - DEV_PEER_COPY_CODES] = {
    [DEV_CMD_EXPORT - DEV_PEER_COPY_CODES] = {"export", 1, "a", DEV_CARRIES_NOTHING},
    [DEV_CMD_EXPORT_MODULE - DEV_PEER_COPY_CODES] = {"export_module", 1, "a", DEV_CARRIES_NOTHING},
    [DEV_CMD_IMPORT - DEV_PEER_COPY_CODES] = {"import", 0, "a", DEV_CARRIES_DATA},
    [DEV_CMD_IMPORT_MODULE - DEV_PEER_COPY_CODES] = {"import_module", 0, "a", DEV_CARRIES_DATA},
    [DEV_CMD_IMPORT_MORE - DEV_PEER_COPY_CODES] = {"import_more", 0, "a", DEV_CARRIES_NOTHING},
    [DEV_CMD_WITHDRAW - DEV_PEER_COPY_CODES] = {"withdraw", 0, "", DEV_CARRIES_NOTHING},
};
