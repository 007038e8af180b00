/* GBNF. The parts are a grammar, an output to follow, and any triggers, each a digit for its kind and then its text. */
#include "fuzz/fuzz.h"

void fuzz_one(const cria_str parts[FUZZ_MAX_PARTS]) {
    static cria_model *model;
    if (!model) model = fuzz_fixed_model("vocabulary", true);

    cria_trigger triggers[FUZZ_MAX_PARTS];
    cria_trigger_span given = {triggers, 0};
    for (const cria_str *part = parts + 2; part < parts + FUZZ_MAX_PARTS && part->len > 1; part++)
        triggers[given.len++] =
            (cria_trigger){part->data[0] & 3, (uint8_t)part->data[1], {part->data + 1, part->len - 1}};

    cria_error err = {0};
    cria_grammar *grammar;
    cria_status status = given.len ? cria_grammar_from_lazy_gbnf(model, parts[0], given, &grammar, &err)
                                   : cria_grammar_from_gbnf(model, parts[0], &grammar, &err);
    if (!fuzz_succeeded(status, &err)) return;
    cria_token_array tokens = {0};
    fuzz_follow_grammar(model, grammar, parts[1], &tokens);
    cria_free(tokens.data);
    cria_grammar_destroy(grammar);
}
