#include "server/worker/exec/tuning.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <jansson.h>
#include <stdio.h>
#include <string.h>
#include <sys/file.h>
#include <unistd.h>

#include "proto/base/file.h"
#include "proto/wire/wire.h"
#include "server/log.h"

#define MAX_FILE_BYTES (4 * DEV_MIB)

tuning_shape_t tuning_shape_of(const dev_op_t *matmul)
{
    return (tuning_shape_t){matmul->code, matmul->in[DEV_IN_A].layout.dtype,
                            matmul->in[DEV_IN_B].layout.dtype, matmul->out.layout.dtype,
                            matmul->args.matmul};
}

/* "matmul bf16[M,K] mxfp4[N,K] bf16 batch=1 m=16 n=4096 k=4096" */
static dev_text_t key_of(const tuning_shape_t *shape)
{
    const dev_matmul_args_t *args = &shape->args;
    int64_t m = 1;
    while (m < args->m)
        m *= 2;
    dev_text_t key;
    snprintf(key.text, sizeof key.text,
             "%s %s[%s] %s[%s] %s batch=%" PRId64 " m=%" PRId64 " n=%" PRId64 " k=%" PRId64,
             dev_op_def(shape->code)->name, dev_dtype_name(shape->a),
             args->transpose_a ? "K,M" : "M,K", dev_dtype_name(shape->b),
             args->transpose_b ? "N,K" : "K,N", dev_dtype_name(shape->out), args->batch, m, args->n,
             args->k);
    return key;
}

static bool same_key(const tuning_shape_t *x, const tuning_shape_t *y)
{
    const dev_matmul_args_t *a = &x->args, *b = &y->args;
    return x->code == y->code && x->a == y->a && x->b == y->b && x->out == y->out &&
           a->batch == b->batch && a->m == b->m && a->n == b->n && a->k == b->k &&
           a->transpose_a == b->transpose_a && a->transpose_b == b->transpose_b;
}

const char *tuning_find(tuning_t *tuning, const tuning_shape_t *shape)
{
    if (!tuning->winners)
        return NULL;
    const dev_matmul_args_t *args = &shape->args;
    uint64_t sizes = (uint64_t)args->m ^ (uint64_t)args->n << 16 ^ (uint64_t)args->k << 32;
    size_t at =
        ((sizes + shape->b) * UINT64_C(0x9E3779B97F4A7C15) >> 48) % DEV_COUNT(tuning->recent);
    if (!same_key(&tuning->recent[at].shape, shape)) {
        tuning->recent[at].shape = *shape;
        tuning->recent[at].kernel =
            json_string_value(json_object_get(tuning->winners, key_of(shape).text));
    }
    return tuning->recent[at].kernel;
}

void tuning_open(tuning_t *tuning, const char *state_dir, const char *kind,
                 const backend_info_t *info)
{
    dev_text_t model;
    snprintf(model.text, sizeof model.text, "%.15s-%s-%s", kind, info->arch, info->description);
    for (char *c = model.text; *c; c++)
        *c = isalnum((unsigned char)*c) || *c == '-' ? *c : '_';
    *tuning = (tuning_t){.winners = NULL};
    if (*state_dir)
        snprintf(tuning->path, sizeof tuning->path, "%s/tuning/%s.json", state_dir, model.text);
    tuning_refresh(tuning);
}

void tuning_close(tuning_t *tuning)
{
    json_decref(tuning->winners);
    tuning->winners = NULL;
    tuning->version++;
    memset(tuning->recent, 0, sizeof tuning->recent);
}

/* Gives NULL if there is no file. */
static dev_status_t read_winners(const char *path, json_t **out_winners, dev_error_t *err)
{
    struct stat file;
    *out_winners = NULL;
    if (stat(path, &file) != 0)
        return DEV_OK;
    if (!S_ISREG(file.st_mode) || (size_t)file.st_size > MAX_FILE_BYTES)
        return dev_fail(err, DEV_ERR_SYSTEM, "%s is no file of at most %zu bytes", path,
                        MAX_FILE_BYTES);
    json_error_t why;
    json_t *root = json_load_file(path, 0, &why), *winners = json_object_get(root, "winners");
    json_int_t version = json_integer_value(json_object_get(root, "version"));
    dev_status_t status = DEV_OK;
    if (!root)
        status = dev_fail(err, DEV_ERR_SYSTEM, "%s, line %d: %s", path, why.line, why.text);
    else if (version != TUNING_VERSION)
        status = dev_fail(err, DEV_ERR_SYSTEM, "%s has version %lld, and this devd reads only %d",
                          path, (long long)version, TUNING_VERSION);
    else if (!json_is_object(winners))
        status = dev_fail(err, DEV_ERR_SYSTEM, "%s has no object \"winners\"", path);
    else
        *out_winners = json_incref(winners);
    json_decref(root);
    return status;
}

void tuning_refresh(tuning_t *tuning)
{
    struct stat now, *seen = &tuning->seen;
    if (stat(tuning->path, &now) != 0)
        now = (struct stat){0};
    if (now.st_ino == seen->st_ino && now.st_size == seen->st_size &&
        memcmp(&now.st_ctim, &seen->st_ctim, sizeof now.st_ctim) == 0)
        return;
    *seen = now;
    tuning_close(tuning);
    dev_error_t err;
    if (read_winners(tuning->path, &tuning->winners, &err) != DEV_OK)
        log_line(LOG_WARNING, "ignoring the tuned kernels: %s", err.message);
}

static dev_status_t refuse(const char *path, int error, dev_error_t *err)
{
    return dev_fail(err, DEV_ERR_SYSTEM, "cannot write %.700s: %s; see devd's --state-dir", path,
                    strerror(error));
}

static dev_status_t write_winners(const tuning_t *tuning, json_t *winners, dev_error_t *err)
{
    json_t *root = json_pack("{si sO}", "version", TUNING_VERSION, "winners", winners);
    if (!root)
        return dev_out_of_memory(err);
    dev_draft_t draft = {AT_FDCWD, tuning->path, .mode = 0644, .durable = true};
    int error = dev_draft_open(&draft);
    if (!error && (json_dumpf(root, draft.stream, JSON_INDENT(2) | JSON_SORT_KEYS) != 0 ||
                   fputc('\n', draft.stream) == EOF))
        error = errno;
    if (!error)
        error = dev_draft_commit(&draft);
    dev_draft_close(&draft);
    json_decref(root);
    return draft.renamed ? DEV_OK : refuse(tuning->path, error, err);
}

/* From the file, not from memory: another worker may have added to it. */
static dev_status_t update(const tuning_t *tuning, const char *key, const char *kernel,
                           dev_error_t *err)
{
    json_t *winners;
    if (read_winners(tuning->path, &winners, err) != DEV_OK) {
        dev_error_append(err, "; mend it or remove it");
        return DEV_ERR_SYSTEM;
    }
    winners = winners ? winners : json_object();
    json_object_del(winners, key);
    dev_status_t status;
    if (kernel && json_object_size(winners) >= TUNING_MAX_SHAPES)
        status = dev_fail(err, DEV_ERR_LIMIT, "%.700s is full, at %d shapes", tuning->path,
                          TUNING_MAX_SHAPES);
    else if (kernel && json_object_set_new(winners, key, json_string(kernel)) != 0)
        status = dev_out_of_memory(err);
    else
        status = write_winners(tuning, winners, err);
    json_decref(winners);
    return status;
}

dev_status_t tuning_store(tuning_t *tuning, const tuning_shape_t *shape, const char *kernel,
                          dev_error_t *err)
{
    if (!*tuning->path)
        return dev_fail(err, DEV_ERR_UNSUPPORTED,
                        "devd has no state directory: start it with --state-dir");
    char path[sizeof tuning->path + 8];
    snprintf(path, sizeof path, "%s.lock", tuning->path);
    int error = dev_file_make_folders(path, 0755);
    if (error)
        return refuse(path, error, err);
    int lock = open(path, O_WRONLY | O_CREAT | O_CLOEXEC | O_NOFOLLOW, 0644);
    if (lock < 0)
        return refuse(path, errno, err);
    dev_status_t status = flock(lock, LOCK_EX) == 0
                              ? update(tuning, key_of(shape).text, kernel, err)
                              : refuse(path, errno, err);
    close(lock);
    tuning->seen = (struct stat){0}; /* a new file may repeat the old one's number and time */
    tuning_refresh(tuning);
    return status;
}
