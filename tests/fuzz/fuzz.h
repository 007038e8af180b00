/* fuzz.h: what the fuzzers share. Each runs in a folder of its own, which tests/python/support/fuzz_seeds.py fills. */
#pragma once

#include "base/array.h"
#include "base/file.h"
#include "base/json.h"
#include "base/span.h"

/* An input is cut into parts at each separator. Each part is a copy of its exact size, so that the sanitizer sees a
 * read past its end. Missing parts are empty. */
#define FUZZ_SEPARATOR "\n--8<--\n"
enum { FUZZ_MAX_PARTS = 8 };

/* Each fuzzer defines this. */
void fuzz_one(const cria_str parts[FUZZ_MAX_PARTS]);

/* Gives the next part, and takes it and its separator off `rest`. */
cria_str fuzz_next_part(cria_str *rest);

/* ---- Checks ---- */

_Noreturn void fuzz_fail(const char *format, ...) CRIA_PRINTF(1);
#define REQUIRE(condition)                                                                                             \
    ((condition) ? (void)0 : fuzz_fail("%s:%d: %s does not hold", __FILE__, __LINE__, #condition))

/* Whether a call succeeded. If not, it must have blamed the input, in one line, which FUZZ_SHOW_ERRORS=1 prints. */
bool fuzz_succeeded(cria_status status, const cria_error *err);
bool fuzz_is_utf8(cria_str text);
/* By its syntax alone: 1e999 is JSON. */
bool fuzz_is_json(cria_str text);

/* A part may be a set of letters, each of which turns something on. */
static inline bool fuzz_has(cria_str letters, char letter) {
    return cria_str_find(letters, (cria_str){&letter, 1}) != SIZE_MAX;
}

/* ---- files.c ---- */

/* Removes the file if `content` is empty. */
void fuzz_write_file(const char *path, cria_str content);
/* These two write a part as it is, unless it is JSON that describes such a file. Then they work out the lengths and
 * offsets, which a mutation would seldom keep right, and make up the weights: zeros for the letter z, NaN for n.
 *     GGUF          {"keys": {KEY: VALUE}, "tensors": {NAME: [TYPE, EXTENT...]}}
 *     safetensors   the file's header, in which "data_offsets" is optional */
void fuzz_write_gguf(const char *path, cria_str part, cria_str letters);
void fuzz_write_safetensors(const char *path, cria_str part, cria_str letters);

/* ---- use.c: using what was parsed, since a value that slips through does its harm later ---- */

/* Loads one of the fixed models in the working folder. */
cria_model *fuzz_fixed_model(const char *path, bool vocab_only);
void fuzz_use_tokenizer(const cria_model *model, cria_str text);
/* Loads a model and runs it for a few steps. The letters: q quantises it, m drafts with its own heads, and l or g make
 * it the drafter of the fixed Llama or Gemma. */
void fuzz_use_model(const char *path, cria_str letters);
/* Applies an adapter twice to the fixed Llama, with f to its GGUF file or with e to a model with experts, and runs
 * that. */
void fuzz_use_adapter(const char *path, cria_str letters);
/* Loads a model and shows it a fixed picture. The letters: q quantises it, b bounds an image's tokens, and t takes a
 * thin picture. `projector_path` is optional. */
void fuzz_use_tower(const char *path, const char *projector_path, cria_str letters);
/* Follows the text `wish` under the grammar's masks, with some other token wherever it is not allowed. Appends the
 * tokens taken. True if the grammar may end after them. */
bool fuzz_follow_grammar(const cria_model *model, const cria_grammar *grammar, cria_str wish, cria_token_array *out);
