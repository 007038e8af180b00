#include "text/chat/arguments.h"

#include "text/chat/schema_types.h"

static void emit(cria_argument_reader *r, cria_str text) {
    cria_readings_add(&r->readings, text);
}

static void emit_text(cria_argument_reader *r, const char *text) {
    emit(r, cria_str_of(text));
}

static void flush_json(cria_argument_reader *r) {
    emit(r, cria_buffer_view(&r->json));
    cria_buffer_truncate(&r->json, 0);
}

/* As the inside of a JSON string. */
static void emit_escaped(cria_argument_reader *r, cria_str text) {
    cria_literal_escape(text, &r->json);
    flush_json(r);
}

static void append_string(cria_str text, cria_buffer *json) {
    cria_buffer_append_byte(json, '"');
    cria_literal_escape(text, json);
    cria_buffer_append_byte(json, '"');
}

/* Whether the JSON made from the word is a value of one of `types`, other than a string. */
static bool is_typed_value(cria_argument_reader *r, cria_str word, unsigned types) {
    json_t *value = NULL;
    if (cria_json_parse(cria_buffer_view(&r->json), &value, NULL) == CRIA_ERR_NO_MEMORY) r->readings.out->failed = true;
    if (!value) return false;
    json_type type = json_typeof(value);
    json_decref(value);
    if (word.data[0] == 'N' && !cria_str_is(cria_excerpt_trim_end(word), "None")) return false;
    if (!(types & CRIA_TYPE_BIT(JSON_STRING))) return true;
    bool is_padded = cria_excerpt_trim(word).len < word.len || (word.data[0] & 0x80);
    bool is_foreign =
        type <= JSON_ARRAY && !r->syntax->has_python_values && !cria_str_equal(word, cria_buffer_view(&r->json));
    return type != JSON_STRING && !is_padded && !is_foreign && (types & CRIA_TYPE_BIT(type));
}

/* Emits the word as a string, or as the value that it spells in JSON or Python, or leaves that to the schema. */
static void emit_value(cria_argument_reader *r, unsigned types) {
    cria_str word = cria_buffer_view(&r->word);
    cria_python_literal literal = {0};
    cria_buffer_truncate(&r->json, 0);
    for (size_t i = 0; i < word.len; i++) cria_python_literal_feed(&literal, word.data[i], &r->json);
    size_t typed_len = is_typed_value(r, word, types) ? r->json.len : 0;
    cria_buffer_truncate(&r->json, typed_len);
    if (typed_len == 0 || types & CRIA_TYPE_BIT(JSON_STRING)) append_string(word, &r->json);
    cria_str both = cria_buffer_view(&r->json);
    if (typed_len && typed_len < both.len)
        cria_readings_add_either(&r->readings, cria_str_slice(both, 0, typed_len),
                                 cria_str_slice(both, typed_len, both.len));
    else
        emit(r, both);
    cria_buffer_truncate(&r->json, 0);
    cria_buffer_truncate(&r->word, 0);
}

/* Emits the word as a key, and prepares for its value. */
static void emit_key(cria_argument_reader *r) {
    if (r->n_keys++) emit_text(r, ", ");
    append_string(cria_buffer_view(&r->word), &r->json);
    flush_json(r);
    emit_text(r, ": ");
    cria_buffer_truncate(&r->word, 0);
    r->literal = (cria_python_literal){0};
    r->state = CRIA_IN_VALUE;
}

static void end_members(cria_argument_reader *r) {
    emit_text(r, "}");
    r->state = CRIA_AT_END;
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

/* ---- Raw strings, which tags and bare keys both have ---- */

static void begin_string(cria_argument_reader *r, const char *close) {
    emit_text(r, "\"");
    r->string_close = close;
    r->state = CRIA_IN_STRING;
}

static void step_string(cria_argument_reader *r, cria_scanner *s) {
    if (!cria_scanner_accept(s, r->string_close)) {
        emit_escaped(r, cria_scanner_take(s));
        return;
    }
    emit_text(r, "\"");
    r->state = CRIA_AT_STRUCTURE;
}

/* ---- Tags ---- */

static void step_between_tags(cria_argument_reader *r, cria_scanner *s) {
    size_t len;
    bool stops = cria_scanner_sees(s, r->syntax->stop, &len);
    if (!stops && r->state == CRIA_AT_STRUCTURE && cria_scanner_accept(s, r->n_keys ? r->syntax->separator : ""))
        r->state = CRIA_BEFORE_KEY;
    else if (!stops && r->state == CRIA_BEFORE_KEY && cria_scanner_accept(s, r->syntax->key_open))
        r->state = CRIA_IN_KEY;
    else if (!s->is_waiting)
        end_members(r);
}

static void step_tagged_key(cria_argument_reader *r, cria_scanner *s) {
    if (cria_scanner_accept(s, r->syntax->string_open)) {
        emit_key(r);
        begin_string(r, r->syntax->string_close);
    } else if (cria_scanner_accept(s, r->syntax->value_open)) {
        cria_str key = cria_buffer_view(&r->word);
        json_t *schema = r->readings.tool->parameters;
        r->types =
            r->syntax->has_raw_strings ? cria_schema_member_types(schema, schema, key) : ~CRIA_TYPE_BIT(JSON_STRING);
        emit_key(r);
        if (r->types == CRIA_TYPE_BIT(JSON_STRING)) begin_string(r, r->syntax->value_close);
    } else {
        cria_buffer_append(&r->word, cria_scanner_take(s));
    }
}

static void step_tagged_value(cria_argument_reader *r, cria_scanner *s) {
    bool is_quoted = r->literal.quote && !(r->types & CRIA_TYPE_BIT(JSON_STRING));
    if (!is_quoted && cria_scanner_accept(s, r->syntax->value_close)) {
        emit_value(r, r->types);
        r->state = CRIA_AT_STRUCTURE;
        return;
    }
    cria_str byte = cria_scanner_take(s);
    cria_buffer_append(&r->word, byte);
    if (byte.len) cria_python_literal_feed(&r->literal, byte.data[0], &r->json);
}

static void step_tagged(cria_argument_reader *r, cria_scanner *s) {
    switch (r->state) {
    case CRIA_IN_KEY: step_tagged_key(r, s); break;
    case CRIA_IN_VALUE: step_tagged_value(r, s); break;
    case CRIA_IN_STRING: step_string(r, s); break;
    default: step_between_tags(r, s);
    }
}

/* ---- Elements. `brackets` has one for each open element that holds others, and `n_keys` is the latest one's. ---- */

static bool is_in_list(const cria_argument_reader *r) {
    return r->brackets.len && r->brackets.data[r->brackets.len - 1] == '[';
}

/* The word is the name of an element that has just opened. */
static void open_element(cria_argument_reader *r) {
    cria_str key = cria_buffer_view(&r->word);
    if (r->schemas.len > r->brackets.len) { /* It is its parent's first. */
        bool is_list = (r->types & CRIA_TYPE_BIT(JSON_ARRAY)) && cria_str_is(key, r->syntax->item_key);
        cria_buffer_append_byte(&r->brackets, is_list ? '[' : '{');
        emit_text(r, is_list ? "[" : "{");
        r->n_keys = 0;
    }
    json_t *document = r->readings.tool->parameters;
    json_t *parent = r->schemas.len ? r->schemas.data[r->schemas.len - 1] : document;
    json_t *schema = cria_schema_part(parent, document, is_in_list(r) ? NULL : &key);
    r->types =
        is_in_list(r) ? cria_schema_types(schema, document, NULL) : cria_schema_member_types(parent, document, key);
    r->readings.out->failed |= !cria_array_push(&r->schemas, schema);
    if (!is_in_list(r))
        emit_key(r);
    else if (r->n_keys++)
        emit_text(r, ", ");
    cria_buffer_truncate(&r->word, 0);
    r->state = CRIA_BEFORE_VALUE;
    if (r->types == CRIA_TYPE_BIT(JSON_STRING)) begin_string(r, r->syntax->value_close);
}

/* Emits the rest of the innermost element's value. An empty element is an empty value of its type. */
static void close_element(cria_argument_reader *r) {
    unsigned types = r->types & CRIA_TYPE_BIT(JSON_STRING) ? 0 : r->types;
    if (r->state == CRIA_AT_STRUCTURE) {
        emit_text(r, is_in_list(r) ? "]" : "}");
        cria_buffer_truncate(&r->brackets, r->brackets.len - 1);
    } else if (r->word.len == 0 && types) {
        emit_text(r, types & CRIA_TYPE_BIT(JSON_ARRAY) ? "[]" : types & CRIA_TYPE_BIT(JSON_OBJECT) ? "{}" : "null");
    } else {
        emit_value(r, r->types);
    }
    r->state = CRIA_IN_CLOSING_TAG;
}

static void step_in_element_tag(cria_argument_reader *r, cria_scanner *s) {
    if (!cria_scanner_accept(s, r->syntax->value_open)) {
        cria_buffer_append(&r->word, cria_scanner_take(s));
    } else if (r->state == CRIA_IN_KEY) {
        open_element(r);
    } else {
        cria_buffer_truncate(&r->word, 0);
        r->schemas.len--;
        r->n_keys = 1;
        r->state = CRIA_AT_STRUCTURE;
    }
}

static void step_nested(cria_argument_reader *r, cria_scanner *s) {
    size_t len;
    if (r->state == CRIA_IN_KEY || r->state == CRIA_IN_CLOSING_TAG) {
        step_in_element_tag(r, s);
    } else if (r->state == CRIA_IN_STRING) {
        step_string(r, s);
        if (r->state != CRIA_IN_STRING) r->state = CRIA_IN_CLOSING_TAG;
    } else if (r->schemas.len == 0) {
        bool stops = cria_scanner_sees(s, r->syntax->value_close, &len) || cria_scanner_sees(s, r->syntax->stop, &len);
        if (!stops && cria_scanner_accept(s, r->syntax->key_open))
            r->state = CRIA_IN_KEY;
        else if (!s->is_waiting)
            end_members(r);
    } else if (cria_scanner_accept(s, r->syntax->value_close)) {
        close_element(r);
    } else if (r->state != CRIA_IN_VALUE && cria_scanner_accept(s, r->syntax->key_open)) {
        r->state = CRIA_IN_KEY;
    } else if (r->state == CRIA_AT_STRUCTURE) {
        cria_scanner_take(s);
    } else {
        cria_buffer_append(&r->word, cria_scanner_take(s));
        if (r->word.len) r->state = CRIA_IN_VALUE;
    }
}

/* ---- Python ---- */

static void step_python(cria_argument_reader *r, cria_scanner *s) {
    cria_str byte = cria_scanner_take(s);
    if (byte.len == 0) return;
    char c = byte.data[0];
    bool is_nested = r->state == CRIA_IN_VALUE && (r->literal.quote || r->literal.depth);
    if (r->state == CRIA_IN_KEY && c == '=') {
        emit_key(r);
    } else if (r->state != CRIA_IN_KEY && !is_nested && (c == ',' || c == ')')) {
        r->state = CRIA_AT_STRUCTURE;
        if (c == ')') end_members(r);
    } else if (r->state == CRIA_IN_VALUE) {
        cria_python_literal_feed(&r->literal, c, &r->json);
        flush_json(r);
    } else if (r->state == CRIA_IN_KEY || (c != '(' && !cria_is_blank(c))) {
        cria_buffer_append(&r->word, byte);
        r->state = CRIA_IN_KEY;
    }
}

/* ---- Bare keys ---- */

/* Whether the next byte ends the word. A key may hold anything, even a colon that no value follows. */
static bool at_end_of_word(const cria_argument_reader *r, cria_scanner *s) {
    size_t len;
    if (!r->expects_key || r->word.len == 0) return cria_scanner_sees(s, "({;};[;];,;:)", &len);
    if (cria_scanner_sees(s, ":~({;[;-;0;1;2;3;4;5;6;7;8;9;true;false;null;True;False;None)", &len)) return true;
    s->input.then = r->syntax->quote;
    bool before_string = cria_scanner_sees(s, ":~", &len);
    s->input.then = NULL;
    return before_string;
}

static void step_bare(cria_argument_reader *r, cria_scanner *s) {
    if (r->state == CRIA_IN_STRING) {
        step_string(r, s);
        return;
    }
    if (r->word.len == 0 && cria_scanner_accept(s, r->syntax->quote)) {
        begin_string(r, r->syntax->quote);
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

void cria_argument_reader_begin(cria_argument_reader *reader, const cria_tool *tool) {
    cria_readings_begin(&reader->readings, tool);
    reader->state = CRIA_AT_STRUCTURE;
    reader->n_keys = 0;
    cria_argument_style style = reader->syntax->style;
    if (style != CRIA_ARGUMENTS_JSON && style != CRIA_ARGUMENTS_BARE) emit_text(reader, "{");
}

void cria_argument_reader_step(cria_argument_reader *reader, cria_scanner *scanner) {
    switch (reader->syntax->style) {
    case CRIA_ARGUMENTS_JSON: step_json(reader, scanner); break;
    case CRIA_ARGUMENTS_TAGGED: step_tagged(reader, scanner); break;
    case CRIA_ARGUMENTS_NESTED: step_nested(reader, scanner); break;
    case CRIA_ARGUMENTS_PYTHON: step_python(reader, scanner); break;
    case CRIA_ARGUMENTS_BARE: step_bare(reader, scanner); break;
    }
    if (reader->state == CRIA_AT_END) cria_readings_settle(&reader->readings);
    if (reader->brackets.failed || reader->word.failed || reader->json.failed) reader->readings.out->failed = true;
}

void cria_argument_reader_deinit(cria_argument_reader *reader) {
    cria_readings_deinit(&reader->readings);
    cria_buffer_deinit(&reader->brackets);
    cria_buffer_deinit(&reader->word);
    cria_buffer_deinit(&reader->json);
    cria_free(reader->schemas.data);
}
