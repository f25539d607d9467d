/* ACL behind the GPU back ends' runtime table, so that their pooled, zeroed memory and their pinned
 * staging serve this one too. It has no modules, kernels or BLAS. */
#ifndef DEV_SERVER_ASCEND_STAGING_H
#define DEV_SERVER_ASCEND_STAGING_H

#include "server/backends/ascend/acl.h"
#include "server/backends/gpu/runtime.h"

extern const gpu_vendor_t ascend_vendor;

/* The process's libraries, once the vendor has started. */
const acl_t *ascend_libraries(void);

#endif
