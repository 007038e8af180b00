/* anyOf, oneOf, if and not. Each branch is compiled together with all that stands beside it. */
#include "text/grammar/schema/compiler.h"

#include "base/json.h"

/* A matcher follows all the alternatives that the output so far fits, so their number sets the cost of a mask. */
enum { MAX_FORMS = 512 };

/* Half of each limit stays free, so that a relaxed schema can still be finished without its tests. */
bool cria_schema_may_split(schema_compiler *c, schema_conjunction *all, size_t n_more, const char *path) {
    if (!all->n_forms) all->n_forms = cria_arena_copy(&c->arena, &(size_t){1}, 1, sizeof(size_t));
    if (!all->n_forms) {
        cria_rules_no_memory(c->rules);
        return false;
    }
    *all->n_forms += n_more;
    bool fits = *all->n_forms <= MAX_FORMS && c->rules->steps_left > CRIA_MAX_COMPILE_STEPS / 2 &&
                c->rules->nodes.len < CRIA_MAX_NODES / 2;
    if (!fits) cria_schema_refuse(c, path, "it splits the value into too many alternatives");
    return fits;
}

static cria_rule any_of(schema_compiler *c, const schema_conjunction *branches, size_t n_branches) {
    cria_rule choice = CRIA_RULE_NOTHING;
    for (size_t i = 0; i < n_branches; i++)
        choice = cria_rule_either(c->rules, cria_schema_value(c, &branches[i]), choice);
    return choice;
}

/* The choice of the branches of a test, most of which usually contradict what stands beside them. */
static cria_rule any_possible(schema_compiler *c, schema_conjunction beside, schema_conjunction *branches,
                              size_t n_branches, const char *path) {
    size_t n_possible = 0;
    for (size_t i = 0; i < n_branches && cria_rules_ok(c->rules); i++)
        if (!cria_schema_is_contradictory(c, &branches[i])) branches[n_possible++] = branches[i];
    if (n_possible == 0) return c->forgives ? cria_schema_value(c, &beside) : CRIA_RULE_NOTHING;
    if (!cria_schema_may_split(c, &beside, n_possible - 1, path)) return cria_schema_value(c, &beside);
    for (size_t i = 0; i < n_possible; i++) branches[i].n_forms = beside.n_forms;
    return any_of(c, branches, n_possible);
}

static void forbid(schema_compiler *c, schema_conjunction *all, json_t *schema, const char *path,
                   const schema_place *via) {
    cria_schema_add_test(c, all, cria_schema_keep(c, cria_schema_not(c, schema)), path, via);
}

/* A test was dropped for the types that hints suggest. A list of values, which a later test may bring, ignores hints.
 */
static void pin_types(schema_compiler *c, schema_conjunction *all, const char *path) {
    unsigned types = cria_schema_generated_types(c, all);
    if (!(all->keywords & (BRANCHING_KEYS | LISTING_KEYS)) || types == cria_schema_allowed_types(all)) return;
    cria_schema_add_test(c, all, cria_schema_keep(c, cria_schema_of(c, KEY_TYPE_BITS, json_integer(types))), path,
                         NULL);
}

/* A test was dropped because outputs lack this property, so a later one must not bring it in. */
static void keep_absent(schema_compiler *c, schema_conjunction *all, cria_str name, const char *path) {
    cria_schema_add_test(c, all, cria_schema_keep(c, cria_schema_lacking(c, name)), path, NULL);
}

/* Makes each branch of a oneOf fail the others. */
static void separate(schema_compiler *c, const schema_part *part, schema_conjunction *branches, size_t n_branches) {
    json_t *list = cria_schema_get(part, KEY_ONE_OF);
    const char *path = cria_schema_path(c, part, KEY_ONE_OF);
    schema_conjunction *plain = cria_arena_copy(&c->arena, branches, n_branches, sizeof *branches);
    cria_str *absent = cria_arena_alloc(&c->arena, n_branches, sizeof *absent);
    if (!plain || !absent) cria_rules_no_memory(c->rules);
    for (size_t i = 0; plain && absent && i < n_branches; i++) {
        bool is_settled = !(plain[i].keywords & BRANCHING_KEYS); /* Or it may yet need a property that it lacks. */
        size_t n_absent = 0;
        for (size_t k = 0; k < n_branches && cria_rules_spend(c->rules, 16); k++) {
            cria_str name = {0};
            if (i != k && !cria_schema_differ(c, &plain[i], &plain[k], is_settled ? &name : NULL))
                forbid(c, &branches[i], json_array_get(list, k), path, part->place);
            if (name.data) absent[n_absent++] = name;
        }
        if (!(branches[i].keywords & BRANCHING_KEYS)) continue;
        for (size_t k = 0; k < n_absent; k++) keep_absent(c, &branches[i], absent[k], path);
    }
}

static cria_rule alternatives(schema_compiler *c, const schema_conjunction *all, const schema_part *part) {
    schema_keyword keyword = part->keywords & KEY_BIT(KEY_ANY_OF) ? KEY_ANY_OF : KEY_ONE_OF;
    json_t *list = cria_schema_get(part, keyword);
    const char *path = cria_schema_path(c, part, keyword);
    schema_conjunction beside = cria_schema_without(c, all, part, keyword);
    json_t *discriminator = json_object_get(json_object_get(part->place->schema, "discriminator"), "propertyName");
    if (json_is_string(discriminator)) beside.discriminator = cria_json_str(discriminator);

    size_t n_branches = json_array_size(list);
    if (n_branches == 0 || !cria_rules_spend(c->rules, 16 * n_branches)) return CRIA_RULE_NOTHING;
    schema_conjunction *branches = cria_arena_alloc(&c->arena, n_branches, sizeof *branches);
    if (!branches) return cria_rules_no_memory(c->rules);
    bool is_test = part->place->is_test;
    for (size_t i = 0; i < n_branches; i++) {
        branches[i] = beside;
        cria_schema_add(c, &branches[i], json_array_get(list, i), is_test ? path : cria_schema_item_path(c, path, i),
                        part->place);
    }
    if (keyword == KEY_ONE_OF && !cria_schema_are_exclusive(c, branches, n_branches)) {
        /* A tool's author seldom means that an argument which fits two branches is wrong. */
        if (c->options.relaxed && !is_test)
            cria_schema_refuse(c, path, "a value might match two branches, so it is read as anyOf");
        else
            separate(c, part, branches, n_branches);
    }
    for (size_t i = 0; keyword == KEY_ONE_OF && i < n_branches; i++) pin_types(c, &branches[i], path);
    return is_test ? any_possible(c, beside, branches, n_branches, path) : any_of(c, branches, n_branches);
}

static cria_rule conditional(schema_compiler *c, const schema_conjunction *all, const schema_part *part) {
    const char *path = cria_schema_path(c, part, KEY_IF);
    schema_conjunction beside = cria_schema_without(c, all, part, KEY_IF), branches[] = {beside, beside};
    cria_schema_add_test(c, &branches[0], cria_schema_get(part, KEY_IF), path, part->place);
    forbid(c, &branches[1], cria_schema_get(part, KEY_IF), path, part->place);
    static const char *const OUTCOMES[] = {"then", "else"};
    for (size_t i = 0; i < CRIA_COUNT(OUTCOMES); i++) {
        json_t *outcome = json_object_get(part->place->schema, OUTCOMES[i]);
        if (outcome)
            cria_schema_add(c, &branches[i], outcome,
                            cria_schema_member_path(c, part->place->path, cria_str_of(OUTCOMES[i])), part->place);
    }
    return any_possible(c, beside, branches, CRIA_COUNT(branches), path);
}

static cria_rule negated(schema_compiler *c, const schema_conjunction *all, const schema_part *part) {
    const char *path = cria_schema_path(c, part, KEY_NOT);
    schema_conjunction rest = cria_schema_without(c, all, part, KEY_NOT), forbidden = {0};
    cria_schema_add_test(c, &forbidden, cria_schema_get(part, KEY_NOT), path, NULL);
    cria_str absent = {0};
    if (!cria_schema_differ(c, &rest, &forbidden, &absent)) {
        json_t *negation = cria_schema_derive_once(c, part, KEY_NOT, cria_schema_negation);
        cria_schema_add_test(c, &rest, negation, path, part->place);
        rest.follows_ref |= forbidden.follows_ref;
    } else {
        pin_types(c, &rest, path);
        if (absent.data) keep_absent(c, &rest, absent, path);
    }
    return cria_schema_value(c, &rest);
}

/* `not` comes last: the more is known of the value, the more often it has nothing left to rule out. */
cria_rule cria_schema_branches(schema_compiler *c, const schema_conjunction *all) {
    const schema_part *part = cria_schema_find(all, KEY_RANGE(KEY_ANY_OF, KEY_ONE_OF));
    if (part) return alternatives(c, all, part);
    part = cria_schema_find(all, KEY_BIT(KEY_IF));
    return part ? conditional(c, all, part) : negated(c, all, cria_schema_find(all, KEY_BIT(KEY_NOT)));
}
