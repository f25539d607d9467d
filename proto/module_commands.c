#include "proto/command.h"

const dev_signature_t dev_module_signatures[DEV_CROSSING_CODES - DEV_MODULE_CODES] = {
    {.name = NULL}};
