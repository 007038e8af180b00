#include "base/cache_folder.h"

#include "base/file.h"
#include "base/status.h"

#include <errno.h>
#include <fcntl.h>
#include <limits.h>
#include <stdio.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

static bool is_private(int descriptor) {
    struct stat status;
    return fstat(descriptor, &status) == 0 && (status.st_mode & ACCESSPERMS) == S_IRWXU;
}

static cria_status make_private(int descriptor, const char *path, cria_error *err) {
    struct stat status;
    if (fstat(descriptor, &status) != 0) return cria_file_failure("write", path, err);
    if (status.st_uid != geteuid())
        return cria_fail(err, CRIA_ERR_IO, "%.300s belongs to another user; give `cache_dir` a folder of your own",
                         path);
    if (is_private(descriptor) || (fchmod(descriptor, S_IRWXU) == 0 && is_private(descriptor))) return CRIA_OK;
    return cria_fail(err, CRIA_ERR_IO, "%.300s cannot be kept from other users; put `cache_dir` on another file system",
                     path);
}

cria_status cria_cache_folder_open(const char *cache_dir, int *descriptor, cria_error *err) {
    *descriptor = -1;
    char path[PATH_MAX];
    if (!*cache_dir) return cria_fail(err, CRIA_ERR_INVALID, "`cache_dir` is empty; name a folder");
    if ((size_t)snprintf(path, sizeof path, "%s/cria-cache", cache_dir) >= sizeof path)
        return cria_fail(err, CRIA_ERR_LIMIT, "`cache_dir` is longer than a path may be");
    for (char *slash = path; (slash = strchr(slash + 1, '/')); *slash = '/') {
        *slash = '\0';
        if (mkdir(path, S_IRWXU) != 0 && errno != EEXIST) return cria_file_failure("create", path, err);
    }
    if (mkdir(path, S_IRWXU) != 0 && errno != EEXIST) return cria_file_failure("create", path, err);
    int opened = open(path, O_RDONLY | O_DIRECTORY | O_NOFOLLOW | O_CLOEXEC);
    if (opened < 0) return cria_file_failure("write", path, err);
    cria_status status = make_private(opened, path, err);
    if (status == CRIA_OK)
        *descriptor = opened;
    else
        close(opened);
    return status;
}
