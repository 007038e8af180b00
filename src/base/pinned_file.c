#include "base/pinned_file.h"

#include "base/array.h"
#include "base/file.h"
#include "base/lease.h"
#include "base/span.h"
#include "base/system.h"

#include <errno.h>
#include <fcntl.h>
#include <pthread.h>
#include <stdatomic.h>
#include <unistd.h>
#include <xxhash.h>

enum { SMALL_BYTES = 4 << 20 }; /* A copy of this much costs less than a lease's thread is worth. */
enum { CHANGED = -1 };          /* A failure that has no errno. */

typedef struct {
    size_t offset, size_bytes;
    uint8_t *copy; /* NULL until it is made. */
} kept_span;

struct cria_pinned_file {
    char *path;
    int descriptor;
    struct stat opened;
    uint64_t sample;
    atomic_int failure; /* The first. From then on only copies count. */

    pthread_rwlock_t lock; /* For what follows. A read holds it, so that none straddles the making of a copy. */
    CRIA_ARRAY(kept_span) kept;
    cria_lease *lease;
};

static void note_failure(cria_pinned_file *file, int failure) {
    atomic_compare_exchange_strong(&file->failure, &(int){0}, failure);
}

static void read_from_disk(cria_pinned_file *file, size_t offset, size_t size_bytes, uint8_t *out) {
    for (size_t done = 0; done < size_bytes;) {
        ssize_t len = pread(file->descriptor, out + done, size_bytes - done, (off_t)(offset + done));
        if (len > 0) {
            done += (size_t)len;
        } else if (len == 0 || errno != EINTR) {
            note_failure(file, len == 0 ? CHANGED : errno);
            memset(out + done, 0, size_bytes - done);
            return;
        }
    }
}

/* ---- Noticing a change ---- */

/* A hash of a few pieces, spread evenly. */
static uint64_t take_sample(cria_pinned_file *file) {
    enum { N_PIECES = 16, PIECE_BYTES = 512 };
    size_t size_bytes = (size_t)file->opened.st_size, piece_bytes = cria_min(PIECE_BYTES, size_bytes);
    uint8_t pieces[N_PIECES * PIECE_BYTES];
    for (size_t i = 0; i < N_PIECES; i++)
        read_from_disk(file, (size_bytes - piece_bytes) / (N_PIECES - 1) * i, piece_bytes, pieces + i * piece_bytes);
    return XXH3_64bits(pieces, N_PIECES * piece_bytes);
}

static bool is_same_time(struct timespec a, struct timespec b) {
    return a.tv_sec == b.tv_sec && a.tv_nsec == b.tv_nsec;
}

/* A write moves the modification time before it moves any byte, so asking after a read is enough. `cp -p` may then set
 * that time back. The inode's own time cannot be set, but chmod, link and rename move it too, so there a sample
 * decides.
 */
static bool is_unchanged(cria_pinned_file *file) {
    struct stat now;
    if (fstat(file->descriptor, &now) != 0) note_failure(file, errno);
    if (file->failure || now.st_size != file->opened.st_size || !is_same_time(now.st_mtim, file->opened.st_mtim))
        return false;
    return is_same_time(now.st_ctim, file->opened.st_ctim) || take_sample(file) == file->sample;
}

/* ---- Copies. The callers hold the lock. ---- */

static kept_span *find_kept(cria_file_span span) {
    for (size_t i = 0; i < span.file->kept.len; i++) {
        kept_span *kept = &span.file->kept.data[i];
        if (kept->offset <= span.offset && span.offset + span.size_bytes <= kept->offset + kept->size_bytes)
            return kept;
    }
    return NULL;
}

/* NULL if there is no copy. */
static const uint8_t *find_copy(cria_file_span span) {
    const kept_span *kept = find_kept(span);
    return kept && kept->copy ? kept->copy + (span.offset - kept->offset) : NULL;
}

static void make_copy(cria_pinned_file *file, kept_span *kept) {
    bool fits = kept->size_bytes <= SMALL_BYTES || kept->size_bytes <= cria_available_bytes() / 2;
    kept->copy = fits ? cria_malloc(kept->size_bytes, 1) : NULL;
    if (kept->copy) read_from_disk(file, kept->offset, kept->size_bytes, kept->copy);
}

/* The spans that wait for a writer are the last of the list. They are forgotten unless their copies are good. */
static void copy_before_writer(cria_pinned_file *file) {
    size_t first = 0;
    while (first < file->kept.len && file->kept.data[first].copy) first++;
    if (first == file->kept.len) return;
    for (size_t i = first; i < file->kept.len; i++) make_copy(file, &file->kept.data[i]);
    /* `touch` does not wait for the lease, and moves the time at once. */
    bool is_same = is_unchanged(file), seems_same = take_sample(file) == file->sample && !file->failure;
    bool are_good = (cria_lease_end(file->lease) && seems_same) || is_same;

    size_t n_kept = first;
    for (size_t i = first; i < file->kept.len; i++) {
        if (are_good && file->kept.data[i].copy)
            file->kept.data[n_kept++] = file->kept.data[i];
        else
            cria_free(file->kept.data[i].copy);
    }
    file->kept.len = n_kept;
}

static void on_writer(void *user) {
    cria_pinned_file *file = user;
    pthread_rwlock_wrlock(&file->lock);
    copy_before_writer(file);
    pthread_rwlock_unlock(&file->lock);
}

static bool is_leased(cria_pinned_file *file) {
    if (!file->lease) file->lease = cria_lease_create(file->descriptor, on_writer, file);
    return file->lease && !cria_lease_is_broken(file->lease) && is_unchanged(file);
}

/* There is room in the list. */
static void add_kept(cria_pinned_file *file, kept_span added) {
    kept_span *list = file->kept.data;
    if (added.size_bytes > SMALL_BYTES && is_leased(file)) {
        list[file->kept.len++] = added;
        return;
    }
    make_copy(file, &added);
    if (!added.copy || !is_unchanged(file)) {
        cria_free(added.copy);
        return;
    }
    memmove(list + 1, list, file->kept.len++ * sizeof *list);
    list[0] = added;
}

/* ---- The interface ---- */

static cria_status open_descriptor(cria_pinned_file *file, cria_error *err) {
    /* Without O_NONBLOCK, opening a pipe would wait for a writer. */
    file->descriptor = open(file->path, O_RDONLY | O_CLOEXEC | O_NONBLOCK);
    if (file->descriptor < 0 || fstat(file->descriptor, &file->opened) != 0)
        return cria_file_failure("read", file->path, err);
    if (!S_ISREG(file->opened.st_mode))
        return cria_fail(err, CRIA_ERR_INVALID, "%.300s is %s; name an ordinary file", file->path,
                         S_ISDIR(file->opened.st_mode) ? "a folder" : "a pipe or a device");
    file->sample = take_sample(file);
    return cria_file_check_input(file->descriptor, file->path, err);
}

cria_status cria_pinned_open(const char *path, cria_pinned_file **out, cria_error *err) {
    *out = NULL;
    cria_pinned_file *file = cria_calloc(1, sizeof *file);
    if (!file) return cria_no_memory(err);
    /* Readers that never pause must not keep the lease's thread out until the writer has gone on. */
    *file = (cria_pinned_file){.path = cria_strdup(cria_str_of(path)),
                               .descriptor = -1,
                               .lock = PTHREAD_RWLOCK_WRITER_NONRECURSIVE_INITIALIZER_NP};
    cria_status status = file->path ? open_descriptor(file, err) : cria_no_memory(err);
    if (status == CRIA_OK)
        *out = file;
    else
        cria_pinned_close(file);
    return status;
}

void cria_pinned_close(cria_pinned_file *file) {
    if (!file) return;
    cria_lease_destroy(file->lease);
    if (file->descriptor >= 0) close(file->descriptor);
    for (size_t i = 0; i < file->kept.len; i++) cria_free(file->kept.data[i].copy);
    cria_free(file->kept.data);
    cria_free(file->path);
    cria_free(file);
}

cria_file_span cria_pinned_whole(cria_pinned_file *file) {
    return (cria_file_span){file, 0, (size_t)file->opened.st_size};
}

const struct stat *cria_pinned_status(const cria_pinned_file *file) {
    return &file->opened;
}

bool cria_pinned_is_untouched(cria_pinned_file *file) {
    struct stat now;
    return !file->failure && fstat(file->descriptor, &now) == 0 && is_same_time(now.st_ctim, file->opened.st_ctim);
}

void cria_pinned_read(cria_file_span span, void *out) {
    pthread_rwlock_rdlock(&span.file->lock);
    const uint8_t *copy = find_copy(span);
    if (copy)
        memcpy(out, copy, span.size_bytes);
    else
        read_from_disk(span.file, span.offset, span.size_bytes, out);
    pthread_rwlock_unlock(&span.file->lock);
}

cria_status cria_pinned_check(cria_file_span span, cria_error *err) {
    cria_pinned_file *file = span.file;
    pthread_rwlock_wrlock(&file->lock);
    bool is_good = find_copy(span) || is_unchanged(file);
    if (!is_good && file->lease && cria_lease_is_broken(file->lease)) { /* Its thread may not have woken yet. */
        copy_before_writer(file);
        is_good = find_copy(span) != NULL;
    }
    if (!is_good) note_failure(file, CHANGED);
    pthread_rwlock_unlock(&file->lock);
    if (is_good) return CRIA_OK;
    if (file->failure == CHANGED)
        return cria_fail(err, CRIA_ERR_IO,
                         "%.300s changed while it was in use; open it again, and next time replace it by renaming",
                         file->path);
    errno = file->failure;
    return cria_file_failure("read", file->path, err);
}

cria_status cria_pinned_keep(cria_file_span span, cria_error *err) {
    cria_pinned_file *file = span.file;
    pthread_rwlock_wrlock(&file->lock);
    bool has_room = cria_array_reserve(&file->kept, 1);
    if (has_room && !find_kept(span)) add_kept(file, (kept_span){span.offset, span.size_bytes, NULL});
    pthread_rwlock_unlock(&file->lock);
    return has_room ? CRIA_OK : cria_no_memory(err);
}
