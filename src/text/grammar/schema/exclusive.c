/* A grammar can offer a choice, but cannot check that only one branch fits, as oneOf demands. So oneOf is accepted
 * where no output could fit two: the branches differ in type, in their listed values, or in a property. */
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

/* The types of the values that might satisfy both. */
static unsigned shared_types(schema_compiler *c, const schema_conjunction *ours, const schema_conjunction *other) {
    unsigned listed = other->keywords & LISTING_KEYS ? 0 : TYPE_ANY;
    if (!listed) cria_schema_each_listed(c, other, add_type, &listed);
    return cria_schema_generated_types(ours) & cria_schema_allowed_types(other) & listed;
}

/* Here and below: whether every output of `ours` fails `other`. */
static bool differ_in_value(schema_compiler *c, const schema_conjunction *ours, const schema_conjunction *other) {
    if (!(ours->keywords & LISTING_KEYS)) return shared_types(c, ours, other) == 0;
    return cria_schema_each_listed(c, ours, other_rejects, &(comparison){c, other});
}

/* For a property that one of the two requires. */
static bool differ_in_property(schema_compiler *c, const schema_conjunction *ours, const schema_conjunction *other,
                               cria_str name) {
    schema_conjunction our_value = cria_schema_property(c, ours, name);
    schema_conjunction other_value = cria_schema_property(c, other, name);
    return differ_in_value(c, &our_value, &other_value);
}

static bool may_generate(const schema_conjunction *ours, cria_str name) {
    if (ours->keywords & (BRANCHING_KEYS | LISTING_KEYS) || cria_schema_has_unnamed_keys(ours) ||
        cria_str_equal(name, ours->discriminator))
        return true;
    for (size_t i = 0; i < ours->n_parts; i++) {
        if (json_object_getn(cria_schema_get(&ours->parts[i], KEY_PROPERTIES), name.data, name.len)) return true;
        json_t *required = cria_schema_get(&ours->parts[i], KEY_REQUIRED);
        for (size_t k = 0; k < json_array_size(required); k++)
            if (cria_str_equal(cria_json_str(json_array_get(required, k)), name)) return true;
    }
    return false;
}

/* Tries each property that `demanding`, which is one of the two, requires. */
static bool differ_in_required(schema_compiler *c, const schema_conjunction *ours, const schema_conjunction *other,
                               const schema_conjunction *demanding) {
    for (size_t i = 0; i < demanding->n_parts; i++) {
        json_t *required = cria_schema_get(&demanding->parts[i], KEY_REQUIRED);
        for (size_t k = 0; k < json_array_size(required) && cria_rules_spend(c->rules, json_array_size(required));
             k++) {
            cria_str name = cria_json_str(json_array_get(required, k));
            if (!may_generate(ours, name) || differ_in_property(c, ours, other, name)) return true;
        }
    }
    return false;
}

static bool differ(schema_compiler *c, const schema_conjunction *ours, const schema_conjunction *other) {
    if (differ_in_value(c, ours, other)) return true;
    if (shared_types(c, ours, other) != TYPE_OBJECT) return false;
    return (ours->discriminator.len > 0 && differ_in_property(c, ours, other, ours->discriminator)) ||
           differ_in_required(c, ours, other, other) || differ_in_required(c, ours, other, ours);
}

bool cria_schema_are_exclusive(schema_compiler *c, const schema_conjunction *branches, size_t n_branches) {
    for (size_t i = 0; i < n_branches; i++)
        for (size_t k = 0; k < n_branches && cria_rules_spend(c->rules, 4); k++)
            if (i != k && !differ(c, &branches[i], &branches[k])) return false;
    return true;
}
