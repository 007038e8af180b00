#include "base/system.h"

#include "base/alloc.h"
#include "base/cgroup.h"
#include "base/span.h"
#include "base/system_files.h"

#include <fenv.h>
#include <sys/mman.h>
#include <sys/random.h>
#include <sys/resource.h>
#include <sys/syscall.h>
#include <time.h>
#include <unistd.h>

enum { HUGE_PAGE_BYTES = 2 << 20 };

double cria_now_ms(void) {
    struct timespec now;
    clock_gettime(CLOCK_MONOTONIC, &now);
    return (double)now.tv_sec * 1e3 + (double)now.tv_nsec * 1e-6;
}

struct timespec cria_time_after(int ms) {
    struct timespec time;
    clock_gettime(CLOCK_MONOTONIC, &time);
    long nanoseconds = time.tv_nsec + ms % 1000 * 1000000L;
    return (struct timespec){time.tv_sec + ms / 1000 + nanoseconds / 1000000000, nanoseconds % 1000000000};
}

uint64_t cria_random_seed(void) {
    uint64_t seed;
    return getrandom(&seed, sizeof seed, 0) == sizeof seed ? seed : (uint64_t)(cria_now_ms() * 1e6);
}

/* `label` names the line of /proc/self/status that the kernel holds against the limit. */
static uint64_t room_under(int resource, const char *label) {
    struct rlimit limit;
    if (getrlimit(resource, &limit) != 0 || limit.rlim_cur == RLIM_INFINITY) return UINT64_MAX;
    return limit.rlim_cur - cria_min(limit.rlim_cur, cria_system_file_number("/proc/self", "status", label, 0) * 1024);
}

uint64_t cria_system_free_bytes(void) {
    uint64_t system_kib = cria_system_file_number("/proc", "meminfo", "MemAvailable:", UINT64_MAX / 1024);
    return cria_min(system_kib * 1024, cria_cgroup_free_bytes(""));
}

uint64_t cria_available_bytes(void) {
    return cria_min(cria_system_free_bytes(),
                    cria_min(room_under(RLIMIT_DATA, "VmData:"), room_under(RLIMIT_AS, "VmSize:")));
}

int cria_thread_start(pthread_t *thread, size_t stack_bytes, void *(*run)(void *), void *argument) {
    pthread_attr_t attributes;
    int failure = pthread_attr_init(&attributes);
    if (failure) return failure;
    failure = pthread_attr_setstacksize(&attributes, stack_bytes);
    /* A thread inherits how floats are rounded, and the host program may have turned on flushing to zero. */
    fenv_t callers;
    fegetenv(&callers);
    fesetenv(FE_DFL_ENV);
    if (!failure) failure = pthread_create(thread, &attributes, run, argument);
    fesetenv(&callers);
    pthread_attr_destroy(&attributes);
    return failure;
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
