/* Byte-pair encoding (Sennrich et al. 2016): start from characters, and keep joining the adjacent pair of lowest rank,
 * the leftmost on a tie. */
#include "text/tokenizer/subword.h"

#include "base/half.h"
#include "base/log.h"
#include "text/tokenizer/unicode.h"

#define NO_RANK UINT32_MAX

typedef struct cria_merge {
    cria_token left, right, joined;
    uint32_t rank;
} merge;

/* ---- The merges ---- */

/* The pair's place in the table, or the free one where it belongs. A free place has every bit set. */
static merge *place_of(const cria_bpe *bpe, cria_token left, cria_token right) {
    for (size_t i = ((uint64_t)left << 32 | right) * 0x9E3779B97F4A7C15 >> 36;; i++) {
        merge *place = &bpe->merges[i & bpe->merge_mask];
        if (place->rank == NO_RANK || (place->left == left && place->right == right)) return place;
    }
}

static size_t seam_index(char before, char after) {
    return (size_t)(uint8_t)before << 8 | (uint8_t)after;
}

static void add_seam(cria_bpe *bpe, char before, char after) {
    bpe->seams[seam_index(before, after) / 64] |= (uint64_t)1 << seam_index(before, after) % 64;
}

static bool has_seam(const cria_bpe *bpe, char before, char after) {
    return bpe->seams[seam_index(before, after) / 64] >> seam_index(before, after) % 64 & 1;
}

static cria_token find_text_token(const cria_vocab *vocab, cria_str spelling) {
    cria_token token = cria_vocab_find(vocab, spelling);
    if (token == CRIA_NO_TOKEN) return token;
    return vocab->kinds[token] == CRIA_TOKEN_NORMAL || vocab->kinds[token] == CRIA_TOKEN_USER_DEFINED ? token
                                                                                                      : CRIA_NO_TOKEN;
}

/* `stored` is "left right". False if it does not join two text tokens into a third. */
static bool add_merge(cria_subword_model *model, cria_str stored, uint32_t rank, cria_buffer *joined) {
    const char *space = stored.len ? memchr(stored.data + 1, ' ', stored.len - 1) : NULL;
    if (!space) return false;
    cria_str left = {stored.data, (size_t)(space - stored.data)},
             right = cria_str_slice(stored, left.len + 1, stored.len);
    cria_buffer_truncate(joined, 0);
    cria_buffer_append(joined, left);
    cria_buffer_append(joined, right);
    merge added = {cria_vocab_find(model->vocab, left), cria_vocab_find(model->vocab, right),
                   find_text_token(model->vocab, cria_buffer_view(joined)), rank};
    if (added.left == CRIA_NO_TOKEN || added.right == CRIA_NO_TOKEN || added.joined == CRIA_NO_TOKEN) return false;
    *place_of(&model->bpe, added.left, added.right) = added;
    add_seam(&model->bpe, space[-1], space[1]);
    return true;
}

static cria_status read_merges(cria_subword_model *model, const cria_metadata *metadata, cria_error *err) {
    const cria_meta_entry *stored;
    CRIA_TRY(cria_metadata_array(metadata, "tokenizer.ggml.merges", CRIA_META_STRING, &stored, err));
    if (!stored) return cria_fail(err, CRIA_ERR_CORRUPT, "the BPE tokenizer has no tokenizer.ggml.merges");
    if (stored->len > CRIA_MAX_TOKENS)
        return cria_fail(err, CRIA_ERR_LIMIT, "there are %zu merges; the limit is %d", stored->len, CRIA_MAX_TOKENS);
    size_t capacity = 1, n_unusable = 0;
    while (capacity <= stored->len + stored->len / 2) capacity *= 2;
    model->bpe.merge_mask = capacity - 1;
    model->bpe.merges = cria_malloc(capacity, sizeof(merge));
    if (!model->bpe.merges) return cria_no_memory(err);
    memset(model->bpe.merges, 0xFF, capacity * sizeof(merge));

    cria_buffer joined = {0};
    for (uint32_t rank = 0; rank < stored->len; rank++)
        n_unusable += !add_merge(model, ((const cria_str *)stored->data)[rank], rank, &joined);
    bool failed = joined.failed;
    cria_buffer_deinit(&joined);
    if (failed) return cria_no_memory(err);
    if (n_unusable)
        cria_log(CRIA_LOG_INFO, "%zu of the tokenizer's merges yield no text token and are left out", n_unusable);
    return CRIA_OK;
}

cria_status cria_bpe_init(cria_subword_model *model, const cria_metadata *metadata, cria_error *err) {
    const cria_vocab *vocab = model->vocab;
    for (uint32_t character = 0; character < CRIA_COUNT(model->bpe.by_character); character++) {
        char one[] = {(char)character}, two[] = {(char)(0xC0 | character >> 6), (char)(0x80 | (character & 0x3F))};
        model->bpe.by_character[character] =
            find_text_token(vocab, character < 0x80 ? (cria_str){one, 1} : (cria_str){two, 2});
    }
    if (!model->bpe.by_score) return read_merges(model, metadata, err);
    for (size_t id = 0; id < vocab->len; id++) {
        cria_str spelling = vocab->spellings[id];
        for (size_t i = 1; i < spelling.len && vocab->kinds[id] == CRIA_TOKEN_NORMAL; i++)
            add_seam(&model->bpe, spelling.data[i - 1], spelling.data[i]);
    }
    return CRIA_OK;
}

/* ---- Joining ---- */

/* A linked list in an array: a pair is joined into its left symbol. One more symbol marks the end. */
typedef struct cria_symbol {
    cria_token token; /* CRIA_NO_TOKEN for a character that is not in the vocabulary. */
    uint32_t offset;  /* In the word. */
    uint32_t previous, next;
} symbol;

typedef struct {
    const cria_subword_model *model;
    cria_str word;
    symbol *symbols;
    uint32_t n_symbols;
    /* A tournament: leaf n_leaves + i is the rank of the pair that symbol i starts, and node i is the lower of nodes
     * 2i and 2i + 1. Unlike a heap, it works through a long run of one character in linear time. */
    uint32_t *ranks;
    size_t n_leaves;
} chain;

static cria_str text_between(const chain *c, uint32_t first, uint32_t end) {
    return cria_str_slice(c->word, c->symbols[first].offset, c->symbols[end].offset);
}

/* A higher score gives a lower rank. */
static uint32_t rank_of_score(double score) {
    uint32_t bits = cria_f32_bits((float)score);
    return score < 0 ? bits : 0x7FFFFFFF - (bits & 0x7FFFFFFF);
}

static merge merge_at(const chain *c, uint32_t left) {
    uint32_t right = c->symbols[left].next;
    if (right == c->n_symbols) return (merge){.rank = NO_RANK};
    if (!c->model->bpe.by_score) return *place_of(&c->model->bpe, c->symbols[left].token, c->symbols[right].token);
    cria_token joined = cria_vocab_find_normal(c->model->vocab, text_between(c, left, c->symbols[right].next));
    return (merge){.joined = joined,
                   .rank = joined == CRIA_NO_TOKEN ? NO_RANK : rank_of_score(c->model->scores[joined])};
}

static void set_rank(const chain *c, uint32_t left, uint32_t rank) {
    for (size_t node = c->n_leaves + left; c->ranks[node] != rank; node /= 2) {
        c->ranks[node] = rank;
        if (node == 1) break;
        rank = cria_min(rank, c->ranks[node ^ 1]);
    }
}

/* The leftmost pair of lowest rank. None may lie to the left of what is below `node`. */
static uint32_t best_pair(const chain *c, size_t node) {
    while (c->ranks[node] != c->ranks[1]) node /= 2;
    while (node < c->n_leaves) node = 2 * node + (c->ranks[2 * node] != c->ranks[1]);
    return (uint32_t)(node - c->n_leaves);
}

static void join_all(const chain *c) {
    for (size_t search_from = 1; c->ranks[1] != NO_RANK;) {
        uint32_t rank = c->ranks[1], left = best_pair(c, search_from), right = c->symbols[left].next;
        uint32_t before = c->symbols[left].previous, after = c->symbols[right].next;
        c->symbols[left].token = merge_at(c, left).joined;
        c->symbols[left].next = after;
        c->symbols[after].previous = left;
        set_rank(c, right, NO_RANK);
        set_rank(c, left, merge_at(c, left).rank);
        if (left > 0) set_rank(c, before, merge_at(c, before).rank);
        /* Every pair further left ranks above the one just joined. */
        search_from = c->ranks[1] <= rank ? c->n_leaves + before : 1;
    }
}

static bool push_symbol(cria_token_sink *sink, cria_token token, size_t offset) {
    uint32_t index = (uint32_t)sink->symbols.len;
    return cria_array_push(&sink->symbols, (symbol){token, (uint32_t)offset, index ? index - 1 : 0, index + 1});
}

/* Joins and emits the symbols gathered so far, which end at `end` in the word. */
static bool flush(const cria_subword_model *model, cria_str word, size_t end, cria_token_sink *sink) {
    chain c = {.model = model, .word = word, .n_symbols = (uint32_t)sink->symbols.len, .n_leaves = 1};
    while (c.n_leaves < c.n_symbols) c.n_leaves *= 2;
    if (!push_symbol(sink, CRIA_NO_TOKEN, end) || !cria_array_reserve(&sink->ranks, 2 * c.n_leaves)) return false;
    c.symbols = sink->symbols.data;
    c.ranks = sink->ranks.data;
    sink->symbols.len = 0;

    for (uint32_t i = 0; i < c.n_leaves; i++)
        c.ranks[c.n_leaves + i] = i < c.n_symbols ? merge_at(&c, i).rank : NO_RANK;
    for (size_t node = c.n_leaves - 1; node > 0; node--)
        c.ranks[node] = cria_min(c.ranks[2 * node], c.ranks[2 * node + 1]);
    join_all(&c);
    for (uint32_t i = 0; i < c.n_symbols; i = c.symbols[i].next)
        if (!cria_subword_emit(model, c.symbols[i].token, text_between(&c, i, c.symbols[i].next), sink)) return false;
    return true;
}

/* A word is encoded in parts that no merge spans. That keeps the work local when a whole text is one word. */
bool cria_bpe_encode(const cria_subword_model *model, cria_str word, cria_token_sink *sink) {
    const cria_bpe *bpe = &model->bpe;
    cria_token whole = bpe->ignore_merges ? cria_vocab_find_normal(model->vocab, word) : CRIA_NO_TOKEN;
    if (whole != CRIA_NO_TOKEN) return cria_subword_emit(model, whole, word, sink);
    size_t kept_end = 0;
    for (size_t begin = 0, end = 0; begin < word.len; begin = end) {
        uint32_t character = cria_next_character(word, &end);
        cria_str text = cria_str_slice(word, begin, end);
        cria_token token = character < CRIA_COUNT(bpe->by_character) ? bpe->by_character[character]
                                                                     : find_text_token(model->vocab, text);
        if (token == CRIA_NO_TOKEN && !cria_subword_has_stand_in(model, text)) continue;
        bool stands_apart = kept_end && !has_seam(bpe, word.data[kept_end - 1], word.data[begin]);
        if (stands_apart && !flush(model, word, kept_end, sink)) return false;
        sink->is_too_long = sink->symbols.len == CRIA_MAX_RUN_LEN;
        if (sink->is_too_long || !push_symbol(sink, token, begin)) return false;
        kept_end = end;
    }
    return flush(model, word, kept_end, sink);
}
