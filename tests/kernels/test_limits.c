/* The cgroup reader, on made-up /proc and /sys trees. */
#include "tests/test.h"

#include <ftw.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/stat.h>

#include "kernels/cpu/limits.h"

#define NONE     UINT64_MAX
#define V2_MOUNT "30 23 0:26 / /cg rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n"

static char root[64];

static int make_root(void **state)
{
    (void)state;
    snprintf(root, sizeof root, "/tmp/devd-limits-XXXXXX");
    return mkdtemp(root) == NULL;
}

static int remove_entry(const char *path, const struct stat *info, int type, struct FTW *walk)
{
    (void)info, (void)type, (void)walk;
    return remove(path);
}

static int remove_root(void **state)
{
    (void)state;
    return nftw(root, remove_entry, 8, FTW_DEPTH | FTW_PHYS);
}

static void put(const char *name, const char *text)
{
    char path[256];
    snprintf(path, sizeof path, "%s/%s", root, name);
    for (char *slash = path + strlen(root); (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        mkdir(path, 0700);
    }
    FILE *file = fopen(path, "w");
    assert_non_null(file);
    fputs(text, file);
    fclose(file);
}

static void expect(uint64_t cpus, uint64_t memory_bytes)
{
    dev_cgroup_limits_t limits = dev_cgroup_limits(root);
    assert_int_equal(limits.cpus, cpus);
    assert_int_equal(limits.memory_bytes, memory_bytes);
}

static void v2_takes_the_tightest_ancestor(void **state)
{
    (void)state;
    put("proc/self/cgroup", "0::/slurm/job:7/step\n");
    put("proc/self/mountinfo", "22 1 8:1 / / rw - ext4 /dev/sda1 rw\n" V2_MOUNT);
    put("cg/slurm/job:7/step/cpu.max", "max 100000\n");
    put("cg/slurm/job:7/step/memory.max", "max\n");
    put("cg/other/cpu.max", "1000 100000\n");
    put("memory.max", "1\n");
    expect(NONE, NONE);
    put("cg/slurm/job:7/cpu.max", "800000 100000\n");
    put("cg/slurm/cpu.max", "250000 100000\n");
    put("cg/slurm/job:7/memory.max", "8589934592\n");
    put("cg/slurm/memory.max", "17179869184\n");
    expect(3, 8589934592);
}

static void v2_in_a_namespace_is_at_the_mount(void **state)
{
    (void)state;
    put("proc/self/cgroup", "0::/\n");
    put("proc/self/mountinfo", V2_MOUNT);
    put("cg/cpu.max", "5000 100000\n");
    expect(1, NONE);
}

static void v1_in_a_container_has_its_own_cgroup_mounted(void **state)
{
    (void)state;
    put("proc/self/cgroup", "5:cpuset:/x\n4:memory:/pod/a b/sub\n3:cpuacct,cpu:/pod/a b\n");
    put("proc/self/mountinfo", "1 0 0:1 / /cg/cpuset rw - cgroup cgroup rw,cpuset\n"
                               "2 0 0:2 /pod/a\\040b /cg/cpu rw - cgroup cgroup rw,cpuacct,cpu\n"
                               "3 0 0:3 /pod/a\\040b /cg/m\\040m rw - cgroup cgroup rw,memory\n"
                               "4 0 0:3 /pod/a /cg/neighbour rw - cgroup cgroup rw,memory\n");
    put("cg/cpu/cpu.cfs_quota_us", "-1\n");
    put("cg/cpu/cpu.cfs_period_us", "50000\n");
    put("cg/m m/sub/memory.limit_in_bytes", "1048576\n");
    put("cg/neighbour/memory.limit_in_bytes", "4096\n");
    expect(NONE, 1048576);
    put("cg/cpu/cpu.cfs_quota_us", "200000\n");
    expect(4, 1048576);
}

static void missing_or_junk_files_mean_no_limit(void **state)
{
    (void)state;
    expect(NONE, NONE);
    put("proc/self/cgroup", "junk\n\n0::/\n");
    expect(NONE, NONE);
    put("proc/self/mountinfo", " - \n" V2_MOUNT);
    put("cg/cpu.max", "100 0\n");
    put("cg/memory.max", "");
    expect(NONE, NONE);
}

static void available_memory_is_the_least_that_any_level_has_left(void **state)
{
    (void)state;
    put("proc/meminfo", "MemTotal: 90 kB\nMemAvailable:      50 kB\nCached: 7 kB\n");
    put("proc/self/cgroup", "0::/job/step\n");
    put("proc/self/mountinfo", V2_MOUNT);
    put("cg/job/step/memory.max", "max\n");
    put("cg/job/step/memory.current", "100\n");
    assert_int_equal(dev_host_available_bytes(root), 50 * 1024);
    put("cg/job/step/memory.max", "5000\n");
    assert_int_equal(dev_host_available_bytes(root), 4900);
    put("cg/job/memory.max", "9000\n");
    put("cg/job/memory.current", "9500\n");
    assert_int_equal(dev_host_available_bytes(root), 0);
    put("cg/job/memory.stat", "anon 8000\nfile 1500\ninactive_file 1000\nactive_file 200\n");
    assert_int_equal(dev_host_available_bytes(root), 700);

    put("proc/self/cgroup", "4:memory:/\n");
    put("proc/self/mountinfo", "3 0 0:3 / /v1 rw - cgroup cgroup rw,memory\n");
    put("v1/memory.limit_in_bytes", "4096\n");
    put("v1/memory.usage_in_bytes", "4000\n");
    put("v1/memory.stat", "active_file 1\ntotal_inactive_file 300\ntotal_active_file 4\n");
    assert_int_equal(dev_host_available_bytes(root), 400);
}

static void threads_follow_the_affinity_mask(void **state)
{
    (void)state;
    cpu_set_t one;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    assert_int_equal(sched_setaffinity(0, sizeof one, &one), 0);
    assert_int_equal(dev_host_threads(), 1);
}

static void the_huge_page_is_the_one_that_linux_reports(void **state)
{
    (void)state;
    FILE *file = fopen("/sys/kernel/mm/transparent_hugepage/hpage_pmd_size", "r");
    if (!file)
        skip(); /* this kernel has no transparent huge pages */
    char line[32] = "";
    assert_non_null(fgets(line, sizeof line, file));
    fclose(file);
    assert_int_equal(dev_host_huge_page_bytes(), strtoull(line, NULL, 10));
}

#define TREE_TEST(test) cmocka_unit_test_setup_teardown(test, make_root, remove_root)

int main(void)
{
    const struct CMUnitTest tests[] = {
        TREE_TEST(v2_takes_the_tightest_ancestor),
        TREE_TEST(v2_in_a_namespace_is_at_the_mount),
        TREE_TEST(v1_in_a_container_has_its_own_cgroup_mounted),
        TREE_TEST(missing_or_junk_files_mean_no_limit),
        TREE_TEST(available_memory_is_the_least_that_any_level_has_left),
        cmocka_unit_test(the_huge_page_is_the_one_that_linux_reports),
        cmocka_unit_test(threads_follow_the_affinity_mask),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
