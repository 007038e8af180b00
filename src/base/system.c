#include "base/system.h"

#include "base/alloc.h"
#include "base/span.h"

#include <limits.h>
#include <sched.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { HUGE_PAGE_BYTES = 2 << 20, LINE_BYTES = 512 };

double cria_now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec * 1e-6;
}

uint64_t cria_random_seed(void) {
    uint64_t seed;
    return getrandom(&seed, sizeof seed, 0) == sizeof seed ? seed : (uint64_t)(cria_now_ms() * 1e6);
}

/* What follows `label` on the first line of folder/name that starts with it, or NULL. */
static char *read_line(const char *folder, const char *name, const char *label, char line[LINE_BYTES]) {
    char path[PATH_MAX];
    snprintf(path, sizeof path, "%s/%s", folder, name);
    FILE *file = fopen(path, "re");
    if (!file) return NULL;
    char *found = NULL;
    while (!found && fgets(line, LINE_BYTES, file))
        if (strncmp(line, label, strlen(label)) == 0) found = line + strlen(label);
    fclose(file);
    return found;
}

static uint64_t read_number(const char *folder, const char *name, const char *label, uint64_t otherwise) {
    char line[LINE_BYTES], *end, *text = read_line(folder, name, label, line);
    if (!text) return otherwise;
    uint64_t number = strtoull(text, &end, 10);
    return end == text ? otherwise : number;
}

/* The least that `limit_of` gives for this process's control group and those above it. */
static uint64_t tightest_limit(uint64_t (*limit_of)(const char *folder)) {
    static const char root[] = "/sys/fs/cgroup";
    char line[LINE_BYTES], folder[sizeof root + LINE_BYTES];
    const char *group = read_line("/proc/self", "cgroup", "0::", line);
    snprintf(folder, sizeof folder, "%s%.*s", root, group ? (int)strcspn(group, "\n") : 0, group ? group : "");
    uint64_t limit = UINT64_MAX;
    for (; strlen(folder) >= sizeof root - 1; *strrchr(folder, '/') = '\0') limit = cria_min(limit, limit_of(folder));
    return limit;
}

static uint64_t cpu_limit(const char *folder) {
    char line[LINE_BYTES], *period_text, *text = read_line(folder, "cpu.max", "", line);
    if (!text) return UINT64_MAX;
    uint64_t quota = strtoull(text, &period_text, 10), period = strtoull(period_text, NULL, 10);
    return quota && period ? cria_ceil_div(quota, period) : UINT64_MAX;
}

static uint64_t memory_limit(const char *folder) {
    uint64_t limit = read_number(folder, "memory.max", "", UINT64_MAX);
    uint64_t used = read_number(folder, "memory.stat", "anon ", 0); /* Cached files give way. */
    return limit - cria_min(limit, used);
}

uint32_t cria_usable_cores(void) {
    cpu_set_t allowed, cores;
    if (sched_getaffinity(0, sizeof allowed, &allowed) != 0) return (uint32_t)sysconf(_SC_NPROCESSORS_ONLN);
    CPU_ZERO(&cores);
    for (unsigned cpu = 0; cpu < CPU_SETSIZE; cpu++) {
        if (!CPU_ISSET(cpu, &allowed)) continue;
        char folder[64];
        snprintf(folder, sizeof folder, "/sys/devices/system/cpu/cpu%u/topology", cpu);
        uint64_t first_sibling = read_number(folder, "thread_siblings_list", "", cpu);
        CPU_SET(first_sibling, &cores);
    }
    return (uint32_t)cria_max(1, cria_min((size_t)CPU_COUNT(&cores), tightest_limit(cpu_limit)));
}

uint64_t cria_available_bytes(void) {
    uint64_t system_kib = read_number("/proc", "meminfo", "MemAvailable:", UINT64_MAX / 1024);
    return cria_min(system_kib * 1024, tightest_limit(memory_limit));
}

bool cria_region_init(cria_region *region, size_t size_bytes, cria_page_size pages) {
    *region = (cria_region){0};
    if (size_bytes > PTRDIFF_MAX || !cria_alloc_permit()) return false;
    size_t system_page = (size_t)sysconf(_SC_PAGESIZE), size = cria_round_up(cria_max(size_bytes, 1), system_page);
    size_t slack = pages == CRIA_HUGE_PAGES ? HUGE_PAGE_BYTES : 0;
    uint8_t *mapping =
        mmap(NULL, size + slack, PROT_READ | PROT_WRITE, MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE, -1, 0);
    if (mapping == MAP_FAILED) return false;
    size_t before = slack ? -(uintptr_t)mapping % HUGE_PAGE_BYTES : 0;
    if (before) munmap(mapping, before);
    if (slack) munmap(mapping + before + size, slack - before);
    *region = (cria_region){mapping + before, size};
    madvise(region->data, size, slack ? MADV_HUGEPAGE : MADV_NOHUGEPAGE);
    return true;
}

void cria_region_deinit(cria_region *region) {
    if (region->data) munmap(region->data, region->size_bytes);
    *region = (cria_region){0};
}

bool cria_request_tile_registers(void) {
#ifdef __x86_64__
    enum { REQUEST_PERMISSION = 0x1023, TILE_DATA = 18 };
    return syscall(SYS_arch_prctl, REQUEST_PERMISSION, TILE_DATA) == 0;
#else
    return false;
#endif
}
