#include "kernels/cpu/limits.h"

#include <ctype.h>
#include <linux/limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#include "kernels/cpu/pool.h"

#define UNLIMITED UINT64_MAX
#define MOST_CPUS 16384 /* twice what Linux can be built for */

static FILE *open_under(const char *directory, const char *name)
{
    char path[PATH_MAX];
    int length = snprintf(path, sizeof path, "%s/%s", directory, name);
    return length < (int)sizeof path ? fopen(path, "re") : NULL;
}

/* Word number `place` of a file. "max", "-1" and a missing file all mean no limit. */
static uint64_t read_limit(const char *directory, const char *name, int place)
{
    char words[2][32];
    FILE *file = open_under(directory, name);
    if (!file)
        return UNLIMITED;
    int count = fscanf(file, "%31s %31s", words[0], words[1]);
    fclose(file);
    if (count <= place || !isdigit((unsigned char)words[place][0]))
        return UNLIMITED;
    return strtoull(words[place], NULL, 10);
}

/* The number after `key` in a file of such lines, or `absent`. */
static uint64_t read_entry(const char *directory, const char *name, const char *key,
                           uint64_t absent)
{
    uint64_t value = absent;
    FILE *file = open_under(directory, name);
    if (!file)
        return value;
    for (char line[128]; fgets(line, sizeof line, file);)
        if (strncmp(line, key, strlen(key)) == 0)
            value = strtoull(line + strlen(key), NULL, 10);
    fclose(file);
    return value;
}

static void tighten(uint64_t *limit, uint64_t other)
{
    *limit = DEV_MIN(*limit, other);
}

static uint64_t quota_cpus(uint64_t quota, uint64_t period)
{
    return quota == UNLIMITED || period == UNLIMITED || !quota || !period
               ? UNLIMITED
               : (quota - 1) / period + 1;
}

/* The names in one version of cgroups. */
typedef struct {
    const char *limit, *usage; /* files */
    const char *cache[2];      /* keys of memory.stat, for what Linux can take back */
} memory_names_t;

static void read_memory(const char *directory, memory_names_t names, dev_cgroup_limits_t *limits)
{
    uint64_t limit = read_limit(directory, names.limit, 0);
    if (limit == UNLIMITED)
        return;
    uint64_t used = read_entry(directory, names.usage, "", 0);
    for (size_t i = 0; i < DEV_COUNT(names.cache); i++) {
        uint64_t cached = read_entry(directory, "memory.stat", names.cache[i], 0);
        used -= DEV_MIN(used, cached);
    }
    tighten(&limits->memory_bytes, limit);
    tighten(&limits->available_bytes, limit - DEV_MIN(limit, used));
}

/* A directory has the files of its own version and controllers only, so all can be tried. */
static void read_cgroup(const char *directory, dev_cgroup_limits_t *limits)
{
    tighten(&limits->cpus,
            quota_cpus(read_limit(directory, "cpu.max", 0), read_limit(directory, "cpu.max", 1)));
    tighten(&limits->cpus, quota_cpus(read_limit(directory, "cpu.cfs_quota_us", 0),
                                      read_limit(directory, "cpu.cfs_period_us", 0)));
    static const memory_names_t versions[] = {
        {"memory.max", "memory.current", {"active_file ", "inactive_file "}},
        {"memory.limit_in_bytes",
         "memory.usage_in_bytes",
         {"total_active_file ", "total_inactive_file "}},
    };
    for (size_t i = 0; i < DEV_COUNT(versions); i++)
        read_memory(directory, versions[i], limits);
}

static bool list_has(const char *list, const char *word)
{
    size_t length = strlen(word);
    for (const char *at = list; at; at = (at = strchr(at, ',')) ? at + 1 : NULL)
        if (strncmp(at, word, length) == 0 && (at[length] == ',' || !at[length]))
            return true;
    return false;
}

/* mountinfo writes a space or a backslash in a path as three octal digits. */
static char *unescape(char *path)
{
    char *out = path;
    for (const char *in = path; *in; out++) {
        if (in[0] == '\\' && strspn(in + 1, "01234567") >= 3) {
            *out = (char)((in[1] - '0') << 6 | (in[2] - '0') << 3 | (in[3] - '0'));
            in += 4;
        } else {
            *out = *in++;
        }
    }
    *out = '\0';
    return path;
}

/* Reads from `cgroup` up to `top`, the cgroup that is mounted at `mount_point`. */
static void read_ancestry(const char *root, const char *mount_point, const char *top,
                          const char *cgroup, dev_cgroup_limits_t *limits)
{
    size_t shared = strcmp(top, "/") == 0 ? 0 : strlen(top);
    if (strncmp(cgroup, top, shared) != 0 || (cgroup[shared] && cgroup[shared] != '/'))
        return;
    char path[PATH_MAX];
    if (snprintf(path, sizeof path, "%s%s%s", root, mount_point, cgroup + shared) >=
        (int)sizeof path)
        return;
    char *below_mount = path + strlen(root) + strlen(mount_point);
    for (char *end = strchr(path, '\0'); end; end = strrchr(below_mount, '/')) {
        *end = '\0';
        read_cgroup(path, limits);
    }
}

/* `controller` is one of cgroup v1's, or NULL for v2. */
static void read_hierarchy(const char *root, const char *controller, const char *cgroup,
                           dev_cgroup_limits_t *limits)
{
    FILE *mounts = open_under(root, "proc/self/mountinfo");
    if (!mounts)
        return;
    char *line = NULL;
    for (size_t capacity = 0; getline(&line, &capacity, mounts) > 0;) {
        char top[4096], mount_point[4096], type[16], options[256];
        const char *tail = strstr(line, " - ");
        if (!tail || sscanf(line, "%*s %*s %*s %4095s %4095s", top, mount_point) != 2 ||
            sscanf(tail, " - %15s %*s %255s", type, options) != 2)
            continue;
        if (controller ? strcmp(type, "cgroup") == 0 && list_has(options, controller)
                       : strcmp(type, "cgroup2") == 0)
            read_ancestry(root, unescape(mount_point), unescape(top), cgroup, limits);
    }
    free(line);
    fclose(mounts);
}

dev_cgroup_limits_t dev_cgroup_limits(const char *root)
{
    dev_cgroup_limits_t limits = {UNLIMITED, UNLIMITED, UNLIMITED};
    FILE *memberships = open_under(root, "proc/self/cgroup");
    if (!memberships)
        return limits;
    char *line = NULL;
    for (size_t capacity = 0; getline(&line, &capacity, memberships) > 0;) {
        char *rest = line; /* "4:cpu,cpuacct:/a/b", or "0::/a/b" in v2 */
        strsep(&rest, ":");
        const char *controllers = strsep(&rest, ":"), *cgroup = strsep(&rest, "\n");
        if (!cgroup)
            continue;
        if (!*controllers)
            read_hierarchy(root, NULL, cgroup, &limits);
        else if (list_has(controllers, "cpu"))
            read_hierarchy(root, "cpu", cgroup, &limits);
        else if (list_has(controllers, "memory"))
            read_hierarchy(root, "memory", cgroup, &limits);
    }
    free(line);
    fclose(memberships);
    return limits;
}

unsigned dev_host_threads(void)
{
    cpu_set_t mask[MOST_CPUS / CPU_SETSIZE];
    long cpus = sched_getaffinity(0, sizeof mask, mask) == 0 ? CPU_COUNT_S(sizeof mask, mask)
                                                             : sysconf(_SC_NPROCESSORS_ONLN);
    uint64_t threads = cpus > 1 ? (uint64_t)cpus : 1;
    tighten(&threads, dev_cgroup_limits("").cpus);
    tighten(&threads, DEV_MAX_THREADS);
    return (unsigned)threads;
}

uint64_t dev_host_memory_bytes(void)
{
    uint64_t bytes = (uint64_t)sysconf(_SC_PHYS_PAGES) * (uint64_t)sysconf(_SC_PAGESIZE);
    tighten(&bytes, dev_cgroup_limits("").memory_bytes);
    return bytes;
}

/* A huge page replaces one page table, which is a page of 8-byte entries. */
size_t dev_host_huge_page_bytes(void)
{
    size_t page = (size_t)sysconf(_SC_PAGESIZE);
    return page / sizeof(uint64_t) * page;
}

uint64_t dev_host_available_bytes(const char *root)
{
    uint64_t bytes = read_entry(root, "proc/meminfo", "MemAvailable:", UNLIMITED / 1024) * 1024;
    tighten(&bytes, dev_cgroup_limits(root).available_bytes);
    return bytes;
}
