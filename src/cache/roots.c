#include "cache/roots.h"

#include "base/alloc.h"
#include "base/span.h"

typedef struct cria_root_name {
    struct cria_root_name *next;
    uint64_t root;
    size_t len;
    char bytes[];
} entry;

static void forget_from(entry **link) {
    while (*link) {
        entry *forgotten = *link;
        *link = forgotten->next;
        cria_free(forgotten);
    }
}

void cria_roots_deinit(cria_roots *roots) {
    forget_from(&roots->latest);
}

/* A root's lowest bits. */
enum { IS_PRIVATE = 1, IS_LONG = 2, NUMBER_STEP = 4 };

static uint64_t make_root(cria_roots *roots, bool is_private) {
    return NUMBER_STEP * ++roots->n_given + (is_private ? IS_PRIVATE : 0);
}

uint64_t cria_roots_make_private(cria_roots *roots) {
    return make_root(roots, true);
}

bool cria_root_is_private(uint64_t root) {
    return root & IS_PRIVATE;
}

uint64_t cria_root_of_long_texts(uint64_t root) {
    return root | IS_LONG;
}

bool cria_root_is_long(uint64_t root) {
    return root & IS_LONG;
}

/* Takes a name's entry off the list. Without one, it makes room for it and gives NULL. */
static entry *take_entry(cria_roots *roots, cria_str name) {
    entry **link = &roots->latest;
    for (size_t n_seen = 1; *link; link = &(*link)->next, n_seen++) {
        entry *found = *link;
        if (cria_str_equal((cria_str){found->bytes, found->len}, name)) {
            *link = found->next;
            return found;
        }
        if (n_seen == CRIA_MAX_ROOT_NAMES) break;
    }
    forget_from(link);
    return NULL;
}

bool cria_roots_find(cria_roots *roots, cria_str name, uint64_t *root) {
    entry *found = take_entry(roots, name);
    if (!found) {
        found = cria_malloc(1, sizeof *found + name.len);
        if (!found) return false;
        *found = (entry){.root = make_root(roots, false), .len = name.len};
        if (name.len) memcpy(found->bytes, name.data, name.len);
    }
    found->next = roots->latest;
    roots->latest = found;
    *root = found->root;
    return true;
}
