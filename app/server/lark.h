/* lark.h: a grammar in Lark's notation as a regular expression, so that a string's `pattern` can enforce it in any
 * model's syntax for tool calls. */
#pragma once

#include "base/buffer.h"

/* Appends an expression without anchors. All that it matches is in the grammar. The reverse holds unless a rule is
 * recursive: such a rule is unrolled as deep as a short expression allows, and *is_narrowed is set.
 * *work_bytes, which starts at 0, sums the work on all the grammars of a request, since they share one limit. */
cria_status lark_to_regex(cria_str grammar, size_t *work_bytes, cria_buffer *out, bool *is_narrowed, cria_error *err);
/* The same for a lone regular expression, as it would stand between a grammar's slashes. */
cria_status lark_terminal_to_regex(cria_str terminal, cria_buffer *out, cria_error *err);
