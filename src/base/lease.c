#include "base/lease.h"

#include "base/alloc.h"
#include "base/system.h"

#include <fcntl.h>
#include <pthread.h>
#include <semaphore.h>
#include <signal.h>
#include <stdatomic.h>
#include <unistd.h>

/* In place of SIGIO, which would end the process if it ever went astray. This one is ignored by default. */
enum { NOTICE = SIGURG };
enum { STACK_BYTES = 256 << 10 };

struct cria_lease {
    int descriptor;
    void (*on_writer)(void *user);
    void *user;
    pid_t process;
    pthread_t thread;
    sem_t has_asked;
    bool is_granted;
    atomic_bool is_closing;
};

bool cria_lease_is_broken(const cria_lease *lease) {
    return fcntl(lease->descriptor, F_GETLEASE) != F_RDLCK;
}

bool cria_lease_end(const cria_lease *lease) {
    return fcntl(lease->descriptor, F_SETLEASE, F_UNLCK) == 0;
}

static bool ask_for_this_thread(int descriptor) {
    struct f_owner_ex receiver = {F_OWNER_TID, gettid()};
    return fcntl(descriptor, F_SETSIG, NOTICE) == 0 && fcntl(descriptor, F_SETOWN_EX, &receiver) == 0 &&
           fcntl(descriptor, F_SETLEASE, F_RDLCK) == 0;
}

static void *watch(void *argument) {
    cria_lease *lease = argument;
    sigset_t signals;
    sigfillset(&signals);
    pthread_sigmask(SIG_BLOCK, &signals, NULL);
    lease->is_granted = ask_for_this_thread(lease->descriptor);
    sem_post(&lease->has_asked);
    if (!lease->is_granted) return NULL;

    sigemptyset(&signals);
    sigaddset(&signals, NOTICE);
    for (int received; !lease->is_closing && !cria_lease_is_broken(lease);) sigwait(&signals, &received);
    if (!lease->is_closing) lease->on_writer(lease->user);
    cria_lease_end(lease);
    return NULL;
}

cria_lease *cria_lease_create(int descriptor, void (*on_writer)(void *user), void *user) {
    cria_lease *lease = cria_calloc(1, sizeof *lease);
    if (!lease) return NULL;
    *lease = (cria_lease){.descriptor = descriptor, .on_writer = on_writer, .user = user, .process = getpid()};
    sem_init(&lease->has_asked, 0, 0);
    bool has_thread = cria_thread_start(&lease->thread, STACK_BYTES, watch, lease) == 0;
    while (has_thread && sem_wait(&lease->has_asked) != 0) continue; /* A signal's handler interrupted it. */
    if (lease->is_granted) return lease;
    if (has_thread) pthread_join(lease->thread, NULL);
    cria_free(lease);
    return NULL;
}

void cria_lease_destroy(cria_lease *lease) {
    if (!lease) return;
    if (lease->process == getpid()) { /* After a fork, the thread and the lease are still the parent's. */
        lease->is_closing = true;
        pthread_kill(lease->thread, NOTICE);
        pthread_join(lease->thread, NULL);
    }
    cria_free(lease);
}
