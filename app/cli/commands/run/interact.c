#include "cli/commands/run/interact.h"

#include "base/file.h"
#include "base/span.h"
#include "cli/commands/run/attachments.h"
#include "cli/commands/run/saved_chat.h"
#include "cli/commands/run/stream.h"
#include "cli/commands/run/turns.h"
#include "cli/terminal.h"

#include <inttypes.h>
#include <wordexp.h>

typedef struct {
    cli_conversation *conversation;
    cli_editor *editor;
    const char *path; /* The file of the command in hand. */
    bool is_over;
} chat;

/* ---- Commands ---- */

static cria_status read_text(chat *c, cria_error *err) {
    CRIA_TRY(cli_attach_text(c->conversation, c->path, err));
    cli_say("The text goes with your next message.");
    return CRIA_OK;
}

static cria_status read_picture(chat *c, cria_error *err) {
    CRIA_TRY(cli_attach_picture(c->conversation, c->path, err));
    cli_say("The picture goes with your next message.");
    return CRIA_OK;
}

static cria_status regenerate(chat *c, cria_error *err) {
    return cli_retake_turn(c->conversation, c->editor, err);
}

static cria_status save(chat *c, cria_error *err) {
    if (cria_path_exists(c->path) && !cli_editor_confirm(c->editor, "That file exists. Replace it?", false))
        return cria_fail(err, CRIA_ERR_CANCELLED, "nothing was saved");
    CRIA_TRY(cli_save_chat(c->conversation, c->path, err));
    cli_say("Turns saved: %zu, in %s", cli_conversation_n_turns(c->conversation), c->path);
    return CRIA_OK;
}

static cria_status load(chat *c, cria_error *err) {
    CRIA_TRY(cli_load_chat(c->conversation, c->path, err));
    cli_say("Turns loaded: %zu.", cli_conversation_n_turns(c->conversation));
    return CRIA_OK;
}

static cria_status clear(chat *c, CRIA_UNUSED cria_error *err) {
    json_array_clear(c->conversation->messages);
    json_array_clear(c->conversation->attachments);
    cli_say("The conversation is forgotten.");
    return CRIA_OK;
}

static cria_status leave(chat *c, CRIA_UNUSED cria_error *err) {
    c->is_over = true;
    return CRIA_OK;
}

static cria_status help(chat *c, cria_error *err);

static const struct {
    const char *name;
    bool takes_file;
    cria_status (*run)(chat *c, cria_error *err);
    const char *summary;
} COMMANDS[] = {
    {"/read", true, read_text, "Send a text file with your next message."},
    {"/image", true, read_picture, "Send a picture with your next message."},
    {"/regen", false, regenerate, "Replace the last reply with another."},
    {"/save", true, save, "Write the conversation to a file."},
    {"/load", true, load, "Replace the conversation with a saved one."},
    {"/clear", false, clear, "Start anew, with the same system prompt."},
    {"/help", false, help, "Show this list."},
    {"/exit", false, leave, "Leave, as Ctrl-D does."},
};

static cria_status help(CRIA_UNUSED chat *c, CRIA_UNUSED cria_error *err) {
    for (size_t i = 0; i < CRIA_COUNT(COMMANDS); i++)
        cli_say("%-6s %-4s  %s", COMMANDS[i].name, COMMANDS[i].takes_file ? "FILE" : "", COMMANDS[i].summary);
    cli_say("Ctrl-C stops a reply. End a line with \\ to write another. After a space, a /word is sent as text.");
    return CRIA_OK;
}

/* 0 unless the line begins with a slash and a word. A path or a comment is for the model. */
static size_t command_len(const char *line) {
    size_t len = line[0] == '/' ? 1 + strcspn(line + 1, " \t\n/.*") : 0;
    return len && strchr(" \t\n", line[len]) ? len : 0;
}

static cria_status obey(chat *c, const char *line, cria_error *err) {
    cria_str name = {line, command_len(line)};
    const char *rest = line + name.len + strspn(line + name.len, " \t\n");
    size_t i = 0;
    while (i < CRIA_COUNT(COMMANDS) && !cria_str_is(name, COMMANDS[i].name)) i++;
    if (i == CRIA_COUNT(COMMANDS))
        return cria_fail(err, CRIA_ERR_INVALID, "%.*s is no command; see /help, or begin with a space to send it",
                         CRIA_STR_ARG(name));
    if (COMMANDS[i].takes_file != (*rest != '\0'))
        return cria_fail(err, CRIA_ERR_INVALID, "%s takes %s", COMMANDS[i].name, *rest ? "nothing more" : "a file");

    /* A file that is dragged onto a terminal is quoted as for a shell. */
    wordexp_t words;
    bool is_expanded = !cria_path_exists(rest) && wordexp(rest, &words, WRDE_NOCMD | WRDE_UNDEF) == 0;
    c->path = is_expanded && words.we_wordc == 1 ? words.we_wordv[0] : rest;
    cria_status status = COMMANDS[i].run(c, err);
    if (is_expanded) wordfree(&words);
    return status;
}

/* ---- The loop ---- */

static cria_status converse(chat *c, cria_buffer *typed, cria_error *err) {
    while (!c->is_over) {
        cli_typing typing = cli_editor_read(c->editor, "> ", typed);
        cria_str text = cria_buffer_view(typed);
        if (typed->failed) return cria_no_memory(err);
        if (typing == CLI_END_OF_INPUT) break;
        if (typing == CLI_INTERRUPTED) cli_say("Ctrl-D or /exit ends the chat.");
        if (typing == CLI_INTERRUPTED || text.len == 0) continue;

        cli_editor_remember(c->editor, text.data);
        cria_status status =
            command_len(text.data) ? obey(c, text.data, err) : cli_take_turn(c->conversation, c->editor, text, err);
        if (status == CRIA_ERR_IO && ferror(stdout)) return status;
        if (status != CRIA_OK) cli_note("%s", err->message); /* A failed turn need not cost the conversation. */
    }
    return CRIA_OK;
}

static void greet(cli_runtime runtime) {
    const cria_model_info *model = cria_model_describe(runtime.model);
    const cria_engine_info *engine = cria_engine_describe(runtime.engine);
    cli_say("%s (%s, %s) on %s, %" PRIu32 " threads, context of %" PRIu32 " tokens", model->name, model->quant,
            cli_format_bytes(model->size_bytes).text, engine->device, engine->n_threads, engine->n_ctx_per_sequence);
    cli_say("Ctrl-C stops a reply. End a line with \\ to write another. /help lists the commands, and Ctrl-D leaves.");
}

cria_status cli_interact(cli_conversation *conversation, cria_error *err) {
    CRIA_TRY(cli_conversation_check(conversation, err)); /* Before the user has typed. */
    chat c = {.conversation = conversation};
    CRIA_TRY(cli_editor_create(&c.editor, err));
    cli_catch_interrupts();
    greet(conversation->runtime);
    cria_buffer typed = {0};
    cria_status status = converse(&c, &typed, err);
    cria_buffer_deinit(&typed);
    cli_editor_destroy(c.editor);
    return status;
}
