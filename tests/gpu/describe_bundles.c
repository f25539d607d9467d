/* describe_bundles DIR [-]
 *
 * Reads the embedded bundles, or with "-" one from standard input. Writes each code object into
 * DIR, and prints a line for each kernel: architecture, variant, code object, symbol, threads, and
 * the size of the argument on the host, which for a kernel that the emulator lacks is a matmul's.
 */
#include <stdio.h>
#include <stdlib.h>

#include "kernels/gpu/device/args.h"
#include "kernels/gpu/host/bundle.h"
#include "kernels/gpu/host/embedded.h"
#include "tests/gpu/emulator/emulator.h"

static void write_code(const char *path, const dev_gpu_code_t *code)
{
    FILE *file = fopen(path, "wb");
    if (!file || fwrite(code->image, 1, code->size, file) != code->size || fclose(file) != 0) {
        perror(path);
        exit(1);
    }
}

static void describe(const char *bytes, size_t size, const char *directory)
{
    dev_gpu_bundle_t *bundle;
    dev_error_t err;
    if (dev_gpu_bundle_parse(bytes, size, &bundle, &err) != DEV_OK) {
        fprintf(stderr, "%s\n", err.message);
        exit(1);
    }
    for (size_t i = 0; i < bundle->variants.count; i++) {
        const dev_gpu_variant_t *variant = &bundle->variants.list[i];
        char name[160], path[4096];
        snprintf(name, sizeof name, "%s-%s", bundle->arch.text, variant->code_name.text);
        snprintf(path, sizeof path, "%s/%s", directory, name);
        write_code(path, variant->code);
        for (size_t s = 0; s < variant->symbol_count; s++) {
            const emulator_kernel_t *kernel = emulator_find(variant->symbols[s].text);
            printf("%s %s %s %s %u %zu\n", bundle->arch.text, variant->name.text, name,
                   variant->symbols[s].text, variant->threads,
                   kernel ? emulator_args_size(kernel) : sizeof(dev_gpu_matmul_args_t));
        }
    }
    dev_gpu_bundle_destroy(&bundle);
}

int main(int argc, char **argv)
{
    static char input[1 << 22];
    if (argc == 3)
        describe(input, fread(input, 1, sizeof input, stdin), argv[1]);
    for (const dev_gpu_embedded_t *at = dev_gpu_embedded; argc == 2 && at->arch; at++)
        describe(at->start, (size_t)(at->end - at->start), argv[1]);
    return argc == 2 || argc == 3 ? 0 : 2;
}
