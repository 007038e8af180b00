/* Numbers. Each bound is a rule that compares digit by digit, and a number must match them all. */
#include "text/grammar/schema/compiler.h"

#include "base/decimal.h"
#include "text/grammar/take.h"

#include <float.h>
#include <math.h>
#include <stdio.h>

/* The digits are bounded so that a weak model stops. An exponent cannot be compared, so bounds rule it out. */
#define WHOLE "-?(0|[1-9]\\d{0,19})"
#define FRACTION "(\\.\\d{1,20})?"
#define EXPONENT "([eE][+-]?\\d{1,2})?"
/* Fractions so short that no reader rounds one to another number, and with no needless zero. */
#define SHORT_FRACTION "-?(0|[1-9]\\d{0,7})\\.\\d{0,6}[1-9]"

enum { MAX_FRACTION_DIGITS = 20, MAX_DIVISOR = 10000 };

/* ---- Decimals ---- */

/* Written out in full, with no needless zeros but the one before a point. */
typedef struct {
    bool is_negative;
    size_t n_whole, n_digits;
    char digits[400]; /* The smallest double has 324 places. */
} decimal;

/* The shortest decimal that reads back as `value`; a whole value is written exactly. */
static decimal decimal_of_real(double value) {
    decimal d = {.is_negative = value < 0};
    value = fabs(value);
    if (value == floor(value)) {
        d.n_whole = d.n_digits = snprintf(d.digits, sizeof d.digits, "%.0f", value);
        return d;
    }
    cria_digits shortest = cria_shortest_digits(value);
    d.n_whole = shortest.exponent < 0 ? 1 : shortest.exponent + 1;
    for (int i = shortest.exponent; i < 0; i++) d.digits[d.n_digits++] = '0';
    for (const char *digit = shortest.digits; *digit; digit++) d.digits[d.n_digits++] = *digit;
    return d;
}

static decimal decimal_of_integer(json_int_t value) {
    decimal d = {.is_negative = value < 0};
    unsigned long long magnitude = value < 0 ? -(unsigned long long)value : (unsigned long long)value;
    d.n_whole = d.n_digits = snprintf(d.digits, sizeof d.digits, "%llu", magnitude);
    return d;
}

static decimal decimal_of(const json_t *number) {
    return json_is_integer(number) ? decimal_of_integer(json_integer_value(number))
                                   : decimal_of_real(json_real_value(number));
}

/* ---- Bounds. `side` is 1 for the numbers at or above a limit, and -1 for those at or below it. ---- */

/* The last value that a bound allows. Readers round a fraction to a double, so an exclusive bound steps back by a whole
 * double. So does one past 2^53, which may itself have been rounded when the schema was read. */
static decimal inclusive_limit(const json_t *bound, int side, bool is_exclusive, bool only_integers) {
    double value = json_number_value(bound);
    if (only_integers && json_is_integer(bound) && (!is_exclusive || fabs(value) < 0x1p63))
        return decimal_of_integer(json_integer_value(bound) + (is_exclusive ? side : 0));
    if (is_exclusive || fabs(value) > 0x1p53) value = nextafter(value, side * DBL_MAX);
    return decimal_of_real(value);
}

static cria_rule digits(cria_rules *rules, uint32_t min, uint32_t max) {
    return cria_rule_repeat(rules, cria_rule_bytes(rules, '0', '9'), min, max);
}

/* Either a digit on that side of `digit` and then `free`, or the digit itself and then `tied`. */
static cria_rule compare_digit(cria_rules *rules, char digit, int side, cria_rule free, cria_rule tied) {
    char first = side > 0 ? digit + 1 : '0', last = side > 0 ? '9' : digit - 1;
    cria_rule beyond = first <= last ? cria_rule_bytes(rules, first, last) : CRIA_RULE_NOTHING;
    return cria_rule_either(rules, cria_rule_then(rules, beyond, free),
                            cria_rule_then(rules, cria_rule_bytes(rules, digit, digit), tied));
}

/* Numbers without a sign, compared with the limit's magnitude. Built from the last digit to the first. */
static cria_rule compare_magnitude(cria_rules *rules, const decimal *limit, int side) {
    cria_rule any_digits = digits(rules, 0, CRIA_UNLIMITED), point = cria_rule_bytes(rules, '.', '.');
    cria_rule any_fraction = cria_rule_optional(rules, cria_rule_then(rules, point, any_digits));
    cria_rule zeros = cria_rule_repeat(rules, cria_rule_bytes(rules, '0', '0'), 0, CRIA_UNLIMITED);

    cria_rule tied = side > 0 ? any_digits : zeros;
    for (size_t i = limit->n_digits; i-- > limit->n_whole;) {
        tied = compare_digit(rules, limit->digits[i], side, any_digits, tied);
        if (side < 0) tied = cria_rule_optional(rules, tied);
    }
    bool may_stop = cria_rule_can_end(rules, tied);
    tied = cria_rule_repeat(rules, cria_rule_then(rules, point, tied), !may_stop, 1);
    for (size_t i = limit->n_whole; i-- > 0;) {
        size_t n_left = limit->n_whole - i - 1;
        cria_rule free = cria_rule_then(rules, digits(rules, n_left, n_left), any_fraction);
        tied = compare_digit(rules, limit->digits[i], side, free, tied);
    }
    cria_rule other_length =
        side > 0 ? digits(rules, limit->n_whole + 1, CRIA_UNLIMITED) : digits(rules, 1, limit->n_whole - 1);
    return cria_rule_either(rules, cria_rule_then(rules, other_length, any_fraction), tied);
}

static cria_rule compare(schema_compiler *c, const decimal *limit, int side) {
    cria_rules *rules = c->rules;
    cria_rule minus = cria_rule_bytes(rules, '-', '-'), any_magnitude = cria_schema_builtin(c, "^[\\d.]+$");
    if (limit->is_negative)
        return cria_rule_either(rules, cria_rule_then(rules, minus, compare_magnitude(rules, limit, -side)),
                                side > 0 ? any_magnitude : CRIA_RULE_NOTHING);
    return cria_rule_either(rules, compare_magnitude(rules, limit, side),
                            side < 0 ? cria_rule_then(rules, minus, any_magnitude) : CRIA_RULE_NOTHING);
}

/* Draft 4 made a bound exclusive by `true` beside it; later drafts give the number itself. */
static cria_rule within_bounds(schema_compiler *c, const schema_part *part, cria_rule numbers, int side,
                               bool only_integers) {
    json_t *inclusive = cria_schema_get(part, side > 0 ? KEY_MINIMUM : KEY_MAXIMUM);
    json_t *exclusive = cria_schema_get(part, side > 0 ? KEY_EXCLUSIVE_MINIMUM : KEY_EXCLUSIVE_MAXIMUM);
    if ((inclusive || exclusive) && !cria_rules_spend(c->rules, 256)) return CRIA_RULE_NOTHING; /* For printing it. */
    if (inclusive) {
        decimal limit = inclusive_limit(inclusive, side, json_is_true(exclusive), only_integers);
        numbers = cria_rule_both(c->rules, numbers, compare(c, &limit, side));
    }
    if (json_is_number(exclusive)) {
        decimal limit = inclusive_limit(exclusive, side, true, only_integers);
        numbers = cria_rule_both(c->rules, numbers, compare(c, &limit, side));
    }
    return numbers;
}

/* ---- Multiples ---- */

/* With a step of m / 10^k, a number with k places is a multiple if its digits, without the point, are one of m. One
 * with fewer places is as if zeros followed, and each zero takes a factor 2 and a factor 5 out of m. */
static cria_rule by_divisor(schema_compiler *c, const schema_part *part, schema_keyword keyword, cria_rule numbers) {
    cria_rules *rules = c->rules;
    decimal step = decimal_of(cria_schema_get(part, keyword));
    size_t n_places = step.n_digits - step.n_whole;
    uint32_t divisor;
    cria_take_number(&(cria_str){step.digits, step.n_digits}, 10, 1, SIZE_MAX, &divisor);
    if (divisor > MAX_DIVISOR || n_places > MAX_FRACTION_DIGITS) {
        cria_schema_refuse(c, cria_schema_path(c, part, keyword), "its digits make a number above 10000");
        return numbers;
    }
    cria_rule whole = cria_schema_builtin(c, "^-?\\d+$"), choice = CRIA_RULE_NOTHING;
    for (size_t n = n_places + 1; n-- > 0;) {
        cria_rule fraction = cria_rule_then(rules, cria_rule_bytes(rules, '.', '.'), digits(rules, n, n));
        cria_rule shape = n > 0 ? cria_rule_then(rules, whole, fraction) : whole;
        choice = cria_rule_either(rules, cria_rule_both(rules, shape, cria_rule_multiple(rules, divisor)), choice);
        if (divisor % 2 == 0) divisor /= 2;
        if (divisor % 5 == 0) divisor /= 5;
    }
    return (keyword == KEY_MULTIPLE_OF ? cria_rule_both : cria_rule_except)(rules, numbers, choice);
}

/* ---- Excluded values ---- */

static cria_rule other_than(schema_compiler *c, const json_t *list, cria_rule numbers, bool only_integers) {
    for (size_t i = 0; i < json_array_size(list) && cria_rules_spend(c->rules, 1); i++) {
        json_t *value = json_array_get(list, i);
        if (!json_is_number(value) || !cria_rules_spend(c->rules, 512)) continue;
        decimal below = inclusive_limit(value, -1, true, only_integers);
        decimal above = inclusive_limit(value, 1, true, only_integers);
        cria_rule lower = compare(c, &below, -1);
        numbers = cria_rule_both(c->rules, numbers, cria_rule_either(c->rules, lower, compare(c, &above, 1)));
    }
    return numbers;
}

/* ---- Numbers ---- */

static cria_rule constrain(schema_compiler *c, const schema_conjunction *all, cria_rule numbers, bool only_integers) {
    for (size_t i = 0; i < all->n_parts; i++) {
        numbers = within_bounds(c, &all->parts[i], numbers, 1, only_integers);
        numbers = within_bounds(c, &all->parts[i], numbers, -1, only_integers);
    }
    for (size_t i = 0; i < all->n_parts; i++)
        for (schema_keyword keyword = KEY_NO_MULTIPLE_OF; keyword <= KEY_MULTIPLE_OF; keyword++)
            if (all->parts[i].keywords & KEY_BIT(keyword)) numbers = by_divisor(c, &all->parts[i], keyword, numbers);
    return numbers;
}

static const char *syntax(const schema_conjunction *all, unsigned types) {
    if (types == TYPE_INTEGER) return "^" WHOLE "$";
    if (types == TYPE_FRACTION) return "^" SHORT_FRACTION "$";
    if (all->keywords & KEY_BIT(KEY_NO_MULTIPLE_OF)) return "^(" WHOLE "|" SHORT_FRACTION ")$";
    return all->keywords & (NUMBER_KEYS | KEY_BIT(KEY_EXCLUDED)) ? "^" WHOLE FRACTION "$"
                                                                 : "^" WHOLE FRACTION EXPONENT "$";
}

cria_rule cria_schema_number(schema_compiler *c, const schema_conjunction *all, unsigned types) {
    cria_rule numbers = constrain(c, all, cria_schema_builtin(c, syntax(all, types)), types == TYPE_INTEGER);
    for (size_t i = 0; i < all->n_parts; i++)
        numbers = other_than(c, cria_schema_get(&all->parts[i], KEY_EXCLUDED), numbers, types == TYPE_INTEGER);
    return numbers;
}

cria_rule cria_schema_number_literal(schema_compiler *c, const schema_conjunction *all, const json_t *number) {
    if (!cria_rules_spend(c->rules, json_is_real(number) ? 512 : 32)) return CRIA_RULE_NOTHING; /* For printing it. */
    decimal d = decimal_of(number);
    char text[sizeof d.digits + 4];
    bool is_whole = d.n_digits == d.n_whole;
    snprintf(text, sizeof text, "%s%.*s%s%.*s", d.is_negative ? "-" : "", (int)d.n_whole, d.digits, is_whole ? "" : ".",
             (int)(d.n_digits - d.n_whole), d.digits + d.n_whole);
    cria_rule rule = cria_rule_text(c->rules, cria_str_of(text));
    if (constrain(c, all, rule, is_whole) == CRIA_RULE_NOTHING) return CRIA_RULE_NOTHING;
    return is_whole && json_is_real(number) ? cria_rule_then(c->rules, rule, cria_schema_builtin(c, "^(\\.0)?$"))
                                            : rule;
}
