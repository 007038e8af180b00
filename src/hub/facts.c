/* Examining a catalog's models. That means reading a whole tokenizer, so each result is kept as JSON in cria's cache.
 */
#include "hub/catalog.h"

#include "base/span.h"
#include "base/utf8.h"
#include "format/mix.h"
#include "hub/cache.h"
#include "hub/listed.h"
#include "hub/projector.h"
#include "load/loaded.h"

#include <inttypes.h>
#include <math.h>
#include <xxhash.h>

enum { LONGEST_VALUE_BYTES = 1024 };

/* ---- Learning them ---- */

static json_t *json_of_text(cria_str bytes) {
    cria_buffer text = {0};
    cria_utf8_repair(bytes, false, &text);
    json_t *value = text.failed ? NULL : json_stringn(cria_buffer_view(&text).data, text.len);
    cria_buffer_deinit(&text);
    return value;
}

static json_t *json_of_value(const cria_meta_entry *entry) {
    int64_t integer;
    double real;
    if (entry->is_array) return json_null();
    if (entry->type == CRIA_META_STRING) return json_of_text(*(const cria_str *)entry->data);
    if (entry->type == CRIA_META_BOOL) return json_boolean(*(const uint8_t *)entry->data);
    if (cria_meta_entry_integer(entry, 0, &integer)) return json_integer(integer);
    return cria_meta_entry_real(entry, 0, &real) && isfinite(real) ? json_real(real) : json_null();
}

static cria_status note(json_t *object, const char *key, json_t *value, cria_error *err) {
    return json_object_set_new(object, key, value) == 0 ? CRIA_OK : cria_no_memory(err);
}

static cria_status note_files(const cria_checkpoint *checkpoint, json_t *facts, cria_error *err) {
    CRIA_TRY(note(facts, "type", json_string(cria_checkpoint_mix(checkpoint)), err));
    CRIA_TRY(note(facts, "parameters", json_integer((json_int_t)cria_checkpoint_measure(checkpoint).n_values), err));
    CRIA_TRY(note(facts, "keys", json_object(), err));
    for (size_t i = 0; i < checkpoint->metadata.entries.len; i++) {
        const cria_meta_entry *entry = &checkpoint->metadata.entries.data[i];
        bool is_long = entry->type == CRIA_META_STRING && !entry->is_array &&
                       ((const cria_str *)entry->data)->len > LONGEST_VALUE_BYTES;
        if (!is_long && cria_utf8_valid_len(cria_str_of(entry->key)) == strlen(entry->key))
            CRIA_TRY(note(json_object_get(facts, "keys"), entry->key, json_of_value(entry), err));
    }
    return CRIA_OK;
}

static cria_status note_model(const cria_model *model, json_t *facts, cria_error *err) {
    const cria_model_info *info = cria_model_describe(model);
    const cria_chat_template_info *template = cria_model_describe_template(model);
    bool ranks = info->pooling == CRIA_POOLING_RANK;
    const struct {
        const char *name;
        bool holds;
    } abilities[] = {
        {"generates", info->generates},
        {"ranks", ranks},
        {"embeds", !ranks && (!info->generates || info->pooling != CRIA_POOLING_NONE)},
        {"sees", info->image_marker != NULL},
        {"calls_tools", info->generates && template->source.len > 0}, /* cria teaches a syntax where there is none. */
        {"reasons", template->reasoning},
        {"infills", info->generates && cria_token_special(model, CRIA_SPECIAL_FIM_MIDDLE) != CRIA_NO_TOKEN},
    };
    for (size_t i = 0; i < CRIA_COUNT(abilities); i++)
        CRIA_TRY(note(facts, abilities[i].name, json_boolean(abilities[i].holds), err));
    CRIA_TRY(note(facts, "template", json_of_text(template->source), err));
    return note_files(model->source.checkpoint, facts, err);
}

/* A file that cria cannot run still has a type. */
static void note_what_is_readable(const char *path, json_t *facts) {
    cria_checkpoint file = {0};
    if (cria_checkpoint_open_gguf(&file, path, NULL) == CRIA_OK) note_files(&file, facts, NULL);
    cria_checkpoint_close(&file);
}

static cria_status learn(const cria_listed_model *listed, json_t *facts, cria_error *err) {
    cria_model_options options;
    cria_model_options_init(&options, sizeof options);
    options.measure_only = true;
    cria_model *model;
    cria_status status = cria_load_with_shipped_projector(listed->path, listed->projector, options, &model, err);
    if (status == CRIA_OK)
        status = note_model(model, facts, err);
    else
        note_what_is_readable(listed->path, facts);
    cria_model_destroy(model);
    return status;
}

/* ---- Remembering them ---- */

/* Another build of one release may run more. */
static cria_path stamp_of(const cria_listed_model *model) {
    struct stat program = {0};
    stat("/proc/self/exe", &program);
    cria_listed_model files = {.path = model->path, .projector = model->projector};
    cria_listed_take_digest(&files);
    return cria_path_printf("%s %jd %s", CRIA_VERSION, (intmax_t)program.st_mtime, files.digest);
}

static cria_path memo_of(const cria_listed_model *model) {
    cria_path cache;
    if (cria_find_own_cache(&cache, NULL) != CRIA_OK) return (cria_path){""};
    return cria_path_printf("%s/facts/%016" PRIx64 ".json", cache.text, XXH3_64bits(model->path, strlen(model->path)));
}

static json_t *recall(const char *memo, const char *stamp) {
    json_t *facts = NULL;
    cria_json_read_file(memo, &facts, NULL);
    if (cria_str_is(cria_json_str(json_object_get(facts, "stamp")), stamp)) return facts;
    json_decref(facts);
    return NULL;
}

static const char *without_path(const char *message, const char *path) {
    size_t len = strlen(path);
    return strncmp(message, path, len) == 0 ? message + len + strspn(message + len, ":/ ") : message;
}

static cria_status learn_and_remember(const cria_listed_model *model, const char *memo, const char *stamp,
                                      json_t *facts, cria_error *err) {
    CRIA_TRY(note(facts, "stamp", json_string(stamp), err));
    cria_error cause = {0};
    cria_status status = learn(model, facts, &cause);
    if (status == CRIA_ERR_NO_MEMORY) return cria_no_memory(err);
    if (status != CRIA_OK)
        CRIA_TRY(note(facts, "problem", json_of_text(cria_str_of(without_path(cause.message, model->path))), err));
    if (*memo && status != CRIA_ERR_IO) cria_json_save(memo, facts, NULL); /* Permissions may change unseen. */
    return CRIA_OK;
}

/* ---- Handing them out ---- */

static const char *keep_text(cria_catalog *catalog, const json_t *value) {
    const char *text = cria_arena_strdup(&catalog->arena, cria_json_str(value));
    catalog->failed |= !text;
    return text ? text : "";
}

static void adopt(cria_catalog *catalog, cria_listed_model *model, const json_t *facts) {
    json_t *keys = json_object_get(facts, "keys");
    const json_t *problem = json_object_get(facts, "problem");
    model->problem = problem ? keep_text(catalog, problem) : NULL;
    model->facts = (cria_model_facts){
        .architecture = keep_text(catalog, json_object_get(keys, "general.architecture")),
        .type = model->quant ? model->quant : keep_text(catalog, json_object_get(facts, "type")),
        .chat_template = keep_text(catalog, json_object_get(facts, "template")),
        .n_parameters = (uint64_t)json_integer_value(json_object_get(facts, "parameters")),
        .generates = json_is_true(json_object_get(facts, "generates")),
        .embeds = json_is_true(json_object_get(facts, "embeds")),
        .ranks = json_is_true(json_object_get(facts, "ranks")),
        .sees = json_is_true(json_object_get(facts, "sees")),
        .calls_tools = json_is_true(json_object_get(facts, "calls_tools")),
        .reasons = json_is_true(json_object_get(facts, "reasons")),
        .infills = json_is_true(json_object_get(facts, "infills")),
        .keys = json_incref(keys),
    };
}

static cria_status examine(cria_catalog *catalog, cria_listed_model *model, cria_error *err) {
    cria_path stamp = stamp_of(model), memo = memo_of(model);
    json_t *facts = recall(memo.text, stamp.text);
    cria_status status = CRIA_OK;
    if (!facts) status = learn_and_remember(model, memo.text, stamp.text, facts = json_object(), err);
    if (status == CRIA_OK) adopt(catalog, model, facts);
    json_decref(facts);
    return catalog->failed ? cria_no_memory(err) : status;
}

cria_status cria_catalog_examine(cria_catalog *catalog, cria_error *err) {
    for (size_t i = 0; i < catalog->models.len; i++) {
        cria_listed_model *model = &catalog->models.data[i];
        if (!model->problem && !model->facts.keys) CRIA_TRY(examine(catalog, model, err));
    }
    return CRIA_OK;
}

cria_status cria_catalog_add_loaded(cria_catalog *catalog, const cria_model *model, const cria_listed_model *known,
                                    const cria_listed_model **out, cria_error *err) {
    const cria_model_info *info = cria_model_describe(model);
    cria_listed_model listed = {cria_catalog_keep(catalog, "%s", info->name), .path = "",
                                .size_bytes = info->size_bytes, .modified = time(NULL)};
    cria_listed_set_digest(&listed,
                           cria_str_of(cria_path_printf("%" PRIx64 " %s", model->fingerprint, info->quant).text));
    if (known) listed = *known;
    json_incref(listed.modelfile);
    CRIA_TRY(cria_catalog_append(catalog, listed, err));
    cria_listed_model *added = &catalog->models.data[catalog->models.len - 1];
    json_t *facts = json_object();
    cria_status status = note_model(model, facts, err);
    if (status == CRIA_OK) status = note(facts, "type", json_string(info->quant), err); /* It may not be the files'. */
    if (status == CRIA_OK) adopt(catalog, added, facts);
    json_decref(facts);
    *out = added;
    return catalog->failed ? cria_no_memory(err) : status;
}
