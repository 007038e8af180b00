/* Compiles a conjunction, by way of its alternatives, its listed values or its types. */
#include "text/grammar/schema/compiler.h"

#include "base/json.h"
#include "text/grammar/regex.h"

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

static bool are_equal(schema_compiler *c, const json_t *a, const json_t *b) {
    if (!cria_rules_spend(c->rules, 2 * weight_of(b))) return false;
    if (json_is_number(a) && json_is_number(b) && json_typeof(a) != json_typeof(b))
        return json_number_value(a) == json_number_value(b);
    return json_equal(a, b);
}

static bool is_in(schema_compiler *c, const json_t *list, const json_t *value) {
    for (size_t i = 0; i < json_array_size(list) && cria_rules_ok(c->rules); i++)
        if (are_equal(c, json_array_get(list, i), value)) return true;
    return false;
}

/* The value is known to be in the list `source`, if that is not NULL. */
static bool others_list(schema_compiler *c, const schema_conjunction *all, const json_t *source, const json_t *value) {
    for (size_t i = 0; i < all->n_parts; i++) {
        json_t *only = cria_schema_get(&all->parts[i], KEY_CONST), *list = cria_schema_get(&all->parts[i], KEY_ENUM);
        if ((only && !are_equal(c, only, value)) || (list && list != source && !is_in(c, list, value))) return false;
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
        cria_str key = {json_object_iter_key(entry), json_object_iter_key_len(entry)};
        members[i].rule = cria_schema_named_member(c, key, members[i].rule);
    }
    bool is_object = json_is_object(container);
    cria_rule items = cria_rule_members(c->rules, members, n_members, c->comma, is_object && c->options.any_order);
    return cria_schema_enclose(c, is_object ? "{}" : "[]", items, n_members == 0);
}

static cria_rule string_literal(schema_compiler *c, const schema_conjunction *all, cria_str text) {
    if (all->keywords & STRING_KEYS && !cria_schema_matches(c, cria_schema_text(c, all, CRIA_SPELL_RAW), text))
        return CRIA_RULE_NOTHING;
    cria_rule spelled = cria_rule_spelled(c->rules, text, cria_schema_string_spelling(c, all->is_raw));
    return cria_schema_quote(c, spelled, all->is_raw);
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
    uint32_t unchecked = all->keywords & (type & TYPE_ARRAY ? ARRAY_KEYS : OBJECT_KEYS);
    if (unchecked) cria_schema_refuse_keyword(c, all, __builtin_ctz(unchecked), "it stands beside enum or const");
    return container_literal(c, value);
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

/* ---- anyOf and oneOf ---- */

/* Each branch is compiled together with all that stands beside it. */
static cria_rule alternatives(schema_compiler *c, const schema_conjunction *all, const schema_part *part) {
    schema_keyword keyword = part->keywords & KEY_BIT(KEY_ANY_OF) ? KEY_ANY_OF : KEY_ONE_OF;
    json_t *list = cria_schema_get(part, keyword);
    const char *path = cria_schema_path(c, part, keyword);
    schema_conjunction beside = cria_schema_without(c, all, part, keyword);
    json_t *discriminator = json_object_get(json_object_get(part->place->schema, "discriminator"), "propertyName");
    if (json_is_string(discriminator)) beside.discriminator = cria_json_str(discriminator);

    size_t n_branches = json_array_size(list);
    if (!cria_rules_spend(c->rules, 16 * n_branches)) return CRIA_RULE_NOTHING;
    schema_conjunction *branches = cria_arena_alloc(&c->arena, n_branches, sizeof *branches);
    if (!branches) return cria_rules_no_memory(c->rules);
    cria_rule choice = CRIA_RULE_NOTHING;
    for (size_t i = 0; i < n_branches; i++) {
        branches[i] = beside;
        cria_schema_add(c, &branches[i], json_array_get(list, i), cria_schema_item_path(c, path, i), part->place);
        choice = cria_rule_either(c->rules, cria_schema_value(c, &branches[i]), choice);
    }
    if (keyword == KEY_ONE_OF && !cria_schema_are_exclusive(c, branches, n_branches))
        cria_schema_refuse(c, path, "a value might match two branches; use anyOf, or give each a required const");
    return choice;
}

/* ---- Values ---- */

static cria_rule by_type(schema_compiler *c, const schema_conjunction *all) {
    unsigned types = cria_schema_generated_types(all);
    cria_rule choices[6];
    size_t n = 0;
    if (types & TYPE_NULL) choices[n++] = word(c, "null");
    if (types & TYPE_BOOLEAN) choices[n++] = cria_schema_builtin(c, "^(true|false)$");
    if (types & TYPE_NUMBER) choices[n++] = cria_schema_number(c, all, !(types & TYPE_FRACTION));
    if (types & TYPE_STRING)
        choices[n++] =
            cria_schema_quote(c, cria_schema_text(c, all, cria_schema_string_spelling(c, all->is_raw)), all->is_raw);
    if (types & TYPE_ARRAY) choices[n++] = cria_schema_array(c, all);
    if (types & TYPE_OBJECT) choices[n++] = cria_schema_object(c, all);
    return n ? cria_rule_choice(c->rules, choices, n) : CRIA_RULE_NOTHING;
}

static cria_rule compile(schema_compiler *c, const schema_conjunction *all) {
    const schema_part *branching = cria_schema_find(all, BRANCHING_KEYS);
    if (branching) return alternatives(c, all, branching);
    if (!(all->keywords & LISTING_KEYS)) return by_type(c, all);
    literal_choice literals = {c, all, CRIA_RULE_NOTHING};
    cria_schema_each_listed(c, all, add_literal, &literals);
    return literals.choice;
}

/* Equal conjunctions share one reference, which is how recursion ends. */
static cria_rule reference_to(schema_compiler *c, const schema_conjunction *all) {
    size_t n_words = 2 * all->n_parts + 2;
    uintptr_t *words = cria_arena_alloc(&c->arena, n_words, sizeof *words);
    if (!words) return cria_rules_no_memory(c->rules);
    words[0] = all->is_raw;
    words[1] = (uintptr_t)all->discriminator.data;
    for (size_t i = 0; i < all->n_parts; i++) {
        words[2 * i + 2] = (uintptr_t)all->parts[i].place->schema;
        words[2 * i + 3] = all->parts[i].keywords;
    }
    cria_str key = {(const char *)words, n_words * sizeof *words};
    cria_rule reference = cria_map_get(&c->references, key);
    if (reference != CRIA_MAP_ABSENT) return reference;
    reference = cria_rule_declare(c->rules);
    bool ok =
        cria_map_put(&c->references, key, reference) && cria_array_push(&c->tasks, (schema_task){*all, reference});
    return ok ? reference : cria_rules_no_memory(c->rules);
}

cria_rule cria_schema_value(schema_compiler *c, const schema_conjunction *all) {
    if (all->is_false || !cria_rules_spend(c->rules, 8)) return CRIA_RULE_NOTHING;
    if (all->follows_ref || all->n_parts == 0) return reference_to(c, all);
    if (c->depth == MAX_DEPTH)
        return cria_rules_fail(c->rules, CRIA_ERR_LIMIT, "%s nests more than %d deep", c->options.name, MAX_DEPTH);
    c->depth++;
    cria_rule rule = compile(c, all);
    c->depth--;
    return rule;
}

/* Bounded, so that a weak model cannot fill its context with blanks. */
cria_rule cria_rule_json_space(cria_rules *rules) {
    const char *problem;
    return cria_rule_regex(rules, cria_str_of("^(| |\n{1,2}[ \t]{0,32})$"), CRIA_SPELL_RAW, &problem);
}

cria_rule cria_rule_schema(cria_rules *rules, const json_t *schema, cria_schema_options options) {
    if (!options.name) options.name = "$";
    if (!options.document) options.document = schema;
    schema_compiler c = {.rules = rules, .options = options};
    c.space = options.compact ? CRIA_RULE_EMPTY : cria_rule_json_space(rules);
    c.comma = cria_rule_then(rules, word(&c, ","), c.space);
    c.colon = cria_rule_then(rules, word(&c, ":"), c.space);

    schema_conjunction all = {.is_raw = options.raw_string_until.len > 0};
    cria_schema_add(&c, &all, (json_t *)schema, options.name, NULL);
    cria_rule rule = cria_schema_value(&c, &all);
    for (size_t i = 0; i < c.tasks.len && cria_rules_ok(rules); i++) {
        schema_task task = c.tasks.data[i];
        cria_rule_define(rules, task.reference, compile(&c, &task.conjunction));
    }

    cria_free(c.tasks.data);
    cria_map_deinit(&c.references);
    for (size_t i = 0; i < CRIA_COUNT(c.patterns); i++) cria_map_deinit(&c.patterns[i]);
    cria_map_deinit(&c.logged);
    cria_arena_deinit(&c.arena);
    return rule;
}
