#include "format/metadata.h"

#include "base/span.h"

#include <float.h>
#include <math.h>
#include <stdio.h>

static const struct {
    const char *name;
    size_t size;
} types[] = {
    [CRIA_META_U8] = {"u8", 1},       [CRIA_META_I8] = {"i8", 1},     [CRIA_META_U16] = {"u16", 2},
    [CRIA_META_I16] = {"i16", 2},     [CRIA_META_U32] = {"u32", 4},   [CRIA_META_I32] = {"i32", 4},
    [CRIA_META_F32] = {"f32", 4},     [CRIA_META_BOOL] = {"bool", 1}, [CRIA_META_STRING] = {"string", sizeof(cria_str)},
    [CRIA_META_ARRAY] = {"array", 0}, [CRIA_META_U64] = {"u64", 8},   [CRIA_META_I64] = {"i64", 8},
    [CRIA_META_F64] = {"f64", 8},
};

size_t cria_meta_type_size(uint32_t type) {
    return type < CRIA_COUNT(types) ? types[type].size : 0;
}

const char *cria_meta_type_name(cria_meta_type type) {
    return types[type].name;
}

void cria_metadata_deinit(cria_metadata *metadata) {
    cria_free(metadata->entries.data);
    cria_map_deinit(&metadata->index);
    cria_arena_deinit(&metadata->arena);
    *metadata = (cria_metadata){0};
}

const cria_meta_entry *cria_metadata_find(const cria_metadata *metadata, const char *key) {
    uint32_t index = cria_map_get(&metadata->index, cria_str_of(key));
    if (index == CRIA_MAP_ABSENT) return NULL;
    if (metadata->was_found) metadata->was_found[index] = true;
    return &metadata->entries.data[index];
}

bool cria_meta_entry_integer(const cria_meta_entry *entry, size_t index, int64_t *out) {
    if (index >= entry->len) return false;
    switch (entry->type) {
    case CRIA_META_BOOL: *out = ((const uint8_t *)entry->data)[index] != 0; return true;
    case CRIA_META_U8: *out = ((const uint8_t *)entry->data)[index]; return true;
    case CRIA_META_I8: *out = (int64_t)((const int8_t *)entry->data)[index]; return true;
    case CRIA_META_U16: *out = ((const uint16_t *)entry->data)[index]; return true;
    case CRIA_META_I16: *out = ((const int16_t *)entry->data)[index]; return true;
    case CRIA_META_U32: *out = ((const uint32_t *)entry->data)[index]; return true;
    case CRIA_META_I32: *out = ((const int32_t *)entry->data)[index]; return true;
    case CRIA_META_I64: *out = ((const int64_t *)entry->data)[index]; return true;
    case CRIA_META_U64: *out = ((const int64_t *)entry->data)[index]; return *out >= 0;
    default: return false;
    }
}

bool cria_meta_entry_real(const cria_meta_entry *entry, size_t index, double *out) {
    if (index >= entry->len) return false;
    int64_t integer;
    if (entry->type == CRIA_META_F32)
        *out = ((const float *)entry->data)[index];
    else if (entry->type == CRIA_META_F64)
        *out = ((const double *)entry->data)[index];
    else if (cria_meta_entry_integer(entry, index, &integer))
        *out = (double)integer;
    else
        return false;
    return true;
}

static cria_status wrong_value(const cria_meta_entry *entry, const char *wanted, cria_error *err) {
    double number;
    if (!entry->is_array && entry->type != CRIA_META_BOOL && cria_meta_entry_real(entry, 0, &number))
        return cria_fail(err, CRIA_ERR_CORRUPT, "%.200s must be %s, but is %.15g (%s)", entry->key, wanted, number,
                         types[entry->type].name);
    return cria_fail(err, CRIA_ERR_CORRUPT, "%.200s must be %s, but is %s %s", entry->key, wanted,
                     entry->is_array ? "an array of" : "a", types[entry->type].name);
}

static bool is_single_number(const cria_meta_entry *entry) {
    return !entry->is_array && entry->type != CRIA_META_BOOL;
}

cria_status cria_metadata_u32(const cria_metadata *metadata, const char *key, uint32_t *out, cria_error *err) {
    const cria_meta_entry *entry = cria_metadata_find(metadata, key);
    if (!entry) return CRIA_OK;
    int64_t value;
    if (!is_single_number(entry) || !cria_meta_entry_integer(entry, 0, &value) || value < 0 || value > UINT32_MAX)
        return wrong_value(entry, "an integer from 0 to 4294967295", err);
    *out = (uint32_t)value;
    return CRIA_OK;
}

cria_status cria_metadata_f32(const cria_metadata *metadata, const char *key, float *out, cria_error *err) {
    const cria_meta_entry *entry = cria_metadata_find(metadata, key);
    if (!entry) return CRIA_OK;
    double value;
    if (!is_single_number(entry) || !cria_meta_entry_real(entry, 0, &value) || !(fabs(value) <= FLT_MAX))
        return wrong_value(entry, "a finite number", err);
    *out = (float)value;
    return CRIA_OK;
}

cria_status cria_metadata_bool(const cria_metadata *metadata, const char *key, bool *out, cria_error *err) {
    const cria_meta_entry *entry = cria_metadata_find(metadata, key);
    if (!entry) return CRIA_OK;
    if (entry->is_array || entry->type != CRIA_META_BOOL) return wrong_value(entry, "true or false", err);
    *out = *(const uint8_t *)entry->data != 0;
    return CRIA_OK;
}

cria_status cria_metadata_string(const cria_metadata *metadata, const char *key, cria_str *out, cria_error *err) {
    const cria_meta_entry *entry = cria_metadata_find(metadata, key);
    if (!entry) return CRIA_OK;
    if (entry->is_array || entry->type != CRIA_META_STRING) return wrong_value(entry, "a string", err);
    *out = *(const cria_str *)entry->data;
    return CRIA_OK;
}

cria_status cria_metadata_array(const cria_metadata *metadata, const char *key, cria_meta_type type,
                                const cria_meta_entry **out, cria_error *err) {
    *out = NULL;
    const cria_meta_entry *entry = cria_metadata_find(metadata, key);
    if (entry && (!entry->is_array || entry->type != type)) {
        char wanted[32];
        snprintf(wanted, sizeof wanted, "an array of %s", types[type].name);
        return wrong_value(entry, wanted, err);
    }
    *out = entry;
    return CRIA_OK;
}

/* Points the strings at copies in one allocation, since a vocabulary has hundreds of thousands of short ones. */
static bool own_strings(cria_arena *arena, cria_str *strings, size_t n_strings) {
    size_t size_bytes = 0;
    for (size_t i = 0; i < n_strings; i++) size_bytes += strings[i].len + 1;
    char *text = cria_arena_alloc(arena, size_bytes, 1);
    if (!text) return false;
    for (size_t i = 0; i < n_strings; i++) {
        if (strings[i].len) memcpy(text, strings[i].data, strings[i].len);
        strings[i].data = text;
        text += strings[i].len + 1;
    }
    return true;
}

static bool store(cria_metadata *metadata, cria_meta_entry entry) {
    void *data = cria_arena_copy(&metadata->arena, entry.data, entry.len, types[entry.type].size);
    if (!data || (entry.type == CRIA_META_STRING && !own_strings(&metadata->arena, data, entry.len))) return false;
    entry.data = data;
    entry.key = cria_arena_strdup(&metadata->arena, cria_str_of(entry.key));
    if (!entry.key) return false;
    uint32_t index = cria_map_get(&metadata->index, cria_str_of(entry.key));
    if (index == CRIA_MAP_ABSENT) {
        index = (uint32_t)metadata->entries.len;
        if (!cria_array_reserve(&metadata->entries, 1)) return false;
        if (!cria_map_put(&metadata->index, cria_str_of(entry.key), index)) return false;
        metadata->entries.len++;
    }
    metadata->entries.data[index] = entry;
    return true;
}

void cria_metadata_set(cria_metadata *metadata, cria_meta_entry entry) {
    metadata->failed = metadata->failed || !store(metadata, entry);
}

static void set_scalar(cria_metadata *metadata, const char *key, cria_meta_type type, const void *value) {
    cria_metadata_set(metadata, (cria_meta_entry){.key = key, .type = type, .len = 1, .data = value});
}

void cria_metadata_set_u32(cria_metadata *metadata, const char *key, uint32_t value) {
    set_scalar(metadata, key, CRIA_META_U32, &value);
}

void cria_metadata_set_f32(cria_metadata *metadata, const char *key, float value) {
    set_scalar(metadata, key, CRIA_META_F32, &value);
}

void cria_metadata_set_bool(cria_metadata *metadata, const char *key, bool value) {
    set_scalar(metadata, key, CRIA_META_BOOL, &(uint8_t){value});
}

void cria_metadata_set_string(cria_metadata *metadata, const char *key, cria_str value) {
    set_scalar(metadata, key, CRIA_META_STRING, &value);
}

void cria_metadata_set_array(cria_metadata *metadata, const char *key, cria_meta_type type, const void *data,
                             size_t len) {
    cria_metadata_set(metadata, (cria_meta_entry){key, type, .is_array = true, len, data});
}
