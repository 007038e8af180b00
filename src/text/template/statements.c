/* Parses statements, and with them a whole template. */
#include "text/template/template.h"

#include "base/utf8.h"
#include "text/template/parser.h"

static jinja_node *parse_statement(jinja_parser *p);

static bool at_end_of_block(const jinja_parser *p) {
    return cria_jinja_at(p, "else") || cria_jinja_at(p, "elif") ||
           cria_str_starts_with(p->token.spelling, cria_str_of("end"));
}

/* Stops at the end of the template, or at the keyword of a tag that ends a block. */
static jinja_node *parse_body(jinja_parser *p) {
    jinja_nodes body = {0};
    for (cria_jinja_nest(p); p->token.kind != JINJA_TOKEN_END && cria_jinja_ok(p->run);) {
        if (cria_jinja_accept(p, "{{")) {
            cria_jinja_link(&body, cria_jinja_parse_tuple(p, cria_jinja_parse_expression));
            cria_jinja_expect(p, "}}");
        } else if (cria_jinja_accept(p, "{%")) {
            if (at_end_of_block(p)) break;
            cria_jinja_link(&body, parse_statement(p));
            cria_jinja_expect(p, "%}");
        } else {
            jinja_node data = {.kind = JINJA_NODE_CONSTANT, .value = cria_jinja_name(p->token.spelling)};
            cria_jinja_link(&body, cria_jinja_node(p, data));
            cria_jinja_advance(p);
        }
    }
    p->nesting--;
    return body.first;
}

/* The rest of an opening tag, and the body after it. */
static jinja_node *parse_block(jinja_parser *p, bool in_loop) {
    bool was_in_loop = p->in_loop;
    p->in_loop = in_loop;
    cria_jinja_accept(p, ":");
    cria_jinja_expect(p, "%}");
    jinja_node *body = parse_body(p);
    p->in_loop = was_in_loop;
    return body;
}

static jinja_node *parse_if(jinja_parser *p) {
    jinja_node *first = NULL, **place = &first;
    do {
        jinja_node *branch = *place = cria_jinja_node(p, (jinja_node){.kind = JINJA_NODE_IF});
        branch->condition = cria_jinja_parse_tuple(p, cria_jinja_parse_or);
        branch->body = parse_block(p, p->in_loop);
        place = &branch->otherwise;
    } while (cria_jinja_accept(p, "elif"));
    if (cria_jinja_accept(p, "else")) *place = parse_block(p, p->in_loop);
    cria_jinja_expect(p, "endif");
    return first;
}

static jinja_node *parse_for(jinja_parser *p) {
    jinja_node *loop = cria_jinja_node(p, (jinja_node){.kind = JINJA_NODE_FOR});
    loop->target = cria_jinja_parse_tuple(p, cria_jinja_parse_postfix);
    cria_jinja_expect(p, "in");
    loop->subject = cria_jinja_parse_tuple(p, cria_jinja_parse_or);
    if (cria_jinja_accept(p, "if")) loop->condition = cria_jinja_parse_expression(p);
    loop->body = parse_block(p, true);
    if (cria_jinja_accept(p, "else")) loop->otherwise = parse_block(p, p->in_loop);
    cria_jinja_expect(p, "endfor");
    return loop;
}

/* A block whose output is a value, after the filters that its tag lists. */
static jinja_node *parse_capture(jinja_parser *p, bool at_filter, const char *end_keyword) {
    jinja_node *capture = cria_jinja_node(p, (jinja_node){.kind = JINJA_NODE_CAPTURE}), *value = capture;
    for (; at_filter || cria_jinja_accept(p, "|"); at_filter = false) value = cria_jinja_parse_filter(p, value);
    capture->body = parse_block(p, false);
    cria_jinja_expect(p, end_keyword);
    return value;
}

static jinja_node *parse_set(jinja_parser *p) {
    jinja_node *set = cria_jinja_node(p, (jinja_node){.kind = JINJA_NODE_SET});
    set->target = cria_jinja_parse_tuple(p, cria_jinja_parse_postfix);
    set->subject = cria_jinja_accept(p, "=") ? cria_jinja_parse_tuple(p, cria_jinja_parse_expression)
                                             : parse_capture(p, false, "endset");
    return set;
}

static jinja_node *parse_macro(jinja_parser *p) {
    jinja_node *macro = cria_jinja_node(p, (jinja_node){.kind = JINJA_NODE_MACRO});
    macro->name = cria_jinja_expect_name(p);
    jinja_nodes parameters = {0};
    for (cria_jinja_expect(p, "("); !cria_jinja_accept(p, ")") && cria_jinja_ok(p->run);) {
        if (parameters.first) cria_jinja_expect(p, ",");
        jinja_node parameter = {.kind = JINJA_NODE_NAMED, .name = cria_jinja_expect_name(p)};
        if (cria_jinja_accept(p, "=")) parameter.subject = cria_jinja_parse_expression(p);
        cria_jinja_link(&parameters, cria_jinja_node(p, parameter));
    }
    macro->operands = parameters.first;
    macro->body = parse_block(p, false);
    cria_jinja_expect(p, "endmacro");
    return macro;
}

/* From the keyword up to the end of the statement's last tag. */
static jinja_node *parse_statement(jinja_parser *p) {
    if (cria_jinja_accept(p, "if")) return parse_if(p);
    if (cria_jinja_accept(p, "for")) return parse_for(p);
    if (cria_jinja_accept(p, "set")) return parse_set(p);
    if (cria_jinja_accept(p, "macro")) return parse_macro(p);
    if (cria_jinja_accept(p, "filter")) return parse_capture(p, true, "endfilter");
    /* `transformers` adds this block, to find the assistant's words when training. */
    if (cria_jinja_accept(p, "generation")) return parse_capture(p, false, "endgeneration");
    if (p->in_loop && cria_jinja_accept(p, "break")) return cria_jinja_node(p, (jinja_node){.kind = JINJA_NODE_BREAK});
    if (p->in_loop && cria_jinja_accept(p, "continue"))
        return cria_jinja_node(p, (jinja_node){.kind = JINJA_NODE_CONTINUE});
    cria_jinja_unexpected(p, "if, for, set, macro or filter");
    return &p->spare;
}

/* A copy with LF for every line end, and without a byte order mark or one final newline. */
static cria_str normalise(jinja_run *run, cria_str source) {
    char *copy = cria_jinja_alloc(run, source.len + 1, 1);
    if (!copy) return cria_str_of("");
    size_t len = 0;
    for (size_t i = cria_str_starts_with(source, cria_str_of("\xEF\xBB\xBF")) ? 3 : 0; i < source.len; i++) {
        bool is_cr = source.data[i] == '\r';
        copy[len++] = is_cr ? '\n' : source.data[i];
        i += is_cr && i + 1 < source.len && source.data[i + 1] == '\n';
    }
    if (len && copy[len - 1] == '\n') copy[--len] = '\0';
    return (cria_str){copy, len};
}

cria_status cria_template_create(cria_str source, cria_template **out, cria_error *err) {
    *out = NULL;
    if (source.len > CRIA_TEMPLATE_MAX_SOURCE_BYTES)
        return cria_fail(err, CRIA_ERR_LIMIT, "it has %zu bytes, and the limit is %d", source.len,
                         CRIA_TEMPLATE_MAX_SOURCE_BYTES);
    size_t n_valid = cria_utf8_valid_len(source);
    if (n_valid < source.len) return cria_fail(err, CRIA_ERR_INVALID, "byte %zu is not UTF-8", n_valid);

    jinja_run run = {0};
    cria_template *template = cria_jinja_alloc(&run, 1, sizeof *template);
    jinja_parser p = {.run = &run, .lexer = {.run = &run, .source = normalise(&run, source), .line = 1}};
    cria_jinja_advance(&p);
    const jinja_node *body = parse_body(&p);
    if (p.token.kind != JINJA_TOKEN_END)
        cria_jinja_fail(&run, "'%.*s' belongs to no open block", CRIA_STR_ARG(p.token.spelling));
    if (template && cria_jinja_ok(&run)) {
        *template = (cria_template){run.arena, body};
        *out = template;
    } else {
        cria_arena_deinit(&run.arena);
    }
    return cria_jinja_status(&run, err);
}

void cria_template_destroy(cria_template *template) {
    if (!template) return;
    cria_arena arena = template->arena; /* The template is inside it. */
    cria_arena_deinit(&arena);
}
