/* tokenize_speed PATH TEXT_FILE: prints, as JSON, the milliseconds that loading the tokenizer of a GGUF file or a
 * folder takes, and the best of three encodings of the text on one thread. tokenize_versus.py drives it. */
#include "base/system.h"
#include "format/checkpoint.h"
#include "text/tokenizer/tokenizer.h"

#include <math.h>
#include <stdio.h>

typedef struct {
    cria_checkpoint file;
    cria_tokenizer *tokenizer;
    cria_buffer text;
    cria_token_array tokens;
} state;

static cria_status measure(state *s, const char *path, const char *text_path, cria_error *err) {
    CRIA_TRY(cria_file_read(text_path, SIZE_MAX / 2, &s->text, err));
    double start_ms = cria_now_ms();
    CRIA_TRY(cria_path_is_folder(path) ? cria_tokenizer_import(path, 0, &s->file.metadata, err)
                                       : cria_checkpoint_open_gguf(&s->file, path, err));
    double read_ms = cria_now_ms() - start_ms;
    CRIA_TRY(cria_tokenizer_create(&s->file.metadata, &s->tokenizer, err));
    double load_ms = cria_now_ms() - start_ms, encode_ms = INFINITY;
    for (int round = 0; round < 3; round++) {
        cria_encode_input input = {.text = cria_buffer_view(&s->text), .flags = CRIA_PARSE_SPECIAL};
        s->tokens.len = 0;
        start_ms = cria_now_ms();
        CRIA_TRY(cria_tokenizer_encode(s->tokenizer, input, &s->tokens, err));
        encode_ms = fmin(encode_ms, cria_now_ms() - start_ms);
    }
    printf("{\"read_ms\": %.2f, \"load_ms\": %.2f, \"encode_ms\": %.2f, \"n_tokens\": %zu}\n", read_ms, load_ms,
           encode_ms, s->tokens.len);
    return CRIA_OK;
}

int main(int argc, char **argv) {
    state s = {0};
    cria_error err = {.message = "usage: tokenize_speed PATH TEXT_FILE"};
    cria_status status = argc == 3 ? measure(&s, argv[1], argv[2], &err) : CRIA_ERR_INVALID;
    if (status != CRIA_OK) fprintf(stderr, "%s\n", err.message);
    cria_free(s.tokens.data);
    cria_buffer_deinit(&s.text);
    cria_tokenizer_destroy(s.tokenizer);
    cria_checkpoint_close(&s.file);
    return status != CRIA_OK;
}
