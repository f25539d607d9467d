/* ACL behind the common runtime table, so that the pooled, zeroed memory and the pinned staging
 * serve this back end too. It has no modules, kernels or BLAS. */
#ifndef DEV_SERVER_ASCEND_STAGING_H
#define DEV_SERVER_ASCEND_STAGING_H

#include "server/backends/ascend/acl.h"
#include "server/backends/common/runtime.h"

extern const gpu_vendor_t ascend_vendor;

/* The process's libraries, once the vendor has started. */
const acl_t *ascend_libraries(void);

#endif
