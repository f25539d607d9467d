#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdarg.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/resource.h>
#include <sys/stat.h>
#include <unistd.h>

#include "client/lib/trace/trace.h"

#define BUFFER_BYTES (64 * DEV_KIB)
#define EVENT_BYTES  DEV_KIB /* above any: each has at most two texts */
#define FILE_BYTES   ((off_t)1 << 30)

/* Every event follows a comma, so the array starts with one that says nothing. */
static const char opening[] = "[{\"name\":\"devd\",\"ph\":\"M\",\"pid\":0,\"args\":{}}";
static const char closing[] = "\n]\n";
#define CLOSING_BYTES (sizeof closing - 1)

/* Each is a lock on one byte. A writer is a process; a user is an open file, which forks share. */
enum { WRITER_BYTE, USER_BYTE };

static struct {
    pthread_mutex_t lock;
    int fd;
    pid_t process; /* 0 until it has added an event */
    bool full;
    int64_t flushed_ns;
    char *buffer;
    size_t size;
} file = {PTHREAD_MUTEX_INITIALIZER, .fd = -1};

static bool lock_byte(int fd, int command, short type, off_t byte)
{
    struct flock range = {.l_type = type, .l_start = byte, .l_len = 1};
    return TEMP_FAILURE_RETRY(fcntl(fd, command, &range)) == 0;
}

static bool put_closing(int fd, off_t at)
{
    return pwrite(fd, closing, CLOSING_BYTES, at) == CLOSING_BYTES &&
           ftruncate(fd, at + (off_t)CLOSING_BYTES) == 0;
}

/* The first user empties the file. */
static bool join(int fd)
{
    lock_byte(fd, F_SETLKW, F_WRLCK, WRITER_BYTE);
    bool alone = lock_byte(fd, F_OFD_SETLK, F_WRLCK, USER_BYTE) || errno != EAGAIN;
    lock_byte(fd, F_OFD_SETLK, F_RDLCK, USER_BYTE);
    ssize_t size = sizeof opening - 1;
    bool joined = !alone || (pwrite(fd, opening, (size_t)size, 0) == size && put_closing(fd, size));
    int cause = errno;
    lock_byte(fd, F_SETLK, F_UNLCK, WRITER_BYTE);
    errno = cause;
    return joined;
}

static dev_status_t open_locked(dev_error_t *err)
{
    const char *path = secure_getenv("DEVD_TRACE");
    if (file.fd >= 0 || !path || !*path)
        return DEV_OK;
    if (!file.buffer && !(file.buffer = malloc(BUFFER_BYTES)))
        return dev_out_of_memory(err);
    struct stat about;
    int fd = open(path, O_RDWR | O_CREAT | O_CLOEXEC | O_NOCTTY, 0666);
    bool other_kind = fd >= 0 && fstat(fd, &about) == 0 && !S_ISREG(about.st_mode);
    if (fd >= 0 && !other_kind && join(fd)) {
        file.fd = fd;
        return DEV_OK;
    }
    dev_error_set(err, DEV_ERR_SYSTEM,
                  "cannot write a trace to %s: %s; correct or unset DEVD_TRACE", path,
                  other_kind ? "it is not a regular file" : strerror(errno));
    if (fd >= 0)
        close(fd);
    return DEV_ERR_SYSTEM;
}

dev_status_t dev_trace_file_open(bool *out_on, dev_error_t *err)
{
    pthread_mutex_lock(&file.lock);
    dev_status_t status = open_locked(err);
    *out_on = file.fd >= 0;
    pthread_mutex_unlock(&file.lock);
    return status;
}

/* To pass the process's own limit would raise SIGXFSZ. */
static off_t most_bytes(void)
{
    struct rlimit limit;
    return getrlimit(RLIMIT_FSIZE, &limit) == 0 && limit.rlim_cur < (rlim_t)FILE_BYTES
               ? (off_t)limit.rlim_cur
               : FILE_BYTES;
}

static void flush_locked(void)
{
    file.flushed_ns = dev_now_ns();
    if (file.size == 0)
        return;
    memcpy(file.buffer + file.size, closing, CLOSING_BYTES);
    ssize_t size = (ssize_t)(file.size + CLOSING_BYTES);
    file.size = 0;
    lock_byte(file.fd, F_SETLKW, F_WRLCK, WRITER_BYTE);
    off_t end = lseek(file.fd, -(off_t)CLOSING_BYTES, SEEK_END);
    file.full = end < 0 || end + size > most_bytes();
    if (!file.full && pwrite(file.fd, file.buffer, (size_t)size, end) != size) {
        put_closing(file.fd, end);
        file.full = true;
    }
    lock_byte(file.fd, F_SETLK, F_UNLCK, WRITER_BYTE);
}

void dev_trace_file_flush(bool always)
{
    pthread_mutex_lock(&file.lock);
    if (always || dev_now_ns() - file.flushed_ns >= DEV_TRACE_FLUSH_MS * DEV_MS)
        flush_locked();
    pthread_mutex_unlock(&file.lock);
}

static void name_process(void)
{
    file.process = getpid();
    file.size += (size_t)snprintf(
        file.buffer + file.size, EVENT_BYTES,
        ",\n{\"pid\":%d,\"name\":\"process_name\",\"ph\":\"M\",\"args\":{\"name\":\"%s\"}}",
        (int)file.process, dev_trace_file_escape(program_invocation_short_name).text);
}

void dev_trace_file_add(const char *format, ...)
{
    char members[EVENT_BYTES - 32];
    va_list arguments;
    va_start(arguments, format);
    int size = vsnprintf(members, sizeof members, format, arguments);
    va_end(arguments);

    pthread_mutex_lock(&file.lock);
    if (file.size + 3 * EVENT_BYTES > BUFFER_BYTES)
        flush_locked();
    if (!file.full && size < (int)sizeof members) {
        if (!file.process)
            name_process();
        file.size += (size_t)snprintf(file.buffer + file.size, EVENT_BYTES, ",\n{\"pid\":%d,%s}",
                                      (int)file.process, members);
    }
    pthread_mutex_unlock(&file.lock);
}

dev_text_t dev_trace_file_escape(const char *text)
{
    char plain[sizeof(dev_text_t) / 2];
    dev_text_copy(plain, sizeof plain, text, strlen(text));
    dev_text_t escaped;
    char *out = escaped.text;
    for (const char *in = plain; *in; *out++ = *in++)
        if (*in == '"' || *in == '\\')
            *out++ = '\\';
    *out = '\0';
    return escaped;
}

/* A parent holds the file open for its children, or each that ran alone would empty it. */
static void before_fork(void)
{
    dev_error_t ignored;
    pthread_mutex_lock(&file.lock);
    open_locked(&ignored);
}

static void in_parent(void)
{
    pthread_mutex_unlock(&file.lock);
}

static void in_child(void)
{
    file.size = 0;
    file.process = 0;
    pthread_mutex_unlock(&file.lock);
}

__attribute__((constructor)) static void watch_forks(void)
{
    pthread_atfork(before_fork, in_parent, in_child);
}

/* exit() may come from a signal handler that has interrupted the lock's holder. */
__attribute__((destructor)) static void flush_at_exit(void)
{
    if (pthread_mutex_trylock(&file.lock) != 0)
        return;
    flush_locked();
    pthread_mutex_unlock(&file.lock);
}
