#include "base/media.h"

#include "base/base64.h"
#include "base/file.h"
#include "base/span.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <strings.h>
#include <sys/stat.h>
#include <unistd.h>

static cria_str after(cria_str text, size_t len) {
    return cria_str_slice(text, len, text.len);
}

/* ---- Within the request ---- */

static cria_status decode(cria_str digits, cria_buffer *out, cria_error *err) {
    cria_buffer_append(out, digits);
    if (out->failed) return cria_no_memory(err);
    size_t len = cria_base64_decode(digits, (uint8_t *)out->data);
    if (len == SIZE_MAX) return cria_fail(err, CRIA_ERR_INVALID, "its data are not base64");
    cria_buffer_truncate(out, len);
    return CRIA_OK;
}

static cria_status read_data_url(cria_str rest, cria_buffer *out, cria_error *err) {
    size_t comma = cria_str_find(rest, cria_str_of(","));
    if (comma == SIZE_MAX || !cria_str_ends_with(cria_str_slice(rest, 0, comma), cria_str_of(";base64")))
        return cria_fail(err, CRIA_ERR_INVALID, "a data: URL must have the form data:image/png;base64,DATA");
    return decode(after(rest, comma + 1), out, err);
}

/* ---- Within the folder ---- */

/* Undoes escapes such as %20. False for a path that is too long, or that has a NUL or a step up. */
static bool unescape(cria_str text, char path[PATH_MAX]) {
    size_t len = 0;
    for (size_t i = 0; i < text.len; i++) {
        char byte = text.data[i];
        if (byte == '%' && i + 2 < text.len && isxdigit((uint8_t)text.data[i + 1]) &&
            isxdigit((uint8_t)text.data[i + 2])) {
            byte = (char)strtoul((char[]){text.data[i + 1], text.data[i + 2], 0}, NULL, 16);
            i += 2;
        }
        if (!byte || len + 1 == PATH_MAX) return false;
        path[len++] = byte;
    }
    path[len] = 0;
    return strncmp(path, "../", 3) != 0 && !strstr(path, "/../");
}

/* What follows the folder in a path that begins with it, or NULL. */
static const char *within(const char *folder, const char *path) {
    size_t len = strlen(folder);
    while (len && folder[len - 1] == '/') len--;
    return strncmp(folder, path, len) == 0 && path[len] == '/' ? path + len + 1 : NULL;
}

/* Follows no link, so that one which is made after the path was checked leads nowhere. */
static int open_step_by_step(const char *root, const char *path) {
    int descriptor = open(root, O_PATH | O_CLOEXEC);
    while (descriptor >= 0 && *path) {
        char name[NAME_MAX + 1];
        size_t len = strcspn(path, "/");
        snprintf(name, sizeof name, "%.*s", (int)len, path);
        int next = openat(descriptor, name, (path[len] ? O_PATH : O_RDONLY | O_NONBLOCK) | O_NOFOLLOW | O_CLOEXEC);
        close(descriptor);
        descriptor = next;
        path += len + (path[len] == '/');
    }
    return descriptor;
}

/* The path is relative to the folder, as in llama.cpp, or a whole one that begins with it. -1 if it leads elsewhere. */
static int open_within(const char *folder, const char *path) {
    char root[PATH_MAX], joined[2 * PATH_MAX], real[PATH_MAX];
    if (!realpath(folder, root)) return -1;
    const char *relative = within(root, path);
    if (!relative && *path == '/') relative = within(folder, path);
    snprintf(joined, sizeof joined, "%s/%s", root, relative ? relative : path);
    return realpath(joined, real) && within(root, real) ? open_step_by_step(root, within(root, real)) : -1;
}

/* A file that is missing and one that is out of bounds get the same answer, which so tells nothing of the machine. */
static cria_status read_file_url(cria_str rest, const char *folder, cria_buffer *out, cria_error *err) {
    if (!folder)
        return cria_fail(err, CRIA_ERR_UNSUPPORTED,
                         "file: URLs are refused unless `media_path` names their folder; send a data: URL");
    cria_str given = cria_str_starts_with(rest, cria_str_of("//")) ? after(rest, 2) : rest;
    char path[PATH_MAX];
    errno = 0;
    int descriptor = unescape(given, path) ? open_within(folder, path) : -1;
    struct stat file;
    cria_status status;
    if (descriptor >= 0 && fstat(descriptor, &file) == 0 && S_ISREG(file.st_mode))
        status = cria_descriptor_read(descriptor, path, CRIA_MEDIA_MAX_FILE_BYTES, out, err);
    else if (errno == ENOMEM)
        status = cria_no_memory(err);
    else
        status = cria_fail(err, CRIA_ERR_NOT_FOUND, "\"%.*s\" is not a file that can be read within `media_path`",
                           CRIA_STR_ARG(given));
    if (descriptor >= 0) close(descriptor);
    return status;
}

/* ---- URLs ---- */

static bool is_scheme(cria_str scheme, const char *name) {
    return scheme.len == strlen(name) && strncasecmp(scheme.data, name, scheme.len) == 0;
}

cria_status cria_media_read(cria_str url, const char *folder, cria_buffer *out, cria_error *err) {
    enum { MAX_SCHEME_LEN = 32 };
    size_t colon = cria_str_find((cria_str){url.data, cria_min(url.len, MAX_SCHEME_LEN)}, cria_str_of(":"));
    if (colon == SIZE_MAX) return decode(url, out, err);
    cria_str scheme = {url.data, colon};
    if (is_scheme(scheme, "data")) return read_data_url(after(url, colon + 1), out, err);
    if (is_scheme(scheme, "file")) return read_file_url(after(url, colon + 1), folder, out, err);
    return cria_fail(err, CRIA_ERR_UNSUPPORTED, "%.*s: URLs are refused, since cria fetches nothing; send a data: URL",
                     CRIA_STR_ARG(scheme));
}

cria_status cria_media_count(cria_media_tally *tally, uint32_t width, uint32_t height, cria_error *err) {
    tally->n_pixels += (uint64_t)width * height;
    if (++tally->n_images <= CRIA_MEDIA_MAX_IMAGES && tally->n_pixels <= CRIA_MEDIA_MAX_MEGAPIXELS * UINT64_C(1000000))
        return CRIA_OK;
    return cria_fail(err, CRIA_ERR_LIMIT,
                     "the request is past the limit of %d images, with %d million pixels in all; send fewer",
                     CRIA_MEDIA_MAX_IMAGES, CRIA_MEDIA_MAX_MEGAPIXELS);
}
