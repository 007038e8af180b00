#include "server/prompts.h"

#include <stdio.h>

void prompt_list_deinit(prompt_list *prompts) {
    for (size_t i = 0; i < prompts->len; i++) cria_free(prompts->data[i].data);
    for (size_t i = 0; i < prompts->images.len; i++) image_list_deinit(&prompts->images.data[i]);
    cria_free(prompts->data);
    cria_free(prompts->images.data);
    *prompts = (prompt_list){0};
}

cria_token_array *prompt_list_add(exchange *x, prompt_list *prompts) {
    if (cria_array_push(&prompts->images, (image_list){0}) && cria_array_push(prompts, (cria_token_array){0}))
        return &prompts->data[prompts->len - 1];
    (void)cria_no_memory(&x->error);
    return NULL;
}

cria_image_span prompt_list_images(const prompt_list *prompts, size_t index) {
    return (cria_image_span){prompts->images.data[index].data, prompts->images.data[index].len};
}

cria_status append_tokens(exchange *x, cria_token_span tokens, cria_token_array *out) {
    if (!cria_array_reserve(out, tokens.len)) return cria_no_memory(&x->error);
    for (size_t i = 0; i < tokens.len; i++) out->data[out->len++] = tokens.data[i];
    return CRIA_OK;
}

cria_status append_text(exchange *x, cria_str text, unsigned flags, cria_token_array *out) {
    cria_token_span tokens;
    CRIA_TRY(cria_tokenize(x->served->model, text, flags, &tokens, &x->error));
    cria_status status = append_tokens(x, tokens, out);
    cria_free(tokens.data);
    return status;
}

cria_status append_prompt(exchange *x, const char *key, const json_t *prompt, unsigned flags, cria_token_array *out) {
    if (json_is_string(prompt)) return append_text(x, cria_json_str(prompt), flags, out);
    if (!json_is_array(prompt)) field_fail(x->in, key, "must be a string or an array of token ids");
    uint32_t n_vocab = exchange_model_info(x)->n_vocab;
    for (size_t i = 0; i < json_array_size(prompt) && x->error.status == CRIA_OK; i++, flags &= ~CRIA_ADD_SPECIAL) {
        const json_t *item = json_array_get(prompt, i);
        json_int_t id = json_is_integer(item) ? json_integer_value(item) : -1;
        if (json_is_string(item))
            append_text(x, cria_json_str(item), flags, out);
        else if (id >= 0 && id < n_vocab)
            append_tokens(x, (cria_token_span){&(cria_token){id}, 1}, out);
        else
            field_fail(x->in, key, "has an item, number %zu, that is neither a string nor a token id below %u", i,
                       n_vocab);
    }
    return x->error.status;
}

static bool is_list_of_prompts(const json_t *value) {
    for (size_t i = 0; i < json_array_size(value); i++)
        if (json_is_number(json_array_get(value, i))) return false;
    return json_array_size(value) > 0;
}

/* Adds a prompt whose text has a MEDIA_MARKER for each image in the field `key`. */
static void add_prompt_with_images(exchange *x, cria_str marked, fields f, const char *key, prompt_list *prompts) {
    cria_token_array *tokens = prompt_list_add(x, prompts);
    cria_buffer text = {0};
    if (tokens &&
        read_raw_images(x, f, key, marked, &prompts->tally, &prompts->images.data[prompts->len - 1], &text) == CRIA_OK)
        append_text(x, cria_buffer_view(&text), CRIA_ADD_SPECIAL | CRIA_PARSE_SPECIAL, tokens);
    cria_buffer_deinit(&text);
}

/* `name` is the prompt's own, such as "input[2]". */
static void add_prompt(exchange *x, const char *name, json_t *prompt, prompt_list *out) {
    if (json_object_get(prompt, "prompt_string")) {
        char path[64];
        snprintf(path, sizeof path, "%s.", name);
        fields wrapper = fields_within(x->in, prompt, path);
        fields_note_others(wrapper, "prompt_string multimodal_data");
        if (json_array_size(field_array(wrapper, "multimodal_data"))) {
            add_prompt_with_images(x, field_text(wrapper, "prompt_string"), wrapper, "multimodal_data", out);
            return;
        }
        prompt = field_any(wrapper, "prompt_string");
    }
    cria_token_array *tokens = prompt_list_add(x, out);
    if (tokens) append_prompt(x, name, prompt, CRIA_ADD_SPECIAL | CRIA_PARSE_SPECIAL, tokens);
}

cria_status read_prompts(exchange *x, const char *key, size_t max_prompts, prompt_list *out) {
    json_t *value = field_any(x->in, key);
    bool is_list = is_list_of_prompts(value);
    size_t n_prompts = is_list ? json_array_size(value) : 1;
    if (n_prompts > max_prompts) field_fail(x->in, key, "has %zu items; the limit is %zu", n_prompts, max_prompts);
    for (size_t i = 0; i < n_prompts && x->error.status == CRIA_OK; i++) {
        char name[48];
        snprintf(name, sizeof name, "%s[%zu]", key, i);
        add_prompt(x, is_list ? name : key, is_list ? json_array_get(value, i) : value, out);
    }
    return x->error.status;
}
