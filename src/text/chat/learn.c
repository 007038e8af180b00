#include "text/chat/learn.h"

cria_lesson cria_learn(cria_trials *trials, cria_arena *arena) {
    cria_lesson lesson = {.trials = trials, .tokenizer = trials->format->tokenizer, .arena = arena};
    lesson.prompt = cria_excerpt_trim_end(cria_trial_turn(trials, CRIA_TRIAL("", "true")));
    lesson.lists_tools = cria_excerpt_has(cria_buffer_view(&trials->latest.text), CRIA_TRIAL_DESCRIPTION);
    lesson.answer = cria_trial_turn(trials, CRIA_TRIAL_TURN("\"content\": \"" CRIA_TRIAL_CONTENT "\""));
    cria_learn_reasoning(&lesson);
    cria_learn_calls(&lesson);
    return lesson;
}
