#include "proto/command.h"

const dev_signature_t dev_crossing_signatures[DEV_CODES_END - DEV_CROSSING_CODES] = {
    {.name = NULL}};
