/* The known-answer check that a route passes before its first use. */
#ifndef DEV_SERVER_ASCEND_KNOWN_ANSWER_H
#define DEV_SERVER_ASCEND_KNOWN_ANSWER_H

#include "server/backends/ascend/route.h"

/* Two ops with the same key have the same trial. */
uint64_t route_trial_key(const dev_op_t *op);

/* Runs the route on a small op with the types and parameters of `like`, waits, and has the verifier
 * judge it. A wrong answer is DEV_ERR_SYSTEM. A route that has another behind it is held to more:
 * its data has subnormals. */
dev_status_t route_trial(npu_t *npu, const route_t *route, const dev_op_t *like, bool has_fallback,
                         dev_error_t *err);

#endif
