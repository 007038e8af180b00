/* metadata.h: the typed keys and values of a GGUF file, in order. A Hugging Face folder is translated into the same.
 * Threads: any number of readers, or one writer. */
#pragma once

#include "base/arena.h"
#include "base/array.h"
#include "base/map.h"

/* The values are GGUF's. */
typedef enum {
    CRIA_META_U8,
    CRIA_META_I8,
    CRIA_META_U16,
    CRIA_META_I16,
    CRIA_META_U32,
    CRIA_META_I32,
    CRIA_META_F32,
    CRIA_META_BOOL,
    CRIA_META_STRING,
    CRIA_META_ARRAY, /* Only in files: an entry has its elements' type and is_array. */
    CRIA_META_U64,
    CRIA_META_I64,
    CRIA_META_F64,
} cria_meta_type;

typedef struct {
    const char *key;
    cria_meta_type type;
    bool is_array;
    size_t len;       /* 1 for a scalar. */
    const void *data; /* Aligned elements: cria_str for strings, uint8_t for booleans. */
} cria_meta_entry;

/* Zeroed means empty. */
typedef struct {
    CRIA_ARRAY(cria_meta_entry) entries;
    cria_map index;
    cria_arena arena;
    bool failed; /* A setter ran out of memory. Later ones do nothing, so a writer checks once. */
    /* Optional, once it is complete: a flag for each entry, which finding it sets. One reader at a time, then. */
    bool *was_found;
} cria_metadata;

/* The bytes of one element in memory; 0 for CRIA_META_ARRAY and for a number that is no type. */
size_t cria_meta_type_size(uint32_t type);
const char *cria_meta_type_name(cria_meta_type type);

void cria_metadata_deinit(cria_metadata *metadata);

/* NULL if absent. Valid until the next change. */
const cria_meta_entry *cria_metadata_find(const cria_metadata *metadata, const char *key);

/* An absent key leaves *out as it is, so set the default first. A value of another kind or out of range is
 * CRIA_ERR_CORRUPT, naming the key. Any integer type serves for u32, and any finite number for f32. */
cria_status cria_metadata_u32(const cria_metadata *metadata, const char *key, uint32_t *out, cria_error *err);
cria_status cria_metadata_f32(const cria_metadata *metadata, const char *key, float *out, cria_error *err);
cria_status cria_metadata_bool(const cria_metadata *metadata, const char *key, bool *out, cria_error *err);
/* The text is followed by a NUL. */
cria_status cria_metadata_string(const cria_metadata *metadata, const char *key, cria_str *out, cria_error *err);
/* An array of exactly that type. *out is NULL if the key is absent. */
cria_status cria_metadata_array(const cria_metadata *metadata, const char *key, cria_meta_type type,
                                const cria_meta_entry **out, cria_error *err);
/* Element `index` of an entry of integers or booleans. False for other types, or past int64_t. */
bool cria_meta_entry_integer(const cria_meta_entry *entry, size_t index, int64_t *out);
/* The same for any kind of number. */
bool cria_meta_entry_real(const cria_meta_entry *entry, size_t index, double *out);

/* These copy the key and the value, and replace an entry with the same key. */
void cria_metadata_set(cria_metadata *metadata, cria_meta_entry entry);
void cria_metadata_set_u32(cria_metadata *metadata, const char *key, uint32_t value);
void cria_metadata_set_f32(cria_metadata *metadata, const char *key, float value);
void cria_metadata_set_bool(cria_metadata *metadata, const char *key, bool value);
void cria_metadata_set_string(cria_metadata *metadata, const char *key, cria_str value);
void cria_metadata_set_array(cria_metadata *metadata, const char *key, cria_meta_type type, const void *data,
                             size_t len);
