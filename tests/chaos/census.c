#include "tests/chaos/census.h"

#include <dirent.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <unistd.h>

#define POLL_US 200000
#define REST_NS (3 * DEV_S / 2) /* the daemon gives memory back after a second at rest */

/* The front has glibc keep this much for chunks, and no trim reaches the top of the heap of
 * libzmq's thread. */
#define FRONT_KEEPS_KIB (2 * DEV_WINDOW / DEV_KIB)

/* What the allocator keeps varies. A sanitizer's keeps far more, and has its own check for leaks.
 */
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
#define SLACK_KIB (UINT64_MAX / 2)
#else
#define SLACK_KIB 2048
#endif

static dev_text_t proc_path(pid_t pid, const char *name)
{
    dev_text_t path;
    snprintf(path.text, sizeof path.text, "/proc/%d/%s", (int)pid, name);
    return path;
}

static uint64_t count_entries(pid_t pid, const char *name)
{
    uint64_t count = 0;
    DIR *folder = opendir(proc_path(pid, name).text);
    for (const struct dirent *entry; folder && (entry = readdir(folder));)
        count += entry->d_name[0] != '.';
    if (folder)
        closedir(folder);
    return count;
}

/* Over the lines that have `word`: the numbers that follow it, or else how many they are. */
static uint64_t sum_lines(pid_t pid, const char *name, const char *word, bool numbers)
{
    uint64_t sum = 0;
    char line[512];
    FILE *file = fopen(proc_path(pid, name).text, "re");
    for (const char *at; file && fgets(line, sizeof line, file);)
        if ((at = strstr(line, word)))
            sum += numbers ? strtoull(at + strlen(word), NULL, 10) : 1;
    if (file)
        fclose(file);
    return sum;
}

/* Returns its resident KiB. */
static uint64_t add_process(census_t *census, pid_t pid)
{
    census->descriptors += count_entries(pid, "fd");
    census->threads += count_entries(pid, "task");
    census->channels += sum_lines(pid, "maps", "devd-channel", false);
    return sum_lines(pid, "status", "RssAnon:", true) + sum_lines(pid, "status", "RssShmem:", true);
}

/* False while a device has no worker. */
static bool take_census(pid_t daemon, census_t *out_census)
{
    device_state_t devices[DEVICES];
    node_info(devices);
    usleep(POLL_US); /* for the daemon to close the query's own connection */
    *out_census = (census_t){0};
    out_census->front_kib = add_process(out_census, daemon);
    for (size_t i = 0; i < DEVICES; i++) {
        if (!devices[i].ready)
            return false;
        out_census->sessions += devices[i].sessions;
        out_census->device_bytes += devices[i].memory;
        out_census->workers_kib += add_process(out_census, devices[i].worker);
    }
    return true;
}

static bool is_empty(const census_t *census)
{
    return census->sessions == 0 && census->device_bytes == 0 && census->channels == 0;
}

static bool is_within(const census_t *now, const census_t *baseline)
{
    return now->descriptors <= baseline->descriptors && now->threads <= baseline->threads &&
           now->workers_kib <= baseline->workers_kib + SLACK_KIB &&
           now->front_kib <= baseline->front_kib + FRONT_KEEPS_KIB + SLACK_KIB;
}

static void print_descriptors(pid_t pid)
{
    DIR *folder = opendir(proc_path(pid, "fd").text);
    fprintf(stderr, "process %d has open:", (int)pid);
    for (const struct dirent *entry; folder && (entry = readdir(folder));) {
        char target[256] = "";
        if (readlinkat(dirfd(folder), entry->d_name, target, sizeof target - 1) > 0)
            fprintf(stderr, " %s=%s", entry->d_name, target);
    }
    fputc('\n', stderr);
    if (folder)
        closedir(folder);
}

static void print_all_descriptors(pid_t daemon)
{
    device_state_t devices[DEVICES];
    print_descriptors(daemon);
    node_info(devices);
    for (size_t i = 0; i < DEVICES; i++)
        print_descriptors(devices[i].worker);
}

/* Modules are dropped again and again, since a killed client may have left one on its way. */
census_t census_take(pid_t daemon, const census_t *baseline)
{
    census_t now, rested = {0};
    for (int64_t start_ns = dev_now_ns(), since_ns = start_ns;;) {
        bool empty = take_census(daemon, &now) && is_empty(&now);
        if (!empty || now.descriptors != rested.descriptors || now.workers_kib < rested.workers_kib)
            since_ns = dev_now_ns();
        rested = now;
        if (dev_now_ns() - since_ns > REST_NS && (!baseline || is_within(&now, baseline)))
            return now;
        if (dev_now_ns() - start_ns > PATIENCE_NS) {
            report(&board->errors, "the daemon has not come back to its baseline");
            print_all_descriptors(daemon);
            return now;
        }
        if (now.sessions == 0 && now.device_bytes > 0)
            node_drop_modules();
    }
}
