/* From a request's events to the text that the turn's parser reads. */
#include "base/utf8.h"
#include "text/chat/turn.h"

struct cria_reply {
    cria_turn_parser parser;
    cria_buffer bytes;        /* The start of a character whose end has not arrived. */
    cria_buffer unmarked;     /* Text that may hold part of an awaited token. */
    cria_token_array awaited; /* Control tokens whose spelling has not arrived, since a stop string can delay text. */
    cria_buffer marked;       /* Text that the parser has not decided on. */
    bool is_finished;
};

cria_status cria_reply_create(const cria_chat *chat, cria_reply **out, cria_error *err) {
    *out = cria_calloc(1, sizeof **out);
    if (!*out) return cria_no_memory(err);
    cria_turn_parser_init(&(*out)->parser, chat);
    cria_transcript_publish(&(*out)->parser.out);
    return CRIA_OK;
}

void cria_reply_destroy(cria_reply *reply) {
    if (!reply) return;
    cria_turn_parser_deinit(&reply->parser);
    cria_buffer_deinit(&reply->bytes);
    cria_buffer_deinit(&reply->unmarked);
    cria_free(reply->awaited.data);
    cria_buffer_deinit(&reply->marked);
    cria_free(reply);
}

static bool is_spelled_control(const cria_tokenizer *tokenizer, cria_token token) {
    if (token >= cria_tokenizer_n_vocab(tokenizer) || cria_tokenizer_ends_generation(tokenizer, token)) return false;
    cria_str spelling = cria_tokenizer_bytes(tokenizer, token);
    return cria_tokenizer_kind(tokenizer, token) == CRIA_TOKEN_CONTROL && spelling.len &&
           cria_utf8_valid_len(spelling) == spelling.len;
}

static void mark_control_tokens(cria_reply *reply, const cria_tokenizer *tokenizer) {
    cria_str text = cria_buffer_view(&reply->unmarked);
    while (reply->awaited.len) {
        cria_str spelling = cria_tokenizer_bytes(tokenizer, reply->awaited.data[0]);
        size_t at = cria_str_find(text, spelling);
        if (at == SIZE_MAX) break;
        cria_buffer_append(&reply->marked, cria_str_slice(text, 0, at));
        cria_buffer_append_byte(&reply->marked, CRIA_CONTROL_BEGIN);
        cria_buffer_append(&reply->marked, spelling);
        cria_buffer_append_byte(&reply->marked, CRIA_CONTROL_END);
        text = cria_str_slice(text, at + spelling.len, text.len);
        memmove(reply->awaited.data, reply->awaited.data + 1, --reply->awaited.len * sizeof *reply->awaited.data);
    }
    if (reply->awaited.len == 0 || reply->is_finished) {
        cria_buffer_append(&reply->marked, text);
        text.len = 0;
    }
    cria_buffer_consume(&reply->unmarked, reply->unmarked.len - text.len);
}

/* False when memory runs out. */
static bool receive(cria_reply *reply, const cria_event *event) {
    const cria_tokenizer *tokenizer = reply->parser.chat->format->tokenizer;
    if (event->kind == CRIA_EVENT_TOKEN && is_spelled_control(tokenizer, event->token) &&
        !cria_array_push(&reply->awaited, event->token))
        return false;
    cria_buffer_append(&reply->bytes, event->text);
    cria_buffer_consume(&reply->bytes,
                        cria_utf8_repair(cria_buffer_view(&reply->bytes), !reply->is_finished, &reply->unmarked));
    mark_control_tokens(reply, tokenizer);
    return !reply->bytes.failed && !reply->unmarked.failed && !reply->marked.failed;
}

static void parse(cria_reply *reply, const cria_event *event) {
    reply->is_finished = event->kind == CRIA_EVENT_FINISH;
    if (!receive(reply, event)) {
        reply->parser.out.failed = true;
        return;
    }
    cria_str text = cria_buffer_view(&reply->marked);
    if (reply->is_finished)
        cria_turn_parser_finish(&reply->parser, text,
                                event->finish == CRIA_FINISH_END || event->finish == CRIA_FINISH_STOP);
    else
        cria_buffer_consume(&reply->marked, cria_turn_parser_read(&reply->parser, text));
}

cria_status cria_reply_feed(cria_reply *reply, const cria_event *event, cria_delta_span *deltas, cria_error *err) {
    cria_transcript *transcript = &reply->parser.out;
    if (deltas) *deltas = (cria_delta_span){0};
    if (reply->is_finished) return cria_fail(err, CRIA_ERR_INVALID, "the reply has ended; each choice needs its own");
    cria_transcript_forget_deltas(transcript);
    if (event->kind != CRIA_EVENT_PROGRESS) parse(reply, event);
    if (!cria_transcript_publish(transcript)) return cria_no_memory(err);
    if (deltas) *deltas = (cria_delta_span){transcript->deltas.data, transcript->deltas.len};
    return CRIA_OK;
}

const cria_message *cria_reply_message(const cria_reply *reply) {
    return &reply->parser.out.message;
}
