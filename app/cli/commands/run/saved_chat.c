#include "cli/commands/run/saved_chat.h"

#include "base/file.h"
#include "base/span.h"

enum { VERSION = 1 };

cria_status cli_save_chat(const cli_conversation *conversation, const char *path, cria_error *err) {
    json_t *saved = json_pack("{s:i, s:o}", "version", VERSION, "messages", cli_conversation_list(conversation, 0));
    cria_buffer text = {.failed = !saved};
    cria_json_write(saved, JSON_INDENT(2), &text);
    cria_buffer_append_byte(&text, '\n');
    json_decref(saved);
    cria_output *output = NULL;
    cria_status status = text.failed ? cria_no_memory(err) : CRIA_OK;
    if (text.len > CRIA_JSON_MAX_FILE_BYTES)
        status =
            cria_fail(err, CRIA_ERR_LIMIT, "nothing was saved: with its files it is past the %d MiB that /load reads",
                      CRIA_JSON_MAX_FILE_BYTES >> 20);
    if (status == CRIA_OK) status = cria_output_open(path, &output, err);
    if (status == CRIA_OK) status = cria_output_write(output, text.data, text.len, err);
    if (status == CRIA_OK) status = cria_output_commit(output, err);
    cria_output_close(output);
    cria_buffer_deinit(&text);
    return status;
}

static bool has_role(const json_t *message, const char *role) {
    return cria_str_is(cria_json_str(json_object_get(message, "role")), role);
}

/* Makes the conversation borrow the file's messages, which lose the system's. */
static cria_status borrow_messages(cli_conversation *conversation, json_t *saved, cria_error *err) {
    json_t *messages = conversation->messages = json_object_get(saved, "messages");
    json_int_t version = json_integer_value(json_object_get(saved, "version"));
    if (version > VERSION) return cria_fail(err, CRIA_ERR_UNSUPPORTED, "a newer version of cria saved it");
    if (version < 1 || !json_is_array(messages)) return cria_fail(err, CRIA_ERR_CORRUPT, "/save did not write it");
    if (has_role(json_array_get(messages, 0), "system")) {
        conversation->system = json_array_get(messages, 0);
        if (json_object_set(saved, "system", conversation->system) != 0) return cria_no_memory(err);
        json_array_remove(messages, 0);
    }
    for (size_t i = 0; i < json_array_size(messages); i += 2)
        if (!has_role(json_array_get(messages, i), "user") || !has_role(json_array_get(messages, i + 1), "assistant"))
            return cria_fail(err, CRIA_ERR_CORRUPT, "turn %zu is not a user's message and then a reply", i / 2 + 1);
    return cli_conversation_check(conversation, err);
}

cria_status cli_load_chat(cli_conversation *conversation, const char *path, cria_error *err) {
    json_t *saved;
    CRIA_TRY(cria_json_read_file(path, &saved, err));
    cli_conversation loaded = *conversation;
    cria_status status = borrow_messages(&loaded, saved, err);
    if (status == CRIA_OK) {
        json_incref(loaded.system);
        json_decref(conversation->system);
        json_decref(conversation->messages);
        conversation->system = loaded.system;
        conversation->messages = json_incref(loaded.messages);
    } else {
        cria_error_prefix(err, "%s", path);
    }
    json_decref(saved);
    return status;
}
