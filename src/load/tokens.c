/* The Tokens section of cria.h. */
#include "load/loaded.h"

static cria_status hand_over(cria_status status, cria_token_array tokens, cria_token_span *out) {
    *out = status == CRIA_OK ? (cria_token_span){tokens.data, tokens.len} : (cria_token_span){0};
    if (status != CRIA_OK) cria_free(tokens.data);
    return status;
}

cria_status cria_tokenize(const cria_model *model, cria_str text, unsigned flags, cria_token_span *out,
                          cria_error *err) {
    *out = (cria_token_span){0};
    if (flags & ~(unsigned)(CRIA_ADD_SPECIAL | CRIA_PARSE_SPECIAL))
        return cria_fail(err, CRIA_ERR_INVALID, "the flags 0x%x are not of cria_tokenize_flags", flags);
    cria_token_array tokens = {0};
    cria_status status = cria_tokenizer_encode(model->tokenizer, (cria_encode_input){text, flags, NULL}, &tokens, err);
    return hand_over(status, tokens, out);
}

cria_status cria_tokenize_pair(const cria_model *model, cria_str first, cria_str second, cria_token_span *out,
                               uint32_t *second_segment, cria_error *err) {
    cria_token_array tokens = {0};
    cria_status status = cria_tokenizer_encode_pair(model->tokenizer, first, second, &tokens, second_segment, err);
    return hand_over(status, tokens, out);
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
