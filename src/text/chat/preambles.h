/* preambles.h: Jinja that goes before a template which does not itself render what its model reads and writes. Being
 * Jinja, a preamble's markup counts as the template's own text, and the syntax is learned from it like any other.
 * Each is one line, so errors still name the template's lines. */
#pragma once

#include "base/buffer.h"

/* The preamble with which a template that shows no calls might show them, or NULL. */
const char *cria_preamble_for_calls(cria_str source);
/* Appends one that lists the tools in the system message, with an example of a call. */
void cria_preamble_list_tools(cria_str example, cria_buffer *out);
