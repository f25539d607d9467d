#include "proto/wire/module_commands.h"

#define ROW(code) [DEV_CMD_MODULE_##code - DEV_MODULE_CODES]

const dev_signature_t dev_module_signatures[DEV_PEER_COPY_CODES - DEV_MODULE_CODES] = {
    ROW(BEGIN) = {"module_begin", 1, "", DEV_CARRIES_NOTHING},
    ROW(DESCRIBE) = {"module_describe", 0, "", DEV_CARRIES_DATA},
    ROW(OFFER) = {"module_offer", 0, "a", DEV_CARRIES_DATA},
    ROW(SURVEY) = {"module_survey", 0, "a", DEV_CARRIES_DATA},
    ROW(WRITE) = {"module_write", 0, "iii", DEV_CARRIES_BULK},
    ROW(COMMIT) = {"module_commit", 0, "a", DEV_CARRIES_NOTHING},
    ROW(FREE) = {"module_free", 0, "", DEV_CARRIES_NOTHING},
    ROW(TENSOR) = {"module_tensor", 1, "i", DEV_CARRIES_NOTHING},
    ROW(PUBLISH) = {"module_publish", 0, "ai", DEV_CARRIES_DATA},
    ROW(ATTACH) = {"module_attach", 0, "a", DEV_CARRIES_DATA},
    ROW(MOVE_NAME) = {"module_move_name", 0, "ai", DEV_CARRIES_DATA},
};
