#include "server/page.h"

#include "server/output.h"

#include <microhttpd.h>

const page_file *page_file_find(const char *path) {
    if (*path == '\0' || strcmp(path, "/") == 0) path = "/index.html";
    for (const page_file *file = PAGE_FILES; file->path; file++)
        if (strcmp(file->path, path) == 0) return file;
    return NULL;
}

static const char *content_type_of(const page_file *file) {
    const char *extension = strrchr(file->path, '.');
    if (strcmp(extension, ".js") == 0) return "text/javascript; charset=utf-8";
    if (strcmp(extension, ".css") == 0) return "text/css; charset=utf-8";
    if (strcmp(extension, ".svg") == 0) return "image/svg+xml";
    return "text/html; charset=utf-8";
}

cria_status handle_page(exchange *x) {
    if (*x->path == '\0') { /* The page's links are relative, so --api-prefix needs a slash after it. */
        x->status = MHD_HTTP_TEMPORARY_REDIRECT;
        x->location = x->server->settings.page_path;
        return CRIA_OK;
    }
    const page_file *file = page_file_find(x->path);
    x->content_type = content_type_of(file);
    return send_text(x, file->text);
}
