/* With C the covariance of the last states h, and M that of the head's rows, keeping y = (M Z)^T h and reading it with
 * the rows E Z loses the least of the logits' variance if Z holds the leading eigenvectors of C M, with Z^T M Z = I. */
#include "tune/head.h"

#include "base/span.h"

#include <math.h>
#include <stdlib.h>

enum { MOST_TOKENS = 16384, MOST_WIDTH = 512 };
enum { N_METRIC_TOKENS = 4096, MOST_SAMPLED_STATES = 16384, CHUNK_ROWS = 512 };
/* Tokenizers number their commoner tokens first, which is all that is known of one that the replies lack. */
static const float TOKENS_WITH_A_PRIOR = 300;
static const float RIDGE = 1e-3F;

typedef struct {
    const cria_dataset *data;
    const cria_tensor *full;
    cria_small_head *head;
    cria_grid chunk;                /* CHUNK_ROWS of the model's width. */
    cria_grid mean_row, mean_state; /* Of one row. */
    cria_grid metric, metric_copy, covariance;
    cria_grid projection; /* (M Z)^T */
} workshop;

/* ---- The tokens ---- */

static int by_falling_mass(const void *a, const void *b, void *masses) {
    cria_token first = *(const cria_token *)a, second = *(const cria_token *)b;
    float difference = ((float *)masses)[second] - ((float *)masses)[first];
    return difference > 0 ? 1 : difference < 0 ? -1 : (first > second) - (first < second);
}

static void choose_tokens(const cria_dataset *data, float *masses, cria_small_head *head) {
    for (cria_token token = 0; token < data->n_vocab; token++) {
        head->tokens[token] = token;
        masses[token] = TOKENS_WITH_A_PRIOR / (TOKENS_WITH_A_PRIOR + (float)token);
    }
    for (size_t row = 0; row < data->n_rows; row++) {
        const cria_logprob *likeliest = cria_dataset_likeliest(data, row);
        for (size_t i = 0; i < CRIA_N_LIKELIEST; i++) masses[likeliest[i].token] += expf(likeliest[i].logprob);
    }
    qsort_r(head->tokens, data->n_vocab, sizeof *head->tokens, by_falling_mass, masses);
    for (uint32_t place = 0; place < data->n_vocab; place++) {
        head->places[head->tokens[place]] = cria_min(place, head->weights.n_rows);
        head->masses[place] = masses[head->tokens[place]];
    }
}

/* ---- The directions ---- */

/* Some of the small head's tokens' rows in the full one, less their mean, which a softmax ignores. */
static cria_grid read_rows(const workshop *w, size_t first, size_t end) {
    cria_grid rows = cria_grid_rows(w->chunk, 0, cria_min(CHUNK_ROWS, end - first));
    for (size_t i = 0; i < rows.n_rows; i++) {
        cria_tensor_decode(w->full, w->head->tokens[first + i], 0, rows.width, cria_grid_row(rows, i));
        cria_add_scaled(cria_grid_row(rows, i), w->mean_row.data, -1, rows.width);
    }
    return rows;
}

/* Every step-th last state from `first` on, less their mean. */
static cria_grid read_states(const workshop *w, size_t first, size_t step) {
    cria_grid states = cria_grid_rows(w->chunk, 0, cria_min(CHUNK_ROWS, cria_ceil_div(w->data->n_rows - first, step)));
    for (size_t i = 0; i < states.n_rows; i++) {
        cria_dataset_read_last_state(w->data, first + i * step, cria_grid_row(states, i));
        cria_add_scaled(cria_grid_row(states, i), w->mean_state.data, -1, states.width);
    }
    return states;
}

/* A token counts by the square root of its mass, between "as often as it comes" and "all alike". */
static void measure_rows(workshop *w) {
    size_t n_tokens = cria_min(N_METRIC_TOKENS, w->head->weights.n_rows), width = w->chunk.width;
    float total = 0, trace = 0;
    for (size_t i = 0; i < n_tokens; i++) total += sqrtf(w->head->masses[i]);
    for (size_t i = 0; i < n_tokens; i++) {
        cria_tensor_decode(w->full, w->head->tokens[i], 0, width, w->chunk.data);
        cria_add_scaled(w->mean_row.data, w->chunk.data, sqrtf(w->head->masses[i]) / total, width);
    }
    for (size_t first = 0; first < n_tokens; first += CHUNK_ROWS) {
        cria_grid rows = read_rows(w, first, n_tokens);
        for (size_t i = 0; i < rows.n_rows; i++)
            cria_grid_scale(cria_grid_rows(rows, i, 1), sqrtf(sqrtf(w->head->masses[first + i]) / total));
        cria_grid_multiply_add(CRIA_AT_B, rows, rows, w->metric);
    }
    for (size_t i = 0; i < width; i++) trace += cria_grid_row(w->metric, i)[i];
    for (size_t i = 0; i < width; i++) cria_grid_row(w->metric, i)[i] += RIDGE * trace / (float)width;
}

static void measure_states(workshop *w) {
    size_t n_rows = w->data->n_rows, step = cria_ceil_div(n_rows, MOST_SAMPLED_STATES);
    for (size_t row = 0; row < n_rows; row++) {
        cria_dataset_read_last_state(w->data, row, w->chunk.data);
        cria_add_scaled(w->mean_state.data, w->chunk.data, 1 / (float)n_rows, w->chunk.width);
    }
    for (size_t first = 0; first < n_rows; first += step * CHUNK_ROWS) {
        cria_grid states = read_states(w, first, step);
        cria_grid_multiply_add(CRIA_AT_B, states, states, w->covariance);
    }
}

/* Some models scale their logits. The gaps between the two likeliest tokens show by how much, whatever the model. */
static float find_logit_scale(const workshop *w) {
    size_t width = w->chunk.width, step = cria_ceil_div(w->data->n_rows, CHUNK_ROWS);
    float *state = cria_grid_row(w->chunk, 0), *row = cria_grid_row(w->chunk, 1), gaps = 0, plain_gaps = 0;
    for (size_t i = 0; i < w->data->n_rows; i += step) {
        cria_dataset_read_last_state(w->data, i, state);
        for (size_t rank = 0; rank < 2; rank++) {
            cria_logprob likely = cria_dataset_likeliest(w->data, i)[rank];
            cria_tensor_decode(w->full, likely.token, 0, width, row);
            gaps += (rank ? -1.0F : 1.0F) * likely.logprob;
            plain_gaps += (rank ? -1.0F : 1.0F) * cria_dot(row, state, width);
        }
    }
    return gaps > 0 && plain_gaps > 0 && isfinite(gaps) ? gaps / plain_gaps : 1;
}

static void project(const workshop *w, cria_grid directions) {
    cria_small_head *head = w->head;
    cria_grid_multiply(CRIA_A_B, directions, w->metric, w->projection);
    for (size_t first = 0; first < head->states.n_rows; first += CHUNK_ROWS) {
        cria_grid states = read_states(w, first, 1);
        cria_grid_multiply(CRIA_A_BT, states, w->projection, cria_grid_rows(head->states, first, states.n_rows));
    }
    for (size_t first = 0; first < head->weights.n_rows; first += CHUNK_ROWS) {
        cria_grid rows = read_rows(w, first, head->weights.n_rows);
        cria_grid_multiply(CRIA_A_BT, rows, directions, cria_grid_rows(head->weights, first, rows.n_rows));
        cria_grid_multiply(CRIA_A_BT, w->mean_state, rows, cria_grid_columns(head->biases, first, rows.n_rows));
    }

    double variance = 0;
    for (size_t row = 0; row < head->states.n_rows; row++)
        variance += cria_dot(cria_grid_row(head->states, row), cria_grid_row(head->states, row), head->states.width);
    float spread = sqrtf((float)(variance / (double)(head->states.n_rows * head->states.width)) + 1e-20F);
    float logit_scale = find_logit_scale(w);
    cria_grid_scale(head->states, 1 / spread);
    cria_grid_scale(head->weights, spread * logit_scale);
    cria_grid_scale(head->biases, logit_scale);
}

static cria_status cut_down(workshop *w, cria_arena *scratch, cria_error *err) {
    size_t d_model = w->data->d_model, width = w->head->weights.width;
    cria_grid masses;
    cria_grid_order orders[] = {
        {&masses, 1, w->data->n_vocab},   {&w->chunk, CHUNK_ROWS, d_model},   {&w->mean_row, 1, d_model},
        {&w->mean_state, 1, d_model},     {&w->metric, d_model, d_model},     {&w->metric_copy, d_model, d_model},
        {&w->projection, width, d_model}, {&w->covariance, d_model, d_model},
    };
    if (!cria_grids_alloc(scratch, orders, CRIA_COUNT(orders))) return cria_no_memory(err);
    choose_tokens(w->data, masses.data, w->head);
    measure_rows(w);
    measure_states(w);
    cria_grid_copy(w->metric, w->metric_copy);
    CRIA_TRY(cria_grid_diagonalise(w->covariance, w->metric_copy, err));
    project(w, cria_grid_rows(w->covariance, d_model - width, width));
    return cria_tensor_check(w->full, err);
}

cria_status cria_small_head_init(cria_small_head *head, const cria_dataset *data, const cria_tensor *full,
                                 cria_arena *arena, cria_error *err) {
    size_t n_tokens = cria_min(MOST_TOKENS, data->n_vocab), width = cria_min(MOST_WIDTH, data->d_model);
    head->tokens = cria_arena_alloc(arena, data->n_vocab, sizeof *head->tokens);
    head->places = cria_arena_alloc(arena, data->n_vocab, sizeof *head->places);
    head->masses = cria_arena_alloc(arena, data->n_vocab, sizeof *head->masses);
    cria_grid_order orders[] = {
        {&head->weights, n_tokens, width}, {&head->biases, 1, n_tokens}, {&head->states, data->n_rows, width}};
    if (!head->tokens || !head->places || !head->masses || !cria_grids_alloc(arena, orders, CRIA_COUNT(orders)))
        return cria_no_memory(err);
    cria_arena scratch = {0};
    cria_status status = cut_down(&(workshop){.data = data, .full = full, .head = head}, &scratch, err);
    cria_arena_deinit(&scratch);
    return status;
}
