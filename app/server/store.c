#include "server/store.h"

#include "base/alloc.h"
#include "server/output.h"

enum { MAX_STORE_BYTES = 64 << 20, ENTRY_BYTES = 256 /* What an entry takes beside its text. */ };

struct shelf {
    digest key;
    json_t *texts; /* By id. Jansson keeps the order of insertion, so the first has gone unused the longest. */
    size_t size_bytes;
    shelf *next;
};

/* Equal shares, so that no key can push out another's. */
static size_t shelf_capacity(const server *s) {
    return cria_min(MAX_STORE_BYTES, s->quota.limit_bytes / 8) / cria_max(1, s->settings.keys.len);
}

static shelf *find_shelf(const exchange *x) {
    shelf *found = x->server->shelves;
    while (found && memcmp(&found->key, &x->audience.key, sizeof found->key) != 0) found = found->next;
    return found;
}

/* NULL when memory runs out. */
static shelf *add_shelf(const exchange *x) {
    shelf empty = {.key = x->audience.key, .texts = json_object(), .next = x->server->shelves};
    shelf *added = empty.texts ? cria_memdup(&empty, 1, sizeof empty) : NULL;
    if (added)
        x->server->shelves = added;
    else
        json_decref(empty.texts);
    return added;
}

static void drop(shelf *own, cria_str id) {
    own->size_bytes -= ENTRY_BYTES + json_string_length(json_object_getn(own->texts, id.data, id.len));
    json_object_deln(own->texts, id.data, id.len);
}

static void shelve(shelf *own, size_t capacity, cria_str id, cria_str text) {
    size_t size_bytes = ENTRY_BYTES + text.len;
    if (size_bytes > capacity) return;
    while (own->size_bytes + size_bytes > capacity)
        drop(own, cria_str_of(json_object_iter_key(json_object_iter(own->texts))));
    if (json_object_setn_new(own->texts, id.data, id.len, json_stringn_nocheck(text.data, text.len)) == 0)
        own->size_bytes += size_bytes;
}

/* Puts the text last, in place of any with its id. What is kept outlives the request, so it is not charged to it. */
static void keep(exchange *x, cria_str id, cria_str text) {
    cria_account *account = cria_account_use(NULL);
    pthread_mutex_lock(&x->server->mutex);
    shelf *own = find_shelf(x);
    if (!own) own = add_shelf(x);
    if (own && json_object_getn(own->texts, id.data, id.len)) drop(own, id);
    if (own) shelve(own, shelf_capacity(x->server), id, text);
    pthread_mutex_unlock(&x->server->mutex);
    cria_account_use(account);
}

void store_put(exchange *x, const char *id, json_t *value) {
    cria_buffer text = {0};
    dump_json(value, &text);
    if (value && !text.failed) keep(x, cria_str_of(id), cria_buffer_view(&text));
    json_decref(value);
    cria_buffer_deinit(&text);
}

json_t *store_get(exchange *x, cria_str id) {
    cria_buffer text = {0};
    pthread_mutex_lock(&x->server->mutex);
    const shelf *own = find_shelf(x);
    if (own) cria_buffer_append(&text, cria_json_str(json_object_getn(own->texts, id.data, id.len)));
    pthread_mutex_unlock(&x->server->mutex);
    json_t *value = NULL;
    if (text.failed)
        (void)cria_no_memory(&x->error);
    else if (text.len && cria_json_parse(cria_buffer_view(&text), &value, &x->error) == CRIA_OK)
        keep(x, id, cria_buffer_view(&text));
    cria_buffer_deinit(&text);
    return value;
}

void store_clear(server *s) {
    while (s->shelves) {
        shelf *first = s->shelves;
        s->shelves = first->next;
        json_decref(first->texts);
        cria_free(first);
    }
}
