#include "engine/draft/neural.h"

#include "base/span.h"
#include "base/system.h"
#include "engine/draft/backlog.h"
#include "engine/draft/pacer.h"

#include <math.h>

/* A drafter that is not worth running still tries one guess this often, to learn whether the text has turned its way.
 */
enum { STEPS_BETWEEN_TRIES = 64 };
static const float FADING = 0.96F, PRIOR_CHANCE = 0.6F, PRIOR_WEIGHT = 2;

typedef struct {
    cria_backlog backlog;
    struct {
        float n_right, n_judged; /* Fading counts. */
    } guesses[CRIA_MAX_DRAFT];
    bool has_drawn; /* The last step drew the last token, so the backlog ends with the features that it came from. */
    uint32_t n_idle_steps;
    bool has_proposed;
    uint32_t row; /* Its first output row in the decoder's last pass. */
} lane;

typedef struct {
    cria_drafter drafter;
    const cria_draft_graphs *parts;
    cria_draft_target target;
    cria_draft_pass pass;
    lane *lanes; /* One for each of the engine's sequences. */
    uint32_t max_len, block_rows;
    size_t d_export;
    bool is_recurrent;
    double pass_ms[CRIA_DRAFT_GRAPH_COUNT];
} neural_drafter;

static lane *lane_of(const neural_drafter *self, const cria_draft *draft) {
    return &self->lanes[draft->cached->index];
}

/* Guesses must not touch a sequence's own recurrent state, so they get a slot past the target's. */
static uint32_t scratch_slot(const neural_drafter *self, const cria_draft *draft) {
    return self->target.options.n_state_slots + draft->cached->index;
}

/* ---- Proposing ---- */

static uint32_t count_longer(const cria_draft *drafts, size_t n_drafts, uint32_t len) {
    uint32_t n = 0;
    for (size_t i = 0; i < n_drafts; i++) n += drafts[i].len > len;
    return n;
}

static cria_sample_row row_for_guess(const cria_draft *draft, uint32_t guess) {
    return cria_sampler_row(draft->sampler, (cria_token_span){draft->tokens, draft->history_len + guess}, guess);
}

static void take_guess(cria_draft *draft, uint32_t guess, const cria_sample_result *result) {
    if (result && result->outcome == CRIA_SAMPLED)
        draft->tokens[draft->history_len + guess] = result->token;
    else
        draft->len = cria_min(draft->len, guess);
}

static bool run_timed(neural_drafter *self, cria_draft_graph_role role, bool has_features) {
    double start_ms = cria_now_ms(), *usual_ms = &self->pass_ms[role];
    bool has_run = cria_draft_pass_run(&self->pass, role, has_features);
    double ms = cria_now_ms() - start_ms;
    /* Delays only ever add, so believe a faster pass sooner than a slower one. */
    *usual_ms += *usual_ms == 0 ? ms : ms < *usual_ms ? (ms - *usual_ms) / 2 : fmin(ms - *usual_ms, *usual_ms) / 8;
    return has_run;
}

/* Makes row `from` of the decoder's last export the input of `row`. */
static void feed_export(neural_drafter *self, uint32_t from, uint32_t row) {
    if (self->d_export == 0) return;
    const float *exported = cria_draft_pass_export(&self->pass, CRIA_DRAFT_DECODER);
    memcpy(self->pass.inputs + row * self->d_export, exported + from * self->d_export, self->d_export * sizeof(float));
}

/* The decoder's row that yields a guess, for the methods that make one at a time. */
static void add_chain_row(neural_drafter *self, const cria_draft *draft, uint32_t guess) {
    cria_draft_pass *pass = &self->pass;
    lane *l = lane_of(self, draft);
    uint32_t n = draft->history_len - 1, position = n + guess - (self->parts->method == CRIA_DRAFT_BY_FEATURES);
    cria_run run = {
        .n_rows = 1, .first_position = position, .sequence_len = position + 1, .state_slot = scratch_slot(self, draft)};
    if (self->parts->method == CRIA_DRAFT_BY_PROBING) run.first_position = run.sequence_len = n;
    if (guess == 0) cria_backlog_hand_over(&l->backlog, pass, run);
    if (guess == 0 && self->is_recurrent)
        pass->model->backend->copy_state(pass->executors[CRIA_DRAFT_DECODER], draft->cached->state_slot,
                                         run.state_slot);
    uint32_t row = cria_draft_pass_add(pass, draft->cached, run, true);
    if (guess == 0)
        cria_backlog_feed(&l->backlog, n - 1, pass, row);
    else
        feed_export(self, l->row, row);
    l->row = row;
}

/* The refiner's row that yields a guess. */
static void add_refiner_row(neural_drafter *self, const cria_draft *draft, uint32_t guess) {
    uint32_t row = cria_draft_pass_add(&self->pass, draft->cached, (cria_run){.n_rows = 1, .sequence_len = 1}, true);
    feed_export(self, lane_of(self, draft)->row + guess + !self->parts->guesses_ahead, row);
}

/* Makes each draft's guesses one after another, with one pass of the graph for all sequences' next. */
static void guess_in_turn(neural_drafter *self, cria_draft_graph_role role, cria_draft *drafts, size_t n_drafts) {
    cria_draft_pass *pass = &self->pass;
    for (uint32_t guess = 0, n_rows; (n_rows = count_longer(drafts, n_drafts, guess)) > 0; guess++) {
        cria_draft_pass_begin(pass, n_rows);
        for (cria_draft *draft = drafts; draft < drafts + n_drafts; draft++) {
            if (draft->len <= guess) continue;
            pass->tokens[pass->n_outputs_added] = draft->tokens[draft->history_len - 1 + guess];
            pass->samples[pass->n_outputs_added] = row_for_guess(draft, guess);
            (role == CRIA_DRAFT_REFINER ? add_refiner_row : add_chain_row)(self, draft, guess);
        }
        bool has_run = run_timed(self, role, role == CRIA_DRAFT_DECODER && guess == 0);
        uint32_t row = 0;
        for (cria_draft *draft = drafts; draft < drafts + n_drafts; draft++) {
            if (draft->len <= guess) continue;
            cria_f32_span confidence =
                pass->model->backend->read_output(pass->executors[role], CRIA_OUTPUT_SCORES, row);
            if (confidence.len) draft->chances[guess] = confidence.data[0];
            take_guess(draft, guess, has_run ? cria_draft_pass_sample(pass, role, row++) : NULL);
        }
    }
}

/* A block's rows see each other, so it keeps its size however many guesses are wanted from it. */
static void add_block(neural_drafter *self, cria_draft *draft) {
    cria_draft_pass *pass = &self->pass;
    lane *l = lane_of(self, draft);
    uint32_t n = draft->history_len - 1;
    cria_run run = {.n_rows = self->block_rows,
                    .first_position = n,
                    .sequence_len = n + self->block_rows,
                    .state_slot = scratch_slot(self, draft)};
    cria_backlog_hand_over(&l->backlog, pass, run);
    l->row = cria_draft_pass_add(pass, draft->cached, run, true);
    for (uint32_t i = 0; i < run.n_rows; i++) {
        pass->tokens[l->row + i] = i == 0 ? draft->tokens[n] : self->parts->mask_token;
        pass->samples[l->row + i] = (cria_sample_row){.mode = CRIA_SAMPLE_SKIP};
    }
    for (uint32_t guess = 0; guess < draft->len; guess++) {
        pass->samples[l->row + guess + !self->parts->guesses_ahead] = row_for_guess(draft, guess);
        draft->tokens[draft->history_len + guess] = self->parts->mask_token; /* What the next row's penalties see. */
    }
}

static void guess_in_blocks(neural_drafter *self, cria_draft *drafts, size_t n_drafts) {
    cria_draft_pass_begin(&self->pass, count_longer(drafts, n_drafts, 0) * self->block_rows);
    for (cria_draft *draft = drafts; draft < drafts + n_drafts; draft++)
        if (draft->len > 0) add_block(self, draft);
    bool has_run = run_timed(self, CRIA_DRAFT_DECODER, true);
    if (has_run && self->parts->graphs[CRIA_DRAFT_REFINER]) {
        guess_in_turn(self, CRIA_DRAFT_REFINER, drafts, n_drafts);
        return;
    }
    for (cria_draft *draft = drafts; draft < drafts + n_drafts; draft++)
        for (uint32_t guess = 0, row = lane_of(self, draft)->row + !self->parts->guesses_ahead; guess < draft->len;
             guess++)
            take_guess(draft, guess,
                       has_run ? cria_draft_pass_sample(&self->pass, CRIA_DRAFT_DECODER, row + guess) : NULL);
}

static uint32_t longest_possible(const neural_drafter *self, const cria_draft *draft) {
    uint32_t n_reserved = cria_min(draft->cached->n_pages * CRIA_PAGE_LEN, self->target.options.max_positions);
    bool can_draft = lane_of(self, draft)->has_drawn && draft->history_len - 1 + self->block_rows <= n_reserved;
    return can_draft ? cria_min(draft->max_len, self->max_len) : 0;
}

/* Until a guess has been judged often enough, it is taken to be as good as the one before it. */
static void estimate_chances(const lane *l, cria_draft *draft) {
    float chance = PRIOR_CHANCE;
    for (uint32_t guess = 0; guess < draft->len; guess++) {
        chance = (l->guesses[guess].n_right + PRIOR_WEIGHT * chance) / (l->guesses[guess].n_judged + PRIOR_WEIGHT);
        draft->chances[guess] = chance;
    }
}

static void choose_lengths(neural_drafter *self, cria_draft *drafts, size_t n_drafts, const cria_pacer *pacer) {
    for (cria_draft *draft = drafts; draft < drafts + n_drafts; draft++) {
        draft->len = longest_possible(self, draft);
        estimate_chances(lane_of(self, draft), draft);
    }
    const double *ms = self->pass_ms;
    cria_draft_price price = self->block_rows ? (cria_draft_price){ms[CRIA_DRAFT_DECODER], ms[CRIA_DRAFT_REFINER]}
                                              : (cria_draft_price){0, ms[CRIA_DRAFT_DECODER]};
    cria_pacer_trim(pacer, drafts, n_drafts, price);
    for (cria_draft *draft = drafts; draft < drafts + n_drafts; draft++) {
        lane *l = lane_of(self, draft);
        uint32_t shortest = cria_max(1, pacer->min_len);
        if (draft->len == 0 && ++l->n_idle_steps >= STEPS_BETWEEN_TRIES && shortest <= longest_possible(self, draft))
            draft->len = shortest;
        l->has_proposed = draft->len > 0;
        if (l->has_proposed) l->n_idle_steps = 0;
    }
}

static void propose(cria_drafter *drafter, cria_draft *drafts, size_t n_drafts, const cria_pacer *pacer) {
    neural_drafter *self = (neural_drafter *)drafter;
    choose_lengths(self, drafts, n_drafts, pacer);
    if (count_longer(drafts, n_drafts, 0) == 0) return;
    if (self->block_rows)
        guess_in_blocks(self, drafts, n_drafts);
    else
        guess_in_turn(self, CRIA_DRAFT_DECODER, drafts, n_drafts);
    /* The guesses are paid for now, and a refiner has said how sure it is of each. */
    if (self->parts->graphs[CRIA_DRAFT_REFINER]) cria_pacer_trim(pacer, drafts, n_drafts, (cria_draft_price){0});
}

/* ---- Following the target ---- */

static void observe(cria_drafter *drafter, const cria_cache_sequence *cached, const cria_part_rows *rows) {
    neural_drafter *self = (neural_drafter *)drafter;
    lane *l = &self->lanes[cached->index];
    for (uint32_t i = 0; l->has_proposed && rows->n_drafted > 0 && i < self->max_len; i++) {
        l->guesses[i].n_right = FADING * l->guesses[i].n_right + (float)(i < rows->n_accepted);
        l->guesses[i].n_judged =
            FADING * l->guesses[i].n_judged + (float)(i < rows->n_accepted + rows->has_wrong_guess);
    }
    l->has_proposed = false;
    l->has_drawn = rows->kept_end > rows->first_output;

    cria_taps taps = {.len = self->parts->n_taps};
    for (size_t i = 0; i < taps.len; i++) {
        taps.rows[i] = self->target.backend->read_export(self->target.executor, i).data;
        taps.widths[i] = cria_width(self->target.graph, self->parts->taps[i]);
    }
    cria_backlog_extend(&l->backlog, &self->pass, cached, rows, &taps);
    /* A state is backed up and saved with the target's, so it cannot lag. */
    if (self->is_recurrent) cria_backlog_catch_up(&l->backlog, &self->pass);
}

static void release(cria_drafter *drafter, const cria_cache_sequence *cached) {
    neural_drafter *self = (neural_drafter *)drafter;
    lane *l = &self->lanes[cached->index];
    cria_backlog_catch_up(&l->backlog, &self->pass);
    l->backlog.cached = NULL;
    l->has_drawn = false;
}

static void copy_page(cria_drafter *drafter, uint32_t from, uint32_t to) {
    neural_drafter *self = (neural_drafter *)drafter;
    if (self->parts->method == CRIA_DRAFT_BY_PROBING) return;
    for (uint32_t i = 0; i < self->target.n_sequences; i++) cria_backlog_catch_up(&self->lanes[i].backlog, &self->pass);
    for (cria_page_pool pool = 0; pool < CRIA_POOL_COUNT; pool++)
        self->pass.model->backend->copy_page(self->pass.executors[CRIA_DRAFT_DECODER], pool, from, to);
}

static void copy_state(cria_drafter *drafter, uint32_t from_slot, uint32_t to_slot) {
    neural_drafter *self = (neural_drafter *)drafter;
    if (self->is_recurrent)
        self->pass.model->backend->copy_state(self->pass.executors[CRIA_DRAFT_DECODER], from_slot, to_slot);
}

/* ---- Creating ---- */

static void destroy(cria_drafter *drafter) {
    cria_draft_pass_deinit(&((neural_drafter *)drafter)->pass);
    cria_free(drafter);
}

uint32_t cria_neural_drafter_reach(const cria_draft_model *model, uint32_t max_len) {
    const cria_draft_graphs *parts = &model->parts;
    return parts->method == CRIA_DRAFT_BY_BLOCK ? cria_min(parts->block_len, max_len + !parts->guesses_ahead) : max_len;
}

static cria_status init_drafter(neural_drafter *self, const cria_draft_model *model, cria_error *err) {
    size_t n_sequences = self->target.n_sequences, d_features = 0;
    for (size_t i = 0; i < self->parts->n_taps; i++) d_features += cria_width(self->target.graph, self->parts->taps[i]);

    cria_executor_options options = self->target.options;
    options.max_outputs = n_sequences * cria_max(1, self->block_rows);
    options.max_rows = options.max_outputs + n_sequences * CRIA_PAGE_LEN;
    options.n_pages[CRIA_POOL_WINDOW] = options.n_pages[CRIA_POOL_FULL];
    options.n_state_slots += n_sequences;
    options.companion = model->backend == self->target.backend ? self->target.executor : NULL;
    CRIA_TRY(cria_draft_pass_init(&self->pass, model, options, d_features, err));

    self->lanes = cria_arena_alloc(&self->pass.arena, n_sequences, sizeof *self->lanes);
    float *features = cria_arena_alloc(&self->pass.arena, n_sequences * CRIA_PAGE_LEN, d_features * sizeof(float));
    if (!self->lanes || !features) return cria_no_memory(err);
    for (size_t i = 0; i < n_sequences; i++)
        self->lanes[i].backlog =
            (cria_backlog){.features = features + i * CRIA_PAGE_LEN * d_features, .d_features = d_features};
    return CRIA_OK;
}

cria_status cria_neural_drafter_create(const cria_draft_model *model, cria_draft_target target, uint32_t max_len,
                                       cria_drafter **out, cria_error *err) {
    neural_drafter *self = cria_malloc(1, sizeof *self);
    if (!self) return cria_no_memory(err);
    const cria_draft_graphs *parts = &model->parts;
    uint32_t block_rows = parts->method == CRIA_DRAFT_BY_BLOCK ? cria_neural_drafter_reach(model, max_len) : 0;
    *self = (neural_drafter){
        .drafter = {propose, observe, release, copy_page, copy_state, destroy},
        .parts = parts,
        .target = target,
        .max_len = block_rows ? block_rows - !parts->guesses_ahead : max_len,
        .block_rows = block_rows,
        .d_export = cria_draft_export_width(model, CRIA_DRAFT_DECODER),
        .is_recurrent = parts->graphs[CRIA_DRAFT_DECODER]->state_len > 0,
    };
    cria_status status = init_drafter(self, model, err);
    if (status == CRIA_OK)
        *out = &self->drafter;
    else
        destroy(&self->drafter);
    return status;
}
