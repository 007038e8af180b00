#include "text/chat/templates.h"

#include "base/span.h"

struct cria_chat_templates {
    cria_chat_template_info info; /* Owns its two sources. */
    cria_chat_format usual, tool_use;
};

/* The one template that can be given by name, for models that come without any. */
static const char CHATML[] = "{% for message in messages %}<|im_start|>{{ message.role }}\n"
                             "{{ message.content }}<|im_end|>\n"
                             "{% endfor %}{% if add_generation_prompt %}<|im_start|>assistant\n{% endif %}";

/* Empty if the key is absent or no string. */
static cria_str stored_source(const cria_metadata *metadata, const char *key) {
    cria_str source = CRIA_STR("");
    cria_metadata_string(metadata, key, &source, NULL);
    return source;
}

static cria_status compile(cria_str source, const cria_tokenizer *tokenizer, cria_str *copy, cria_chat_format *format,
                           cria_error *err) {
    if (cria_str_is(source, "chatml")) source = cria_str_of(CHATML);
    *copy = (cria_str){cria_strdup(source), source.len};
    if (!copy->data) return cria_no_memory(err);
    if (cria_str_find(source, cria_str_of("{")) != SIZE_MAX)
        return cria_chat_format_init(format, *copy, tokenizer, err);
    cria_error_set(&format->problem, CRIA_ERR_INVALID, "\"%.*s\" is neither Jinja nor \"chatml\"",
                   CRIA_STR_ARG(source));
    return CRIA_OK;
}

static const cria_chat_format *format_for(const cria_chat_templates *templates, bool has_tools) {
    return has_tools && templates->info.tool_use_source.len ? &templates->tool_use : &templates->usual;
}

cria_status cria_chat_templates_create(const cria_metadata *metadata, const cria_tokenizer *tokenizer,
                                       cria_str replacement, cria_chat_templates **out, cria_error *err) {
    *out = NULL;
    cria_chat_templates *templates = cria_calloc(1, sizeof *templates);
    if (!templates) return cria_no_memory(err);
    cria_chat_template_info *info = &templates->info;
    cria_str usual = replacement.len ? replacement : stored_source(metadata, "tokenizer.chat_template");
    cria_str tool_use = replacement.len ? cria_str_of("") : stored_source(metadata, "tokenizer.chat_template.tool_use");
    cria_status status = compile(usual, tokenizer, &info->source, &templates->usual, err);
    if (status == CRIA_OK) status = compile(tool_use, tokenizer, &info->tool_use_source, &templates->tool_use, err);
    if (status != CRIA_OK) {
        cria_chat_templates_destroy(templates);
        return status;
    }
    const cria_call_syntax *calls = format_for(templates, true)->calls;
    info->system_role = templates->usual.shows_first_system;
    info->tools = calls != NULL;
    info->parallel_tool_calls = (calls ? calls : &cria_fallback_call_syntax)->next_head != NULL;
    info->reasoning = templates->usual.reasoning != NULL;
    *out = templates;
    return CRIA_OK;
}

void cria_chat_templates_destroy(cria_chat_templates *templates) {
    if (!templates) return;
    cria_chat_format_deinit(&templates->usual);
    cria_chat_format_deinit(&templates->tool_use);
    cria_free(templates->info.source.data);
    cria_free(templates->info.tool_use_source.data);
    cria_free(templates);
}

const cria_chat_template_info *cria_chat_templates_describe(const cria_chat_templates *templates) {
    return &templates->info;
}

cria_status cria_chat_templates_choose(const cria_chat_templates *templates, bool has_tools,
                                       const cria_chat_format **out, cria_error *err) {
    *out = format_for(templates, has_tools);
    if ((*out)->template) return CRIA_OK;
    if (*out == &templates->usual && templates->info.source.len == 0)
        return cria_fail(err, CRIA_ERR_UNSUPPORTED,
                         "the model has no chat template; give it one with `chat_template` (chatml is built in), or "
                         "use a raw prompt");
    return cria_fail(err, CRIA_ERR_UNSUPPORTED,
                     "the chat template is broken: %.380s; give another with `chat_template`", (*out)->problem.message);
}
