/* Which rows a step runs. Sequences that are generating come first, then their drafts, then short prompts, and then
 * chunks of the others in the order of arrival. When the pool is full the youngest sequence gives way; it is recomputed
 * later, to the same bits. */
#include "engine/engine.h"

#include "base/span.h"
#include "base/system.h"

/* What a step still has room for. */
typedef struct {
    uint32_t n_rows, n_outputs;
} budget;

static void stop_running(cria_engine *engine, cria_sequence *sequence) {
    cria_speculation_release(&engine->speculation, sequence->cached);
    cria_cache_close(engine->cache, sequence->cached);
    sequence->cached = NULL;
}

void cria_retire_ended(cria_engine *engine) {
    uint32_t n_kept = 0;
    for (uint32_t i = 0; i < engine->n_running; i++) {
        if (cria_sequence_has_ended(engine->running[i]))
            stop_running(engine, engine->running[i]);
        else
            engine->running[n_kept++] = engine->running[i];
    }
    engine->n_running = n_kept;
}

/* The pool can hold the longest sequence, so the oldest always gets its room. */
static void make_room(cria_engine *engine) {
    for (uint32_t i = 0; i < engine->n_running; i++) {
        cria_sequence *sequence = engine->running[i];
        while (sequence->cached && !cria_cache_reserve(engine->cache, sequence->cached, sequence->len)) {
            stop_running(engine, engine->running[--engine->n_running]);
            engine->stats.n_preemptions++;
        }
    }
}

/* ---- Rows ---- */

static uint32_t n_pending(const cria_sequence *sequence) {
    return sequence->len - sequence->cached->len;
}

/* It awaits only its next token. After a wrong guess a recurrent model also has some rows to run again. */
static bool is_generating(const cria_sequence *sequence) {
    enum { MOST_REPLAYED = 16 };
    bool is_past_prompt = sequence->cached->len >= sequence->request->stats.n_prompt;
    return n_pending(sequence) <= 1 + (is_past_prompt ? MOST_REPLAYED : 0);
}

static void add_part(cria_engine *engine, cria_sequence *sequence, budget *left) {
    uint32_t begin = sequence->cached->len;
    uint32_t end = cria_min(
        cria_min(sequence->len, begin + left->n_rows),
        cria_min(sequence->next_output + left->n_outputs, cria_cache_next_stop(engine->cache, sequence->cached)));
    if (end == begin || (engine->graph->bidirectional && end < sequence->len)) return;
    cria_step_part part = {sequence, {begin, end, .first_output = cria_min(sequence->next_output, end)}};
    engine->step.part_indices[sequence->cached->index] = engine->step.n_parts;
    engine->step.parts[engine->step.n_parts++] = part;
    left->n_rows -= end - begin;
    left->n_outputs -= end - part.rows.first_output;
}

static uint32_t longest_draft(const cria_engine *engine, const cria_sequence *sequence) {
    const cria_request *request = sequence->request;
    if (!cria_request_generates(request) || cria_sequence_forced_token(sequence) != CRIA_NO_TOKEN ||
        cria_sampler_is_adaptive(sequence->sampler))
        return 0;
    return cria_min(engine->speculation.max_len, request->max_len - sequence->len - 1);
}

/* Lengthens the parts so far, which are those of generating sequences. */
static void add_drafts(cria_engine *engine, budget *left) {
    cria_step *step = &engine->step;
    /* Half of the rows stay free, so that drafts cannot keep a prompt waiting. */
    uint32_t share = cria_min(left->n_rows / 2, left->n_outputs) / cria_max(1, step->n_parts), n_drafts = 0;
    for (uint32_t i = 0; i < step->n_parts; i++) {
        cria_sequence *sequence = step->parts[i].sequence;
        uint32_t max_len =
            step->parts[i].rows.end < sequence->len ? 0 : cria_min(share, longest_draft(engine, sequence));
        uint32_t end =
            cria_min(sequence->len + cria_max(max_len, engine->speculation.reach), engine->info.n_ctx_per_sequence);
        if (max_len > 0 && cria_cache_reserve(engine->cache, sequence->cached, end))
            step->drafts[n_drafts++] = (cria_draft){sequence->cached, sequence->sampler,       sequence->tokens,
                                                    sequence->len,    n_pending(sequence) - 1, .max_len = max_len};
    }
    n_drafts = cria_speculation_propose(&engine->speculation, step->drafts, n_drafts, step->n_parts);
    for (const cria_draft *draft = step->drafts; draft < step->drafts + n_drafts; draft++) {
        cria_step_part *part = &step->parts[step->part_indices[draft->cached->index]];
        part->rows.n_drafted = draft->len;
        part->rows.end += draft->len;
        left->n_rows -= draft->len;
        left->n_outputs -= draft->len;
    }
}

/* ---- Admission ---- */

/* The next turn of a chat repeats this prompt up to its end, or up to the end of one of its last messages. */
static void mark_likely_branches(const cria_engine *engine, cria_sequence *sequence) {
    enum { N_MESSAGES = CRIA_CACHE_MAX_MARKS - 2 }; /* One mark is the prompt's end, and one is the cache's own. */
    uint32_t n_prompt = sequence->request->stats.n_prompt;
    cria_cache_mark(sequence->cached, n_prompt - 1);
    for (uint32_t len = n_prompt - 1, n_found = 0; len > 0 && n_found < N_MESSAGES; len--) {
        if (!cria_tokenizer_ends_generation(engine->model->tokenizer, sequence->tokens[len - 1])) continue;
        cria_cache_mark(sequence->cached, len);
        n_found++;
    }
}

/* False if the pool has no room for it yet, or if more than max_pending of its tokens are not cached. */
static bool admit(cria_engine *engine, cria_sequence *sequence, uint32_t max_pending) {
    cria_request *request = sequence->request;
    bool is_new = request->start_ms == 0;
    uint32_t max_reused =
        is_new && !request->options.reuse_prefix ? 0 : cria_min(sequence->next_output, sequence->len - 1);
    cria_token_span history = {sequence->tokens, sequence->len};
    sequence->cached = cria_cache_open(engine->cache, history, max_reused, max_pending);
    if (!sequence->cached) return false;
    engine->running[engine->n_running++] = sequence;
    if (request->options.reuse_prefix || request->options.n_choices > 1) mark_likely_branches(engine, sequence);
    if (is_new) {
        request->start_ms = cria_now_ms();
        request->stats.n_cached = request->stats.n_processed = sequence->cached->len;
        engine->stats.n_cached_tokens += sequence->cached->len;
    }
    return true;
}

/* Later choices wait until the first has evaluated the prompt, and then share its pages. */
static bool is_ready(const cria_sequence *sequence) {
    const cria_request *request = sequence->request;
    return !sequence->cached && !cria_sequence_has_ended(sequence) && !request->is_cancelled &&
           (cria_sequence_is_first(sequence) || request->stats.n_processed == request->stats.n_prompt);
}

static bool is_in_step(const cria_step *step, const cria_sequence *sequence) {
    uint32_t index = step->part_indices[sequence->cached->index];
    return index < step->n_parts && step->parts[index].sequence == sequence;
}

/* With rows to keep free, a prompt must fit whole. */
static uint32_t longest_prompt(const budget *left, uint32_t n_kept_free) {
    return n_kept_free ? left->n_rows - n_kept_free : UINT32_MAX;
}

/* A sequence is admitted only when the step has rows left for it. By then it can reuse what those before it did. */
static void add_prompts(cria_engine *engine, budget *left, uint32_t n_kept_free) {
    for (uint32_t i = 0; i < engine->n_running; i++) {
        cria_sequence *sequence = engine->running[i];
        if (n_pending(sequence) <= longest_prompt(left, n_kept_free) && !is_in_step(&engine->step, sequence))
            add_part(engine, sequence, left);
    }
    for (cria_request *request = engine->active; request; request = request->next)
        for (cria_sequence *choice = request->choices; choice < request->choices + request->options.n_choices;
             choice++) {
            if (left->n_rows == 0 || left->n_outputs == 0) return;
            if (!is_ready(choice)) continue;
            if (!admit(engine, choice, longest_prompt(left, n_kept_free))) return;
            add_part(engine, choice, left);
        }
}

void cria_step_schedule(cria_engine *engine) {
    budget left = {engine->info.n_ubatch, engine->max_outputs};
    engine->step.n_parts = 0;
    make_room(engine);
    for (uint32_t i = 0; i < engine->n_running; i++)
        if (is_generating(engine->running[i])) add_part(engine, engine->running[i], &left);
    add_drafts(engine, &left);
    /* Short prompts pass long ones that are under way, but leave them half of the rows. */
    add_prompts(engine, &left, (left.n_rows + 1) / 2);
    add_prompts(engine, &left, 0);
}
