/* The loss has two terms. Cross-entropy is what counts, but alone it would learn so little text by heart. The distance
 * from the model's true state teaches hundreds of numbers with each token. */
#include "tune/train_network.h"

#include "base/span.h"
#include "tune/progress.h"

#include <math.h>

/* A later guess counts only if those before it are right, so it gets less of the work. */
static const size_t BATCH[CRIA_TRAINED_GUESSES] = {256, 128, 64};
/* Chosen on SmolLM2-1.7B's held-out replies, where the best is broad. */
enum { N_PASSES = 5 };
static const float RATE = 0.08F; /* Divided by the root of a layer's number of inputs. */
static const float DECAY = 0.5F, DISTANCE_WEIGHT = 7, DROPPED_FEATURES = 0.4F, DROPPED_EMBEDDING = 0.15F;
/* The model's probabilities are taught at this power, since most guesses are for its likeliest token. */
static const float SHARPNESS = 2;

/* The softmax runs over the commonest tokens and those that the batch's rows are taught (Jean et al. 2015). */
enum { N_ALWAYS_RIVALS = 512, N_TAUGHT = 3 };

typedef struct {
    const cria_dataset *data;
    const cria_small_head *head;
    cria_network *network;
    cria_dice dice;
    cria_unrolling batch;
    uint32_t *order; /* Of the starts, in this pass. */
    size_t n_taken;

    float *rival_biases; /* The head's, less the logarithm of the token's chance of being among a batch's rivals. */
    uint32_t *columns;   /* For each row of the head: 1 + its place among this batch's rivals, or 0. */
    uint32_t *rivals;
    size_t n_rivals;
    cria_grid rival_weights, logits;
} trainer;

/* ---- Inputs ---- */

static uint32_t next_start(trainer *t) {
    size_t n = t->data->training.len, place = t->n_taken++ % n;
    size_t other = place + cria_dice_throw(&t->dice) % (n - place);
    uint32_t start = t->order[other];
    t->order[other] = t->order[place];
    return t->order[place] = start;
}

static void drop_out(cria_dice *dice, cria_grid x, float share) {
    const float factors[2] = {0, 1 / (1 - share)};
    uint8_t least_kept = (uint8_t)(256 * share);
    uint64_t bits = 0;
    for (size_t i = 0; i < x.n_rows * x.width; i++, bits >>= 8) {
        if (i % 8 == 0) bits = cria_dice_throw(dice);
        x.data[i] *= factors[(uint8_t)bits >= least_kept];
    }
}

/* ---- The loss ---- */

/* One past the head's last row if the head lacks the token. */
static uint32_t taught_place(const trainer *t, size_t row, size_t rank) {
    return t->head->places[cria_dataset_likeliest(t->data, row)[rank].token];
}

static void correct_biases(trainer *t) {
    const cria_starts *starts = &t->data->training;
    size_t n_tokens = t->head->weights.n_rows;
    float *counts = t->rival_biases, n_batches = (float)starts->len / (float)t->logits.n_rows;
    for (size_t i = 0; i < starts->len; i++)
        for (size_t rank = 0; rank < N_TAUGHT; rank++) counts[taught_place(t, starts->rows[i] + 1, rank)]++;
    for (size_t place = 0; place < n_tokens; place++) {
        float chance = place < N_ALWAYS_RIVALS ? 1 : -expm1f(-(counts[place] + 0.3F) / n_batches);
        t->rival_biases[place] = t->head->biases.data[place] - logf(chance);
    }
}

static void add_rival(trainer *t, uint32_t place) {
    if (place >= t->head->weights.n_rows || t->columns[place]) return;
    cria_grid_copy(cria_grid_rows(t->head->weights, place, 1), cria_grid_rows(t->rival_weights, t->n_rivals, 1));
    t->rivals[t->n_rivals++] = place;
    t->columns[place] = (uint32_t)t->n_rivals;
}

static void choose_rivals(trainer *t) {
    while (t->n_rivals > 0) t->columns[t->rivals[--t->n_rivals]] = 0;
    for (uint32_t place = 0; place < N_ALWAYS_RIVALS; place++) add_rival(t, place);
    for (size_t i = 0; i < t->logits.n_rows; i++)
        for (size_t rank = 0; rank < N_TAUGHT; rank++) add_rival(t, taught_place(t, t->batch.guessed_rows[i], rank));
}

/* Replaces the rivals' logits for a row of the dataset by the gradient of the cross-entropy. */
static void differentiate_entropy(const trainer *t, size_t row, float *logits) {
    enum { LEAST_LOG_WEIGHT = -30 }; /* Subnormal numbers would slow the next product. */
    float largest = -INFINITY, total = 0;
    for (size_t i = 0; i < t->n_rivals; i++) {
        logits[i] += t->rival_biases[t->rivals[i]];
        largest = logits[i] > largest ? logits[i] : largest;
    }
    for (size_t i = 0; i < t->n_rivals; i++)
        total += logits[i] = expf(cria_within(logits[i] - largest, LEAST_LOG_WEIGHT, 0));

    const cria_logprob *likeliest = cria_dataset_likeliest(t->data, row);
    float shares[N_TAUGHT], all_shares = 0, known_shares = 0;
    for (size_t rank = 0; rank < N_TAUGHT; rank++) {
        all_shares += shares[rank] = expf(SHARPNESS * (likeliest[rank].logprob - likeliest[0].logprob));
        if (t->columns[taught_place(t, row, rank)]) known_shares += shares[rank];
    }
    for (size_t i = 0; i < t->n_rivals; i++) logits[i] *= known_shares / all_shares / total;
    for (size_t rank = 0; rank < N_TAUGHT; rank++) {
        uint32_t column = t->columns[taught_place(t, row, rank)];
        if (column) logits[column - 1] -= shares[rank] / all_shares;
    }
}

static void differentiate_loss(trainer *t) {
    choose_rivals(t);
    cria_grid states = t->batch.values.states, gradient = t->batch.gradients.states;
    cria_grid weights = cria_grid_rows(t->rival_weights, 0, t->n_rivals);
    cria_grid logits = cria_grid_columns(t->logits, 0, t->n_rivals);
    cria_grid_multiply(CRIA_A_BT, states, weights, logits);
    for (size_t i = 0; i < states.n_rows; i++)
        differentiate_entropy(t, t->batch.guessed_rows[i], cria_grid_row(logits, i));
    cria_grid_multiply(CRIA_A_B, logits, weights, gradient);

    float pull = 2 * DISTANCE_WEIGHT / (float)states.width;
    for (size_t i = 0; i < states.n_rows; i++) {
        const float *true_state = cria_grid_row(t->head->states, t->batch.guessed_rows[i]);
        cria_add_scaled(cria_grid_row(gradient, i), cria_grid_row(states, i), pull, states.width);
        cria_add_scaled(cria_grid_row(gradient, i), true_state, -pull, states.width);
    }
}

/* ---- Descending ---- */

static void take_step(trainer *t, uint32_t *starts, size_t step, size_t n_steps) {
    for (size_t i = 0; i < BATCH[0]; i++) starts[i] = next_start(t);
    cria_unrolling_load(&t->batch, t->data, starts);
    drop_out(&t->dice, t->batch.features, DROPPED_FEATURES);
    drop_out(&t->dice, t->batch.embeddings, DROPPED_EMBEDDING);
    cria_network_run(t->network, &t->batch);
    differentiate_loss(t);
    cria_network_differentiate(t->network, &t->batch);
    for (size_t role = 0; role < CRIA_N_DENSE; role++) {
        float rate = RATE / sqrtf((float)t->network->layers[role].weights.values.width);
        cria_parameters_descend(&t->network->layers[role].weights, (cria_schedule){rate, DECAY, step, n_steps});
        cria_parameters_descend(&t->network->layers[role].biases, (cria_schedule){rate, 0, step, n_steps});
    }
}

static bool init_trainer(trainer *t, cria_arena *arena) {
    const cria_starts *starts = &t->data->training;
    size_t n_tokens = t->head->weights.n_rows, d_state = t->head->weights.width;
    if (!cria_network_init(t->network, t->data->d_model, d_state, &t->dice, arena) ||
        !cria_unrolling_init(&t->batch, t->network, BATCH, arena))
        return false;
    size_t n_rows = t->batch.embeddings.n_rows, most_rivals = N_ALWAYS_RIVALS + N_TAUGHT * n_rows;
    t->order = cria_arena_copy(arena, starts->rows, starts->len, sizeof *t->order);
    t->rival_biases = cria_arena_alloc(arena, n_tokens + 1, sizeof *t->rival_biases);
    t->columns = cria_arena_alloc(arena, n_tokens + 1, sizeof *t->columns);
    t->rivals = cria_arena_alloc(arena, most_rivals, sizeof *t->rivals);
    t->rival_weights = cria_grid_alloc(arena, most_rivals, d_state);
    t->logits = cria_grid_alloc(arena, n_rows, most_rivals);
    return t->order && t->rival_biases && t->columns && t->rivals && t->rival_weights.data && t->logits.data;
}

cria_status cria_train_network(const cria_dataset *data, const cria_small_head *head, cria_progress progress,
                               cria_arena *arena, cria_network *out, cria_error *err) {
    trainer t = {.data = data, .head = head, .network = out};
    uint32_t *starts = cria_arena_alloc(arena, BATCH[0], sizeof *starts);
    if (!starts || !init_trainer(&t, arena)) return cria_no_memory(err);
    correct_biases(&t);
    size_t n_steps = cria_ceil_div(N_PASSES * data->training.len, BATCH[0]);
    for (size_t step = 0; step < n_steps; step++) {
        take_step(&t, starts, step, n_steps);
        CRIA_TRY(cria_report_tuning(progress, "training the network", step + 1, n_steps, err));
    }
    return CRIA_OK;
}
