#include "client/lib/checkpoint/files.h"

#include <string.h>

#define CONVERT                                                                                    \
    "use the model's .safetensors files, or, if you trust this one, load it in PyTorch and write " \
    "it with safetensors.torch.save_file()"
#define PICKLE "a Python pickle, which can run code and is never loaded: " CONVERT
#define DOWNLOAD                                                                                   \
    "download it again from a /resolve/ address, not a /blob/ one, and log in if the model is "    \
    "gated"
#define UNPACK "compressed: unpack it first"

static const struct {
    const char *start, *description;
} formats[] = {
    {"version https://git-lfs", "a Git LFS pointer, not the weights: run `git lfs pull` in its "
                                "repository, or fetch the model with `hf download`"},
    {"PK\x03\x04", "a zip archive, as PyTorch's pickles (.bin, .pt) are, and those can run code "
                   "and are never loaded: " CONVERT},
    {"\x80\x02", PICKLE},
    {"\x80\x03", PICKLE},
    {"\x80\x04", PICKLE},
    {"\x80\x05", PICKLE},
    {"GGUF", "a GGUF file, whose layouts are llama.cpp's own: use the safetensors checkpoint that "
             "it was made from, which can be quantised as it loads"},
    {"<", "an HTML or XML page, not the weights: " DOWNLOAD},
    {"{\"error\"", "a server's error message, not the weights: " DOWNLOAD},
    {"Entry not found", "a server's error message, not the weights: " DOWNLOAD},
    {"Access to model", "a server's error message, not the weights: " DOWNLOAD},
    {"\x89HDF", "an HDF5 file: use the model's .safetensors files"},
    {"\x93NUMPY", "a NumPy array: write it with safetensors.numpy.save_file()"},
    {"\x1F\x8B", UNPACK},
    {"\x28\xB5\x2F\xFD", UNPACK},
};

dev_status_t dev_refuse_wrong_format(const dev_file_t *file, dev_error_t *err)
{
    char head[128] = {0};
    size_t size = DEV_MIN((size_t)file->opened.st_size, sizeof head - 1);
    if (size == 0)
        return dev_fail(err, DEV_ERR_FORMAT, "%s is empty: download or copy it again", file->shown);
    DEV_TRY(dev_file_read(file, 0, head, size, err));
    const char *start = head + strspn(head, DEV_BYTE_ORDER_MARK " \t\r\n");
    for (size_t i = 0; i < DEV_COUNT(formats); i++)
        if (strncmp(start, formats[i].start, strlen(formats[i].start)) == 0)
            return dev_fail(err, DEV_ERR_FORMAT, "%s is %s", file->shown, formats[i].description);
    return DEV_OK;
}
