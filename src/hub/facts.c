/* Examining a catalog's models. That means reading a whole tokenizer, so each result is kept as JSON in cria's cache.
 */
#include "hub/catalog.h"

#include "base/span.h"
#include "base/utf8.h"
#include "format/mix.h"
#include "hub/cache.h"
#include "hub/listed.h"
#include "load/source.h"
#include "model/drafter.h"
#include "model/model.h"
#include "text/chat/templates.h"
#include "text/tokenizer/tokenizer.h"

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

static cria_status note_graph(const cria_checkpoint *checkpoint, json_t *facts, cria_error *err) {
    if (cria_is_only_a_drafter(checkpoint)) return cria_fail(err, CRIA_ERR_INVALID, "it is a drafter, for -md or -hfd");
    cria_model_info info = {0};
    cria_graph *graph;
    CRIA_TRY(cria_model_read_sizes(checkpoint, &info, err));
    CRIA_TRY(cria_model_build_graph(checkpoint, &graph, err));
    bool generates = graph->outputs[CRIA_OUTPUT_LOGITS].id != 0, ranks = graph->outputs[CRIA_OUTPUT_SCORES].id != 0;
    cria_graph_destroy(graph);
    CRIA_TRY(note(facts, "generates", json_boolean(generates), err));
    CRIA_TRY(note(facts, "ranks", json_boolean(ranks), err));
    return note(facts, "embeds", json_boolean(!ranks && (!generates || info.pooling != CRIA_POOLING_NONE)), err);
}

static cria_status note_templates(const cria_chat_template_info *info, json_t *facts, cria_error *err) {
    CRIA_TRY(note(facts, "template", json_of_text(info->source), err));
    return note(facts, "reasons", json_boolean(info->reasoning), err);
}

static cria_status note_text(const cria_metadata *metadata, json_t *facts, cria_error *err) {
    cria_tokenizer *tokenizer = NULL;
    cria_chat_templates *templates = NULL;
    CRIA_TRY(cria_tokenizer_create(metadata, &tokenizer, err));
    bool infills = cria_tokenizer_special(tokenizer, CRIA_SPECIAL_FIM_MIDDLE) != CRIA_NO_TOKEN;
    cria_status status = note(facts, "infills", json_boolean(infills), err);
    if (status == CRIA_OK) status = cria_chat_templates_create(metadata, tokenizer, cria_str_of(""), &templates, err);
    if (status == CRIA_OK) status = note_templates(cria_chat_templates_describe(templates), facts, err);
    cria_chat_templates_destroy(templates);
    cria_tokenizer_destroy(tokenizer);
    return status;
}

static cria_status learn(const char *path, json_t *facts, cria_error *err) {
    cria_source source = {0};
    cria_status status = cria_source_open(&source, path, (cria_source_options){0}, err);
    if (status == CRIA_OK) status = note_files(source.checkpoint, facts, err);
    if (status == CRIA_OK) status = note_graph(source.checkpoint, facts, err);
    if (status == CRIA_OK) status = note_text(&source.checkpoint->metadata, facts, err);
    cria_source_close(&source);
    return status;
}

/* ---- Remembering them ---- */

/* Another build of one release may run more. */
static cria_path stamp_of(const cria_listed_model *model) {
    struct stat program = {0};
    stat("/proc/self/exe", &program);
    cria_listed_model files = {.path = model->path};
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

static cria_status learn_and_remember(const char *path, const char *memo, const char *stamp, json_t *facts,
                                      cria_error *err) {
    CRIA_TRY(note(facts, "stamp", json_string(stamp), err));
    cria_error cause = {0};
    cria_status status = learn(path, facts, &cause);
    if (status == CRIA_ERR_NO_MEMORY) return cria_no_memory(err);
    if (status != CRIA_OK)
        CRIA_TRY(note(facts, "problem", json_of_text(cria_str_of(without_path(cause.message, path))), err));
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
    const json_t *problem = json_object_get(facts, "problem"), *template = json_object_get(facts, "template");
    bool generates = json_is_true(json_object_get(facts, "generates"));
    model->problem = problem ? keep_text(catalog, problem) : NULL;
    model->facts = (cria_model_facts){
        .architecture = keep_text(catalog, json_object_get(keys, "general.architecture")),
        .type = model->quant ? model->quant : keep_text(catalog, json_object_get(facts, "type")),
        .chat_template = keep_text(catalog, template),
        .n_parameters = (uint64_t)json_integer_value(json_object_get(facts, "parameters")),
        .generates = generates,
        .embeds = json_is_true(json_object_get(facts, "embeds")),
        .ranks = json_is_true(json_object_get(facts, "ranks")),
        .sees = model->projector != NULL,
        .calls_tools = generates && json_string_length(template) > 0, /* cria teaches a syntax where there is none. */
        .reasons = json_is_true(json_object_get(facts, "reasons")),
        .infills = generates && json_is_true(json_object_get(facts, "infills")),
        .keys = json_incref(keys),
    };
}

static cria_status examine(cria_catalog *catalog, cria_listed_model *model, cria_error *err) {
    cria_path stamp = stamp_of(model), memo = memo_of(model);
    json_t *facts = recall(memo.text, stamp.text);
    cria_status status = CRIA_OK;
    if (!facts) status = learn_and_remember(model->path, memo.text, stamp.text, facts = json_object(), err);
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
