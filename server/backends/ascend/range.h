/* MX values that a float type cannot hold, although their products may be ordinary. */
#ifndef DEV_SERVER_ASCEND_RANGE_H
#define DEV_SERVER_ASCEND_RANGE_H

#include "server/backends/ascend/npu.h"

/* Fails the op with DEV_ERR_RANGE unless bf16 or f32, as `type` says, holds every value of `mx`
 * exactly. `factors` are as for decode_mx(). It waits for the queued work, and reads the scales. */
void require_in_range(npu_t *npu, const dev_operand_t *mx, array_t factors, acl_type_t type);

#endif
