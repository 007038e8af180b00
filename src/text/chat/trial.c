#include "text/chat/trial.h"

#include "base/utf8.h"
#include "text/chat/excerpt.h"

enum { MAX_TURN_BYTES = 1 << 14 };

void cria_trials_deinit(cria_trials *trials) {
    cria_rendering_deinit(&trials->latest);
    cria_arena_deinit(&trials->texts);
}

bool cria_trial_shows(cria_trials *trials, const char *variables, const char *sought) {
    cria_rendering_deinit(&trials->latest);
    if (trials->past_limit || trials->out_of_memory) return false; /* Reaching a limit takes a second. */
    json_t *parsed = NULL;
    cria_status status = cria_json_parse(cria_str_of(variables), &parsed, NULL);
    if (status == CRIA_OK) status = cria_chat_format_render(trials->format, parsed, &trials->latest, &trials->error);
    json_decref(parsed);
    trials->out_of_memory = status == CRIA_ERR_NO_MEMORY;
    trials->past_limit = status == CRIA_ERR_LIMIT;
    return status == CRIA_OK && cria_excerpt_has(cria_buffer_view(&trials->latest.text), sought);
}

cria_str cria_trial_turn(cria_trials *trials, const char *variables) {
    if (!cria_trial_shows(trials, variables, CRIA_TRIAL_QUESTION)) return cria_str_of("");
    cria_str turn = cria_excerpt_after_last(cria_buffer_view(&trials->latest.text), CRIA_TRIAL_QUESTION);
    if (turn.len > MAX_TURN_BYTES || memchr(turn.data, 0, turn.len) || cria_utf8_valid_len(turn) != turn.len)
        return cria_str_of("");
    const char *copy = cria_arena_strdup(&trials->texts, turn);
    trials->out_of_memory |= !copy;
    return cria_str_of(copy);
}
