/* trial.h: rendering made-up conversations, to see what a template does with them. */
#pragma once

#include "text/chat/format.h"

/* The user's only message in the trials that cria_trial_turn renders. */
#define CRIA_TRIAL_QUESTION "trial-question"

/* Zeroed but for `format`, it is ready. Failures are kept, so a caller checks once at the end. */
typedef struct {
    const cria_chat_format *format;
    cria_rendering latest;
    cria_error error; /* The latest. */
    cria_arena texts;
    bool out_of_memory, past_limit;
} cria_trials;

void cria_trials_deinit(cria_trials *trials);
/* Whether the template renders these variables, which are JSON, with the sought text in the result. */
bool cria_trial_shows(cria_trials *trials, const char *variables, const char *sought);
/* What the template writes after the question, which lasts until deinit. Empty if it fails, or writes what no syntax
 * can be read from. */
cria_str cria_trial_turn(cria_trials *trials, const char *variables);
