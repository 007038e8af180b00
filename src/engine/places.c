#include "engine/places.h"

#include "base/span.h"
#include "base/system.h"
#include "engine/disk.h"
#include "engine/engine.h"

static uint64_t root_of(const cria_sequence *sequence) {
    const cria_request *request = sequence->request;
    return cria_engine_is_long(request->engine, sequence->len) ? cria_root_of_long_texts(request->root) : request->root;
}

static cria_cache_text text_of(const cria_sequence *sequence) {
    const cria_request *request = sequence->request;
    return (cria_cache_text){
        .root = root_of(sequence),
        .history = {sequence->tokens ? sequence->tokens : request->options.prompt.data, sequence->len},
        .max_reused = cria_min(sequence->next_output, sequence->len - 1),
        .n_prompt = request->stats.n_prompt,
        .images = request->images.runs,
    };
}

cria_sequence_needs cria_places_needs(cria_engine *engine, const cria_sequence *sequence) {
    if (sequence->cached) return (cria_sequence_needs){cria_sequence_n_pending(sequence), .has_room = true};
    cria_cache_offer offer = cria_cache_look_up(engine->cache, text_of(sequence));
    return (cria_sequence_needs){sequence->len - offer.n_reused,
                                 sequence->n_evaluated - cria_min(sequence->n_evaluated, offer.n_reused),
                                 offer.has_room};
}

/* ---- Leaving ---- */

static bool is_work_wanted(const cria_request *request) {
    for (uint32_t i = 0; !request->is_shared && i < request->options.n_choices; i++)
        if (!cria_sequence_has_ended(&request->choices[i])) return true;
    return request->is_shared;
}

static void stop_running(cria_engine *engine, uint32_t index) {
    cria_sequence *sequence = engine->running[index];
    memmove(engine->running + index, engine->running + index + 1, (--engine->n_running - index) * sizeof sequence);
    sequence->request->group->n_running--;
    sequence->n_evaluated = sequence->cached->len;
    cria_speculation_release(&engine->speculation, sequence->cached);
    cria_disk_close(&sequence->trail, sequence->cached,
                    sequence->finish != CRIA_FINISH_NONE && sequence->request->error.status == CRIA_OK);
    cria_cache_close(engine->cache, sequence->cached, is_work_wanted(sequence->request));
    sequence->cached = NULL;
}

static void pause_sequence(cria_engine *engine, uint32_t index) {
    engine->running[index]->request->group->n_scheduled = CRIA_UNLIMITED; /* Or it would displace the next in turn. */
    stop_running(engine, index);
    engine->stats.n_preemptions++;
}

void cria_places_retire_ended(cria_engine *engine) {
    for (uint32_t i = engine->n_running; i-- > 0;) {
        cria_sequence *sequence = engine->running[i];
        if (!cria_sequence_has_ended(sequence)) continue;
        stop_running(engine, i);
        cria_sequence_end(sequence);
    }
}

/* ---- Who gives way ---- */

/* A prompt that got no rows in the last step makes no use of its place. */
static bool is_passed_over(const cria_engine *engine, const cria_sequence *sequence) {
    return !cria_sequence_is_generating(sequence) && sequence->last_step < engine->stats.n_steps;
}

/* With `needs`, which are those of the claimant's next sequence. */
static bool gives_way(const cria_engine *engine, const cria_sequence *sequence, const cria_group *claimant,
                      cria_sequence_needs needs) {
    const cria_group *owner = sequence->request->group;
    if (cria_sequence_is_in_step(engine, sequence) || owner == engine->queue.favoured) return false;
    if (needs.has_room && owner->n_running >= claimant->n_running + 2) return true;
    if (claimant->n_running > 0) return false;
    if (claimant == engine->queue.favoured) return true;
    if (claimant->is_urgent) return !owner->is_urgent || cria_sequence_n_pending(sequence) > needs.n_rows;
    /* Turns go round only while they cost nothing, and a group that has not begun would crowd the cache further. */
    return claimant->has_begun && needs.has_room && needs.n_lost <= CRIA_MOST_REPLAYED &&
           (sequence->n_turn_steps >= CRIA_TURN_STEPS || is_passed_over(engine, sequence));
}

/* The greater, the sooner it gives way. The group with the most sequences can best spare one. */
static uint64_t readiness(const cria_engine *engine, const cria_sequence *sequence, bool is_for_pages) {
    const cria_group *owner = sequence->request->group;
    bool is_shielded = owner == engine->queue.favoured ||
                       (owner->is_urgent && (is_for_pages || cria_sequence_is_generating(sequence)));
    uint32_t merit = is_for_pages                       ? sequence->cached->n_pages
                     : is_passed_over(engine, sequence) ? CRIA_TURN_STEPS
                                                        : sequence->n_turn_steps;
    return (uint64_t)!is_shielded << 63 | (uint64_t)owner->n_running << 32 | merit;
}

/* Among those that give way to the claimant, or all if that is NULL. The youngest of equals, or CRIA_UNLIMITED. */
static uint32_t choose_who_gives_way(const cria_engine *engine, const cria_group *claimant, cria_sequence_needs needs) {
    uint32_t chosen = CRIA_UNLIMITED;
    uint64_t greatest = 0;
    for (uint32_t i = 0; i < engine->n_running; i++) {
        if (claimant && !gives_way(engine, engine->running[i], claimant, needs)) continue;
        uint64_t value = readiness(engine, engine->running[i], !needs.has_room);
        if (value < greatest) continue;
        greatest = value;
        chosen = i;
    }
    return chosen;
}

/* Shared pages count once for each user, so a yes is certain, and nobody is paused in vain. */
static bool can_get_room(const cria_engine *engine, const cria_sequence *sequence, cria_sequence_needs needs) {
    size_t n_pages = cria_ceil_div(sequence->len, CRIA_PAGE_LEN);
    for (uint32_t i = 0; i < engine->n_running; i++)
        if (!gives_way(engine, engine->running[i], sequence->request->group, needs))
            n_pages += engine->running[i]->cached->n_pages;
    return n_pages <= cria_cache_n_pages(engine->cache);
}

static bool runs_a_prompt(const cria_engine *engine) {
    for (uint32_t i = 0; i < engine->n_running; i++)
        if (!cria_sequence_is_generating(engine->running[i])) return true;
    return false;
}

/* Another request has meanwhile evaluated more of the same prompt. */
static bool is_overtaken(cria_engine *engine, const cria_sequence *sequence) {
    return cria_sequence_n_pending(sequence) > CRIA_PAGE_LEN &&
           cria_cache_look_up(engine->cache, text_of(sequence)).n_reused >= sequence->cached->len + CRIA_PAGE_LEN;
}

/* Its last token has made it a long text, which must be evaluated afresh, as transformers does. */
static bool has_outgrown_root(const cria_sequence *sequence) {
    return sequence->cached->root != root_of(sequence);
}

/* The pool can hold the longest sequence, so one always remains. */
void cria_places_make_room(cria_engine *engine) {
    for (uint32_t i = engine->n_running; i-- > 0;)
        if (has_outgrown_root(engine->running[i]) || is_overtaken(engine, engine->running[i])) stop_running(engine, i);
    if (engine->n_running > engine->info.n_sequences && !runs_a_prompt(engine))
        pause_sequence(engine, choose_who_gives_way(engine, NULL, (cria_sequence_needs){.has_room = true}));
    for (uint32_t i = 0; i < engine->n_running;) {
        const cria_sequence *sequence = engine->running[i];
        if (cria_cache_reserve(engine->cache, sequence->cached, sequence->len)) {
            i++;
            continue;
        }
        uint32_t chosen = choose_who_gives_way(engine, NULL, (cria_sequence_needs){.has_room = false});
        pause_sequence(engine, chosen);
        i -= chosen < i;
    }
}

/* ---- Entering ---- */

static void mark(cria_sequence *sequence, uint32_t len) {
    if (cria_request_span_at(sequence->request, len).begin == len) cria_cache_mark(sequence->cached, len);
}

/* The next turn of a chat repeats this prompt up to its end, or up to the end of one of its last messages. Another
 * question about a picture repeats it up to the end of that. */
static void mark_likely_branches(const cria_engine *engine, cria_sequence *sequence) {
    enum { N_MESSAGES = CRIA_CACHE_MAX_MARKS - 3 }; /* The others: the prompt's end, its last image, the cache's own. */
    uint32_t n_prompt = sequence->request->stats.n_prompt;
    mark(sequence, n_prompt - 1);
    cria_image_runs images = sequence->request->images.runs;
    if (images.len) mark(sequence, cria_min(images.data[images.len - 1].positions.end, n_prompt - 1));
    for (uint32_t len = n_prompt - 1, n_found = 0; len > 0 && n_found < N_MESSAGES; len--) {
        if (!cria_tokenizer_ends_generation(engine->model->tokenizer, sequence->tokens[len - 1])) continue;
        mark(sequence, len);
        n_found++;
    }
}

static void count_reuse(cria_engine *engine, const cria_sequence *sequence) {
    cria_request_stats *stats = &sequence->request->stats;
    if (sequence->request->start_ms == 0) sequence->request->start_ms = cria_now_ms();
    if (stats->n_processed == stats->n_prompt || sequence->cached->len <= stats->n_processed) return;
    uint32_t n_reused = sequence->cached->len - stats->n_processed;
    stats->n_cached += n_reused;
    stats->n_processed += n_reused;
    engine->stats.n_cached_tokens += n_reused;
}

/* The cache's spare sequence lets a newcomer's prompt run beside a full set of replies. */
static uint32_t count_places(const cria_engine *engine, const cria_sequence *entering, cria_sequence_needs needs) {
    bool is_reply = cria_sequence_only_awaits_token(entering, needs.n_rows);
    const cria_group *group = entering->request->group;
    bool gets_spare = runs_a_prompt(engine) ? is_reply : !is_reply && group->is_urgent && group->n_running == 0;
    return gets_spare ? engine->blueprint.cache.n_sequences : cria_max(engine->info.n_sequences, engine->n_running);
}

/* It gets no rows, but makes use of its place, so it has not been passed over. */
static void excuse_if_reading(const cria_engine *engine, cria_sequence *sequence) {
    if (sequence->trail.state == CRIA_DISK_READING) sequence->last_step = engine->stats.n_steps;
}

bool cria_places_admit(cria_engine *engine, cria_sequence *sequence, cria_sequence_needs needs) {
    cria_request *request = sequence->request;
    if (!needs.has_room && !can_get_room(engine, sequence, needs)) return false;
    uint32_t n_places = count_places(engine, sequence, needs);
    while (!needs.has_room || engine->n_running == n_places) {
        uint32_t chosen = choose_who_gives_way(engine, request->group, needs);
        if (chosen == CRIA_UNLIMITED) return false;
        pause_sequence(engine, chosen);
        needs.has_room = cria_places_needs(engine, sequence).has_room;
    }
    if (!sequence->tokens && (cria_sequence_begin(sequence, &request->error) != CRIA_OK ||
                              cria_sequence_begin_trail(sequence, &request->error) != CRIA_OK))
        return false;
    sequence->cached = cria_cache_open(engine->cache, text_of(sequence));
    sequence->n_turn_steps = 0;
    engine->running[engine->n_running++] = sequence;
    request->group->n_running++;
    request->group->has_begun = true;
    if (request->is_shared || request->options.n_choices > 1) mark_likely_branches(engine, sequence);
    count_reuse(engine, sequence);
    cria_disk_open(&sequence->trail, sequence->cached, text_of(sequence).max_reused);
    excuse_if_reading(engine, sequence);
    return true;
}

void cria_places_take_in_from_disk(cria_engine *engine) {
    for (uint32_t i = 0; i < engine->n_running; i++) excuse_if_reading(engine, engine->running[i]);
    cria_disk_take_in(engine->disk);
    for (uint32_t i = engine->n_running; i-- > 0;) {
        cria_disk_state state = engine->running[i]->trail.state;
        if (state == CRIA_DISK_IDLE) count_reuse(engine, engine->running[i]);
        if (state == CRIA_DISK_SPOILT) stop_running(engine, i);
    }
}
