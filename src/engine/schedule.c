/* Which rows a step runs. Every reply that is running gets one. The groups then take the others in the order of their
 * ranks, one sequence each at a time, and drafts get what is left. */
#include "engine/engine.h"

#include "base/span.h"
#include "engine/places.h"

#include <math.h>

/* The group that has waited longest goes first in one step of so many, which is about its share among nine. */
enum { SENIOR_PERIOD = 8 };

/* What a step still has room for. */
typedef struct {
    uint32_t n_rows, n_outputs;
    uint32_t n_spare_rows; /* Only for a span that the others cannot hold. */
    bool is_timed;         /* A reply is waiting for it. */
    double time_share;     /* Of what it may then spend on prompts. */
} budget;

/* A group's rank is one of these, and below that a number. The lowest goes first. */
enum { OVERDUE, PAUSED_REPLY, SENIOR, URGENT, OTHER, CLASS_SHIFT = 60 };

/* ---- Rows ---- */

static uint32_t rows_allowed(const cria_engine *engine, const budget *left, uint32_t begin) {
    if (!left->is_timed) return left->n_rows;
    return cria_min(left->n_rows, (size_t)(left->time_share * cria_chunk_timer_max_rows(&engine->chunk_timer, begin)));
}

/* A chunk ends before a span, or with it. One that begins the step's prompts may overrun their time to do so. */
static uint32_t end_of_chunk(const cria_engine *engine, const cria_sequence *sequence, const budget *left) {
    uint32_t begin = sequence->cached->len;
    uint32_t limit =
        cria_min(cria_min(sequence->len, cria_sight_horizon(sequence)), sequence->next_output + left->n_outputs);
    uint32_t end =
        cria_min(cria_min(limit, begin + left->n_rows), cria_cache_next_stop(engine->cache, sequence->cached));
    if (!cria_sequence_is_generating(sequence)) end = cria_min(end, begin + rows_allowed(engine, left, begin));
    cria_range span = cria_request_span_at(sequence->request, end);
    if (span.begin > begin || end == begin) return cria_max(span.begin, begin);
    limit = cria_min(limit, begin + left->n_rows + left->n_spare_rows);
    return span.end <= limit && left->time_share == 1 ? span.end : begin;
}

static bool add_part(cria_engine *engine, cria_sequence *sequence, budget *left) {
    uint32_t begin = sequence->cached->len, end = end_of_chunk(engine, sequence, left);
    if (end == begin) return false;
    cria_step_part part = {sequence,
                           {begin, end, .first_output = cria_min(sequence->next_output, end)},
                           .is_prompt = !cria_sequence_is_generating(sequence),
                           .is_last = end == sequence->len};
    engine->step.part_indices[sequence->cached->index] = engine->step.n_parts;
    engine->step.parts[engine->step.n_parts++] = part;
    sequence->last_step = engine->stats.n_steps + 1;
    uint32_t n_usual = cria_min(left->n_rows, end - begin);
    left->n_rows -= n_usual;
    left->n_spare_rows -= end - begin - n_usual;
    left->n_outputs -= end - part.rows.first_output;
    if (left->is_timed && part.is_prompt)
        left->time_share -=
            fmin(left->time_share, (double)(end - begin) / cria_chunk_timer_max_rows(&engine->chunk_timer, begin));
    return true;
}

static uint32_t longest_draft(const cria_engine *engine, const cria_step_part *part) {
    const cria_sequence *sequence = part->sequence;
    const cria_request *request = sequence->request;
    if (part->is_prompt || !part->is_last || !cria_request_generates(request) ||
        cria_sequence_forced_token(sequence) != CRIA_NO_TOKEN || cria_sampler_is_adaptive(sequence->sampler))
        return 0;
    uint32_t len = cria_min(engine->speculation.max_len, request->max_len - sequence->len - 1);
    bool would_become_long =
        cria_engine_is_long(engine, sequence->len + len) != cria_engine_is_long(engine, sequence->len);
    return would_become_long ? engine->graph->long_after - sequence->len : len;
}

static void add_drafts(cria_engine *engine, const budget *left) {
    cria_step *step = &engine->step;
    uint32_t n_rows = left->time_share < 1 ? rows_allowed(engine, left, 0) : left->n_rows;
    uint32_t share = cria_min(n_rows, left->n_outputs) / cria_max(1, step->n_parts), n_drafts = 0;
    for (const cria_step_part *part = step->parts; part < step->parts + step->n_parts; part++) {
        cria_sequence *sequence = part->sequence;
        uint32_t max_len = cria_min(share, longest_draft(engine, part));
        uint32_t end =
            cria_min(sequence->len + cria_max(max_len, engine->speculation.reach), engine->info.n_ctx_per_sequence);
        if (max_len > 0 && cria_cache_reserve(engine->cache, sequence->cached, end))
            step->drafts[n_drafts++] = (cria_draft){sequence->cached,
                                                    sequence->sampler,
                                                    sequence->tokens,
                                                    sequence->len,
                                                    cria_sequence_n_pending(sequence) - 1,
                                                    .max_len = max_len};
    }
    n_drafts = cria_speculation_propose(&engine->speculation, step->drafts, n_drafts, step->n_parts);
    for (const cria_draft *draft = step->drafts; draft < step->drafts + n_drafts; draft++) {
        cria_step_part *part = &step->parts[step->part_indices[draft->cached->index]];
        part->rows.n_drafted = draft->len;
        part->rows.end += draft->len;
    }
}

/* ---- Groups ---- */

/* Later choices wait until the first has evaluated the prompt, and then share its pages. */
static bool is_ready(const cria_sequence *sequence) {
    const cria_request *request = sequence->request;
    return !cria_sequence_has_ended(sequence) && !request->is_cancelled && sequence->trail.state == CRIA_DISK_IDLE &&
           (cria_sequence_is_first(sequence) || request->stats.n_processed == request->stats.n_prompt);
}

/* The group's oldest prompt that is running but has no rows yet, or else its oldest sequence that waits. */
static cria_sequence *next_of(const cria_engine *engine, const cria_group *group) {
    cria_sequence *waiting = NULL;
    for (cria_request *request = group->active; request; request = request->next)
        for (cria_sequence *choice = request->choices; choice < request->choices + request->options.n_choices;
             choice++) {
            if (!is_ready(choice) || cria_sequence_is_in_step(engine, choice)) continue;
            if (choice->cached && !cria_sequence_is_generating(choice)) return choice;
            if (!choice->cached && !waiting) waiting = choice;
        }
    return waiting;
}

static cria_group *find_senior(const cria_queue *queue) {
    cria_group *senior = queue->taken[0];
    for (uint32_t i = 1; i < queue->n_taken; i++)
        if (queue->taken[i]->last_served < senior->last_served) senior = queue->taken[i];
    return senior;
}

/* Forcing a group in may cost as many rows again as it needs. So it waits a step for each, during which no other is
 * forced in: a step costs several rows' time, and recomputing stays a small part of the whole. */
static void favour_if_overdue(cria_engine *engine, cria_group *senior, uint32_t n_rows) {
    uint64_t n_waited = engine->stats.n_steps - cria_max(senior->last_served, engine->queue.last_favour);
    if (!engine->queue.favoured && senior->n_running == 0 && n_waited >= cria_max(n_rows, CRIA_TURN_STEPS))
        engine->queue.favoured = senior;
}

static uint64_t rank_of(cria_engine *engine, cria_group *group, bool is_senior) {
    const cria_sequence *next = next_of(engine, group);
    if (!next) return UINT64_MAX;
    uint32_t n_rows = cria_places_needs(engine, next).n_rows;
    if (is_senior) favour_if_overdue(engine, group, n_rows);
    bool is_outside = group->n_running == 0, is_reply = group->has_begun && n_rows <= 1 + CRIA_MOST_REPLAYED;
    uint64_t class = is_outside && group == engine->queue.favoured && !is_reply      ? OVERDUE
                     : is_outside && is_reply                                        ? PAUSED_REPLY
                     : is_senior && (engine->stats.n_steps + 1) % SENIOR_PERIOD == 0 ? SENIOR
                     : group->is_urgent                                              ? URGENT
                                                                                     : OTHER;
    return class << CLASS_SHIFT | (class == URGENT ? n_rows : group->last_served);
}

/* By insertion, which leaves equals in their order and allocates nothing. */
static void order_groups(cria_engine *engine) {
    cria_queue *queue = &engine->queue;
    const cria_group *senior = find_senior(queue);
    for (uint32_t i = 0; i < queue->n_taken; i++) {
        cria_group *group = queue->taken[i];
        group->rank = rank_of(engine, group, group == senior);
        uint32_t at = i;
        for (; at > 0 && queue->order[at - 1]->rank > group->rank; at--) queue->order[at] = queue->order[at - 1];
        queue->order[at] = group;
    }
}

/* A sequence is admitted only when the step has rows left for it. By then it can reuse what those before it did. */
static bool add_next_of(cria_engine *engine, cria_group *group, budget *left) {
    cria_sequence *next = next_of(engine, group);
    if (!next || left->n_rows == 0 || left->n_outputs == 0) return false;
    cria_sequence_needs needs = cria_places_needs(engine, next);
    bool is_reply = cria_sequence_only_awaits_token(next, needs.n_rows);
    if (!is_reply && rows_allowed(engine, left, next->len - needs.n_rows) == 0) return false;
    if (!next->cached && !(cria_places_admit(engine, next, needs) && is_ready(next))) return false;
    left->is_timed |= is_reply && next->len > next->request->stats.n_prompt;
    return add_part(engine, next, left);
}

/* In each round, the groups with the fewest sequences in the step get one more. */
static void add_groups(cria_engine *engine, budget *left) {
    const cria_queue *queue = &engine->queue;
    order_groups(engine);
    for (uint32_t fewest = 0, next_fewest; fewest != CRIA_UNLIMITED; fewest = next_fewest) {
        next_fewest = CRIA_UNLIMITED;
        for (uint32_t i = 0; i < queue->n_taken; i++) {
            cria_group *group = queue->order[i];
            if (group->n_scheduled == fewest)
                group->n_scheduled = add_next_of(engine, group, left) ? fewest + 1 : CRIA_UNLIMITED;
            next_fewest = cria_min(next_fewest, group->n_scheduled);
        }
    }
}

/* Their parts are added last, as they may yet have to give way. They get half of the rows at least. */
static budget set_aside_for_replies(cria_engine *engine, budget *left) {
    budget aside = {0};
    for (uint32_t i = 0; i < engine->n_running; i++) {
        const cria_sequence *sequence = engine->running[i];
        if (!cria_sequence_is_generating(sequence)) continue;
        cria_group *group = sequence->request->group;
        group->n_scheduled += group->n_scheduled != CRIA_UNLIMITED;
        left->is_timed |= sequence->len > sequence->request->stats.n_prompt;
        aside.n_rows += cria_sequence_n_pending(sequence);
        aside.n_outputs++;
    }
    left->n_rows -= aside.n_rows = cria_min(aside.n_rows, cria_ceil_div(left->n_rows, 2));
    left->n_outputs -= aside.n_outputs = cria_min(aside.n_outputs, cria_max(left->n_outputs - 1, 1));
    return aside;
}

/* A step that a prompt has filled is about as long as a whole turn of ordinary ones. */
static void count_turns(const cria_step *step, const budget *left) {
    for (const cria_step_part *part = step->parts; part < step->parts + step->n_parts; part++)
        if (!part->is_prompt) part->sequence->n_turn_steps += left->time_share < 0.5 ? CRIA_TURN_STEPS : 1;
}

void cria_step_schedule(cria_engine *engine) {
    budget left = {engine->info.n_ubatch, engine->max_outputs, .is_timed = engine->chunk_timer.has_rivals,
                   .n_spare_rows = engine->blueprint.executor.max_rows - engine->info.n_ubatch, .time_share = 1};
    engine->step.n_parts = 0;
    for (uint32_t i = 0; i < engine->queue.n_taken; i++) engine->queue.taken[i]->n_scheduled = 0;
    cria_places_make_room(engine);
    budget aside = set_aside_for_replies(engine, &left);
    add_groups(engine, &left);
    left.n_rows += aside.n_rows;
    left.n_outputs += aside.n_outputs;
    for (uint32_t i = 0; i < engine->n_running; i++) {
        cria_sequence *sequence = engine->running[i];
        if (cria_sequence_is_generating(sequence) && !cria_sequence_is_in_step(engine, sequence))
            add_part(engine, sequence, &left);
    }
    add_drafts(engine, &left);
    count_turns(&engine->step, &left);
}
