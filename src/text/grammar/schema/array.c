/* Arrays and tuples. */
#include "text/grammar/schema/compiler.h"

cria_rule cria_schema_enclose(schema_compiler *c, const char *brackets, cria_rule items, bool may_be_empty) {
    cria_rules *rules = c->rules;
    cria_rule inside = cria_rule_repeat(rules, cria_rule_then(rules, items, c->space), !may_be_empty, 1);
    return CRIA_SEQUENCE(rules, cria_rule_bytes(rules, brackets[0], brackets[0]), c->space, inside,
                         cria_rule_bytes(rules, brackets[1], brackets[1]));
}

/* Before draft 2020-12, a tuple was an array under `items`, and `additionalItems` gave the rest. */
static schema_keyword tuple_keyword(const schema_part *part) {
    return json_is_array(cria_schema_get(part, KEY_ITEMS)) ? KEY_ITEMS : KEY_PREFIX_ITEMS;
}

static schema_keyword rest_keyword(const schema_part *part) {
    return tuple_keyword(part) == KEY_ITEMS ? KEY_ADDITIONAL_ITEMS : KEY_ITEMS;
}

static cria_rule item_at(schema_compiler *c, const schema_conjunction *all, size_t index) {
    schema_conjunction item = {0};
    for (size_t i = 0; i < all->n_parts; i++) {
        const schema_part *part = &all->parts[i];
        json_t *own = json_array_get(cria_schema_get(part, tuple_keyword(part)), index);
        json_t *rest = cria_schema_get(part, rest_keyword(part));
        if (own)
            cria_schema_add(c, &item, own,
                            cria_schema_item_path(c, cria_schema_path(c, part, tuple_keyword(part)), index), NULL);
        else if (rest)
            cria_schema_add(c, &item, rest, cria_schema_path(c, part, rest_keyword(part)), NULL);
    }
    return cria_schema_value(c, &item);
}

/* Gives the length of the tuple. One that says nothing about further items or its length has exactly its own. */
static size_t read_counts(const schema_conjunction *all, uint32_t *min, uint32_t *max) {
    cria_schema_counts(all, KEY_MIN_ITEMS, min, max);
    size_t tuple_len = 0;
    bool describes_rest = false;
    for (size_t i = 0; i < all->n_parts; i++) {
        const schema_part *part = &all->parts[i];
        tuple_len = cria_max(tuple_len, json_array_size(cria_schema_get(part, tuple_keyword(part))));
        describes_rest |= cria_schema_get(part, rest_keyword(part)) != NULL;
    }
    if (tuple_len > 0 && !describes_rest && !(all->keywords & KEY_RANGE(KEY_MIN_ITEMS, KEY_MAX_ITEMS)))
        *min = *max = tuple_len;
    return cria_min(tuple_len, *max);
}

cria_rule cria_schema_array(schema_compiler *c, const schema_conjunction *all) {
    cria_rules *rules = c->rules;
    uint32_t min, max;
    size_t tuple_len = read_counts(all, &min, &max);
    if (min > max) return CRIA_RULE_NOTHING;
    if (max == 0) return cria_schema_enclose(c, "[]", CRIA_RULE_NOTHING, true);
    if (max > 1 && all->keywords & KEY_BIT(KEY_UNIQUE_ITEMS))
        cria_schema_refuse_keyword(c, all, KEY_UNIQUE_ITEMS, "a grammar cannot compare items");

    /* The first item has no comma before it, so it always has a place of its own. */
    cria_rule rest = tuple_len < max ? item_at(c, all, tuple_len) : CRIA_RULE_NOTHING;
    size_t n_places = cria_max(tuple_len, 1);
    cria_rule items =
        cria_rule_repeat(rules, cria_rule_then(rules, c->comma, rest), min > n_places ? min - n_places : 0,
                         max == CRIA_UNLIMITED ? max : max - n_places);
    for (size_t i = n_places; i-- > 0;) {
        items = cria_rule_then(rules, i < tuple_len ? item_at(c, all, i) : rest, items);
        if (i > 0) items = cria_rule_repeat(rules, cria_rule_then(rules, c->comma, items), i < min, 1);
    }
    return cria_schema_enclose(c, "[]", items, min == 0);
}
