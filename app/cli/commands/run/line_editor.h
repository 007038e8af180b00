/* line_editor.h: reads what a person types, with editing and history. It writes to stderr only. */
#pragma once

#include "base/buffer.h"

typedef struct cli_editor cli_editor;

typedef enum { CLI_TYPED, CLI_INTERRUPTED, CLI_END_OF_INPUT } cli_typing;

cria_status cli_editor_create(cli_editor **out, cria_error *err);
void cli_editor_destroy(cli_editor *editor);

/* Replaces the buffer's text. It runs over several lines if they were pasted, or end in a backslash. */
cli_typing cli_editor_read(cli_editor *editor, const char *prompt, cria_buffer *text);
/* Asks a question whose answer is yes or no. Enter alone gives `usual`. */
bool cli_editor_confirm(cli_editor *editor, const char *question, bool usual);
/* Makes `text` the newest entry that the up arrow recalls. */
void cli_editor_remember(cli_editor *editor, const char *text);
