/* Objects: the named properties, each once at most, and then any others. Required ones keep the order in which a schema
 * lists them, which authors rely on to have a reason written before its answer. */
#include "text/grammar/schema/compiler.h"

#include "base/json.h"

typedef struct {
    schema_compiler *c;
    const schema_conjunction *all;
    schema_conjunction key_schema; /* From propertyNames. */
    cria_map index_of;
    CRIA_ARRAY(cria_str) names;
    CRIA_ARRAY(uint32_t) queues; /* Which part gives each its place. */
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

static const char *entry_path(schema_compiler *c, const schema_part *part, schema_keyword keyword, cria_str key) {
    return cria_schema_member_path(c, cria_schema_path(c, part, keyword), key);
}

static cria_rule entry_pattern(schema_compiler *c, const schema_part *part, void *entry, cria_spelling spelling) {
    bool is_enforced;
    const char *path = entry_path(c, part, KEY_PATTERN_PROPERTIES, cria_schema_entry_key(entry));
    cria_rule rule = cria_schema_pattern(c, cria_schema_entry_key(entry), spelling, path, &is_enforced);
    return is_enforced ? rule : cria_rule_any_text(c->rules, spelling);
}

static void add_value_schemas(schema_compiler *c, const schema_part *part, known_key key, schema_conjunction *value) {
    json_t *properties = cria_schema_get(part, KEY_PROPERTIES);
    json_t *declared = key.name ? json_object_getn(properties, key.name->data, key.name->len) : NULL;
    if (declared) cria_schema_add_inner(c, value, declared, entry_path(c, part, KEY_PROPERTIES, *key.name), part);

    bool is_described = declared != NULL;
    json_t *patterns = cria_schema_get(part, KEY_PATTERN_PROPERTIES);
    for (void *entry = json_object_iter(patterns); entry && cria_rules_spend(c->rules, 1);
         entry = json_object_iter_next(patterns, entry)) {
        bool matches = key.name ? cria_schema_matches(c, entry_pattern(c, part, entry, CRIA_SPELL_RAW), *key.name)
                                : entry == key.pattern_entry;
        if (!matches) continue;
        const char *path = entry_path(c, part, KEY_PATTERN_PROPERTIES, cria_schema_entry_key(entry));
        cria_schema_add_inner(c, value, json_object_iter_value(entry), path, part);
        is_described = true;
    }
    json_t *others = cria_schema_get(part, KEY_ADDITIONAL_PROPERTIES);
    if (others && !is_described)
        cria_schema_add_inner(c, value, others, cria_schema_path(c, part, KEY_ADDITIONAL_PROPERTIES), part);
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
            cria_schema_add_inner(o->c, &o->key_schema, schema, cria_schema_path(o->c, part, KEY_PROPERTY_NAMES), part);
    }
}

static bool key_fits(schema_compiler *c, const schema_conjunction *key_schema, cria_str name) {
    cria_rule key = cria_rule_spelled(c->rules, name, cria_schema_key_spelling(c));
    return cria_rule_both(c->rules, key, cria_schema_value(c, key_schema)) != CRIA_RULE_NOTHING;
}

/* ---- Named properties ---- */

static void add_named(object *o, cria_str name, bool is_required, uint32_t queue) {
    schema_compiler *c = o->c;
    uint32_t index = cria_map_get(&o->index_of, name);
    if (index == CRIA_MAP_ABSENT) {
        cria_rule key = cria_rule_spelled(c->rules, name, cria_schema_key_spelling(c));
        o->named_keys = cria_rule_either(c->rules, key, o->named_keys);
        schema_conjunction value = cria_schema_property(c, o->all, name);
        if (o->all->keywords & KEY_BIT(KEY_PROPERTY_NAMES)) value.is_false |= !key_fits(c, &o->key_schema, name);
        cria_member member = {.rule = cria_schema_named_member(c, name, cria_schema_value(c, &value))};
        index = o->members.len;
        if (!cria_array_push(&o->members, member) || !cria_array_push(&o->names, name) ||
            !cria_array_push(&o->queues, queue) || !cria_map_put(&o->index_of, name, index))
            cria_rules_no_memory(c->rules);
    }
    if (index >= o->members.len) return;
    if (is_required && cria_schema_forgives(c, o->all) && o->members.data[index].rule == CRIA_RULE_NOTHING) {
        cria_schema_note(c, CRIA_LOG_WARNING, cria_schema_member_path(c, o->all->parts->place->path, name),
                         "contradicts itself", "it is both required and forbidden");
        o->members.data[index].rule = cria_schema_named_member(c, name, cria_schema_value(c, &(schema_conjunction){0}));
    }
    o->n_required += is_required && !o->members.data[index].is_required;
    o->members.data[index].is_required |= is_required;
}

/* Many encoders sort an object's keys. If `required` shows that the author had another order, this one means nothing.
 */
static bool were_sorted(const schema_part *part) {
    json_t *properties = cria_schema_get(part, KEY_PROPERTIES), *required = cria_schema_get(part, KEY_REQUIRED);
    const char *last = "";
    for (void *entry = json_object_iter(properties); entry; entry = json_object_iter_next(properties, entry)) {
        if (strcmp(last, json_object_iter_key(entry)) > 0) return false;
        last = json_object_iter_key(entry);
    }
    for (size_t i = 1; i < json_array_size(required); i++)
        if (strcmp(json_string_value(json_array_get(required, i - 1)), json_string_value(json_array_get(required, i))) >
            0)
            return true;
    return false;
}

static void add_declared(object *o, bool by_tests) {
    for (size_t i = 0; i < o->all->n_parts; i++) {
        const schema_part *part = &o->all->parts[i];
        json_t *properties = part->place->is_test == by_tests ? cria_schema_get(part, KEY_PROPERTIES) : NULL;
        if (!properties) continue;
        uint32_t queue = by_tests || were_sorted(part) ? 0 : i + 1;
        for (void *entry = json_object_iter(properties); entry; entry = json_object_iter_next(properties, entry))
            add_named(o, cria_schema_entry_key(entry), false, queue);
    }
}

static void add_all_named(object *o) {
    const schema_conjunction *all = o->all;
    add_declared(o, false);
    add_declared(o, true); /* Last, so that tests have no say in the order. */
    for (size_t i = 0; i < all->n_parts; i++) {
        json_t *required = cria_schema_get(&all->parts[i], KEY_REQUIRED);
        for (size_t k = 0; k < json_array_size(required); k++)
            add_named(o, cria_json_str(json_array_get(required, k)), true, 0);
    }
    if (all->discriminator.len > 0) add_named(o, all->discriminator, true, 0);
}

/* ---- Other properties ---- */

/* A schema that describes some keys seldom wants invented ones, so it has to ask for them. */
static bool has_undescribed_keys(const schema_compiler *c, const schema_conjunction *all) {
    bool is_asked = false, is_described = false;
    for (size_t i = 0; i < all->n_parts; i++) {
        const schema_part *part = &all->parts[i];
        json_t *others = cria_schema_get(part, KEY_ADDITIONAL_PROPERTIES);
        if (json_is_false(others)) return false;
        if (!cria_schema_hints(c, part)) continue;
        is_asked |= others != NULL;
        is_described |= json_object_size(cria_schema_get(part, KEY_PROPERTIES)) > 0 ||
                        json_object_size(cria_schema_get(part, KEY_PATTERN_PROPERTIES)) > 0;
    }
    return is_asked || !is_described;
}

bool cria_schema_has_unnamed_keys(const schema_compiler *c, const schema_conjunction *all) {
    return has_undescribed_keys(c, all) || all->keywords & KEY_BIT(KEY_PATTERN_PROPERTIES);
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
    bool is_compared = own_entry || taken != CRIA_RULE_NOTHING || o->all->keywords & KEY_BIT(KEY_SOME_UNNAMED);
    if (!is_compared) return cria_schema_value(c, &o->key_schema);
    if (o->all->keywords & KEY_BIT(KEY_PROPERTY_NAMES))
        keys = cria_rule_both(c->rules, keys, cria_schema_value(c, &o->key_schema));
    return cria_rule_except(c->rules, keys, taken);
}

/* What a part with KEY_SOME_MEMBER or KEY_SOME_UNNAMED demands of a property. */
static json_t *demand_of(const schema_part *part, size_t index) {
    schema_keyword keyword = part->keywords & KEY_BIT(KEY_SOME_MEMBER) ? KEY_SOME_MEMBER : KEY_SOME_UNNAMED;
    return json_array_get(cria_schema_get(part, keyword), index);
}

/* If `meets_demands`, it is a property that every KEY_SOME_UNNAMED asks for. */
static cria_rule unnamed_member(object *o, const void *own_entry, bool meets_demands) {
    schema_compiler *c = o->c;
    cria_rule keys = unnamed_keys(o, own_entry);
    if (c->options.bare_keys) keys = cria_rule_both(c->rules, keys, cria_schema_builtin(c, "^[^\\s:,{}[\\]<]+$"));
    schema_conjunction key = {.is_key = true}, value = value_schema(c, o->all, (known_key){.pattern_entry = own_entry});
    for (size_t i = 0; i < o->all->n_parts && meets_demands; i++) {
        const schema_part *part = &o->all->parts[i];
        if (!(part->keywords & KEY_BIT(KEY_SOME_UNNAMED))) continue;
        cria_schema_add_inner(c, &key, demand_of(part, 0), part->place->path, part);
        cria_schema_add_inner(c, &value, demand_of(part, 1), part->place->path, part);
    }
    if (meets_demands) keys = cria_rule_both(c->rules, keys, cria_schema_value(c, &key));
    return cria_schema_member(c, keys, cria_schema_value(c, &value));
}

static cria_rule any_unnamed_member(object *o, bool meets_demands) {
    cria_rule choice = has_undescribed_keys(o->c, o->all) ? unnamed_member(o, NULL, meets_demands) : CRIA_RULE_NOTHING;
    for (size_t i = 0; i < o->all->n_parts; i++) {
        json_t *patterns = cria_schema_get(&o->all->parts[i], KEY_PATTERN_PROPERTIES);
        for (void *entry = json_object_iter(patterns); entry; entry = json_object_iter_next(patterns, entry))
            choice = cria_rule_either(o->c->rules, unnamed_member(o, entry, meets_demands), choice);
    }
    return choice;
}

/* From one to `max` of them. One that is demanded comes last, where no repeat of its key can replace it. */
static cria_member unnamed_members(object *o, uint32_t max) {
    cria_rules *rules = o->c->rules;
    bool is_demanded = o->all->keywords & KEY_BIT(KEY_SOME_UNNAMED);
    cria_rule one = max > 0 ? any_unnamed_member(o, false) : CRIA_RULE_NOTHING;
    if (one == CRIA_RULE_NOTHING) return (cria_member){one, .is_required = is_demanded};
    uint32_t max_more = max - (max != CRIA_UNLIMITED);
    if (!is_demanded) {
        cria_rule later = cria_rule_repeat(rules, cria_rule_then(rules, o->c->comma, one), 0, max_more);
        return (cria_member){.rule = cria_rule_then(rules, one, later)};
    }
    cria_rule earlier = cria_rule_repeat(rules, cria_rule_then(rules, one, o->c->comma), 0, max_more);
    return (cria_member){cria_rule_then(rules, earlier, any_unnamed_member(o, true)), .is_required = true};
}

/* ---- Objects ---- */

static uint32_t less(uint32_t count, size_t n) {
    return count == CRIA_UNLIMITED ? count : count - n;
}

/* From `min` to `max` members, in the schema's order. Keys can repeat among unnamed ones, so towards `min` they count
 * as one. Built from the back: rest[n] is what may follow n members. */
static cria_rule counted_members(object *o, uint32_t min, uint32_t max) {
    schema_compiler *c = o->c;
    size_t top = cria_min(max == CRIA_UNLIMITED ? min : max, o->members.len); /* No higher count needs telling apart. */
    cria_rule *rest = cria_arena_alloc(&c->arena, top + 1, sizeof *rest);
    if (!rest) return cria_rules_no_memory(c->rules);
    for (size_t n = 0; n <= top; n++) {
        cria_member unnamed = unnamed_members(o, n + 1 >= min ? less(max, n) : 0);
        rest[n] = cria_rule_then(c->rules, n > 0 ? c->comma : CRIA_RULE_EMPTY, unnamed.rule);
        if (n > 0 && n >= min && !unnamed.is_required) rest[n] = cria_rule_optional(c->rules, rest[n]);
    }
    for (size_t i = o->members.len; i-- > 0 && cria_rules_spend(c->rules, top);) {
        cria_member member = o->members.data[i];
        for (size_t n = 0; n <= top; n++) {
            cria_rule after = n < max ? rest[cria_min(n + 1, top)] : CRIA_RULE_NOTHING;
            cria_rule written = CRIA_SEQUENCE(c->rules, n > 0 ? c->comma : CRIA_RULE_EMPTY, member.rule, after);
            rest[n] = member.is_required ? written : cria_rule_either(c->rules, written, rest[n]);
        }
    }
    return rest[0];
}

static cria_rule all_members(object *o, cria_member unnamed) {
    schema_compiler *c = o->c;
    bool has_unnamed = unnamed.rule != CRIA_RULE_NOTHING || unnamed.is_required;
    if (c->options.any_order) {
        if (has_unnamed && !cria_array_push(&o->members, unnamed)) return cria_rules_no_memory(c->rules);
        return cria_rule_members(c->rules, o->members.data, o->members.len, c->comma, true);
    }
    cria_rule members = cria_rule_queued_members(c->rules, o->members.data, o->queues.data, o->queues.len, c->comma);
    cria_member groups[] = {{members, .is_required = o->n_required > 0}, unnamed};
    return cria_rule_members(c->rules, groups, CRIA_COUNT(groups), c->comma, false);
}

static cria_rule enclosed_members(object *o) {
    schema_compiler *c = o->c;
    uint32_t min, max;
    cria_schema_counts(o->all, KEY_MIN_PROPERTIES, &min, &max);
    if (cria_max(min, o->n_required) > max) return CRIA_RULE_NOTHING;
    size_t n_possible = 0;
    for (size_t i = 0; i < o->members.len; i++) n_possible += o->members.data[i].rule != CRIA_RULE_NOTHING;
    if (min > n_possible + 1) {
        cria_schema_refuse_keyword(c, o->all, KEY_MIN_PROPERTIES, "name that many keys under properties");
        min = 1;
    }
    bool needs_counting = min > cria_max(o->n_required, 1) || max < n_possible;
    cria_rule members =
        needs_counting ? counted_members(o, min, max) : all_members(o, unnamed_members(o, less(max, n_possible)));
    bool may_be_empty = min == 0 && o->n_required == 0 && !(o->all->keywords & KEY_BIT(KEY_SOME_UNNAMED));
    return cria_schema_enclose(c, "{}", members, may_be_empty);
}

static cria_rule narrowed(schema_compiler *c, schema_conjunction rest, const schema_part *part, json_t *demand) {
    cria_schema_add_test(c, &rest, cria_schema_keep(c, demand), part->place->path, NULL);
    return cria_schema_value(c, &rest);
}

/* An alternative for each property that can be the one that KEY_SOME_MEMBER demands. */
static cria_rule by_demanded_member(object *o, const schema_part *part) {
    schema_compiler *c = o->c;
    schema_conjunction rest = cria_schema_without(c, o->all, part, KEY_SOME_MEMBER), key = {.is_key = true};
    cria_schema_add_inner(c, &key, demand_of(part, 0), part->place->path, part);
    json_t *unnamed = cria_schema_of(c, KEY_SOME_UNNAMED, json_incref(cria_schema_get(part, KEY_SOME_MEMBER)));
    unnamed = cria_schema_with(c, unnamed, KEY_TYPE_BITS, json_integer(TYPE_OBJECT));
    cria_rule choice = narrowed(c, rest, part, unnamed);
    for (size_t i = 0; i < o->names.len && cria_rules_ok(c->rules); i++) {
        cria_str name = o->names.data[i];
        if (o->members.data[i].rule == CRIA_RULE_NOTHING || !key_fits(c, &key, name)) continue;
        if (o->members.data[i].is_required && json_is_true(demand_of(part, 1))) return cria_schema_value(c, &rest);
        if (!cria_schema_may_split(c, &rest, 1, part->place->path)) return cria_schema_value(c, &rest);
        json_t *named = cria_schema_object_with(c, name, json_incref(demand_of(part, 1)));
        choice = cria_rule_either(c->rules, narrowed(c, rest, part, named), choice);
    }
    return choice;
}

cria_rule cria_schema_object(schema_compiler *c, const schema_conjunction *all) {
    object o = {.c = c, .all = all, .key_schema.is_key = true};
    read_key_schema(&o);
    add_all_named(&o);
    const schema_part *demanding = cria_schema_find(all, KEY_BIT(KEY_SOME_MEMBER));
    cria_rule rule = demanding ? by_demanded_member(&o, demanding) : enclosed_members(&o);
    cria_map_deinit(&o.index_of);
    cria_free(o.names.data);
    cria_free(o.queues.data);
    cria_free(o.members.data);
    return rule;
}
