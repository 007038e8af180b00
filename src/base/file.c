#include "base/file.h"

#include "base/span.h"
#include "base/utf8.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/stat.h>
#include <unistd.h>

bool cria_path_exists(const char *path) {
    return access(path, F_OK) == 0;
}

bool cria_path_is_folder(const char *path) {
    struct stat info;
    return stat(path, &info) == 0 && S_ISDIR(info.st_mode);
}

bool cria_path_is_same(const char *a, const char *b) {
    struct stat first, second;
    return stat(a, &first) == 0 && stat(b, &second) == 0 && first.st_dev == second.st_dev &&
           first.st_ino == second.st_ino;
}

static struct stat output_file; /* Zeroed unless there is one. */

void cria_file_declare_output(const char *path) {
    if (stat(path, &output_file) != 0 || !S_ISREG(output_file.st_mode)) output_file = (struct stat){0};
}

cria_status cria_file_check_input(int descriptor, const char *name, cria_error *err) {
    struct stat input;
    if (!output_file.st_mode || fstat(descriptor, &input) != 0 || input.st_dev != output_file.st_dev ||
        input.st_ino != output_file.st_ino)
        return CRIA_OK;
    return cria_fail(err, CRIA_ERR_INVALID, "the output would replace the input %.300s; give the output another name",
                     name);
}

static const char *fix_for(int cause) {
    switch (cause) {
    case ENOENT:
    case ENOTDIR: return "; check the path";
    case EISDIR: return "; name a file";
    case EACCES: return "; check the permissions";
    case ENOSPC:
    case EDQUOT:
    case EFBIG: return "; free some space or use another disk";
    default: return "";
    }
}

cria_status cria_file_failure(const char *action, const char *path, cria_error *err) {
    int cause = errno;
    char text[128];
    cria_status status = cause == ENOENT ? CRIA_ERR_NOT_FOUND : cause == ENOMEM ? CRIA_ERR_NO_MEMORY : CRIA_ERR_IO;
    return cria_fail(err, status, "cannot %s %.300s: %s%s", action, path, strerror_r(cause, text, sizeof text),
                     fix_for(cause));
}

bool cria_descriptor_write(int descriptor, const void *data, size_t size_bytes) {
    for (size_t done = 0; done < size_bytes;) {
        ssize_t written = write(descriptor, (const char *)data + done, size_bytes - done);
        if (written < 0 && errno != EINTR) return false;
        if (written > 0) done += (size_t)written;
    }
    return true;
}

static const char *name_of(const char *path) {
    return path ? path : "standard input";
}

cria_status cria_descriptor_read(int descriptor, const char *name, size_t max_bytes, cria_buffer *out,
                                 cria_error *err) {
    CRIA_TRY(cria_file_check_input(descriptor, name, err));
    char chunk[1 << 15];
    for (size_t total = 0;;) {
        ssize_t len = read(descriptor, chunk, sizeof chunk);
        if (len < 0 && errno == EINTR) continue;
        if (len < 0) return cria_file_failure("read", name, err);
        total += (size_t)len;
        if (total > max_bytes)
            return cria_fail(err, CRIA_ERR_LIMIT, "%.300s is larger than the limit of %zu bytes", name, max_bytes);
        cria_buffer_append(out, (cria_str){chunk, (size_t)len});
        if (out->failed) return cria_no_memory(err);
        if (len == 0) return CRIA_OK;
    }
}

cria_status cria_file_read(const char *path, size_t max_bytes, cria_buffer *out, cria_error *err) {
    int descriptor = path ? open(path, O_RDONLY | O_CLOEXEC) : STDIN_FILENO;
    if (descriptor < 0) return cria_file_failure("read", path, err);
    cria_status status = cria_descriptor_read(descriptor, name_of(path), max_bytes, out, err);
    if (path) close(descriptor);
    return status;
}

/* By its byte order mark or, without one, by the zero bytes of two ASCII characters. NULL for anything else. */
static const char *wide_encoding_of(cria_str text) {
    static const struct {
        cria_str mark;
        const char *name;
    } marks[] = {
        {CRIA_STR("\xFF\xFE\0\0"), "UTF-32"},
        {CRIA_STR("\0\0\xFE\xFF"), "UTF-32"},
        {CRIA_STR("\xFF\xFE"), "UTF-16"},
        {CRIA_STR("\xFE\xFF"), "UTF-16"},
    };
    for (size_t i = 0; i < CRIA_COUNT(marks); i++)
        if (cria_str_starts_with(text, marks[i].mark)) return marks[i].name;
    const char *c = text.data;
    bool alternates = text.len >= 4 && !c[0] != !c[1] && !c[0] == !c[2] && !c[1] == !c[3];
    return alternates ? "UTF-16" : NULL;
}

static cria_status check_encoding(cria_str text, const char *name, cria_error *err) {
    const char *wide = wide_encoding_of(text);
    if (wide) return cria_fail(err, CRIA_ERR_INVALID, "%.300s is encoded as %s; save it as UTF-8", name, wide);
    size_t valid = cria_utf8_valid_len(text);
    if (valid == text.len) return CRIA_OK;
    return cria_fail(err, CRIA_ERR_INVALID,
                     "%.300s is not UTF-8 (byte 0x%02X at offset %zu; perhaps Latin-1 or Windows-1252); save it as "
                     "UTF-8",
                     name, (uint8_t)text.data[valid], valid);
}

cria_status cria_file_read_text(const char *path, size_t max_bytes, cria_buffer *out, cria_error *err) {
    CRIA_TRY(cria_file_read(path, max_bytes, out, err));
    cria_str text = cria_buffer_view(out);
    CRIA_TRY(check_encoding(text, name_of(path), err));
    size_t kept = 0;
    for (size_t i = cria_byte_order_mark_len(text); i < text.len; i++)
        if (text.data[i] != '\r' || text.data[i + 1] != '\n') out->data[kept++] = text.data[i];
    cria_buffer_truncate(out, kept);
    return CRIA_OK;
}

size_t cria_byte_order_mark_len(cria_str text) {
    cria_str mark = CRIA_STR("\xEF\xBB\xBF");
    return cria_str_starts_with(text, mark) ? mark.len : 0;
}
