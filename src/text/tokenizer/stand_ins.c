/* The tokens that stand in for text that has none of its own: its bytes, or the unknown token. */
#include "text/tokenizer/subword.h"

static bool has_byte_tokens(const cria_vocab *vocab, cria_str bytes) {
    for (size_t i = 0; i < bytes.len; i++)
        if (vocab->byte_tokens[(uint8_t)bytes.data[i]] == CRIA_NO_TOKEN) return false;
    return true;
}

bool cria_subword_encode_bytes(const cria_subword_model *model, cria_str bytes, cria_token_sink *sink) {
    for (size_t i = 0; i < bytes.len; i++) {
        cria_token token = model->vocab->byte_tokens[(uint8_t)bytes.data[i]];
        if (token == CRIA_NO_TOKEN) token = model->unknown;
        if (token != CRIA_NO_TOKEN && !cria_array_push(sink->out, token)) return false;
    }
    return true;
}

bool cria_subword_has_stand_in(const cria_subword_model *model, cria_str text) {
    return model->unknown != CRIA_NO_TOKEN || (model->falls_back_to_bytes && has_byte_tokens(model->vocab, text));
}

bool cria_subword_emit(const cria_subword_model *model, cria_token token, cria_str text, cria_token_sink *sink) {
    bool follows_unknown = sink->after_unknown;
    sink->after_unknown = false;
    if (token != CRIA_NO_TOKEN) return cria_array_push(sink->out, token);
    if (model->falls_back_to_bytes && has_byte_tokens(model->vocab, text))
        return cria_subword_encode_bytes(model, text, sink);
    sink->after_unknown = true;
    if (model->unknown == CRIA_NO_TOKEN || (follows_unknown && model->fuses_unknown)) return true;
    return cria_array_push(sink->out, model->unknown);
}
