#include "kernels/gpu/host/bundle.h"

#include <stdlib.h>
#include <string.h>

#define MAGIC          "devd-kernels "
#define MAX_LINE       160
#define MAX_JSON_BYTES ((size_t)1 << 20)
#define CODE_ALIGNMENT 4096

typedef struct {
    const char *at;
    size_t left;
} reader_t;

/* The words of a line; those past the last are "". */
typedef struct {
    dev_gpu_name_t words[3];
} line_t;

static bool is(dev_gpu_name_t name, const char *text)
{
    return strcmp(name.text, text) == 0;
}

static void skip(reader_t *reader, size_t size)
{
    reader->at += size;
    reader->left -= size;
}

static dev_status_t read_line(reader_t *reader, line_t *out_line, dev_error_t *err)
{
    const char *end = memchr(reader->at, '\n', DEV_MIN(reader->left, MAX_LINE));
    if (!end)
        return dev_fail(err, DEV_ERR_INVALID,
                        "the bundle is cut short or damaged: a line has no end");
    *out_line = (line_t){0};
    for (size_t i = 0; reader->at <= end; i++) {
        size_t size = (size_t)(end - reader->at);
        const char *space = memchr(reader->at, ' ', size);
        if (space && i + 1 < DEV_COUNT(out_line->words))
            size = (size_t)(space - reader->at);
        DEV_TRY(
            dev_gpu_name_parse(reader->at, size, "a word of the bundle", &out_line->words[i], err));
        skip(reader, size + 1);
    }
    return DEV_OK;
}

/* SIZE_MAX for a word that is not a number of up to nine digits. */
static size_t number_of(dev_gpu_name_t word)
{
    size_t digits = strspn(word.text, "0123456789");
    return digits == 0 || digits > 9 || word.text[digits] ? SIZE_MAX : strtoul(word.text, NULL, 10);
}

static dev_status_t read_header(reader_t *reader, dev_gpu_bundle_t *bundle, dev_error_t *err)
{
    if (reader->left < strlen(MAGIC) || memcmp(reader->at, MAGIC, strlen(MAGIC)) != 0)
        return dev_fail(err, DEV_ERR_INVALID,
                        "this is not a kernel bundle: " DEV_GPU_BUNDLE_COMMAND " makes them");
    skip(reader, strlen(MAGIC));
    line_t line;
    DEV_TRY(read_line(reader, &line, err));
    if ((bundle->version = number_of(line.words[0])) == SIZE_MAX)
        return dev_fail(err, DEV_ERR_INVALID, "the bundle's version, \"%s\", is no number",
                        line.words[0].text);
    bundle->backend = line.words[1];
    bundle->arch = line.words[2];
    if (!(is(bundle->backend, "hip") || is(bundle->backend, "cuda")) || is(bundle->arch, ""))
        return dev_fail(err, DEV_ERR_INVALID,
                        "the bundle is for \"%s %s\", but needs hip or cuda, and an architecture",
                        bundle->backend.text, bundle->arch.text);
    return DEV_OK;
}

static const dev_gpu_code_t *find_code(const dev_gpu_bundle_t *bundle, dev_gpu_name_t name)
{
    for (size_t i = 0; i < bundle->code_count; i++)
        if (is(bundle->codes[i].name, name.text))
            return &bundle->codes[i];
    return NULL;
}

static dev_status_t add_code(dev_gpu_bundle_t *bundle, dev_gpu_name_t name, const char *bytes,
                             size_t size, dev_error_t *err)
{
    if (find_code(bundle, name))
        return dev_fail(err, DEV_ERR_INVALID, "it comes twice");
    if (bundle->code_count == DEV_GPU_MAX_CODES)
        return dev_fail(err, DEV_ERR_LIMIT, "a bundle holds at most %d code objects",
                        DEV_GPU_MAX_CODES);
    DEV_TRY(dev_gpu_image_check(bytes, size, err));
    void *image;
    if (posix_memalign(&image, CODE_ALIGNMENT, size + 1) != 0)
        return dev_out_of_memory(err);
    *(char *)mempcpy(image, bytes, size) = '\0';
    bundle->codes[bundle->code_count++] = (dev_gpu_code_t){name, image, size};
    return DEV_OK;
}

/* `line` is "KIND NAME SIZE". */
static dev_status_t read_member(reader_t *reader, const line_t *line, dev_gpu_bundle_t *bundle,
                                dev_error_t *err)
{
    dev_gpu_name_t kind = line->words[0], name = line->words[1];
    const char *bytes = reader->at;
    size_t size = number_of(line->words[2]);
    if (size >= reader->left || bytes[size] != '\n')
        return dev_fail(
            err, DEV_ERR_INVALID,
            "the bundle is cut short or damaged: the size is \"%s\", and %zu bytes are left",
            line->words[2].text, reader->left);
    skip(reader, size + 1);
    if (is(kind, "code"))
        return add_code(bundle, name, bytes, size, err);
    if (size > MAX_JSON_BYTES)
        return dev_fail(err, DEV_ERR_LIMIT, "%zu bytes are more than the limit of %zu", size,
                        MAX_JSON_BYTES);
    if (is(kind, "json") && is(name, "variants") && bundle->variants.count == 0)
        return dev_gpu_variants_parse(bytes, size, &bundle->variants, err);
    if (is(kind, "json") && is(name, "tuning") && !bundle->tuning.rules)
        return dev_gpu_tuning_parse(bytes, size, &bundle->tuning, err);
    return dev_fail(err, DEV_ERR_INVALID, "it is unknown, or comes twice");
}

/* One list serves every architecture, and a code object may have failed to compile. */
static dev_status_t keep_variants_with_code(dev_gpu_bundle_t *bundle, dev_error_t *err)
{
    dev_gpu_variants_t *variants = &bundle->variants;
    size_t listed = variants->count;
    variants->count = 0;
    for (size_t i = 0; i < listed; i++) {
        dev_gpu_variant_t variant = variants->list[i];
        variant.code = find_code(bundle, variant.code_name);
        if (variant.code)
            variants->list[variants->count++] = variant;
    }
    if (variants->count == 0)
        return dev_fail(err, DEV_ERR_INVALID,
                        "the bundle has no kernel: none of its %zu variants names one of its %zu "
                        "code objects",
                        listed, bundle->code_count);
    return DEV_OK;
}

static dev_status_t read_bundle(reader_t reader, dev_gpu_bundle_t *bundle, dev_error_t *err)
{
    DEV_TRY(read_header(&reader, bundle, err));
    if (bundle->version != DEV_GPU_BUNDLE_VERSION)
        return DEV_OK;
    for (;;) {
        line_t line;
        DEV_TRY(read_line(&reader, &line, err));
        if (is(line.words[0], "end"))
            break;
        if (read_member(&reader, &line, bundle, err) != DEV_OK)
            return dev_error_prefix(err, "%s %s: ", line.words[0].text, line.words[1].text);
    }
    if (reader.left > 0)
        return dev_fail(err, DEV_ERR_INVALID, "%zu bytes follow the bundle's end", reader.left);
    return keep_variants_with_code(bundle, err);
}

dev_status_t dev_gpu_bundle_parse(const void *bytes, size_t size, dev_gpu_bundle_t **out_bundle,
                                  dev_error_t *err)
{
    if (size > DEV_GPU_BUNDLE_MAX_BYTES)
        return dev_fail(err, DEV_ERR_LIMIT, "the bundle has %zu bytes, more than the limit of %zu",
                        size, DEV_GPU_BUNDLE_MAX_BYTES);
    dev_gpu_bundle_t *bundle = calloc(1, sizeof *bundle);
    if (!bundle)
        return dev_out_of_memory(err);
    dev_status_t status = read_bundle((reader_t){bytes, size}, bundle, err);
    if (status == DEV_OK)
        *out_bundle = bundle;
    else
        dev_gpu_bundle_destroy(&bundle);
    return status;
}

void dev_gpu_bundle_destroy(dev_gpu_bundle_t **bundle)
{
    if (!*bundle)
        return;
    for (size_t i = 0; i < (*bundle)->code_count; i++)
        free((*bundle)->codes[i].image);
    dev_gpu_tuning_free(&(*bundle)->tuning);
    free(*bundle);
    *bundle = NULL;
}

dev_status_t dev_gpu_bundle_check_version(const dev_gpu_bundle_t *bundle, dev_error_t *err)
{
    if (bundle->version == DEV_GPU_BUNDLE_VERSION)
        return DEV_OK;
    return dev_fail(
        err, DEV_ERR_VERSION,
        "the bundle has format %zu, but this devd reads %d. Build it again: " DEV_GPU_BUNDLE_COMMAND
        " --arch %s",
        bundle->version, DEV_GPU_BUNDLE_VERSION, bundle->arch.text);
}

/* 86 for "sm_86". 0 for anything else, such as "sm_90a", which runs nowhere but on itself. */
static unsigned long compute_capability(const char *arch)
{
    if (strncmp(arch, "sm_", 3) != 0)
        return 0;
    char *end;
    unsigned long number = strtoul(arch + 3, &end, 10);
    return *end ? 0 : number;
}

bool dev_gpu_bundle_fits(const dev_gpu_bundle_t *bundle, const char *backend, const char *arch)
{
    unsigned long built = compute_capability(bundle->arch.text), has = compute_capability(arch);
    return is(bundle->backend, backend) &&
           (is(bundle->arch, arch) || (built && built / 10 == has / 10 && built <= has));
}
