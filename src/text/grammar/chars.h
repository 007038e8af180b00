/* chars.h: rules for characters, as the bytes that spell them. */
#pragma once

#include "text/grammar/node.h"

enum { CRIA_LAST_CODE_POINT = 0x10FFFF };

typedef enum {
    CRIA_SPELL_RAW,  /* UTF-8. */
    CRIA_SPELL_JSON, /* The inside of a JSON string, escaped only where it must be: one spelling for each text. */
} cria_spelling;

typedef struct {
    uint32_t first, last;
} cria_char_range;

/* A zeroed set is empty; cria_free(set.data) releases one. */
typedef CRIA_ARRAY(cria_char_range) cria_charset;

void cria_charset_add(cria_rules *rules, cria_charset *set, uint32_t first, uint32_t last);
void cria_charset_invert(cria_rules *rules, cria_charset *set);

/* One character of the set, which this releases. */
cria_rule cria_rule_charset(cria_rules *rules, cria_charset *set, cria_spelling spelling);
cria_rule cria_rule_any_char(cria_rules *rules, cria_spelling spelling);
cria_rule cria_rule_any_text(cria_rules *rules, cria_spelling spelling);
cria_rule cria_rule_spelled(cria_rules *rules, cria_str text, cria_spelling spelling);
/* The matches of `rule` in which no marker occurs. */
cria_rule cria_rule_without(cria_rules *rules, cria_rule rule, cria_str_span markers);
