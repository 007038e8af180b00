/* step_allocations MODEL [DRAFTER]: prints, as JSON, how many heap allocations and graphs the process makes while an
 * engine works off requests that take turns, leave and differ in their settings. It counts at the C library too. */
#include "engine/engine.h"
#include "support/testing.h"

#include <stdio.h>
#include <unistd.h>

static atomic_ulong n_allocations;

// NOLINTBEGIN: these are the sanitizers' and the C library's own names.
#if defined(__SANITIZE_ADDRESS__) || defined(__SANITIZE_THREAD__)
__attribute__((visibility("default"))) void __sanitizer_malloc_hook(__attribute__((unused)) const volatile void *memory,
                                                                    __attribute__((unused)) size_t size) {
    n_allocations++;
}
#else
#define COUNT_CALLS(name, parameters, ...)                                                                             \
    void *__libc_##name parameters;                                                                                    \
    __attribute__((visibility("default"))) void *name parameters {                                                     \
        n_allocations++;                                                                                               \
        return __libc_##name(__VA_ARGS__);                                                                             \
    }
COUNT_CALLS(malloc, (size_t size), size)
COUNT_CALLS(calloc, (size_t count, size_t size), count, size)
COUNT_CALLS(realloc, (void *memory, size_t size), memory, size)
#endif
// NOLINTEND

enum { N_REQUESTS = 8 };

static const cria_backend *backend;
static atomic_bool may_run;
static cria_request *requests[N_REQUESTS];
static unsigned long before, n_own; /* The counts when the last request began. */

/* Submitting a request allocates, and so does beginning it. */
static void submit_when_allowed(cria_executor *executor, const cria_batch *batch) {
    while (!may_run) usleep(100);
    bool have_begun = true;
    for (size_t i = 0; i < N_REQUESTS; i++) have_begun &= requests[i]->choices->tokens != NULL;
    if (have_begun && !before) {
        before = n_allocations;
        n_own = cria_alloc_count();
    }
    backend->submit(executor, batch);
}

static cria_request *submit(cria_engine *engine, uint32_t variant) {
    static cria_token prompt[100];
    static const cria_str stop = CRIA_STR("never");
    cria_sampling sampling;
    cria_sampling_init(&sampling, sizeof sampling, engine->model);
    sampling.seed = variant;
    sampling.ignore_eos = true;
    sampling.top_k = variant % 2 * 40;
    sampling.typical_p = variant % 3 ? 1 : 0.9F;
    sampling.repeat_penalty = 1 + 0.1F * (float)variant;
    sampling.dry_multiplier = (float)(variant % 2);
    sampling.mirostat = variant == 5 ? 2 : 0;
    cria_request_options options;
    cria_request_options_init(&options, sizeof options, engine->model);
    options.prompt = (cria_token_span){prompt, 10 + 9 * variant};
    options.max_tokens = 40 + variant;
    options.sampling = &sampling;
    options.stop = (cria_str_span){&stop, 1};
    options.logprobs = variant % 2;
    options.n_top_logprobs = 30 * variant;
    cria_request *request;
    CHECK_OK(cria_request_submit(engine, &options, &request, &err));
    return request;
}

int main(int argc, char **argv) {
    if (argc < 2) return 2;
    cria_model *model;
    CHECK_OK(cria_model_load(argv[1], NULL, &model, &err));
    cria_backend held = *(backend = model->backend);
    held.submit = submit_when_allowed;
    model->backend = &held;
    cria_engine *engine;
    cria_engine_options options;
    cria_engine_options_init(&options, sizeof options);
    options.draft_path = argv[2];
    if (options.draft_path) options.n_draft_min = options.n_draft_max = 2;
    CHECK_OK(cria_engine_create(model, &options, &engine, &err));

    unsigned long before_submitting = n_allocations;
    for (uint32_t i = 0; i < N_REQUESTS; i++) requests[i] = submit(engine, i);
    unsigned long n_graphs = cria_graph_count();
    may_run = true;
    cria_engine_stats stats;
    do {
        usleep(1000);
        cria_engine_read_stats(engine, &stats, sizeof stats);
    } while (stats.n_running + stats.n_waiting > 0);
    printf("{\"submitting\": %lu, \"allocations\": %lu, \"graphs\": %lu, \"tokens\": %lu, \"drafted\": %lu}\n",
           before - before_submitting, n_allocations - before + cria_alloc_count() - n_own,
           cria_graph_count() - n_graphs, stats.n_generated_tokens, stats.n_drafted_tokens);

    for (uint32_t i = 0; i < N_REQUESTS; i++) cria_request_destroy(requests[i]);
    cria_engine_destroy(engine);
    cria_model_destroy(model);
    return 0;
}
