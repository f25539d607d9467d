#include "tests/bench/remote.h"

#include <err.h>

#include "kernels/reference/verify.h"

dev_tensor_t remote_random(dev_session_t *session, dev_operand_t *operand, uint64_t seed)
{
    dev_layout_t layout = operand->layout;
    dev_error_t error;
    dev_tensor_t tensor;
    must_locally(dev_operand_alloc(&layout, operand, &error), &error);
    dev_operand_randomize(operand, &(dev_random_t){seed});
    must(dev_tensor_create(session, &layout, &tensor));
    must(dev_tensor_write(session, tensor, 0, operand->data, dev_layout_bytes(&layout)));
    return tensor;
}

bool remote_verify(dev_session_t *session, dev_op_t op, dev_tensor_t out)
{
    dev_error_t error;
    dev_verdict_t verdict;
    must(dev_tensor_read(session, out, 0, op.out.data, dev_layout_bytes(&op.out.layout)));
    must_locally(dev_op_check(&op, &error), &error);
    must_locally(dev_verify_quickly(&op, 1, &verdict, &error), &error);
    if (!verdict.passed)
        warnx("%s", verdict.text.text);
    return verdict.passed;
}

void remote_wait(void *context)
{
    must(dev_session_wait(*(dev_session_t **)context));
}

void remote_free(dev_session_t *session, dev_op_t *op, dev_tensor_t *tensors, size_t count)
{
    dev_operand_free(&op->out);
    for (int i = 0; i < DEV_MAX_INPUTS; i++)
        dev_operand_free(&op->in[i]);
    for (size_t i = 0; i < count; i++)
        must(dev_tensor_free(session, &tensors[i]));
}
