/* An output is written as a file without a name, which the system discards however the process ends. Committing gives
 * it a temporary name and then its own, since only rename replaces a file in one step. */
#include "base/file.h"

#include "base/alloc.h"
#include "base/system.h"

#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <libgen.h>
#include <limits.h>
#include <stdio.h>
#include <stdlib.h>
#include <string.h>
#include <sys/stat.h>
#include <unistd.h>

struct cria_output {
    int descriptor;
    enum { IN_PLACE, NAMELESS, TEMPORARY } stage;
    char path[PATH_MAX];
    char temporary[PATH_MAX + 32];
};

static int open_beside_target(cria_output *output) {
    char copy[PATH_MAX];
    const char *folder = dirname(memcpy(copy, output->path, sizeof copy));
    snprintf(output->temporary, sizeof output->temporary, "%s/.cria-%016" PRIx64, folder, cria_random_seed());
    output->stage = NAMELESS;
    int descriptor = open(folder, O_TMPFILE | O_WRONLY | O_CLOEXEC, 0666);
    if (descriptor >= 0 || errno != EOPNOTSUPP) return descriptor;
    output->stage = TEMPORARY; /* NFS and FAT have no nameless files. */
    return open(output->temporary, O_CREAT | O_EXCL | O_WRONLY | O_CLOEXEC, 0666);
}

static int open_descriptor(cria_output *output, const char *path) {
    struct stat info;
    bool exists = stat(path, &info) == 0;
    if (!exists && (errno != ENOENT || !*path)) return -1;
    snprintf(output->path, sizeof output->path, "%s", path);
    if (exists && !S_ISREG(info.st_mode)) return open(path, O_WRONLY | O_CLOEXEC);
    /* As with any write, a link is followed and a read-only file is refused. */
    if (exists && (access(path, W_OK) != 0 || !realpath(path, output->path))) return -1;
    int descriptor = open_beside_target(output);
    if (exists && descriptor >= 0) fchmod(descriptor, info.st_mode & 0777);
    return descriptor;
}

cria_status cria_output_open(const char *path, cria_output **out, cria_error *err) {
    *out = NULL;
    cria_output *output = cria_calloc(1, sizeof *output);
    if (!output) return cria_no_memory(err);
    output->descriptor = open_descriptor(output, path);
    if (output->descriptor < 0) {
        cria_status status = cria_file_failure("write", path, err);
        cria_free(output);
        return status;
    }
    *out = output;
    return CRIA_OK;
}

cria_status cria_output_write(cria_output *output, const void *data, size_t size_bytes, cria_error *err) {
    if (cria_descriptor_write(output->descriptor, data, size_bytes)) return CRIA_OK;
    return cria_file_failure("write", output->path, err);
}

static bool give_temporary_name(cria_output *output) {
    char self[32];
    snprintf(self, sizeof self, "/proc/self/fd/%d", output->descriptor);
    if (linkat(AT_FDCWD, self, AT_FDCWD, output->temporary, AT_SYMLINK_FOLLOW) != 0) return false;
    output->stage = TEMPORARY;
    return true;
}

cria_status cria_output_commit(cria_output *output, cria_error *err) {
    if (output->stage == IN_PLACE) return CRIA_OK;
    /* Some file systems report a full disk only when the data is flushed. */
    if (fdatasync(output->descriptor) != 0 || (output->stage == NAMELESS && !give_temporary_name(output)) ||
        rename(output->temporary, output->path) != 0)
        return cria_file_failure("write", output->path, err);
    output->stage = IN_PLACE;
    return CRIA_OK;
}

void cria_output_close(cria_output *output) {
    if (!output) return;
    close(output->descriptor);
    if (output->stage == TEMPORARY) unlink(output->temporary);
    cria_free(output);
}
