/* From Ollama's requests to OpenAI's. */
#include "server/dialects/ollama.h"

#include "server/dialects/translation.h"
#include "server/origins.h"
#include "server/values.h"

#include <math.h>
#include <microhttpd.h>
#include <stdlib.h>
#include <strings.h>

/* ---- The model ---- */

/* As Go writes them, such as "1h30m" and "-1s". NaN for any other text. */
static double seconds_in(cria_str duration) {
    static const struct {
        const char *name;
        double seconds;
    } units[] = {{"ns", 1e-9}, {"us", 1e-6}, {"µs", 1e-6}, {"ms", 1e-3}, {"s", 1}, {"m", 60}, {"h", 3600}};
    const char *at = duration.data + (*duration.data == '-' || *duration.data == '+');
    double sum = 0;
    for (bool is_first = true; is_first || *at; is_first = false) {
        char *unit;
        double amount = strtod(at, &unit);
        if (unit == at || unit != at + strspn(at, "0123456789.")) return NAN;
        size_t len = strcspn(unit, "0123456789."), i = 0;
        while (i < CRIA_COUNT(units) && !cria_str_is((cria_str){unit, len}, units[i].name)) i++;
        if (i == CRIA_COUNT(units) && (len > 0 || !is_first)) return NAN;
        sum += amount * (len ? units[i].seconds : 1);
        at = unit + len;
    }
    return *duration.data == '-' ? -sum : sum;
}

cria_str ollama_plain_name(const exchange *x, cria_str name) {
    static const cria_str hub = CRIA_STR("hf.co/");
    model_status model;
    if (!cria_str_starts_with(name, hub) || x->server->settings.models.is_single) return name;
    return models_find(x->server->models, name, &model, NULL) == CRIA_OK ? name
                                                                         : cria_str_slice(name, hub.len, name.len);
}

cria_status ollama_take_model(exchange *x, bool is_empty) {
    model_wish wish = exchange_read_wish(x);
    wish.name = ollama_plain_name(x, wish.name);
    const json_t *duration = field_any(x->in, "keep_alive");
    wish.has_keep_alive = duration != NULL;
    wish.keep_alive_s = json_is_number(duration) ? json_number_value(duration) : seconds_in(cria_json_str(duration));
    if (duration && isnan(wish.keep_alive_s))
        field_fail(x->in, "keep_alive", "must be a number of seconds, or a duration such as \"10m\"");
    CRIA_TRY(x->error.status);
    cria_status status = is_empty && wish.keep_alive_s == 0 ? models_unload(x->server->models, wish.name, &x->error)
                                                            : exchange_take_model(x, wish);
    if (status == CRIA_ERR_NOT_FOUND) x->status = MHD_HTTP_NOT_FOUND;
    return status;
}

/* ---- Messages ---- */

/* Images come before the text, as in Ollama. */
static json_t *content_with_images(fields f, const char *key) {
    json_t *images = field_array(f, "images");
    cria_str text = field_text(f, key);
    if (json_array_size(images) == 0) return text_json(text);
    json_t *parts = json_array();
    for (size_t i = 0; i < json_array_size(images); i++) {
        item_path path;
        snprintf(path.text, sizeof path.text, "%simages[%zu].", f.path, i);
        if (!json_is_string(json_array_get(images, i))) field_fail(f, "images", "must hold strings of base64");
        json_t *part = OBJECT(PAIR("type", "image_url"),
                              PAIR("image_url", OBJECT(PAIR("url", json_incref(json_array_get(images, i))))));
        mark_origin(fields_within(f, NULL, path.text), NULL, part);
        add_item(&parts, part);
    }
    if (text.len) add_item(&parts, OBJECT(PAIR("type", "text"), PAIR("text", text)));
    return parts;
}

/* Most clients send no ids, and tell a result's call by the tool's name. `waiting` gets the ids for each name, the
 * first call's last. They must not change from turn to turn, or the prompt would. */
static void translate_calls(fields given, size_t index, json_t *message, json_t *waiting) {
    const json_t *calls = field_array(given, "tool_calls");
    json_object_clear(waiting);
    for (size_t i = 0; i < json_array_size(calls); i++) {
        item_path call_path, function_path;
        fields call = item_at(given, "tool_calls", i, &call_path);
        snprintf(function_path.text, sizeof function_path.text, "%.100sfunction.", call.path);
        fields function = fields_within(call, field_any(call, "function"), function_path.text);
        char made_id[48];
        snprintf(made_id, sizeof made_id, "call_%zu_%zu", index, i);
        cria_str id = field_text(call, "id");
        json_t *arguments = field_any(function, "arguments");
        add_tool_call(function, message, id.len ? id : cria_str_of(made_id), field_text(function, "name"),
                      arguments ? json_incref(arguments) : json_object());
    }
    const json_t *made = json_object_get(message, "tool_calls");
    for (size_t i = json_array_size(made); i-- > 0;) {
        const json_t *call = json_array_get(made, i);
        const char *name = cria_json_str(json_object_get(json_object_get(call, "function"), "name")).data;
        add_to_list(given, waiting, name, json_incref(json_object_get(call, "id")));
    }
}

static void name_result(fields given, json_t *message, json_t *waiting) {
    cria_str name = field_text(given, "tool_name");
    if (name.len == 0) return;
    put_member(given, message, "name", text_json(name));
    json_t *ids = json_object_get(waiting, name.data);
    if (field_text(given, "tool_call_id").len || json_array_size(ids) == 0) return;
    set_if_given(given, message, "tool_call_id", json_array_get(ids, json_array_size(ids) - 1));
    json_array_remove(ids, json_array_size(ids) - 1);
}

/* Ollama takes them in any case. */
static cria_str read_role(fields given) {
    const char *roles[] = {"system", "user", "assistant", "tool"};
    cria_str role = field_text(given, "role");
    for (size_t i = 0; i < CRIA_COUNT(roles); i++)
        if (role.len == strlen(roles[i]) && strcasecmp(role.data, roles[i]) == 0) return cria_str_of(roles[i]);
    return role;
}

static void translate_messages(fields in, json_t *messages) {
    json_t *waiting = json_object();
    for (size_t i = 0; i < json_array_size(field_array(in, "messages")) && in.err->status == CRIA_OK; i++) {
        item_path path;
        fields given = item_at(in, "messages", i, &path);
        json_t *message = add_message(given, messages, read_role(given), content_with_images(given, "content"));
        pass_on_others(given, "role content images thinking reasoning_content tool_calls tool_name", message);
        if (field_text(given, "thinking").len) add_reasoning(given, message, field_text(given, "thinking"));
        if (json_array_size(field_array(given, "tool_calls"))) translate_calls(given, i, message, waiting);
        name_result(given, message, waiting);
    }
    json_decref(waiting);
}

/* ---- Tools ---- */

/* The Python client writes a union as "integer, string", and a type that it does not know as "". */
static void mend_type(fields in, json_t *property) {
    const char *type = json_string_value(json_object_get(property, "type"));
    if (!type || (*type && !strchr(type, ','))) return;
    json_t *types = json_array();
    for (size_t len; *(type += strspn(type, ", ")); type += len)
        add_item(&types, text_json((cria_str){type, len = strcspn(type, ", ")}));
    put_member(in, property, "type", types);
    if (json_array_size(json_object_get(property, "type")) == 0) json_object_del(property, "type");
}

/* The Go client writes null for an empty list. */
static void mend_tools(fields in) {
    const json_t *tools = field_array(in, "tools");
    for (size_t i = 0; i < json_array_size(tools); i++) {
        json_t *schema = json_object_get(json_object_get(json_array_get(tools, i), "function"), "parameters"), *value;
        const char *key;
        void *next;
        json_object_foreach_safe(schema, next, key, value) {
            if (json_is_null(value)) json_object_del(schema, key);
        }
        mend_type(in, schema);
        json_object_foreach(json_object_get(schema, "properties"), key, value) mend_type(in, value);
    }
}

/* ---- Settings ---- */

#define SAME_OPTIONS                                                                                                   \
    "seed stop temperature top_k top_p min_p typical_p repeat_last_n repeat_penalty presence_penalty "                 \
    "frequency_penalty mirostat mirostat_tau mirostat_eta"

static fields read_options(exchange *x) {
    fields options = fields_within(x->in, field_any(x->in, "options"), "options.");
    uint32_t n_ctx = 0;
    field_count_or(options, "num_ctx", 0, &n_ctx);
    if (n_ctx > exchange_engine_info(x)->n_ctx_per_sequence)
        note_ignored("a context longer than the server's own, which -c sets, in", cria_str_of("options.num_ctx"));
    fields_note_others(options, SAME_OPTIONS " num_predict num_ctx");
    return options;
}

static void translate_options(exchange *x, json_t *request) {
    fields options = read_options(x);
    for (void *option = json_object_iter(options.object); option;
         option = json_object_iter_next(options.object, option)) {
        const char *key = json_object_iter_key(option);
        if (cria_str_is_among(cria_str_of(key), SAME_OPTIONS)) translate_field(options, key, request, key);
    }
    uint32_t max_tokens = 0; /* In Ollama, 0 is no limit either. */
    field_count_or(options, "num_predict", 0, &max_tokens);
    if (max_tokens) translate_field(options, "num_predict", request, "max_tokens");
}

static void translate_format(fields in, json_t *request) {
    const json_t *format = field_any(in, "format");
    if (json_is_object(format))
        translate_field(in, "format", request, "json_schema");
    else if (cria_str_is(cria_json_str(format), "json"))
        put_member(in, request, "response_format", OBJECT(PAIR("type", "json_object")));
    else if (format && !(json_is_string(format) && json_string_length(format) == 0))
        field_fail(in, "format", "must be \"json\" or a JSON Schema");
}

static void translate_thinking(exchange *x, json_t *chat) {
    const json_t *think = field_any(x->in, "think");
    cria_str level = cria_json_str(think);
    if (json_is_false(think)) {
        put_member(x->in, chat, "reasoning_budget_tokens", json_integer(0));
    } else if (json_is_true(think)) {
        json_t *given = field_object(x->in, "chat_template_kwargs");
        put_member(x->in, chat, "chat_template_kwargs",
                   EXTENDED(given ? json_incref(given) : json_object(), PAIR("enable_thinking", json_true())));
    } else if (cria_str_is_among(level, "low medium high max")) {
        bool ends_at_high = strcmp(exchange_model_info(x)->architecture, "gpt-oss") == 0;
        put_member(x->in, chat, "reasoning_effort",
                   ends_at_high && cria_str_is(level, "max") ? json_string("high") : text_json(level));
    } else if (think) {
        field_fail(x->in, "think", "must be true, false, low, medium, high or max");
    }
}

/* Takes the request. */
static cria_status continue_with_settings(exchange *x, json_t *request) {
    bool is_stream = true;
    field_bool(x->in, "stream", &is_stream);
    put_member(x->in, request, "stream", json_boolean(is_stream));
    translate_options(x, request);
    translate_format(x->in, request);
    const char *dropping[] = {"truncate", "shift"};
    for (size_t i = 0; i < CRIA_COUNT(dropping); i++)
        if (json_is_true(field_any(x->in, dropping[i])))
            note_ignored("leave to drop text that does not fit, in", cria_str_of(dropping[i]));
    return continue_as_chat(x, request);
}

/* ---- Requests ---- */

cria_status ollama_translate_chat(exchange *x) {
    json_t *messages = json_array(), *chat = OBJECT(PAIR("messages", messages));
    if (!chat) return cria_no_memory(&x->error);
    translate_messages(x->in, messages);
    mend_tools(x->in);
    set_if_given(x->in, chat, "tools", field_any(x->in, "tools"));
    translate_thinking(x, chat);
    return continue_with_settings(x, chat);
}

cria_status ollama_translate_prompt(exchange *x, bool is_raw) {
    fields in = x->in;
    json_t *request = json_object();
    if (!request) return cria_no_memory(&x->error);
    if (is_raw) {
        field_refuse(in, "system", "a raw prompt has no roles, nor has a model without a chat template");
        fields_skip(in, "think");
        set_if_given(in, request, "prompt", field_any(in, "prompt"));
        set_if_given(in, request, "suffix", field_any(in, "suffix"));
    } else {
        put_member(in, request, "messages", json_array());
        json_t *messages = json_object_get(request, "messages");
        if (field_text(in, "system").len) add_message(in, messages, cria_str_of("system"), content_of(in, "system"));
        add_message(in, messages, cria_str_of("user"), content_with_images(in, "prompt"));
        translate_thinking(x, request);
    }
    return continue_with_settings(x, request);
}

cria_status ollama_translate_embedding(exchange *x, bool is_older_route) {
    fields in = x->in;
    bool truncates = true;
    uint32_t width = 0;
    field_bool(in, "truncate", &truncates);
    field_count(in, "dimensions", &width);
    read_options(x);
    json_t *request = OBJECT(PAIR("truncate", json_boolean(truncates)), PAIR_IF(width, "dimensions", width),
                             PAIR_IF(is_older_route, "embd_normalize", -1));
    if (!request) return cria_no_memory(&x->error);
    translate_field(in, is_older_route ? "prompt" : "input", request, "input");
    return continue_as_chat(x, request);
}
