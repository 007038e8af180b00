#include "hub/download.h"

#include "base/file.h"
#include "base/log.h"
#include "base/pinned_file.h"
#include "base/span.h"

#include <ctype.h>
#include <errno.h>
#include <fcntl.h>
#include <inttypes.h>
#include <openssl/evp.h>
#include <strings.h>
#include <sys/file.h>
#include <sys/stat.h>
#include <sys/statvfs.h>
#include <unistd.h>

enum { SHA1_DIGITS = 40, SHA256_DIGITS = 64 };
/* The hub's storage answers 400 to a request for some tens of gigabytes. Each range costs two round trips. */
enum { USUAL_RANGE_BYTES = 1 << 30 };

typedef struct {
    const cria_download *download;
    const char *name;
    uint64_t size_bytes;
    cria_str hash; /* SHA-256 of a large file's content, or else git's SHA-1 of the blob. */
    cria_path link, blob, partial;
    int descriptor; /* Of the partial file. */
} hub_file;

/* UINT64_MAX if it does not exist. */
static uint64_t size_of(const char *path) {
    struct stat info;
    return stat(path, &info) == 0 ? (uint64_t)info.st_size : UINT64_MAX;
}

static uint64_t partial_bytes(const hub_file *file) {
    uint64_t size_bytes = size_of(file->partial.text);
    return size_bytes <= file->size_bytes ? size_bytes : 0;
}

static cria_status report(const hub_file *file, const char *what, uint64_t done_bytes, cria_error *err) {
    cria_progress progress = file->download->progress;
    if (!progress.report || progress.report(progress.user, what, done_bytes, file->size_bytes)) return CRIA_OK;
    return cria_fail(err, CRIA_ERR_CANCELLED, "the download was cancelled; run it again to continue");
}

/* ---- Checking ---- */

static cria_status digest_content(const hub_file *file, cria_file_span content, EVP_MD_CTX *digest, cria_error *err) {
    enum { STEP_BYTES = 32 << 20 };
    bool is_git_blob = file->hash.len == SHA1_DIGITS;
    if (!digest || !EVP_DigestInit(digest, is_git_blob ? EVP_sha1() : EVP_sha256())) return cria_no_memory(err);
    cria_path header = cria_path_printf("blob %zu", content.size_bytes);
    if (is_git_blob) EVP_DigestUpdate(digest, header.text, strlen(header.text) + 1);
    cria_path what = cria_path_printf("checking %s", file->name);
    uint8_t piece[64 << 10];
    for (size_t done = 0; done < content.size_bytes;) {
        size_t len = cria_min(sizeof piece, content.size_bytes - done);
        cria_pinned_read((cria_file_span){content.file, done, len}, piece);
        EVP_DigestUpdate(digest, piece, len);
        done += len;
        bool ends_step = done % STEP_BYTES == 0 || done == content.size_bytes;
        if (ends_step && content.size_bytes > STEP_BYTES) CRIA_TRY(report(file, what.text, done, err));
    }
    return cria_pinned_check(content, err);
}

static cria_status compare_digest(const hub_file *file, EVP_MD_CTX *digest, cria_error *err) {
    uint8_t bytes[EVP_MAX_MD_SIZE];
    char hex[SHA256_DIGITS + 1] = "";
    EVP_DigestFinal(digest, bytes, NULL);
    for (size_t i = 0; i < file->hash.len / 2; i++) snprintf(hex + 2 * i, 3, "%02x", bytes[i]);
    if (strcasecmp(hex, file->hash.data) == 0) return CRIA_OK;
    return cria_fail(err, CRIA_ERR_CORRUPT,
                     "%.200s arrived with the hash %s instead of %s and was discarded; run it again, and check any "
                     "proxy or mirror",
                     file->name, hex, file->hash.data);
}

/* Reads back what reached the disk. CRIA_ERR_CORRUPT if that is not the file. */
static cria_status check_hash(const hub_file *file, const char *path, cria_error *err) {
    cria_pinned_file *content;
    CRIA_TRY(cria_pinned_open(path, &content, err));
    EVP_MD_CTX *digest = EVP_MD_CTX_new();
    cria_status status = digest_content(file, cria_pinned_whole(content), digest, err);
    if (status == CRIA_OK) status = compare_digest(file, digest, err);
    EVP_MD_CTX_free(digest);
    cria_pinned_close(content);
    return status;
}

/* ---- Receiving ---- */

static cria_status write_failure(const hub_file *file, cria_error *err) {
    cria_status status = cria_file_failure("write", file->partial.text, err);
    unlink(file->partial.text); /* A full disk is worse than a download to repeat. */
    return status;
}

static cria_status receive(void *user, uint64_t offset, cria_str bytes, cria_error *err) {
    const hub_file *file = user;
    if (offset + bytes.len > file->size_bytes)
        return cria_fail(err, CRIA_ERR_CORRUPT,
                         "%.200s is longer than the %" PRIu64 " bytes that the hub lists; check any proxy or mirror",
                         file->name, file->size_bytes);
    if (bytes.len && ((offset == 0 && ftruncate(file->descriptor, 0) != 0) ||
                      !cria_descriptor_write(file->descriptor, bytes.data, bytes.len)))
        return write_failure(file, err);
    return report(file, file->name, offset + bytes.len, err);
}

static cria_status check_room(const hub_file *file, uint64_t needed_bytes, cria_error *err) {
    struct statvfs disk;
    if (fstatvfs(file->descriptor, &disk) != 0 || disk.f_blocks == 0) return CRIA_OK; /* It does not tell. */
    uint64_t free_bytes = disk.f_bavail * disk.f_frsize;
    if (needed_bytes <= free_bytes) return CRIA_OK;
    return cria_fail(
        err, CRIA_ERR_IO,
        "%.100s needs %.1f MB more, but the disk of %.250s has %.1f MB free; free some space or set HF_HOME",
        file->name, (double)needed_bytes / 1e6, file->download->repository->folder.text, (double)free_bytes / 1e6);
}

static cria_buffer url_of(const cria_download *download, const char *name) {
    cria_buffer url = {0};
    cria_buffer_printf(&url, "%s/%s/resolve/%s/", download->http->endpoint.data, download->repository->name,
                       download->revision->commit);
    for (const unsigned char *c = (const unsigned char *)name; *c; c++)
        cria_buffer_printf(&url, isalnum(*c) || strchr("/-_.", *c) ? "%c" : "%%%02X", *c);
    return url;
}

static cria_status receive_from(hub_file *file, uint64_t offset, cria_error *err) {
    const cria_download *download = file->download;
    CRIA_TRY(check_room(file, file->size_bytes - offset, err));
    cria_buffer url = url_of(download, file->name);
    cria_http_request request = {url.data,
                                 file->name,
                                 offset,
                                 receive,
                                 .user = file,
                                 .size_bytes = file->size_bytes,
                                 .range_bytes = download->range_bytes ? download->range_bytes : USUAL_RANGE_BYTES};
    cria_status status = url.failed ? cria_no_memory(err) : cria_http_get(download->http, request, err);
    cria_buffer_deinit(&url);
    /* A connection can break after the last byte, and a server refuses to send the empty rest. */
    if (status == CRIA_ERR_IO && partial_bytes(file) == file->size_bytes) return CRIA_OK;
    if (status == CRIA_OK && partial_bytes(file) < file->size_bytes)
        return cria_fail(err, CRIA_ERR_IO,
                         "%.200s ended after %" PRIu64 " of %" PRIu64 " bytes; run it again to continue", file->name,
                         partial_bytes(file), file->size_bytes);
    return status;
}

static cria_status complete_partial(hub_file *file, cria_error *err) {
    uint64_t offset = partial_bytes(file);
    file->descriptor =
        open(file->partial.text, O_WRONLY | O_CREAT | O_APPEND | O_CLOEXEC | (offset ? 0 : O_TRUNC), 0666);
    if (file->descriptor < 0) return cria_file_failure("write", file->partial.text, err);
    cria_status status = offset < file->size_bytes ? receive_from(file, offset, err) : CRIA_OK;
    if (status == CRIA_OK && fdatasync(file->descriptor) != 0) status = write_failure(file, err);
    close(file->descriptor);
    if (status == CRIA_OK) status = check_hash(file, file->partial.text, err);
    if (status == CRIA_ERR_CORRUPT || (status != CRIA_OK && partial_bytes(file) == 0)) unlink(file->partial.text);
    return status;
}

static cria_status fetch_blob(hub_file *file, cria_error *err) {
    CRIA_TRY(cria_path_prepare(file->blob.text, err));
    bool resumed = partial_bytes(file) > 0;
    cria_status status = complete_partial(file, err);
    /* The fault may lie in what an earlier run left, which is gone now. */
    if (status == CRIA_ERR_CORRUPT && resumed) status = complete_partial(file, err);
    CRIA_TRY(status);
    return rename(file->partial.text, file->blob.text) == 0 ? CRIA_OK
                                                            : cria_file_failure("write", file->blob.text, err);
}

/* ---- Placing ---- */

static cria_status link_blob(const hub_file *file, cria_error *err) {
    CRIA_TRY(cria_path_prepare(file->link.text, err));
    cria_path target = cria_path_printf("../../blobs/%s", file->hash.data);
    for (const char *c = file->name; *c; c++)
        if (*c == '/') target = cria_path_printf("../%s", target.text);
    unlink(file->link.text);
    if (symlink(target.text, file->link.text) == 0 || errno == EEXIST) return CRIA_OK;
    /* On a file system without links, the snapshot holds the content itself. */
    if ((errno == EPERM || errno == EOPNOTSUPP) && rename(file->blob.text, file->link.text) == 0) return CRIA_OK;
    return cria_file_failure("write", file->link.text, err);
}

/* CRIA_ERR_CORRUPT, perhaps without a message, if `path` does not hold the file. */
static cria_status check_present(const hub_file *file, const char *path, cria_error *err) {
    if (size_of(path) != file->size_bytes) return CRIA_ERR_CORRUPT;
    return file->download->recheck ? check_hash(file, path, err) : CRIA_OK;
}

static cria_status place(hub_file *file, cria_error *err) {
    cria_status status = check_present(file, file->link.text, err); /* Another process may just have finished. */
    if (status != CRIA_ERR_CORRUPT) return status;
    status = check_present(file, file->blob.text, err);
    if (status == CRIA_ERR_CORRUPT && file->download->http) status = fetch_blob(file, err);
    CRIA_TRY(status);
    return link_blob(file, err);
}

/* Shows the progress of the process that holds the lock. Where locks do not work, the hash still guards the blob. */
static cria_status wait_for_lock(const hub_file *file, int lock, cria_error *err) {
    for (bool told = false; flock(lock, LOCK_EX | LOCK_NB) != 0 && errno == EWOULDBLOCK; told = true) {
        if (!told) cria_log(CRIA_LOG_INFO, "waiting for another process that is downloading %s", file->name);
        CRIA_TRY(report(file, file->name, partial_bytes(file), err));
        usleep(50 * 1000);
    }
    return CRIA_OK;
}

static cria_status place_under_lock(hub_file *file, cria_error *err) {
    cria_path path = cria_path_printf("%s/%s.lock", file->download->repository->locks.text, file->hash.data);
    CRIA_TRY(cria_path_prepare(path.text, err));
    int lock = open(path.text, O_RDWR | O_CREAT | O_CLOEXEC, 0666);
    if (lock < 0) return cria_file_failure("write", path.text, err);
    cria_status status = wait_for_lock(file, lock, err);
    if (status == CRIA_OK) status = place(file, err);
    close(lock);
    return status;
}

uint64_t cria_download_size(const cria_download *download, const char *name) {
    return (uint64_t)json_integer_value(json_object_get(json_object_get(download->revision->files, name), "size"));
}

bool cria_download_is_done(const cria_download *download, const char *name) {
    cria_path link = cria_snapshot_path(download->repository, download->revision, name);
    return size_of(link.text) == cria_download_size(download, name);
}

cria_status cria_download_file(const cria_download *download, const char *name, cria_error *err) {
    const cria_repository *repository = download->repository;
    const json_t *entry = json_object_get(download->revision->files, name);
    if (!entry || !cria_is_safe_file_name(cria_str_of(name)))
        return cria_fail(err, CRIA_ERR_NOT_FOUND, "%s has no file %.200s; use another repository", repository->name,
                         name);
    const json_t *sha256 = json_object_get(entry, "lfs_sha256");
    hub_file file = {download, name, cria_download_size(download, name),
                     cria_json_str(sha256 ? sha256 : json_object_get(entry, "blob_id")),
                     .link = cria_snapshot_path(repository, download->revision, name)};
    /* Before any lock is taken, so that a cache that cannot be written to still serves. */
    if (!download->recheck && cria_download_is_done(download, name)) return CRIA_OK;
    if (!cria_is_hex(file.hash, sha256 ? SHA256_DIGITS : SHA1_DIGITS))
        return cria_fail(err, CRIA_ERR_NOT_FOUND,
                         "%s gives no valid hash for %.100s; if the model is gated, accept its terms and set HF_TOKEN",
                         repository->name, name);
    file.blob = cria_path_printf("%s/blobs/%s", repository->folder.text, file.hash.data);
    file.partial = cria_path_printf("%s.incomplete", file.blob.text);
    if (!download->http && size_of(file.blob.text) != file.size_bytes)
        return cria_fail(err, CRIA_ERR_NOT_FOUND, "the cache lacks %.200s of %s", name, repository->name);
    return place_under_lock(&file, err);
}

/* ---- The start of a file ---- */

typedef struct {
    cria_buffer *bytes;
    size_t len;
} wanted_start;

/* CRIA_DONE stops a server that ignores the range. */
static cria_status receive_start(void *user, uint64_t offset, cria_str bytes, cria_error *err) {
    const wanted_start *wanted = user;
    cria_buffer_truncate(wanted->bytes, offset);
    cria_buffer_append(wanted->bytes, bytes);
    if (wanted->bytes->failed) return cria_no_memory(err);
    return wanted->bytes->len > wanted->len ? CRIA_DONE : CRIA_OK;
}

cria_status cria_download_start(const cria_download *download, const char *name, size_t len, cria_buffer *start,
                                cria_error *err) {
    wanted_start wanted = {start, cria_min(len, cria_download_size(download, name))};
    if (start->len >= wanted.len) return CRIA_OK;
    cria_buffer url = url_of(download, name);
    cria_http_request request = {url.data,
                                 name,
                                 start->len,
                                 receive_start,
                                 .user = &wanted,
                                 .size_bytes = wanted.len,
                                 .range_bytes = wanted.len,
                                 .is_longer = true};
    cria_status status = url.failed ? cria_no_memory(err) : cria_http_get(download->http, request, err);
    cria_buffer_deinit(&url);
    cria_buffer_truncate(start, cria_min(start->len, wanted.len));
    return status == CRIA_DONE ? CRIA_OK : status;
}
