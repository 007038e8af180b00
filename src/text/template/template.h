/* template.h: the Jinja of chat templates, rendered as `transformers` has jinja2 render it. A rendering also records
 * which of its bytes came from the caller, through every filter, so that only the template's own text need be trusted.
 * Ownership: a template copies its source. Threads: it never changes, so any number may render it at once. */
#pragma once

#include "base/buffer.h"
#include "base/json.h"

#include <time.h>

enum {
    CRIA_TEMPLATE_MAX_SOURCE_BYTES = 1 << 20,
    CRIA_TEMPLATE_MAX_NESTING = 64, /* Of blocks and brackets in the source. */
    CRIA_TEMPLATE_MAX_DEPTH = 512,  /* Of evaluation, calls of macros included. */
    CRIA_TEMPLATE_MAX_STEPS = 25 * 1000 * 1000,
    CRIA_TEMPLATE_MAX_MEMORY_BYTES = 256 << 20,
};

typedef struct cria_template cria_template;

/* Errors give the line. */
cria_status cria_template_create(cria_str source, cria_template **out, cria_error *err);
void cria_template_destroy(cria_template *template);

typedef struct {
    json_t *variables;   /* An object. Its strings and keys are the caller's, */
    json_t *own_strings; /* but for the very nodes in this optional array, which count as the template's own. */
    time_t now;          /* For strftime_now. */
} cria_template_input;

/* Zeroed means empty. */
typedef struct {
    cria_buffer text;
    cria_buffer is_quoted; /* One byte per byte of text: 1 if it came from the caller. */
    size_t n_steps;        /* The work so far, that of failed renderings included. */
} cria_rendering;

/* Appends to `out`. Fails with CRIA_ERR_INVALID where jinja2 would raise an exception, or with CRIA_ERR_LIMIT. */
cria_status cria_template_render(const cria_template *template, cria_template_input input, cria_rendering *out,
                                 cria_error *err);
void cria_rendering_deinit(cria_rendering *rendering);
