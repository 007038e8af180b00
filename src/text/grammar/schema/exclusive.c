/* Shows cheaply that no output of one schema fits another: they differ in type, in their listed values, or in a
 * property. Then oneOf is a plain choice, and `not` has nothing to rule out. */
#include "text/grammar/schema/compiler.h"

#include "base/json.h"

typedef struct {
    schema_compiler *c;
    const schema_conjunction *other;
} comparison;

static bool other_rejects(void *context, json_t *value) {
    const comparison *against = context;
    return !(cria_schema_type_of(value) & cria_schema_allowed_types(against->other)) ||
           !cria_schema_lists(against->c, against->other, value);
}

static bool add_type(void *types, json_t *value) {
    *(unsigned *)types |= cria_schema_type_of(value);
    return true;
}

/* Those of the types that a value which satisfies `other` might have. */
static unsigned shared_types(schema_compiler *c, unsigned types, const schema_conjunction *other) {
    unsigned listed = other->keywords & LISTING_KEYS ? 0 : TYPE_ANY;
    if (!listed) cria_schema_each_listed(c, other, add_type, &listed);
    return types & cria_schema_allowed_types(other) & listed;
}

/* Here and below: whether every output of `ours` fails `other`. */
static bool differ_in_value(schema_compiler *c, const schema_conjunction *ours, unsigned our_types,
                            const schema_conjunction *other) {
    if (!(ours->keywords & LISTING_KEYS)) return shared_types(c, our_types, other) == 0;
    return cria_schema_each_listed(c, ours, other_rejects, &(comparison){c, other});
}

/* For a property that one of the two requires. Its hints do not count, since a later schema can overrule them. */
static bool differ_in_property(schema_compiler *c, const schema_conjunction *ours, const schema_conjunction *other,
                               cria_str name) {
    schema_conjunction our_value = cria_schema_property(c, ours, name);
    schema_conjunction other_value = cria_schema_property(c, other, name);
    return differ_in_value(c, &our_value, cria_schema_allowed_types(&our_value), &other_value);
}

static bool is_required(schema_compiler *c, const schema_conjunction *all, cria_str name) {
    for (size_t i = 0; i < all->n_parts; i++) {
        json_t *required = cria_schema_get(&all->parts[i], KEY_REQUIRED);
        for (size_t k = 0; k < json_array_size(required) && cria_rules_spend(c->rules, 1 + name.len / 64); k++)
            if (cria_str_equal(cria_json_str(json_array_get(required, k)), name)) return true;
    }
    return false;
}

static bool may_generate(schema_compiler *c, const schema_conjunction *ours, cria_str name) {
    if (ours->keywords & LISTING_KEYS || cria_schema_has_unnamed_keys(c, ours) ||
        cria_str_equal(name, ours->discriminator))
        return true;
    for (size_t i = 0; i < ours->n_parts; i++)
        if (json_object_getn(cria_schema_get(&ours->parts[i], KEY_PROPERTIES), name.data, name.len)) return true;
    return is_required(c, ours, name);
}

/* Tries each property that `demanding`, which is one of the two, requires. */
static bool differ_in_required(schema_compiler *c, const schema_conjunction *ours, const schema_conjunction *other,
                               const schema_conjunction *demanding, cria_str *absent) {
    for (size_t i = 0; i < demanding->n_parts; i++) {
        json_t *required = cria_schema_get(&demanding->parts[i], KEY_REQUIRED);
        for (size_t k = 0; k < json_array_size(required) && cria_rules_ok(c->rules); k++) {
            cria_str name = cria_json_str(json_array_get(required, k));
            cria_rules_spend(c->rules, 8 + name.len / 16);
            if (differ_in_property(c, ours, other, name)) return true;
            /* A branch that is still to be chosen could bring the property in. */
            if ((!absent && ours->keywords & BRANCHING_KEYS) || may_generate(c, ours, name)) continue;
            if (absent) *absent = name;
            return true;
        }
    }
    return false;
}

bool cria_schema_differ(schema_compiler *c, const schema_conjunction *ours, const schema_conjunction *other,
                        cria_str *absent) {
    unsigned types = cria_schema_generated_types(c, ours);
    if (differ_in_value(c, ours, types, other)) return true;
    if (shared_types(c, types, other) != TYPE_OBJECT) return false;
    return (ours->discriminator.len > 0 && differ_in_property(c, ours, other, ours->discriminator)) ||
           differ_in_required(c, ours, other, other, absent) || differ_in_required(c, ours, other, ours, absent);
}

/* ---- Contradictions ---- */

static bool has_no_value(schema_compiler *c, const schema_conjunction *all) {
    if (!(all->keywords & LISTING_KEYS)) return cria_schema_allowed_types(all) == 0;
    unsigned listed = 0;
    cria_schema_each_listed(c, all, add_type, &listed);
    return !(listed & cria_schema_allowed_types(all));
}

bool cria_schema_is_contradictory(schema_compiler *c, const schema_conjunction *all) {
    if (has_no_value(c, all)) return true;
    if (cria_schema_allowed_types(all) != TYPE_OBJECT) return false;
    for (size_t i = 0; i < all->n_parts; i++) {
        json_t *required = cria_schema_get(&all->parts[i], KEY_REQUIRED);
        for (size_t k = 0; k < json_array_size(required) && cria_rules_spend(c->rules, all->n_parts); k++) {
            schema_conjunction value = cria_schema_property(c, all, cria_json_str(json_array_get(required, k)));
            if (has_no_value(c, &value)) return true;
        }
    }
    return false;
}

/* ---- The usual case, which needs no look at every pair: each branch has constants that no other has ---- */

typedef struct {
    schema_compiler *c;
    cria_map owners; /* The branch that lists each constant. */
    uint32_t branch;
} claims;

/* False if another branch has the value, or if it is neither a string nor a number. */
static bool claim(void *context, json_t *value) {
    claims *seen = context;
    cria_str key = cria_json_str(value);
    if (json_is_number(value)) {
        /* No string has this first byte, and the sum turns -0 into 0. */
        key = cria_str_of(cria_arena_printf(&seen->c->arena, "\xFF%a", json_number_value(value) + 0.0));
        if (key.len == 0) cria_rules_no_memory(seen->c->rules);
    }
    if ((!json_is_string(value) && !json_is_number(value)) || !cria_rules_spend(seen->c->rules, 8 + key.len / 16))
        return false;
    uint32_t owner = cria_map_get(&seen->owners, key);
    if (owner != CRIA_MAP_ABSENT) return owner == seen->branch;
    if (!cria_map_put(&seen->owners, key, seen->branch)) cria_rules_no_memory(seen->c->rules);
    return true;
}

static bool is_object_with(schema_compiler *c, const schema_conjunction *branch, cria_str name) {
    if (cria_schema_generated_types(c, branch) != TYPE_OBJECT) return false;
    return (name.len && cria_str_equal(name, branch->discriminator)) || is_required(c, branch, name);
}

/* The constants are those of the property `name`, or if that is NULL, of the branches themselves. */
static bool have_own_constants(schema_compiler *c, const schema_conjunction *branches, size_t n_branches,
                               const cria_str *name) {
    claims seen = {.c = c};
    for (; seen.branch < n_branches; seen.branch++) {
        schema_conjunction value = branches[seen.branch];
        if (name && !is_object_with(c, &value, *name)) break;
        if (name) value = cria_schema_property(c, &branches[seen.branch], *name);
        if (!(value.keywords & LISTING_KEYS) || !cria_schema_each_listed(c, &value, claim, &seen)) break;
    }
    cria_map_deinit(&seen.owners);
    return seen.branch == n_branches;
}

static bool are_tagged(schema_compiler *c, const schema_conjunction *branches, size_t n_branches) {
    if (have_own_constants(c, branches, n_branches, NULL)) return true;
    if (have_own_constants(c, branches, n_branches, &branches->discriminator)) return true;
    const schema_part *part = cria_schema_find(branches, KEY_BIT(KEY_REQUIRED));
    json_t *required = part ? cria_schema_get(part, KEY_REQUIRED) : NULL;
    for (size_t i = 0; i < json_array_size(required) && cria_rules_ok(c->rules); i++) {
        cria_str name = cria_json_str(json_array_get(required, i));
        if (have_own_constants(c, branches, n_branches, &name)) return true;
    }
    return false;
}

bool cria_schema_are_exclusive(schema_compiler *c, const schema_conjunction *branches, size_t n_branches) {
    enum { STEPS_PER_PAIR = 16 }; /* It looks up several keywords. */
    if (are_tagged(c, branches, n_branches)) return true;
    for (size_t i = 0; i < n_branches; i++)
        for (size_t k = 0; k < n_branches && cria_rules_spend(c->rules, STEPS_PER_PAIR); k++)
            if (i != k && !cria_schema_differ(c, &branches[i], &branches[k], NULL)) return false;
    return true;
}
