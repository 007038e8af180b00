#include "load/overrides.h"

#include "base/log.h"
#include "base/name.h"
#include "base/span.h"
#include "model/architecture.h"

#include <errno.h>
#include <locale.h>
#include <math.h>
#include <stdlib.h>

/* ---- Parsing ---- */

static cria_status set_integer(cria_metadata *out, const char *key, const char *text, cria_error *err) {
    char *end;
    errno = 0;
    int64_t value = strtoll(text, &end, 10);
    if (end == text || *end || errno) return cria_fail(err, CRIA_ERR_INVALID, "its value is not a whole number");
    cria_metadata_set(out, (cria_meta_entry){key, CRIA_META_I64, .len = 1, .data = &value});
    return CRIA_OK;
}

static cria_status set_real(cria_metadata *out, const char *key, const char *text, cria_error *err) {
    locale_t plain = newlocale(LC_ALL_MASK, "C", NULL); /* The program's may have a decimal comma. */
    if (!plain) return cria_no_memory(err);
    char *end;
    float value = strtof_l(text, &end, plain);
    freelocale(plain);
    if (end == text || *end || !isfinite(value))
        return cria_fail(err, CRIA_ERR_INVALID, "its value is not a number such as 0.5");
    cria_metadata_set_f32(out, key, value);
    return CRIA_OK;
}

static cria_status set_flag(cria_metadata *out, const char *key, const char *text, cria_error *err) {
    if (!cria_str_is_among(cria_str_of(text), "true false"))
        return cria_fail(err, CRIA_ERR_INVALID, "its value is neither true nor false");
    cria_metadata_set_bool(out, key, strcmp(text, "true") == 0);
    return CRIA_OK;
}

static cria_status parse_one(cria_str text, cria_str architecture, cria_metadata *out, cria_error *err) {
    cria_str prefix = cria_str_of("");
    if (architecture.len && cria_str_starts_with(text, cria_str_of("*."))) {
        prefix = architecture;
        text = cria_str_slice(text, 1, text.len);
    }
    const char *copy = cria_arena_strdup(&out->arena, text);
    char *key = copy ? cria_arena_printf(&out->arena, "%.*s%s", CRIA_STR_ARG(prefix), copy) : NULL;
    if (!key) return cria_no_memory(err);
    char *type = strchr(key, '='), *value = type ? strchr(type, ':') : NULL;
    if (type == key || !value || strlen(copy) != text.len)
        return cria_fail(err, CRIA_ERR_INVALID, "write KEY=TYPE:VALUE, as in tokenizer.ggml.add_bos_token=bool:false");
    *type++ = *value++ = '\0';
    if (strcmp(type, "int") == 0) return set_integer(out, key, value, err);
    if (strcmp(type, "float") == 0) return set_real(out, key, value, err);
    if (strcmp(type, "bool") == 0) return set_flag(out, key, value, err);
    if (strcmp(type, "str") != 0) return cria_fail(err, CRIA_ERR_INVALID, "its type is not int, float, bool or str");
    cria_metadata_set_string(out, key, cria_str_of(value));
    return CRIA_OK;
}

cria_status cria_overrides_parse(cria_str_span texts, cria_str architecture, cria_metadata *out, cria_error *err) {
    for (size_t i = 0; i < texts.len; i++) {
        cria_status status = parse_one(texts.data[i], architecture, out, err);
        if (status == CRIA_OK) continue;
        cria_error_prefix(err, "the override \"%.*s\"", CRIA_STR_ARG(texts.data[i]));
        return status;
    }
    return out->failed ? cria_no_memory(err) : CRIA_OK;
}

/* ---- Applying ---- */

static void set_all(cria_metadata *to, const cria_metadata *from) {
    for (size_t i = 0; i < from->entries.len; i++) cria_metadata_set(to, from->entries.data[i]);
}

cria_status cria_overrides_apply(const cria_metadata *overrides, const cria_checkpoint *source, cria_checkpoint *out,
                                 cria_error *err) {
    set_all(&out->metadata, &source->metadata);
    set_all(&out->metadata, overrides);
    out->metadata.was_found = cria_arena_alloc(&out->arena, out->metadata.entries.len, sizeof(bool));
    if (out->metadata.failed || !out->metadata.was_found) return cria_no_memory(err);
    for (size_t i = 0; i < source->tensors.len; i++) CRIA_TRY(cria_checkpoint_add(out, *source->tensors.data[i], err));
    return CRIA_OK;
}

static bool was_read(const cria_checkpoint *applied, const char *key) {
    return applied->metadata.was_found[cria_map_get(&applied->metadata.index, cria_str_of(key))];
}

void cria_overrides_report(const cria_metadata *overrides, cria_checkpoint *applied) {
    for (size_t i = 0; i < overrides->entries.len; i++)
        if (!was_read(applied, overrides->entries.data[i].key))
            cria_log(CRIA_LOG_WARNING, "overriding %.200s has no effect: nothing reads that key for this model",
                     overrides->entries.data[i].key);
    applied->metadata.was_found = NULL;
}

/* ---- The context ---- */

/* A setting of the checkpoint's architecture, from any metadata. */
static const cria_meta_entry *find(const cria_metadata *metadata, const cria_checkpoint *checkpoint, const char *key) {
    cria_str architecture = CRIA_STR("");
    cria_metadata_string(&checkpoint->metadata, "general.architecture", &architecture, NULL);
    return cria_metadata_find(metadata, cria_name_of("%.*s.%s", CRIA_STR_ARG(architecture), key).text);
}

uint32_t cria_overrides_stretched_context(const cria_metadata *overrides, const cria_checkpoint *applied) {
    const cria_meta_entry *factor = find(overrides, applied, "rope.scaling.factor");
    if (!factor || !was_read(applied, factor->key) || find(overrides, applied, "context_length")) return 0;
    const cria_meta_entry *original = find(&applied->metadata, applied, "rope.scaling.original_context_length");
    if (!original) original = find(&applied->metadata, applied, "context_length");
    double times, len;
    if (!original || !cria_meta_entry_real(factor, 0, &times) || !cria_meta_entry_real(original, 0, &len)) return 0;
    return (uint32_t)fmin(fmax(round(times * len), 0), CRIA_MAX_COUNT);
}
