/* draft_speed MODEL PROMPTS TEMPERATURE N_TOKENS TYPE[=DRAFTER]...: the speed-up from each drafter.
 *
 * On a shared machine two replies differ by 10% or more. So here each drafter has an engine on one copy of the weights,
 * beside a plain one, and the engines take turns step by step. Whatever slows one slows them all.
 *
 * PROMPTS is a file with one prompt, whose reply runs to N_TOKENS. Or it has Spec-Bench's lines of JSON, of which the
 * first turns are asked, and then a reply may end sooner. Each prompt has new engines, which know no earlier reply. */
#include "base/file.h"
#include "base/json.h"
#include "base/system.h"
#include "engine/engine.h"
#include "support/testing.h"

#include <math.h>
#include <semaphore.h>
#include <stdio.h>
#include <time.h>

enum { MAX_RUNNERS = 16, N_CTX = 2048, MAX_PROMPTS_BYTES = 1 << 24 };

typedef struct {
    cria_drafter pause; /* Listed as the engine's last drafter, to hold its thread between steps. */
    cria_engine *engine;
    cria_request *request;
    sem_t turn;
    uint32_t len; /* In positions evaluated. */
    bool has_ended;
    double ms;
} runner;

/* One drafter's sums over the prompts. */
typedef struct {
    const char *type, *path;
    double n_prompts, n_tokens, n_steps, n_drafted, n_accepted, ms;
    double log_speed_ups, least_speed_up;
} tally;

static sem_t step_ended;

static void propose_nothing(__attribute__((unused)) cria_drafter *drafter, __attribute__((unused)) cria_draft *drafts,
                            __attribute__((unused)) size_t n_drafts, __attribute__((unused)) const cria_pacer *pacer) {
}

static void await_turn(cria_drafter *pause, __attribute__((unused)) const cria_cache_sequence *cached,
                       const cria_part_rows *rows) {
    runner *r = (runner *)pause;
    if (rows->kept_end == rows->first_output) return; /* Still in the prompt. */
    r->len = rows->kept_end;
    r->has_ended = cria_sequence_has_ended(r->engine->step.parts[0].sequence);
    sem_post(&step_ended);
    sem_wait(&r->turn);
}

/* Returns when the prompt has been read. */
static void start(runner *r, const cria_model *model, const tally *drafter, const cria_request_options *request) {
    cria_engine_options options;
    cria_engine_options_init(&options, sizeof options);
    options.n_ctx = N_CTX;
    options.n_sequences = 1;
    options.spec_type = drafter->type;
    options.draft_path = drafter->path;
    *r = (runner){.pause = {.propose = propose_nothing, .observe = await_turn}};
    CHECK(request->prompt.len + request->max_tokens <= N_CTX, "the prompt and the reply must fit in %d tokens", N_CTX);
    sem_init(&r->turn, 0, 0);
    CHECK_OK(cria_engine_create(model, &options, &r->engine, &err));
    cria_speculation *speculation = &r->engine->speculation;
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
        if (last->has_ended) return;
        double start_ms = now_ms(last);
        sem_post(&last->turn);
        sem_wait(&step_ended);
        last->ms += now_ms(last) - start_ms;
    }
}

static void finish(runner *r, double plain_ms, tally *sums) {
    sem_post(&r->turn);
    const cria_event *event;
    while (cria_request_poll(r->request, -1, &event, NULL) == CRIA_OK) continue;
    cria_request_stats stats;
    cria_request_read_stats(r->request, &stats, sizeof stats);
    cria_request_destroy(r->request);
    cria_engine_destroy(r->engine);
    if (stats.n_generated < 2) return; /* The first token comes with the prompt, which is not timed. */
    fprintf(stderr, "%s: %u tokens, %.3f; ", sums->type, stats.n_generated, plain_ms / r->ms);
    sums->n_prompts++;
    sums->n_tokens += stats.n_generated - 1;
    sums->n_steps += stats.n_steps - 1;
    sums->n_drafted += stats.n_drafted;
    sums->n_accepted += stats.n_accepted;
    sums->ms += r->ms;
    sums->log_speed_ups += log(plain_ms / r->ms);
    sums->least_speed_up = fmin(sums->least_speed_up, plain_ms / r->ms);
}

static cria_chat *make_chat(const cria_model *model, cria_str text) {
    json_t *messages = json_pack("[{ss ss%}]", "role", "user", "content", text.data, text.len);
    char *json = json_dumps(messages, 0);
    CHECK(json, "a prompt is not UTF-8");
    cria_chat_options options;
    cria_chat_options_init(&options, sizeof options);
    options.messages = cria_str_of(json);
    cria_chat *chat;
    CHECK_OK(cria_chat_create(model, &options, &chat, &err));
    free(json);
    json_decref(messages);
    return chat;
}

static void time_reply(const cria_model *model, cria_str prompt, cria_request_options request, tally *tallies,
                       size_t n_runners) {
    cria_chat *chat = make_chat(model, prompt);
    request.prompt = cria_chat_tokens(chat);
    runner runners[MAX_RUNNERS];
    for (size_t i = 0; i < n_runners; i++) start(&runners[i], model, &tallies[i], &request);
    race(runners, n_runners);
    for (size_t i = 0; i < n_runners; i++) finish(&runners[i], runners[0].ms, &tallies[i]);
    fputc('\n', stderr);
    cria_chat_destroy(chat);
}

/* Takes the next line. NULL if that is not JSON. */
static json_t *next_question(cria_str *text) {
    size_t len = strcspn(text->data, "\n");
    json_t *question = json_loadb(text->data, len, 0, NULL);
    if (question) *text = cria_str_slice(*text, cria_min(len + 1, text->len), text->len);
    return question;
}

static void print_table(const tally *tallies, size_t n_runners) {
    printf("Replies: %.0f, with %.0f timed tokens. The speed-up is their geometric mean.\n\n", tallies->n_prompts,
           tallies->n_tokens);
    puts("| drafter | t/s | speed-up | least | accepted | tokens a step |\n|---|---|---|---|---|---|");
    for (const tally *t = tallies; t < tallies + n_runners; t++)
        printf("| %s | %.1f | %.3f | %.3f | %.0f of %.0f | %.2f |\n", t->path ? t->path : t->type,
               1000 * t->n_tokens / t->ms, exp(t->log_speed_ups / t->n_prompts), t->least_speed_up, t->n_accepted,
               t->n_drafted, t->n_tokens / t->n_steps);
}

int main(int argc, char **argv) {
    size_t n_runners = argc - 4;
    CHECK(argc > 5 && n_runners <= MAX_RUNNERS,
          "usage: draft_speed MODEL PROMPTS TEMPERATURE N_TOKENS TYPE[=DRAFTER]...");
    cria_buffer file = {0};
    CHECK_OK(cria_file_read_text(argv[2], MAX_PROMPTS_BYTES, &file, &err));
    cria_model *model;
    CHECK_OK(cria_model_load(argv[1], NULL, &model, &err));
    cria_sampling sampling;
    cria_sampling_init(&sampling, sizeof sampling, model);
    sampling.seed = 1;
    sampling.temperature = strtof(argv[3], NULL);
    cria_request_options request;
    cria_request_options_init(&request, sizeof request, model);
    request.sampling = &sampling;
    request.max_tokens = cria_max(2, cria_min(strtoul(argv[4], NULL, 10), N_CTX));
    tally tallies[MAX_RUNNERS] = {{"none", .least_speed_up = INFINITY}};
    for (size_t i = 1; i < n_runners; i++) {
        char *path = argv[4 + i], *type = strsep(&path, "=");
        tallies[i] = (tally){type, path, .least_speed_up = INFINITY};
    }

    sem_init(&step_ended, 0, 0);
    cria_str text = cria_buffer_view(&file);
    for (json_t *question; (question = next_question(&text)); json_decref(question)) {
        cria_str prompt = cria_json_str(json_array_get(json_object_get(question, "turns"), 0));
        time_reply(model, prompt, request, tallies, n_runners);
    }
    sampling.ignore_eos = true;
    if (text.len > 0 && text.data[text.len - 1] == '\n') text.len--;
    if (text.len > 0) time_reply(model, text, request, tallies, n_runners);
    print_table(tallies, n_runners);
    cria_model_destroy(model);
    cria_buffer_deinit(&file);
    return 0;
}
