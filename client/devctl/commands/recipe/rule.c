#include "client/devctl/commands/recipe/rule.h"

#include <inttypes.h>
#include <math.h>

#include "client/devctl/cli/output/text.h"
#include "kernels/reference/host.h"

ctl_ruling_t ctl_rule_apply(const dev_operand_t *result, const dev_operand_t *expected,
                            int64_t rows)
{
    dev_dtype_t dtype = result->layout.dtype;
    int64_t columns = dev_layout_columns(&result->layout), total = rows * columns;
    int64_t far = 0, off = 0;
    for (int64_t row = 0; row < rows; row++) {
        for (int64_t column = 0; column < columns; column++) {
            double got = dev_operand_get(result, row, column);
            double wanted = dev_operand_get(expected, row, column), error = fabs(got - wanted);
            far += !isfinite(error) || error > 0.1 * fabs(wanted);
            off += error > (dtype == DEV_F32 ? 0.0001 * fmax(got, wanted) : 0.001);
        }
    }
    if (dtype == DEV_INT32)
        return (ctl_ruling_t){off == 0,
                              ctl_text("%" PRId64 " of %" PRId64 " elements differ", off, total)};
    return (ctl_ruling_t){
        far == 0 && off <= total / 1000,
        ctl_text("%" PRId64 " of %" PRId64 " elements differ (%" PRId64 " may), %" PRId64
                 " by over 10%% (none may)",
                 off, total, total / 1000, far),
    };
}
