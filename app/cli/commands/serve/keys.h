/* keys.h: reading API keys. A mistake in giving them must never leave a server open, or make a key of other text. */
#pragma once

#include "base/arena.h"
#include "cli/flags/flags.h"

/* Adds the key on each line. They live in the arena. */
cria_status cli_read_key_file(const char *path, cria_arena *arena, cli_texts *keys, cria_error *err);
/* For a server that got no key: fails if the environment shows that it was meant to have one. */
cria_status cli_check_no_key_was_meant(cria_error *err);
