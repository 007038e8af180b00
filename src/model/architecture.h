/* architecture.h: what a file of architectures/ provides, and finding one by name. See
 * docs/contributing/adding-a-model.md. */
#pragma once

#include "base/span.h"

typedef struct cria_builder cria_builder;
typedef struct cria_importer cria_importer;
typedef struct cria_mtp cria_mtp;

/* Past these a file is refused, so its numbers can size arrays and be multiplied. */
enum {
    CRIA_MAX_LAYERS = 512,
    CRIA_MAX_HEAD_WIDTH = 1024,
    CRIA_MAX_COUNT = 1 << 28,
};

/* The value of a key that config.json or a GGUF file may leave out. Booleans are 0 and 1. */
typedef struct {
    const char *key;
    double value;
} cria_default;

/* A file architectures/NAME.c defines the array cria_NAME: a row for each model type, then a zeroed one. */
typedef struct {
    const char *name;                  /* GGUF's general.architecture. The first row with a name serves GGUF files. */
    const char *model_type;            /* config.json's. */
    const cria_default *defaults;      /* Ends with a zeroed entry. */
    void (*import)(cria_importer *im); /* Translates a folder's settings and weights into GGUF's terms. */
    void (*build)(cria_builder *b);    /* The equations. */
    const cria_mtp *mtp;               /* Optional: its head for multi-token prediction (mtp.h). */
} cria_architecture;

typedef enum { CRIA_BY_GGUF_NAME, CRIA_BY_MODEL_TYPE } cria_architecture_key;

cria_status cria_architecture_find(cria_architecture_key key, cria_str value, const cria_architecture **out,
                                   cria_error *err);
/* NULL if there is none. */
static inline const double *cria_architecture_default(const cria_architecture *architecture, const char *key) {
    for (const cria_default *entry = architecture->defaults; entry->key; entry++)
        if (strcmp(entry->key, key) == 0) return &entry->value;
    return NULL;
}
