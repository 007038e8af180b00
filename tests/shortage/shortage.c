#include "shortage.h"

#include <dlfcn.h>
#include <errno.h>
#include <execinfo.h>
#include <fcntl.h>
#include <malloc.h>
#include <pthread.h>
#include <semaphore.h>
#include <stdbool.h>
#include <stdlib.h>
#include <string.h>
#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

/* These run before a sanitizer has started. */
#define EARLY __attribute__((no_sanitize("address", "thread", "undefined")))
#define REPLACEMENT EARLY __attribute__((visibility("default")))

/* The functions that are replaced: a sanitizer's if there is one, or else glibc's. */
// NOLINTBEGIN(bugprone-reserved-identifier, bugprone-macro-parentheses)
#define DECLARE(name) __typeof__(name) __libc_##name, __interceptor_##name __attribute__((weak))
#define ORIGINAL(name) (__interceptor_##name ? __interceptor_##name : __libc_##name)
DECLARE(malloc);
DECLARE(calloc);
DECLARE(realloc);
DECLARE(memalign);
DECLARE(free);
DECLARE(pthread_create);
// NOLINTEND(bugprone-reserved-identifier, bugprone-macro-parentheses)

static shortage_state private_state;
shortage_state *shortage = &private_state;
/* A sanitizer allocates while it sets up a thread, and cannot do without. */
static _Thread_local bool thread_has_begun;

EARLY static uint64_t hash_of_callers(void) {
    enum { DEPTH = 10 };
    void *callers[DEPTH];
    uint64_t hash = 0;
    for (int i = backtrace(callers, DEPTH); i-- > 0;) hash = (hash ^ (uintptr_t)callers[i]) * 0x9E3779B97F4A7C15;
    return hash;
}

EARLY static bool refuses(void) {
    if (!thread_has_begun) return false;
    int64_t n = shortage->n_demands++;
    if (shortage->notes_callers && n < SHORTAGE_MAX_DEMANDS) shortage->callers[n] = hash_of_callers();
    if (n < shortage->first_refused || n - shortage->first_refused >= shortage->n_to_refuse) return false;
    shortage->n_refused++;
    errno = ENOMEM;
    return true;
}

EARLY static void *counted(void *block) {
    shortage->n_held += block != NULL;
    return block;
}

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name): the headers' names are reserved.
REPLACEMENT void *malloc(size_t size) {
    return refuses() ? NULL : counted(ORIGINAL(malloc)(size));
}

REPLACEMENT void *calloc(size_t count, size_t size) {
    return refuses() ? NULL : counted(ORIGINAL(calloc)(count, size));
}

REPLACEMENT void *realloc(void *block, size_t size) {
    if (!block) return malloc(size);
    return refuses() ? NULL : ORIGINAL(realloc)(block, size);
}

REPLACEMENT int posix_memalign(void **out, size_t alignment, size_t size) {
    *out = refuses() ? NULL : counted(ORIGINAL(memalign)(alignment, size));
    return *out ? 0 : ENOMEM;
}

REPLACEMENT void free(void *block) {
    shortage->n_held -= block != NULL;
    ORIGINAL(free)(block);
}

EARLY static int64_t pages_in(size_t size) {
    return (int64_t)((size + (size_t)getpagesize() - 1) / (size_t)getpagesize());
}

REPLACEMENT void *mmap(void *address, size_t size, int protection, int flags, int descriptor, off_t offset) {
    if (refuses()) return MAP_FAILED;
    // NOLINTNEXTLINE(performance-no-int-to-ptr): the system call gives the address as a number.
    void *mapping = (void *)syscall(SYS_mmap, address, size, protection, flags, descriptor, offset);
    if (mapping != MAP_FAILED) shortage->n_held += pages_in(size);
    return mapping;
}

REPLACEMENT void *mmap64(void *address, size_t size, int protection, int flags, int descriptor, off64_t offset) {
    return mmap(address, size, protection, flags, descriptor, offset);
}

REPLACEMENT int munmap(void *address, size_t size) {
    shortage->n_held -= pages_in(size);
    return (int)syscall(SYS_munmap, address, size);
}

typedef struct {
    void *(*run)(void *), *user;
    sem_t has_begun;
} thread_start;

static void *begin_thread(void *argument) {
    thread_start *start = argument;
    void *(*run)(void *) = start->run, *user = start->user;
    thread_has_begun = true;
    sem_post(&start->has_begun);
    return run(user);
}

REPLACEMENT int pthread_create(pthread_t *thread, const pthread_attr_t *attributes, void *(*run)(void *), void *user) {
    __typeof__(pthread_create) *original = __interceptor_pthread_create;
    if (!original) original = dlsym(RTLD_NEXT, "pthread_create");
    thread_start start = {.run = run, .user = user};
    sem_init(&start.has_begun, 0, 0);
    int failure = refuses() ? EAGAIN : original(thread, attributes, begin_thread, &start);
    while (!failure && sem_wait(&start.has_begun) != 0) continue;
    return failure;
}
// NOLINTEND(readability-inconsistent-declaration-parameter-name)

/* n_held does its job, and behind these functions it would take the dynamic linker's blocks for leaks. */
REPLACEMENT int __lsan_is_turned_off(void) { // NOLINT(bugprone-reserved-identifier)
    return 1;
}

__attribute__((constructor)) static void begin_counting(void) {
    thread_has_begun = true;
    hash_of_callers(); /* The first call loads a library, which allocates. */
    const char *path = getenv("SHORTAGE_FILE");
    if (!path) return;
    int descriptor = open(path, O_RDWR);
    void *shared = mmap(NULL, sizeof *shortage, PROT_READ | PROT_WRITE, MAP_SHARED, descriptor, 0);
    if (shared == MAP_FAILED) abort();
    close(descriptor);
    shortage = shared;
}
