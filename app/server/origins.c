#include "server/origins.h"

#include <stdio.h>

/* A mark is the client's path and a dot, then for a tool the key of its schema: "input[3]." or "tools[2].parameters".
 * The table has each under the chat's own path. */
static const char MARK[] = "cria:origin";

void mark_origin(fields from, const char *schema_key, json_t *made) {
    if (*from.path) put_member(from, made, MARK, json_sprintf("%s%s", from.path, schema_key ? schema_key : ""));
}

void mark_renamed_field(fields from, const char *key, json_t *chat, const char *as) {
    if (!json_object_get(chat, MARK)) put_member(from, chat, MARK, json_object());
    put_member(from, json_object_get(chat, MARK), as, json_sprintf("%s%s.", from.path, key));
}

/* `path` is the list's, such as "messages". */
static void take_marks_of_list(fields f, const json_t *list, const char *path, json_t *origins) {
    for (size_t i = 0; i < json_array_size(list); i++) {
        json_t *item = json_array_get(list, i), *mark = json_object_get(item, MARK);
        if (!mark) continue;
        char item_path[80];
        snprintf(item_path, sizeof item_path, "%s[%zu]", path, i);
        put_member(f, origins, item_path, json_incref(mark));
        json_object_del(item, MARK);
    }
}

json_t *take_origins(fields f, json_t *chat) {
    json_t *origins = json_object_get(chat, MARK) ? json_incref(json_object_get(chat, MARK)) : json_object();
    json_object_del(chat, MARK);
    const json_t *messages = json_object_get(chat, "messages");
    take_marks_of_list(f, messages, "messages", origins);
    take_marks_of_list(f, json_object_get(chat, "tools"), "tools", origins);
    for (size_t i = 0; i < json_array_size(messages); i++) {
        char path[48];
        snprintf(path, sizeof path, "messages[%zu].content", i);
        take_marks_of_list(f, json_object_get(json_array_get(messages, i), "content"), path, origins);
    }
    return origins;
}

void name_origin(const json_t *origins, cria_error *err) {
    const cria_error given = *err;
    size_t len = strcspn(given.message, " :");
    if (!json_object_getn(origins, given.message, len)) len = strcspn(given.message, " :.");
    const char *mark = json_string_value(json_object_getn(origins, given.message, len));
    const char *dot = mark ? strrchr(mark, '.') : NULL, *rest = given.message + len;
    if (!dot) return;
    /* Only a chat's tools keep their fields inside a "function". */
    cria_str inner = cria_str_of(rest + strspn(rest, " :."));
    cria_str function = CRIA_STR("function."), schema = CRIA_STR("function.parameters");
    cria_str grammar = CRIA_STR("function.parameters.properties.input.pattern"); /* A custom tool's. */
    if (strcmp(dot, ".format") == 0 && cria_str_starts_with(inner, grammar))
        cria_error_set(err, given.status, "%s.definition%s", mark, inner.data + grammar.len);
    else if (cria_str_starts_with(inner, schema))
        cria_error_set(err, given.status, "%s%s", mark, inner.data + schema.len);
    else if (cria_str_starts_with(inner, function))
        cria_error_set(err, given.status, "%.*s.%s", (int)(dot - mark), mark, inner.data + function.len);
    else
        cria_error_set(err, given.status, "%.*s%s", (int)(dot - mark), mark, rest);
}
