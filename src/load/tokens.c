/* The Tokens section of cria.h. */
#include "load/loaded.h"

cria_status cria_tokenize(const cria_model *model, cria_str text, unsigned flags, cria_token_span *out,
                          cria_error *err) {
    *out = (cria_token_span){0};
    if (flags & ~(unsigned)(CRIA_ADD_SPECIAL | CRIA_PARSE_SPECIAL))
        return cria_fail(err, CRIA_ERR_INVALID, "the flags 0x%x are not of cria_tokenize_flags", flags);
    cria_token_array tokens = {0};
    cria_status status = cria_tokenizer_encode(model->tokenizer, (cria_encode_input){text, flags, NULL}, &tokens, err);
    if (status == CRIA_OK)
        *out = (cria_token_span){tokens.data, tokens.len};
    else
        cria_free(tokens.data);
    return status;
}

cria_status cria_detokenize(const cria_model *model, cria_token_span tokens, cria_str *out, cria_error *err) {
    *out = (cria_str){0};
    cria_buffer text = {0};
    cria_buffer_append(&text, *out); /* So that an empty text, too, is a string to free. */
    cria_status status = cria_tokenizer_decode(model->tokenizer, tokens, &text, err);
    if (status == CRIA_OK)
        *out = cria_buffer_view(&text);
    else
        cria_buffer_deinit(&text);
    return status;
}

cria_str cria_token_bytes(const cria_model *model, cria_token token) {
    bool exists = token < cria_tokenizer_n_vocab(model->tokenizer);
    return exists ? cria_tokenizer_bytes(model->tokenizer, token) : (cria_str){"", 0};
}

cria_token cria_token_special(const cria_model *model, cria_special role) {
    return cria_tokenizer_special(model->tokenizer, role);
}
