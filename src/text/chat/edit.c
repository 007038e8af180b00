#include "text/chat/edit.h"

#include "text/template/print.h"

cria_status cria_json_parse_option(const char *name, cria_str text, json_type type, json_t **out, cria_error *err) {
    *out = NULL;
    if (text.len == 0) return CRIA_OK;
    json_t *value;
    cria_status status = cria_json_parse(text, &value, err);
    if (status != CRIA_OK) {
        cria_error_prefix(err, "%s", name);
        return status;
    }
    if (json_typeof(value) == type) {
        *out = value;
        return CRIA_OK;
    }
    bool is_null = json_is_null(value);
    json_decref(value);
    if (is_null) return CRIA_OK;
    return cria_fail(err, CRIA_ERR_INVALID, "%s must be a JSON %s", name, type == JSON_ARRAY ? "array" : "object");
}

void cria_json_append(cria_buffer *out, const json_t *value) {
    static const jinja_json_style style = {.item_separator.str = CRIA_STR(", "), .key_separator.str = CRIA_STR(": ")};
    jinja_run run = {0};
    cria_buffer_append(out, cria_jinja_to_json(&run, cria_jinja_from_json(&run, (json_t *)value, NULL), &style).str);
    if (!cria_jinja_ok(&run)) out->failed = true;
    cria_arena_deinit(&run.arena);
}

void cria_add_paragraph(cria_buffer *text, cria_str more) {
    if (text->len && more.len) cria_buffer_append(text, cria_str_of("\n\n"));
    cria_buffer_append(text, more);
}

void cria_json_add_paragraph(json_t *object, const char *key, cria_str more, bool *failed) {
    if (more.len == 0) return;
    cria_buffer text = {0};
    cria_buffer_append(&text, cria_json_text_at(object, key));
    cria_add_paragraph(&text, more);
    cria_json_put(object, key, cria_json_take_text(&text), failed);
}
