/* draft_trace: runs requests with a drafter, and prints what each was drafted and what it generated. The job comes as
 * JSON on standard input; tests/python/support/drafting.py describes it. */
#include "base/json.h"
#include "cache/disk/writer.h"
#include "engine/engine.h"
#include "support/testing.h"
#include "support/transcript.h"

#include <float.h>
#include <math.h>
#include <stdio.h>
#include <unistd.h>

enum { MAX_REQUESTS = 64 };

static const json_t *job;
static const cria_backend *real_backend;
static cria_engine *engine;
static cria_request *requests[MAX_REQUESTS];
static json_t *results;
static pthread_mutex_t submitting = PTHREAD_MUTEX_INITIALIZER;
static atomic_bool has_stepped;

static uint32_t count_of(const json_t *object, const char *key) {
    return json_integer_value(json_object_get(object, key));
}

static const char *text_of(const char *key) {
    return json_string_value(json_object_get(job, key));
}

static json_t *list_of_tokens(const cria_token *tokens, size_t len) {
    json_t *list = json_array();
    for (size_t i = 0; i < len; i++) json_array_append_new(list, json_integer(tokens[i]));
    return list;
}

/* Its logits, and then its score if it has one. */
static json_t *list_of_outputs(cria_executor *executor, uint32_t row) {
    const cria_output_kind kinds[] = {CRIA_OUTPUT_LOGITS, CRIA_OUTPUT_SCORES};
    json_t *list = json_array();
    for (size_t kind = 0; kind < CRIA_COUNT(kinds); kind++) {
        cria_f32_span values = real_backend->read_output(executor, kinds[kind], row);
        for (size_t i = 0; i < values.len; i++) json_array_append_new(list, json_real(fmaxf(values.data[i], -FLT_MAX)));
    }
    return list;
}

/* ---- A back end that follows a script, and notes the drafter's logits ---- */

static cria_batch last_batch;
static json_t *logits_by_position;

static void watch_submit(cria_executor *executor, const cria_batch *batch) {
    has_stepped = true;
    pthread_mutex_lock(&submitting);
    pthread_mutex_unlock(&submitting);
    last_batch = *batch;
    real_backend->submit(executor, batch);
}

/* The script has a token for each position: one list for the target to draw, and one for the drafter. */
static void follow_script(cria_executor *executor, uint32_t row, cria_sample_result *result) {
    bool is_target = executor == engine->executor;
    const json_t *script = json_object_get(job, is_target ? "text" : "guesses");
    for (uint32_t position = 0; position < json_array_size(script); position++) {
        if (last_batch.samples[row].key != cria_noise_key(0, 0, position)) continue;
        result->token = json_integer_value(json_array_get(script, position));
        if (is_target) return;
        json_array_set_new(logits_by_position, position, list_of_outputs(executor, row));
    }
}

static cria_sample_result_span scripted_samples(cria_executor *executor) {
    cria_sample_result_span samples = real_backend->read_samples(executor);
    for (uint32_t row = 0; row < last_batch.n_outputs; row++)
        follow_script(executor, row, (cria_sample_result *)&samples.data[row]);
    return samples;
}

/* A tuned drafter samples nothing. Its logits go to the first request, in the order in which they are read. */
static cria_f32_span noted_output(cria_executor *executor, cria_output_kind kind, uint32_t row) {
    if (executor != engine->executor && cria_drafter_is_tuned(&engine->blueprint.drafter.parts))
        json_array_append_new(json_object_get(json_array_get(results, 0), "scores"), list_of_outputs(executor, row));
    return real_backend->read_output(executor, kind, row);
}

/* ---- Noting drafts ---- */

/* A step that also holds a prompt cuts drafts to fit its time, so on a busy machine they would vary. */
uint32_t without_time_limit(const cria_chunk_timer *timer,
                            uint32_t position) __asm__("__wrap_cria_chunk_timer_max_rows");
uint32_t without_time_limit(CRIA_UNUSED const cria_chunk_timer *timer, CRIA_UNUSED uint32_t position) {
    return UINT32_MAX;
}

static void (*real_propose)(cria_drafter *, cria_draft *, size_t, const cria_pacer *);

static void note_draft(const cria_draft *draft, size_t n_drafts) {
    const cria_request *request = engine->step.parts[engine->step.part_indices[draft->cached->index]].sequence->request;
    size_t index = 0;
    while (requests[index] != request) index++;
    json_t *logits = json_array();
    for (uint32_t i = 0; i < draft->len; i++)
        json_array_append(logits, json_array_get(logits_by_position, draft->history_len + i));
    json_t *round = json_pack("{si so so si}", "anchor", draft->history_len - 1, "guesses",
                              list_of_tokens(draft->tokens + draft->history_len, draft->len), "logits", logits,
                              "together", (int)n_drafts);
    json_array_append_new(json_object_get(json_array_get(results, index), "rounds"), round);
}

static void watch_propose(cria_drafter *drafter, cria_draft *drafts, size_t n_drafts, const cria_pacer *pacer) {
    real_propose(drafter, drafts, n_drafts, pacer);
    pthread_mutex_lock(&submitting);
    for (size_t i = 0; i < n_drafts; i++)
        if (drafts[i].len > 0) note_draft(&drafts[i], n_drafts);
    pthread_mutex_unlock(&submitting);
}

/* ---- Noting the thread that writes to the disk ---- */

static cria_disk_writer *_Atomic disk_writer;

void send_to_disk(cria_disk_writer *writer) __asm__("__real_cria_disk_writer_send");
void note_and_send(cria_disk_writer *writer) __asm__("__wrap_cria_disk_writer_send");
void note_and_send(cria_disk_writer *writer) {
    disk_writer = writer;
    send_to_disk(writer);
}

/* ---- Requests ---- */

static void submit(size_t index, const json_t *request, const cria_grammar *grammar) {
    const json_t *listed = json_object_get(request, "prompt");
    cria_token prompt[1024];
    for (size_t i = 0; i < json_array_size(listed); i++) prompt[i] = json_integer_value(json_array_get(listed, i));
    cria_sampling sampling;
    cria_sampling_init(&sampling, sizeof sampling, NULL);
    sampling.seed = count_of(request, "seed");
    sampling.temperature = (float)json_number_value(json_object_get(job, "temperature"));
    sampling.top_k = 0;
    sampling.ignore_eos = json_is_true(json_object_get(job, "ignore_eos"));
    cria_request_options options;
    cria_request_options_init(&options, sizeof options, engine->model);
    options.prompt = (cria_token_span){prompt, json_array_size(listed)};
    options.sampling = &sampling;
    options.grammar = grammar;
    options.max_tokens = count_of(job, "max_tokens");
    options.logprobs = true;
    options.n_top_logprobs = 2;
    CHECK_OK(cria_request_submit(engine, &options, &requests[index], &err));
}

static void finish(size_t index) {
    cria_buffer events = {0};
    transcript t = transcript_of(requests[index]);
    CHECK(t.error.status == CRIA_OK, "%s", t.error.message);
    for (size_t i = 0; i < t.events[0].len; i++) cria_buffer_printf(&events, "%02x", (uint8_t)t.events[0].data[i]);
    cria_engine_stats totals;
    cria_engine_read_stats(engine, &totals, sizeof totals);
    pthread_mutex_lock(&submitting);
    requests[index] = NULL;
    json_object_update_new(json_array_get(results, index),
                           json_pack("{so ss si si si si si}", "tokens", list_of_tokens(t.tokens[0], t.n_tokens[0]),
                                     "events", cria_buffer_view(&events).data, "steps", t.stats.n_steps, "drafted",
                                     t.stats.n_drafted, "accepted", t.stats.n_accepted, "cached", t.stats.n_cached,
                                     "preemptions", (int)totals.n_preemptions));
    pthread_mutex_unlock(&submitting);
    cria_buffer_deinit(&events);
    transcript_deinit(&t);
}

/* In groups. The first of one has a step alone and the others join the second, whichever thread is faster. What the
 * groups before it have sent to the disk is there by then. */
static void run_requests(const cria_grammar *grammar) {
    const json_t *all = json_object_get(job, "requests");
    size_t n_requests = json_array_size(all), group_len = count_of(job, "at_once");
    for (size_t i = 0; i < n_requests; i++) json_array_append_new(results, json_pack("{s[] s[]}", "rounds", "scores"));
    for (size_t first = 0; first < n_requests; first += group_len) {
        size_t end = cria_min(first + group_len, n_requests);
        if (disk_writer) cria_disk_writer_wait(disk_writer);
        pthread_mutex_lock(&submitting);
        has_stepped = false;
        for (size_t i = first; i < end; i++) {
            while (i > first && !has_stepped) usleep(100);
            submit(i, json_array_get(all, i), grammar);
        }
        pthread_mutex_unlock(&submitting);
        for (size_t i = first; i < end; i++) finish(i);
    }
}

static void create_engine(const cria_model *model) {
    cria_engine_options options;
    cria_engine_options_init(&options, sizeof options);
    options.spec_type = text_of("spec_type");
    options.draft_path = text_of("drafter");
    options.draft_quant = text_of("draft_quant");
    options.cache_type_k = options.cache_type_v = text_of("cache_type");
    options.n_draft_min = options.n_draft_max = count_of(job, "n_guesses");
    options.n_sequences = count_of(job, "at_once");
    options.kv_unified = json_is_true(json_object_get(job, "unified"));
    options.n_ctx = count_of(job, "n_ctx");
    options.n_ubatch = count_of(job, "n_ubatch");
    options.n_threads = 1;
    options.cache_dir = text_of("cache_dir");
    CHECK_OK(cria_engine_create_poisoned(model, &options, &engine, &err));
    if (engine->speculation.n_drafters == 0) return;
    cria_drafter *last = engine->speculation.drafters[engine->speculation.n_drafters - 1];
    real_propose = last->propose;
    last->propose = watch_propose;
}

TEST(trace) {
    cria_model *model;
    cria_grammar *grammar = NULL;
    cria_model_options placement;
    cria_model_options_init(&placement, sizeof placement);
    placement.n_gpu_layers = count_of(job, "n_gpu_layers");
    CHECK_OK(cria_model_load(text_of("target"), &placement, &model, &err));
    if (text_of("grammar")) CHECK_OK(cria_grammar_from_gbnf(model, cria_str_of(text_of("grammar")), &grammar, &err));
    real_backend = model->backend;
    cria_backend watched_backend = *real_backend;
    watched_backend.submit = watch_submit;
    watched_backend.read_samples = scripted_samples;
    watched_backend.read_output = noted_output;
    cria_model watched = *model;
    watched.backend = &watched_backend;
    create_engine(&watched);
    run_requests(grammar);
    cria_engine_destroy(engine);
    cria_grammar_destroy(grammar);
    cria_model_destroy(model);
}

int main(void) {
    job = json_loadf(stdin, 0, NULL);
    results = json_array();
    logits_by_position = json_deep_copy(json_object_get(job, "guesses"));
    const struct CMUnitTest tests[] = {cmocka_unit_test(trace)};
    int n_failed = cmocka_run_group_tests(tests, NULL, NULL);
    json_dumpf(results, stdout, JSON_COMPACT | JSON_REAL_PRECISION(9));
    return n_failed;
}
