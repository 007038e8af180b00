/* The fields that constrain a reply: grammars, schemas and response formats. */
#include "server/request_fields.h"

static bool is_empty_schema(const json_t *schema) {
    return json_is_object(schema) && json_object_size(schema) == 0;
}

/* Clients put a schema in one of three places. Two that differ cannot both be followed. */
static json_t *find_schema(fields in, fields format, fields nested) {
    json_t *places[] = {field_any(in, "json_schema"), field_object(format, "schema"), field_object(nested, "schema")};
    json_t *found = NULL;
    for (size_t i = 0; i < CRIA_COUNT(places); i++) {
        if (!places[i] || (found && is_empty_schema(places[i]))) continue;
        if (found && !is_empty_schema(found) && !json_equal(found, places[i]))
            field_fail(in, "response_format", "gives a schema, and the request holds another; give only one");
        found = places[i];
    }
    return found;
}

static void read_schema(fields in, cria_buffer *out) {
    fields format = fields_within(in, field_any(in, "response_format"), "response_format.");
    fields nested = fields_within(format, field_any(format, "json_schema"), "response_format.json_schema.");
    cria_str type = field_text(format, "type");
    const json_t *schema = find_schema(in, format, nested);
    bool has_own_schema = field_any(format, "schema") || json_object_size(nested.object);
    bool is_json =
        cria_str_is(type, "json_schema") || cria_str_is(type, "json_object") || (!type.len && has_own_schema);
    if (!is_json && !cria_str_is(type, "text") && fields_have_any(format))
        field_fail(format, "type", "must be text, json_object or json_schema");
    if (!is_json && has_own_schema) field_fail(format, "type", "is text, which follows no schema; use json_schema");
    if (!schema && (cria_str_is(type, "json_schema") || has_own_schema))
        field_fail(format, "json_schema.schema", "is required");
    fields_note_others(format, "type schema json_schema name strict");
    fields_note_others(nested, "schema name strict");
    if (is_json && (!schema || is_empty_schema(schema)))
        cria_buffer_append(out, cria_str_of("{\"type\": \"object\"}"));
    else
        dump_json(schema, out);
}

void read_constraint(exchange *x, cria_str *gbnf, cria_buffer *schema) {
    read_schema(x->in, schema);
    *gbnf = field_text(x->in, "grammar");
    if (gbnf->len && schema->len) field_fail(x->in, "grammar", "cannot be given together with a JSON Schema");
    if (gbnf->len == 0 && schema->len == 0) {
        *gbnf = x->served->settings->chat.response_gbnf;
        cria_buffer_append(schema, x->served->settings->chat.response_schema);
    }
    if (schema->failed) (void)cria_no_memory(&x->error);
}

static cria_trigger_span read_triggers(generation *g) {
    const json_t *given = field_array(g->x->in, "grammar_triggers");
    cria_trigger *triggers = cria_arena_alloc(&g->arena, json_array_size(given), sizeof *triggers);
    if (!triggers) (void)cria_no_memory(&g->x->error);
    for (size_t i = 0; triggers && i < json_array_size(given); i++) {
        fields trigger = fields_within(g->x->in, json_array_get(given, i), "grammar_triggers[].");
        uint32_t kind = CRIA_TRIGGER_WORD; /* llama.cpp numbers the kinds as cria.h does. */
        field_count(trigger, "type", &kind);
        if (kind > CRIA_TRIGGER_FULL_PATTERN)
            field_fail(trigger, "type", "must be from 0 to %d", CRIA_TRIGGER_FULL_PATTERN);
        triggers[i] = (cria_trigger){kind, CRIA_NO_TOKEN, field_text(trigger, "value")};
        field_count(trigger, "token", &triggers[i].token);
    }
    return (cria_trigger_span){triggers, json_array_size(given)};
}

void read_grammar(generation *g) {
    exchange *x = g->x;
    const cria_model *model = x->served->model;
    cria_str gbnf;
    cria_buffer schema = {0};
    bool is_lazy = false;
    read_constraint(x, &gbnf, &schema);
    field_bool(x->in, "grammar_lazy", &is_lazy);
    cria_trigger_span triggers = read_triggers(g);
    if (is_lazy && schema.len) field_fail(x->in, "grammar_lazy", "is for a grammar, not a JSON Schema");
    if (triggers.len && !is_lazy) note_ignored("triggers without grammar_lazy, in", cria_str_of("grammar_triggers"));
    g->options.show_control = json_array_size(field_array(x->in, "preserved_tokens")) > 0;
    if (x->error.status == CRIA_OK && schema.len)
        cria_grammar_from_schema(model, cria_buffer_view(&schema), &g->grammar, &x->error);
    else if (x->error.status == CRIA_OK && gbnf.len && is_lazy)
        cria_grammar_from_lazy_gbnf(model, gbnf, triggers, &g->grammar, &x->error);
    else if (x->error.status == CRIA_OK && gbnf.len)
        cria_grammar_from_gbnf(model, gbnf, &g->grammar, &x->error);
    g->options.grammar = g->grammar;
    cria_buffer_deinit(&schema);
}
