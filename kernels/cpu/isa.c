#include "kernels/cpu/isa.h"

#include <string.h>

static const char *const names[] = {
    [DEV_ISA_PORTABLE] = "portable",       [DEV_ISA_AVX2] = "avx2",
    [DEV_ISA_AVX512] = "avx512",           [DEV_ISA_AVX512_VNNI] = "avx512_vnni",
    [DEV_ISA_AVX512_BF16] = "avx512_bf16", [DEV_ISA_NEON] = "neon",
    [DEV_ISA_NEON_DOT] = "neon_dot",
};

const char *dev_isa_name(dev_isa_t isa)
{
    return names[isa];
}

bool dev_isa_usable(dev_isa_t isa)
{
    return (int)isa <= DEV_ISA_HIGHEST && isa <= dev_cpuid().highest;
}

static dev_isa_t fastest(void)
{
    dev_isa_t isa = DEV_ISA_END - 1;
    while (!dev_isa_usable(isa))
        isa--;
    /* Intel's cores take longer over a vdpbf16ps than over the two FMAs that it replaces. */
    return isa == DEV_ISA_AVX512_BF16 && dev_cpuid().intel ? DEV_ISA_AVX512_VNNI : isa;
}

dev_status_t dev_isa_choose(const char *name, dev_isa_t *out_isa, dev_error_t *err)
{
    if (!name || !*name) {
        *out_isa = fastest();
        return DEV_OK;
    }
    dev_isa_t isa = 0;
    while (isa < DEV_ISA_END && strcmp(name, names[isa]) != 0)
        isa++;
    if (isa < DEV_ISA_END && dev_isa_usable(isa)) {
        *out_isa = isa;
        return DEV_OK;
    }
    const char *why = isa == DEV_ISA_END           ? "is not a kernel set"
                      : (int)isa > DEV_ISA_HIGHEST ? "is not in this build"
                                                   : "needs instructions that this CPU lacks";
    dev_error_set(err, isa == DEV_ISA_END ? DEV_ERR_INVALID : DEV_ERR_UNSUPPORTED,
                  "\"%s\" %s; choose from", dev_text_printable(name, strlen(name)).text, why);
    for (isa = 0; isa < DEV_ISA_END && dev_isa_usable(isa); isa++)
        dev_error_append(err, "%s %s", isa ? "," : "", names[isa]);
    return err->status;
}
