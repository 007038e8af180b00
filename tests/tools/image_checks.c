/* image_checks MODEL: when an engine loads and runs its tower, for the pictures of support/images.h. */
#include "engine/engine.h"
#include "load/budget.h"
#include "support/images.h"
#include "support/testing.h"
#include "support/transcript.h"

#include <unistd.h>

enum { MAX_LEN = 512, N_BEFORE = 5, N_AFTER = 9 };

static const char *path;
static cria_model *model, watched;
static cria_backend watched_backend;
static test_images pictures;

/* ---- Watching the back end ---- */

static struct {
    cria_engine *engine;
    size_t n_uploads, n_pieces;
    size_t n_steps_between, n_steps_since; /* Two pieces, and the latest. */
    useconds_t piece_us;
    size_t failing_piece, cancelling_piece;
    cria_request *_Atomic cancelled;
    atomic_bool is_held;
    void (*after_piece)(void); /* Optional. On the engine's thread. */
} seen;

static cria_status watch_upload(const cria_graph *graph, cria_upload_options options, cria_device_weights **out,
                                cria_error *err) {
    seen.n_uploads += !options.is_rehearsal;
    return model->backend->upload(graph, options, out, err);
}

static cria_status watch_wait(cria_executor *executor, cria_error *err) {
    while (seen.is_held) usleep(100);
    if (executor == seen.engine->executor) {
        seen.n_steps_since += seen.n_pieces > 0;
        return model->backend->wait(executor, err);
    }
    seen.n_steps_between += seen.n_steps_since;
    seen.n_steps_since = 0;
    usleep(seen.piece_us);
    if (seen.after_piece) seen.after_piece();
    if (++seen.n_pieces == seen.failing_piece) return cria_fail(err, CRIA_ERR_INTERNAL, "a test's fault");
    while (seen.n_pieces == seen.cancelling_piece && !seen.cancelled) usleep(100);
    if (seen.n_pieces == seen.cancelling_piece) cria_request_cancel(seen.cancelled);
    return model->backend->wait(executor, err);
}

/* 0 leaves the default. */
static cria_engine *start_engine_for(const cria_model *of, uint32_t n_sequences) {
    cria_engine_options options;
    cria_engine_options_init(&options, sizeof options);
    options.n_ctx = 2 * MAX_LEN;
    if (n_sequences) options.n_sequences = n_sequences;
    options.n_threads = 1;
    options.spec_type = "none";
    memset(&seen, 0, sizeof seen);
    CHECK_OK(cria_engine_create_poisoned(of, &options, &seen.engine, &err));
    return seen.engine;
}

static cria_engine *start_engine(const cria_model *of) {
    return start_engine_for(of, 0);
}

/* ---- Prompts ---- */

typedef struct {
    cria_token tokens[MAX_LEN];
    size_t len, n_images;
    cria_image *images[2];
    uint32_t n_generated, group;
} prompt;

static void add_text(prompt *p, size_t len, cria_token first) {
    for (size_t i = 0; i < len; i++) p->tokens[p->len++] = first + i;
}

static void add_image(prompt *p, size_t index) {
    memcpy(p->tokens + p->len, pictures.tokens[index].data, pictures.tokens[index].len * sizeof(cria_token));
    p->len += pictures.tokens[index].len;
    p->images[p->n_images++] = pictures.images[index];
}

static prompt question_about(size_t index, cria_token first) {
    prompt p = {.n_generated = 3};
    add_text(&p, N_BEFORE, 10);
    add_image(&p, index);
    add_text(&p, N_AFTER, first);
    return p;
}

static cria_status submit(cria_engine *engine, const prompt *p, cria_request **out) {
    cria_sampling sampling = transcript_sampling(model);
    cria_request_options options;
    cria_request_options_init(&options, sizeof options, model);
    options.prompt = (cria_token_span){p->tokens, p->len};
    options.images = (cria_image_span){p->images, p->n_images};
    options.sampling = &sampling;
    options.max_tokens = p->n_generated;
    options.logits_from = p->len - 1;
    options.group = p->group;
    return cria_request_submit(engine, &options, out, NULL);
}

static transcript run(cria_engine *engine, const prompt *p) {
    cria_request *request;
    assert_int_equal(submit(engine, p, &request), CRIA_OK);
    return transcript_of(request);
}

static transcript run_alone(const cria_model *of, const prompt *p) {
    transcript t = run(start_engine(of), p);
    cria_engine_destroy(seen.engine);
    CHECK(t.error.status == CRIA_OK && t.rows.len > 0, "%s", t.error.message);
    return t;
}

/* Releases the first. */
static void expect_same(transcript t, const transcript *alone) {
    CHECK(t.finish[0] == CRIA_FINISH_LENGTH && transcript_agrees(&t, alone), "the bits differ %s", t.error.message);
    transcript_deinit(&t);
}

/* ---- Tests ---- */

TEST(text_neither_loads_the_tower_nor_is_changed_by_it) {
    cria_model_options options;
    cria_model_options_init(&options, sizeof options);
    options.no_projector = true;
    cria_model *blind;
    CHECK_OK(cria_model_load(path, &options, &blind, &err));
    assert_null(blind->info.image_marker);
    prompt text = {.n_generated = 3}, with_image = question_about(0, 20);
    add_text(&text, 70, 10);
    transcript plain = run_alone(blind, &text);
    expect_same(run(start_engine(&watched), &text), &plain);
    assert_int_equal(seen.n_uploads + seen.n_pieces, 0);
    cria_engine_destroy(seen.engine);

    cria_request *request;
    assert_int_equal(submit(start_engine(blind), &with_image, &request), CRIA_ERR_INVALID);
    cria_engine_destroy(seen.engine);
    transcript_deinit(&plain);
    cria_model_destroy(blind);
}

static uint64_t measure(bool no_projector) {
    cria_model_options options;
    cria_model_options_init(&options, sizeof options);
    options.no_projector = no_projector;
    options.measure_only = true;
    cria_model *unloaded;
    CHECK_OK(cria_model_load(path, &options, &unloaded, &err));
    cria_memory_info memory;
    CHECK_OK(cria_engine_measure(unloaded, &seen.engine->blueprint.asked, &memory, sizeof memory, &err));
    cria_model_destroy(unloaded);
    return memory.cpu_bytes;
}

TEST(the_budget_has_what_the_first_image_takes) {
    prompt p = question_about(0, 20);
    cria_engine *engine = start_engine(&watched);
    cria_budget budget;
    CHECK_OK(cria_budget_measure(&engine->blueprint, &model->placement, &budget, &err));
    transcript t = run(engine, &p);
    const cria_vision *vision = model->vision;
    size_t n_tile_rows = engine->blueprint.cache.n_sequences * cria_most_cells(&vision->tower.settings);
    size_t n_floats = cria_most_patches(&vision->tower.settings) * vision->passes.floats_per_patch +
                      cria_tower_input_floats(vision) + n_tile_rows * cria_tower_row_floats(vision);
    uint64_t taken_bytes = n_floats * sizeof(float) + engine->sight.rows.size_bytes, weight_bytes = 0;
    for (size_t pass = 0; pass < vision->passes.len; pass++) {
        const cria_executor *executor = engine->sight.encoder.executors.loaded[pass].executor;
        cria_executor_info info = executor ? model->backend->describe(executor) : (cria_executor_info){0};
        taken_bytes += info.weight_bytes + info.cache_bytes + info.compute_bytes;
        weight_bytes += info.weight_bytes;
    }
    assert_true(weight_bytes > 0);
    /* The budget also has scratch for a panel of weights that are left in their file. */
    assert_in_range(budget.on[CRIA_HOST].tower_bytes, taken_bytes, taken_bytes + taken_bytes / 10);
    assert_in_range(measure(false) - measure(true), taken_bytes, 2 * taken_bytes);
    transcript_deinit(&t);
    cria_engine_destroy(engine);
}

enum { N_RIVALS = 4 };

static struct {
    prompt prompts[N_RIVALS];
    cria_request *requests[N_RIVALS];
    size_t latest, most_held_rows;
} rivals;

static void count_tiles_and_send_next_rival(void) {
    const cria_queue *queue = &seen.engine->queue;
    size_t n_rows = 0;
    for (uint32_t i = 0; i < queue->n_taken; i++) {
        const cria_seen_tile *tile = &queue->taken[i]->active->choices->tile;
        if (tile->rows) n_rows += cria_area(cria_tile_cells(&model->vision->tower.settings, &tile->image->layout));
    }
    rivals.most_held_rows = cria_max(rivals.most_held_rows, n_rows);
    if (rivals.latest + 1 == N_RIVALS || seen.engine->sight.served->request != rivals.requests[rivals.latest]) return;
    rivals.latest++;
    submit(seen.engine, &rivals.prompts[rivals.latest], &rivals.requests[rivals.latest]);
}

/* Each comes while the tile of the one before is being encoded, and takes its place by being shorter. */
TEST(the_tiles_of_paused_requests_stay_within_the_budget) {
    transcript alone[N_RIVALS];
    for (size_t i = 0; i < N_RIVALS; i++) {
        prompt *p = &rivals.prompts[i];
        p->n_generated = 1;
        add_text(p, N_BEFORE, 10 + i);
        add_image(p, 0);
        add_text(p, 20 * (N_RIVALS - i), 10);
        alone[i] = run_alone(model, p);
    }
    cria_engine *engine = start_engine_for(&watched, 1);
    seen.after_piece = count_tiles_and_send_next_rival;
    assert_int_equal(submit(engine, &rivals.prompts[0], &rivals.requests[0]), CRIA_OK);
    for (size_t i = 0; i < N_RIVALS; i++) {
        expect_same(transcript_of(rivals.requests[i]), &alone[i]);
        transcript_deinit(&alone[i]);
    }
    assert_true(engine->stats.n_preemptions >= N_RIVALS - 1);
    assert_in_range(rivals.most_held_rows, 1, cria_tower_most_held_rows(model->vision, engine->blueprint.cache));
    cria_engine_destroy(engine);
}

/* A group's second request is not urgent, so these take turns at the one place while they wait for their tiles. */
TEST(requests_that_pause_each_other_do_not_lose_their_tiles_for_ever) {
    enum { N_GROUPS = 3, N_REQUESTS = 2 * N_GROUPS };
    cria_engine *engine = start_engine_for(&watched, 1);
    seen.failing_piece = 2000;
    seen.is_held = true;
    cria_request *requests[N_REQUESTS];
    for (size_t i = 0; i < N_REQUESTS; i++) {
        prompt p = question_about(i % 2 ? 1 + i / 2 : 0, 20);
        p.group = 1 + i / 2;
        assert_int_equal(submit(engine, &p, &requests[i]), CRIA_OK);
    }
    seen.is_held = false;
    for (size_t i = 0; i < N_REQUESTS; i++) {
        transcript t = transcript_of(requests[i]);
        CHECK(t.finish[0] == CRIA_FINISH_LENGTH, "request %zu did not end within %zu pieces", i, seen.failing_piece);
        transcript_deinit(&t);
    }
    cria_engine_destroy(engine);
}

TEST(a_later_turn_or_another_question_does_not_encode_again) {
    prompt first = question_about(0, 20), other = question_about(0, 40), second = first;
    transcript reply = run_alone(model, &first);
    for (size_t i = 0; i < reply.n_tokens[0]; i++) second.tokens[second.len++] = reply.tokens[0][i];
    add_text(&second, 7, 60);
    transcript second_alone = run_alone(model, &second), other_alone = run_alone(model, &other);

    cria_engine *engine = start_engine(&watched);
    expect_same(run(engine, &first), &reply);
    size_t n_pieces = seen.n_pieces;
    transcript t = run(engine, &second);
    assert_int_equal(second.len - t.stats.n_cached, 7 + 1); /* The reply's last token was never evaluated. */
    expect_same(t, &second_alone);
    expect_same(run(engine, &other), &other_alone);
    assert_true(n_pieces > 0 && seen.n_pieces == n_pieces);
    cria_engine_destroy(engine);
    transcript_deinit(&reply);
    transcript_deinit(&second_alone);
    transcript_deinit(&other_alone);
}

TEST(another_image_of_the_same_size_never_matches) {
    prompt first = question_about(0, 20), twin = question_about(1, 20);
    assert_memory_equal(first.tokens, twin.tokens, sizeof first.tokens);
    size_t first_row = 0;
    while (first.tokens[first_row] != model->vision->placeholder) first_row++;
    transcript alone = run_alone(model, &twin), before = run(start_engine(model), &first), t = run(seen.engine, &twin);
    assert_true(t.stats.n_cached <= first_row && !transcript_agrees(&before, &alone));
    expect_same(t, &alone);
    cria_engine_destroy(seen.engine);
    transcript_deinit(&before);
    transcript_deinit(&alone);
}

/* Slow pieces are made smaller, too. */
TEST(replies_go_on_between_pieces_and_no_bit_changes) {
    prompt p = question_about(2, 20), text = {.n_generated = 100};
    add_text(&text, 4, 30);
    transcript alone = run_alone(model, &p);
    cria_engine *engine = start_engine(&watched);
    seen.piece_us = 41000;
    seen.is_held = true;
    cria_request *seeing, *talking;
    assert_int_equal(submit(engine, &p, &seeing), CRIA_OK);
    assert_int_equal(submit(engine, &text, &talking), CRIA_OK);
    seen.is_held = false;
    expect_same(transcript_of(seeing), &alone);
    cria_request_destroy(talking);
    cria_engine_destroy(engine);
    assert_true(seen.n_steps_between > 0);
    transcript_deinit(&alone);
}

TEST(a_cancellation_or_a_fault_ends_the_encoding_and_only_that_request) {
    prompt p = question_about(0, 20);
    transcript alone = run_alone(model, &p);
    cria_engine *engine = start_engine(&watched);
    seen.cancelling_piece = 1;
    seen.failing_piece = 3;
    cria_request *request;
    assert_int_equal(submit(engine, &p, &request), CRIA_OK);
    seen.cancelled = request;
    transcript cancelled = transcript_of(request);
    assert_true(cancelled.finish[0] == CRIA_FINISH_CANCELLED && seen.n_pieces == 1);
    transcript failed = run(engine, &p);
    assert_true(failed.error.status == CRIA_ERR_INTERNAL && seen.n_pieces == 3);
    expect_same(run(engine, &p), &alone);
    cria_engine_destroy(engine);
    transcript_deinit(&cancelled);
    transcript_deinit(&failed);
    transcript_deinit(&alone);
}

TEST(placeholders_must_fit_the_images) {
    cria_engine *engine = start_engine(model);
    prompt wrong[] = {question_about(0, 20), question_about(0, 20), question_about(0, 20), question_about(0, 20)};
    wrong[0].tokens[wrong[0].len++] = model->vision->placeholder;
    wrong[1].images[wrong[1].n_images++] = pictures.images[1];
    wrong[2].len = N_BEFORE + pictures.tokens[0].len / 2;
    size_t second_row = 1;
    while (wrong[3].tokens[second_row - 1] != model->vision->placeholder) second_row++;
    wrong[3].tokens[second_row] = 10;
    wrong[3].tokens[wrong[3].len++] = model->vision->placeholder;
    cria_request *request;
    for (size_t i = 0; i < CRIA_COUNT(wrong); i++)
        assert_int_equal(submit(engine, &wrong[i], &request), CRIA_ERR_INVALID);
    cria_engine_destroy(engine);
}

int main(int argc, char **argv) {
    if (argc != 2) return 2;
    CHECK_OK(cria_model_load(path = argv[1], NULL, &model, &err));
    pictures = test_images_create(model);
    watched_backend = *model->backend;
    watched_backend.upload = watch_upload;
    watched_backend.wait = watch_wait;
    watched = *model;
    watched.backend = &watched_backend;
    const struct CMUnitTest tests[] = {
        cmocka_unit_test(text_neither_loads_the_tower_nor_is_changed_by_it),
        cmocka_unit_test(the_budget_has_what_the_first_image_takes),
        cmocka_unit_test(the_tiles_of_paused_requests_stay_within_the_budget),
        cmocka_unit_test(requests_that_pause_each_other_do_not_lose_their_tiles_for_ever),
        cmocka_unit_test(a_later_turn_or_another_question_does_not_encode_again),
        cmocka_unit_test(another_image_of_the_same_size_never_matches),
        cmocka_unit_test(replies_go_on_between_pieces_and_no_bit_changes),
        cmocka_unit_test(a_cancellation_or_a_fault_ends_the_encoding_and_only_that_request),
        cmocka_unit_test(placeholders_must_fit_the_images),
    };
    int n_failed = cmocka_run_group_tests(tests, NULL, NULL);
    test_images_destroy(&pictures);
    cria_model_destroy(model);
    return n_failed;
}
