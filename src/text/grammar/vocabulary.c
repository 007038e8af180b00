#include "text/grammar/vocabulary.h"

#include "base/span.h"
#include "base/utf8.h"
#include "text/grammar/trie.h"

#include <pthread.h>
#include <stdlib.h>

struct cria_vocabulary {
    const cria_tokenizer *tokenizer;
    pthread_mutex_t lock;
    bool is_built;
    cria_tries tries;
};

typedef struct {
    uint64_t order; /* The slice and the first bytes, which settle most comparisons. */
    cria_str text;
    cria_token token;
} entry;

enum { SLICE_SHIFT = 56, MIXED_SLICE = CRIA_N_SLICES - 1 };

bool cria_token_is_text(const cria_tokenizer *tokenizer, cria_token token) {
    cria_token_kind kind = cria_tokenizer_kind(tokenizer, token);
    return kind != CRIA_TOKEN_CONTROL && kind != CRIA_TOKEN_UNKNOWN &&
           !cria_tokenizer_ends_generation(tokenizer, token) && cria_tokenizer_bytes(tokenizer, token).len > 0;
}

static uint64_t slice_of(cria_str text) {
    for (size_t i = 0; i < text.len; i++) {
        uint8_t byte = text.data[i];
        if (byte < ' ' || byte == '"' || byte == '\\' || byte == 0x7F) return MIXED_SLICE;
    }
    if (cria_utf8_valid_len(text) != text.len) return MIXED_SLICE;
    return (text.len > 6) + (text.len > 12) + (text.len > 24);
}

static entry entry_of(cria_token token, cria_str text) {
    uint64_t order = slice_of(text);
    for (size_t i = 0; i < SLICE_SHIFT / 8; i++) order = order << 8 | (i < text.len ? (uint8_t)text.data[i] : 0);
    return (entry){order, text, token};
}

static int compare_entries(const void *left, const void *right) {
    const entry *a = left, *b = right;
    if (a->order != b->order) return a->order < b->order ? -1 : 1;
    int order = memcmp(a->text.data, b->text.data, cria_min(a->text.len, b->text.len));
    return order ? order : (a->text.len > b->text.len) - (a->text.len < b->text.len);
}

/* Adds a token that sorts after all earlier ones. `path` holds the nodes of the one before, which spells `previous`. */
static bool insert(cria_trie *trie, uint32_t *path, cria_str previous, const entry *next) {
    cria_str text = next->text;
    size_t n_shared = 0;
    while (n_shared < previous.len && n_shared < text.len && previous.data[n_shared] == text.data[n_shared]) n_shared++;
    for (size_t depth = n_shared; depth < text.len; depth++) {
        path[depth] = trie->nodes.len;
        cria_trie_node node = {.first_token = trie->tokens.len, .depth = depth, .byte = text.data[depth]};
        if (!cria_array_push(&trie->nodes, node)) return false;
    }
    trie->subtrees[(uint8_t)text.data[0]].begin = path[0];
    trie->subtrees[(uint8_t)text.data[0]].end = trie->nodes.len;
    bool is_plain = next->order >> SLICE_SHIFT != MIXED_SLICE;
    for (size_t depth = 0; depth < text.len; depth++) {
        cria_trie_node *node = &trie->nodes.data[path[depth]];
        node->skip = trie->nodes.len;
        node->height = is_plain ? cria_max(node->height, cria_min(text.len - depth - 1, UINT8_MAX)) : UINT8_MAX;
    }
    trie->plain_len = is_plain ? cria_max(trie->plain_len, text.len) : CRIA_UNLIMITED;
    cria_mask_allow(trie->mask, next->token);
    return cria_array_push(&trie->tokens, next->token);
}

static bool fill_slices(cria_tries *tries, const entry *sorted, size_t n_entries) {
    uint32_t *path = cria_calloc(tries->longest_token, sizeof *path);
    bool ok = path != NULL;
    for (size_t slice = 0, i = 0; ok && slice < CRIA_N_SLICES; slice++) {
        cria_trie *trie = &tries->slices[slice];
        trie->mask = cria_calloc(tries->n_mask_words, sizeof *trie->mask);
        ok = trie->mask != NULL;
        for (cria_str previous = {0}; ok && i < n_entries && sorted[i].order >> SLICE_SHIFT == slice; i++) {
            ok = insert(trie, path, previous, &sorted[i]);
            previous = sorted[i].text;
        }
        ok = ok && cria_array_push(&trie->nodes, (cria_trie_node){.first_token = trie->tokens.len});
    }
    cria_free(path);
    return ok;
}

static bool build(const cria_tokenizer *tokenizer, cria_tries *tries) {
    size_t n_vocab = cria_tokenizer_n_vocab(tokenizer), n_entries = 0;
    tries->n_mask_words = cria_ceil_div(n_vocab, 64);
    tries->any_token = cria_calloc(tries->n_mask_words, sizeof *tries->any_token);
    entry *entries = tries->any_token ? cria_malloc(n_vocab, sizeof *entries) : NULL;
    if (!entries) return false;
    for (cria_token token = 0; token < n_vocab; token++) {
        cria_str text = cria_tokenizer_bytes(tokenizer, token);
        if (text.len > 0 && !cria_tokenizer_ends_generation(tokenizer, token)) cria_mask_allow(tries->any_token, token);
        if (cria_token_is_text(tokenizer, token)) entries[n_entries++] = entry_of(token, text);
        tries->longest_token = cria_max(tries->longest_token, text.len);
    }
    qsort(entries, n_entries, sizeof *entries, compare_entries);
    bool ok = fill_slices(tries, entries, n_entries);
    cria_free(entries);
    return ok;
}

static void tries_deinit(cria_tries *tries) {
    for (size_t i = 0; i < CRIA_N_SLICES; i++) {
        cria_free(tries->slices[i].nodes.data);
        cria_free(tries->slices[i].tokens.data);
        cria_free(tries->slices[i].mask);
    }
    cria_free(tries->any_token);
    *tries = (cria_tries){0};
}

cria_status cria_vocabulary_tries(cria_vocabulary *vocabulary, const cria_tries **out, cria_error *err) {
    pthread_mutex_lock(&vocabulary->lock);
    bool is_built = vocabulary->is_built || build(vocabulary->tokenizer, &vocabulary->tries);
    if (!is_built) tries_deinit(&vocabulary->tries);
    vocabulary->is_built = is_built;
    pthread_mutex_unlock(&vocabulary->lock);
    *out = &vocabulary->tries;
    return is_built ? CRIA_OK : cria_no_memory(err);
}

const cria_tokenizer *cria_vocabulary_tokenizer(const cria_vocabulary *vocabulary) {
    return vocabulary->tokenizer;
}

cria_status cria_vocabulary_create(const cria_tokenizer *tokenizer, cria_vocabulary **out, cria_error *err) {
    *out = cria_malloc(1, sizeof **out);
    if (!*out) return cria_no_memory(err);
    **out = (cria_vocabulary){.tokenizer = tokenizer, .lock = PTHREAD_MUTEX_INITIALIZER};
    return CRIA_OK;
}

void cria_vocabulary_destroy(cria_vocabulary *vocabulary) {
    if (!vocabulary) return;
    tries_deinit(&vocabulary->tries);
    pthread_mutex_destroy(&vocabulary->lock);
    cria_free(vocabulary);
}
