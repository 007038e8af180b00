/* JSON Schema. The parts are a schema, an output to follow, and letters for cria_schema_options. */
#include "fuzz/fuzz.h"

#include "load/loaded.h"
#include "text/grammar/grammar.h"

static cria_status compile(const cria_model *model, cria_str text, cria_schema_options options, cria_grammar **out,
                           cria_error *err) {
    json_t *schema;
    CRIA_TRY(cria_json_parse(text, &schema, err));
    cria_rules *rules;
    REQUIRE(cria_rules_create(model->vocabulary, &rules, NULL) == CRIA_OK);
    cria_status status = cria_rules_finish(rules, cria_rule_schema(rules, schema, options), out, err);
    cria_rules_destroy(rules);
    json_decref(schema);
    return status;
}

void fuzz_one(const cria_str parts[FUZZ_MAX_PARTS]) {
    static cria_model *model;
    if (!model) model = fuzz_fixed_model("vocabulary", true);

    cria_schema_options options = {
        .relaxed = fuzz_has(parts[2], 'r'),
        .any_order = fuzz_has(parts[2], 'a'),
        .compact = fuzz_has(parts[2], 'c'),
        .bare_keys = fuzz_has(parts[2], 'b'),
        .string_delimiter = cria_str_of(fuzz_has(parts[2], 'b') ? "<|\"|>" : ""),
        .raw_string_until = cria_str_of(fuzz_has(parts[2], 'u') ? "</p>" : ""),
    };
    cria_error err = {0};
    cria_grammar *grammar = NULL;
    if (!fuzz_succeeded(compile(model, parts[0], options, &grammar, &err), &err)) return;
    cria_token_array tokens = {0};
    if (fuzz_follow_grammar(model, grammar, parts[1], &tokens) && !options.bare_keys && !options.raw_string_until.len) {
        cria_buffer text = {0};
        for (size_t i = 0; i < tokens.len; i++) cria_buffer_append(&text, cria_token_bytes(model, tokens.data[i]));
        REQUIRE(fuzz_is_json(cria_buffer_view(&text)));
        cria_buffer_deinit(&text);
    }
    cria_free(tokens.data);
    cria_grammar_destroy(grammar);
}
