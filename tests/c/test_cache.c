/* Drives the cache at random against a stand-in for the back end, in which a position's "keys" are a hash of the
 * root and the tokens and images up to it. Whatever a row may see must hold the hash that its own history gives. */
#include "cache/cache.h"
#include "cache/roots.h"
#include "graph/sampling.h"
#include "support/testing.h"

enum { N_SEQUENCES = 3, MAX_LEN = 9 * CRIA_PAGE_LEN, MAX_PAGES = 128, MAX_SLOTS = 16, MAX_ROWS = 100 };

typedef struct {
    cria_token tokens[MAX_LEN];
    uint32_t len, n_prompt;
    uint64_t root;
    cria_image_run images[2];
    cria_cache_sequence *cached;
} text;

typedef struct {
    cria_cache_shape shape;
    cria_cache *cache;
    uint64_t pages[CRIA_POOL_COUNT][MAX_PAGES][CRIA_PAGE_LEN], states[MAX_SLOTS];
    text texts[N_SEQUENCES];
} world;

static const cria_digest DIGESTS[] = {{{0}}, {{[31] = 1}}};

static uint64_t content_at(const text *t, uint32_t position) {
    for (const cria_image_run *run = t->images; run < t->images + CRIA_COUNT(t->images); run++)
        if (position >= run->positions.begin && position < run->positions.end) return 1000 + (run->digest - DIGESTS);
    return t->tokens[position];
}

static void copy_page(void *context, cria_page_pool pool, uint32_t from, uint32_t to) {
    world *w = context;
    memcpy(w->pages[pool][to], w->pages[pool][from], sizeof w->pages[pool][to]);
}

static void copy_state(void *context, uint32_t from, uint32_t to) {
    world *w = context;
    w->states[to] = w->states[from];
}

static world *create_world(uint32_t n_pages, uint32_t window, bool recurrent, uint32_t n_checkpoints) {
    world *w = calloc(1, sizeof *w);
    CHECK(w, "out of memory");
    w->shape =
        (cria_cache_shape){n_pages, N_SEQUENCES, MAX_LEN, MAX_ROWS, n_checkpoints, window, recurrent, true, false};
    CHECK_OK(cria_cache_create(w->shape, (cria_cache_storage){copy_page, copy_state, w}, &w->cache, &err));
    return w;
}

static void destroy_world(world *w) {
    cria_cache_destroy(w->cache);
    free(w);
}

static uint64_t *slot(world *w, const text *t, cria_page_pool pool, uint32_t position) {
    uint32_t page = t->cached->pages[pool][position / CRIA_PAGE_LEN];
    CHECK(page < (pool == CRIA_POOL_FULL ? w->shape.n_pages : cria_cache_n_window_pages(w->shape)), "no page %u", page);
    return &w->pages[pool][page][position % CRIA_PAGE_LEN];
}

/* Runs the rows up to `end`, and commits those up to `n_kept`. */
static void step(world *w, text *t, uint32_t end, uint32_t n_kept) {
    uint32_t begin = t->cached->len, window = w->shape.window;
    cria_cache_prepare(w->cache, t->cached, end, n_kept < end);
    uint64_t hash = t->root;
    for (uint32_t position = 0; position < end; position++) {
        if (w->shape.recurrent && position == begin && begin > 0) assert_true(w->states[t->cached->state_slot] == hash);
        hash = cria_noise(hash, position < n_kept ? content_at(t, position) : 999);
        for (cria_page_pool pool = 0; pool < (window && position + window > begin ? 2 : 1); pool++) {
            if (position >= begin) *slot(w, t, pool, position) = hash;
            CHECK(*slot(w, t, pool, position) == hash, "pool %d is wrong at position %u of %u", pool, position, begin);
        }
    }
    if (w->shape.recurrent) w->states[t->cached->state_slot] = hash;
    cria_cache_commit(w->cache, t->cached, n_kept);
}

static bool open_text(world *w, text *t) {
    cria_cache_text wanted = {
        t->root, {t->tokens, t->len}, t->len - 1, t->n_prompt, {t->images, t->images[0].digest ? 2 : 0}};
    cria_cache_offer offer = cria_cache_look_up(w->cache, wanted);
    t->cached = cria_cache_open(w->cache, wanted);
    assert_true(t->cached ? offer.has_room && t->cached->len == offer.n_reused : !offer.has_room);
    return t->cached;
}

static void close_text(world *w, text *t, bool is_wanted) {
    cria_cache_close(w->cache, t->cached, is_wanted);
    t->cached = NULL;
}

static uint32_t next_end(world *w, const text *t, uint32_t n_rows) {
    return cria_min(cria_min(t->len, t->cached->len + n_rows), cria_cache_next_stop(w->cache, t->cached));
}

/* Returns how many positions were reused. */
static uint32_t act_at_random(world *w, test_random *random) {
    text *t = &w->texts[test_random_below(random, N_SEQUENCES)];
    if (!t->cached) {
        const text *other = &w->texts[test_random_below(random, N_SEQUENCES)];
        uint32_t n_shared = test_random_below(random, 2) ? other->len : test_random_below(random, other->len + 1);
        memmove(t->tokens, other->tokens, n_shared * sizeof(cria_token));
        t->len = cria_min(MAX_LEN - 8, n_shared + 1 + test_random_below(random, 150));
        for (uint32_t i = n_shared; i < t->len; i++) t->tokens[i] = test_random_below(random, 40) == 0;
        t->n_prompt = test_random_below(random, t->len + 1);
        t->root = test_random_below(random, 4) == 0;
        memset(t->images, 0, sizeof t->images);
        if (test_random_below(random, 2)) {
            t->images[0] = (cria_image_run){{50, 70}, 0, &DIGESTS[test_random_below(random, 2)]};
            t->images[1] = (cria_image_run){{128, 200}, 0, &DIGESTS[test_random_below(random, 2)]};
        }
        if (!open_text(w, t)) return 0;
        cria_cache_mark(t->cached, test_random_below(random, t->len));
        return t->cached->len;
    }
    uint32_t end = next_end(w, t, 1 + test_random_below(random, MAX_ROWS - 4));
    uint32_t n_wrong = end == t->len ? test_random_below(random, 4) : 0;
    if (test_random_below(random, 12) == 0 || end + 4 > MAX_LEN ||
        !cria_cache_reserve(w->cache, t->cached, end + n_wrong)) {
        close_text(w, t, test_random_below(random, 4) > 0);
        return 0;
    }
    step(w, t, end + n_wrong, end);
    if (end == t->len) t->tokens[t->len++] = 0;
    return 0;
}

TEST(every_row_sees_its_own_history) {
    const uint32_t windows[] = {0, 1, 20, 64, 65, 130};
    for (uint64_t seed = 0; seed < 72; seed++) {
        test_random random = {seed};
        world *w = create_world(seed / 12 % 2 ? MAX_PAGES : 10, windows[seed % 6], seed / 6 % 2, seed / 24 * 2);
        uint64_t n_reused = 0;
        for (int i = 0; i < 3000; i++) n_reused += act_at_random(w, &random);
        for (text *t = w->texts; t < w->texts + N_SEQUENCES; t++)
            if (t->cached) close_text(w, t, true);
        CHECK(n_reused > 0 && cria_cache_n_pages_in_use(w->cache) == 0, "seed %d: no reuse, or a leak", (int)seed);
        destroy_world(w);
    }
}

/* Evaluates `len` tokens that differ from other calls' after `n_common`, and returns how many were reused. */
static uint32_t evaluate(world *w, uint32_t n_common, uint32_t len, uint32_t mark) {
    static cria_token other = 1000;
    text *t = w->texts;
    other++;
    for (t->len = 0; t->len < len; t->len++) t->tokens[t->len] = t->len < n_common ? t->len : other;
    t->n_prompt = len;
    CHECK(open_text(w, t), "no room");
    uint32_t n_reused = t->cached->len;
    cria_cache_mark(t->cached, mark);
    while (t->cached->len < len) step(w, t, next_end(w, t, MAX_ROWS), next_end(w, t, MAX_ROWS));
    close_text(w, t, true);
    return n_reused;
}

TEST(full_layers_resume_at_any_token_even_in_a_full_pool) {
    world *w = create_world(MAX_LEN / CRIA_PAGE_LEN, 0, false, 0);
    assert_int_equal(evaluate(w, MAX_LEN, MAX_LEN, 0), 0);
    assert_int_equal(evaluate(w, MAX_LEN, MAX_LEN, 0), MAX_LEN - 1);
    assert_int_equal(evaluate(w, 201, MAX_LEN, 0), 201);
    destroy_world(w);
}

TEST(recurrent_layers_resume_at_marks_ends_and_earlier_partings) {
    world *w = create_world(MAX_PAGES, 0, true, 4);
    assert_int_equal(evaluate(w, 300, 300, 100), 0);
    assert_int_equal(evaluate(w, 300, 350, 0), 300);
    assert_int_equal(evaluate(w, 150, 200, 0), 100);
    assert_int_equal(evaluate(w, 150, 200, 0), 150);
    destroy_world(w);
}

TEST(a_window_holds_few_pages_and_resumes_at_a_mark) {
    world *w = create_world(MAX_PAGES, 20, false, 0);
    assert_true(cria_cache_n_window_pages(w->shape) < 16);
    evaluate(w, 300, MAX_LEN, 300);
    for (int i = 0; i < 4; i++) evaluate(w, 0, MAX_LEN, 0);
    assert_int_equal(evaluate(w, 300, 310, 0), 300);
    destroy_world(w);
}

TEST(no_kind_of_layer_is_reused_under_another_root) {
    for (uint32_t len = 30; len < 300; len += 100) {
        world *w = create_world(MAX_PAGES, 20, true, 4);
        evaluate(w, len, len, 0);
        w->texts[0].root = 1;
        assert_int_equal(evaluate(w, len, len + 5, 0), 0);
        w->texts[0].root = 0;
        assert_int_equal(evaluate(w, len, len + 5, 0), len);
        destroy_world(w);
    }
}

TEST(another_image_does_not_match_even_in_its_first_row) {
    for (uint32_t begin = 62; begin < 67; begin++) {
        world *w = create_world(MAX_PAGES, 0, false, 0);
        cria_image_run *images = w->texts[0].images;
        images[0] = (cria_image_run){{begin, begin + 9}, 0, &DIGESTS[0]};
        images[1] = (cria_image_run){{90, 99}, 9, &DIGESTS[0]};
        evaluate(w, 200, 200, 0);
        assert_int_equal(evaluate(w, 150, 200, 0), 150);
        images[0].digest = images[1].digest = &DIGESTS[1];
        assert_int_equal(evaluate(w, 200, 200, 0), begin);
        memset(images, 0, 2 * sizeof *images);
        assert_int_equal(evaluate(w, 200, 200, 0), begin);
        destroy_world(w);
    }
}

TEST(a_name_keeps_its_root_until_too_many_others_have_come) {
    cria_roots roots = {0};
    uint64_t first, second, root;
    assert_true(cria_roots_find(&roots, (cria_str){"a\0b", 3}, &first));
    assert_true(cria_roots_find(&roots, (cria_str){"a\0c", 3}, &second) && second != first);
    assert_true(cria_roots_find(&roots, (cria_str){"a\0b", 3}, &root) && root == first);
    for (uint32_t i = 0; i < CRIA_MAX_ROOT_NAMES - 1; i++)
        assert_true(cria_roots_find(&roots, (cria_str){(char *)&i, sizeof i}, &root) && root > second);
    assert_true(cria_roots_find(&roots, (cria_str){"a\0b", 3}, &root) && root == first);
    assert_true(cria_roots_find(&roots, (cria_str){"a\0c", 3}, &root) && root > CRIA_MAX_ROOT_NAMES);
    cria_roots_deinit(&roots);
}

int main(void) {
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(every_row_sees_its_own_history),
        cmocka_unit_test(full_layers_resume_at_any_token_even_in_a_full_pool),
        cmocka_unit_test(recurrent_layers_resume_at_marks_ends_and_earlier_partings),
        cmocka_unit_test(a_window_holds_few_pages_and_resumes_at_a_mark),
        cmocka_unit_test(no_kind_of_layer_is_reused_under_another_root),
        cmocka_unit_test(another_image_does_not_match_even_in_its_first_row),
        cmocka_unit_test(a_name_keeps_its_root_until_too_many_others_have_come),
    };
    return cmocka_run_group_tests(tests, NULL, NULL);
}
