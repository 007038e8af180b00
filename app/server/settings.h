/* settings.h: what the flags of `cria serve` say. They never change once the server runs. */
#pragma once

#include "base/arena.h"
#include "base/json.h"
#include "cli/flags/chat_flags.h"
#include "cli/flags/vectors.h"

typedef struct {
    const char *host, *alias;
    const char *api_prefix, *page_path; /* The same path, without and with a slash at its end. */
    uint32_t port, idle_s, keep_alive_s, max_waiting;
    cli_texts keys, origins, hosts;
    bool has_page, has_slots;

    uint32_t max_tokens;
    bool reuse_prefix, continues_assistant, suffix_first;
    cria_reasoning_format reasoning_format;
    const char *reasoning_effort;
    enum { THINKING_AUTO, THINKING_ON, THINKING_OFF } thinking;
    cli_chat_settings chat;
    json_t *variables; /* Of --chat-template-kwargs. NULL without it. */
    cli_vector_settings vectors;
    cria_arena arena;
} server_settings;

extern const cli_group server_network_group, server_reply_group, server_foreign_group;

cli_parser server_parse_reasoning_format; /* cria_reasoning_format */

/* Deinit after a failure too. */
cria_status server_settings_init(server_settings *settings, const cli_line *line, cria_error *err);
void server_settings_deinit(server_settings *settings);
