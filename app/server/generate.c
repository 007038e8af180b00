#include "server/generate.h"

#include "base/alloc.h"
#include "base/log.h"
#include "base/system.h"
#include "server/reports.h"
#include "server/request_fields.h"

#include <time.h>

/* ---- Taking in events ---- */

static bool begins_part(const choice_state *c, const cria_delta *delta) {
    if (delta->kind == CRIA_DELTA_ARGUMENTS) return false;
    return delta->kind == CRIA_DELTA_TOOL_CALL || c->parts.len == 0 ||
           c->parts.data[c->parts.len - 1].kind != delta->kind;
}

/* Markup that only led up to a part is no token of it, so a new part takes the last tokens that its text needs. */
static size_t first_score_within(const json_t *scores, size_t n_bytes) {
    size_t first = json_array_size(scores);
    for (size_t n_covered = 0; first > 0 && n_covered < n_bytes;)
        n_covered += json_array_size(json_object_get(json_array_get(scores, --first), "bytes"));
    return first;
}

static cria_status move_scores(generation *g, choice_state *c, reply_part *part, bool is_new) {
    if (part->kind == CRIA_DELTA_CONTENT) {
        if (is_new) part->scores = json_array();
        part->n_earlier_scores = json_array_size(part->scores);
        for (size_t i = is_new ? first_score_within(c->scores, part->text.len) : 0; i < json_array_size(c->scores); i++)
            add_item(&part->scores, json_incref(json_array_get(c->scores, i)));
        if (!part->scores) return cria_no_memory(&g->x->error);
    }
    json_array_clear(c->scores);
    return CRIA_OK;
}

static cria_status take_delta(generation *g, choice_state *c, const cria_delta *delta) {
    bool is_new = begins_part(c, delta), is_call = delta->kind == CRIA_DELTA_TOOL_CALL;
    const char *prefix = is_call ? "call_" : delta->kind == CRIA_DELTA_REASONING ? "rs_" : "msg_";
    if (is_new && !cria_array_push(&c->parts, (reply_part){.kind = delta->kind, .id = make_id(prefix)}))
        return cria_no_memory(&g->x->error);
    reply_part *part = &c->parts.data[c->parts.len - 1];
    cria_buffer_append(is_call ? &part->name : &part->text, delta->text);
    c->n_calls += is_call;
    if (g->dialect->scores_content) CRIA_TRY(move_scores(g, c, part, is_new));
    if (g->is_stream) g->dialect->delta(g, c, delta, is_new);
    if (g->is_stream && g->dialect->scores_deltas) json_array_clear(c->scores);
    return part->name.failed || part->text.failed ? cria_no_memory(&g->x->error) : CRIA_OK;
}

static bool keeps_scores(const generation *g) {
    return !g->is_stream || g->dialect->scores_content;
}

static cria_status count_scores(generation *g, size_t n_tokens) {
    g->n_scores += n_tokens * (1 + g->options.n_top_logprobs);
    if (g->n_scores <= GENERATION_MAX_SCORES) return CRIA_OK;
    return cria_fail(
        &g->x->error, CRIA_ERR_LIMIT,
        "the response would hold more than the limit of %d log-probabilities; ask for fewer tokens or alternatives",
        GENERATION_MAX_SCORES);
}

static cria_status take_token(generation *g, choice_state *c, const cria_event *event) {
    if (!cria_array_push(&c->tokens, event->token)) return cria_no_memory(&g->x->error);
    if (!g->options.logprobs) return CRIA_OK;
    if (keeps_scores(g)) CRIA_TRY(count_scores(g, 1));
    add_item(&c->scores, token_score_json(g, event->token, &event->score));
    return c->scores ? CRIA_OK : cria_no_memory(&g->x->error);
}

static cria_status take_event(generation *g, choice_state *c, const cria_event *event) {
    cria_error *err = &g->x->error;
    cria_buffer_append(&c->text, event->text);
    if (!keeps_scores(g) && !g->dialect->scores_deltas) json_array_clear(c->scores);
    if (event->kind == CRIA_EVENT_FINISH) {
        c->finish = event->finish;
        cria_buffer_append(&c->stop, event->stop);
    } else {
        CRIA_TRY(take_token(g, c, event));
    }
    cria_delta_span deltas = {0};
    if (c->reply) CRIA_TRY(cria_reply_feed(c->reply, event, &deltas, err));
    for (size_t i = 0; i < deltas.len; i++) CRIA_TRY(take_delta(g, c, &deltas.data[i]));
    bool is_reasoning = c->parts.len && c->parts.data[c->parts.len - 1].kind == CRIA_DELTA_REASONING;
    c->n_reasoning_tokens += is_reasoning && event->kind == CRIA_EVENT_TOKEN;
    if (g->is_stream && g->dialect->event) g->dialect->event(g, c, event);
    return c->text.failed || c->stop.failed ? cria_no_memory(err) : CRIA_OK;
}

/* Editors end a completion at a line that is indented too little, or at a line's end once time is up. True, with the
 * text cut, if that happens within it. */
static bool cut_at_line(const generation *g, choice_state *c, cria_str *text) {
    for (size_t i = 0; i < text->len; i++) {
        char byte = text->data[i];
        bool is_blank = byte == ' ' || byte == '\t', is_indenting = c->n_lines > 0 && c->indent != UINT32_MAX;
        bool is_outdented = is_indenting && !is_blank && c->indent < g->min_indent;
        if (is_outdented || (byte == '\n' && g->max_ms && request_stats(c).generation_ms > g->max_ms)) {
            text->len = i + !is_outdented;
            return true;
        }
        c->n_lines += byte == '\n';
        c->indent = byte == '\n' ? 0 : is_indenting && is_blank ? c->indent + 1 : UINT32_MAX;
    }
    return false;
}

static bool all_have_finished(const generation *g, const choice_state *first) {
    for (size_t i = 0; i < g->options.n_choices; i++)
        if (first[i].finish == CRIA_FINISH_NONE) return false;
    return true;
}

/* Clients draw a bar from the first report to the last, so the first is of the moment before any work. */
static void report_progress(generation *g, choice_state *first) {
    cria_request_stats now = request_stats(first);
    cria_request_stats start = {.n_prompt = now.n_prompt, .n_cached = now.n_cached, .n_processed = now.n_cached};
    if (first->n_reported == 0) g->dialect->progress(g, first, start);
    if (now.n_processed > cria_max(first->n_reported, now.n_cached)) g->dialect->progress(g, first, now);
    first->n_reported = now.n_processed;
}

/* Takes at most one event, of the first prompt that has not finished; the later ones run meanwhile. */
static cria_status advance(generation *g) {
    choice_state *first = &g->choices[g->n_finished_prompts * g->options.n_choices];
    const cria_event *polled;
    cria_status status = exchange_poll(g->x, first->request, &polled);
    if (status != CRIA_OK) return status == CRIA_TIMEOUT ? CRIA_OK : status;
    if (polled->kind == CRIA_EVENT_PROGRESS) {
        if (g->is_stream && g->wants_progress && g->dialect->progress) report_progress(g, first);
        return CRIA_OK;
    }
    choice_state *c = first + polled->choice;
    if (c->finish != CRIA_FINISH_NONE) return CRIA_OK;
    cria_event event = *polled;
    bool is_cut = cut_at_line(g, c, &event.text);
    CRIA_TRY(take_event(g, c, &event));
    const cria_event ending = {
        .kind = CRIA_EVENT_FINISH, .token = CRIA_NO_TOKEN, .text = CRIA_STR(""), .finish = CRIA_FINISH_LENGTH};
    if (is_cut && event.kind == CRIA_EVENT_TOKEN) CRIA_TRY(take_event(g, c, &ending));
    if (!all_have_finished(g, first)) return CRIA_OK;
    cria_request_cancel(first->request);
    g->has_ended = ++g->n_finished_prompts == g->prompts.len;
    return CRIA_OK;
}

/* So that neither a proxy nor the client gives up during a long prompt. */
static void keep_alive(generation *g) {
    if (!g->keep_alive_s || cria_now_ms() - g->last_sent_ms < 1000.0 * g->keep_alive_s) return;
    if (g->dialect->keep_alive)
        g->dialect->keep_alive(g);
    else
        send_text(g->x, ":\n"); /* A blank line would end an event without data, which some clients fail to parse. */
}

void generation_stream(generation *g) {
    exchange *x = g->x;
    cria_status status = advance(g);
    if (x->out.failed) { /* Half an event is dropped, to say why instead. */
        cria_buffer_deinit(&x->out);
        status = cria_no_memory(&x->error);
    }
    if (status != CRIA_OK) {
        g->has_ended = true;
        exchange_settle_error(x);
        cria_log(CRIA_LOG_INFO, "request %llu: %s", (unsigned long long)g->number, x->error.message);
        if (g->dialect->error)
            g->dialect->error(g);
        else
            send_data(x, exchange_describe_error(x));
    } else if (g->has_ended && g->dialect->end) {
        g->dialect->end(g);
    }
    if (x->out.len == 0) keep_alive(g);
    if (x->out.len > 0) g->last_sent_ms = cria_now_ms();
}

/* ---- Beginning and ending ---- */

generation *generation_create(exchange *x, const dialect *d) {
    if (exchange_become_job(x) != CRIA_OK) return NULL;
    generation *g = x->generation = cria_malloc(1, sizeof *g);
    if (!g) {
        (void)cria_no_memory(&x->error);
        return NULL;
    }
    *g = (generation){
        .x = x,
        .dialect = d,
        .id = make_id(d->id_prefix),
        .created = time(NULL),
        .keep_alive_s = x->server->settings.keep_alive_s,
        .is_verbose = x->server->settings.is_verbose,
    };
    read_request_fields(g);
    return x->error.status == CRIA_OK ? g : NULL;
}

/* The engine keeps every score until the request ends, and does not wait for a stream's reader. A whole response has a
 * limit of its own. */
static cria_status charge_for_scores(generation *g, size_t n_prompt) {
    if (!g->is_stream || !g->options.logprobs) return CRIA_OK;
    size_t n_ctx = exchange_engine_info(g->x)->n_ctx_per_sequence;
    size_t n_tokens = cria_min(g->options.max_tokens, n_ctx - cria_min(n_prompt, n_ctx)) * g->options.n_choices;
    size_t token_bytes = sizeof(cria_token_score) + g->options.n_top_logprobs * sizeof(cria_logprob);
    return cria_account_add(n_tokens * token_bytes) ? CRIA_OK : cria_no_memory(&g->x->error);
}

static cria_status submit_prompt(generation *g, cria_token_span prompt) {
    cria_request *request;
    g->options.prompt = prompt;
    if (g->options.prompt_logprobs) CRIA_TRY(count_scores(g, prompt.len * g->options.n_choices));
    CRIA_TRY(exchange_submit(g->x, g->options, &request));
    choice_state *first = &g->choices[g->n_choices];
    for (uint32_t i = 0; i < g->options.n_choices; i++, g->n_choices++)
        first[i] = (choice_state){.index = g->n_choices, .request = request, .prompt = prompt, .scores = json_array()};
    for (uint32_t i = 0; g->chat && i < g->options.n_choices; i++)
        CRIA_TRY(cria_reply_create(g->chat, &first[i].reply, &g->x->error));
    return charge_for_scores(g, prompt.len);
}

static void enlist(generation *g) {
    server *s = g->x->server;
    pthread_mutex_lock(&s->mutex);
    g->number = ++s->n_generations;
    g->next = s->generations;
    s->generations = g;
    pthread_mutex_unlock(&s->mutex);
}

static void delist(generation *g) {
    server *s = g->x->server;
    pthread_mutex_lock(&s->mutex);
    generation **link = &s->generations;
    while (*link != g) link = &(*link)->next;
    *link = g->next;
    for (const choice_state *c = g->choices; c < g->choices + g->n_choices; c++)
        s->longest_sequence = cria_max(s->longest_sequence, c->prompt.len + c->tokens.len);
    pthread_mutex_unlock(&s->mutex);
}

cria_status generation_run(generation *g) {
    exchange *x = g->x;
    CRIA_TRY(exchange_finish_reading(x));
    size_t n_choices = g->prompts.len * g->options.n_choices;
    if (n_choices > GENERATION_MAX_CHOICES)
        return cria_fail(&x->error, CRIA_ERR_LIMIT, "%zu prompts times n make %zu replies; the limit is %d",
                         g->prompts.len, n_choices, GENERATION_MAX_CHOICES);
    g->choices = cria_arena_alloc(&g->arena, n_choices, sizeof *g->choices);
    if (!g->choices) return cria_no_memory(&x->error);
    for (size_t i = 0; i < g->prompts.len; i++) {
        if (!g->chat) g->options.images = prompt_list_images(&g->prompts, i);
        CRIA_TRY(submit_prompt(g, (cria_token_span){g->prompts.data[i].data, g->prompts.data[i].len}));
    }
    exchange_accept(x, g->dialect->kept_keys ? g->dialect->kept_keys : "");
    enlist(g);
    g->last_sent_ms = cria_now_ms();
    if (g->is_stream) {
        if (g->dialect->begin) g->dialect->begin(g);
        return CRIA_OK;
    }
    while (!g->has_ended) CRIA_TRY(advance(g));
    return g->dialect->whole(g);
}

cria_status run_chat(exchange *x, const dialect *d) {
    generation *g = generation_create(x, d);
    return g ? generation_run_chat(g) : x->error.status;
}

cria_status generation_run_chat(generation *g) {
    exchange *x = g->x;
    CRIA_TRY(read_chat(x, &g->chat));
    cria_chat_fill_request(g->chat, &g->options);
    cria_token_array *prompt = prompt_list_add(x, &g->prompts);
    if (prompt) append_tokens(x, cria_chat_tokens(g->chat), prompt);
    return generation_run(g);
}

static void log_outcome(const generation *g) {
    cria_request_stats stats = request_stats(g->choices);
    const server_settings *settings = &g->x->server->settings;
    const char *name = settings->models.is_single ? "" : g->x->served->name;
    settings->say("request %llu%s%s: %u prompt tokens (%u cached) in %.2f s, %u generated in %.2f s%s",
                  (unsigned long long)g->number, *name ? " to " : "", name, stats.n_prompt, stats.n_cached,
                  stats.prompt_ms / 1000, stats.n_generated, stats.generation_ms / 1000,
                  g->n_finished_prompts < g->prompts.len ? ", cut short" : "");
}

static void deinit_choice(choice_state *c) {
    for (size_t i = 0; i < c->parts.len; i++) {
        cria_buffer_deinit(&c->parts.data[i].text);
        cria_buffer_deinit(&c->parts.data[i].name);
        json_decref(c->parts.data[i].scores);
    }
    cria_free(c->parts.data);
    cria_reply_destroy(c->reply);
    json_decref(c->scores);
    cria_free(c->tokens.data);
    cria_buffer_deinit(&c->text);
    cria_buffer_deinit(&c->stop);
}

void generation_destroy(generation *g) {
    if (!g) return;
    for (size_t i = 0; i < g->n_choices; i++) cria_request_cancel(g->choices[i].request);
    if (g->number) {
        delist(g);
        log_outcome(g);
    }
    for (size_t i = 0; i < g->n_choices; i++) {
        if (i % g->options.n_choices == 0) cria_request_destroy(g->choices[i].request);
        deinit_choice(&g->choices[i]);
    }
    prompt_list_deinit(&g->prompts);
    json_decref(g->notes);
    cria_chat_destroy(g->chat);
    cria_grammar_destroy(g->grammar);
    cria_arena_deinit(&g->arena);
    cria_free(g);
}
