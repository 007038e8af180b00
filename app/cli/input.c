#include "cli/input.h"

#include "base/file.h"
#include "base/span.h"
#include "base/utf8.h"
#include "cli/pipe.h"
#include "cli/terminal.h"

#include <unistd.h>

void cli_announce_reading(void) {
    if (isatty(STDIN_FILENO)) cli_note("reading standard input; Ctrl-D ends it");
}

void cli_unify_line_ends(cria_buffer *text) {
    size_t kept = 0;
    for (size_t i = 0; i < text->len; i++) {
        bool is_return = text->data[i] == '\r';
        if (!is_return || text->data[i + 1] != '\n') text->data[kept++] = is_return ? '\n' : text->data[i];
    }
    cria_buffer_truncate(text, kept);
}

static cria_status read_file(const char *path, cli_input input, cria_buffer *out, cria_error *err) {
    CRIA_TRY(cria_file_read_text(path, input.max_bytes, out, err));
    if (input.is_list || !memchr(cria_buffer_view(out).data, '\n', out->len)) cli_unify_line_ends(out);
    if (out->len && out->data[out->len - 1] == '\n') cria_buffer_truncate(out, out->len - 1);
    return CRIA_OK;
}

static cria_status read_text(cli_input input, cria_buffer *out, cria_error *err) {
    cria_str text = cria_str_of(input.text);
    if (cria_utf8_valid_len(text) != text.len)
        return cria_fail(err, CRIA_ERR_INVALID, "%s: the text is not UTF-8; check the terminal's encoding",
                         input.flags);
    cria_buffer_append(out, text);
    if (!input.is_list) return out->failed ? cria_no_memory(err) : CRIA_OK;
    /* The shell's $(...) takes only the LF of a file's last line end. */
    if (cria_str_ends_with(cria_buffer_view(out), cria_str_of("\r"))) cria_buffer_truncate(out, out->len - 1);
    cli_unify_line_ends(out);
    return out->failed ? cria_no_memory(err) : CRIA_OK;
}

static cria_status append_piped(cli_input input, cria_buffer *out, cria_error *err) {
    if ((input.path && cria_path_is_same(input.path, "/dev/stdin")) || !cli_has_piped_input()) return CRIA_OK;
    cria_buffer piped = {0};
    cria_status status = read_file(NULL, input, &piped, err);
    if (out->len && piped.len) cria_buffer_append(out, cria_str_of(input.joint));
    cria_buffer_append(out, cria_buffer_view(&piped));
    cria_buffer_deinit(&piped);
    return status == CRIA_OK && out->failed ? cria_no_memory(err) : status;
}

cria_status cli_read_input(cli_input input, cria_buffer *out, cria_error *err) {
    if (input.text && input.path) return cria_fail(err, CRIA_ERR_INVALID, "%s: give only one of them", input.flags);
    if (!input.text && !input.path) {
        cli_announce_reading();
        return read_file(NULL, input, out, err);
    }
    CRIA_TRY(input.text ? read_text(input, out, err) : read_file(input.path, input, out, err));
    return input.joint ? append_piped(input, out, err) : CRIA_OK;
}
