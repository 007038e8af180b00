#include "hub/path.h"

#include "base/file.h"

#include <errno.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>

cria_path cria_path_printf(const char *format, ...) {
    cria_path path;
    va_list args;
    va_start(args, format);
    vsnprintf(path.text, sizeof path.text, format, args);
    va_end(args);
    return path;
}

cria_status cria_path_prepare(const char *path, cria_error *err) {
    for (const char *slash = path; (slash = strchr(slash + 1, '/'));) {
        cria_path folder = cria_path_printf("%.*s", (int)(slash - path), path);
        if (mkdir(folder.text, 0777) != 0 && errno != EEXIST) return cria_file_failure("create", folder.text, err);
    }
    return CRIA_OK;
}

cria_path cria_path_from(const char *variable, const char *below, cria_path otherwise) {
    const char *value = getenv(variable), *home = getenv("HOME");
    if (!value || !*value) return otherwise;
    bool from_home = home && value[0] == '~' && value[1] == '/';
    return cria_path_printf("%s%s%s", from_home ? home : "", value + from_home, below);
}

cria_status cria_text_save(const char *path, const char *text, cria_error *err) {
    cria_output *output;
    CRIA_TRY(cria_path_prepare(path, err));
    CRIA_TRY(cria_output_open(path, &output, err));
    cria_status status = cria_output_write(output, text, strlen(text), err);
    if (status == CRIA_OK) status = cria_output_commit(output, err);
    cria_output_close(output);
    return status;
}

cria_status cria_json_save(const char *path, const json_t *value, cria_error *err) {
    cria_buffer text = {0};
    cria_json_write(value, JSON_INDENT(1), &text);
    cria_status status = text.failed ? cria_no_memory(err) : cria_text_save(path, text.data, err);
    cria_buffer_deinit(&text);
    return status;
}
