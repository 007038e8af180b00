#include "cli/input.h"

#include "base/file.h"
#include "base/span.h"
#include "base/utf8.h"
#include "cli/terminal.h"

#include <unistd.h>

void cli_announce_reading(void) {
    if (isatty(STDIN_FILENO)) cli_note("reading standard input; Ctrl-D ends it");
}

cria_status cli_read_input(const char *text, const char *path, const char *flags, size_t max_bytes, cria_buffer *out,
                           cria_error *err) {
    if (text && path) return cria_fail(err, CRIA_ERR_INVALID, "%s: give only one of them", flags);
    if (text) {
        if (cria_utf8_valid_len(cria_str_of(text)) != strlen(text))
            return cria_fail(err, CRIA_ERR_INVALID, "%s: the text is not UTF-8; check the terminal's encoding", flags);
        cria_buffer_append(out, cria_str_of(text));
        return out->failed ? cria_no_memory(err) : CRIA_OK;
    }
    if (!path) cli_announce_reading();
    CRIA_TRY(cria_file_read_text(path, max_bytes, out, err));
    if (out->len && out->data[out->len - 1] == '\n') cria_buffer_truncate(out, out->len - 1);
    return CRIA_OK;
}
