#include "tune/train_judge.h"

#include "base/span.h"
#include "engine/draft/picker.h"
#include "tune/progress.h"

#include <math.h>

enum { STARTS_AT_ONCE = 128, BATCH = 64, N_PASSES = 8, MOST_STEPS = 6000 };
static const float RATE = 0.01F, DECAY = 0.02F, FIRST_SPREAD = 0.15F;
/* The draws that it learns from, beside greedy ones. */
static const float LEAST_TEMPERATURE = 0.2F, MOST_TEMPERATURE = 1.2F, MIN_P = 0.05F;

typedef struct {
    cria_shortlist list;
    cria_token drawn;
    bool is_first_and_greedy;
} hearing;

typedef struct {
    cria_witnesses from;
    cria_arena arena;
    cria_dice dice;
    cria_picker picker;
    cria_unrolling batch;
    cria_grid logits;
    CRIA_ARRAY(hearing) hearings;
} court;

/* ---- Collecting cases ---- */

/* What the model would have drawn with other settings. */
static cria_token draw_again(const cria_logprob *likeliest, const cria_evidence *settings) {
    cria_token drawn = likeliest[0].token;
    float best = -INFINITY;
    for (size_t i = 0; i < CRIA_N_LIKELIEST && likeliest[i].logprob >= likeliest[0].logprob + logf(MIN_P); i++) {
        float noise = cria_gumbel_noise(settings->noise_key, likeliest[i].token);
        float score = likeliest[i].logprob + settings->temperature * noise;
        if (score <= best) continue;
        best = score;
        drawn = likeliest[i].token;
    }
    return drawn;
}

/* Adds a hearing of the guess about a row of the dataset. NULL when memory runs out. */
static const hearing *hear(court *c, size_t row, uint32_t n_guessed, const float *logits, float temperature) {
    if (!cria_array_reserve(&c->hearings, 1)) return NULL;
    hearing *added = &c->hearings.data[c->hearings.len++];
    cria_evidence evidence = {cria_dataset_text(c->from.data, row - 1), n_guessed, .logits = {logits, c->logits.width},
                              .temperature = temperature, .noise_key = cria_dice_throw(&c->dice)};
    cria_picker_shortlist(&c->picker, evidence, NULL, &added->list);
    added->drawn = draw_again(cria_dataset_likeliest(c->from.data, row), &evidence);
    added->is_first_and_greedy = n_guessed == 0 && temperature == 0;
    return added;
}

static bool is_listed(const cria_shortlist *list, cria_token token) {
    for (size_t i = 0; i < list->len; i++)
        if (list->tokens[i] == token) return true;
    return false;
}

/* A draft is followed only as far as it could be right. */
static bool hear_draft(court *c, size_t start) {
    for (uint32_t k = 0; k < CRIA_TRAINED_GUESSES; k++) {
        size_t guess = (size_t)k * STARTS_AT_ONCE + start, row = c->batch.guessed_rows[guess];
        float *logits = cria_grid_row(c->logits, guess);
        cria_add_scaled(logits, c->from.head->biases.data, 1, c->logits.width);
        float temperature = LEAST_TEMPERATURE + (MOST_TEMPERATURE - LEAST_TEMPERATURE) * cria_dice_fraction(&c->dice);
        const hearing *greedy = hear(c, row, k, logits, temperature) ? hear(c, row, k, logits, 0) : NULL;
        if (!greedy) return false;
        if (!is_listed(&greedy->list, cria_dataset_token(c->from.data, row))) break;
    }
    return true;
}

static cria_status hear_all(court *c, cria_progress progress, cria_error *err) {
    const cria_starts *all = &c->from.data->held_out;
    for (size_t first = 0; first < all->len; first += STARTS_AT_ONCE) {
        uint32_t starts[STARTS_AT_ONCE];
        for (size_t i = 0; i < STARTS_AT_ONCE; i++) starts[i] = all->rows[cria_min(first + i, all->len - 1)];
        cria_unrolling_load(&c->batch, c->from.data, starts);
        cria_network_run(c->from.network, &c->batch);
        cria_grid_multiply(CRIA_A_BT, c->batch.values.states, c->from.head->weights, c->logits);
        size_t end = cria_min(first + STARTS_AT_ONCE, all->len);
        for (size_t i = first; i < end; i++)
            if (!hear_draft(c, i - first)) return cria_no_memory(err);
        CRIA_TRY(cria_report_tuning(progress, "training the judge", end, all->len, err));
    }
    return CRIA_OK;
}

/* ---- Learning from them ---- */

/* Of the cross-entropy. */
static void add_gradient(const cria_judge *judge, const hearing *h, cria_judge *sum) {
    cria_judgement judgement;
    cria_judge_weigh(judge, &h->list, &judgement);
    for (size_t i = 0; i < h->list.len; i++) {
        float surplus = judgement.chances[i] - (float)(h->list.tokens[i] == h->drawn), passed[CRIA_JUDGE_WIDTH];
        for (size_t unit = 0; unit < CRIA_JUDGE_WIDTH; unit++)
            passed[unit] = (float)(judgement.hidden[i][unit] > 0) * surplus * judge->score_weights[unit];
        cria_add_scaled(sum->score_weights, judgement.hidden[i], surplus, CRIA_JUDGE_WIDTH);
        cria_add_scaled(sum->biases, passed, 1, CRIA_JUDGE_WIDTH);
        for (size_t clue = 0; clue < CRIA_N_CLUES; clue++)
            cria_add_scaled(sum->clue_weights[clue], passed, h->list.clues[i][clue], CRIA_JUDGE_WIDTH);
    }
}

static cria_status learn(court *c, cria_judge *out, cria_error *err) {
    cria_parameters parameters;
    if (!cria_parameters_init(&parameters, 1, CRIA_JUDGE_LEN, &c->arena)) return cria_no_memory(err);
    cria_dice_fill(&c->dice, parameters.values, FIRST_SPREAD);
    const cria_judge *judge = (cria_judge *)parameters.values.data;
    size_t n_steps = cria_min(cria_ceil_div(N_PASSES * c->hearings.len, BATCH), MOST_STEPS);
    for (size_t step = 0; step < n_steps; step++) {
        cria_grid_clear(parameters.gradient);
        for (size_t i = 0; i < BATCH; i++)
            add_gradient(judge, &c->hearings.data[cria_dice_throw(&c->dice) % c->hearings.len],
                         (cria_judge *)parameters.gradient.data);
        cria_parameters_descend(&parameters, (cria_schedule){RATE, DECAY, step, n_steps});
    }
    *out = *judge;
    return CRIA_OK;
}

static float measure(const court *c, const cria_judge *judge) {
    size_t n_right = 0;
    for (const hearing *h = c->hearings.data; h < c->hearings.data + c->hearings.len; h++) {
        if (!h->is_first_and_greedy) continue;
        cria_judgement judgement;
        cria_judge_weigh(judge, &h->list, &judgement);
        n_right += h->list.tokens[judgement.best] == h->drawn;
    }
    return (float)n_right / (float)c->from.data->held_out.len;
}

static cria_status train(court *c, cria_progress progress, cria_judge *out, cria_error *err) {
    const cria_small_head *head = c->from.head;
    static const float untrained[CRIA_JUDGE_LEN];
    cria_tuned_tables tables = {
        {head->tokens, head->weights.n_rows}, head->places, c->from.other_replies, {untrained, CRIA_JUDGE_LEN}};
    CRIA_TRY(cria_picker_init(&c->picker, tables, err));
    size_t n_guesses[CRIA_TRAINED_GUESSES];
    for (size_t k = 0; k < CRIA_TRAINED_GUESSES; k++) n_guesses[k] = STARTS_AT_ONCE;
    c->logits = cria_grid_alloc(&c->arena, (size_t)CRIA_TRAINED_GUESSES * STARTS_AT_ONCE, head->weights.n_rows);
    if (!c->logits.data || !cria_unrolling_init(&c->batch, c->from.network, n_guesses, &c->arena))
        return cria_no_memory(err);
    CRIA_TRY(hear_all(c, progress, err));
    return learn(c, out, err);
}

cria_status cria_train_judge(cria_witnesses witnesses, cria_progress progress, cria_judge *out, float *share_right,
                             cria_error *err) {
    court c = {.from = witnesses};
    cria_status status = train(&c, progress, out, err);
    if (status == CRIA_OK) *share_right = measure(&c, out);
    cria_free(c.hearings.data);
    cria_picker_deinit(&c.picker);
    cria_arena_deinit(&c.arena);
    return status;
}
