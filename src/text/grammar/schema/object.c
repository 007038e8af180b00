/* Objects: the named properties, each once at most, and then any others. */
#include "text/grammar/schema/compiler.h"

#include "base/json.h"

typedef struct {
    schema_compiler *c;
    const schema_conjunction *all;
    schema_conjunction key_schema; /* From propertyNames. */
    cria_map index_of;
    CRIA_ARRAY(cria_member) members;
    size_t n_required;
    cria_rule named_keys;
} object;

/* ---- Values ---- */

/* A key is known by its name, or else only by the one entry of patternProperties that it matches, if any. */
typedef struct {
    const cria_str *name;
    const void *pattern_entry;
} known_key;

static cria_str key_of(void *entry) {
    return (cria_str){json_object_iter_key(entry), json_object_iter_key_len(entry)};
}

static const char *entry_path(schema_compiler *c, const schema_part *part, schema_keyword keyword, cria_str key) {
    return cria_schema_member_path(c, cria_schema_path(c, part, keyword), key);
}

static cria_rule entry_pattern(schema_compiler *c, const schema_part *part, void *entry, cria_spelling spelling) {
    bool is_enforced;
    const char *path = entry_path(c, part, KEY_PATTERN_PROPERTIES, key_of(entry));
    cria_rule rule = cria_schema_pattern(c, key_of(entry), spelling, path, &is_enforced);
    return is_enforced ? rule : cria_rule_any_text(c->rules, spelling);
}

static void add_value_schemas(schema_compiler *c, const schema_part *part, known_key key, schema_conjunction *value) {
    json_t *properties = cria_schema_get(part, KEY_PROPERTIES);
    json_t *declared = key.name ? json_object_getn(properties, key.name->data, key.name->len) : NULL;
    if (declared) cria_schema_add(c, value, declared, entry_path(c, part, KEY_PROPERTIES, *key.name), NULL);

    bool is_described = declared != NULL;
    json_t *patterns = cria_schema_get(part, KEY_PATTERN_PROPERTIES);
    for (void *entry = json_object_iter(patterns); entry && cria_rules_spend(c->rules, 1);
         entry = json_object_iter_next(patterns, entry)) {
        bool matches = key.name ? cria_schema_matches(c, entry_pattern(c, part, entry, CRIA_SPELL_RAW), *key.name)
                                : entry == key.pattern_entry;
        if (!matches) continue;
        const char *path = entry_path(c, part, KEY_PATTERN_PROPERTIES, key_of(entry));
        cria_schema_add(c, value, json_object_iter_value(entry), path, NULL);
        is_described = true;
    }
    json_t *others = cria_schema_get(part, KEY_ADDITIONAL_PROPERTIES);
    if (others && !is_described)
        cria_schema_add(c, value, others, cria_schema_path(c, part, KEY_ADDITIONAL_PROPERTIES), NULL);
}

static schema_conjunction value_schema(schema_compiler *c, const schema_conjunction *all, known_key key) {
    schema_conjunction value = {0};
    for (size_t i = 0; i < all->n_parts; i++) add_value_schemas(c, &all->parts[i], key, &value);
    return value;
}

schema_conjunction cria_schema_property(schema_compiler *c, const schema_conjunction *all, cria_str name) {
    return value_schema(c, all, (known_key){.name = &name});
}

/* ---- Keys ---- */

static void read_key_schema(object *o) {
    for (size_t i = 0; i < o->all->n_parts; i++) {
        const schema_part *part = &o->all->parts[i];
        json_t *schema = cria_schema_get(part, KEY_PROPERTY_NAMES);
        if (schema)
            cria_schema_add(o->c, &o->key_schema, schema, cria_schema_path(o->c, part, KEY_PROPERTY_NAMES), NULL);
    }
    if (o->key_schema.keywords & BRANCHING_KEYS)
        cria_schema_refuse_keyword(o->c, o->all, KEY_PROPERTY_NAMES, "it has anyOf or oneOf");
}

typedef struct {
    cria_rules *rules;
    cria_spelling spelling;
    cria_rule choice;
} listed_keys;

static bool add_listed_key(void *context, json_t *value) {
    listed_keys *keys = context;
    if (!json_is_string(value)) return true;
    cria_rule key = cria_rule_spelled(keys->rules, cria_json_str(value), keys->spelling);
    keys->choice = cria_rule_either(keys->rules, key, keys->choice);
    return true;
}

static cria_rule allowed_keys(object *o, cria_spelling spelling) {
    if (!(cria_schema_allowed_types(&o->key_schema) & TYPE_STRING)) return CRIA_RULE_NOTHING;
    cria_rule text = cria_schema_text(o->c, &o->key_schema, spelling);
    if (!(o->key_schema.keywords & LISTING_KEYS)) return text;
    listed_keys keys = {o->c->rules, spelling, CRIA_RULE_NOTHING};
    cria_schema_each_listed(o->c, &o->key_schema, add_listed_key, &keys);
    return cria_rule_both(o->c->rules, keys.choice, text);
}

/* ---- Named properties ---- */

static void add_named(object *o, cria_str name, bool is_required) {
    schema_compiler *c = o->c;
    uint32_t index = cria_map_get(&o->index_of, name);
    if (index == CRIA_MAP_ABSENT) {
        cria_rule key = cria_rule_spelled(c->rules, name, cria_schema_key_spelling(c));
        o->named_keys = cria_rule_either(c->rules, key, o->named_keys);
        schema_conjunction value = cria_schema_property(c, o->all, name);
        if (o->all->keywords & KEY_BIT(KEY_PROPERTY_NAMES))
            value.is_false |= !cria_schema_matches(c, allowed_keys(o, CRIA_SPELL_RAW), name);
        cria_member member = {.rule = cria_schema_named_member(c, name, cria_schema_value(c, &value))};
        index = o->members.len;
        if (!cria_array_push(&o->members, member) || !cria_map_put(&o->index_of, name, index))
            cria_rules_no_memory(c->rules);
    }
    if (index >= o->members.len) return;
    o->n_required += is_required && !o->members.data[index].is_required;
    o->members.data[index].is_required |= is_required;
}

static void add_all_named(object *o) {
    const schema_conjunction *all = o->all;
    for (size_t i = 0; i < all->n_parts; i++) {
        json_t *properties = cria_schema_get(&all->parts[i], KEY_PROPERTIES);
        for (void *entry = json_object_iter(properties); entry; entry = json_object_iter_next(properties, entry))
            add_named(o, key_of(entry), false);
    }
    for (size_t i = 0; i < all->n_parts; i++) {
        json_t *required = cria_schema_get(&all->parts[i], KEY_REQUIRED);
        for (size_t k = 0; k < json_array_size(required); k++)
            add_named(o, cria_json_str(json_array_get(required, k)), true);
    }
    if (all->discriminator.len > 0) add_named(o, all->discriminator, true);
}

/* ---- Other properties ---- */

/* A schema that describes some keys seldom wants invented ones, so it has to ask for them. */
static bool has_undescribed_keys(const schema_conjunction *all) {
    bool is_asked = false;
    for (size_t i = 0; i < all->n_parts; i++) {
        json_t *others = cria_schema_get(&all->parts[i], KEY_ADDITIONAL_PROPERTIES);
        is_asked |= others && !json_is_false(others);
    }
    return is_asked || !(all->keywords & KEY_RANGE(KEY_PROPERTIES, KEY_ADDITIONAL_PROPERTIES));
}

bool cria_schema_has_unnamed_keys(const schema_conjunction *all) {
    return has_undescribed_keys(all) || all->keywords & KEY_BIT(KEY_PATTERN_PROPERTIES);
}

/* The keys that have no name of their own and match no pattern but that of `own_entry`, which may be NULL. */
static cria_rule unnamed_keys(object *o, const void *own_entry) {
    schema_compiler *c = o->c;
    cria_spelling spelling = cria_schema_key_spelling(c);
    /* These have one spelling each, so no escape can disguise a key that is taken. */
    cria_rule keys = cria_rule_any_text(c->rules, spelling), taken = o->named_keys;
    for (size_t i = 0; i < o->all->n_parts; i++) {
        const schema_part *part = &o->all->parts[i];
        json_t *patterns = cria_schema_get(part, KEY_PATTERN_PROPERTIES);
        for (void *entry = json_object_iter(patterns); entry && cria_rules_ok(c->rules);
             entry = json_object_iter_next(patterns, entry)) {
            cria_rule pattern = entry_pattern(c, part, entry, spelling);
            if (entry == own_entry)
                keys = pattern;
            else
                taken = cria_rule_either(c->rules, pattern, taken);
        }
    }
    if (!own_entry && taken == CRIA_RULE_NOTHING) return allowed_keys(o, spelling);
    if (o->all->keywords & KEY_BIT(KEY_PROPERTY_NAMES))
        keys = cria_rule_both(c->rules, keys, allowed_keys(o, spelling));
    return cria_rule_except(c->rules, keys, taken);
}

static cria_rule unnamed_member(object *o, const void *own_entry) {
    schema_compiler *c = o->c;
    cria_rule keys = unnamed_keys(o, own_entry);
    if (c->options.bare_keys) keys = cria_rule_both(c->rules, keys, cria_schema_builtin(c, "^[^\\s:,{}[\\]<]+$"));
    schema_conjunction value = value_schema(c, o->all, (known_key){.pattern_entry = own_entry});
    return cria_schema_member(c, keys, cria_schema_value(c, &value));
}

static cria_rule any_unnamed_member(object *o) {
    cria_rule choice = has_undescribed_keys(o->all) ? unnamed_member(o, NULL) : CRIA_RULE_NOTHING;
    for (size_t i = 0; i < o->all->n_parts; i++) {
        json_t *patterns = cria_schema_get(&o->all->parts[i], KEY_PATTERN_PROPERTIES);
        for (void *entry = json_object_iter(patterns); entry; entry = json_object_iter_next(patterns, entry))
            choice = cria_rule_either(o->c->rules, unnamed_member(o, entry), choice);
    }
    return choice;
}

/* ---- Objects ---- */

/* How many unnamed members there may be. Keys can repeat among them, so they cannot make up a minimum above 1. */
static uint32_t read_counts(object *o, bool *may_be_empty) {
    uint32_t min, max;
    cria_schema_counts(o->all, KEY_MIN_PROPERTIES, &min, &max);
    *may_be_empty = min == 0 && o->n_required == 0;
    if (min > cria_max(o->n_required, 1) || min > max)
        cria_schema_refuse_keyword(o->c, o->all, KEY_MIN_PROPERTIES, "list that many keys under required");
    if (max >= o->members.len) return max == CRIA_UNLIMITED ? max : max - o->members.len;
    cria_schema_refuse_keyword(o->c, o->all, KEY_MAX_PROPERTIES, "it is below the number of named properties");
    return 0;
}

cria_rule cria_schema_object(schema_compiler *c, const schema_conjunction *all) {
    cria_rules *rules = c->rules;
    object o = {.c = c, .all = all};
    read_key_schema(&o);
    add_all_named(&o);
    bool may_be_empty;
    uint32_t max_unnamed = read_counts(&o, &may_be_empty);
    if (max_unnamed > 0 && cria_schema_has_unnamed_keys(all)) {
        cria_rule one = any_unnamed_member(&o);
        uint32_t max_more = max_unnamed - (max_unnamed != CRIA_UNLIMITED);
        cria_rule more = cria_rule_repeat(rules, cria_rule_then(rules, c->comma, one), 0, max_more);
        if (!cria_array_push(&o.members, (cria_member){.rule = cria_rule_then(rules, one, more)}))
            cria_rules_no_memory(rules);
    }
    cria_rule members = cria_rule_members(rules, o.members.data, o.members.len, c->comma, c->options.any_order);
    cria_map_deinit(&o.index_of);
    cria_free(o.members.data);
    return cria_schema_enclose(c, "{}", members, may_be_empty);
}
