/* account.h: a limit on the heap memory that several pieces of work hold together. While a thread works on an account,
 * all that it allocates through alloc.h or as JSON is charged to it, and fails like any other allocation if there is no
 * room. So nothing needs estimating. What another thread allocates for the work must be added.
 * Threads: one at a time per account; any number per quota. */
#pragma once

#include "cria.h"

#include <stdatomic.h>

typedef struct {
    atomic_size_t held_bytes, limit_bytes;
} cria_quota;

/* Set `quota` in a zeroed one. */
typedef struct {
    cria_quota *quota;
    size_t held_bytes;
    bool is_accepted;     /* The work has been taken on, so it may use the room that is denied to new work. */
    size_t refused_bytes; /* What it would have held, had an allocation not been refused. 0 if none was. */
} cria_account;

/* The most that the quota may hold for large work to be taken on. More is left for small work. */
size_t cria_quota_for_large(const cria_quota *quota);

/* Charges this thread's allocations to the account from now on, or with NULL to none. Gives the one before. */
cria_account *cria_account_use(cria_account *account);
/* Gives back what is still charged: memory that another thread freed, or that outlives the work. */
void cria_account_close(cria_account *account);

/* Charges this thread's account, until it is closed, for memory that another thread keeps. False if there is no room.
 */
bool cria_account_add(size_t size_bytes);
/* Gives back early what was added. */
void cria_account_remove(size_t size_bytes);

/* For allocators, about this thread's account. `block` is from malloc, or NULL. */
bool cria_account_permits(size_t size_bytes, void *replaced_block);
void *cria_account_charge(void *block);
void cria_account_credit(void *block);
