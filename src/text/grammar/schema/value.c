/* Compiles a conjunction, by way of its alternatives, its listed values or its types. */
#include "text/grammar/schema/compiler.h"

#include "base/json.h"
#include "text/grammar/regex.h"
#include "text/grammar/settle.h"

#include <math.h>

enum { MAX_DEPTH = 512 };

/* ---- enum and const ---- */

/* The most steps that comparing it with another can take. */
static size_t weight_of(const json_t *value) {
    json_t *object = (json_t *)value;
    size_t weight = 1 + json_string_length(value) / 64;
    for (size_t i = 0; i < json_array_size(value); i++) weight += weight_of(json_array_get(value, i));
    for (void *entry = json_object_iter(object); entry; entry = json_object_iter_next(object, entry))
        weight += 4 + json_object_iter_key_len(entry) / 16 + weight_of(json_object_iter_value(entry));
    return weight;
}

bool cria_schema_are_equal(schema_compiler *c, const json_t *a, const json_t *b) {
    if (!cria_rules_spend(c->rules, 2 * weight_of(b))) return false;
    if (json_is_number(a) && json_is_number(b) && json_typeof(a) != json_typeof(b))
        return json_number_value(a) == json_number_value(b);
    return json_equal(a, b);
}

static bool is_in(schema_compiler *c, const json_t *list, const json_t *value) {
    for (size_t i = 0; i < json_array_size(list) && cria_rules_ok(c->rules); i++)
        if (cria_schema_are_equal(c, json_array_get(list, i), value)) return true;
    return false;
}

/* The value is known to be in the list `source`, if that is not NULL. */
static bool others_list(schema_compiler *c, const schema_conjunction *all, const json_t *source, const json_t *value) {
    for (size_t i = 0; i < all->n_parts; i++) {
        json_t *only = cria_schema_get(&all->parts[i], KEY_CONST), *list = cria_schema_get(&all->parts[i], KEY_ENUM);
        if ((only && !cria_schema_are_equal(c, only, value)) || (list && list != source && !is_in(c, list, value)))
            return false;
        if (is_in(c, cria_schema_get(&all->parts[i], KEY_EXCLUDED), value)) return false;
    }
    return true;
}

bool cria_schema_lists(schema_compiler *c, const schema_conjunction *all, const json_t *value) {
    return others_list(c, all, NULL, value);
}

bool cria_schema_each_listed(schema_compiler *c, const schema_conjunction *all,
                             bool (*visit)(void *context, json_t *value), void *context) {
    const schema_part *part = cria_schema_find(all, LISTING_KEYS);
    json_t *list = cria_schema_get(part, KEY_ENUM);
    for (size_t i = 0; i < (list ? json_array_size(list) : 1) && cria_rules_spend(c->rules, 1); i++) {
        json_t *value = list ? json_array_get(list, i) : cria_schema_get(part, KEY_CONST);
        if (others_list(c, all, list, value) && !visit(context, value)) return false;
    }
    return true;
}

static cria_rule word(schema_compiler *c, const char *text) {
    return cria_rule_text(c->rules, cria_str_of(text));
}

static cria_rule literal(schema_compiler *c, const schema_conjunction *all, json_t *value);

static cria_rule container_literal(schema_compiler *c, json_t *container) {
    size_t n_members = json_array_size(container) + json_object_size(container);
    cria_member *members = cria_arena_alloc(&c->arena, n_members, sizeof *members);
    if (!members) return cria_rules_no_memory(c->rules);
    void *entry = json_object_iter(container);
    for (size_t i = 0; i < n_members; i++, entry = json_object_iter_next(container, entry)) {
        json_t *value = entry ? json_object_iter_value(entry) : json_array_get(container, i);
        members[i] = (cria_member){literal(c, &(schema_conjunction){0}, value), .is_required = true};
        if (!entry) continue;
        members[i].rule = cria_schema_named_member(c, cria_schema_entry_key(entry), members[i].rule);
    }
    bool is_object = json_is_object(container);
    cria_rule items = cria_rule_members(c->rules, members, n_members, c->comma, is_object && c->options.any_order);
    return cria_schema_enclose(c, is_object ? "{}" : "[]", items, n_members == 0);
}

static schema_keyword listing_keyword(const schema_part *part) {
    return part->keywords & KEY_BIT(KEY_ENUM) ? KEY_ENUM : KEY_CONST;
}

/* Keywords for arrays or objects stand beside the list, so the container is compiled as one more schema. */
static cria_rule checked_container(schema_compiler *c, const schema_conjunction *all, json_t *container) {
    const schema_place *place = cria_schema_find(all, LISTING_KEYS)->place;
    schema_conjunction rest = *all;
    for (const schema_part *part; (part = cria_schema_find(&rest, LISTING_KEYS));)
        rest = cria_schema_without(c, &rest, part, listing_keyword(part));
    cria_schema_add(c, &rest, cria_schema_keep(c, cria_schema_exactly(c, container)), place->path, place);
    return cria_schema_value(c, &rest);
}

static cria_spelling spelling_of(const schema_compiler *c, const schema_conjunction *all) {
    return all->is_key ? cria_schema_key_spelling(c) : cria_schema_string_spelling(c, all->is_raw);
}

static cria_rule quoted(schema_compiler *c, const schema_conjunction *all, cria_rule text) {
    return all->is_key ? text : cria_schema_quote(c, text, all->is_raw);
}

static cria_rule string_literal(schema_compiler *c, const schema_conjunction *all, cria_str text) {
    if (all->keywords & STRING_KEYS && !cria_schema_matches(c, cria_schema_text(c, all, CRIA_SPELL_RAW), text))
        return CRIA_RULE_NOTHING;
    return quoted(c, all, cria_rule_spelled(c->rules, text, spelling_of(c, all)));
}

unsigned cria_schema_type_of(const json_t *value) {
    switch (json_typeof(value)) {
    case JSON_OBJECT: return TYPE_OBJECT;
    case JSON_ARRAY: return TYPE_ARRAY;
    case JSON_STRING: return TYPE_STRING;
    case JSON_INTEGER: return TYPE_INTEGER;
    case JSON_REAL: return json_real_value(value) == floor(json_real_value(value)) ? TYPE_INTEGER : TYPE_FRACTION;
    case JSON_NULL: return TYPE_NULL;
    default: return TYPE_BOOLEAN;
    }
}

/* The value, if the keywords for its type allow it. */
static cria_rule literal(schema_compiler *c, const schema_conjunction *all, json_t *value) {
    unsigned type = cria_schema_type_of(value) & cria_schema_allowed_types(all);
    if (type & TYPE_NULL) return word(c, "null");
    if (type & TYPE_BOOLEAN) return word(c, json_is_true(value) ? "true" : "false");
    if (type & TYPE_NUMBER) return cria_schema_number_literal(c, all, value);
    if (type & TYPE_STRING) return string_literal(c, all, cria_json_str(value));
    if (!type) return CRIA_RULE_NOTHING;
    bool has_keywords = all->keywords & (type & TYPE_ARRAY ? ARRAY_KEYS : OBJECT_KEYS);
    return has_keywords ? checked_container(c, all, value) : container_literal(c, value);
}

typedef struct {
    schema_compiler *c;
    const schema_conjunction *all;
    cria_rule choice;
} literal_choice;

static bool add_literal(void *context, json_t *value) {
    literal_choice *literals = context;
    literals->choice =
        cria_rule_either(literals->c->rules, literal(literals->c, literals->all, value), literals->choice);
    return true;
}

/* ---- Values ---- */

static cria_rule word_unless_excluded(schema_compiler *c, const schema_conjunction *all, const json_t *value,
                                      const char *text) {
    return cria_schema_lists(c, all, value) ? word(c, text) : CRIA_RULE_NOTHING;
}

static cria_rule by_type(schema_compiler *c, const schema_conjunction *all, unsigned types) {
    cria_rule choices[7];
    size_t n = 0;
    if (types & TYPE_NULL) choices[n++] = word_unless_excluded(c, all, json_null(), "null");
    if (types & TYPE_BOOLEAN) choices[n++] = word_unless_excluded(c, all, json_true(), "true");
    if (types & TYPE_BOOLEAN) choices[n++] = word_unless_excluded(c, all, json_false(), "false");
    if (types & TYPE_NUMBER) choices[n++] = cria_schema_number(c, all, types & TYPE_NUMBER);
    if (types & TYPE_STRING) choices[n++] = quoted(c, all, cria_schema_text(c, all, spelling_of(c, all)));
    if (types & TYPE_ARRAY) choices[n++] = cria_schema_array(c, all);
    if (types & TYPE_OBJECT) choices[n++] = cria_schema_object(c, all);
    return n ? cria_rule_choice(c->rules, choices, n) : CRIA_RULE_NOTHING;
}

/* Several schemas often contradict each other on purpose, to rule a branch out. A single one never does. */
bool cria_schema_forgives(const schema_compiler *c, const schema_conjunction *all) {
    if (!c->options.relaxed || all->is_key) return false;
    return c->forgives || (all->n_parts == 1 && !all->parts->place->is_test);
}

/* What stands in for a conjunction that no value satisfies: the same without its list, or else only its type. */
static cria_rule forgiven(schema_compiler *c, const schema_conjunction *all) {
    const schema_part *part = cria_schema_find(all, LISTING_KEYS);
    if (part) {
        cria_schema_note(c, CRIA_LOG_WARNING, cria_schema_path(c, part, listing_keyword(part)), "contradicts the rest",
                         "no value of it satisfies the schema");
        schema_conjunction rest = cria_schema_without(c, all, part, listing_keyword(part));
        return cria_schema_value(c, &rest);
    }
    const char *path = all->n_parts ? all->parts[all->n_parts - 1].place->path : c->options.name;
    cria_schema_note(c, CRIA_LOG_WARNING, path, "contradicts itself",
                     "no value satisfies it, so only its type is kept");
    unsigned types = cria_schema_generated_types(c, all);
    return by_type(c, &(schema_conjunction){.is_raw = all->is_raw}, types ? types : TYPE_ANY);
}

static cria_rule by_list(schema_compiler *c, const schema_conjunction *all) {
    literal_choice literals = {c, all, CRIA_RULE_NOTHING};
    cria_schema_each_listed(c, all, add_literal, &literals);
    return literals.choice;
}

static cria_rule compile(schema_compiler *c, const schema_conjunction *all) {
    if (all->keywords & BRANCHING_KEYS) return cria_schema_branches(c, all);
    cria_rule rule =
        all->keywords & LISTING_KEYS ? by_list(c, all) : by_type(c, all, cria_schema_generated_types(c, all));
    return rule == CRIA_RULE_NOTHING && cria_schema_forgives(c, all) ? forgiven(c, all) : rule;
}

/* The same bytes for equal conjunctions. Empty after a failure. */
static cria_str identity_of(schema_compiler *c, const schema_conjunction *all) {
    size_t n_words = 2 * all->n_parts + 2;
    if (!cria_rules_spend(c->rules, n_words)) return (cria_str){0};
    uint64_t *words = cria_arena_alloc(&c->arena, n_words, sizeof *words);
    if (!words) {
        cria_rules_no_memory(c->rules);
        return (cria_str){0};
    }
    words[0] = all->is_raw | all->is_key << 1 | c->is_permissive << 2 | c->forgives << 3;
    words[1] = (uintptr_t)all->discriminator.data;
    for (size_t i = 0; i < all->n_parts; i++) {
        words[2 * i + 2] = (uintptr_t)all->parts[i].place->schema;
        words[2 * i + 3] = all->parts[i].keywords << 1 | all->parts[i].place->is_test;
    }
    return (cria_str){(const char *)words, n_words * sizeof *words};
}

static cria_rule compile_later(schema_compiler *c, const schema_conjunction *all) {
    cria_rule reference = cria_rule_declare(c->rules);
    return cria_array_push(&c->tasks, (schema_task){*all, reference}) ? reference : cria_rules_no_memory(c->rules);
}

static cria_rule compile_now(schema_compiler *c, const schema_conjunction *all) {
    if (c->depth == MAX_DEPTH)
        return cria_rules_fail(c->rules, CRIA_ERR_LIMIT, "%s nests more than %d deep", c->options.name, MAX_DEPTH);
    c->depth++;
    cria_rule rule = compile(c, all);
    c->depth--;
    return rule;
}

/* Equal conjunctions share one rule, which is how recursion ends. Keys get intersected, so they have no references. */
cria_rule cria_schema_value(schema_compiler *c, const schema_conjunction *all) {
    if (all->is_false || !cria_rules_spend(c->rules, 8)) return CRIA_RULE_NOTHING;
    cria_str identity = identity_of(c, all);
    if (identity.len == 0) return CRIA_RULE_NOTHING;
    cria_rule rule = cria_map_get(&c->compiled, identity);
    if (rule != CRIA_MAP_ABSENT) return rule;
    rule = !all->is_key && (all->follows_ref || all->n_parts == 0) ? compile_later(c, all) : compile_now(c, all);
    return cria_map_put(&c->compiled, identity, rule) ? rule : cria_rules_no_memory(c->rules);
}

/* ---- Schemas ---- */

/* Defines the references that are still open, and gives the rule back. */
static cria_rule complete(schema_compiler *c, cria_rule rule) {
    for (size_t i = 0; i < c->tasks.len && cria_rules_ok(c->rules); i++) {
        schema_task task = c->tasks.data[i];
        cria_rule_define(c->rules, task.reference, compile(c, &task.conjunction));
    }
    c->tasks.len = 0;
    return rule;
}

/* While nothing matches, it asks for less: first without hints, and then, if relaxed, without contradictions. */
static cria_rule compile_root(schema_compiler *c, const schema_conjunction *all) {
    cria_rule rule = complete(c, cria_schema_value(c, all));
    if (all->is_false || !cria_rule_has_no_match(c->rules, rule)) return rule;
    if (!c->is_permissive) {
        c->is_permissive = true;
        rule = complete(c, cria_schema_value(c, all));
        c->is_permissive = false;
    }
    if (!c->options.relaxed || !cria_rule_has_no_match(c->rules, rule)) return rule;
    c->forgives = true;
    rule = complete(c, cria_schema_value(c, all));
    return cria_rule_has_no_match(c->rules, rule) ? complete(c, forgiven(c, all)) : rule;
}

/* Bounded, so that a weak model cannot fill its context with blanks. */
cria_rule cria_rule_json_space(cria_rules *rules) {
    const char *problem;
    return cria_rule_regex(rules, cria_str_of("^(| |\n{1,2}[ \t]{0,32})$"), CRIA_SPELL_RAW, &problem);
}

cria_rule cria_rule_schema(cria_rules *rules, const json_t *schema, cria_schema_options options) {
    if (!options.name) options.name = "$";
    if (!options.document) options.document = schema;
    bool is_permissive = json_is_true(json_object_get(options.document, "x-permissive"));
    options.any_order |= is_permissive;
    schema_compiler c = {.rules = rules, .options = options, .is_permissive = is_permissive};
    c.space = options.compact ? CRIA_RULE_EMPTY : cria_rule_json_space(rules);
    c.comma = cria_rule_then(rules, word(&c, ","), c.space);
    c.colon = cria_rule_then(rules, word(&c, ":"), c.space);

    schema_conjunction all = {.is_raw = options.raw_string_until.len > 0};
    cria_schema_add(&c, &all, (json_t *)schema, options.name, NULL);
    cria_rule rule = compile_root(&c, &all);

    cria_free(c.tasks.data);
    cria_map_deinit(&c.compiled);
    json_decref(c.derived);
    cria_map_deinit(&c.derived_from);
    for (size_t i = 0; i < CRIA_COUNT(c.patterns); i++) cria_map_deinit(&c.patterns[i]);
    cria_map_deinit(&c.logged);
    cria_arena_deinit(&c.arena);
    return rule;
}
