/* One more file holds the total of the others' sizes, and its lock guards that. A file is counted before it is written,
 * and nothing is subtracted but by counting all afresh, so a process that is killed leaves the total too high at worst.
 * Nothing is flushed: what a power cut tears fails its checksum. */
#include "cache/disk/folder.h"

#include "base/array.h"
#include "base/cache_folder.h"
#include "base/log.h"
#include "base/span.h"
#include "base/system.h"

#include <dirent.h>
#include <errno.h>
#include <fcntl.h>
#include <stdio.h>
#include <stdlib.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

#define SUFFIX ".kv"
static const char TOTAL_FILE[] = "total", DIGITS[] = "0123456789abcdef";

enum {
    N_DIGITS = 2 * sizeof(cria_digest),
    BLOCK_BYTES = 4096,
    MOST_SPARED_BYTES = 1 << 30, /* The cache leaves this much of the disk free, or a twentieth if that is less. */
    MOST_LOCK_MS = 3000,
    NS_PER_S = 1000000000,
    OWN_FILE = O_CLOEXEC | O_NOFOLLOW | O_NONBLOCK, /* Whatever has taken a file's place, opening it does no harm. */
};

typedef struct {
    char text[N_DIGITS + sizeof SUFFIX];
} file_name;

static file_name spell(const cria_digest *digest) {
    file_name name;
    for (size_t i = 0; i < N_DIGITS; i++) name.text[i] = DIGITS[digest->bytes[i / 2] >> (i % 2 ? 0 : 4) & 15];
    memcpy(name.text + N_DIGITS, SUFFIX, sizeof SUFFIX);
    return name;
}

static int64_t nanoseconds(struct timespec time) {
    return (int64_t)((uint64_t)time.tv_sec * NS_PER_S + (uint64_t)time.tv_nsec);
}

int64_t cria_disk_now_ns(void) {
    struct timespec now;
    clock_gettime(CLOCK_REALTIME, &now);
    return nanoseconds(now);
}

/* ---- Opening ---- */

cria_status cria_disk_folder_open(cria_disk_folder *folder, const char *path, uint64_t max_bytes, cria_error *err) {
    *folder = (cria_disk_folder){.max_bytes = max_bytes};
    snprintf(folder->path, sizeof folder->path, "%s", path);
    return cria_cache_folder_open(path, &folder->descriptor, err);
}

void cria_disk_folder_close(cria_disk_folder *folder) {
    if (*folder->path && folder->descriptor >= 0) close(folder->descriptor);
    folder->descriptor = -1;
}

void cria_disk_folder_reopen(cria_disk_folder *folder) {
    struct stat status;
    if (folder->descriptor >= 0 && fstat(folder->descriptor, &status) == 0 && status.st_nlink > 0) return;
    cria_disk_folder_close(folder);
    cria_cache_folder_open(folder->path, &folder->descriptor, NULL);
}

/* ---- Finding and reading ---- */

static bool find(const cria_disk_folder *folder, const char *name, struct stat *status) {
    return fstatat(folder->descriptor, name, status, AT_SYMLINK_NOFOLLOW) == 0 && S_ISREG(status->st_mode);
}

static bool find_whole(const cria_disk_folder *folder, cria_disk_file file, struct stat *status) {
    return find(folder, spell(&file.name).text, status) &&
           (size_t)status->st_size == CRIA_DISK_HEADER_BYTES + file.size_bytes;
}

static void note_use(const cria_disk_folder *folder, const char *name, int64_t used_ns) {
    struct timespec used = {used_ns / NS_PER_S, used_ns % NS_PER_S};
    utimensat(folder->descriptor, name, (struct timespec[]){used, used}, AT_SYMLINK_NOFOLLOW);
}

bool cria_disk_folder_has(const cria_disk_folder *folder, cria_disk_file file) {
    struct stat status;
    return find_whole(folder, file, &status);
}

bool cria_disk_folder_touch(const cria_disk_folder *folder, cria_disk_file file, int64_t used_ns) {
    struct stat status;
    if (!find_whole(folder, file, &status)) return false;
    if (nanoseconds(status.st_mtim) < used_ns) note_use(folder, spell(&file.name).text, used_ns);
    return true;
}

bool cria_disk_folder_read(const cria_disk_folder *folder, cria_disk_file file, uint8_t *out) {
    file_name name = spell(&file.name);
    int descriptor = openat(folder->descriptor, name.text, O_RDONLY | OWN_FILE);
    if (descriptor < 0) return false;
    bool is_good = cria_disk_file_read(descriptor, file, out);
    close(descriptor);
    if (is_good) return true;
    cria_log(CRIA_LOG_WARNING, "%s in the cache in %.300s is damaged, so it is dropped", name.text, folder->path);
    unlinkat(folder->descriptor, name.text, 0);
    return false;
}

/* ---- Making room. The callers hold the lock. ---- */

typedef struct {
    int64_t used_ns;
    uint64_t size_bytes;
    file_name name;
} listed_file;

typedef struct {
    CRIA_ARRAY(listed_file) files;
    uint64_t total_bytes;
} listing;

static int compare_uses(const void *a, const void *b) {
    int64_t first = ((const listed_file *)a)->used_ns, second = ((const listed_file *)b)->used_ns;
    return (first > second) - (first < second);
}

static bool add_if_own(const cria_disk_folder *folder, const char *name, listing *list) {
    struct stat status;
    if (strspn(name, DIGITS) != N_DIGITS || strcmp(name + N_DIGITS, SUFFIX) != 0 || !find(folder, name, &status))
        return true;
    listed_file file = {nanoseconds(status.st_mtim), .size_bytes = cria_round_up((size_t)status.st_size, BLOCK_BYTES)};
    memcpy(file.name.text, name, sizeof file.name.text);
    /* A clock that was wrong must not keep it for ever. */
    if (file.used_ns > cria_disk_now_ns() + (int64_t)60 * NS_PER_S) file.used_ns = 0;
    list->total_bytes += file.size_bytes;
    return cria_array_push(&list->files, file);
}

/* Oldest first. False, with errno set, if they could not all be listed. */
static bool list_own_files(const cria_disk_folder *folder, listing *list) {
    int descriptor = openat(folder->descriptor, ".", O_RDONLY | O_CLOEXEC);
    DIR *entries = descriptor < 0 ? NULL : fdopendir(descriptor);
    if (!entries) {
        if (descriptor >= 0) close(descriptor);
        return false;
    }
    bool has_memory = true;
    for (const struct dirent *entry; has_memory && (entry = readdir(entries));)
        has_memory = add_if_own(folder, entry->d_name, list);
    closedir(entries);
    if (list->files.len) qsort(list->files.data, list->files.len, sizeof *list->files.data, compare_uses);
    errno = ENOMEM;
    return has_memory;
}

/* The limit, or less if the disk is nearly full. */
static uint64_t most_bytes(const cria_disk_folder *folder, uint64_t total_bytes) {
    struct statvfs disk;
    if (fstatvfs(folder->descriptor, &disk) != 0 || disk.f_blocks == 0) return folder->max_bytes;
    uint64_t within_reach = total_bytes + disk.f_bavail * disk.f_frsize;
    uint64_t spared_bytes = cria_min(disk.f_blocks * disk.f_frsize / 20, MOST_SPARED_BYTES);
    return cria_min(folder->max_bytes, within_reach - cria_min(within_reach, spared_bytes));
}

/* Counts afresh. If the newcomer does not fit, it removes older files until a tenth of the room is free besides, so
 * that listing is rare. */
static bool recount(const cria_disk_folder *folder, listed_file newcomer, uint64_t *total_bytes) {
    listing list = {0};
    bool is_listed = list_own_files(folder, &list);
    uint64_t max_bytes = most_bytes(folder, list.total_bytes);
    bool must_remove =
        is_listed && newcomer.size_bytes <= max_bytes && list.total_bytes + newcomer.size_bytes > max_bytes;
    for (size_t i = 0; must_remove && i < list.files.len; i++) {
        const listed_file *oldest = &list.files.data[i];
        if (oldest->used_ns >= newcomer.used_ns || list.total_bytes + newcomer.size_bytes <= max_bytes / 10 * 9) break;
        if (unlinkat(folder->descriptor, oldest->name.text, 0) == 0) list.total_bytes -= oldest->size_bytes;
    }
    *total_bytes = list.total_bytes;
    cria_free(list.files.data);
    return is_listed;
}

/* The total is kept with its complement, so that damage shows. */
static bool read_total(int lock, uint64_t *total_bytes) {
    uint64_t stored[2] = {0};
    bool is_intact =
        pread(lock, stored, sizeof stored, 0) == sizeof stored && stored[0] == ~stored[1] && stored[0] <= INT64_MAX;
    *total_bytes = stored[0];
    return is_intact;
}

static bool write_total(int lock, uint64_t total_bytes) {
    uint64_t stored[2] = {total_bytes, ~total_bytes};
    errno = ENOSPC; /* What a short write means. */
    return pwrite(lock, stored, sizeof stored, 0) == sizeof stored;
}

/* Returns a descriptor, or -1. A process that is suspended may hold the lock for ever. */
static int take_lock(cria_disk_folder *folder) {
    cria_disk_folder_reopen(folder);
    int lock = openat(folder->descriptor, TOTAL_FILE, O_RDWR | O_CREAT | OWN_FILE, S_IRUSR | S_IWUSR);
    double deadline_ms = cria_now_ms() + (folder->is_jammed ? 0 : MOST_LOCK_MS);
    while (lock >= 0 && (folder->is_jammed = flock(lock, LOCK_EX | LOCK_NB) != 0)) {
        if (errno != EWOULDBLOCK || cria_now_ms() >= deadline_ms) {
            close(lock);
            return -1;
        }
        usleep(200);
    }
    return lock;
}

/* Closing would not do if the process has forked meanwhile. */
static void release_lock(int lock) {
    flock(lock, LOCK_UN);
    close(lock);
}

/* ---- Writing ---- */

static void warn_once(cria_disk_folder *folder, const char *reason) {
    if (folder->has_warned) return;
    folder->has_warned = true;
    cria_log(CRIA_LOG_WARNING, "some cached work is not kept in %.300s: %s", folder->path, reason);
}

static bool fail(cria_disk_folder *folder) {
    warn_once(folder, errno == EWOULDBLOCK ? "another process keeps it locked" : strerror(errno));
    return false;
}

static bool count_in(cria_disk_folder *folder, int lock, listed_file newcomer) {
    uint64_t total_bytes;
    bool is_known = read_total(lock, &total_bytes);
    bool fits = is_known && total_bytes + newcomer.size_bytes <= most_bytes(folder, total_bytes);
    if (!fits && newcomer.used_ns <= folder->refused_ns) return false;
    if (!fits && !recount(folder, newcomer, &total_bytes)) return fail(folder);
    uint64_t max_bytes = most_bytes(folder, total_bytes);
    if (fits || total_bytes + newcomer.size_bytes <= max_bytes)
        return write_total(lock, total_bytes + newcomer.size_bytes) || fail(folder);
    write_total(lock, total_bytes);
    if (newcomer.size_bytes <= max_bytes) folder->refused_ns = newcomer.used_ns;
    warn_once(folder,
              max_bytes < folder->max_bytes ? "the disk is nearly full" : "it needs a larger `cache_dir_bytes`");
    return false;
}

/* The file has its full size at once, so that whoever counts afresh counts all of it. Returns -1 without room. */
static int create_counted(cria_disk_folder *folder, const char *name, size_t size_bytes, int64_t used_ns) {
    int lock = take_lock(folder), descriptor = -1;
    if (lock < 0) {
        fail(folder);
        return -1;
    }
    if (count_in(folder, lock, (listed_file){used_ns, .size_bytes = cria_round_up(size_bytes, BLOCK_BYTES)})) {
        descriptor = openat(folder->descriptor, name, O_WRONLY | O_CREAT | O_EXCL | OWN_FILE, S_IRUSR | S_IWUSR);
        if (descriptor < 0 || ftruncate(descriptor, (off_t)size_bytes) != 0) fail(folder);
    }
    release_lock(lock);
    return descriptor;
}

/* It is written under a name that nobody looks for, so what a killed process leaves makes room in its turn. */
void cria_disk_folder_write(cria_disk_folder *folder, cria_disk_file file, const uint8_t *bytes, int64_t used_ns) {
    cria_digest random = file.name;
    memcpy(random.bytes, &(uint64_t){cria_random_seed()}, sizeof(uint64_t));
    file_name temporary = spell(&random), name = spell(&file.name);
    int descriptor = create_counted(folder, temporary.text, CRIA_DISK_HEADER_BYTES + file.size_bytes, used_ns);
    if (descriptor < 0) return;
    bool is_written = cria_disk_file_write(descriptor, file, bytes) || fail(folder);
    if (close(descriptor) != 0) is_written = fail(folder);
    note_use(folder, temporary.text, used_ns);
    /* Under the lock, as a listing might miss a file that moves. */
    int lock = is_written ? take_lock(folder) : -1;
    if (lock < 0 || renameat(folder->descriptor, temporary.text, folder->descriptor, name.text) != 0)
        unlinkat(folder->descriptor, temporary.text, 0);
    if (lock >= 0) release_lock(lock);
}

void cria_disk_folder_trim(cria_disk_folder *folder) {
    int lock = take_lock(folder);
    if (lock < 0) return;
    uint64_t total_bytes;
    if (recount(folder, (listed_file){.used_ns = INT64_MAX}, &total_bytes)) write_total(lock, total_bytes);
    release_lock(lock);
}
