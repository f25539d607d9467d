/* The reader of bundles, on sound, damaged and hostile ones. */
#include <elf.h>
#include <stdio.h>
#include <stdlib.h>

#include "kernels/gpu/host/bundle.h"
#include "tests/kernels/op_builder.h"

#define HEADER "devd-kernels 2 hip gfx936\n"

/* In this file's JSON, ' stands for ". */
#define NAMES        "'name': 'mine', 'code': 'object', 'symbol': 'dev_mine'"
#define GEOMETRY     "'threads': 64, 'tile': [8, 16]"
#define MATMUL       NAMES ", 'ops': ['matmul'], " GEOMETRY
#define VARIANT(...) "{'variants': [{" __VA_ARGS__ "}]}"
#define RULE(...)    "{'rules': [{'ops': ['matmul'], " __VA_ARGS__ "}]}"

typedef struct {
    Elf64_Ehdr file;
    Elf64_Phdr segment;
    Elf64_Shdr section;
} elf_t;

static const elf_t sound_elf = {
    .file = {ELFMAG "\2\1", .e_phoff = offsetof(elf_t, segment),
             .e_shoff = offsetof(elf_t, section), .e_phentsize = sizeof(Elf64_Phdr), .e_phnum = 1,
             .e_shentsize = sizeof(Elf64_Shdr), .e_shnum = 1},
    .segment = {.p_filesz = sizeof(elf_t)},
    .section = {.sh_type = SHT_PROGBITS, .sh_size = sizeof(elf_t)},
};

typedef struct {
    char bytes[2048];
    size_t size;
} file_t;

static void append(file_t *file, const void *bytes, size_t size)
{
    assert_true(file->size + size <= sizeof file->bytes);
    memcpy(file->bytes + file->size, bytes, size);
    file->size += size;
}

static void append_text(file_t *file, const char *text)
{
    for (; *text; text++)
        append(file, *text == '\'' ? "\"" : text, 1);
}

static void append_member(file_t *file, const char *name, const char *json)
{
    char line[128];
    snprintf(line, sizeof line, "%s %s %zu\n", json ? "json" : "code", name,
             json ? strlen(json) : sizeof sound_elf);
    append_text(file, line);
    if (json)
        append_text(file, json);
    else
        append(file, &sound_elf, sizeof sound_elf);
    append_text(file, "\n");
}

static file_t file_of(const char *header, const char *variants, const char *tuning,
                      const char *ending)
{
    file_t file = {0};
    append_text(&file, header);
    append_member(&file, "variants", variants);
    if (tuning)
        append_member(&file, "tuning", tuning);
    append_member(&file, "object", NULL);
    append_text(&file, ending);
    return file;
}

/* From a copy of the exact size, so that a sanitizer sees any read past it. */
static dev_gpu_bundle_t *parse(const file_t *file, dev_error_t *err)
{
    char *copy = malloc(DEV_MAX(file->size, 1));
    assert_non_null(copy);
    memcpy(copy, file->bytes, file->size);
    dev_gpu_bundle_t *bundle = NULL;
    dev_status_t status = dev_gpu_bundle_parse(copy, file->size, &bundle, err);
    assert_true((status == DEV_OK) == (bundle != NULL));
    free(copy);
    return bundle;
}

static void expect_refused(file_t file, const char *part)
{
    dev_error_t err;
    assert_null(parse(&file, &err));
    assert_contains(err.message, part);
}

static void a_sound_bundle_keeps_the_variants_that_have_code(void **state)
{
    (void)state;
    file_t file = file_of(HEADER,
                          "\xEF\xBB\xBF{'variants': [{'name': 'other', 'code': 'absent', 'symbol': "
                          "'s', 'ops': ['matmul'], " GEOMETRY "},\r\n{" MATMUL
                          ", 'a': ['bf16', 'f16'], 'transpose_b': true, 'k': [32, 64]}]}",
                          RULE("'prefer': ['mine', 'other']"), "end\n");
    dev_error_t err;
    dev_gpu_bundle_t *bundle = parse(&file, &err);
    assert_non_null(bundle);
    assert_int_equal(bundle->variants.count, 1);
    const dev_gpu_variant_t *variant = bundle->variants.list;
    assert_string_equal(variant->symbols[0].text, "dev_mine");
    assert_true(!variant->portable && variant->threads == 64 && variant->tile_rows == 8 &&
                variant->tile_columns == 16);
    assert_int_equal(variant->serves.a, 1 << DEV_BF16 | 1 << DEV_F16);
    assert_true(variant->serves.transpose_b.least == 1 && variant->serves.k.most == 64);
    assert_int_equal(variant->code->size, sizeof sound_elf);
    assert_memory_equal(variant->code->image, &sound_elf, sizeof sound_elf);
    assert_string_equal(bundle->tuning.rules[0].prefer[1].text, "other");
    dev_gpu_bundle_destroy(&bundle);
    assert_null(bundle);
}

static void a_bundle_fits_its_own_architecture(void **state)
{
    (void)state;
    static const struct {
        const char *header, *backend, *arch;
        bool fits;
    } cases[] = {
        {HEADER, "hip", "gfx936", true},
        {HEADER, "hip", "gfx938", false},
        {HEADER, "cuda", "gfx936", false},
        {"devd-kernels 2 cuda sm_86\n", "cuda", "sm_89", true},
        {"devd-kernels 2 cuda sm_86\n", "cuda", "sm_80", false},
        {"devd-kernels 2 cuda sm_86\n", "cuda", "sm_90", false},
        {"devd-kernels 2 cuda sm_100a\n", "cuda", "sm_103", false},
    };
    for (size_t i = 0; i < DEV_COUNT(cases); i++) {
        file_t file = file_of(cases[i].header, VARIANT(MATMUL), NULL, "end\n");
        dev_error_t err;
        dev_gpu_bundle_t *bundle = parse(&file, &err);
        assert_int_equal(dev_gpu_bundle_fits(bundle, cases[i].backend, cases[i].arch),
                         cases[i].fits);
        dev_gpu_bundle_destroy(&bundle);
    }
}

static void a_bundle_of_another_version_gives_no_kernel_and_names_the_command(void **state)
{
    (void)state;
    file_t file = file_of("devd-kernels 1 hip gfx936\n", VARIANT(MATMUL), NULL, "end\n");
    dev_error_t err;
    dev_gpu_bundle_t *bundle = parse(&file, &err);
    assert_true(bundle->variants.count == 0 && bundle->code_count == 0);
    assert_int_equal(dev_gpu_bundle_check_version(bundle, &err), DEV_ERR_VERSION);
    assert_contains(err.message, "Build it again: devd-build-kernels --arch gfx936");
    dev_gpu_bundle_destroy(&bundle);
}

static void bad_framing_is_named(void **state)
{
    (void)state;
    static const char *const cases[][3] = {
        {"\177ELF", "end\n", "not a kernel bundle: devd-build-kernels makes them"},
        {"devd-kernels two hip gfx936\n", "end\n", "version, \"two\", is no number"},
        {"devd-kernels 2 metal m1\n", "end\n", "is for \"metal m1\""},
        {"devd-kernels 2 hip\n", "end\n", "and an architecture"},
        {"devd-kernels 2 hip ../x\033\n", "end\n", "is \"../x?\", but must be"},
        {HEADER, "", "cut short"},
        {HEADER, "end\nmore", "4 bytes follow"},
        {HEADER, "code big 99999999999999999999\nend\n",
         "the size is \"99999999999999999999\", and 4 bytes are left"},
        {HEADER, "code object 1\nx\nend\n", "code object: it comes twice"},
        {HEADER, "code text 2\nhi\nend\n", "code text: it is neither 64-bit ELF"},
        {HEADER, "json variants 2\n{}\nend\n", "json variants: it is unknown, or comes twice"},
    };
    for (size_t i = 0; i < DEV_COUNT(cases); i++)
        expect_refused(file_of(cases[i][0], VARIANT(MATMUL), NULL, cases[i][1]), cases[i][2]);
    dev_gpu_bundle_t *bundle;
    dev_error_t err;
    assert_int_equal(dev_gpu_bundle_parse("", DEV_GPU_BUNDLE_MAX_BYTES + 1, &bundle, &err),
                     DEV_ERR_LIMIT);
}

static void bad_json_is_named(void **state)
{
    (void)state;
    static const char *const lists[][2] = {
        {"{\n'variants': [,]}", "json variants: line 2 is not JSON"},
        {"[]", "no list of \"variants\""},
        {"{'variants': []}", "the bundle has no kernel"},
        {"{'variants': [7]}", "variant 1: it is not an object"},
        {"{'variants': [{" MATMUL "}, {" MATMUL "}]}", "variants 1 and 2 are both named mine"},
        {VARIANT(MATMUL ", 'tranpose_b': true"), "\"tranpose_b\" is not a known key"},
        {VARIANT(MATMUL ", 'transpose_b': 1"), "transpose_b must be true or false"},
        {VARIANT(MATMUL ", 'b': ['fp4']"), "b has the unknown name \"fp4\""},
        {VARIANT(MATMUL ", 'm': [9, 8]"), "m is 8, but must be from 9 to"},
        {VARIANT(MATMUL ", 'tiles_per_block': 2"), "tiles_per_block is 2, but must be from 1 to 1"},
        {VARIANT(NAMES ", " GEOMETRY), "ops must be a list"},
        {VARIANT(NAMES ", 'ops': ['matmul', 'copy'], " GEOMETRY), "mixes a matmul with other ops"},
        {VARIANT(NAMES ", 'ops': ['copy'], " GEOMETRY), "tile[0] is 8, but must be from 1 to 1"},
        {VARIANT(MATMUL ", 'more_symbols': 'one'"), "more_symbols must be a list of 1 to 7"},
        {VARIANT(NAMES ", 'ops': ['matmul'], 'threads': 64, 'tile': [8, 0]"), "tile[1] is 0"},
        {VARIANT(NAMES ", 'ops': ['matmul'], 'threads': 2048, 'tile': [8, 8]"), "threads is 2048"},
        {VARIANT("'name': 'a,b'"), "name is \"a,b\", but must be"},
    };
    for (size_t i = 0; i < DEV_COUNT(lists); i++)
        expect_refused(file_of(HEADER, lists[i][0], NULL, "end\n"), lists[i][1]);
    expect_refused(file_of(HEADER, VARIANT(MATMUL), RULE("'prefer': []"), "end\n"),
                   "json tuning: rule 1: prefer must be a list");
}

static void a_code_object_must_lie_within_its_size(void **state)
{
    (void)state;
    elf_t damaged[] = {sound_elf, sound_elf, sound_elf, sound_elf, sound_elf};
    damaged[0].file.e_shnum = 2;
    damaged[1].file.e_phoff = UINT64_MAX - 8;
    damaged[2].segment.p_offset = 1;
    damaged[3].section.sh_size = UINT64_MAX;
    damaged[4].file.e_shstrndx = 1;
    struct {
        char magic[24];
        uint64_t count, offset, size, name_size;
        elf_t elf;
    } offload = {"", 1, 56, sizeof(elf_t), 0, sound_elf};
    memcpy(offload.magic, "__CLANG_OFFLOAD_BUNDLE__", sizeof offload.magic);
    dev_error_t err;
    assert_succeeds(dev_gpu_image_check(&offload, sizeof offload, &err), err);
    assert_int_equal(dev_gpu_image_check(&offload, sizeof offload - 1, &err), DEV_ERR_INVALID);
    assert_contains(err.message, "an entry has 184 bytes from byte 56, but there are only 239");
    for (size_t i = 0; i < DEV_COUNT(damaged); i++) {
        offload.elf = damaged[i];
        assert_int_equal(dev_gpu_image_check(&damaged[i], sizeof(elf_t), &err), DEV_ERR_INVALID);
        assert_int_equal(dev_gpu_image_check(&offload, sizeof offload, &err), DEV_ERR_INVALID);
    }
    const char compressed[32] = "CCOB\2\0\1\0\40\0\0\0\377";
    assert_succeeds(dev_gpu_image_check(compressed, 32, &err), err);
    assert_int_equal(dev_gpu_image_check(compressed, 31, &err), DEV_ERR_INVALID);
}

static void every_cut_is_refused_and_no_changed_byte_does_harm(void **state)
{
    (void)state;
    const file_t sound =
        file_of(HEADER, VARIANT(MATMUL), RULE("'m': [1, 4], 'prefer': ['mine']"), "end\n");
    for (size_t at = 0; at < sound.size; at++) {
        dev_error_t err;
        file_t file = sound;
        file.size = at;
        assert_null(parse(&file, &err));
        file.size = sound.size;
        for (size_t i = 0; i < 7; i++) {
            file.bytes[at] = "\n 9\"\377\200"[i];
            dev_gpu_bundle_t *bundle = parse(&file, &err);
            if (!bundle)
                assert_null(strpbrk(err.message, "\n\377"));
            dev_gpu_bundle_destroy(&bundle);
        }
    }
}

int main(void)
{
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(a_sound_bundle_keeps_the_variants_that_have_code),
        cmocka_unit_test(a_bundle_fits_its_own_architecture),
        cmocka_unit_test(a_bundle_of_another_version_gives_no_kernel_and_names_the_command),
        cmocka_unit_test(bad_framing_is_named),
        cmocka_unit_test(bad_json_is_named),
        cmocka_unit_test(a_code_object_must_lie_within_its_size),
        cmocka_unit_test(every_cut_is_refused_and_no_changed_byte_does_harm),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
