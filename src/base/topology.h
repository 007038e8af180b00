/* topology.h: the machine's cores and NUMA nodes, from hwloc, and what follows from them. No thread is ever pinned:
 * another process may want the same cores, and only the system knows of both.
 * Threads: any. Nothing here fails: a CPU that hwloc does not describe counts as a fast core of its own. */
#pragma once

#include "base/system.h"

#include <sched.h>

enum { CRIA_MAX_NODES = 64 };

typedef struct {
    uint16_t core; /* Its first CPU. */
    uint8_t node;
    float speed; /* The fastest has 1. */
} cria_cpu_place;

/* Indexed by the system's numbers for CPUs, of which a core may have several. */
typedef struct {
    cria_cpu_place cpus[CPU_SETSIZE];
} cria_topology;

/* What some of the CPUs amount to. */
typedef struct {
    uint32_t n_cores;
    uint32_t n_worthwhile; /* Without efficiency cores that would hold the others up for little gain. */
    uint32_t most_on_a_node;
    uint64_t nodes; /* A bit for each. */
} cria_cores;

/* Takes milliseconds. */
void cria_topology_read(cria_topology *out);
cria_cores cria_topology_count(const cria_topology *topology, const cpu_set_t *allowed, uint64_t quota_cores);

/* This machine's, within the calling thread's affinity mask and the control group's quota. Counts are at least 1. */
cria_cores cria_usable_cores(void);
/* One for each worthwhile core, or fewer if memory is short. */
uint32_t cria_default_threads(void);

/* For an unwritten region that all of `n_threads` will read. If they are too many for one node, its pages will go to
 * the nodes in turn, so that every node's memory bus serves them. A policy that the process was started with stays. */
void cria_region_spread(cria_region region, cria_cores cores, size_t n_threads);
