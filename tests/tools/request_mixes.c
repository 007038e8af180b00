/* request_mixes MODEL N_SEEDS [SPEC_TYPE [DRAFTER]]: runs random mixes of requests in small, poisoned engines, and
 * checks that each request gets the bits that it gets alone. Prints, as JSON, how often the mixes met each hard case.
 * The prompts hold any pictures that support/images.h finds. With TEST_CACHE_DIR, the engines share that folder. */
#include "engine/engine.h"
#include "support/images.h"
#include "support/splitting.h"
#include "support/testing.h"
#include "support/transcript.h"

#include <stdio.h>
#include <unistd.h>

enum { N_JOBS = 12, N_CTX = 320, MAX_PROMPT = 190, MAX_IMAGES = 3, MAX_DRAFT = 5 };
static const char *const CACHE_TYPES[] = {"i16", "q8_0", "f16", "f32"};

typedef struct {
    cria_token prompt[MAX_PROMPT];
    cria_image *images[MAX_IMAGES];
    struct {
        size_t picture, begin, end;
    } shown[MAX_IMAGES];
    cria_sampling sampling;
    float adapter_scales[8];
    cria_request_options options;
    transcript alone;
} job;

static cria_model *model, split; /* Requests run alone on the first, and together on the second. */
static cria_grammar *grammar;
static test_images pictures;
static size_t n_images_shown;
static job jobs[N_JOBS];
static uint64_t n_seeds;
static const char *spec_type, *draft_path, *cache_type;
static struct { unsigned long preemptions, cached_tokens, cancellations, ragged_steps, drafts, resumed; } seen;

/* ---- Random requests ---- */

static bool one_in(test_random *random, size_t n) {
    return test_random_below(random, n) == 0;
}

static cria_sampling random_sampling(test_random *random) {
    cria_sampling sampling;
    cria_sampling_init(&sampling, sizeof sampling, model);
    sampling.seed = test_random_below(random, 1000);
    sampling.temperature = one_in(random, 3) ? 0 : 0.8F;
    sampling.top_k = one_in(random, 2) ? 0 : 20;
    sampling.repeat_penalty = one_in(random, 2) ? 1 : 1.3F;
    sampling.dry_multiplier = one_in(random, 4) ? 0.8F : 0;
    sampling.xtc_probability = one_in(random, 4) ? 0.5F : 0;
    sampling.mirostat = one_in(random, 6) ? 2 : 0;
    return sampling;
}

static void choose_generation(job *j, test_random *random) {
    static const cria_str stops[] = {CRIA_STR("e"), CRIA_STR("ab"), CRIA_STR(" t")};
    static const cria_token closing[] = {7, 8};
    cria_request_options *options = &j->options;
    j->sampling = random_sampling(random);
    options->sampling = &j->sampling;
    options->max_tokens = one_in(random, 10) ? 0 : 1 + test_random_below(random, 70);
    options->n_choices = one_in(random, 4) ? 3 : 1;
    options->logprobs = true;
    options->n_top_logprobs = test_random_below(random, 4);
    options->post_sampling_logprobs = one_in(random, 4);
    options->prompt_logprobs = one_in(random, 6);
    if (one_in(random, 3)) options->logits_from = test_random_below(random, options->prompt.len + 3);
    if (one_in(random, 4)) options->stop = (cria_str_span){stops, CRIA_COUNT(stops)};
    if (one_in(random, 4)) options->grammar = grammar;
    if (one_in(random, 4))
        options->reasoning = (cria_reasoning_budget){test_random_below(random, 20), .end = {closing + 1, 1},
                                                     .forced = {closing, 2}, .open = true};
}

static cria_token as_text(cria_token token) {
    return model->vision && token == model->vision->placeholder ? 0 : token;
}

/* Returns the prompt's new length. */
static size_t show_image(job *j, size_t picture, size_t len) {
    cria_token_span tokens = pictures.tokens[picture];
    size_t index = j->options.images.len;
    if (index == MAX_IMAGES || len + tokens.len > MAX_PROMPT) return len;
    memcpy(j->prompt + len, tokens.data, tokens.len * sizeof *j->prompt);
    j->images[index] = pictures.images[picture];
    j->options.images = (cria_image_span){j->images, index + 1};
    j->shown[index].picture = picture;
    j->shown[index].begin = len;
    return j->shown[index].end = len + tokens.len;
}

/* For a prompt that begins with so much of another's. Some give way to their twins, which have the same tokens. */
static size_t take_over_images(job *j, const job *earlier, size_t len, test_random *random) {
    for (size_t i = 0; i < earlier->options.images.len && earlier->shown[i].begin < len; i++)
        len = cria_max(len, show_image(j, earlier->shown[i].picture ^ one_in(random, 4), earlier->shown[i].begin));
    return len;
}

/* A job's prompt may begin as an earlier job's did, or continue that job's reply as a chat's next turn does. */
static size_t choose_prompt(job *j, test_random *random) {
    size_t len = 0;
    if (j > jobs && !one_in(random, 3)) {
        const job *earlier = &jobs[test_random_below(random, j - jobs)];
        len = one_in(random, 2) ? earlier->options.prompt.len : test_random_below(random, earlier->options.prompt.len);
        memcpy(j->prompt, earlier->prompt, len * sizeof *j->prompt);
        len = take_over_images(j, earlier, len, random);
        for (size_t i = 0; i < earlier->alone.n_tokens[0] && len == earlier->options.prompt.len + i && len < MAX_PROMPT;
             i++)
            j->prompt[len++] = as_text(earlier->alone.tokens[0][i]);
    }
    for (size_t end = cria_min(MAX_PROMPT, len + (len == 0) + test_random_below(random, 70)); len < end;) {
        j->prompt[len++] = as_text(test_random_below(random, model->info.n_vocab));
        if (pictures.len && one_in(random, 25)) len = show_image(j, test_random_below(random, pictures.len), len);
    }
    n_images_shown += j->options.images.len;
    return len;
}

/* Often those of an earlier job, whose work it may then reuse. */
static void choose_adapters(job *j, test_random *random) {
    static const float scales[] = {0, 0, 0, 1, 1, -0.5F};
    const job *model_job = j > jobs && one_in(random, 2) ? &jobs[test_random_below(random, j - jobs)] : NULL;
    for (size_t i = 0; i < model->info.adapters.len; i++)
        j->adapter_scales[i] =
            model_job ? model_job->adapter_scales[i] : scales[test_random_below(random, CRIA_COUNT(scales))];
    j->options.adapter_scales = (cria_f32_span){j->adapter_scales, model->info.adapters.len};
}

static void choose_job(job *j, test_random *random) {
    cria_request_options_init(&j->options, sizeof j->options, model);
    j->options.prompt = (cria_token_span){j->prompt, choose_prompt(j, random)};
    j->options.group = test_random_below(random, 3);
    j->options.cache_salt = cria_str_of(one_in(random, 4) ? "salt" : "");
    j->options.reuse_prefix = !one_in(random, 6);
    if (model->adapters) choose_adapters(j, random);
    j->options.embed = !model->info.generates || one_in(random, 10);
    if (!j->options.embed) {
        choose_generation(j, random);
        return;
    }
    j->options.max_tokens = 0;
    if (j->options.pooling != CRIA_POOLING_RANK) j->options.pooling = test_random_below(random, CRIA_POOLING_RANK);
}

/* ---- A drafter that knows the answers, and errs at random ---- */

static test_random draft_random;

static cria_token_span rest_of_reply(const job *j, size_t choice, const cria_draft *draft) {
    size_t n_prompt = j->options.prompt.len, n_done = draft->history_len - n_prompt;
    bool matches = draft->history_len >= n_prompt && n_done < j->alone.n_tokens[choice] &&
                   memcmp(draft->tokens, j->prompt, n_prompt * sizeof(cria_token)) == 0 &&
                   memcmp(draft->tokens + n_prompt, j->alone.tokens[choice], n_done * sizeof(cria_token)) == 0;
    return matches ? (cria_token_span){j->alone.tokens[choice] + n_done, j->alone.n_tokens[choice] - n_done}
                   : (cria_token_span){0};
}

static void propose(__attribute__((unused)) cria_drafter *drafter, cria_draft *drafts, size_t n_drafts,
                    __attribute__((unused)) const cria_pacer *pacer) {
    for (cria_draft *draft = drafts; draft < drafts + n_drafts; draft++) {
        cria_token_span truth = {0};
        for (size_t i = 0; i < N_JOBS * TRANSCRIPT_MAX_CHOICES && truth.len == 0; i++)
            truth = rest_of_reply(&jobs[i % N_JOBS], i / N_JOBS, draft);
        draft->len = test_random_below(&draft_random, draft->max_len + 1);
        size_t wrong = test_random_below(&draft_random, MAX_DRAFT + 1);
        for (size_t i = 0; i < draft->len; i++)
            draft->tokens[draft->history_len + i] = i < truth.len && i != wrong ? truth.data[i] : (cria_token)i;
    }
}

/* ---- Mixes ---- */

/* Counts the steps in which one sequence has several output rows and another has one or none. */
static void watch_submit(cria_executor *executor, const cria_batch *batch) {
    bool has_several = false, has_few = false;
    for (const cria_run *run = batch->runs; run < batch->runs + batch->n_runs; run++) {
        bool is_last = run + 1 == batch->runs + batch->n_runs;
        if (!is_last && memcmp(run[0].pages, run[1].pages, sizeof run->pages) == 0) continue; /* Its outputs follow. */
        *(run->first_row < batch->n_outputs && run->n_rows > 1 ? &has_several : &has_few) = true;
    }
    seen.ragged_steps += has_several && has_few;
    split.backend->submit(executor, batch);
}

static void watch_log(__attribute__((unused)) void *user, __attribute__((unused)) cria_log_level level,
                      const char *line) {
    if (strstr(line, "resumes from the disk")) seen.resumed++;
}

static cria_engine_options usual_engine_options(void) {
    cria_engine_options options;
    cria_engine_options_init(&options, sizeof options);
    options.cache_type_k = options.cache_type_v = cache_type;
    return options;
}

static void run_jobs_alone(test_random *random) {
    cria_engine_options options = usual_engine_options();
    options.n_ctx = N_CTX;
    options.n_sequences = options.n_threads = 1;
    options.spec_type = "none";
    for (job *j = jobs; j < jobs + N_JOBS; j++) {
        cria_engine *engine;
        CHECK_OK(cria_engine_create(model, &options, &engine, &err));
        choose_job(j, random);
        j->alone = transcript_run(engine, &j->options);
        CHECK(j->alone.error.status == CRIA_OK, "alone: %s", j->alone.error.message);
        cria_engine_destroy(engine);
    }
}

static cria_engine_options random_engine_options(test_random *random, bool is_unified) {
    const uint32_t row_counts[] = {7, 33, 100, 512};
    cria_engine_options options = usual_engine_options();
    options.n_sequences = 3 + test_random_below(random, 6);
    options.kv_unified = is_unified;
    options.n_ctx = is_unified ? N_CTX : N_CTX * options.n_sequences;
    options.n_ubatch = row_counts[test_random_below(random, CRIA_COUNT(row_counts))];
    options.n_threads = 1 + test_random_below(random, 3);
    options.n_checkpoints = test_random_below(random, 6);
    options.cache_dir = getenv("TEST_CACHE_DIR");
    return options;
}

/* Every other round has the drafter named, or else n-grams, whose place the one above then takes. */
static void choose_drafting(cria_engine_options *options, bool is_special, test_random *random) {
    options->n_draft_max = MAX_DRAFT;
    bool must_draft = is_special && spec_type && options->kv_unified; /* Left to the pacer, it may never run. */
    options->n_draft_min = one_in(random, 2) || must_draft ? MAX_DRAFT - 3 : 0;
    if (options->n_draft_min) options->n_draft_max = options->n_draft_min;
    options->spec_type = is_special ? (spec_type ? spec_type : "ngram") : one_in(random, 2) ? NULL : "none";
    options->draft_path = is_special ? draft_path : NULL;
}

static void run_jobs_together(cria_engine *engine, test_random *random, uint64_t seed) {
    cria_request *requests[N_JOBS];
    for (size_t i = 0; i < N_JOBS; i++) {
        CHECK_OK(cria_request_submit(engine, &jobs[i].options, &requests[i], &err));
        if (one_in(random, 3)) usleep(test_random_below(random, 3000));
        if (one_in(random, 8)) cria_request_cancel(requests[test_random_below(random, i + 1)]);
    }
    for (size_t i = 0; i < N_JOBS; i++) {
        transcript mixed = transcript_of(requests[i]);
        CHECK(transcript_agrees(&mixed, &jobs[i].alone), "seed %d, request %zu differs %s", (int)seed, i,
              mixed.error.message);
        seen.cancellations += mixed.finish[0] == CRIA_FINISH_CANCELLED;
        transcript_deinit(&mixed);
    }
}

TEST(every_request_gets_the_bits_that_it_gets_alone) {
    cria_backend watched_backend = *split.backend;
    watched_backend.submit = watch_submit;
    cria_model watched = split;
    watched.backend = &watched_backend;
    cria_drafter drafter = {.propose = propose};
    for (uint64_t seed = 0; seed < n_seeds; seed++) {
        test_random random = {seed};
        cache_type = CACHE_TYPES[seed % CRIA_COUNT(CACHE_TYPES)];
        run_jobs_alone(&random);
        for (int round = 0; round < 4; round++) {
            cria_engine_options options = random_engine_options(&random, round < 2);
            cria_engine *engine;
            choose_drafting(&options, round % 2, &random);
            CHECK_OK(cria_engine_create_poisoned(&watched, &options, &engine, &err));
            if (round % 2 && !spec_type && model->info.generates) {
                cria_drafter **first = engine->speculation.drafters;
                (*first)->destroy(*first);
                *first = &drafter;
            }
            uint64_t n_graphs = cria_graph_count();
            run_jobs_together(engine, &random, seed);
            cria_engine_stats stats;
            cria_engine_read_stats(engine, &stats, sizeof stats);
            /* Stages cut a tower's graphs when they load it, at the first image. */
            assert_true(cria_graph_count() == n_graphs || (pictures.len && split.weights != model->weights));
            assert_true(stats.n_held_tokens == 0 && stats.n_running == 0);
            seen.preemptions += stats.n_preemptions;
            seen.drafts += stats.n_drafts;
            seen.cached_tokens += stats.n_cached_tokens;
            cria_engine_destroy(engine);
        }
        for (job *j = jobs; j < jobs + N_JOBS; j++) transcript_deinit(&j->alone);
    }
    assert_true(n_images_shown >= pictures.len);
}

int main(int argc, char **argv) {
    if (argc < 3) return 2;
    spec_type = argv[3];
    draft_path = spec_type ? argv[4] : NULL;
    cria_log_set_callback(watch_log, NULL);
    n_seeds = strtoull(argv[2], NULL, 10);
    cria_model_options options;
    cria_model_options_init(&options, sizeof options);
    options.adapters = test_adapters();
    CHECK_OK(cria_model_load(argv[1], &options, &model, &err));
    test_join_job(argv[1]);
    split = test_split(model);
    pictures = test_images_create(model);
    CHECK_OK(cria_grammar_from_gbnf(model, cria_str_of("root ::= ([a-z]{1,6} [0-9]?){3,}"), &grammar, &err));
    const struct CMUnitTest tests[] = {cmocka_unit_test(every_request_gets_the_bits_that_it_gets_alone)};
    int n_failed = cmocka_run_group_tests(tests, NULL, NULL);
    printf("{\"preemptions\": %lu, \"cached_tokens\": %lu, \"cancellations\": %lu, \"ragged_steps\": %lu, \"drafts\": "
           "%lu",
           seen.preemptions, seen.cached_tokens, seen.cancellations, seen.ragged_steps, seen.drafts);
    test_images_destroy(&pictures);
    if (getenv("TEST_CACHE_DIR")) printf(", \"resumed\": %lu", seen.resumed);
    puts("}");
    cria_grammar_destroy(grammar);
    test_unsplit(&split, model);
    cria_model_destroy(model);
    return n_failed;
}
