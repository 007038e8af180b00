/* print.h: values as text, byte for byte as Python's str and json.dumps write them. */
#pragma once

#include "text/template/value.h"

jinja_text cria_jinja_to_text(jinja_run *run, jinja_value value);

typedef struct {
    bool ensure_ascii, sort_keys;
    bool is_indented; /* One item a line, even if `indent` is empty. */
    jinja_text indent, item_separator, key_separator;
} jinja_json_style;

jinja_text cria_jinja_to_json(jinja_run *run, jinja_value value, const jinja_json_style *style);
