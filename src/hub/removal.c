#include "hub/removal.h"

#include "base/file.h"
#include "base/span.h"
#include "hub/inventory.h"

#include <errno.h>
#include <fcntl.h>
#include <fnmatch.h>
#include <stdlib.h>
#include <sys/file.h>
#include <unistd.h>

enum { MAX_USERS_BYTES = 16 << 20 };

/* ---- huggingface_hub may keep a blob's content in ROOT/blobs/XX/HASH, for all repositories that have it. HASH.refs
 * lists the links to it, and HASH.lock guards both. ---- */

static bool is_shared(const char *content) {
    char root[PATH_MAX];
    return realpath(cria_hub_root().text, root) && strncmp(content, root, strlen(root)) == 0 &&
           fnmatch("/blobs/?\?/*", content + strlen(root), FNM_PATHNAME) == 0 &&
           cria_is_hex(cria_str_of(basename(content)), 64);
}

static bool may_have_users(const char *content, const char *list) {
    cria_buffer lines = {0};
    bool may_have = cria_file_read(list, MAX_USERS_BYTES, &lines, NULL) != CRIA_OK;
    char *rest = lines.data;
    for (const char *line; !may_have && rest && (line = strsep(&rest, "\n"));) {
        cria_path link = cria_path_printf("%s/%s", cria_hub_root().text, line);
        may_have = access(link.text, F_OK) == 0 ? cria_path_is_same(link.text, content) : errno != ENOENT;
    }
    cria_buffer_deinit(&lines);
    return may_have;
}

static bool remove_if_unused(const char *content) {
    cria_path list = cria_path_printf("%s.refs", content);
    int lock = open(cria_path_printf("%s.lock", content).text, O_WRONLY | O_CREAT | O_NOFOLLOW | O_CLOEXEC, 0666);
    if (lock < 0) return false;
    bool is_removed = flock(lock, LOCK_EX) == 0 && !may_have_users(content, list.text) && unlink(content) == 0;
    if (is_removed) unlink(list.text);
    close(lock);
    return is_removed;
}

/* ---- A repository's own files ---- */

static cria_status remove_entry(const cria_walked *entry, uint64_t *freed_bytes, cria_error *err) {
    char content[PATH_MAX];
    bool leads_to_shared = entry->is_link && fnmatch("blobs/*", entry->name, 0) == 0 &&
                           realpath(entry->path, content) && is_shared(content);
    if (remove(entry->path) != 0 && errno != ENOENT) return cria_file_failure("remove", entry->path, err);
    if (leads_to_shared ? remove_if_unused(content) : !entry->is_link && !entry->is_folder)
        *freed_bytes += (uint64_t)entry->content.st_size;
    return CRIA_OK;
}

static bool is_locked(const char *path) {
    int lock = open(path, O_RDONLY | O_NONBLOCK | O_CLOEXEC);
    if (lock < 0) return false;
    bool is_held = flock(lock, LOCK_SH | LOCK_NB) != 0 && errno == EWOULDBLOCK;
    close(lock);
    return is_held;
}

static cria_status check_removable(const cria_repository *repository, cria_error *err) {
    struct stat folder;
    if (lstat(repository->folder.text, &folder) == 0 && S_ISLNK(folder.st_mode))
        return cria_fail(err, CRIA_ERR_UNSUPPORTED, "%.300s is a link, and cria removes nothing outside the cache",
                         repository->folder.text);
    cria_walk locks;
    cria_status status = cria_walk_init(&locks, repository->locks.text, 1, err);
    for (size_t i = 0; status == CRIA_OK && i < locks.entries.len; i++)
        if (is_locked(locks.entries.data[i].path))
            status = cria_fail(err, CRIA_ERR_IO, "a process is downloading %s; stop it, or wait", repository->name);
    cria_walk_deinit(&locks);
    return status;
}

/* A folder's kept matrices are of no use without it. */
static bool goes_with(const cria_inventory *inventory, const cria_catalog *catalog, uint32_t owner, uint32_t model) {
    return owner == model || (model == inventory->folder && owner < CRIA_SEVERAL && catalog->models.data[owner].quant);
}

static bool is_last(const cria_inventory *inventory, const cria_catalog *catalog, uint32_t model) {
    for (uint32_t other = 0; other < catalog->models.len; other++)
        if (!goes_with(inventory, catalog, other, model)) return false;
    return true;
}

/* Backwards, so that snapshots go before blobs and a kill leaves no broken link. */
static cria_status remove_files(const cria_inventory *inventory, const cria_catalog *catalog, const char *name,
                                bool takes_all, uint64_t *freed_bytes, cria_error *err) {
    uint32_t model = 0;
    while (model < catalog->models.len && strcmp(catalog->models.data[model].name, name) != 0) model++;
    if (takes_all ? catalog->models.len == 0 : model == catalog->models.len)
        return cria_fail(err, CRIA_ERR_NOT_FOUND, "%.200s is no longer in the cache", name);
    takes_all = takes_all || is_last(inventory, catalog, model);
    for (size_t i = inventory->walk.entries.len; i-- > 0;)
        if (takes_all || goes_with(inventory, catalog, inventory->owners[i], model))
            CRIA_TRY(remove_entry(&inventory->walk.entries.data[i], freed_bytes, err));
    const char *folder = inventory->repository.folder.text;
    return !takes_all || rmdir(folder) == 0 ? CRIA_OK : cria_file_failure("remove", folder, err);
}

cria_status cria_hub_remove(const char *name, bool takes_all, uint64_t *freed_bytes, cria_error *err) {
    *freed_bytes = 0;
    cria_catalog catalog = {0};
    cria_inventory inventory;
    cria_status status = cria_inventory_init(&inventory, (cria_str){name, strcspn(name, ":")}, &catalog, err);
    if (status == CRIA_OK) status = check_removable(&inventory.repository, err);
    if (status == CRIA_OK) status = remove_files(&inventory, &catalog, name, takes_all, freed_bytes, err);
    cria_inventory_deinit(&inventory);
    cria_catalog_deinit(&catalog);
    return status;
}
