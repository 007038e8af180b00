#include "cli/commands/run/turns.h"

#include "cli/terminal.h"

#include <stdio.h>

/* Frees half of the context where it can, since each drop makes the model read the rest again. */
static cria_status offer_to_drop(cli_conversation *conversation, cli_editor *editor, json_t *next, bool *dropped,
                                 cria_error *err) {
    size_t n_turns = cli_conversation_n_turns(conversation), n_dropped = n_turns, n_tokens = SIZE_MAX;
    for (size_t too_few = 0; too_few + 1 < n_dropped;) { /* By halves, since each try formats the whole chat. */
        size_t middle = (too_few + n_dropped) / 2;
        CRIA_TRY(cli_conversation_measure(conversation, middle, next, &n_tokens, err));
        *(n_tokens > cli_conversation_context(conversation) / 2 ? &too_few : &n_dropped) = middle;
    }
    if (n_turns > 0) CRIA_TRY(cli_conversation_measure(conversation, n_dropped, next, &n_tokens, err));
    char question[96];
    snprintf(question, sizeof question, "Drop the oldest turns (%zu of %zu) to make room?", n_dropped, n_turns);
    *dropped = n_tokens < cli_conversation_context(conversation) && cli_editor_confirm(editor, question, true);
    if (*dropped) cli_conversation_drop_oldest(conversation, n_dropped);
    return CRIA_OK;
}

static cria_status offer_room_to_go_on(cli_conversation *conversation, cli_editor *editor, cria_error *err) {
    json_t *next = cli_conversation_compose(conversation, cria_str_of("Go on."));
    bool dropped;
    cria_status status = offer_to_drop(conversation, editor, next, &dropped, err);
    json_decref(next);
    return status;
}

cria_status cli_take_turn(cli_conversation *conversation, cli_editor *editor, cria_str text, cria_error *err) {
    json_t *message = cli_conversation_compose(conversation, text);
    cria_finish finish = CRIA_FINISH_NONE;
    cria_status status = cli_conversation_answer(conversation, message, &finish, err);
    if (status == CRIA_ERR_CONTEXT_FULL) {
        bool dropped = false;
        cli_note("the context is full: %s", err->message);
        status = offer_to_drop(conversation, editor, message, &dropped, err);
        if (dropped) status = cli_conversation_answer(conversation, message, &finish, err);
        if (!dropped) cli_note("the message was not sent; the up arrow recalls it");
    }
    json_decref(message);
    if (status != CRIA_OK || finish == CRIA_FINISH_NONE) return status;
    json_array_clear(conversation->attachments);
    return finish == CRIA_FINISH_CONTEXT ? offer_room_to_go_on(conversation, editor, err) : CRIA_OK;
}

cria_status cli_retake_turn(cli_conversation *conversation, cli_editor *editor, cria_error *err) {
    if (cli_conversation_n_turns(conversation) == 0) return cria_fail(err, CRIA_ERR_INVALID, "there is no reply yet");
    cria_finish finish;
    CRIA_TRY(cli_conversation_answer_again(conversation, &finish, err));
    return finish == CRIA_FINISH_CONTEXT ? offer_room_to_go_on(conversation, editor, err) : CRIA_OK;
}
