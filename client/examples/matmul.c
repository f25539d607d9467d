/* Multiplies two matrices on the daemon at $DEVD_ENDPOINT, in one round trip. */
#include <devclient.h>
#include <stdio.h>

int main(void)
{
    const float a[2][3] = {{1, 2, 3}, {4, 5, 6}}, b[3][2] = {{7, 8}, {9, 10}, {11, 12}};
    const dev_layout_t la = {DEV_F32, 2, {2, 3}}, lb = {DEV_F32, 2, {3, 2}},
                       lc = {DEV_F32, 2, {2, 2}};
    float c[2][2];
    dev_session_t *session = NULL;
    dev_tensor_t ta, tb, tc;

    int failed = dev_session_open(NULL, &session) || dev_tensor_create(session, &la, &ta) ||
                 dev_tensor_create(session, &lb, &tb) || dev_tensor_create(session, &lc, &tc) ||
                 dev_tensor_write(session, ta, 0, a, sizeof a) ||
                 dev_tensor_write(session, tb, 0, b, sizeof b) ||
                 dev_matmul(session, ta, tb, tc, NULL) ||
                 dev_tensor_read(session, tc, 0, c, sizeof c);
    if (failed)
        fprintf(stderr, "%s\n", dev_last_error());
    else
        printf("%g %g\n%g %g\n", c[0][0], c[0][1], c[1][0], c[1][1]);
    dev_session_close(&session); /* frees the tensors too */
    return failed;
}
