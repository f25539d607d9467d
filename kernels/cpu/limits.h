/* How much of the host this process may use. */
#ifndef DEV_KERNELS_CPU_LIMITS_H
#define DEV_KERNELS_CPU_LIMITS_H

#include <stddef.h>
#include <stdint.h>

/* The CPUs of the affinity mask, or the cgroup quota if that is less. At least 1. */
unsigned dev_host_threads(void);

/* The RAM, or the cgroup's memory limit if that is less. */
uint64_t dev_host_memory_bytes(void);

/* The size of a transparent huge page: 2 MiB with pages of 4 KiB, but 512 MiB with the 64 KiB pages
 * of many Arm servers. It makes no system call. */
size_t dev_host_huge_page_bytes(void);

/* The tightest limits on the process's cgroup and its ancestors, in cgroup v1 and v2 alike. Each is
 * UINT64_MAX where there is none, or where it cannot be read. */
typedef struct {
    uint64_t cpus; /* the quota, rounded up */
    uint64_t memory_bytes;
    uint64_t available_bytes; /* what is left under a memory limit, counting cached files as free */
} dev_cgroup_limits_t;

/* `root` goes before every path that is read: "" for this host. */
dev_cgroup_limits_t dev_cgroup_limits(const char *root);

/* What can be allocated now: the host's available memory, or the cgroup's if that is less. */
uint64_t dev_host_available_bytes(const char *root);

#endif
