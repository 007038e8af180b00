#include "text/chat/arguments.h"

#include <stdio.h>

static void emit(cria_argument_reader *r, cria_str text) {
    cria_transcript_add(r->out, CRIA_DELTA_ARGUMENTS, text);
}

static void emit_text(cria_argument_reader *r, const char *text) {
    emit(r, cria_str_of(text));
}

/* As the inside of a JSON string. */
static void emit_escaped(cria_argument_reader *r, cria_str text) {
    static const char *const escapes[256] = {
        ['"'] = "\\\"", ['\\'] = "\\\\", ['\n'] = "\\n", ['\r'] = "\\r", ['\t'] = "\\t"};
    for (size_t i = 0; i < text.len; i++) {
        uint8_t byte = (uint8_t)text.data[i];
        char numeric[8];
        if (byte < ' ') snprintf(numeric, sizeof numeric, "\\u%04x", byte);
        if (escapes[byte] || byte < ' ')
            emit_text(r, escapes[byte] ? escapes[byte] : numeric);
        else
            emit(r, cria_str_slice(text, i, i + 1));
    }
}

static void emit_string(cria_argument_reader *r, cria_str text) {
    emit_text(r, "\"");
    emit_escaped(r, text);
    emit_text(r, "\"");
}

/* Emits the word as JSON if it is a value of one of `types`, in JSON's spelling or in Python's, and as a string if not.
 */
static void emit_value(cria_argument_reader *r, unsigned types) {
    cria_str word = cria_buffer_view(&r->word);
    cria_str json = cria_str_is(word, "True")    ? cria_str_of("true")
                    : cria_str_is(word, "False") ? cria_str_of("false")
                    : cria_str_is(word, "None")  ? cria_str_of("null")
                                                 : word;
    json_t *value = NULL;
    if (cria_json_parse(json, &value, NULL) == CRIA_ERR_NO_MEMORY) r->out->failed = true;
    bool is_padded =
        word.len && (cria_is_blank(word.data[0]) || cria_is_blank(word.data[word.len - 1]) || (word.data[0] & 0x80));
    bool may_be_string = types & CRIA_TYPE_BIT(JSON_STRING);
    if (value &&
        (!may_be_string || (!json_is_string(value) && !is_padded && (types & CRIA_TYPE_BIT(json_typeof(value))))))
        emit(r, json);
    else
        emit_string(r, word);
    json_decref(value);
    cria_buffer_truncate(&r->word, 0);
}

/* Keeps count of the brackets, and ends the arguments with the last. */
static void follow_bracket(cria_argument_reader *r, char byte) {
    if (byte == '{' || byte == '[') cria_buffer_append_byte(&r->brackets, byte);
    if ((byte == '}' || byte == ']') && r->brackets.len) cria_buffer_truncate(&r->brackets, r->brackets.len - 1);
    if (r->brackets.len == 0) r->state = CRIA_AT_END;
}

/* ---- JSON: the model's own bytes ---- */

static void step_json(cria_argument_reader *r, cria_scanner *s) {
    cria_str byte = cria_scanner_take(s);
    if (byte.len == 0) return;
    emit(r, byte);
    char c = byte.data[0];
    if (r->state == CRIA_IN_STRING)
        r->state = c == '\\' ? CRIA_AFTER_BACKSLASH : c == '"' ? CRIA_AT_STRUCTURE : CRIA_IN_STRING;
    else if (r->state == CRIA_AFTER_BACKSLASH || c == '"')
        r->state = CRIA_IN_STRING;
    else
        follow_bracket(r, c);
}

/* A raw string, which both other styles have. */
static void step_string(cria_argument_reader *r, cria_scanner *s, const char *close) {
    if (!cria_scanner_accept(s, close)) {
        emit_escaped(r, cria_scanner_take(s));
        return;
    }
    emit_text(r, "\"");
    r->state = CRIA_AT_STRUCTURE;
}

/* ---- Tags ---- */

static void begin_tagged_value(cria_argument_reader *r) {
    cria_str key = cria_buffer_view(&r->word);
    if (r->n_keys++) emit_text(r, ", ");
    emit_string(r, key);
    emit_text(r, ": ");
    json_t *document = r->tool->parameters, *object = cria_schema_resolve(document, document);
    json_t *schema = json_object_getn(json_object_get(object, "properties"), key.data, key.len);
    r->types = cria_schema_types(schema ? schema : json_object_get(object, "additionalProperties"), document, NULL);
    r->state = r->types == CRIA_TYPE_BIT(JSON_STRING) ? CRIA_IN_STRING : CRIA_IN_VALUE;
    if (r->state == CRIA_IN_STRING) emit_text(r, "\"");
    cria_buffer_truncate(&r->word, 0);
}

static void step_between_tags(cria_argument_reader *r, cria_scanner *s) {
    if (cria_scanner_accept(s, "~" CRIA_TAGGED_KEY_OPEN)) {
        r->state = CRIA_IN_KEY;
    } else if (cria_scanner_accept(s, "~")) {
        emit_text(r, "}");
        r->state = CRIA_AT_END;
    }
}

static void step_tagged(cria_argument_reader *r, cria_scanner *s) {
    if (r->state == CRIA_AT_STRUCTURE) {
        step_between_tags(r, s);
    } else if (r->state == CRIA_IN_STRING) {
        step_string(r, s, CRIA_TAGGED_VALUE_CLOSE);
    } else if (r->state == CRIA_IN_KEY && cria_scanner_accept(s, CRIA_TAGGED_KEY_CLOSE)) {
        begin_tagged_value(r);
    } else if (r->state == CRIA_IN_VALUE && cria_scanner_accept(s, CRIA_TAGGED_VALUE_CLOSE)) {
        emit_value(r, r->types);
        r->state = CRIA_AT_STRUCTURE;
    } else {
        cria_buffer_append(&r->word, cria_scanner_take(s));
    }
}

/* ---- Bare keys ---- */

/* Whether the next byte ends the word. A key may hold anything, even a colon that no value follows. */
static bool at_end_of_word(const cria_argument_reader *r, cria_scanner *s) {
    size_t len;
    if (!r->expects_key || r->word.len == 0) return cria_scanner_sees(s, "({;};[;];,;:)", &len);
    if (cria_scanner_sees(s, ":~({;[;-;0;1;2;3;4;5;6;7;8;9;true;false;null;True;False;None)", &len)) return true;
    s->input.then = r->bare_quote;
    bool before_string = cria_scanner_sees(s, ":~", &len);
    s->input.then = NULL;
    return before_string;
}

static void step_bare(cria_argument_reader *r, cria_scanner *s) {
    if (r->state == CRIA_IN_STRING) {
        step_string(r, s, r->bare_quote);
        return;
    }
    if (r->word.len == 0 && cria_scanner_accept(s, r->bare_quote)) {
        emit_text(r, "\"");
        r->state = CRIA_IN_STRING;
        return;
    }
    bool ends_word = at_end_of_word(r, s);
    cria_str byte = cria_scanner_take(s);
    if (byte.len == 0 || (r->word.len == 0 && cria_is_blank(byte.data[0]))) return;
    char c = byte.data[0];
    if (!ends_word) {
        cria_buffer_append(&r->word, byte);
        return;
    }
    if (r->word.len) emit_value(r, r->expects_key ? CRIA_TYPE_BIT(JSON_STRING) : ~CRIA_TYPE_BIT(JSON_STRING));
    emit(r, byte);
    follow_bracket(r, c);
    r->expects_key = c != ':' && r->brackets.len && r->brackets.data[r->brackets.len - 1] == '{';
}

void cria_argument_reader_begin(cria_argument_reader *reader) {
    reader->state = CRIA_AT_STRUCTURE;
    reader->n_keys = 0;
    if (reader->style == CRIA_ARGUMENTS_TAGGED) emit_text(reader, "{");
}

void cria_argument_reader_step(cria_argument_reader *reader, cria_scanner *scanner) {
    switch (reader->style) {
    case CRIA_ARGUMENTS_JSON: step_json(reader, scanner); break;
    case CRIA_ARGUMENTS_TAGGED: step_tagged(reader, scanner); break;
    case CRIA_ARGUMENTS_BARE: step_bare(reader, scanner); break;
    }
    if (reader->brackets.failed || reader->word.failed) reader->out->failed = true;
}

void cria_argument_reader_deinit(cria_argument_reader *reader) {
    cria_buffer_deinit(&reader->brackets);
    cria_buffer_deinit(&reader->word);
}
