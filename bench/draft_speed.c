/* draft_speed MODEL PROMPT_FILE TEMPERATURE N_TOKENS TYPE[=DRAFTER]...: the speed-up from each drafter.
 *
 * On a shared machine two replies differ by 10% or more. So here each drafter has an engine on one copy of the weights,
 * beside a plain one, and the engines take turns step by step. Whatever slows one slows them all. */
#include "base/json.h"
#include "base/system.h"
#include "engine/engine.h"
#include "support/testing.h"

#include <semaphore.h>
#include <stdio.h>
#include <time.h>

enum { MAX_RUNNERS = 16, N_CTX = 1024 };

typedef struct {
    cria_drafter pause; /* Listed as the engine's last drafter, to hold its thread between steps. */
    const char *name;
    cria_engine *engine;
    cria_request *request;
    sem_t turn;
    uint32_t len, final_len; /* In positions evaluated. */
    double ms;
} runner;

static sem_t step_ended;

static void propose_nothing(__attribute__((unused)) cria_drafter *drafter, __attribute__((unused)) cria_draft *drafts,
                            __attribute__((unused)) size_t n_drafts, __attribute__((unused)) const cria_pacer *pacer) {
}

static void await_turn(cria_drafter *pause, __attribute__((unused)) const cria_cache_sequence *cached,
                       const cria_part_rows *rows) {
    runner *r = (runner *)pause;
    if (rows->kept_end == rows->first_output) return; /* Still in the prompt. */
    r->len = rows->kept_end;
    sem_post(&step_ended);
    sem_wait(&r->turn);
}

/* Returns when the prompt has been read. */
static void start(runner *r, const cria_model *model, char *drafter, const cria_request_options *request) {
    cria_engine_options options;
    cria_engine_options_init(&options, sizeof options);
    options.n_ctx = N_CTX;
    options.n_sequences = 1;
    options.spec_type = strsep(&drafter, "=");
    options.draft_path = drafter;
    *r = (runner){.pause = {.propose = propose_nothing, .observe = await_turn},
                  .name = drafter ? drafter : options.spec_type,
                  .final_len = request->prompt.len + request->max_tokens - 1};
    CHECK(r->final_len < N_CTX, "the prompt and the reply must fit in %d tokens", N_CTX);
    sem_init(&r->turn, 0, 0);
    CHECK_OK(cria_engine_create(model, &options, &r->engine, &err));
    cria_speculation *speculation = &r->engine->speculation;
    CHECK(speculation->n_drafters < CRIA_COUNT(speculation->drafters), "give each drafter one type");
    speculation->drafters[speculation->n_drafters++] = &r->pause;
    CHECK_OK(cria_request_submit(r->engine, request, &r->request, &err));
    sem_wait(&step_ended);
}

/* With one thread, as under taskset, CPU time is the same thing less what other programs took. */
static double now_ms(const runner *r) {
    return r->engine->info.n_threads == 1 ? 1e3 * (double)clock() / CLOCKS_PER_SEC : cria_now_ms();
}

/* The one that is furthest behind goes next. */
static void race(runner *runners, size_t n_runners) {
    for (;;) {
        runner *last = runners;
        for (runner *r = runners; r < runners + n_runners; r++)
            if (r->len < last->len) last = r;
        if (last->len == last->final_len) return;
        double start_ms = now_ms(last);
        sem_post(&last->turn);
        sem_wait(&step_ended);
        last->ms += now_ms(last) - start_ms;
    }
}

static void finish(runner *r, double plain_ms) {
    sem_post(&r->turn);
    const cria_event *event;
    while (cria_request_poll(r->request, -1, &event, NULL) == CRIA_OK) continue;
    cria_request_stats stats;
    cria_request_read_stats(r->request, &stats, sizeof stats);
    double n_tokens = stats.n_generated - 1;
    printf("| %s | %.1f | %.3f | %u of %u | %.2f |\n", r->name, 1000 * n_tokens / r->ms, plain_ms / r->ms,
           stats.n_accepted, stats.n_drafted, n_tokens / (stats.n_steps - 1));
    cria_request_destroy(r->request);
    cria_engine_destroy(r->engine);
}

static cria_chat *read_chat(const cria_model *model, const char *path) {
    static char text[1 << 16];
    FILE *file = fopen(path, "r");
    CHECK(file, "cannot open %s", path);
    size_t len = fread(text, 1, sizeof text, file);
    fclose(file);
    json_t *messages = json_pack("[{ss ss%}]", "role", "user", "content", text, len - (len && text[len - 1] == '\n'));
    char *json = json_dumps(messages, 0);
    CHECK(json, "%s is not UTF-8", path);
    cria_chat_options options;
    cria_chat_options_init(&options, sizeof options);
    options.messages = cria_str_of(json);
    cria_chat *chat;
    CHECK_OK(cria_chat_create(model, &options, &chat, &err));
    free(json);
    json_decref(messages);
    return chat;
}

int main(int argc, char **argv) {
    size_t n_runners = argc - 4;
    CHECK(argc > 5 && n_runners <= MAX_RUNNERS,
          "usage: draft_speed MODEL PROMPT_FILE TEMPERATURE N_TOKENS TYPE[=DRAFTER]...");
    cria_model *model;
    CHECK_OK(cria_model_load(argv[1], NULL, &model, &err));
    cria_sampling sampling;
    cria_sampling_init(&sampling, sizeof sampling, model);
    sampling.seed = 1;
    sampling.temperature = strtof(argv[3], NULL);
    sampling.ignore_eos = true;
    cria_request_options request;
    cria_request_options_init(&request, sizeof request, model);
    cria_chat *chat = read_chat(model, argv[2]);
    request.prompt = cria_chat_tokens(chat);
    request.sampling = &sampling;
    request.max_tokens = cria_max(2, cria_min(strtoul(argv[4], NULL, 10), N_CTX));

    runner runners[MAX_RUNNERS];
    sem_init(&step_ended, 0, 0);
    char plain[] = "none";
    start(runners, model, plain, &request);
    for (size_t i = 1; i < n_runners; i++) start(&runners[i], model, argv[4 + i], &request);
    race(runners, n_runners);
    puts("| drafter | t/s | speed-up | accepted | tokens a step |\n|---|---|---|---|---|");
    for (size_t i = 0; i < n_runners; i++) finish(&runners[i], runners[0].ms);
    cria_chat_destroy(chat);
    cria_model_destroy(model);
    return 0;
}
