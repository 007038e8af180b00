#include "engine/draft/neural.h"

#include "base/span.h"
#include "base/system.h"
#include "engine/draft/backlog.h"
#include "engine/draft/pacer.h"
#include "engine/draft/picker.h"
#include "engine/draft/track_record.h"

#include <math.h>

/* A drafter that is not worth running still tries a guess now and then, to learn whether the text has turned its way.
 * That takes this share of the time, or comes after this many steps if that is sooner. */
static const double SHARE_FOR_TRIES = 0.005;
enum { MOST_IDLE_STEPS = 64 };
/* One slow pass must not send it to rest, so it is run this often whatever the price. */
enum { N_FIRST_TRIES = 3 };
/* A pass with more of a backlog than this does not show what passes usually take. */
enum { USUAL_BACKLOG = 8 };
/* A guess that costs less than this share of a row is cheap. */
static const float CHEAP_SHARE = 0.25F;

typedef struct neural_drafter neural_drafter;

/* What differs between a drafter that samples its own logits and a tuned one, whose guesses the host picks. */
typedef struct {
    /* Sets the guess from a row of the graph's last run, and returns the chance that it claims; below 0 for none. */
    float (*guess)(neural_drafter *self, cria_draft *draft, uint32_t guess, cria_draft_graph_role role, uint32_t row);
    double advantage; /* Multiplies the gain that it forecasts, when that is compared with the n-grams'. */
    float hope;       /* The least chance at which the next guess is planned, if it is cheap. */
} manner;

typedef struct {
    cria_backlog backlog;
    cria_track_record record;
    uint64_t root;  /* Whose texts the record is of. It must tell nothing of them to another. */
    bool has_drawn; /* The last step drew the last token, so the backlog ends with the features that it came from. */
    uint32_t n_idle_steps;
    uint32_t max_len; /* That the draft being made can still reach. */
    uint32_t row;     /* Its first output row in the decoder's last pass. */
} lane;

struct neural_drafter {
    cria_drafter drafter;
    const manner *manner;
    const cria_draft_graphs *parts;
    const cria_blueprint *blueprint;
    cria_executor *target;
    cria_draft_pass pass;
    cria_picker picker; /* These two are for a tuned drafter. */
    cria_archives *earlier_replies;
    lane *lanes; /* One for each of the engine's sequences. */
    uint32_t max_len, block_rows;
    size_t d_export;
    bool is_recurrent;
    double first_pass_ms, next_pass_ms; /* The first of a draft is the one that takes features. */
    uint64_t n_first_passes;
};

static lane *lane_of(const neural_drafter *self, const cria_draft *draft) {
    return &self->lanes[draft->cached->index];
}

/* Guesses must not touch a sequence's own recurrent state, so they get a slot past the target's. */
static uint32_t scratch_slot(const neural_drafter *self, uint32_t sequence) {
    return self->blueprint->executor.n_state_slots + sequence;
}

/* Whether guesses start from the sequence's own state, which a wrong guess takes back to before the step. */
static bool starts_from_own_state(const neural_drafter *self, const cria_draft *draft) {
    return self->is_recurrent && !lane_of(self, draft)->backlog.spare_slot;
}

/* ---- Choosing lengths ---- */

static uint32_t longest_possible(const neural_drafter *self, const cria_draft *draft) {
    uint32_t n_reserved = cria_min(draft->cached->n_pages * CRIA_PAGE_LEN, self->blueprint->executor.max_positions);
    bool can_draft = lane_of(self, draft)->has_drawn && draft->history_len - 1 + self->block_rows <= n_reserved;
    bool has_lost_state = starts_from_own_state(self, draft) && draft->n_replayed > 0;
    return can_draft && !has_lost_state ? cria_min(draft->max_len, self->max_len) : 0;
}

static cria_draft_price price_after(const neural_drafter *self, uint32_t n_made) {
    if (self->block_rows) return (cria_draft_price){n_made ? 0 : self->first_pass_ms, self->next_pass_ms, n_made};
    double next_ms = self->next_pass_ms > 0 ? fmin(self->next_pass_ms, self->first_pass_ms) : self->first_pass_ms;
    return (cria_draft_price){n_made ? 0 : self->first_pass_ms - next_ms, next_ms, n_made};
}

/* Sets each draft's length to the best for what is known after n_made guesses, which may be more than that. */
static double plan(const neural_drafter *self, cria_draft *drafts, size_t n_drafts, const cria_pacer *pacer,
                   uint32_t n_made) {
    bool is_cheap = self->next_pass_ms < CHEAP_SHARE * cria_step_cost_row_ms(&pacer->cost);
    for (cria_draft *draft = drafts; draft < drafts + n_drafts; draft++) {
        const lane *l = lane_of(self, draft);
        draft->len = l->max_len;
        cria_track_record_expect(&l->record, draft, n_made);
        if (is_cheap && n_made > 0 && n_made < draft->len)
            draft->chances[n_made] = fmaxf(draft->chances[n_made], self->manner->hope);
    }
    return cria_pacer_trim(pacer, drafts, n_drafts, price_after(self, n_made));
}

static double forecast(cria_drafter *drafter, cria_draft draft, const cria_pacer *pacer) {
    neural_drafter *self = (neural_drafter *)drafter;
    lane_of(self, &draft)->max_len = longest_possible(self, &draft);
    double gain = plan(self, &draft, 1, pacer, 0);
    return gain > 1 ? self->manner->advantage * gain : gain;
}

static void choose_who_drafts(neural_drafter *self, cria_draft *drafts, size_t n_drafts, const cria_pacer *pacer) {
    for (cria_draft *draft = drafts; draft < drafts + n_drafts; draft++)
        lane_of(self, draft)->max_len = longest_possible(self, draft);
    plan(self, drafts, n_drafts, pacer, 0);
    double step_ms = cria_step_cost_ms(&pacer->cost, pacer->n_sequences);
    double n_steps_per_try =
        fmin(self->first_pass_ms * (double)n_drafts / (SHARE_FOR_TRIES * step_ms), MOST_IDLE_STEPS);
    if (self->n_first_passes < N_FIRST_TRIES) n_steps_per_try = 0;
    for (cria_draft *draft = drafts; draft < drafts + n_drafts; draft++) {
        lane *l = lane_of(self, draft);
        if (draft->len == 0 && ++l->n_idle_steps >= n_steps_per_try && !pacer->is_fixed) draft->len = l->max_len > 0;
        if (draft->len > 0)
            l->n_idle_steps = 0;
        else
            l->max_len = 0;
    }
}

/* ---- Guessing ---- */

static uint32_t count_longer(const cria_draft *drafts, size_t n_drafts, uint32_t len) {
    uint32_t n = 0;
    for (size_t i = 0; i < n_drafts; i++) n += drafts[i].len > len;
    return n;
}

static cria_sample_row row_for_guess(const cria_draft *draft, uint32_t guess) {
    cria_token_span history = {draft->tokens, draft->history_len + guess};
    cria_sample_row row = cria_sampler_row(draft->sampler, history, guess);
    row.logprobs = CRIA_LOGPROBS_RAW;
    return row;
}

static cria_f32_span scores_of(const neural_drafter *self, cria_draft_graph_role role, uint32_t row) {
    return self->pass.model->backend->read_output(self->pass.executors[role], CRIA_OUTPUT_SCORES, row);
}

/* A drafter without a score claims its probability for the token. */
static float adopt_sample(neural_drafter *self, cria_draft *draft, uint32_t guess, cria_draft_graph_role role,
                          uint32_t row) {
    const cria_sample_result *result = cria_draft_pass_sample(&self->pass, role, row);
    if (result->outcome != CRIA_SAMPLED) return -1;
    draft->tokens[draft->history_len + guess] = result->token;
    cria_f32_span score = scores_of(self, role, row);
    return score.len ? score.data[0] : expf(result->logprob);
}

static float pick_guess(neural_drafter *self, cria_draft *draft, uint32_t guess, cria_draft_graph_role role,
                        uint32_t row) {
    const cria_archive *archive =
        self->earlier_replies ? cria_archives_find(self->earlier_replies, draft->cached->root) : NULL;
    return cria_picker_guess(&self->picker, draft, guess, scores_of(self, role, row), archive);
}

static const manner SAMPLING = {adopt_sample, .advantage = 1, .hope = 0};
/* A tuned drafter hears the n-grams too, so where they promise more than its average, it does better than its average.
 * They keep only the drafts that are far better, which are long copies. Its chances vary widely, and a guess that turns
 * out unlikely is dropped before it costs a row, so a cheap one is made as if it were likely. */
static const manner PICKING = {pick_guess, .advantage = 1.8, .hope = 0.8F};

static void take_guess(neural_drafter *self, cria_draft *draft, uint32_t guess, cria_draft_graph_role role,
                       uint32_t row) {
    lane *l = lane_of(self, draft);
    float claim = self->pass.has_failed ? -1 : self->manner->guess(self, draft, guess, role, row);
    if (claim < 0)
        l->max_len = guess;
    else
        cria_track_record_note(&l->record, draft, guess, claim);
}

static void run_timed(neural_drafter *self, cria_draft_graph_role role, bool has_features) {
    double start_ms = cria_now_ms(), *usual_ms = has_features ? &self->first_pass_ms : &self->next_pass_ms;
    cria_draft_pass_run(&self->pass, role, has_features);
    double ms = cria_now_ms() - start_ms;
    const cria_batch *batch = &self->pass.batch;
    self->n_first_passes += has_features;
    /* Delays only ever add, so believe a faster pass sooner than a slower one. */
    if (*usual_ms == 0)
        *usual_ms = ms;
    else if (ms < *usual_ms)
        *usual_ms = fmin((*usual_ms + ms) / 2, 2 * ms);
    else if (batch->n_rows - batch->n_outputs <= USUAL_BACKLOG * batch->n_runs / 2)
        *usual_ms += fmin(ms - *usual_ms, *usual_ms) / 8;
}

/* Makes row `from` of the decoder's last export the input of `row`. */
static void feed_export(neural_drafter *self, uint32_t from, uint32_t row) {
    if (self->d_export == 0) return;
    const float *exported = cria_draft_pass_export(&self->pass, CRIA_DRAFT_DECODER);
    memcpy(self->pass.inputs + row * self->d_export, exported + from * self->d_export, self->d_export * sizeof(float));
}

/* The decoder's row that yields a guess, for the methods that make one at a time. */
static uint32_t add_chain_row(neural_drafter *self, const cria_draft *draft, uint32_t guess) {
    cria_draft_pass *pass = &self->pass;
    lane *l = lane_of(self, draft);
    bool probes = self->parts->method == CRIA_DRAFT_BY_PROBING;
    uint32_t n = draft->history_len - 1;
    uint32_t slot = probes ? n : n + guess - (self->parts->method == CRIA_DRAFT_BY_FEATURES);
    cria_run run = {.n_rows = 1, .first_slot = slot, .state_slot = scratch_slot(self, draft->cached->index)};
    if (guess == 0) cria_backlog_hand_over(&l->backlog, pass, run);
    if (guess == 0 && starts_from_own_state(self, draft))
        pass->model->backend->copy_state(pass->executors[CRIA_DRAFT_DECODER], draft->cached->state_slot,
                                         run.state_slot);
    uint32_t row = cria_draft_pass_add(pass, draft->cached, run, true);
    if (probes) cria_batch_set_horizon(&pass->batch, row, n); /* The target's cache ends one short of the row. */
    if (guess == 0)
        cria_backlog_feed(&l->backlog, n - 1, pass, row);
    else
        feed_export(self, l->row, row);
    return l->row = row;
}

/* The refiner's row that yields a guess. */
static uint32_t add_refiner_row(neural_drafter *self, const cria_draft *draft, uint32_t guess) {
    uint32_t row = cria_draft_pass_add(&self->pass, draft->cached, (cria_run){.n_rows = 1}, true);
    feed_export(self, lane_of(self, draft)->row + guess + !self->parts->guesses_ahead, row);
    return row;
}

/* Makes guesses one after another, with one pass of the graph for all sequences' next, while more are worth it. */
static void guess_in_turn(neural_drafter *self, cria_draft_graph_role role, cria_draft *drafts, size_t n_drafts,
                          const cria_pacer *pacer) {
    cria_draft_pass *pass = &self->pass;
    for (uint32_t guess = 0, n_rows; (n_rows = count_longer(drafts, n_drafts, guess)) > 0; guess++) {
        cria_batch_begin(&pass->batch, n_rows);
        for (cria_draft *draft = drafts; draft < drafts + n_drafts; draft++) {
            if (draft->len <= guess) continue;
            uint32_t row = (role == CRIA_DRAFT_REFINER ? add_refiner_row : add_chain_row)(self, draft, guess);
            pass->batch.rows[row].token = draft->tokens[draft->history_len - 1 + guess];
            pass->batch.samples[row] = row_for_guess(draft, guess);
        }
        run_timed(self, role, role == CRIA_DRAFT_DECODER && guess == 0);
        uint32_t row = 0;
        for (cria_draft *draft = drafts; draft < drafts + n_drafts; draft++) {
            lane *l = lane_of(self, draft);
            if (draft->len > guess)
                take_guess(self, draft, guess, role, row++);
            else
                l->max_len = cria_min(l->max_len, guess);
        }
        plan(self, drafts, n_drafts, pacer, guess + 1);
    }
}

/* A block is a span, so it keeps its size however many guesses are wanted from it. */
static void add_block(neural_drafter *self, cria_draft *draft) {
    cria_draft_pass *pass = &self->pass;
    lane *l = lane_of(self, draft);
    uint32_t n = draft->history_len - 1;
    cria_run run = {
        .n_rows = self->block_rows, .first_slot = n, .state_slot = scratch_slot(self, draft->cached->index)};
    cria_backlog_hand_over(&l->backlog, pass, run);
    l->row = cria_draft_pass_add(pass, draft->cached, run, true);
    for (uint32_t i = 0; i < run.n_rows; i++) {
        cria_batch_set_horizon(&pass->batch, l->row + i, n + run.n_rows);
        pass->batch.rows[l->row + i].token = i == 0 ? draft->tokens[n] : self->parts->mask_token;
        pass->batch.samples[l->row + i] = (cria_sample_row){.mode = CRIA_SAMPLE_SKIP};
    }
    for (uint32_t guess = 0; guess < l->max_len; guess++) {
        pass->batch.samples[l->row + guess + !self->parts->guesses_ahead] = row_for_guess(draft, guess);
        draft->tokens[draft->history_len + guess] = self->parts->mask_token; /* What the next row's penalties see. */
    }
}

static void guess_in_blocks(neural_drafter *self, cria_draft *drafts, size_t n_drafts, const cria_pacer *pacer) {
    cria_batch_begin(&self->pass.batch, count_longer(drafts, n_drafts, 0) * self->block_rows);
    for (cria_draft *draft = drafts; draft < drafts + n_drafts; draft++)
        if (draft->len > 0) add_block(self, draft);
    run_timed(self, CRIA_DRAFT_DECODER, true);
    if (!self->pass.has_failed && self->parts->graphs[CRIA_DRAFT_REFINER]) {
        guess_in_turn(self, CRIA_DRAFT_REFINER, drafts, n_drafts, pacer);
        return;
    }
    for (cria_draft *draft = drafts; draft < drafts + n_drafts; draft++) {
        const lane *l = lane_of(self, draft);
        for (uint32_t guess = 0; guess < l->max_len; guess++)
            take_guess(self, draft, guess, CRIA_DRAFT_DECODER, l->row + guess + !self->parts->guesses_ahead);
    }
    plan(self, drafts, n_drafts, pacer, self->max_len);
}

static void propose(cria_drafter *drafter, cria_draft *drafts, size_t n_drafts, const cria_pacer *pacer) {
    neural_drafter *self = (neural_drafter *)drafter;
    choose_who_drafts(self, drafts, n_drafts, pacer);
    if (count_longer(drafts, n_drafts, 0) == 0) return;
    if (self->block_rows)
        guess_in_blocks(self, drafts, n_drafts, pacer);
    else
        guess_in_turn(self, CRIA_DRAFT_DECODER, drafts, n_drafts, pacer);
}

/* ---- Following the target ---- */

static void observe(cria_drafter *drafter, const cria_cache_sequence *cached, const cria_part_rows *rows) {
    neural_drafter *self = (neural_drafter *)drafter;
    lane *l = &self->lanes[cached->index];
    if (l->root != cached->root) *l = (lane){l->backlog, .root = cached->root};
    bool was_reading = !l->has_drawn;
    l->has_drawn = rows->kept_end > rows->first_output;
    cria_track_record_judge(&l->record, (cria_token_span){cached->history, rows->kept_end + l->has_drawn});

    cria_taps taps = {.len = self->parts->n_taps};
    for (size_t i = 0; i < taps.len; i++) {
        taps.rows[i] = self->blueprint->model->backend->read_export(self->target, i).data;
        taps.widths[i] = cria_width(self->blueprint->graph, self->parts->taps[i]);
    }
    cria_backlog_extend(&l->backlog, &self->pass, cached, rows, &taps);
    /* A state is backed up and saved with the target's, so it cannot lag. A prompt is not left to the first draft. */
    if (self->is_recurrent || (was_reading && l->has_drawn)) cria_backlog_catch_up(&l->backlog, &self->pass);
}

static void release(cria_drafter *drafter, const cria_cache_sequence *cached) {
    neural_drafter *self = (neural_drafter *)drafter;
    lane *l = &self->lanes[cached->index];
    cria_backlog_catch_up(&l->backlog, &self->pass);
    cria_track_record_restart(&l->record);
    l->backlog.cached = NULL;
    l->has_drawn = false;
}

static void catch_up(cria_drafter *drafter) {
    neural_drafter *self = (neural_drafter *)drafter;
    for (uint32_t i = 0; self->parts->method != CRIA_DRAFT_BY_PROBING && i < self->blueprint->cache.n_sequences; i++)
        cria_backlog_catch_up(&self->lanes[i].backlog, &self->pass);
}

static void copy_page(cria_drafter *drafter, uint32_t from, uint32_t to) {
    neural_drafter *self = (neural_drafter *)drafter;
    if (self->parts->method == CRIA_DRAFT_BY_PROBING) return;
    catch_up(drafter);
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
    cria_picker_deinit(&((neural_drafter *)drafter)->picker);
    cria_free(drafter);
}

static cria_status init_drafter(neural_drafter *self, const cria_blueprint *blueprint, cria_error *err) {
    size_t n_sequences = blueprint->cache.n_sequences, d_features = 0;
    for (size_t i = 0; i < self->parts->n_taps; i++) d_features += cria_width(blueprint->graph, self->parts->taps[i]);
    CRIA_TRY(cria_draft_pass_init(&self->pass, &blueprint->drafter,
                                  cria_blueprint_draft_executor(blueprint, self->target), d_features, err));
    self->drafter.decoder = self->pass.executors[CRIA_DRAFT_DECODER];

    self->lanes = cria_arena_alloc(&self->pass.arena, n_sequences, sizeof *self->lanes);
    float *features = cria_arena_alloc(&self->pass.arena, n_sequences * CRIA_PAGE_LEN, d_features * sizeof(float));
    if (!self->lanes || !features) return cria_no_memory(err);
    bool keeps_states = self->is_recurrent && self->parts->method == CRIA_DRAFT_BY_FEATURES;
    for (uint32_t i = 0; i < n_sequences; i++)
        self->lanes[i].backlog = (cria_backlog){.features = features + (size_t)i * CRIA_PAGE_LEN * d_features,
                                                .d_features = d_features,
                                                .spare_slot = keeps_states ? scratch_slot(self, i) : 0};
    if (!cria_drafter_is_tuned(self->parts)) return CRIA_OK;
    self->manner = &PICKING;
    return cria_picker_init(&self->picker, self->parts->tuned, err);
}

cria_status cria_neural_drafter_create(const cria_blueprint *blueprint, cria_executor *target,
                                       cria_archives *earlier_replies, cria_drafter **out, cria_error *err) {
    neural_drafter *self = cria_malloc(1, sizeof *self);
    if (!self) return cria_no_memory(err);
    const cria_draft_graphs *parts = &blueprint->drafter.parts;
    uint32_t block_rows = blueprint->draft_block_rows;
    *self = (neural_drafter){
        .drafter = {propose, forecast, observe, release, copy_page, copy_state, catch_up, .destroy = destroy},
        .manner = &SAMPLING,
        .parts = parts,
        .blueprint = blueprint,
        .target = target,
        .earlier_replies = earlier_replies,
        .max_len = block_rows ? block_rows - !parts->guesses_ahead : blueprint->drafting.max_len,
        .block_rows = block_rows,
        .d_export = cria_draft_export_width(&blueprint->drafter, CRIA_DRAFT_DECODER),
        .is_recurrent = parts->graphs[CRIA_DRAFT_DECODER]->state_len > 0,
    };
    cria_status status = init_drafter(self, blueprint, err);
    if (status == CRIA_OK)
        *out = &self->drafter;
    else
        destroy(&self->drafter);
    return status;
}
