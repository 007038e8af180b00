#include "server/modelfile.h"

#include "server/roles.h"
#include "server/values.h"

#include <stdlib.h>

/* Requests get copies, since they change what they read. */
added_messages add_modelfile_messages(exchange *x, json_t *messages) {
    const json_t *modelfile = x->served->settings->modelfile, *given = json_object_get(modelfile, "messages");
    cria_str system = cria_json_str(json_object_get(modelfile, "system"));
    added_messages added = {0};
    if (json_array_size(messages) == 0) return added;
    while (is_system(json_array_get(messages, added.at))) added.at++;
    bool failed = false;
    if (added.at == 0 && system.len)
        failed = json_array_insert_new(messages, added.len++, OBJECT(PAIR("role", "system"), PAIR("content", system)));
    for (size_t i = 0; i < json_array_size(given) && !failed; i++) {
        const json_t *message = json_array_get(given, i);
        json_t *copy = OBJECT(PAIR("role", cria_json_str(json_object_get(message, "role"))),
                              PAIR("content", cria_json_str(json_object_get(message, "content"))));
        failed = json_array_insert_new(messages, added.at + added.len++, copy);
    }
    if (failed) (void)cria_no_memory(&x->error);
    return added;
}

void renumber_message(added_messages added, cria_error *err) {
    static const cria_str start = CRIA_STR("messages[");
    const cria_error given = *err;
    if (given.status == CRIA_OK || !cria_str_starts_with(cria_str_of(given.message), start)) return;
    char *rest;
    size_t index = strtoul(given.message + start.len, &rest, 10);
    if (index >= added.at + added.len) cria_error_set(err, given.status, "messages[%zu%s", index - added.len, rest);
}

cria_str_span modelfile_stops(exchange *x, cria_arena *arena) {
    const json_t *pairs = json_object_get(x->served->settings->modelfile, "parameters");
    if (json_array_size(pairs) == 0) return (cria_str_span){0};
    cria_str *stops = cria_arena_alloc(arena, json_array_size(pairs), sizeof *stops);
    if (!stops) (void)cria_no_memory(&x->error);
    size_t len = 0;
    for (size_t i = 0; stops && i < json_array_size(pairs); i++)
        if (cria_str_is(cria_json_str(json_array_get(json_array_get(pairs, i), 0)), "stop"))
            stops[len++] = cria_json_str(json_array_get(json_array_get(pairs, i), 1));
    return (cria_str_span){stops, len};
}
