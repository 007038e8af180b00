/* starved_library PHASE quick|all < JOB: a model's life through cria.h, with each demand for memory in one phase
 * refused in turn: alone, and with all that follow it. Each trial runs in a child process. It must report that memory
 * ran out or give the usual results, and then hold nothing. Prints what went wrong to stderr, and the counts to stdout.
 */
#include "base/file.h"
#include "base/json.h"
#include "base/span.h"
#include "base/status.h"
#include "shortage.h"
#include "support/testing.h"

#include <dlfcn.h>
#include <stdio.h>
#include <sys/mman.h>
#include <sys/wait.h>
#include <unistd.h>
#include <webp/decode.h>
#include <xxhash.h>

enum { N_CHOICES = 2, PATIENCE_S = 900 };

static const json_t *job;

typedef struct {
    cria_model *model;
    cria_engine *engine;
    uint64_t digest; /* Of every result. */
} life;

static cria_str text_at(const char *key) {
    return cria_json_str(json_object_get(job, key));
}

static const char *string_at(const char *key) {
    return json_string_value(json_object_get(job, key));
}

static void note(uint64_t *digest, const void *data, size_t size_bytes) {
    *digest = XXH3_64bits_withSeed(data, size_bytes, *digest);
}

/* ---- One request ---- */

typedef struct {
    cria_chat *chat;
    cria_grammar *grammar;
    cria_image *image;
    cria_buffer picture, prompt_text;
    cria_token_span prompt, scripted;
    cria_str text;
    cria_request *request;
    cria_reply *replies[N_CHOICES + 1]; /* The last reads the job's own output, since a tiny model calls no tools. */
    uint64_t digests[N_CHOICES + 1];
} conversation;

static cria_status create_chat(const life *l, conversation *c, cria_error *err) {
    cria_chat_options options;
    cria_chat_options_init(&options, sizeof options);
    options.messages = text_at("messages");
    options.tools = text_at("tools");
    options.template_kwargs = text_at("template_kwargs");
    options.response_schema = text_at("response_schema");
    options.tool_choice = json_integer_value(json_object_get(job, "tool_choice"));
    options.reasoning_budget = 3;
    CRIA_TRY(cria_chat_create(l->model, &options, &c->chat, err));
    for (size_t i = 0; i < CRIA_COUNT(c->replies); i++) CRIA_TRY(cria_reply_create(c->chat, &c->replies[i], err));
    return CRIA_OK;
}

static cria_status create_grammar(const life *l, conversation *c, cria_error *err) {
    cria_trigger trigger = {CRIA_TRIGGER_PATTERN, .text = text_at("trigger")};
    cria_str gbnf = text_at("gbnf"), schema = text_at("schema");
    if (trigger.text.len)
        return cria_grammar_from_lazy_gbnf(l->model, gbnf, (cria_trigger_span){&trigger, 1}, &c->grammar, err);
    if (gbnf.len) return cria_grammar_from_gbnf(l->model, gbnf, &c->grammar, err);
    return schema.len ? cria_grammar_from_schema(l->model, schema, &c->grammar, err) : CRIA_OK;
}

static cria_status submit(const life *l, conversation *c, cria_error *err) {
    const cria_model_info *info = cria_model_describe(l->model);
    cria_sampling sampling;
    cria_sampling_init(&sampling, sizeof sampling, l->model);
    sampling.seed = 1;
    sampling.repeat_penalty = sampling.dry_multiplier = 1.2F;
    sampling.logit_bias = (cria_bias_span){&(cria_bias){7, -2}, 1};
    cria_str stop = CRIA_STR("never");
    cria_request_options options;
    cria_request_options_init(&options, sizeof options, l->model);
    options.prompt = c->prompt;
    options.images = (cria_image_span){&c->image, c->image != NULL};
    options.grammar = c->grammar;
    if (c->chat) cria_chat_fill_request(c->chat, &options);
    options.embed = info->pooling != CRIA_POOLING_NONE;
    options.pooling = info->pooling;
    options.max_tokens = 0;
    if (!options.embed) {
        options.max_tokens = 10;
        options.n_choices = N_CHOICES;
        options.sampling = &sampling;
        options.stop = (cria_str_span){&stop, 1};
        options.logprobs = true;
        options.prompt_logprobs = !c->chat;
        options.n_top_logprobs = 2;
        options.logits_from = options.prompt.len - 1;
    }
    note(c->digests, options.prompt.data, options.prompt.len * sizeof(cria_token));
    return cria_request_submit(l->engine, &options, &c->request, err);
}

static cria_status take_event(conversation *c, const cria_event *event, cria_error *err) {
    uint64_t *digest = &c->digests[event->choice];
    note(digest, event->text.data, event->text.len);
    note(digest, &event->finish, sizeof event->finish);
    note(digest, event->score.top.data, event->score.top.len * sizeof(cria_logprob));
    cria_delta_span deltas = {0};
    if (c->chat) CRIA_TRY(cria_reply_feed(c->replies[event->choice], event, &deltas, err));
    for (size_t i = 0; i < deltas.len; i++) {
        note(digest, &deltas.data[i].kind, sizeof deltas.data[i].kind);
        note(digest, deltas.data[i].text.data, deltas.data[i].text.len);
    }
    return CRIA_OK;
}

static cria_status read_results(conversation *c, cria_error *err) {
    const cria_event *event;
    cria_status status;
    while ((status = cria_request_poll(c->request, -1, &event, err)) == CRIA_OK)
        if (event->kind != CRIA_EVENT_PROGRESS) CRIA_TRY(take_event(c, event, err));
    if (status != CRIA_DONE) return status;
    cria_request_stats stats;
    cria_request_read_stats(c->request, &stats, sizeof stats);
    for (uint32_t position = 0; position < stats.n_prompt + stats.n_generated; position++) {
        cria_f32_span row = {0};
        cria_token_score score = {0};
        if (cria_request_logits(c->request, position, &row, NULL) != CRIA_OK)
            cria_request_embedding(c->request, position, &row, NULL);
        cria_request_prompt_score(c->request, position, &score, NULL);
        note(c->digests, row.data, row.len * sizeof(float));
        note(c->digests, score.top.data, score.top.len * sizeof(cria_logprob));
    }
    return CRIA_OK;
}

static cria_status read_scripted_output(const life *l, conversation *c, cria_error *err) {
    CRIA_TRY(cria_tokenize(l->model, text_at("output"), CRIA_PARSE_SPECIAL, &c->scripted, err));
    for (size_t i = 0; i < c->scripted.len; i++) {
        cria_token token = c->scripted.data[i];
        cria_event event = {CRIA_EVENT_TOKEN, N_CHOICES, token, .text = cria_token_bytes(l->model, token)};
        CRIA_TRY(take_event(c, &event, err));
    }
    cria_event last = {CRIA_EVENT_FINISH, N_CHOICES, CRIA_NO_TOKEN, CRIA_STR(""), .finish = CRIA_FINISH_END};
    CRIA_TRY(take_event(c, &last, err));
    bool is_call = cria_reply_message(c->replies[N_CHOICES])->n_calls > 0;
    return is_call ? CRIA_OK : cria_fail(err, CRIA_ERR_INVALID, "the job's output calls no tool");
}

static cria_status make_prompt(const life *l, conversation *c, cria_error *err) {
    if (string_at("picture")) {
        CRIA_TRY(cria_file_read(string_at("picture"), SIZE_MAX, &c->picture, err));
        CRIA_TRY(cria_image_create(l->model, cria_buffer_view(&c->picture), &c->image, err));
        cria_buffer_append(&c->prompt_text, cria_image_describe(c->image)->text);
    }
    cria_buffer_append(&c->prompt_text, text_at("prompt"));
    if (c->prompt_text.failed) return cria_no_memory(err);
    return cria_tokenize(l->model, cria_buffer_view(&c->prompt_text), CRIA_ADD_SPECIAL | CRIA_PARSE_SPECIAL, &c->prompt,
                         err);
}

static cria_status converse(const life *l, conversation *c, cria_error *err) {
    CRIA_TRY(make_prompt(l, c, err));
    CRIA_TRY(cria_detokenize(l->model, c->prompt, &c->text, err));
    note(c->digests, c->prompt.data, c->prompt.len * sizeof(cria_token));
    note(c->digests, c->text.data, c->text.len);
    CRIA_TRY(string_at("messages") ? create_chat(l, c, err) : create_grammar(l, c, err));
    if (c->chat) note(c->digests, cria_chat_text(c->chat).data, cria_chat_text(c->chat).len);
    if (l->engine) CRIA_TRY(submit(l, c, err));
    if (l->engine) CRIA_TRY(read_results(c, err));
    return string_at("output") ? read_scripted_output(l, c, err) : CRIA_OK;
}

/* ---- The phases ---- */

static cria_status load(life *l, cria_error *err) {
    cria_model_options options;
    cria_model_options_init(&options, sizeof options);
    options.quant = string_at("quant");
    cria_adapter adapter = {string_at("adapter"), 1};
    options.adapters = (cria_adapter_span){&adapter, adapter.path != NULL};
    options.chat_template = text_at("template");
    options.vocab_only = json_is_true(json_object_get(job, "vocab_only"));
    options.n_threads = 2;
    return cria_model_load(string_at("model"), &options, &l->model, err);
}

static cria_status start_engine(life *l, cria_error *err) {
    if (json_is_true(json_object_get(job, "vocab_only"))) return CRIA_OK;
    cria_engine_options options;
    cria_engine_options_init(&options, sizeof options);
    options.n_ctx = 4096;
    options.n_ubatch = 64;
    options.n_sequences = N_CHOICES;
    options.n_threads = 1;
    options.draft_path = string_at("draft");
    options.cache_dir = string_at("cache_dir");
    options.spec_type = string_at("spec_type");
    options.n_draft_min = options.n_draft_max = 2;
    cria_memory_info memory;
    CRIA_TRY(cria_engine_measure(l->model, &options, &memory, sizeof memory, err));
    return cria_engine_create(l->model, &options, &l->engine, err);
}

static cria_status request(life *l, cria_error *err) {
    conversation c = {0};
    cria_status status = converse(l, &c, err);
    const cria_model_info *info = cria_model_describe(l->model);
    l->digest = XXH3_64bits(c.digests, sizeof c.digests);
    note(&l->digest, info->name, strlen(info->name));
    cria_request_destroy(c.request);
    for (size_t i = 0; i < CRIA_COUNT(c.replies); i++) cria_reply_destroy(c.replies[i]);
    cria_chat_destroy(c.chat);
    cria_grammar_destroy(c.grammar);
    cria_image_destroy(c.image);
    cria_buffer_deinit(&c.picture);
    cria_buffer_deinit(&c.prompt_text);
    cria_free(c.prompt.data);
    cria_free(c.scripted.data);
    cria_free(c.text.data);
    return status;
}

static cria_status shut_down(life *l, __attribute__((unused)) cria_error *err) {
    cria_engine_destroy(l->engine);
    cria_model_destroy(l->model);
    *l = (life){.digest = l->digest};
    return CRIA_OK;
}

typedef enum { LOAD, ENGINE, REQUEST, SHUTDOWN, N_PHASES } phase;
static const char *const PHASE_NAMES[] = {"load", "engine", "request", "shutdown"};
static cria_status (*const PHASES[])(life *, cria_error *) = {load, start_engine, request, shut_down};

/* ---- Known faults of other libraries ---- */

/* Jansson 2.14 crashes if its reader cannot grow a buffer at the very last byte of a token: see docs/library.md. A
 * crash inside that reader is therefore counted apart, and any other misbehaviour there is still a fault. */
static _Atomic bool *is_in_faulty_reader; /* Shared with the trials' processes. */
static int64_t n_known_crashes;

typedef struct {
    json_load_callback_t callback;
    void *data;
    size_t len, longest; /* Of strings with their quotes. `len` is 0 outside one. */
    bool is_escaped, is_overrun;
} watched_text;

/* The buffer grows when a token first reaches 16, 32, 64... bytes. */
static size_t give_byte(void *byte, size_t room, void *context) {
    watched_text *text = context;
    char *out = byte;
    if (text->callback(out, room, text->data) == 0) return 0;
    bool closes = text->len && *out == '"' && !text->is_escaped;
    text->is_escaped = *out == '\\' && !text->is_escaped;
    text->len += text->len || *out == '"';
    if (!closes) return 1;
    bool grows = text->len >= 16 && text->len > text->longest && (text->len & (text->len - 1)) == 0;
    text->is_overrun |= grows && shortage->n_to_refuse && shortage->n_demands == shortage->first_refused;
    text->longest = cria_max(text->longest, text->len);
    text->len = 0;
    return 1;
}

json_t *json_load_callback(json_load_callback_t callback, void *data, size_t flags, json_error_t *error) {
    __typeof__(json_load_callback) *original = dlsym(RTLD_NEXT, "json_load_callback");
    *is_in_faulty_reader = true;
    watched_text text = {callback, .data = data};
    json_t *value = original(give_byte, &text, flags, error);
    if (text.is_overrun) abort(); /* Or it would show later, and elsewhere. */
    *is_in_faulty_reader = false;
    return value;
}

/* Before 1.4, libwebp frees a pointer that it has not set if it cannot allocate a Huffman table. */
uint8_t *WebPDecodeRGBAInto(const uint8_t *data, size_t data_size, uint8_t *output_buffer, size_t output_buffer_size,
                            int output_stride) {
    __typeof__(WebPDecodeRGBAInto) *original = dlsym(RTLD_NEXT, "WebPDecodeRGBAInto");
    *is_in_faulty_reader = WebPGetDecoderVersion() < 0x010400;
    uint8_t *drawn = original(data, data_size, output_buffer, output_buffer_size, output_stride);
    *is_in_faulty_reader = false;
    return drawn;
}

/* ---- Trials ---- */

static void live(life *l, phase from, phase to) {
    for (phase p = from; p < to; p++) {
        cria_error err = {0};
        if (PHASES[p](l, &err) == CRIA_OK) continue;
        fprintf(stderr, "with memory enough, %s gave \"%s\"\n", PHASE_NAMES[p], err.message);
        _exit(EXIT_FAILURE);
    }
}

typedef struct {
    uint64_t digest;
    int64_t n_held;
    int next_descriptor;
} remains;

static remains remains_of(const life *l) {
    int descriptor = dup(STDERR_FILENO);
    close(descriptor);
    return (remains){l->digest, shortage->n_held, descriptor};
}

/* Lives the rest of a life. Gives what went wrong, or NULL. */
static const char *try_phase(life *l, phase starved, int64_t first, int64_t n_to_refuse, remains usual,
                             cria_error *err) {
    live(l, l->model ? ENGINE : LOAD, starved);
    shortage->n_demands = 0;
    shortage->first_refused = first;
    shortage->n_to_refuse = n_to_refuse;
    cria_status status = PHASES[starved](l, err);
    shortage->n_to_refuse = 0;
    if (status != CRIA_OK) {
        bool is_clear = strstr(err->message, "memory") || strstr(err->message, "cannot reserve") ||
                        strstr(err->message, "cannot start");
        if (status != CRIA_ERR_NO_MEMORY || err->status != status || !is_clear) return "a misleading failure";
        if (starved == LOAD) l->digest = usual.digest;
    }
    /* What outlives a failure must be as good as new. */
    if (l->model) live(l, status == CRIA_OK ? starved + 1 : starved, N_PHASES);
    remains now = remains_of(l);
    if (now.digest != usual.digest) return status == CRIA_OK ? "other results" : "other results afterwards";
    return now.n_held != usual.n_held || now.next_descriptor != usual.next_descriptor ? "a leak" : NULL;
}

static bool survives(life *l, phase starved, int64_t first, int64_t n_to_refuse, remains usual) {
    *is_in_faulty_reader = false;
    pid_t child = fork();
    if (child == 0) {
        alarm(PATIENCE_S);
        cria_error err = {0};
        const char *fault = try_phase(l, starved, first, n_to_refuse, usual, &err);
        if (fault) fprintf(stderr, "%s: \"%s\"\n", fault, err.message);
        _exit(fault != NULL);
    }
    int ending = -1;
    waitpid(child, &ending, 0);
    if (WIFSIGNALED(ending) && WTERMSIG(ending) != SIGALRM && *is_in_faulty_reader) {
        n_known_crashes++;
        return true;
    }
    if (ending != 0)
        fprintf(stderr, "^ wait status %#x after refusing demand %lld %s\n", ending, (long long)first,
                n_to_refuse == 1 ? "alone" : "and all later ones");
    return ending == 0;
}

static bool has_new_callers(int64_t demand) {
    for (int64_t earlier = demand; earlier-- > 0;)
        if (shortage->callers[earlier] == shortage->callers[demand]) return false;
    return true;
}

int main(int argc, char **argv) {
    is_in_faulty_reader = mmap(NULL, sizeof(bool), PROT_READ | PROT_WRITE, MAP_SHARED | MAP_ANONYMOUS, -1, 0);
    job = json_loadf(stdin, 0, NULL);
    phase starved = LOAD;
    while (argc == 3 && starved < N_PHASES && strcmp(argv[1], PHASE_NAMES[starved]) != 0) starved++;
    if (argc != 3 || starved == N_PHASES || !job) return 2;

    life l = {0};
    live(&l, LOAD, N_PHASES); /* The C library keeps some of what it allocates at first use. */
    live(&l, LOAD, starved);
    shortage->n_demands = 0;
    shortage->notes_callers = true;
    live(&l, starved, starved + 1);
    shortage->notes_callers = false;
    int64_t n_demands = shortage->n_demands, n_tried = 0, n_faults = 0;
    live(&l, starved + 1, N_PHASES);
    remains usual = remains_of(&l);
    if (n_demands > SHORTAGE_MAX_DEMANDS) return 2;

    if (starved > LOAD) live(&l, LOAD, ENGINE); /* A model has no threads, so each child can have a copy. */
    for (int64_t n = 0; n < n_demands; n++) {
        if (strcmp(argv[2], "all") != 0 && !has_new_callers(n)) continue;
        n_tried++;
        n_faults += !survives(&l, starved, n, 1, usual) || !survives(&l, starved, n, INT64_MAX, usual);
    }
    shut_down(&l, NULL);
    printf("{\"demands\": %lld, \"tried\": %lld, \"known_crashes\": %lld}\n", (long long)n_demands, (long long)n_tried,
           (long long)n_known_crashes);
    return n_faults > 0;
}
