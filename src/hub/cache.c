#include "hub/cache.h"

#include "base/file.h"
#include "base/span.h"

#include <ctype.h>
#include <fts.h>
#include <sys/stat.h>

enum { TREE_FORMAT_VERSION = 1, COMMIT_DIGITS = 40 };

static cria_path hub_home(void) {
    cria_path home = cria_path_from("HOME", "/.cache/huggingface", (cria_path){".cache/huggingface"});
    return cria_path_from("HF_HOME", "", cria_path_from("XDG_CACHE_HOME", "/huggingface", home));
}

cria_path cria_hub_root(void) {
    return cria_path_from("HF_HUB_CACHE", "", cria_path_printf("%s/hub", hub_home().text));
}

cria_status cria_find_own_cache(cria_path *out, cria_error *err) {
    *out = cria_path_from("HOME", "/.cache/cria", (cria_path){""});
    *out = cria_path_from("CRIA_CACHE", "", cria_path_from("XDG_CACHE_HOME", "/cria", *out));
    if (out->text[0] && strlen(out->text) <= CRIA_HUB_MAX_ROOT_BYTES) return CRIA_OK;
    return cria_fail(err, CRIA_ERR_INVALID, "there is no folder for cria's cache; set CRIA_CACHE to one");
}

static bool is_name_part(cria_str part) {
    for (size_t i = 0; i < part.len; i++)
        if (!isalnum((unsigned char)part.data[i]) && !(part.data[i] && strchr("-_.", part.data[i]))) return false;
    /* Two dashes separate the parts in a folder's name. */
    return part.len > 0 && part.data[0] != '.' && cria_str_find(part, cria_str_of("--")) == SIZE_MAX;
}

static cria_status refuse_name(cria_str name, cria_error *err) {
    return cria_fail(err, CRIA_ERR_INVALID, "\"%.*s\" is not a name on the hub; write owner/repo, or owner/repo:QUANT",
                     CRIA_STR_ARG(name));
}

cria_status cria_repository_init_cached(cria_repository *repository, cria_str name, cria_error *err) {
    size_t slash = cria_min(cria_str_find(name, cria_str_of("/")), name.len);
    bool has_owner = slash < name.len;
    cria_str first = cria_str_slice(name, 0, slash), second = cria_str_slice(name, slash + has_owner, name.len);
    if (name.len >= sizeof repository->name || !is_name_part(first) || (has_owner && !is_name_part(second)))
        return refuse_name(name, err);
    snprintf(repository->name, sizeof repository->name, "%.*s", CRIA_STR_ARG(name));

    cria_path root = cria_hub_root();
    if (strlen(root.text) > CRIA_HUB_MAX_ROOT_BYTES)
        return cria_fail(err, CRIA_ERR_LIMIT, "the cache's path is longer than %d bytes; change HF_HOME",
                         CRIA_HUB_MAX_ROOT_BYTES);
    cria_path folder =
        cria_path_printf("models--%.*s%s%.*s", CRIA_STR_ARG(first), has_owner ? "--" : "", CRIA_STR_ARG(second));
    repository->folder = cria_path_printf("%s/%s", root.text, folder.text);
    repository->locks = cria_path_printf("%s/.locks/%s", root.text, folder.text);
    repository->token = cria_path_from("HF_TOKEN_PATH", "", cria_path_printf("%s/token", hub_home().text));
    return CRIA_OK;
}

cria_status cria_repository_init(cria_repository *repository, cria_str name, cria_error *err) {
    bool has_owner = cria_str_find(name, cria_str_of("/")) != SIZE_MAX;
    return has_owner ? cria_repository_init_cached(repository, name, err) : refuse_name(name, err);
}

bool cria_is_hex(cria_str text, size_t n_digits) {
    for (size_t i = 0; i < text.len; i++)
        if (!isxdigit((unsigned char)text.data[i])) return false;
    return text.len == n_digits;
}

bool cria_is_safe_file_name(cria_str name) {
    if (name.len > CRIA_HUB_MAX_FILE_NAME_BYTES) return false;
    for (size_t begin = 0, i = 0; i <= name.len; i++) {
        if (i < name.len && iscntrl((unsigned char)name.data[i])) return false;
        if (i < name.len && name.data[i] != '/') continue;
        cria_str part = cria_str_slice(name, begin, i);
        if (part.len == 0 || cria_str_is(part, ".") || cria_str_is(part, "..")) return false;
        begin = i + 1;
    }
    return true;
}

cria_path cria_snapshot_path(const cria_repository *repository, const cria_revision *revision, const char *file) {
    return cria_path_printf("%s/snapshots/%s%s%s", repository->folder.text, revision->commit, *file ? "/" : "", file);
}

static cria_path tree_path(const cria_repository *repository, const cria_revision *revision) {
    return cria_path_printf("%s/trees/%s.json", repository->folder.text, revision->commit);
}

static cria_path ref_path(const cria_repository *repository) {
    return cria_path_printf("%s/refs/main", repository->folder.text);
}

/* A ref or a tree that cannot be read is as good as none, since both can be had again. */
static bool load_commit(const cria_repository *repository, cria_revision *revision) {
    cria_buffer text = {0};
    bool found = cria_file_read(ref_path(repository).text, 2 * COMMIT_DIGITS, &text, NULL) == CRIA_OK &&
                 cria_is_hex((cria_str){text.data, cria_min(text.len, COMMIT_DIGITS)}, COMMIT_DIGITS);
    if (found) memcpy(revision->commit, text.data, COMMIT_DIGITS);
    cria_buffer_deinit(&text);
    return found;
}

static bool load_tree(const cria_repository *repository, cria_revision *revision) {
    json_t *tree;
    if (cria_json_read_file(tree_path(repository, revision).text, &tree, NULL) != CRIA_OK) return false;
    if (json_integer_value(json_object_get(tree, "format_version")) == TREE_FORMAT_VERSION)
        revision->files = json_incref(json_object_get(tree, "files"));
    json_decref(tree);
    return revision->files != NULL;
}

/* For a snapshot that another program filled without recording its tree. */
static cria_status list_snapshot(const cria_repository *repository, cria_revision *revision, cria_error *err) {
    cria_path folder = cria_snapshot_path(repository, revision, "");
    FTS *walk = fts_open((char *[]){folder.text, NULL}, FTS_LOGICAL, NULL);
    revision->files = json_object();
    revision->is_partial = true;
    bool failed = !walk || !revision->files;
    for (const FTSENT *entry; !failed && (entry = fts_read(walk));)
        if (entry->fts_info == FTS_F && entry->fts_level > 0)
            failed = json_object_set_new_nocheck(revision->files, entry->fts_path + strlen(folder.text) + 1,
                                                 json_pack("{sI}", "size", (json_int_t)entry->fts_statp->st_size));
    if (walk) fts_close(walk);
    return failed ? cria_no_memory(err) : CRIA_OK;
}

cria_status cria_revision_load(const cria_repository *repository, cria_revision *out, cria_error *err) {
    *out = (cria_revision){0};
    if (!load_commit(repository, out) || load_tree(repository, out)) return CRIA_OK;
    return list_snapshot(repository, out, err);
}

cria_status cria_revision_save(const cria_repository *repository, const cria_revision *revision, cria_error *err) {
    json_t *tree = json_pack("{sisO}", "format_version", TREE_FORMAT_VERSION, "files", revision->files);
    cria_status status = cria_json_save(tree_path(repository, revision).text, tree, err);
    json_decref(tree);
    return status == CRIA_OK ? cria_text_save(ref_path(repository).text, revision->commit, err) : status;
}
