/* The reader of kernel bundles. An input is a bundle; it is also tried as each kind of member by
 * itself, since few mutations of a member keep to the size that its bundle gives. */
#include <elf.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>

#include "kernels/gpu/host/bundle.h"
#include "tests/fuzz/fuzz.h"

typedef struct {
    Elf64_Ehdr file;
    Elf64_Phdr segment;
    Elf64_Shdr section;
} elf_t;

static const elf_t elf = {
    .file = {ELFMAG "\2\1", .e_phoff = offsetof(elf_t, segment),
             .e_shoff = offsetof(elf_t, section), .e_phentsize = sizeof(Elf64_Phdr), .e_phnum = 1,
             .e_shentsize = sizeof(Elf64_Shdr), .e_shnum = 1},
    .segment = {.p_filesz = sizeof(elf_t)},
    .section = {.sh_type = SHT_PROGBITS, .sh_size = sizeof(elf_t)},
};

static const char variants[] =
    "{\"variants\": [{\"name\": \"mine\", \"code\": \"object\", \"symbol\": \"dev_mine\", "
    "\"ops\": [\"matmul\"], \"threads\": 64, \"tile\": [8, 16], \"a\": [\"bf16\", \"f16\"], "
    "\"transpose_b\": true, \"k\": [32, 64]}]}";
static const char tuning[] =
    "{\"rules\": [{\"ops\": [\"matmul\"], \"m\": [1, 4], \"prefer\": [\"mine\", \"other\"]}]}";

static void add_member(FILE *file, const char *title, const void *bytes, size_t size)
{
    fprintf(file, "%s %zu\n", title, size);
    fwrite(bytes, size, 1, file);
    fputc('\n', file);
    fuzz_seed(bytes, size);
}

unsigned fuzz_start(void)
{
    char *bytes;
    size_t size;
    FILE *file = open_memstream(&bytes, &size);
    fuzz_check(file && fputs("devd-kernels 2 hip gfx936\n", file) >= 0);
    add_member(file, "json variants", variants, strlen(variants));
    add_member(file, "json tuning", tuning, strlen(tuning));
    add_member(file, "code object", &elf, sizeof elf);
    fuzz_check(fputs("end\n", file) >= 0 && fclose(file) == 0);

    dev_gpu_bundle_t *bundle;
    dev_error_t err;
    fuzz_check(dev_gpu_bundle_parse(bytes, size, &bundle, &err) == DEV_OK);
    dev_gpu_bundle_destroy(&bundle);
    fuzz_seed(bytes, size);
    free(bytes);
    return 10000;
}

/* The launch divides by these. */
static void check_variants(const dev_gpu_variants_t *parsed)
{
    for (size_t i = 0; i < parsed->count; i++) {
        const dev_gpu_variant_t *variant = &parsed->list[i];
        fuzz_check(variant->threads > 0 && variant->threads <= DEV_GPU_MAX_THREADS);
        fuzz_check(variant->tile_rows > 0 && variant->tiles_per_block > 0);
    }
}

void fuzz_one(const uint8_t *data, size_t size)
{
    static dev_gpu_variants_t alone;
    dev_gpu_tuning_t rules = {0, NULL};
    dev_gpu_bundle_t *bundle;
    dev_error_t err;
    dev_gpu_image_check((const char *)data, size, &err);
    if (dev_gpu_variants_parse((const char *)data, size, &alone, &err) == DEV_OK)
        check_variants(&alone);
    if (dev_gpu_tuning_parse((const char *)data, size, &rules, &err) == DEV_OK)
        dev_gpu_tuning_free(&rules);
    if (dev_gpu_bundle_parse(data, size, &bundle, &err) != DEV_OK)
        return;
    fuzz_check((bundle->variants.count > 0) == (bundle->version == DEV_GPU_BUNDLE_VERSION));
    check_variants(&bundle->variants);
    for (size_t i = 0; i < bundle->variants.count; i++) {
        const dev_gpu_code_t *code = bundle->variants.list[i].code;
        fuzz_check(((const char *)code->image)[code->size] == '\0');
    }
    dev_gpu_bundle_fits(bundle, "cuda", "sm_86");
    dev_gpu_bundle_destroy(&bundle);
}
