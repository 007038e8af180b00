/* dataset.h: the corpus as the network reads it: a row for each generated token. Row r has a token and the features
 * that it was drawn from, and the guess made from those is about row r + 1.
 * Ownership: all is in the arena, or borrowed from the corpus. */
#pragma once

#include "format/tensor.h"
#include "tune/algebra.h"
#include "tune/corpus.h"

/* How many guesses in a row are trained. Later ones behave like the last. */
enum { CRIA_TRAINED_GUESSES = 3 };

typedef struct {
    const cria_example *example;
    uint32_t place; /* Among its generated tokens. */
} cria_data_row;

/* Rows that have CRIA_TRAINED_GUESSES more after them in their reply. */
typedef struct {
    uint32_t *rows;
    size_t len;
} cria_starts;

/* x * scales + shifts has mean 0 and variance 1 in each column, where x has been through an RMS norm. */
typedef struct {
    cria_grid scales, shifts; /* Of one row. */
} cria_scaler;

typedef struct {
    size_t d_model, n_vocab, n_rows;
    cria_data_row *rows;
    cria_starts training, held_out; /* Neither is empty. */
    cria_scaler feature_scaler, token_scaler;
    cria_grid embeddings;     /* Scaled, of the tokens that occur. */
    uint32_t *embedding_rows; /* By token. */
} cria_dataset;

/* From the replies numbered below n_replies. `embedding` is the model's table. */
cria_status cria_dataset_init(cria_dataset *data, const cria_corpus *corpus, uint32_t n_replies,
                              const cria_tensor *embedding, cria_arena *arena, cria_error *err);

/* Scaled. */
void cria_dataset_read_features(const cria_dataset *data, size_t row, float *out);
/* What the model's head read to draw the row's token. */
void cria_dataset_read_last_state(const cria_dataset *data, size_t row, float *out);

/* The prompt and the reply, up to and with the row's token. */
static inline cria_token_span cria_dataset_text(const cria_dataset *data, size_t row) {
    cria_data_row it = data->rows[row];
    return (cria_token_span){it.example->tokens, it.example->n_prompt + it.place + 1};
}

static inline cria_token cria_dataset_token(const cria_dataset *data, size_t row) {
    cria_token_span text = cria_dataset_text(data, row);
    return text.data[text.len - 1];
}

/* What the model thought likeliest where it drew the row's token. */
static inline const cria_logprob *cria_dataset_likeliest(const cria_dataset *data, size_t row) {
    return data->rows[row].example->likeliest + (size_t)data->rows[row].place * CRIA_N_LIKELIEST;
}
