/* attachments.h: files that go with a conversation's next message. */
#pragma once

#include "cli/commands/run/conversation.h"

cria_status cli_attach_text(cli_conversation *conversation, const char *path, cria_error *err);
cria_status cli_attach_picture(cli_conversation *conversation, const char *path, cria_error *err);
