/* tune.h: fits a drafter to a model's own replies. docs/contributing/tuning.md has the method.
 * Failure: the drafter's file is as it was, and the replies so far are kept for the next call. */
#pragma once

#include "cria.h"

enum { CRIA_USUAL_TUNING_REPLIES = 320, CRIA_FEWEST_TUNING_REPLIES = 16, CRIA_MOST_TUNING_REPLIES = 2000 };

typedef struct {
    const char *drafter_path;
    const char *corpus_path; /* Of the replies. It is removed once the drafter has been written. */
    uint32_t n_replies;
    uint32_t n_threads;     /* 0: one per physical core. */
    cria_progress progress; /* Its amounts have no unit. */
} cria_tune_options;

/* `share_right` is of the first guesses in the replies that were held out. */
cria_status cria_tune(const cria_model *model, cria_tune_options options, float *share_right, cria_error *err);

/* A tuned drafter serves only a model that has the same. */
uint64_t cria_model_fingerprint(const cria_model *model);
bool cria_model_has_mtp_head(const cria_model *model);
