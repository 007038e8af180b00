/* turns.h: one turn of a chat on a terminal. If the context is full, the user is offered to drop older ones. */
#pragma once

#include "cli/commands/run/conversation.h"
#include "cli/commands/run/line_editor.h"

cria_status cli_take_turn(cli_conversation *conversation, cli_editor *editor, cria_str text, cria_error *err);
/* Replaces the last reply. */
cria_status cli_retake_turn(cli_conversation *conversation, cli_editor *editor, cria_error *err);
