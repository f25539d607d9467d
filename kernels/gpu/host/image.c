#include <elf.h>
#include <inttypes.h>
#include <string.h>

#include "kernels/gpu/host/bundle.h"

#define OFFLOAD_MAGIC    "__CLANG_OFFLOAD_BUNDLE__"
#define COMPRESSED_MAGIC "CCOB"

typedef struct {
    const char *bytes;
    size_t size;
} image_t;

static bool starts_with(image_t image, const char *magic)
{
    return image.size >= strlen(magic) && memcmp(image.bytes, magic, strlen(magic)) == 0;
}

static dev_status_t check_part(image_t image, uint64_t offset, uint64_t size, const char *what,
                               dev_error_t *err)
{
    if (offset <= image.size && size <= image.size - offset)
        return DEV_OK;
    return dev_fail(err, DEV_ERR_INVALID,
                    "%s has %" PRIu64 " bytes from byte %" PRIu64 ", but there are only %zu", what,
                    size, offset, image.size);
}

static dev_status_t read_part(image_t image, uint64_t offset, size_t size, const char *what,
                              void *out_part, dev_error_t *err)
{
    DEV_TRY(check_part(image, offset, size, what, err));
    memcpy(out_part, image.bytes + offset, size);
    return DEV_OK;
}

static dev_status_t check_elf(image_t image, dev_error_t *err)
{
    Elf64_Ehdr file;
    if (!starts_with(image, ELFMAG "\2\1")) /* 64 bits, little-endian */
        return dev_fail(err, DEV_ERR_INVALID, "it is neither 64-bit ELF nor an offload bundle");
    DEV_TRY(read_part(image, 0, sizeof file, "the ELF header", &file, err));
    if ((file.e_phnum && file.e_phentsize != sizeof(Elf64_Phdr)) ||
        file.e_shentsize != sizeof(Elf64_Shdr) || file.e_shstrndx >= file.e_shnum)
        return dev_fail(err, DEV_ERR_INVALID, "the ELF header does not describe its tables");
    for (size_t i = 0; i < file.e_phnum; i++) {
        Elf64_Phdr segment;
        DEV_TRY(read_part(image, file.e_phoff + i * sizeof segment, sizeof segment,
                          "a segment's header", &segment, err));
        DEV_TRY(check_part(image, segment.p_offset, segment.p_filesz, "a segment", err));
    }
    for (size_t i = 0; i < file.e_shnum; i++) {
        Elf64_Shdr section;
        DEV_TRY(read_part(image, file.e_shoff + i * sizeof section, sizeof section,
                          "a section's header", &section, err));
        /* A vendor's own kinds of section may take no room in the file either. */
        if (section.sh_type != SHT_NOBITS && section.sh_type < SHT_LOPROC)
            DEV_TRY(check_part(image, section.sh_offset, section.sh_size, "a section", err));
    }
    return DEV_OK;
}

static dev_status_t check_offload_bundle(image_t image, dev_error_t *err)
{
    uint64_t count, at = strlen(OFFLOAD_MAGIC);
    DEV_TRY(read_part(image, at, sizeof count, "the count of entries", &count, err));
    if (count == 0 || count > 64)
        return dev_fail(err, DEV_ERR_INVALID, "it has %" PRIu64 " entries, not 1 to 64", count);
    for (at += sizeof count; count > 0; count--) {
        struct {
            uint64_t offset, size, name_size;
        } entry;
        DEV_TRY(read_part(image, at, sizeof entry, "an entry's header", &entry, err));
        DEV_TRY(check_part(image, at + sizeof entry, entry.name_size, "an entry's name", err));
        DEV_TRY(check_part(image, entry.offset, entry.size, "an entry", err));
        if (entry.size > 0) /* the host's entry is empty */
            DEV_TRY(check_elf((image_t){image.bytes + entry.offset, entry.size}, err));
        at += sizeof entry + entry.name_size;
    }
    return DEV_OK;
}

/* Only its outer size can be checked. Version 1 gives none, and version 2 only 32 bits. */
static dev_status_t check_compressed_bundle(image_t image, dev_error_t *err)
{
    struct {
        char magic[4];
        uint16_t version, method;
        uint64_t size;
    } header;
    DEV_TRY(read_part(image, 0, sizeof header, "the header", &header, err));
    if (header.version < 2)
        return dev_fail(err, DEV_ERR_INVALID,
                        "it is compressed and does not give its size: use --no-offload-compress");
    return check_part(image, 0, header.version == 2 ? (uint32_t)header.size : header.size,
                      "the compressed bundle", err);
}

dev_status_t dev_gpu_image_check(const void *image, size_t size, dev_error_t *err)
{
    image_t whole = {image, size};
    if (starts_with(whole, COMPRESSED_MAGIC))
        return check_compressed_bundle(whole, err);
    return starts_with(whole, OFFLOAD_MAGIC) ? check_offload_bundle(whole, err)
                                             : check_elf(whole, err);
}
