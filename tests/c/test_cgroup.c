/* Control groups, on trees of files shaped like those of hosts and containers. */
#include "base/cgroup.h"
#include "base/span.h"
#include "support/scratch.h"
#include "support/testing.h"

#include <stdio.h>
#include <sys/stat.h>

#define MIB ((uint64_t)1 << 20)
#define NO_LIMIT_V1 "9223372036854771712\n"

static const char *root;

static void put(const char *name, const char *content) {
    char path[256];
    snprintf(path, sizeof path, "%s/%s", root, name);
    for (char *slash = strchr(path, '/'); slash; slash = strchr(slash + 1, '/')) {
        *slash = '\0';
        mkdir(path, 0700);
        *slash = '/';
    }
    test_write_file(path, cria_str_of(content));
}

static void begin(const char *name, const char *groups, const char *mounts) {
    root = name;
    put("proc/self/cgroup", groups);
    put("proc/self/mountinfo", mounts);
}

static void expect(uint64_t n_cores, uint64_t free_bytes) {
    assert_int_equal(cria_cgroup_cores(root), n_cores);
    assert_int_equal(cria_cgroup_free_bytes(root), free_bytes);
}

static void version_2_takes_the_tightest_of_nested_groups(void **state) {
    (void)state;
    begin("v2", "0::/pod/job\n", "30 24 0:26 / /sys/fs/cgroup rw,nosuid shared:4 - cgroup2 cgroup2 rw,nsdelegate\n");
    put("sys/fs/cgroup/pod/job/cpu.max", "max 100000\n");
    put("sys/fs/cgroup/pod/job/memory.max", "max\n");
    expect(UINT64_MAX, UINT64_MAX);

    put("sys/fs/cgroup/pod/job/cpu.max", "800000 100000\n");
    put("sys/fs/cgroup/pod/job/memory.max", "536870912\n");
    put("sys/fs/cgroup/pod/job/memory.stat", "anon 10485760\nfile 400000000\nshmem 2097152\nanon_thp 4194304\n");
    expect(8, 500 * MIB);

    /* The pod's limit is the larger, but a neighbour has used most of it. */
    put("sys/fs/cgroup/pod/cpu.max", "125000 50000\n");
    put("sys/fs/cgroup/pod/memory.max", "1073741824\n");
    put("sys/fs/cgroup/pod/memory.stat", "anon 968884224\n");
    expect(3, 100 * MIB);

    put("sys/fs/cgroup/pod/memory.high", "900000000\n");
    expect(3, 0);
}

static void version_1_has_a_tree_for_each_controller(void **state) {
    (void)state;
    begin("v1", "5:cpuset:/other\n4:memory:/slurm/job_7\n3:cpuacct,cpu:/batch/step\n1:name=systemd:/\n0::/\n",
          "31 25 0:27 / /sys/fs/cgroup/unified rw - cgroup2 cgroup2 rw\n"
          "32 25 0:28 / /sys/fs/cgroup/cpu,cpuacct rw shared:9 - cgroup cgroup rw,cpu,cpuacct\n"
          "33 25 0:29 / /sys/fs/cgroup/cpuset rw - cgroup cgroup rw,cpuset\n"
          "34 25 0:30 / /cgroup/ram rw - cgroup none rw,memory\n");
    put("sys/fs/cgroup/cpu,cpuacct/batch/step/cpu.cfs_quota_us", "-1\n");
    put("sys/fs/cgroup/cpu,cpuacct/batch/step/cpu.cfs_period_us", "100000\n");
    put("cgroup/ram/slurm/job_7/memory.limit_in_bytes", NO_LIMIT_V1);
    expect(UINT64_MAX, UINT64_MAX);

    put("sys/fs/cgroup/cpu,cpuacct/batch/cpu.cfs_quota_us", "50000\n");
    put("sys/fs/cgroup/cpu,cpuacct/batch/cpu.cfs_period_us", "100000\n");
    put("cgroup/ram/slurm/memory.limit_in_bytes", "1073741824\n");
    put("cgroup/ram/slurm/memory.stat", "rss 0\ntotal_cache 900000000\ntotal_rss 25165824\ntotal_rss_huge 0\n");
    expect(1, 1000 * MIB);
}

static void a_container_sees_version_1_from_its_own_group_down(void **state) {
    (void)state;
    begin("container", "4:memory:/a\\x2db c/worker\n3:cpu:/docker/f00\n",
          "52 50 0:28 /docker/f00 /sys/fs/cgroup/cpu ro master:9 - cgroup cgroup rw,cpu\n"
          "53 50 0:28 /docker/f0 /mnt/neighbour ro - cgroup cgroup rw,cpu\n"
          "54 50 0:30 /a\\134x2db\\040c /sys/fs/cgroup/memory ro - cgroup cgroup rw,memory\n");
    put("sys/fs/cgroup/cpu/cpu.cfs_quota_us", "400000\n");
    put("sys/fs/cgroup/cpu/cpu.cfs_period_us", "100000\n");
    put("sys/fs/cgroup/memory/memory.limit_in_bytes", NO_LIMIT_V1);
    put("sys/fs/cgroup/memory/memory.stat", "hierarchical_memory_limit 314572800\ntotal_rss 0\n");
    expect(4, 300 * MIB);
    put("sys/fs/cgroup/memory/worker/memory.limit_in_bytes", "104857600\n");
    expect(4, 100 * MIB);
}

static void missing_and_odd_files_set_no_limit(void **state) {
    (void)state;
    root = "absent";
    expect(UINT64_MAX, UINT64_MAX);
    begin("odd", "\n3\n2:cpu\n4:memory:/\n0::/", "\n - \n1 2 - cgroup\n1 2 - cgroup2 x\n1 2 3 / /g - cgroup2 x y");
    put("g/cpu.max", "");
    put("g/memory.max", "\n");
    expect(UINT64_MAX, UINT64_MAX);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(version_2_takes_the_tightest_of_nested_groups),
        cmocka_unit_test(version_1_has_a_tree_for_each_controller),
        cmocka_unit_test(a_container_sees_version_1_from_its_own_group_down),
        cmocka_unit_test(missing_and_odd_files_set_no_limit),
    };
    return cmocka_run_group_tests(tests, test_enter_scratch, test_leave_scratch);
}
