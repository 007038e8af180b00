/* lease.h: being told before anybody writes to a file. The system holds the writer back until the lease ends, or for
 * 45 seconds at most (fs.lease-break-time).
 * A thread of the lease's own waits for the notice, so no signal handler is installed and no other thread sees it.
 * Threads: any, but for create and destroy. */
#pragma once

#include <stdbool.h>

typedef struct cria_lease cria_lease;

/* `descriptor` is open only for reading. `on_writer` runs once, on the lease's thread, and the lease ends after it.
 * NULL if the system grants none: the file is another user's, is open for writing, or lies on a network. */
cria_lease *cria_lease_create(int descriptor, void (*on_writer)(void *user), void *user);
/* Waits for `on_writer` if it is running. Accepts NULL. */
void cria_lease_destroy(cria_lease *lease);

/* True once a writer has come, or the lease has ended. */
bool cria_lease_is_broken(const cria_lease *lease);
/* Lets writers go on. False if the lease had ended before, so that one may have written. */
bool cria_lease_end(const cria_lease *lease);
