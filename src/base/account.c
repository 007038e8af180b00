#include "base/account.h"

#include "base/span.h"

#include <malloc.h>

enum { SMALL_WORK_BYTES = 4 << 20 };

static _Thread_local cria_account *current;

size_t cria_quota_for_large(const cria_quota *quota) {
    return quota->limit_bytes / 8 * 5;
}

cria_account *cria_account_use(cria_account *account) {
    cria_account *before = current;
    current = account;
    return before;
}

void cria_account_close(cria_account *account) {
    account->quota->held_bytes -= account->held_bytes;
    account->held_bytes = 0;
}

/* With malloc's own header, which counts for the many small blocks of JSON. */
static size_t size_of(void *block) {
    return block ? malloc_usable_size(block) + sizeof(size_t) : 0;
}

bool cria_account_permits(size_t size_bytes, void *replaced_block) {
    if (!current) return true;
    const cria_quota *quota = current->quota;
    size_t growth = size_bytes - cria_min(size_bytes, size_of(replaced_block)), own = current->held_bytes + growth;
    size_t ceiling = quota->limit_bytes;
    if (!current->is_accepted) ceiling = own <= SMALL_WORK_BYTES ? ceiling / 4 * 3 : cria_quota_for_large(quota);
    if (quota->held_bytes + growth <= ceiling) return true;
    current->refused_bytes = own;
    return false;
}

static void charge(size_t size_bytes) {
    if (!current) return;
    current->held_bytes += size_bytes;
    current->quota->held_bytes += size_bytes;
}

bool cria_account_add(size_t size_bytes) {
    if (!cria_account_permits(size_bytes, NULL)) return false;
    charge(size_bytes);
    return true;
}

void *cria_account_charge(void *block) {
    if (current) charge(size_of(block));
    return block;
}

void cria_account_remove(size_t size_bytes) {
    if (!current) return;
    size_bytes = cria_min(size_bytes, current->held_bytes); /* Another thread may have allocated it. */
    current->held_bytes -= size_bytes;
    current->quota->held_bytes -= size_bytes;
}

void cria_account_credit(void *block) {
    if (current) cria_account_remove(size_of(block));
}
