/* The activations. `out` may be `in`, since a thread reads all that it overwrites first. */
#include "kernels/gpu/device/rows.h"

#include "kernels/activations.h"

DEV_FN float apply(const dev_gpu_activate_args_t *args, float x)
{
    switch (args->function) {
    case DEV_RELU:
        return dev_relu(x);
    case DEV_GELU:
        return dev_gelu(x);
    case DEV_GELU_TANH:
        return dev_gelu_tanh(x);
    case DEV_SILU:
        return dev_silu(x);
    default:
        return dev_clamped_gate(x, args->alpha, args->limit);
    }
}

DEV_FN void load_interleaved(const dev_gpu_tensor_t *in, dev_place_t place, dev_octet_t *gates,
                             dev_octet_t *values)
{
    DEV_UNROLLED
    for (int64_t half = 0; half < 2; half++) {
        dev_octet_t pairs =
            dev_floats_load(in, place.row, 2 * place.column + half * DEV_OCTET,
                            dev_within(2 * (int64_t)place.count - half * DEV_OCTET, DEV_OCTET));
        DEV_UNROLLED
        for (int64_t i = 0; i < DEV_OCTET / 2; i++) {
            gates->values[4 * half + i] = pairs.values[2 * i];
            values->values[4 * half + i] = pairs.values[2 * i + 1];
        }
    }
}

DEV_KERNEL(dev_activate_floats, dev_gpu_activate_args_t)
{
    dev_place_t place = dev_place(&args.grid, dev_block(), 1, DEV_OCTET);
    if (place.count == 0)
        return;
    dev_octet_t gates, values = {{1, 1, 1, 1, 1, 1, 1, 1}};
    if (args.gate == DEV_GATE_INTERLEAVED)
        load_interleaved(&args.in, place, &gates, &values);
    else
        gates = dev_floats_load(&args.in, place.row, place.column, place.count);
    if (args.gate == DEV_GATE_SPLIT)
        values =
            dev_floats_load(&args.in, place.row, args.grid.columns + place.column, place.count);
    DEV_UNROLLED
    for (uint32_t i = 0; i < DEV_OCTET; i++) {
        if (args.function == DEV_SWIGLU_CLAMPED)
            values.values[i] = dev_clamped_value(values.values[i], args.limit);
        values.values[i] *= apply(&args, gates.values[i]);
    }
    dev_floats_store(&args.out, place.row, place.column, place.count, values);
}
