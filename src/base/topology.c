#include "base/topology.h"

#include "base/cgroup.h"
#include "base/span.h"

#include <hwloc.h>
#include <linux/mempolicy.h>
#include <math.h>
#include <stdio.h>
#include <sys/syscall.h>
#include <unistd.h>

enum {
    /* A worker's stack and scratch take about 2 MiB, and most of the memory should be left for the model. */
    BYTES_FOR_A_THREAD = 8 << 20,
    /* hwloc crashes if it runs out of memory. Nearly all of this is address space for its plug-ins' libraries. */
    BYTES_FOR_HWLOC = 64 << 20,
};

/* A loop ends with its last item, so a slow core costs time whenever it has that one. Cores under SLOW_SPEED are left
 * out, unless together they add WORTHWHILE_GAIN to the others. Both are judgements, and were not measured. */
static const float SLOW_SPEED = 0.6f, WORTHWHILE_GAIN = 0.5f;

/* ---- Reading ---- */

#define EACH_CPU(cpu, set)                                                                                             \
    for (int(cpu) = hwloc_bitmap_first(set); (cpu) >= 0 && (cpu) < CPU_SETSIZE; (cpu) = hwloc_bitmap_next(set, cpu))

/* By itself hwloc would move this thread from CPU to CPU, and would print if the firmware's account of caches and
 * packages is at odds with itself, or if /sys is missing. */
static bool load_quietly(hwloc_topology_t machine) {
    hwloc_topology_set_all_types_filter(machine, HWLOC_TYPE_FILTER_KEEP_NONE);
    hwloc_topology_set_type_filter(machine, HWLOC_OBJ_CORE, HWLOC_TYPE_FILTER_KEEP_ALL);
    hwloc_topology_set_type_filter(machine, HWLOC_OBJ_GROUP,
                                   HWLOC_TYPE_FILTER_KEEP_STRUCTURE); /* Nodes hang on them. */
    hwloc_topology_set_flags(machine, HWLOC_TOPOLOGY_FLAG_DONT_CHANGE_BINDING | HWLOC_TOPOLOGY_FLAG_INCLUDE_DISALLOWED);
    char folder[64];
    snprintf(folder, sizeof folder, "/sys/devices/system/cpu/cpu%d/topology", sched_getcpu());
    return access(folder, R_OK) == 0 && hwloc_topology_load(machine) == 0;
}

static void read_cores(hwloc_topology_t machine, cria_topology *out) {
    for (hwloc_obj_t core = NULL; (core = hwloc_get_next_obj_by_type(machine, HWLOC_OBJ_CORE, core));)
        EACH_CPU (cpu, core->cpuset) out->cpus[cpu].core = (uint16_t)hwloc_bitmap_first(core->cpuset);
}

/* Several nodes may be near one CPU. Its ordinary memory has the lowest number, and expansion cards come later. */
static void read_nodes(hwloc_topology_t machine, cria_topology *out) {
    for (unsigned number = CRIA_MAX_NODES; number-- > 0;) {
        hwloc_obj_t node = hwloc_get_numanode_obj_by_os_index(machine, number);
        if (!node) continue;
        EACH_CPU (cpu, node->cpuset) out->cpus[cpu].node = (uint8_t)number;
    }
}

/* 0 if the kind of core has no such figure. `cpus` is optional. */
static float figure_of_kind(hwloc_topology_t machine, int kind, const char *name, hwloc_bitmap_t cpus) {
    unsigned n_infos = 0;
    struct hwloc_info_s *infos;
    hwloc_cpukinds_get_info(machine, (unsigned)kind, cpus, NULL, &n_infos, &infos, 0);
    for (unsigned i = 0; i < n_infos; i++)
        if (strcmp(infos[i].name, name) == 0) return (float)strtoul(infos[i].value, NULL, 10);
    return 0;
}

/* hwloc's own ranking is no use, as it also tells apart like cores whose clocks differ by a few percent. */
static void lower_speeds(hwloc_topology_t machine, const char *figure_name, cria_topology *out) {
    int n_kinds = hwloc_cpukinds_get_nr(machine, 0);
    float best = 0;
    for (int kind = 0; kind < n_kinds; kind++) best = fmaxf(best, figure_of_kind(machine, kind, figure_name, NULL));
    hwloc_bitmap_t cpus = hwloc_bitmap_alloc();
    for (int kind = 0; cpus && kind < n_kinds; kind++) {
        float figure = figure_of_kind(machine, kind, figure_name, cpus);
        if (figure == 0) continue;
        EACH_CPU (cpu, cpus) out->cpus[cpu].speed = fminf(out->cpus[cpu].speed, figure / best);
    }
    hwloc_bitmap_free(cpus);
}

void cria_topology_read(cria_topology *out) {
    for (uint16_t cpu = 0; cpu < CPU_SETSIZE; cpu++) out->cpus[cpu] = (cria_cpu_place){.core = cpu, .speed = 1};
    hwloc_topology_t machine;
    if (cria_available_bytes() < BYTES_FOR_HWLOC || hwloc_topology_init(&machine) != 0) return;
    if (load_quietly(machine)) {
        read_cores(machine, out);
        read_nodes(machine, out);
        lower_speeds(machine, "LinuxCapacity", out);
        lower_speeds(machine, "FrequencyMaxMHz", out);
    }
    hwloc_topology_destroy(machine);
}

/* ---- Counting ---- */

static uint32_t count_worthwhile(const cria_topology *topology, const cpu_set_t *cores) {
    float best = 0, fast_total = 0, slow_total = 0;
    uint32_t n_fast = 0;
    for (size_t core = 0; core < CPU_SETSIZE; core++)
        if (CPU_ISSET(core, cores)) best = fmaxf(best, topology->cpus[core].speed);
    for (size_t core = 0; core < CPU_SETSIZE; core++) {
        if (!CPU_ISSET(core, cores)) continue;
        bool is_fast = topology->cpus[core].speed >= SLOW_SPEED * best;
        *(is_fast ? &fast_total : &slow_total) += topology->cpus[core].speed;
        n_fast += is_fast;
    }
    return slow_total < WORTHWHILE_GAIN * fast_total ? n_fast : (uint32_t)CPU_COUNT(cores);
}

cria_cores cria_topology_count(const cria_topology *topology, const cpu_set_t *allowed, uint64_t quota_cores) {
    cria_cores counts = {0};
    uint32_t n_on_node[CRIA_MAX_NODES] = {0};
    cpu_set_t cores;
    CPU_ZERO(&cores);
    for (size_t cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        cria_cpu_place place = topology->cpus[cpu];
        if (!CPU_ISSET(cpu, allowed) || CPU_ISSET(place.core, &cores)) continue;
        CPU_SET(place.core, &cores);
        counts.nodes |= UINT64_C(1) << place.node;
        counts.most_on_a_node = (uint32_t)cria_max(counts.most_on_a_node, ++n_on_node[place.node]);
    }
    counts.n_cores = (uint32_t)cria_max(1, cria_min((size_t)CPU_COUNT(&cores), quota_cores));
    counts.n_worthwhile = (uint32_t)cria_max(1, cria_min(count_worthwhile(topology, &cores), quota_cores));
    return counts;
}

/* ---- This machine ---- */

static cria_topology this_machine;

static void read_this_machine(void) {
    cria_topology_read(&this_machine);
}

cria_cores cria_usable_cores(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, read_this_machine);
    cpu_set_t allowed;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) { /* The system has more CPUs than a set holds. */
        CPU_ZERO(&allowed);
        for (long cpu = sysconf(_SC_NPROCESSORS_ONLN); cpu-- > 0;) CPU_SET(cpu, &allowed);
    }
    return cria_topology_count(&this_machine, &allowed, cria_cgroup_cores(""));
}

uint32_t cria_default_threads(void) {
    return (uint32_t)cria_max(1,
                              cria_min(cria_usable_cores().n_worthwhile, cria_available_bytes() / BYTES_FOR_A_THREAD));
}

/* hwloc's calls for this would need its topology, and with it its plug-ins, to stay in memory. */
void cria_region_spread(cria_region region, cria_cores cores, size_t n_threads) {
    if (n_threads <= cores.most_on_a_node || __builtin_popcountll(cores.nodes) < 2) return;
    int policy;
    if (syscall(SYS_get_mempolicy, &policy, NULL, 0UL, NULL, 0UL) != 0 || policy != MPOL_DEFAULT) return;
    /* The call reads one bit fewer than it is told. If it is refused, pages lie where they are first written. */
    syscall(SYS_mbind, region.data, region.size_bytes, MPOL_INTERLEAVE, &cores.nodes, CRIA_MAX_NODES + 1UL, 0U);
}
