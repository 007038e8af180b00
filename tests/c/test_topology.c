/* Machines that hwloc makes up, handed to cria as an administrator's would be: through hwloc's variables. */
#include "base/span.h"
#include "base/system_files.h"
#include "base/topology.h"
#include "support/testing.h"

#include <hwloc.h>
#include <linux/mempolicy.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <sys/wait.h>
#include <unistd.h>

static const uint64_t NO_QUOTA = UINT64_MAX;

static cria_topology read_with(const char *variable, const char *value) {
    cria_topology topology;
    setenv(variable, value, 1);
    cria_topology_read(&topology);
    unsetenv(variable);
    return topology;
}

static cria_cores count(const cria_topology *topology, size_t first_cpu, size_t last_cpu, uint64_t quota) {
    cpu_set_t allowed;
    CPU_ZERO(&allowed);
    for (size_t cpu = first_cpu; cpu <= last_cpu; cpu++) CPU_SET(cpu, &allowed);
    return cria_topology_count(topology, &allowed, quota);
}

static void expect(cria_cores got, cria_cores wanted) {
    assert_int_equal(got.n_cores, wanted.n_cores);
    assert_int_equal(got.n_worthwhile, wanted.n_worthwhile);
    assert_int_equal(got.most_on_a_node, wanted.most_on_a_node);
    assert_int_equal(got.nodes, wanted.nodes);
}

TEST(cores_and_nodes_are_counted_within_the_mask_and_the_quota) {
    cria_topology server = read_with("HWLOC_SYNTHETIC", "package:2 numa:2 l3:3 core:8 pu:2");
    expect(count(&server, 0, 191, NO_QUOTA), (cria_cores){96, 96, 24, 0xF});
    expect(count(&server, 0, 191, 10), (cria_cores){10, 10, 24, 0xF});
    expect(count(&server, 96, 191, NO_QUOTA), (cria_cores){48, 48, 24, 0xC});
    expect(count(&server, 45, 48, NO_QUOTA), (cria_cores){3, 3, 2, 0x3});
    expect(count(&server, 50, 51, NO_QUOTA), (cria_cores){1, 1, 1, 0x2});
}

TEST(a_cores_cpus_need_not_be_neighbours) {
    cria_topology desktop = read_with("HWLOC_SYNTHETIC", "core:4 pu:2(indexes=0,4,1,5,2,6,3,7)");
    expect(count(&desktop, 0, 3, NO_QUOTA), (cria_cores){4, 4, 4, 1});
    expect(count(&desktop, 0, 7, NO_QUOTA), (cria_cores){4, 4, 4, 1});
}

TEST(a_second_memory_beside_the_same_cores_is_not_used) {
    cria_topology server = read_with("HWLOC_SYNTHETIC", "package:2 [numa] [numa] core:4 pu:1");
    expect(count(&server, 0, 7, NO_QUOTA), (cria_cores){8, 8, 4, 0x5});
}

TEST(cpus_that_hwloc_does_not_know_are_cores) {
    cria_topology small = read_with("HWLOC_SYNTHETIC", "core:1 pu:2");
    expect(count(&small, 0, 3, NO_QUOTA), (cria_cores){3, 3, 3, 1});
}

typedef struct {
    const char *cpus, *capacity, *megahertz;
} kind_of_core;

static cria_topology read_hybrid(kind_of_core first, kind_of_core second) {
    hwloc_topology_t machine;
    CHECK(hwloc_topology_init(&machine) == 0 && hwloc_topology_set_synthetic(machine, "core:24 pu:1") == 0 &&
              hwloc_topology_load(machine) == 0,
          "hwloc cannot make up a machine");
    hwloc_bitmap_t cpus = hwloc_bitmap_alloc();
    const kind_of_core kinds[] = {first, second};
    for (size_t i = 0; i < CRIA_COUNT(kinds); i++) {
        struct hwloc_info_s figures[] = {{"FrequencyMaxMHz", (char *)kinds[i].megahertz},
                                         {"LinuxCapacity", (char *)kinds[i].capacity}};
        hwloc_bitmap_list_sscanf(cpus, kinds[i].cpus);
        assert_int_equal(hwloc_cpukinds_register(machine, cpus, -1, kinds[i].capacity ? 2 : 1, figures, 0), 0);
    }
    char path[] = "/tmp/cria-topology-XXXXXX";
    close(mkstemp(path));
    assert_int_equal(hwloc_topology_export_xml(machine, path, 0), 0);
    hwloc_bitmap_free(cpus);
    hwloc_topology_destroy(machine);
    cria_topology topology = read_with("HWLOC_XMLFILE", path);
    unlink(path);
    return topology;
}

TEST(slow_cores_get_threads_only_if_they_add_enough) {
    cria_topology board = read_hybrid((kind_of_core){"0-11", "400", "1800"}, (kind_of_core){"12-23", "1024", "2400"});
    expect(count(&board, 8, 15, NO_QUOTA), (cria_cores){8, 4, 8, 1});
    expect(count(&board, 8, 15, 3), (cria_cores){3, 3, 8, 1});
    expect(count(&board, 6, 13, NO_QUOTA), (cria_cores){8, 8, 8, 1}); /* Six slow ones beside two. */
    expect(count(&board, 0, 3, NO_QUOTA), (cria_cores){4, 4, 4, 1});  /* Only slow ones. */

    cria_topology laptop = read_hybrid((kind_of_core){"0-21", "1024", "4800"}, (kind_of_core){"22-23", "1024", "2500"});
    expect(count(&laptop, 0, 23, NO_QUOTA), (cria_cores){24, 22, 24, 1});
}

TEST(cores_that_are_a_little_slower_all_get_threads) {
    cria_topology desktop = read_hybrid((kind_of_core){"0-19", NULL, "5400"}, (kind_of_core){"20-23", NULL, "4200"});
    expect(count(&desktop, 0, 23, NO_QUOTA), (cria_cores){24, 24, 24, 1});
}

TEST(the_affinity_mask_is_read_each_time) {
    cpu_set_t before, one;
    assert_int_equal(sched_getaffinity(0, sizeof before, &before), 0);
    uint32_t n_cores = cria_usable_cores().n_cores;
    CPU_ZERO(&one);
    CPU_SET(sched_getcpu(), &one);
    assert_int_equal(sched_setaffinity(0, sizeof one, &one), 0);
    assert_int_equal(cria_default_threads(), 1);
    assert_int_equal(sched_setaffinity(0, sizeof before, &before), 0);
    assert_int_equal(cria_usable_cores().n_cores, n_cores);
}

/* Linux accepts nodes that it does not have, beside one that it has. */
static int policy_after_spreading(cria_cores cores, size_t n_threads) {
    cria_region region;
    CHECK(cria_region_init(&region, 1 << 20, CRIA_HUGE_PAGES), "out of memory");
    cria_region_spread(region, cores, n_threads);
    int policy = -1;
    syscall(SYS_get_mempolicy, &policy, NULL, 0UL, region.data + region.size_bytes - 1, (unsigned long)MPOL_F_ADDR);
    cria_region_deinit(&region);
    return policy;
}

TEST(memory_is_spread_for_threads_on_several_nodes_unless_the_user_has_a_policy) {
    if (syscall(SYS_set_mempolicy, MPOL_DEFAULT, NULL, 0UL) != 0) skip(); /* As in Docker. */
    cria_cores several = {.most_on_a_node = 8, .nodes = UINT64_MAX}, one = {.most_on_a_node = 8, .nodes = 1};
    assert_int_equal(policy_after_spreading(several, 9), MPOL_INTERLEAVE);
    assert_int_equal(policy_after_spreading(several, 8), MPOL_DEFAULT);
    assert_int_equal(policy_after_spreading(one, 9), MPOL_DEFAULT);
    assert_int_equal(syscall(SYS_set_mempolicy, MPOL_LOCAL, NULL, 0UL), 0);
    assert_int_equal(policy_after_spreading(several, 9), MPOL_DEFAULT);
    syscall(SYS_set_mempolicy, MPOL_DEFAULT, NULL, 0UL);
}

void __asan_init(void) __attribute__((weak)); // NOLINT(bugprone-reserved-identifier)

static void read_with_room(int resource, const char *label, uint64_t room_bytes) {
    pid_t child = fork();
    if (child == 0) {
        signal(SIGSEGV, SIG_DFL); /* cmocka would go on to the next test. */
        rlim_t limit = cria_system_file_number("/proc/self", "status", label, 0) * 1024 + room_bytes;
        setrlimit(resource, &(struct rlimit){limit, limit});
        cria_topology topology;
        cria_topology_read(&topology);
        _exit(0);
    }
    int ending = -1;
    waitpid(child, &ending, 0);
    CHECK(ending == 0, "wait status %#x with %zu KiB left under %s", ending, (size_t)(room_bytes >> 10), label);
}

/* First, while the heap has nothing to spare. */
TEST(reading_survives_any_limit_on_memory) {
    if (&__asan_init) skip(); /* The sanitizer cannot work under such limits. */
    setenv("HWLOC_SYNTHETIC", "package:4 numa:2 core:64 pu:2", 1);
    for (uint64_t room_bytes = 64 << 10; room_bytes < 128 << 20; room_bytes += room_bytes / 3) {
        read_with_room(RLIMIT_DATA, "VmData:", room_bytes);
        read_with_room(RLIMIT_AS, "VmSize:", room_bytes);
    }
    unsetenv("HWLOC_SYNTHETIC");
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(reading_survives_any_limit_on_memory),
        cmocka_unit_test(cores_and_nodes_are_counted_within_the_mask_and_the_quota),
        cmocka_unit_test(a_cores_cpus_need_not_be_neighbours),
        cmocka_unit_test(a_second_memory_beside_the_same_cores_is_not_used),
        cmocka_unit_test(cpus_that_hwloc_does_not_know_are_cores),
        cmocka_unit_test(slow_cores_get_threads_only_if_they_add_enough),
        cmocka_unit_test(cores_that_are_a_little_slower_all_get_threads),
        cmocka_unit_test(the_affinity_mask_is_read_each_time),
        cmocka_unit_test(memory_is_spread_for_threads_on_several_nodes_unless_the_user_has_a_policy),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
