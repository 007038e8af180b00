/* From an OpenAI chat request, which the other chat dialects translate theirs into, to a formatted chat. */
#include "server/request_fields.h"

#include "server/modelfile.h"
#include "server/roles.h"

#include <stdio.h>

typedef struct {
    cria_chat_options options;
    cria_buffer messages, tools, kwargs, schema;
    CRIA_ARRAY(cria_str) allowed_tools;
} chat_request;

/* ---- Messages ---- */

/* Claude Code begins its system text with a line for Anthropic's billing that changes with each request. It means
 * nothing to the model, and would make every turn miss the cache. */
static void drop_billing_line(exchange *x, json_t *text) {
    cria_str whole = cria_json_str(text), label = CRIA_STR("x-anthropic-billing-header:");
    if (!cria_str_starts_with(whole, label)) return;
    /* Only its " key=value;" items go, since a proxy may have put the real text on the same line. */
    const char *rest = whole.data + label.len;
    while (*rest == ' ') {
        size_t len = 1 + strcspn(rest + 1, " ;\n");
        if (!memchr(rest, '=', len)) break;
        rest += len + (rest[len] == ';');
    }
    rest += *rest == '\n';
    if (json_string_setn_nocheck(text, rest, whole.len - (size_t)(rest - whole.data)) != 0)
        (void)cria_no_memory(&x->error);
}

static void read_messages(exchange *x, chat_request *request) {
    const json_t *messages = field_array(x->in, "messages");
    size_t len = json_array_size(messages);
    if (len == 0) field_fail(x->in, "messages", "must hold at least one message");
    for (size_t i = 0; is_system(json_array_get(messages, i)); i++) {
        json_t *content = json_object_get(json_array_get(messages, i), "content");
        drop_billing_line(x, json_is_array(content) ? json_object_get(json_array_get(content, 0), "text") : content);
    }
    request->options.messages = dump_json(messages, &request->messages);

    const json_t *last = json_array_get(messages, len - 1);
    bool opens_turn = true;
    field_bool(x->in, "add_generation_prompt", &opens_turn);
    bool continues = opens_turn && x->served->settings->continues_assistant && has_role(last, "assistant") &&
                     json_array_size(json_object_get(last, "tool_calls")) == 0;
    field_bool(x->in, "continue_final_message", &continues);
    if (json_is_true(field_any(x->in, "add_generation_prompt")) &&
        json_is_true(field_any(x->in, "continue_final_message")))
        field_fail(x->in, "continue_final_message", "and add_generation_prompt cannot both be true");
    request->options.ending = continues ? CRIA_CHAT_CONTINUE : opens_turn ? CRIA_CHAT_NEW_TURN : CRIA_CHAT_CLOSED;
}

/* ---- Tools ---- */

static void allow_tool(exchange *x, fields tool, chat_request *request) {
    const json_t *function = field_object(tool, "function");
    cria_str name = cria_json_str(json_object_get(function ? function : tool.object, "name"));
    if (name.len == 0) field_fail(tool, function ? "function.name" : "name", "must name a tool");
    if (!cria_array_push(&request->allowed_tools, name)) (void)cria_no_memory(&x->error);
}

/* Gives "auto", "none" or "required". Chat completions nest what Responses has flat. */
static cria_str read_tool_choice(exchange *x, chat_request *request) {
    json_t *given = field_any(x->in, "tool_choice");
    if (!json_is_object(given)) return given ? cria_json_str(given) : cria_str_of("auto");
    fields wanted = fields_within(x->in, given, "tool_choice.");
    if (!cria_str_is(field_text(wanted, "type"), "allowed_tools")) {
        allow_tool(x, wanted, request);
        return cria_str_of("required");
    }
    json_t *nested = field_object(wanted, "allowed_tools");
    if (nested) wanted = fields_within(wanted, nested, "tool_choice.allowed_tools.");
    const json_t *tools = field_array(wanted, "tools");
    for (size_t i = 0; i < json_array_size(tools); i++) {
        char path[80];
        snprintf(path, sizeof path, "%stools[%zu].", wanted.path, i);
        allow_tool(x, fields_within(wanted, json_array_get(tools, i), path), request);
    }
    return json_array_size(tools) ? field_text(wanted, "mode") : cria_str_of("none");
}

static void read_tools(exchange *x, chat_request *request) {
    cria_chat_options *options = &request->options;
    options->tools = dump_json(field_array(x->in, "tools"), &request->tools);
    cria_str mode = read_tool_choice(x, request);
    options->allowed_tools = (cria_str_span){request->allowed_tools.data, request->allowed_tools.len};
    if (cria_str_is(mode, "none"))
        options->tool_choice = CRIA_TOOL_CHOICE_NONE;
    else if (cria_str_is(mode, "required"))
        options->tool_choice = CRIA_TOOL_CHOICE_REQUIRED;
    else if (!cria_str_is(mode, "auto"))
        field_fail(x->in, "tool_choice", "must be auto, none, required or an object that names tools");
    field_bool(x->in, "parallel_tool_calls", &options->parallel_tool_calls);
    field_refuse(x->in, "functions", "use tools");
    field_refuse(x->in, "web_search_options", "the server has no tools of its own");
    field_refuse(x->in, "audio", "cria gives text only");
}

/* ---- Reasoning, and the template's other variables ---- */

static void set_effort(exchange *x, json_t *kwargs, cria_str effort) {
    if (cria_str_is(effort, "none"))
        put_member(x->in, kwargs, "enable_thinking", json_false());
    else if (effort.len)
        put_member(x->in, kwargs, "reasoning_effort", text_json(effort));
}

/* The flags' variables, and over them the request's. Asking for reasoning turns it on, unless one of them says no. */
static void read_variables(exchange *x, bool has_budget, chat_request *request) {
    const model_settings *settings = x->served->settings;
    json_t *kwargs = settings->variables ? json_deep_copy(settings->variables) : json_object();
    if (!kwargs) request->kwargs.failed = true;
    if (settings->thinking == THINKING_ON || settings->thinking == THINKING_OFF)
        put_member(x->in, kwargs, "enable_thinking", json_boolean(settings->thinking == THINKING_ON));
    cria_str effort = field_text(x->in, "reasoning_effort");
    set_effort(x, kwargs, cria_str_of(settings->reasoning_effort));
    set_effort(x, kwargs, effort);
    json_t *given = field_object(x->in, "chat_template_kwargs");
    if (given && json_object_update(kwargs, given) != 0) request->kwargs.failed = true;
    if ((has_budget || effort.len || settings->thinking == THINKING_AUTO) &&
        !json_object_get(kwargs, "enable_thinking"))
        put_member(x->in, kwargs, "enable_thinking", json_true());
    request->options.template_kwargs = dump_json(kwargs, &request->kwargs);
    json_decref(kwargs);
}

static void read_reasoning(exchange *x, chat_request *request) {
    cria_chat_options *options = &request->options;
    uint32_t budget = CRIA_UNLIMITED;
    field_count_or(x->in, "thinking_budget_tokens", budget, &budget);
    field_count_or(x->in, "reasoning_budget_tokens", budget, &budget);
    if (budget != CRIA_UNLIMITED) options->reasoning_budget = budget;
    read_variables(x, budget != CRIA_UNLIMITED && budget > 0, request);

    cria_str format = field_text(x->in, "reasoning_format");
    if (format.len == 0 || x->error.status != CRIA_OK) return;
    if (parse_reasoning_format(format.data, &options->reasoning_format, &x->error) != CRIA_OK)
        cria_error_prefix(&x->error, "reasoning_format");
}

cria_status read_chat(exchange *x, cria_chat **out) {
    if (!exchange_model_info(x)->generates && cria_model_describe_template(x->served->model)->source.len == 0)
        return cria_fail(&x->error, CRIA_ERR_UNSUPPORTED, "this model embeds or ranks text, and cannot generate any");
    chat_request request = {.options = x->served->settings->chat};
    request.options.media_path = x->server->settings.media_path;
    added_messages added = add_modelfile_messages(x, field_array(x->in, "messages"));
    read_messages(x, &request);
    read_tools(x, &request);
    read_reasoning(x, &request);
    read_constraint(x, &request.options.response_gbnf, &request.schema);
    request.options.response_schema = cria_buffer_view(&request.schema);
    if (request.messages.failed || request.tools.failed || request.kwargs.failed) (void)cria_no_memory(&x->error);
    if (x->error.status == CRIA_OK) cria_chat_create(x->served->model, &request.options, out, &x->error);
    renumber_message(added, &x->error);
    cria_buffer_deinit(&request.messages);
    cria_buffer_deinit(&request.tools);
    cria_buffer_deinit(&request.kwargs);
    cria_buffer_deinit(&request.schema);
    cria_free(request.allowed_tools.data);
    return x->error.status;
}
