#include "text/chat/chat.h"

#include "base/options.h"

static const cria_chat_options DEFAULTS = {.parallel_tool_calls = true, .reasoning_budget = CRIA_UNLIMITED};

void cria_chat_options_init(cria_chat_options *options, size_t size) {
    cria_options_export(options, size, &DEFAULTS, sizeof DEFAULTS);
}

static cria_status check_options(const cria_chat_options *options, cria_error *err) {
    if ((unsigned)options->ending > CRIA_CHAT_CLOSED || (unsigned)options->tool_choice > CRIA_TOOL_CHOICE_REQUIRED ||
        (unsigned)options->reasoning_format > CRIA_REASONING_INLINE)
        return cria_fail(err, CRIA_ERR_INVALID, "ending, tool_choice or reasoning_format is none of its constants");
    if (options->response_schema.len && options->response_gbnf.len)
        return cria_fail(err, CRIA_ERR_INVALID, "a reply can follow a JSON Schema or a grammar, but not both");
    return CRIA_OK;
}

static bool mark_each(cria_chat *chat, const char **const *patterns, size_t n_patterns) {
    for (size_t i = 0; i < n_patterns; i++) {
        if (!*patterns[i]) continue;
        *patterns[i] = cria_pattern_mark(&chat->arena, chat->format->tokenizer, *patterns[i]);
        if (!*patterns[i]) return false;
    }
    return true;
}

/* Replaces a plain tag with its pattern. */
static bool escape(cria_chat *chat, const char **tag) {
    cria_buffer pattern = {0};
    cria_pattern_append_text(&pattern, cria_str_of(*tag));
    *tag = pattern.failed ? NULL : cria_arena_strdup(&chat->arena, cria_buffer_view(&pattern));
    cria_buffer_deinit(&pattern);
    return *tag != NULL;
}

static cria_status choose_syntaxes(cria_chat *chat, cria_error *err) {
    cria_reasoning_syntax *reasoning = &chat->reasoning;
    if (chat->format->reasoning) {
        *reasoning = *chat->format->reasoning;
        if (!escape(chat, &reasoning->open) || !escape(chat, &reasoning->close)) return cria_no_memory(err);
    }
    chat->content = chat->format->content;
    const char **of_text[] = {&reasoning->open,  &reasoning->close,   &reasoning->resume,   &reasoning->answer,
                              &reasoning->aside, &chat->content.open, &chat->content.close, &chat->content.ending};
    if (!mark_each(chat, of_text, CRIA_COUNT(of_text))) return cria_no_memory(err);
    if (!chat->tools.declared) return CRIA_OK;

    cria_call_syntax *calls = &chat->calls;
    *calls = chat->format->calls ? *chat->format->calls : cria_fallback_call_syntax;
    if (!chat->format->calls) return CRIA_OK; /* The prompt shows that syntax as ordinary text. */
    cria_argument_syntax *tags = &calls->arguments;
    const char **of_calls[] = {&calls->head,        &calls->tail,        &calls->next_head,  &calls->end,
                               &calls->triggers[0], &calls->triggers[1], &tags->quote,       &tags->key_open,
                               &tags->separator,    &tags->value_open,   &tags->value_close, &tags->string_open,
                               &tags->string_close, &tags->stop};
    return mark_each(chat, of_calls, CRIA_COUNT(of_calls)) ? CRIA_OK : cria_no_memory(err);
}

static cria_status encode(const cria_chat *chat, cria_str text, const char *is_quoted, cria_token_array *out,
                          cria_error *err) {
    /* No BOS is added: as in `transformers`, a prompt has one if its template writes one. */
    cria_encode_input input = {.text = text, .flags = CRIA_PARSE_SPECIAL, .is_quoted = (const uint8_t *)is_quoted};
    return cria_tokenizer_encode(chat->format->tokenizer, input, out, err);
}

static cria_status tokenize(cria_chat *chat, cria_error *err) {
    CRIA_TRY(encode(chat, cria_chat_text(chat), chat->prompt.is_quoted.data, &chat->tokens, err));
    const cria_reasoning_syntax *syntax = chat->format->reasoning;
    if (!syntax) return CRIA_OK;
    CRIA_TRY(encode(chat, cria_str_of(syntax->open), NULL, &chat->reasoning_open, err));
    return encode(chat, cria_str_of(syntax->close), NULL, &chat->reasoning_close, err);
}

static cria_status fill(cria_chat *chat, const cria_chat_templates *templates, cria_vocabulary *vocabulary,
                        const cria_chat_options *options, cria_error *err) {
    CRIA_TRY(check_options(options, err));
    CRIA_TRY(cria_tools_init(&chat->tools, options, err));
    CRIA_TRY(cria_chat_templates_choose(templates, chat->tools.declared != NULL, &chat->format, err));
    chat->tool_choice = chat->tools.declared ? options->tool_choice : CRIA_TOOL_CHOICE_NONE;
    chat->inlines_reasoning = options->reasoning_format == CRIA_REASONING_INLINE;
    chat->reasoning_budget = chat->format->reasoning ? options->reasoning_budget : CRIA_UNLIMITED;
    CRIA_TRY(cria_chat_write_prompt(chat, options, err));
    CRIA_TRY(tokenize(chat, err));
    CRIA_TRY(choose_syntaxes(chat, err));
    return cria_chat_constrain(chat, vocabulary, options, err);
}

cria_status cria_chat_build(const cria_model *model, const cria_chat_templates *templates, cria_vocabulary *vocabulary,
                            const cria_chat_options *options, cria_chat **out, cria_error *err) {
    *out = NULL;
    cria_chat_options settings = DEFAULTS;
    CRIA_TRY(cria_options_import(&settings, sizeof settings, options, "cria_chat_options", err));
    cria_chat *chat = cria_calloc(1, sizeof *chat);
    if (!chat) return cria_no_memory(err);
    cria_chat_images_init(&chat->images, model, settings.media_path);
    cria_status status = fill(chat, templates, vocabulary, &settings, err);
    if (status == CRIA_OK)
        *out = chat;
    else
        cria_chat_destroy(chat);
    return status;
}

void cria_chat_destroy(cria_chat *chat) {
    if (!chat) return;
    cria_grammar_destroy(chat->grammar);
    cria_free(chat->reasoning_close.data);
    cria_free(chat->reasoning_open.data);
    cria_arena_deinit(&chat->arena);
    cria_free(chat->tokens.data);
    cria_rendering_deinit(&chat->prompt);
    cria_chat_images_deinit(&chat->images);
    cria_tools_deinit(&chat->tools);
    cria_free(chat);
}

cria_str cria_chat_text(const cria_chat *chat) {
    return cria_buffer_view(&chat->prompt.text);
}

cria_token_span cria_chat_tokens(const cria_chat *chat) {
    return (cria_token_span){chat->tokens.data, chat->tokens.len};
}

void cria_chat_fill_request(const cria_chat *chat, cria_request_options *request) {
    cria_token_span close = {chat->reasoning_close.data, chat->reasoning_close.len};
    request->prompt = cria_chat_tokens(chat);
    request->images = (cria_image_span){chat->images.in_prompt.data, chat->images.in_prompt.len};
    request->grammar = chat->grammar;
    request->show_control = true;
    request->reasoning = (cria_reasoning_budget){
        .max_tokens = chat->stage <= CRIA_IN_REASONING ? chat->reasoning_budget : CRIA_UNLIMITED,
        .start = {chat->reasoning_open.data, chat->reasoning_open.len},
        .end = close,
        .forced = close,
        .open = chat->stage == CRIA_IN_REASONING,
    };
}
