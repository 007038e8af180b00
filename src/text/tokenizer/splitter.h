/* splitter.h: the pre-tokenizer, which cuts text into words that no token spans, and respells them as the vocabulary
 * does. Zeroed means that text stays whole; deinit also follows a failed init. */
#pragma once

#include "text/tokenizer/pattern.h"
#include "text/tokenizer/pipeline.h"

/* The pattern that is built into the ByteLevel step. */
#define CRIA_GPT2_PATTERN "'s|'t|'re|'ve|'m|'ll|'d| ?\\p{L}+| ?\\p{N}+| ?[^\\s\\p{L}\\p{N}]+|\\s+(?!\\S)|\\s+"

/* One declared step becomes at most three. */
enum { CRIA_MAX_SPLITTER_STEPS = 3 * CRIA_MAX_STEPS };

typedef struct {
    CRIA_ARRAY(struct cria_splitter_step) steps;
} cria_splitter;

cria_status cria_splitter_init(cria_splitter *splitter, const json_t *steps, cria_error *err);
void cria_splitter_deinit(cria_splitter *splitter);

/* Where the words go, and working memory, which is zeroed before its first use. */
typedef struct {
    cria_status (*take)(void *user, cria_str word, cria_error *err); /* A word is valid UTF-8 and never empty. */
    void *user;
    cria_buffer texts[CRIA_MAX_SPLITTER_STEPS];
    cria_search search;
} cria_word_sink;

void cria_word_sink_deinit(cria_word_sink *sink);

/* `text` is valid UTF-8. */
cria_status cria_split(const cria_splitter *splitter, cria_str text, cria_edges edges, cria_word_sink *sink,
                       cria_error *err);
