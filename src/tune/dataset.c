#include "tune/dataset.h"

#include "base/span.h"
#include "model/drafters/tuned.h"
#include "tune/prompts.h"

#include <math.h>

/* Keeps a column that hardly varies from being blown up. Before scaling, the mean square of a row is 1. */
static const float LEAST_VARIANCE = 1e-3F;

static cria_status list_rows(cria_dataset *data, const cria_corpus *corpus, uint32_t n_replies, cria_arena *arena,
                             cria_error *err) {
    const cria_example *first = corpus->examples.data, *end = first;
    size_t n_rows = 0;
    for (; end < first + corpus->examples.len && end->index < n_replies; end++) n_rows += end->n_generated;
    data->rows = cria_arena_alloc(arena, n_rows, sizeof *data->rows);
    data->training.rows = cria_arena_alloc(arena, n_rows, sizeof(uint32_t));
    data->held_out.rows = cria_arena_alloc(arena, n_rows, sizeof(uint32_t));
    if (!data->rows || !data->training.rows || !data->held_out.rows) return cria_no_memory(err);
    for (const cria_example *example = first; example < end; example++) {
        cria_starts *starts = cria_tuning_prompt_is_held_out(example->index) ? &data->held_out : &data->training;
        for (uint32_t place = 0; place < example->n_generated; place++) {
            if (place + CRIA_TRAINED_GUESSES < example->n_generated) starts->rows[starts->len++] = data->n_rows;
            data->rows[data->n_rows++] = (cria_data_row){example, place};
        }
    }
    if (data->training.len > 0 && data->held_out.len > 0) return CRIA_OK;
    return cria_fail(err, CRIA_ERR_UNSUPPORTED, "the model's replies are too short to learn from: %zu tokens in %u",
                     n_rows, n_replies);
}

/* ---- Scaling ---- */

static void read_tap(const cria_dataset *data, size_t row, size_t tap, float *out) {
    cria_data_row it = data->rows[row];
    const uint16_t *stored = it.example->features + ((size_t)it.place * CRIA_N_TUNED_TAPS + tap) * data->d_model;
    cria_type_decode(CRIA_FEATURES_TYPE, stored, data->d_model, out);
}

static void read_normalised_features(const cria_dataset *data, size_t row, float *out) {
    for (size_t tap = 0; tap < CRIA_N_TUNED_TAPS; tap++, out += data->d_model) {
        read_tap(data, row, tap, out);
        cria_rms_normalise(out, data->d_model, CRIA_TUNED_EPSILON);
    }
}

/* Until it is settled, a scaler holds the sums of the values and of their squares. */
static void count_in(cria_scaler scaler, const float *x) {
    for (size_t i = 0; i < scaler.scales.width; i++) {
        scaler.shifts.data[i] += x[i];
        scaler.scales.data[i] += x[i] * x[i];
    }
}

static void settle(cria_scaler scaler, size_t n_rows) {
    for (size_t i = 0; i < scaler.scales.width; i++) {
        float mean = scaler.shifts.data[i] / (float)n_rows, mean_square = scaler.scales.data[i] / (float)n_rows;
        scaler.scales.data[i] = 1 / sqrtf(fmaxf(mean_square - mean * mean, 0) + LEAST_VARIANCE);
        scaler.shifts.data[i] = -mean * scaler.scales.data[i];
    }
}

static void scale(cria_scaler scaler, float *x) {
    for (size_t i = 0; i < scaler.scales.width; i++) x[i] = x[i] * scaler.scales.data[i] + scaler.shifts.data[i];
}

static bool init_scaler(cria_scaler *scaler, size_t width, cria_arena *arena) {
    *scaler = (cria_scaler){cria_grid_alloc(arena, 1, width), cria_grid_alloc(arena, 1, width)};
    return scaler->scales.data && scaler->shifts.data;
}

static bool scale_features(cria_dataset *data, cria_arena *arena) {
    cria_grid x = cria_grid_alloc(arena, 1, CRIA_N_TUNED_TAPS * data->d_model);
    if (!x.data || !init_scaler(&data->feature_scaler, x.width, arena)) return false;
    for (size_t row = 0; row < data->n_rows; row++) {
        read_normalised_features(data, row, x.data);
        count_in(data->feature_scaler, x.data);
    }
    settle(data->feature_scaler, data->n_rows);
    return true;
}

static bool embed_tokens(cria_dataset *data, const cria_tensor *embedding, cria_arena *arena) {
    uint32_t *rows = data->embedding_rows = cria_arena_alloc(arena, data->n_vocab, sizeof *rows);
    if (!rows || !init_scaler(&data->token_scaler, data->d_model, arena)) return false;
    uint32_t n_rows = 1; /* Row 0 stands for the tokens that do not occur. */
    for (size_t row = 0; row < data->n_rows; row++)
        if (!rows[cria_dataset_token(data, row)]) rows[cria_dataset_token(data, row)] = n_rows++;
    cria_grid table = data->embeddings = cria_grid_alloc(arena, n_rows, data->d_model);
    if (!table.data) return false;
    for (size_t token = 0; token < data->n_vocab; token++) {
        if (!rows[token]) continue;
        cria_tensor_decode(embedding, token, 0, table.width, cria_grid_row(table, rows[token]));
        cria_rms_normalise(cria_grid_row(table, rows[token]), table.width, CRIA_TUNED_EPSILON);
    }
    for (size_t row = 0; row < data->n_rows; row++)
        count_in(data->token_scaler, cria_grid_row(table, rows[cria_dataset_token(data, row)]));
    settle(data->token_scaler, data->n_rows);
    for (size_t row = 0; row < table.n_rows; row++) scale(data->token_scaler, cria_grid_row(table, row));
    return true;
}

cria_status cria_dataset_init(cria_dataset *data, const cria_corpus *corpus, uint32_t n_replies,
                              const cria_tensor *embedding, cria_arena *arena, cria_error *err) {
    *data = (cria_dataset){.d_model = embedding->shape[0], .n_vocab = corpus->origin.n_vocab};
    CRIA_TRY(list_rows(data, corpus, n_replies, arena, err));
    if (!scale_features(data, arena) || !embed_tokens(data, embedding, arena)) return cria_no_memory(err);
    return cria_tensor_check(embedding, err);
}

void cria_dataset_read_features(const cria_dataset *data, size_t row, float *out) {
    read_normalised_features(data, row, out);
    scale(data->feature_scaler, out);
}

void cria_dataset_read_last_state(const cria_dataset *data, size_t row, float *out) {
    read_tap(data, row, CRIA_N_TUNED_TAPS - 1, out);
}
