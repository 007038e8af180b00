#include "hub/listing.h"

#include "base/span.h"

enum { MAX_PAGE_BYTES = 16 << 20, MAX_PAGES = 100, MAX_FILES = 100000 };

static cria_status collect(void *user, uint64_t offset, cria_str bytes, cria_error *err) {
    cria_buffer *text = user;
    if (offset + bytes.len > MAX_PAGE_BYTES)
        return cria_fail(err, CRIA_ERR_LIMIT, "the hub's answer is larger than %d MiB; check HF_ENDPOINT",
                         MAX_PAGE_BYTES >> 20);
    cria_buffer_truncate(text, offset);
    cria_buffer_append(text, bytes);
    return text->failed ? cria_no_memory(err) : CRIA_OK;
}

static cria_status not_understood(const cria_repository *repository, cria_error *err) {
    return cria_fail(err, CRIA_ERR_IO,
                     "the answer about %s does not come from a model hub; check HF_ENDPOINT and the network",
                     repository->name);
}

static cria_status get_json(cria_http *http, const cria_repository *repository, const char *url, cria_buffer *next_url,
                            json_t **out, cria_error *err) {
    *out = NULL;
    cria_buffer text = {0};
    cria_http_request request = {url, repository->name, .receive = collect, .user = &text, .next_url = next_url};
    cria_status status = cria_http_get(http, request, err);
    if (status == CRIA_OK) status = cria_json_parse(cria_buffer_view(&text), out, err);
    cria_buffer_deinit(&text);
    return status == CRIA_ERR_INVALID ? not_understood(repository, err) : status;
}

static cria_status add_file(const cria_repository *repository, const json_t *entry, json_t *files, cria_error *err) {
    cria_str name = cria_json_str(json_object_get(entry, "path"));
    if (!cria_is_safe_file_name(name))
        return cria_fail(
            err, CRIA_ERR_CORRUPT,
            "%s lists a file named \"%.*s\", which cannot be kept inside the cache; use another repository",
            repository->name, CRIA_STR_ARG(name));
    json_t *size = json_object_get(entry, "size"), *blob_id = json_object_get(entry, "oid");
    const json_t *large = json_object_get(entry, "lfs");
    if (!json_is_integer(size) || json_integer_value(size) < 0 || !blob_id) return not_understood(repository, err);
    json_t *file =
        json_pack("{sO sO sO* sO* sO*}", "size", size, "blob_id", blob_id, "lfs_sha256", json_object_get(large, "oid"),
                  "lfs_size", json_object_get(large, "size"), "xet_hash", json_object_get(entry, "xetHash"));
    return json_object_set_new(files, name.data, file) == 0 ? CRIA_OK : cria_no_memory(err);
}

static cria_status add_page(const cria_repository *repository, const json_t *page, json_t *files, cria_error *err) {
    if (!json_is_array(page)) return not_understood(repository, err);
    for (size_t i = 0; i < json_array_size(page); i++) {
        const json_t *entry = json_array_get(page, i);
        if (cria_str_is(cria_json_str(json_object_get(entry, "type")), "file"))
            CRIA_TRY(add_file(repository, entry, files, err));
    }
    return CRIA_OK;
}

static cria_status fetch_files(cria_http *http, const cria_repository *repository, cria_revision *revision,
                               cria_buffer *next_url, cria_error *err) {
    cria_path url = cria_path_printf("%s/api/models/%s/tree/%s?recursive=true", http->endpoint.data, repository->name,
                                     revision->commit);
    for (size_t n_pages = 0; n_pages < MAX_PAGES && json_object_size(revision->files) <= MAX_FILES; n_pages++) {
        json_t *page;
        CRIA_TRY(get_json(http, repository, url.text, next_url, &page, err));
        cria_status status = next_url->failed ? cria_no_memory(err) : add_page(repository, page, revision->files, err);
        json_decref(page);
        if (status != CRIA_OK || next_url->len == 0) return status;
        url = cria_path_printf("%s", next_url->data);
    }
    return cria_fail(err, CRIA_ERR_LIMIT, "%s lists more than %d files or %d pages; download the model yourself",
                     repository->name, MAX_FILES, MAX_PAGES);
}

static cria_status fetch_commit(cria_http *http, const cria_repository *repository, cria_revision *revision,
                                cria_error *err) {
    cria_path url = cria_path_printf("%s/api/models/%s/revision/main", http->endpoint.data, repository->name);
    json_t *model;
    CRIA_TRY(get_json(http, repository, url.text, NULL, &model, err));
    cria_str commit = cria_json_str(json_object_get(model, "sha"));
    bool valid = cria_is_hex(commit, sizeof revision->commit - 1);
    if (valid) memcpy(revision->commit, commit.data, commit.len);
    json_decref(model);
    return valid ? CRIA_OK : not_understood(repository, err);
}

cria_status cria_revision_fetch(cria_http *http, const cria_repository *repository, cria_revision *out,
                                cria_error *err) {
    *out = (cria_revision){.files = json_object()};
    if (!out->files) return cria_no_memory(err);
    CRIA_TRY(fetch_commit(http, repository, out, err));
    cria_buffer next_url = {0};
    cria_status status = fetch_files(http, repository, out, &next_url, err);
    cria_buffer_deinit(&next_url);
    return status;
}
