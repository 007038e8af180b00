/* tables.h: reading tokenizer.json, nearly all of which is two long lists. They bypass Jansson, which is slow on a
 * million small values and refuses a token that has a NUL.
 * Ownership: zeroed means empty; deinit also follows a failed read. */
#pragma once

#include "base/arena.h"
#include "base/array.h"
#include "base/buffer.h"
#include "base/json.h"

typedef struct {
    cria_str spelling;
    double id, score; /* The id has not been checked. */
} cria_listed_token;

typedef struct {
    cria_str left, right;
} cria_listed_merge;

typedef struct {
    json_t *rest; /* The whole file, with model.vocab and model.merges emptied. */
    CRIA_ARRAY(cria_listed_token) tokens;
    CRIA_ARRAY(cria_listed_merge) merges;
    cria_buffer file;
    cria_arena unescaped;
} cria_tables;

cria_status cria_tables_read(cria_tables *tables, const char *path, cria_error *err);
void cria_tables_deinit(cria_tables *tables);
