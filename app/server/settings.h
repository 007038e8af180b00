/* settings.h: how the server is to behave. All that they point to is borrowed, and nothing changes once it runs. */
#pragma once

#include "base/json.h"

typedef struct {
    uint64_t cpu_bytes, gpu_bytes;
} footprint;

typedef struct {
    bool is_single;      /* There is one model, which answers to any name. */
    bool autoloads;      /* A request loads its model, unless it says otherwise. */
    uint32_t max_loaded; /* 0: any number. */
    footprint budget;    /* A model that needs more than this runs alone. */
} model_rules;

/* What a model's requests get unless they say otherwise. */
typedef struct {
    uint32_t max_tokens;
    bool reuse_prefix, continues_assistant, suffix_first;
    const char *reasoning_effort;
    enum { THINKING_BY_TEMPLATE, THINKING_AUTO, THINKING_ON, THINKING_OFF } thinking;
    cria_chat_options chat; /* Its grammar or schema holds for raw prompts too. */
    json_t *variables;      /* For the template. May be NULL. */
    json_t *modelfile;      /* Of a model from Ollama's store (hub/catalog.h), or NULL. */
    bool has_pooling;
    cria_pooling pooling;
    uint32_t norm;
    struct adapter_set *adapters; /* NULL if it has none. */
} model_settings;

typedef struct {
    const char *host;
    const char *api_prefix, *page_path; /* The same path, without and with a slash at its end. */
    const char *media_path;             /* NULL: file: URLs are refused. */
    uint32_t port, idle_s, keep_alive_s, max_waiting;
    cria_str_span keys, origins, hosts;
    bool has_page, has_slots, allows_cookies, is_verbose;
    bool shares_metrics; /* Among several keys. */
    model_rules models;

    /* Writes a line about a request that was served. Notes go to the library's log. Any thread. */
    void (*say)(const char *format, ...) CRIA_PRINTF(1);
    /* Rewrites, in place, the names that the library's messages give to options. */
    void (*name_flags)(char *message, size_t size_bytes);
} server_settings;

/* Reads llama.cpp's name for a way to return reasoning. */
cria_status parse_reasoning_format(const char *text, cria_reasoning_format *out, cria_error *err);
