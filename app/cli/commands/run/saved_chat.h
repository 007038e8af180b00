/* saved_chat.h: a conversation as a file: {"version": 1, "messages": [...]}, with the messages of OpenAI's chats. */
#pragma once

#include "cli/commands/run/conversation.h"

cria_status cli_save_chat(const cli_conversation *conversation, const char *path, cria_error *err);
/* Replaces the messages, and the system prompt if the file has one. After a failure they are as before. */
cria_status cli_load_chat(cli_conversation *conversation, const char *path, cria_error *err);
