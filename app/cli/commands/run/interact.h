/* interact.h: the chat on a terminal, and its commands. */
#pragma once

#include "cli/commands/run/conversation.h"

/* Holds a chat until the user ends it. */
cria_status cli_interact(cli_conversation *conversation, cria_error *err);
