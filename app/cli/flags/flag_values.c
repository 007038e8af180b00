#include "cli/flags/flags.h"

#include <ctype.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

bool cli_next_item(cria_str *list, cria_str *item) {
    if (!list->data) return false;
    const char *comma = memchr(list->data, ',', list->len);
    size_t begin = 0, end = comma ? (size_t)(comma - list->data) : list->len;
    cria_str rest = comma ? cria_str_slice(*list, end + 1, list->len) : (cria_str){0};
    while (begin < end && isspace((unsigned char)list->data[begin])) begin++;
    while (begin < end && isspace((unsigned char)list->data[end - 1])) end--;
    *item = cria_str_slice(*list, begin, end);
    *list = rest;
    return true;
}

cria_status cli_to_integer(cria_str text, int64_t low, int64_t high, int64_t *out, cria_error *err) {
    bool negative = text.len > 1 && text.data[0] == '-', valid = text.len > 0;
    int64_t value = 0;
    for (size_t i = negative; valid && i < text.len; i++)
        valid = isdigit((unsigned char)text.data[i]) && !__builtin_mul_overflow(value, 10, &value) &&
                !__builtin_add_overflow(value, (negative ? -1 : 1) * (text.data[i] - '0'), &value);
    if (!valid || value < low || value > high)
        return cria_fail(err, CRIA_ERR_INVALID, "\"%.*s\" is not a whole number from %" PRId64 " to %" PRId64,
                         CRIA_STR_ARG(text), low, high);
    *out = value;
    return CRIA_OK;
}

cria_status cli_to_choice(const char *text, const char *choices, size_t *index, cria_error *err) {
    *index = 0;
    for (cria_str rest = cria_str_of(choices), choice; cli_next_item(&rest, &choice); ++*index)
        if (cria_str_is(choice, text)) return CRIA_OK;
    return cria_fail(err, CRIA_ERR_INVALID, "\"%.200s\" is not one of %s", text, choices);
}

cria_status cli_parse_switch(const char *text, void *field, cria_error *err) {
    size_t index;
    CRIA_TRY(cli_to_choice(text, "on, off, true, false, enabled, disabled, 1, 0", &index, err));
    *(bool *)field = index % 2 == 0;
    return CRIA_OK;
}

cria_status cli_parse_negation(CRIA_UNUSED const char *text, void *field, CRIA_UNUSED cria_error *err) {
    *(bool *)field = false;
    return CRIA_OK;
}

cria_status cli_parse_text(const char *text, void *field, CRIA_UNUSED cria_error *err) {
    *(const char **)field = text;
    return CRIA_OK;
}

cria_status cli_parse_texts(const char *text, void *field, cria_error *err) {
    return cria_array_push((cli_texts *)field, cria_str_of(text)) ? CRIA_OK : cria_no_memory(err);
}

static cria_status parse_u32(const char *text, int64_t low, uint32_t if_negative, uint32_t *field, cria_error *err) {
    int64_t value;
    CRIA_TRY(cli_to_integer(cria_str_of(text), low, INT32_MAX, &value, err));
    *field = value < 0 ? if_negative : (uint32_t)value;
    return CRIA_OK;
}

cria_status cli_parse_count(const char *text, void *field, cria_error *err) {
    return parse_u32(text, 0, 0, field, err);
}

cria_status cli_parse_positive(const char *text, void *field, cria_error *err) {
    return parse_u32(text, 1, 0, field, err);
}

cria_status cli_parse_limit(const char *text, void *field, cria_error *err) {
    return parse_u32(text, -1, CRIA_UNLIMITED, field, err);
}

cria_status cli_parse_auto(const char *text, void *field, cria_error *err) {
    return parse_u32(text, -1, 0, field, err);
}

cria_status cli_parse_real(const char *text, void *field, cria_error *err) {
    char *end;
    float value = strtof(text, &end);
    if (end == text || *end || !isfinite(value))
        return cria_fail(err, CRIA_ERR_INVALID, "\"%.200s\" is not a number such as 0.5", text);
    *(float *)field = value;
    return CRIA_OK;
}

cria_status cli_ignore(CRIA_UNUSED const char *text, CRIA_UNUSED void *field, CRIA_UNUSED cria_error *err) {
    return CRIA_OK;
}

cria_status cli_refuse(CRIA_UNUSED const char *text, CRIA_UNUSED void *field, cria_error *err) {
    return cria_fail(err, CRIA_ERR_UNSUPPORTED, "not supported");
}
