#include "base/walk.h"

#include "base/file.h"
#include "base/span.h"

#include <dirent.h>
#include <errno.h>
#include <stdlib.h>

/* An entry may vanish while it is being listed. */
static cria_status add_entry(cria_walk *walk, const char *folder, const char *name, size_t root_len, cria_error *err) {
    cria_walked entry = {.path = cria_arena_printf(&walk->arena, "%s/%s", folder, name)};
    if (!entry.path) return cria_no_memory(err);
    if (lstat(entry.path, &entry.content) != 0)
        return errno == ENOENT ? CRIA_OK : cria_file_failure("read", entry.path, err);
    entry.name = entry.path + root_len + 1;
    entry.is_folder = S_ISDIR(entry.content.st_mode);
    entry.is_link = S_ISLNK(entry.content.st_mode);
    if (entry.is_link && stat(entry.path, &entry.content) != 0) entry.content = (struct stat){0};
    return cria_array_push(&walk->entries, entry) ? CRIA_OK : cria_no_memory(err);
}

static cria_status add_folder(cria_walk *walk, const char *folder, size_t root_len, cria_error *err) {
    DIR *listing = opendir(folder);
    if (!listing) return errno == ENOENT || errno == ENOTDIR ? CRIA_OK : cria_file_failure("read", folder, err);
    cria_status status = CRIA_OK;
    for (const struct dirent *entry; status == CRIA_OK && (entry = readdir(listing));)
        if (!cria_str_is_among(cria_str_of(entry->d_name), ". .."))
            status = add_entry(walk, folder, entry->d_name, root_len, err);
    closedir(listing);
    return status;
}

static int compare_names(const void *a, const void *b) {
    return strcmp(((const cria_walked *)a)->name, ((const cria_walked *)b)->name);
}

cria_status cria_walk_init(cria_walk *walk, const char *folder, int max_depth, cria_error *err) {
    *walk = (cria_walk){0};
    CRIA_TRY(add_folder(walk, folder, strlen(folder), err));
    size_t next = 0;
    for (int depth = 1; depth < max_depth && next < walk->entries.len; depth++)
        for (size_t end = walk->entries.len; next < end; next++)
            if (walk->entries.data[next].is_folder)
                CRIA_TRY(add_folder(walk, walk->entries.data[next].path, strlen(folder), err));
    if (walk->entries.len) qsort(walk->entries.data, walk->entries.len, sizeof(cria_walked), compare_names);
    return CRIA_OK;
}

void cria_walk_deinit(cria_walk *walk) {
    cria_free(walk->entries.data);
    cria_arena_deinit(&walk->arena);
    *walk = (cria_walk){0};
}
