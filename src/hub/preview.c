#include "hub/preview.h"

#include "base/file.h"
#include "base/span.h"
#include "format/stored.h"
#include "hub/choice.h"
#include "load/check.h"

#include <ftw.h>
#include <stdlib.h>
#include <sys/mman.h>
#include <unistd.h>

enum {
    WORTH_A_LOOK_BYTES = 1 << 20, /* Less than this arrives as soon as its headers would. */
    USUAL_HEADER_BYTES = 256 << 10,
    LONGEST_GGUF_HEADER_BYTES = 32 << 20, /* Gemma's, with 262,144 tokens and their merges, has half of that. */
};

typedef struct {
    const cria_download *download;
    cria_hub_options options;
    cria_path folder;
    CRIA_ARRAY(int) stand_ins; /* They are in memory, so a process that is killed leaves only links. */
    bool is_incomplete;        /* A link or a stand-in could not be made. */
} preview;

/* ---- The folder ---- */

static cria_path path_of(const preview *p, const char *name) {
    return cria_path_printf("%s%s%s", p->folder.text, *name ? "/" : "", name);
}

static void put_link(preview *p, const char *name, const char *target) {
    cria_path path = path_of(p, name);
    unlink(path.text);
    p->is_incomplete |= cria_path_prepare(path.text, NULL) != CRIA_OK || symlink(target, path.text) != 0;
}

static void put_real_file(preview *p, const char *name) {
    char target[PATH_MAX];
    if (realpath(cria_snapshot_path(p->download->repository, p->download->revision, name).text, target))
        put_link(p, name, target);
}

static void put_stand_in(preview *p, const char *name, cria_str start, uint64_t size_bytes) {
    int file = cria_array_reserve(&p->stand_ins, 1) ? memfd_create("stand-in", MFD_CLOEXEC) : -1;
    if (file >= 0) p->stand_ins.data[p->stand_ins.len++] = file;
    p->is_incomplete |=
        file < 0 || !cria_descriptor_write(file, start.data, start.len) || ftruncate(file, (off_t)size_bytes) != 0;
    put_link(p, name, cria_path_printf("/proc/self/fd/%d", file).text);
}

static int remove_entry(const char *path, CRIA_UNUSED const struct stat *info, CRIA_UNUSED int kind,
                        CRIA_UNUSED struct FTW *place) {
    return remove(path);
}

/* ---- Judging ---- */

/* The message is to name the repository. */
static void rename_folder(const preview *p, cria_error *err) {
    cria_str message = cria_str_of(err->message), folder = cria_str_of(p->folder.text);
    size_t at = cria_str_find(message, folder);
    const cria_error old = *err;
    if (at == SIZE_MAX)
        cria_error_prefix(err, "%s", p->download->repository->name);
    else
        cria_error_set(err, old.status, "%.*s%s%s", (int)at, old.message, p->download->repository->name,
                       old.message + at + folder.len);
}

static cria_status judge(const preview *p, const char *name, cria_error *err) {
    cria_source_options options = {.vocab_only = p->options.vocab_only, .overrides = p->options.overrides};
    cria_error refusal;
    if (p->is_incomplete || cria_model_check(path_of(p, name).text, options, &refusal) == CRIA_OK) return CRIA_OK;
    rename_folder(p, &refusal);
    return cria_fail(err, refusal.status, "%s", refusal.message);
}

/* ---- Headers ---- */

/* With its first `len` bytes, of which `start` may hold some. */
static cria_status put_weights(preview *p, const char *name, size_t len, cria_buffer *start, cria_error *err) {
    if (cria_download_is_done(p->download, name)) {
        put_real_file(p, name);
        return CRIA_OK;
    }
    CRIA_TRY(cria_download_start(p->download, name, len, start, err));
    put_stand_in(p, name, cria_buffer_view(start), cria_download_size(p->download, name));
    return CRIA_OK;
}

/* A safetensors file begins with the length of its header. */
static size_t header_bytes_of(const char *name, const cria_buffer *start) {
    uint64_t len = 0;
    if (start->len >= sizeof len && !cria_str_ends_with(cria_str_of(name), cria_str_of(".gguf")))
        memcpy(&len, start->data, sizeof len);
    return len <= CRIA_MAX_HEADER_BYTES ? sizeof len + len : 0;
}

static cria_status put_header(preview *p, const char *name, cria_error *err) {
    cria_buffer start = {0};
    cria_status status = put_weights(p, name, USUAL_HEADER_BYTES, &start, err);
    if (status == CRIA_OK && header_bytes_of(name, &start) > start.len)
        status = put_weights(p, name, header_bytes_of(name, &start), &start, err);
    cria_buffer_deinit(&start);
    return status;
}

static cria_status put_headers(preview *p, json_t *weights, const char *except, cria_error *err) {
    const char *name;
    const json_t *unused;
    json_object_foreach(weights, name, unused) {
        if (strcmp(name, except) != 0) CRIA_TRY(put_header(p, name, err));
    }
    return CRIA_OK;
}

/* config.json comes first, with no tensors, since the headers of a hundred shards take a minute. */
static cria_status judge_folder(preview *p, json_t *weights, cria_error *err) {
    static const cria_str no_tensors = CRIA_STR("\2\0\0\0\0\0\0\0{}");
    const char *name;
    const json_t *entry;
    json_object_foreach(p->download->revision->files, name, entry) {
        if (cria_hub_is_setting(name) || strcmp(name, CRIA_HUB_WEIGHT_INDEX) == 0) put_real_file(p, name);
    }
    put_stand_in(p, CRIA_HUB_WEIGHTS, no_tensors, no_tensors.len);
    CRIA_TRY(judge(p, "", err));
    unlink(path_of(p, CRIA_HUB_WEIGHTS).text);
    CRIA_TRY(put_headers(p, weights, "", err));
    return judge(p, "", err);
}

/* Zeros make a header that has not all arrived look damaged. */
static bool needs_more(const preview *p, const char *gguf) {
    cria_checkpoint checkpoint = {0};
    cria_status status = cria_checkpoint_open_gguf(&checkpoint, path_of(p, gguf).text, NULL);
    cria_checkpoint_close(&checkpoint);
    return status == CRIA_ERR_CORRUPT;
}

/* Nothing tells the length of the first part's header, which holds the vocabulary. */
static cria_status judge_gguf(preview *p, const char *gguf, json_t *weights, cria_error *err) {
    CRIA_TRY(put_headers(p, weights, gguf, err));
    cria_buffer start = {0};
    cria_status status = CRIA_OK;
    for (size_t len = USUAL_HEADER_BYTES; status == CRIA_OK && len <= LONGEST_GGUF_HEADER_BYTES; len *= 2) {
        status = put_weights(p, gguf, len, &start, err);
        if (start.len < len || !needs_more(p, gguf)) break;
    }
    cria_buffer_deinit(&start);
    return status == CRIA_OK ? judge(p, gguf, err) : status;
}

/* A name that the revision lacks, or that leads out of the folder, is for the download to refuse. */
static bool is_worth_a_look(const cria_download *download, json_t *weights) {
    uint64_t missing_bytes = 0;
    const char *name;
    const json_t *unused;
    json_object_foreach(weights, name, unused) {
        if (!json_object_get(download->revision->files, name) || !cria_is_safe_file_name(cria_str_of(name)))
            return false;
        if (!cria_download_is_done(download, name)) missing_bytes += cria_download_size(download, name);
    }
    return missing_bytes >= WORTH_A_LOOK_BYTES;
}

cria_status cria_hub_preview(const cria_download *download, const char *gguf, json_t *weights, cria_hub_options options,
                             cria_error *err) {
    cria_path scratch = cria_path_printf("%s/XXXXXX", download->repository->locks.text);
    if (!is_worth_a_look(download, weights) || cria_path_prepare(scratch.text, NULL) != CRIA_OK ||
        !mkdtemp(scratch.text))
        return CRIA_OK;
    /* A folder's name is the model's, which some architectures go by. */
    preview p = {download, options,
                 .folder = cria_path_printf("%s%s", scratch.text, strchr(download->repository->name, '/'))};
    cria_status status = gguf ? judge_gguf(&p, gguf, weights, err) : judge_folder(&p, weights, err);
    nftw(scratch.text, remove_entry, 1, FTW_DEPTH | FTW_PHYS);
    for (size_t i = 0; i < p.stand_ins.len; i++) close(p.stand_ins.data[i]);
    cria_free(p.stand_ins.data);
    return status;
}
