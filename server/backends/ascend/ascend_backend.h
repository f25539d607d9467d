/* Huawei Ascend NPUs, through the ACL runtime and the aclnn operators. */
#ifndef DEV_SERVER_ASCEND_BACKEND_H
#define DEV_SERVER_ASCEND_BACKEND_H

#include "server/backends/backend.h"

extern const backend_t ascend_backend;

#endif
