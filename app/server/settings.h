/* settings.h: how the server is to behave. All that they point to is borrowed, and nothing changes once it runs. */
#pragma once

#include "base/json.h"

typedef struct {
    const char *host;
    const char *api_prefix, *page_path; /* The same path, without and with a slash at its end. */
    uint32_t port, idle_s, keep_alive_s, max_waiting;
    cria_str_span keys, origins, hosts;
    cria_str_span aliases, tags; /* For listing the model. Any alias finds it. */
    const char *model_file;      /* Without its folders. NULL if the model came from the hub. */
    bool has_page, has_slots, allows_cookies;
    bool shares_metrics; /* Among several keys. */

    /* What a request gets unless it says otherwise. */
    uint32_t max_tokens;
    bool reuse_prefix, continues_assistant, suffix_first, is_verbose;
    const char *reasoning_effort;
    enum { THINKING_BY_TEMPLATE, THINKING_AUTO, THINKING_ON, THINKING_OFF } thinking;
    cria_chat_options chat; /* Its grammar or schema holds for raw prompts too. */
    json_t *variables;      /* For the template. May be NULL. */
    bool has_pooling;
    cria_pooling pooling;
    uint32_t norm;

    /* Writes a line about a request that was served. Notes go to the library's log. Any thread. */
    void (*say)(const char *format, ...) CRIA_PRINTF(1);
    /* Rewrites, in place, the names that the library's messages give to options. */
    void (*name_flags)(char *message, size_t size_bytes);
} server_settings;

/* Reads llama.cpp's name for a way to return reasoning. */
cria_status parse_reasoning_format(const char *text, cria_reasoning_format *out, cria_error *err);
