/* Walks a template's tree. */
#include "text/template/template.h"

#include "text/template/builtins.h"
#include "text/template/print.h"
#include "text/template/tree.h"

/* The template, each turn of a loop, each call of a macro and each capture has a scope; `if` has none. */
typedef struct jinja_scope {
    jinja_dict variables;
    struct jinja_scope *parent;
    bool was_read;  /* In this turn of its loop. */
    bool gave_loop; /* In any turn. `loop` may since be kept elsewhere, and it changes with each. */
} jinja_scope;

typedef struct {
    jinja_run *run;
    time_t now;
    jinja_scope *scope;
    jinja_text out;
} frame;

typedef enum { GO_ON, BREAK, CONTINUE } flow;

static jinja_value evaluate(frame *f, const jinja_node *node);
static flow execute(frame *f, const jinja_node *statements);

/* A frame with a new scope and no output. The scope is in the arena, since a macro may outlive it. */
static bool open_frame(const frame *f, jinja_scope *parent, frame *inner) {
    *inner = (frame){.run = f->run, .now = f->now, .scope = cria_jinja_alloc(f->run, 1, sizeof *inner->scope)};
    if (inner->scope) inner->scope->parent = parent;
    return inner->scope != NULL;
}

static void define(frame *f, cria_str name, jinja_value value) {
    cria_jinja_store(f->run, &f->scope->variables, cria_jinja_name(name), value);
}

static jinja_value read_variable(frame *f, cria_str name) {
    for (jinja_scope *scope = f->scope; scope; scope = scope->parent) {
        const jinja_value *value = cria_jinja_lookup(f->run, &scope->variables, cria_jinja_name(name));
        if (!value) continue;
        scope->was_read = true;
        scope->gave_loop |= value->kind == JINJA_LOOP;
        return *value;
    }
    const jinja_builtin *function = cria_jinja_find_builtin(cria_jinja_globals, name);
    if (function) return (jinja_value){.kind = JINJA_BUILTIN, .builtin.function = function};
    return (jinja_value){.kind = JINJA_UNDEFINED, .text = cria_jinja_own(name)};
}

/* ---- Calls ---- */

static void bind_parameters(frame *inner, const jinja_node *macro, const jinja_call *call) {
    size_t index = 0, n_bound = 0;
    for (const jinja_node *parameter = macro->operands; parameter; parameter = parameter->next, index++) {
        const jinja_value *given = index < call->positional.len
                                       ? &call->positional.items[index]
                                       : cria_jinja_lookup(inner->run, &call->named, cria_jinja_name(parameter->name));
        jinja_value missing = {.kind = JINJA_UNDEFINED, .text = cria_jinja_own(parameter->name)};
        define(inner, parameter->name,
               given                ? *given
               : parameter->subject ? evaluate(inner, parameter->subject)
                                    : missing);
        n_bound += given != NULL;
    }
    if (n_bound < call->positional.len + call->named.keys.len)
        cria_jinja_fail(inner->run, "%.*s got an argument that it does not take", CRIA_STR_ARG(macro->name));
}

static jinja_value call_value(frame *f, jinja_call *call) {
    jinja_value callee = call->self;
    if (callee.kind == JINJA_BUILTIN) {
        call->self = callee.builtin.self ? *callee.builtin.self : JINJA_UNDEFINED_VALUE;
        return cria_jinja_call_builtin(f->run, callee.builtin.function, call);
    }
    frame inner;
    if (callee.kind != JINJA_MACRO || !open_frame(f, callee.macro.scope, &inner))
        return cria_jinja_wrong_type(f->run, "a function", callee);
    bind_parameters(&inner, callee.macro.definition, call);
    execute(&inner, callee.macro.definition->body);
    return cria_jinja_string(inner.out);
}

/* A call, a filter or a test. */
static jinja_value evaluate_call(frame *f, const jinja_node *node, jinja_value subject) {
    jinja_call call = {.self = subject, .now = f->now};
    for (const jinja_node *argument = node->operands; argument; argument = argument->next) {
        if (argument->kind == JINJA_NODE_NAMED)
            cria_jinja_store(f->run, &call.named, cria_jinja_name(argument->name), evaluate(f, argument->subject));
        else
            cria_jinja_push(f->run, &call.positional, evaluate(f, argument));
    }
    f->run->line = node->line;
    if (node->kind == JINJA_NODE_CALL) return call_value(f, &call);
    return cria_jinja_apply(f->run, node->kind == JINJA_NODE_TEST ? cria_jinja_tests : cria_jinja_filters, node->name,
                            &call);
}

/* ---- Expressions ---- */

static jinja_list evaluate_each(frame *f, const jinja_node *nodes) {
    jinja_list list = {0};
    for (; nodes; nodes = nodes->next) cria_jinja_push(f->run, &list, evaluate(f, nodes));
    return list;
}

static jinja_value evaluate_dict(frame *f, const jinja_node *node) {
    jinja_list items = evaluate_each(f, node->operands);
    jinja_dict dict = {0};
    for (size_t i = 0; i + 1 < items.len && cria_jinja_ok(f->run); i += 2)
        cria_jinja_store(f->run, &dict, items.items[i], items.items[i + 1]);
    return cria_jinja_dict(f->run, JINJA_DICT, dict);
}

static jinja_value evaluate_slice(frame *f, const jinja_node *node, jinja_value subject) {
    jinja_list bounds = evaluate_each(f, node->operands);
    if (bounds.len < 3) return JINJA_UNDEFINED_VALUE;
    return cria_jinja_take_slice(f->run, subject, bounds.items[0], bounds.items[1], bounds.items[2]);
}

static jinja_value capture(frame *f, const jinja_node *body) {
    frame inner;
    if (open_frame(f, f->scope, &inner)) execute(&inner, body);
    return cria_jinja_string(inner.out);
}

/* The nodes that begin by evaluating their subject. */
static jinja_value evaluate_on_subject(frame *f, const jinja_node *node) {
    jinja_value subject = evaluate(f, node->subject);
    switch (node->kind) {
    case JINJA_NODE_ATTRIBUTE: return cria_jinja_attribute(f->run, subject, cria_jinja_name(node->name));
    case JINJA_NODE_SUBSCRIPT: return cria_jinja_subscript(f->run, subject, evaluate(f, node->operands));
    case JINJA_NODE_SLICE: return evaluate_slice(f, node, subject);
    case JINJA_NODE_NOT: return cria_jinja_boolean(!cria_jinja_is_true(subject));
    case JINJA_NODE_AND: return cria_jinja_is_true(subject) ? evaluate(f, node->operands) : subject;
    case JINJA_NODE_OR: return cria_jinja_is_true(subject) ? subject : evaluate(f, node->operands);
    case JINJA_NODE_BINARY: return cria_jinja_operate(f->run, node->operation, subject, evaluate(f, node->operands));
    default: return evaluate_call(f, node, subject);
    }
}

static bool holds(frame *f, const jinja_node *condition) {
    return cria_jinja_is_true(evaluate(f, condition));
}

static jinja_value evaluate_by_kind(frame *f, const jinja_node *node) {
    switch (node->kind) {
    case JINJA_NODE_CONSTANT: return node->value;
    case JINJA_NODE_VARIABLE: return read_variable(f, node->name);
    case JINJA_NODE_LIST: return cria_jinja_list(f->run, JINJA_LIST, evaluate_each(f, node->operands));
    case JINJA_NODE_TUPLE: return cria_jinja_list(f->run, JINJA_TUPLE, evaluate_each(f, node->operands));
    case JINJA_NODE_DICT: return evaluate_dict(f, node);
    case JINJA_NODE_CONDITIONAL: return evaluate(f, holds(f, node->condition) ? node->subject : node->otherwise);
    case JINJA_NODE_CAPTURE: return capture(f, node->body);
    default: return evaluate_on_subject(f, node);
    }
}

static jinja_value evaluate(frame *f, const jinja_node *node) {
    if (!cria_jinja_enter(f->run)) return JINJA_UNDEFINED_VALUE;
    f->run->line = node->line;
    jinja_value value = evaluate_by_kind(f, node);
    cria_jinja_leave(f->run);
    return value;
}

/* ---- Statements ---- */

static void assign(frame *f, const jinja_node *target, jinja_value value);

static void unpack(frame *f, const jinja_node *targets, jinja_value value) {
    jinja_list list = cria_jinja_iterate(f->run, value);
    size_t n = 0;
    for (; targets; targets = targets->next, n++)
        if (n < list.len) assign(f, targets, list.items[n]);
    if (n != list.len) cria_jinja_fail(f->run, "expected %zu values to unpack, but got %zu", n, list.len);
}

static void assign(frame *f, const jinja_node *target, jinja_value value) {
    if (target->kind == JINJA_NODE_VARIABLE) {
        define(f, target->name, value);
    } else if (target->kind == JINJA_NODE_TUPLE) {
        unpack(f, target->operands, value);
    } else {
        jinja_value owner = target->kind == JINJA_NODE_ATTRIBUTE ? evaluate(f, target->subject) : JINJA_NONE_VALUE;
        f->run->n_changes++;
        if (owner.kind == JINJA_NAMESPACE)
            cria_jinja_store(f->run, owner.dict, cria_jinja_name(target->name), value);
        else
            cria_jinja_fail(f->run, "only a variable or a namespace's attribute can be set");
    }
}

/* Each turn starts from an empty scope, in the same memory. */
static void begin_turn(frame *inner, const jinja_node *target, jinja_value item) {
    inner->scope->variables.keys.len = inner->scope->variables.values.len = 0;
    assign(inner, target, item);
}

static jinja_list items_to_visit(frame *f, frame *inner, const jinja_node *node) {
    jinja_value subject = evaluate(f, node->subject);
    /* Turns count their own steps, and a loop may end early. */
    jinja_list all = cria_jinja_has_list(subject) ? *subject.list : cria_jinja_iterate(f->run, subject), kept = {0};
    if (!node->condition) return all;
    for (size_t i = 0; i < all.len && cria_jinja_ok(f->run); i++) {
        begin_turn(inner, node->target, all.items[i]);
        if (holds(inner, node->condition)) cria_jinja_push(f->run, &kept, all.items[i]);
    }
    return kept;
}

/* False if no more turns are needed. One that neither looks at its item nor has an effect would only repeat, which is
 * how templates written without `break` spend the rest of a search through the messages, once for each message. */
static bool take_turn(frame *inner, const jinja_node *node, jinja_loop *loop) {
    jinja_scope *scope = inner->scope;
    size_t n_changes = inner->run->n_changes, n_written = inner->out.str.len;
    begin_turn(inner, node->target, loop->list.items[loop->index]);
    define(inner, cria_str_of("loop"), (jinja_value){.kind = JINJA_LOOP, .loop = loop});
    scope->was_read = node->target->kind != JINJA_NODE_VARIABLE;
    if (execute(inner, node->body) == BREAK) return false;
    return scope->was_read || scope->gave_loop || inner->run->n_changes != n_changes || inner->out.str.len != n_written;
}

static flow execute_for(frame *f, const jinja_node *node) {
    frame inner;
    jinja_loop *loop = cria_jinja_alloc(f->run, 1, sizeof *loop);
    if (!loop || !open_frame(f, f->scope, &inner)) return GO_ON;
    loop->list = items_to_visit(f, &inner, node);
    inner.out = f->out;
    for (size_t i = 0; i < loop->list.len && cria_jinja_ok(f->run); i++) {
        loop->index = i;
        if (!take_turn(&inner, node, loop)) break;
    }
    flow outcome = GO_ON;
    if (loop->list.len == 0) {
        inner.scope->variables = (jinja_dict){0};
        outcome = execute(&inner, node->otherwise);
    }
    f->out = inner.out;
    return outcome;
}

static flow execute_if(frame *f, const jinja_node *node) {
    for (; node && node->kind == JINJA_NODE_IF; node = node->otherwise) {
        if (holds(f, node->condition)) return execute(f, node->body);
        if (node->otherwise && node->otherwise->next) return execute(f, node->otherwise);
    }
    return execute(f, node);
}

static flow execute_one(frame *f, const jinja_node *node) {
    switch (node->kind) {
    case JINJA_NODE_IF: return execute_if(f, node);
    case JINJA_NODE_FOR: return execute_for(f, node);
    case JINJA_NODE_BREAK: return BREAK;
    case JINJA_NODE_CONTINUE: return CONTINUE;
    case JINJA_NODE_SET: assign(f, node->target, evaluate(f, node->subject)); break;
    case JINJA_NODE_MACRO: define(f, node->name, (jinja_value){.kind = JINJA_MACRO, .macro = {node, f->scope}}); break;
    default: cria_jinja_append(f->run, &f->out, cria_jinja_to_text(f->run, evaluate(f, node)));
    }
    return GO_ON;
}

static flow execute(frame *f, const jinja_node *statements) {
    if (!cria_jinja_enter(f->run)) return GO_ON;
    flow outcome = GO_ON;
    for (; statements && outcome == GO_ON && cria_jinja_spend(f->run, 1); statements = statements->next)
        outcome = execute_one(f, statements);
    cria_jinja_leave(f->run);
    return outcome;
}

/* ---- A whole template ---- */

static void hand_over(jinja_run *run, jinja_text text, cria_rendering *out) {
    const char *flags = cria_jinja_quoted_flags(text);
    if (!flags) flags = cria_jinja_alloc(run, text.str.len, 1);
    if (!cria_jinja_ok(run)) return;
    cria_buffer_append(&out->text, text.str);
    cria_buffer_append(&out->is_quoted, (cria_str){flags, text.str.len});
    if (out->text.failed || out->is_quoted.failed) cria_jinja_fail_as(run, CRIA_ERR_NO_MEMORY, "out of memory");
}

cria_status cria_template_render(const cria_template *template, cria_template_input input, cria_rendering *out,
                                 cria_error *err) {
    jinja_run run = {0};
    jinja_value variables = cria_jinja_from_json(&run, input.variables, input.own_strings);
    jinja_scope scope = {0};
    if (variables.kind == JINJA_DICT) scope.variables = *variables.dict;
    frame top = {.run = &run, .now = input.now, .scope = &scope};
    execute(&top, template->body);
    hand_over(&run, top.out, out);
    out->n_steps += run.n_steps;
    cria_arena_deinit(&run.arena);
    return cria_jinja_status(&run, err);
}

void cria_rendering_deinit(cria_rendering *rendering) {
    cria_buffer_deinit(&rendering->text);
    cria_buffer_deinit(&rendering->is_quoted);
    rendering->n_steps = 0;
}
