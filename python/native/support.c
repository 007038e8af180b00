#include "support.h"

#include "base/norm.h"
#include "base/span.h"
#include "format/gguf.h"
#include "hub/choice.h"
#include "hub/keeping.h"
#include "hub/projector.h"

#include <pthread.h>

/* ---- The log ---- */

enum { MAX_LOG_BYTES = 1 << 20 };

static pthread_mutex_t log_mutex = PTHREAD_MUTEX_INITIALIZER;
static cria_buffer log_lines;

static void keep_line(CRIA_UNUSED void *user, cria_log_level level, const char *line) {
    pthread_mutex_lock(&log_mutex);
    if (log_lines.len < MAX_LOG_BYTES) cria_buffer_printf(&log_lines, "%d%s\n", (int)level, line);
    pthread_mutex_unlock(&log_mutex);
}

static void lock_log(void) {
    pthread_mutex_lock(&log_mutex);
}

static void unlock_log(void) {
    pthread_mutex_unlock(&log_mutex);
}

static void start_keeping(void) {
    pthread_atfork(lock_log, unlock_log, unlock_log);
    cria_log_set_callback(keep_line, NULL);
}

/* The package may be imported again, and a fork would then wait for the lock that it had just taken. */
void cria_python_keep_log(void) {
    static pthread_once_t once = PTHREAD_ONCE_INIT;
    pthread_once(&once, start_keeping);
}

cria_str cria_python_take_log(void) {
    pthread_mutex_lock(&log_mutex);
    cria_str lines = {log_lines.data, log_lines.len};
    log_lines = (cria_buffer){0};
    pthread_mutex_unlock(&log_mutex);
    return lines;
}

/* ---- The hub ---- */

/* Takes the array, and gives NULL for lack of memory. */
static json_t *with_name(json_t *names, const char *name) {
    if (json_array_append_new(names, json_string(name)) == 0) return names;
    json_decref(names);
    return NULL;
}

static json_t *parts_of(const char *gguf) {
    if (!gguf) return json_array();
    cria_arena arena = {0};
    json_t *names = with_name(json_array(), gguf);
    for (uint32_t number = 2; number <= cria_gguf_part_of(gguf).count; number++)
        names = with_name(names, cria_gguf_part_path(&arena, gguf, number));
    cria_arena_deinit(&arena);
    return names;
}

static json_t *settings_among(json_t *files) {
    json_t *names = json_array(), *unused;
    const char *name;
    json_object_foreach(files, name, unused) {
        if (cria_hub_is_setting(name) || cria_hub_is_tower_setting(name)) names = with_name(names, name);
    }
    return names;
}

static cria_status write_choice(const cria_revision *revision, const char *gguf, const char *quant, cria_str *out,
                                cria_error *err) {
    json_t *choice = json_pack("{so so so so}", "model", parts_of(gguf), "projector",
                               parts_of(gguf ? cria_hub_choose_projector(revision, gguf) : NULL), "drafter",
                               parts_of(cria_hub_choose_drafter(revision, quant)), "settings",
                               gguf ? json_array() : settings_among(revision->files));
    if (!choice) return cria_no_memory(err);
    cria_buffer text = {0};
    cria_json_write(choice, 0, &text);
    json_decref(choice);
    if (text.failed) {
        cria_buffer_deinit(&text);
        return cria_no_memory(err);
    }
    *out = cria_buffer_view(&text);
    return CRIA_OK;
}

cria_status cria_python_choose_files(const char *repository, const char *quant, cria_str files, cria_str *out,
                                     cria_error *err) {
    cria_repository named;
    cria_revision revision = {0};
    CRIA_TRY(cria_repository_init(&named, cria_str_of(repository), err));
    CRIA_TRY(cria_json_parse(files, &revision.files, err));
    const char *gguf;
    cria_status status = cria_hub_choose(&named, &revision, quant, (cria_hub_options){0}, &gguf, err);
    if (status == CRIA_OK) status = write_choice(&revision, gguf, quant, out, err);
    json_decref(revision.files);
    return status;
}

cria_status cria_python_load_cached(const char *path, const char *projector, const cria_model_options *options,
                                    cria_model **out, cria_error *err) {
    if (options->quant)
        CRIA_TRY(cria_hub_keep_quantised(path, options->quant, options->n_threads, options->progress, err));
    return cria_load_with_shipped_projector(path, projector, *options, out, err);
}

/* ---- Embeddings ---- */

void cria_python_normalise(float *vector, size_t len) {
    cria_normalise(vector, len, 2);
}
