#include "cli/commands/run/attachments.h"

#include "base/alloc.h"
#include "base/file.h"
#include "base/media.h"
#include "base/span.h"
#include "base/utf8.h"
#include "cli/input.h"

#include <openssl/evp.h>

/* In place of the path to a part, which the user has never seen. */
static void name_file(const char *path, cria_error *err) {
    const cria_error given = *err;
    const char *end_of_path =
        cria_str_starts_with(cria_str_of(given.message), cria_str_of("messages[")) ? strstr(given.message, ": ") : NULL;
    cria_error_set(err, given.status, "%.200s: %s", path, end_of_path ? end_of_path + 2 : given.message);
}

/* Whether a message with these attachments could be sent, if need be without any of the earlier turns. */
static cria_status check_attachments(const cli_conversation *conversation, cria_error *err) {
    json_t *message = cli_conversation_compose(conversation, cria_str_of("Hello."));
    size_t n_tokens, n_turns = cli_conversation_n_turns(conversation), n_ctx = cli_conversation_context(conversation);
    cria_status status = cli_conversation_measure(conversation, n_turns, message, &n_tokens, err);
    json_decref(message);
    if (status != CRIA_OK || n_tokens < n_ctx) return status;
    return cria_fail(err, CRIA_ERR_CONTEXT_FULL, "with it the message takes %zu tokens, and the context has %zu",
                     n_tokens, n_ctx);
}

/* Takes the part. One that the model cannot read is refused now, or it would fail every later message. */
static cria_status attach(cli_conversation *conversation, const char *path, json_t *part, cria_error *err) {
    if (json_array_append_new(conversation->attachments, part) != 0) return cria_no_memory(err);
    cria_status status = check_attachments(conversation, err);
    if (status == CRIA_OK) return CRIA_OK;
    json_array_remove(conversation->attachments, json_array_size(conversation->attachments) - 1);
    name_file(path, err);
    return status;
}

cria_status cli_attach_text(cli_conversation *conversation, const char *path, cria_error *err) {
    cria_buffer file = {0}, text = {0};
    cria_status status = cli_read_input((cli_input){.path = path, .max_bytes = CLI_MAX_INPUT_BYTES}, &file, err);
    cria_utf8_repair(cria_str_of(basename(path)), false, &text);
    cria_buffer_append(&text, cria_str_of(":\n\n"));
    cria_buffer_append(&text, cria_buffer_view(&file));
    cria_buffer_append_byte(&text, '\n');
    if (status == CRIA_OK && text.failed) status = cria_no_memory(err);
    if (status == CRIA_OK) status = attach(conversation, path, cli_text_part(cria_buffer_view(&text)), err);
    cria_buffer_deinit(&file);
    cria_buffer_deinit(&text);
    return status;
}

/* NULL when memory runs out. A picture's bytes tell its kind. */
static json_t *picture_part(cria_str file) {
    char *digits = cria_malloc(cria_ceil_div(file.len, 3) * 4 + 1, 1);
    if (!digits) return NULL;
    EVP_EncodeBlock((uint8_t *)digits, (const uint8_t *)file.data, (int)file.len);
    json_t *part = json_pack("{s:s, s:{s:s+}}", "type", "image_url", "image_url", "url",
                             "data:application/octet-stream;base64,", digits);
    cria_free(digits);
    return part;
}

cria_status cli_attach_picture(cli_conversation *conversation, const char *path, cria_error *err) {
    cria_buffer file = {0};
    cria_status status = cria_file_read(path, CRIA_MEDIA_MAX_FILE_BYTES, &file, err);
    if (status == CRIA_OK) status = attach(conversation, path, picture_part(cria_buffer_view(&file)), err);
    cria_buffer_deinit(&file);
    return status;
}
