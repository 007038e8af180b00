/* The public ways to make a grammar. Messages begin with the name of the request's field. */
#include "text/grammar/grammar.h"

#include "base/json.h"
#include "load/loaded.h"

static cria_status finish(cria_rules *rules, cria_rule root, const char *field, cria_grammar **out, cria_error *err) {
    cria_status status = cria_rules_finish(rules, root, out, err);
    cria_rules_destroy(rules);
    if (status != CRIA_OK) cria_error_prefix(err, "%s", field);
    return status;
}

cria_status cria_grammar_from_gbnf(const cria_model *model, cria_str gbnf, cria_grammar **out, cria_error *err) {
    *out = NULL;
    cria_rules *rules;
    CRIA_TRY(cria_rules_create(model->vocabulary, &rules, err));
    return finish(rules, cria_rule_gbnf(rules, gbnf), "grammar", out, err);
}

cria_status cria_grammar_from_lazy_gbnf(const cria_model *model, cria_str gbnf, cria_trigger_span triggers,
                                        cria_grammar **out, cria_error *err) {
    CRIA_TRY(cria_grammar_from_gbnf(model, gbnf, out, err));
    cria_status status = cria_grammar_make_lazy(*out, triggers, err);
    if (status != CRIA_OK) {
        cria_grammar_destroy(*out);
        *out = NULL;
    }
    return status;
}

cria_status cria_grammar_from_schema(const cria_model *model, cria_str json_schema, cria_grammar **out,
                                     cria_error *err) {
    *out = NULL;
    json_t *schema;
    cria_status status = cria_json_parse(json_schema, &schema, err);
    if (status != CRIA_OK) {
        cria_error_prefix(err, "json_schema");
        return status;
    }
    cria_rules *rules;
    status = cria_rules_create(model->vocabulary, &rules, err);
    if (status == CRIA_OK)
        status = finish(rules, cria_rule_schema(rules, schema, (cria_schema_options){0}), "json_schema", out, err);
    json_decref(schema);
    return status;
}
