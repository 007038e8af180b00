/* The chat on a terminal. */
#include "cli/commands/run/conversation.h"
#include "cli/commands/run/line_editor.h"
#include "cli/commands/run/stream.h"
#include "cli/terminal.h"

#include <inttypes.h>

static size_t context_of(const cli_conversation *conversation) {
    return cria_engine_describe(conversation->runtime.engine)->n_ctx_per_sequence;
}

static bool agrees(cli_editor *editor, const char *question) {
    cria_buffer answer = {0};
    bool typed = cli_editor_read(editor, question, &answer) == CLI_TYPED;
    bool yes = typed && (answer.len == 0 || answer.data[0] == 'y' || answer.data[0] == 'Y');
    cria_buffer_deinit(&answer);
    return yes;
}

/* Frees half of the context where it can, since each drop makes the model read the rest again. */
static cria_status offer_to_drop(cli_conversation *conversation, cli_editor *editor, cria_str next, bool *dropped,
                                 cria_error *err) {
    size_t n_turns = cli_conversation_n_turns(conversation), n_dropped = n_turns, n_tokens = SIZE_MAX;
    for (size_t too_few = 0; too_few + 1 < n_dropped;) { /* By halves, since each try formats the whole chat. */
        size_t middle = (too_few + n_dropped) / 2;
        CRIA_TRY(cli_conversation_measure(conversation, middle, next, &n_tokens, err));
        *(n_tokens > context_of(conversation) / 2 ? &too_few : &n_dropped) = middle;
    }
    if (n_turns > 0) CRIA_TRY(cli_conversation_measure(conversation, n_dropped, next, &n_tokens, err));
    char question[96];
    snprintf(question, sizeof question, "Drop the oldest turns (%zu of %zu) to make room? [Y/n] ", n_dropped, n_turns);
    *dropped = n_tokens < context_of(conversation) && agrees(editor, question);
    if (*dropped) cli_conversation_drop_oldest(conversation, n_dropped);
    return CRIA_OK;
}

static cria_status take_turn(cli_conversation *conversation, cli_editor *editor, cria_str text, cria_error *err) {
    cria_finish finish;
    bool dropped;
    cria_status status = cli_conversation_ask(conversation, text, &finish, err);
    if (status == CRIA_ERR_CONTEXT_FULL) {
        cli_note("the context is full: %s", err->message);
        CRIA_TRY(offer_to_drop(conversation, editor, text, &dropped, err));
        if (!dropped) {
            cli_note("the message was not sent; the up arrow recalls it");
            return CRIA_OK;
        }
        status = cli_conversation_ask(conversation, text, &finish, err);
    }
    if (status != CRIA_OK || finish != CRIA_FINISH_CONTEXT) return status;
    return offer_to_drop(conversation, editor, cria_str_of("Go on."), &dropped, err);
}

static cria_status converse(cli_conversation *conversation, cli_editor *editor, cria_buffer *typed, cria_error *err) {
    for (;;) {
        cli_typing typing = cli_editor_read(editor, "> ", typed);
        cria_str text = cria_buffer_view(typed);
        if (typed->failed) return cria_no_memory(err);
        if (typing == CLI_END_OF_INPUT || (typing == CLI_TYPED && cria_str_is(text, "/exit"))) return CRIA_OK;
        if (typing == CLI_INTERRUPTED) cli_say("Ctrl-D or /exit ends the chat.");
        if (typing == CLI_INTERRUPTED || text.len == 0) continue;

        cli_editor_remember(editor, text.data);
        if (cria_str_is(text, "/clear")) {
            cli_conversation_drop_oldest(conversation, cli_conversation_n_turns(conversation));
            cli_say("The conversation is forgotten.");
            continue;
        }
        cria_status status = take_turn(conversation, editor, text, err);
        if (status == CRIA_ERR_IO) return status;
        if (status != CRIA_OK) cli_note("%s", err->message); /* A failed turn need not cost the conversation. */
    }
}

static void greet(cli_runtime runtime) {
    const cria_model_info *model = cria_model_describe(runtime.model);
    const cria_engine_info *engine = cria_engine_describe(runtime.engine);
    cli_say("%s (%s, %s) on %s, %" PRIu32 " threads, context of %" PRIu32 " tokens", model->name, model->quant,
            cli_format_bytes(model->size_bytes).text, engine->device, engine->n_threads, engine->n_ctx_per_sequence);
    cli_say("Ctrl-C stops a reply. End a line with \\ to write another. /clear starts anew, and Ctrl-D leaves.");
}

cria_status cli_interact(cli_conversation *conversation, cria_error *err) {
    size_t n_tokens; /* A template or a grammar that cannot work should fail before the user has typed. */
    CRIA_TRY(cli_conversation_measure(conversation, 0, cria_str_of("Hello."), &n_tokens, err));
    cli_editor *editor;
    CRIA_TRY(cli_editor_create(&editor, err));
    cli_catch_interrupts();
    greet(conversation->runtime);
    cria_buffer typed = {0};
    cria_status status = converse(conversation, editor, &typed, err);
    cria_buffer_deinit(&typed);
    cli_editor_destroy(editor);
    return status;
}
