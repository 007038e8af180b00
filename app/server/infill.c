#include "server/infill.h"

#include <microhttpd.h>
#include <stdio.h>

typedef struct {
    cria_token_array extra, prefix, suffix;
} pieces;

static cria_token special(const exchange *x, cria_special role) {
    return cria_token_special(x->served->model, role);
}

static void append_special(exchange *x, cria_special role, cria_token_array *out) {
    cria_token token = special(x, role);
    append_tokens(x, (cria_token_span){&token, token != CRIA_NO_TOKEN}, out);
}

static void append_heading(exchange *x, cria_special role, cria_str name, cria_token_array *out) {
    if (special(x, role) == CRIA_NO_TOKEN) return;
    append_special(x, role, out);
    append_text(x, name, 0, out);
    append_text(x, cria_str_of("\n"), 0, out);
}

static void read_extra(exchange *x, cria_token_array *out) {
    const json_t *chunks = field_array(x->in, "input_extra");
    append_heading(x, CRIA_SPECIAL_FIM_REPOSITORY, cria_str_of("myproject"), out);
    for (size_t i = 0; i < json_array_size(chunks); i++) {
        char path[48];
        snprintf(path, sizeof path, "input_extra[%zu].", i);
        fields chunk = fields_within(x->in, json_array_get(chunks, i), path);
        cria_str name = field_text(chunk, "filename");
        if (!field_any(chunk, "text")) field_fail(chunk, "text", "is required");
        append_heading(x, CRIA_SPECIAL_FIM_SEPARATOR, name.len ? name : cria_str_of("tmp"), out);
        if (special(x, CRIA_SPECIAL_FIM_SEPARATOR) == CRIA_NO_TOKEN)
            append_text(x, cria_str_of("\n\n--- snippet ---\n\n"), 0, out);
        append_text(x, field_text(chunk, "text"), 0, out);
    }
    append_heading(x, CRIA_SPECIAL_FIM_SEPARATOR, cria_str_of("filename"), out);
}

static cria_token_span last(cria_token_array tokens, size_t len) {
    return len < tokens.len ? (cria_token_span){tokens.data + tokens.len - len, len}
                            : (cria_token_span){tokens.data, tokens.len};
}

static void append_side(exchange *x, cria_special role, cria_token_span tokens, cria_token_array *out) {
    append_special(x, role, out);
    append_tokens(x, tokens, out);
}

/* An editor sends all the text that it has, and expects the part nearest the cursor to be used. */
static void assemble(generation *g, const pieces *p, cria_token_array *out) {
    enum { N_MARKERS = 4 };
    exchange *x = g->x;
    size_t room = exchange_engine_info(x)->n_ctx_per_sequence;
    room -= cria_min(room, N_MARKERS + cria_min(g->options.max_tokens, room / 4));
    cria_token_span suffix = {p->suffix.data, cria_min(p->suffix.len, room - cria_min(p->prefix.len, room / 4 * 3))};
    cria_token_span prefix = last(p->prefix, room - suffix.len), extra = last(p->extra, room - suffix.len - prefix.len);
    g->is_truncated |= extra.len + prefix.len + suffix.len < p->extra.len + p->prefix.len + p->suffix.len;

    append_tokens(x, extra, out);
    if (exchange_model_info(x)->adds_bos) append_special(x, CRIA_SPECIAL_BOS, out);
    bool suffix_first = x->served->settings->suffix_first;
    if (suffix_first) append_side(x, CRIA_SPECIAL_FIM_SUFFIX, suffix, out);
    append_side(x, CRIA_SPECIAL_FIM_PREFIX, prefix, out);
    if (!suffix_first) append_side(x, CRIA_SPECIAL_FIM_SUFFIX, suffix, out);
    append_special(x, CRIA_SPECIAL_FIM_MIDDLE, out);
}

static cria_status check_model(exchange *x) {
    for (cria_special role = CRIA_SPECIAL_FIM_PREFIX; role <= CRIA_SPECIAL_FIM_MIDDLE; role++)
        if (special(x, role) == CRIA_NO_TOKEN)
            return exchange_refuse(x, MHD_HTTP_NOT_IMPLEMENTED,
                                   "this model has no fill-in-the-middle tokens; load one trained for code completion");
    return CRIA_OK;
}

cria_status read_infill_prompt(generation *g, cria_token_array *out) {
    exchange *x = g->x;
    CRIA_TRY(check_model(x));
    pieces p = {0};
    read_extra(x, &p.extra);
    append_prompt(x, "input_prefix", field_any(x->in, "input_prefix"), 0, &p.prefix);
    append_text(x, field_text(x->in, "prompt"), CRIA_PARSE_SPECIAL, &p.prefix);
    append_prompt(x, "input_suffix", field_any(x->in, "input_suffix"), 0, &p.suffix);
    assemble(g, &p, out);
    cria_free(p.extra.data);
    cria_free(p.prefix.data);
    cria_free(p.suffix.data);
    return x->error.status;
}

cria_status add_suffix_to_prompts(generation *g) {
    exchange *x = g->x;
    CRIA_TRY(check_model(x));
    pieces p = {0};
    read_extra(x, &p.extra);
    append_text(x, field_text(x->in, "suffix"), 0, &p.suffix);
    for (size_t i = 0; i < g->prompts.len; i++) {
        cria_token_array given = p.prefix = g->prompts.data[i];
        if (given.len && given.data[0] == special(x, CRIA_SPECIAL_BOS)) { /* It belongs before the markers. */
            p.prefix.data++;
            p.prefix.len--;
        }
        g->prompts.data[i] = (cria_token_array){0};
        assemble(g, &p, &g->prompts.data[i]);
        cria_free(given.data);
    }
    cria_free(p.extra.data);
    cria_free(p.suffix.data);
    return x->error.status;
}
