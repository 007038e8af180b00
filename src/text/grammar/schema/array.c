/* Arrays and tuples. */
#include "text/grammar/schema/compiler.h"

enum { MAX_WANTED = 4, MAX_COUNTED_ITEMS = 256 }; /* For `contains`, which needs a rule for each index and subset. */

cria_rule cria_schema_enclose(schema_compiler *c, const char *brackets, cria_rule items, bool may_be_empty) {
    cria_rules *rules = c->rules;
    cria_rule inside = cria_rule_repeat(rules, cria_rule_then(rules, items, c->space), !may_be_empty, 1);
    return CRIA_SEQUENCE(rules, cria_rule_bytes(rules, brackets[0], brackets[0]), c->space, inside,
                         cria_rule_bytes(rules, brackets[1], brackets[1]));
}

/* Before draft 2020-12, a tuple was an array under `items`, and `additionalItems` gave the rest. */
schema_keyword cria_schema_tuple_keyword(const schema_part *part) {
    return json_is_array(cria_schema_get(part, KEY_ITEMS)) ? KEY_ITEMS : KEY_PREFIX_ITEMS;
}

schema_keyword cria_schema_rest_keyword(const schema_part *part) {
    return cria_schema_tuple_keyword(part) == KEY_ITEMS ? KEY_ADDITIONAL_ITEMS : KEY_ITEMS;
}

static schema_conjunction item_schema(schema_compiler *c, const schema_conjunction *all, size_t index) {
    schema_conjunction item = {0};
    for (size_t i = 0; i < all->n_parts; i++) {
        const schema_part *part = &all->parts[i];
        json_t *own = json_array_get(cria_schema_get(part, cria_schema_tuple_keyword(part)), index);
        json_t *rest = cria_schema_get(part, cria_schema_rest_keyword(part));
        if (own)
            cria_schema_add_inner(
                c, &item, own,
                cria_schema_item_path(c, cria_schema_path(c, part, cria_schema_tuple_keyword(part)), index), part);
        else if (rest)
            cria_schema_add_inner(c, &item, rest, cria_schema_path(c, part, cria_schema_rest_keyword(part)), part);
    }
    return item;
}

static cria_rule item_at(schema_compiler *c, const schema_conjunction *all, size_t index) {
    schema_conjunction item = item_schema(c, all, index);
    return cria_schema_value(c, &item);
}

/* Gives the length of the tuple. One that says nothing about further items or its length has exactly its own. */
static size_t read_counts(const schema_compiler *c, const schema_conjunction *all, uint32_t *min, uint32_t *max) {
    cria_schema_counts(all, KEY_MIN_ITEMS, min, max);
    size_t tuple_len = 0, hinted_len = 0;
    bool describes_rest = all->keywords & KEY_RANGE(KEY_MIN_ITEMS, KEY_CONTAINS);
    for (size_t i = 0; i < all->n_parts; i++) {
        const schema_part *part = &all->parts[i];
        size_t len = json_array_size(cria_schema_get(part, cria_schema_tuple_keyword(part)));
        tuple_len = cria_max(tuple_len, len);
        if (cria_schema_hints(c, part)) hinted_len = cria_max(hinted_len, len);
        describes_rest |= cria_schema_get(part, cria_schema_rest_keyword(part)) != NULL;
    }
    if (hinted_len > 0 && !describes_rest) *min = *max = hinted_len;
    return cria_min(tuple_len, *max);
}

/* ---- contains ---- */

typedef struct {
    schema_compiler *c;
    const schema_conjunction *all;
    const schema_part *wanted[MAX_WANTED]; /* The parts with `contains`. A set of them is a set of bits. */
    size_t n_wanted;
} search;

static size_t first_index(const schema_part *part) {
    return json_integer_value(cria_schema_get(part, KEY_CONTAINS_FROM));
}

/* An item, with any comma before it, that is what each part of the set wants. */
static cria_rule wanted_item(const search *s, size_t index, unsigned set) {
    schema_conjunction item = item_schema(s->c, s->all, index);
    for (size_t i = 0; i < s->n_wanted; i++) {
        const schema_part *part = s->wanted[i];
        if (!(set >> i & 1)) continue;
        item.is_false |= index < first_index(part);
        cria_schema_add_inner(s->c, &item, cria_schema_get(part, KEY_CONTAINS),
                              cria_schema_path(s->c, part, KEY_CONTAINS), part);
    }
    return cria_rule_then(s->c->rules, index > 0 ? s->c->comma : CRIA_RULE_EMPTY, cria_schema_value(s->c, &item));
}

/* An item that supplies some of what is missing, and then the rest. */
static cria_rule supply(cria_rules *rules, const cria_rule *items, const cria_rule *rest, unsigned missing) {
    cria_rule choice = CRIA_RULE_NOTHING;
    for (unsigned set = missing; set > 0; set = (set - 1) & missing)
        choice = cria_rule_either(rules, cria_rule_then(rules, items[set], rest[missing & ~set]), choice);
    return choice;
}

/* Built from the back. From `horizon` on, items are alike, or if `is_bounded`, there are none. */
static cria_rule containing_items(const search *s, size_t min, size_t horizon, bool is_bounded) {
    cria_rules *rules = s->c->rules;
    unsigned n_sets = 1U << s->n_wanted;
    cria_rule items[1 << MAX_WANTED] = {0};
    cria_rule rest[1 << MAX_WANTED] = {0}; /* What may follow while that set is missing. */
    for (unsigned set = 0; set < n_sets && !is_bounded; set++) items[set] = wanted_item(s, horizon, set);
    rest[0] = cria_rule_repeat(rules, items[0], 0, CRIA_UNLIMITED);
    for (unsigned set = 1; set < n_sets; set++)
        rest[set] = cria_rule_then(rules, rest[0], supply(rules, items, rest, set));
    for (size_t index = horizon; index-- > 0;) {
        for (unsigned set = 0; set < n_sets; set++) items[set] = wanted_item(s, index, set);
        for (unsigned set = n_sets; set-- > 0;) {
            cria_rule passed_over = cria_rule_then(rules, items[0], rest[set]);
            rest[set] = cria_rule_either(rules, passed_over, supply(rules, items, rest, set));
        }
        if (index >= min) rest[0] = cria_rule_optional(rules, rest[0]);
    }
    return rest[n_sets - 1];
}

/* False if it is refused. */
static bool contain(schema_compiler *c, const schema_conjunction *all, size_t tuple_len, uint32_t min, uint32_t max,
                    cria_rule *items) {
    search s = {.c = c, .all = all};
    size_t horizon = cria_max(cria_max(tuple_len, min), 1);
    for (size_t i = 0; i < all->n_parts; i++) {
        if (!(all->parts[i].keywords & KEY_BIT(KEY_CONTAINS))) continue;
        if (s.n_wanted < MAX_WANTED) s.wanted[s.n_wanted] = &all->parts[i];
        s.n_wanted++;
        horizon = cria_max(horizon, first_index(&all->parts[i]));
    }
    if (max != CRIA_UNLIMITED) horizon = max;
    bool fits = s.n_wanted <= MAX_WANTED && horizon <= MAX_COUNTED_ITEMS;
    if (fits)
        *items = containing_items(&s, min, horizon, max != CRIA_UNLIMITED);
    else
        cria_schema_refuse_keyword(c, all, KEY_CONTAINS, "an array can have 4 of them, and counts of up to 256");
    return fits;
}

/* ---- uniqueItems ---- */

typedef struct {
    schema_compiler *c;
    schema_conjunction item;
    CRIA_ARRAY(json_t *) values;
    CRIA_ARRAY(cria_member) members;
} distinct_items;

static bool add_distinct(void *context, json_t *value) {
    distinct_items *items = context;
    schema_compiler *c = items->c;
    for (size_t i = 0; i < items->values.len; i++)
        if (cria_schema_are_equal(c, items->values.data[i], value)) return true;
    schema_conjunction one = items->item;
    json_t *only = cria_schema_keep(c, cria_schema_of(c, KEY_CONST, json_incref(value)));
    cria_schema_add_test(c, &one, only, c->options.name, NULL);
    cria_member member = {.rule = cria_schema_value(c, &one)};
    if (!cria_array_push(&items->values, value) || !cria_array_push(&items->members, member))
        cria_rules_no_memory(c->rules);
    return items->values.len <= MAX_COUNTED_ITEMS;
}

/* A grammar cannot compare items, but it can offer each value of a list once. False if that is not enough. */
static bool list_once(schema_compiler *c, const schema_conjunction *all, uint32_t min, uint32_t max, cria_rule *out) {
    distinct_items items = {.c = c, .item = item_schema(c, all, 0)};
    bool is_exact = min <= 1 && !(all->keywords & KEY_BIT(KEY_CONTAINS)) && items.item.keywords & LISTING_KEYS &&
                    cria_schema_each_listed(c, &items.item, add_distinct, &items) && items.members.len <= max;
    if (is_exact) *out = cria_rule_members(c->rules, items.members.data, items.members.len, c->comma, true);
    cria_free(items.values.data);
    cria_free(items.members.data);
    return is_exact;
}

/* ---- Arrays ---- */

cria_rule cria_schema_array(schema_compiler *c, const schema_conjunction *all) {
    cria_rules *rules = c->rules;
    uint32_t min, max;
    size_t tuple_len = read_counts(c, all, &min, &max);
    if (min > max) return CRIA_RULE_NOTHING;
    bool must_contain = all->keywords & KEY_BIT(KEY_CONTAINS);
    if (max == 0) return cria_schema_enclose(c, "[]", CRIA_RULE_NOTHING, !must_contain);
    cria_rule items;
    if (max > 1 && all->keywords & KEY_BIT(KEY_UNIQUE_ITEMS)) {
        if (tuple_len == 0 && list_once(c, all, min, max, &items)) return cria_schema_enclose(c, "[]", items, min == 0);
        cria_schema_refuse_keyword(c, all, KEY_UNIQUE_ITEMS, "a grammar cannot compare items");
    }
    if (must_contain && contain(c, all, tuple_len, min, max, &items)) return cria_schema_enclose(c, "[]", items, false);

    /* The first item has no comma before it, so it always has a place of its own. */
    cria_rule rest = tuple_len < max ? item_at(c, all, tuple_len) : CRIA_RULE_NOTHING;
    size_t n_places = cria_max(tuple_len, 1);
    items = cria_rule_repeat(rules, cria_rule_then(rules, c->comma, rest), min > n_places ? min - n_places : 0,
                             max == CRIA_UNLIMITED ? max : max - n_places);
    for (size_t i = n_places; i-- > 0;) {
        items = cria_rule_then(rules, i < tuple_len ? item_at(c, all, i) : rest, items);
        if (i > 0) items = cria_rule_repeat(rules, cria_rule_then(rules, c->comma, items), i < min, 1);
    }
    return cria_schema_enclose(c, "[]", items, min == 0);
}
