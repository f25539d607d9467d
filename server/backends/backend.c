#include "server/backends/backend.h"

#include <string.h>

#include "kernels/reference/example.h"
#include "proto/base/units.h"

static bool fits_any(const backend_t *backend, const backend_device_t *device,
                     const dev_variants_t *variants)
{
    dev_error_t ignored;
    for (dev_op_t variant = {0}; dev_variants_next(variants, &variant);) {
        dev_op_t op = variant;
        if (dev_example_shape(&op, dev_example_small, &ignored) == DEV_OK &&
            backend->fits(device, &op, &ignored) == DEV_OK)
            return true;
    }
    return false;
}

dev_caps_t backend_find_caps(const backend_t *backend, const backend_device_t *device)
{
    dev_caps_t caps = {.ops = 0};
    DEV_FOR_EACH_OP (def) {
        if (fits_any(backend, device, &(dev_variants_t){.code = def->code}))
            caps.ops |= DEV_OP_BIT(def->code);
        for (int a = 1; def->is_matmul && a < DEV_DTYPE_END; a++)
            for (int b = 1; b < DEV_DTYPE_END; b++) {
                dev_variants_t pair = {def->code, .dtypes = {0, DEV_TYPE(a), DEV_TYPE(b)}};
                if (!caps.matmul[a][b] && dev_matmul_defined((dev_dtype_t)a, (dev_dtype_t)b))
                    caps.matmul[a][b] = fits_any(backend, device, &pair);
            }
    }
    return caps;
}

dev_status_t backend_refuse_types(const dev_op_t *op, dev_error_t *err)
{
    const dev_op_def_t *def = dev_op_def(op->code);
    for (unsigned i = 0; i < def->operand_count; i++)
        if (DEV_TYPE(op->operands[i].layout.dtype) & DEV_FAMILY_TYPES)
            return dev_fail(err, DEV_ERR_UNSUPPORTED, "%s is %s, but this device lacks that type",
                            def->operands[i].name, dev_layout_text(&op->operands[i].layout).text);
    if (def->is_matmul && op->in[DEV_IN_A].layout.dtype == DEV_QINT8 &&
        op->in[DEV_IN_B].layout.dtype == DEV_MXFP4)
        return dev_fail(err, DEV_ERR_UNSUPPORTED, "this device lacks qint8 × mxfp4");
    return DEV_OK;
}

dev_status_t backend_refuse_scales(const dev_op_t *op, bool can_search, dev_error_t *err)
{
    if (op->code != DEV_OP_QUANTIZE)
        return DEV_OK;
    if (op->in[DEV_IN_SCALE].layout.dtype)
        return dev_fail(err, DEV_ERR_UNSUPPORTED, "this device's quantize takes no given scale");
    if (op->args.quantize.scale_rounding == DEV_SCALE_SEARCH && !can_search)
        return dev_fail(
            err, DEV_ERR_UNSUPPORTED,
            "this device cannot search for the scales of %s: use another scale_rounding",
            dev_dtype_name(op->out.layout.dtype));
    return DEV_OK;
}

dev_status_t backend_require_dense(const dev_op_t *op, dev_error_t *err)
{
    const dev_op_def_t *def = dev_op_def(op->code);
    bool even = dev_op_has_even_rows(op); /* if not, the operand to name is an uneven one */
    for (unsigned i = 0; i < def->operand_count; i++)
        if (op->operands[i].strided && (even || dev_operand_row_stride(&op->operands[i]) < 0))
            return dev_fail(err, DEV_ERR_UNSUPPORTED,
                            "%s is %s, but this device's %s does not take those strides: "
                            "give it a dense tensor",
                            def->operands[i].name, dev_operand_text(&op->operands[i]).text,
                            def->name);
    return DEV_OK;
}

dev_status_t backend_parse_name(const char *name, backend_choice_t *out_choice, dev_error_t *err)
{
    size_t size = strcspn(name, ":");
    for (const backend_t *const *backend = backend_list; *backend; backend++) {
        if (strlen((*backend)->kind) != size || strncmp(name, (*backend)->kind, size) != 0)
            continue;
        int64_t ordinal = -1;
        if (name[size])
            DEV_TRY(dev_parse_integer("a device's number", name + size + 1, 0, BACKEND_MAX_ORDINAL,
                                      &ordinal, err));
        *out_choice = (backend_choice_t){*backend, (int)ordinal};
        return DEV_OK;
    }
    dev_error_set(err, DEV_ERR_NO_DEVICE, "\"%s\" is no kind of device that this build has:",
                  dev_text_printable(name, size).text);
    for (const backend_t *const *backend = backend_list; *backend; backend++)
        dev_error_append(err, "%s %s", backend == backend_list ? "" : ",", (*backend)->kind);
    return DEV_ERR_NO_DEVICE;
}
