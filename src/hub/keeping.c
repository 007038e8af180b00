#include "hub/keeping.h"

#include "base/log.h"
#include "base/span.h"
#include "convert/convert.h"
#include "hub/cache.h"
#include "load/kept.h"

#include <errno.h>
#include <fcntl.h>
#include <sys/file.h>
#include <sys/statvfs.h>
#include <unistd.h>

/* It only saves time, so it must not be what fills the disk. */
static cria_status check_room(int folder, uint64_t size_bytes, cria_error *err) {
    struct statvfs disk;
    if (fstatvfs(folder, &disk) != 0 || disk.f_blocks == 0) return CRIA_OK; /* It does not tell. */
    uint64_t free_bytes = disk.f_bavail * disk.f_frsize;
    if (size_bytes + size_bytes / 4 <= free_bytes) return CRIA_OK;
    return cria_fail(err, CRIA_ERR_IO, "they take %.1f MB, and the cache's disk has %.1f MB free",
                     (double)size_bytes / 1e6, (double)free_bytes / 1e6);
}

/* Loading will report whatever is wrong with the model itself. */
static cria_status write_matrices(const char *snapshot, const char *mix, const cria_kept_place *place, int folder,
                                  cria_convert_options options, cria_error *err) {
    unlink(place->path);
    cria_source source = {0};
    cria_checkpoint matrices = {0};
    cria_status status = CRIA_OK;
    if (cria_source_open(&source, snapshot, (cria_source_options){.quant = mix}, NULL) == CRIA_OK) {
        status = cria_kept_gather(&source, place, &matrices, err);
        if (status == CRIA_OK) status = check_room(folder, cria_checkpoint_measure(&matrices).size_bytes, err);
        if (status == CRIA_OK) status = cria_convert(&matrices, place->path, options, err);
    }
    cria_checkpoint_close(&matrices);
    cria_source_close(&source);
    return status;
}

/* The folder itself is the lock. Where locks do not work, two processes write the same bytes, each all or nothing. */
static cria_status keep(const char *snapshot, const char *mix, const cria_kept_place *place,
                        cria_convert_options options, cria_error *err) {
    CRIA_TRY(cria_path_prepare(place->path, err));
    cria_path path = cria_path_printf("%.*s", (int)(basename(place->path) - place->path), place->path);
    int folder = access(path.text, W_OK) == 0 ? open(path.text, O_RDONLY | O_DIRECTORY | O_CLOEXEC) : -1;
    if (folder < 0) return cria_file_failure("write", path.text, err);
    if (flock(folder, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK) {
        cria_log(CRIA_LOG_WARNING, "waiting for another process that is quantising this model");
        flock(folder, LOCK_EX);
    }
    cria_status status =
        cria_kept_is_current(place) ? CRIA_OK : write_matrices(snapshot, mix, place, folder, options, err);
    close(folder);
    return status;
}

cria_status cria_hub_keep_quantised(const char *folder, const char *mix, uint32_t n_threads, cria_progress progress,
                                    cria_error *err) {
    cria_kept_place place;
    if (cria_kept_find_place(folder, mix, &place) != CRIA_OK || cria_kept_is_current(&place)) return CRIA_OK;
    cria_error cause = {0};
    cria_status status = keep(folder, mix, &place, (cria_convert_options){n_threads, progress}, &cause);
    if (status == CRIA_ERR_CANCELLED) return cria_fail(err, status, "%s", cause.message);
    if (status != CRIA_OK)
        cria_log(CRIA_LOG_WARNING, "the %s weights cannot be kept, so each start makes them: %s", mix, cause.message);
    return CRIA_OK;
}
