/* From a request's events to the text that the turn's parser reads. */
#include "base/utf8.h"
#include "text/chat/turn.h"

/* A stop string can delay text, so a control token's spelling may come with a later event than the token. */
typedef struct {
    cria_str spelling;
    size_t offset; /* In the bytes of all tokens. */
} awaited_token;

struct cria_reply {
    cria_turn_parser parser;
    cria_buffer bytes;    /* The start of a character whose end has not arrived. */
    cria_buffer unmarked; /* Text that may hold part of an awaited token. */
    cria_buffer marked;   /* Text that the parser has not decided on. */
    CRIA_ARRAY(awaited_token) awaited;
    size_t n_token_bytes;
    size_t n_marked_bytes; /* Of text that has left `unmarked`. */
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

/* False when memory runs out. */
static bool note_token(cria_reply *reply, cria_token token) {
    const cria_tokenizer *tokenizer = reply->parser.chat->format->tokenizer;
    if (token >= cria_tokenizer_n_vocab(tokenizer) || cria_tokenizer_ends_generation(tokenizer, token)) return true;
    awaited_token noted = {cria_tokenizer_bytes(tokenizer, token), reply->n_token_bytes};
    reply->n_token_bytes += noted.spelling.len;
    bool is_control = cria_tokenizer_kind(tokenizer, token) == CRIA_TOKEN_CONTROL && noted.spelling.len > 0 &&
                      cria_utf8_valid_len(noted.spelling) == noted.spelling.len;
    return !is_control || cria_array_push(&reply->awaited, noted);
}

static void mark_control_tokens(cria_reply *reply) {
    cria_str text = cria_buffer_view(&reply->unmarked);
    size_t n_done = 0, n_found = 0;
    for (; n_found < reply->awaited.len; n_found++) {
        /* Repairing UTF-8 never shortens text, so only a dropped first space can put a spelling before its offset. */
        awaited_token token = reply->awaited.data[n_found];
        size_t from = cria_max(token.offset, reply->n_marked_bytes + n_done + 1) - 1 - reply->n_marked_bytes;
        size_t distance =
            from < text.len ? cria_str_find(cria_str_slice(text, from, text.len), token.spelling) : SIZE_MAX;
        if (distance == SIZE_MAX) break;
        cria_buffer_append(&reply->marked, cria_str_slice(text, n_done, from + distance));
        cria_buffer_append_byte(&reply->marked, CRIA_CONTROL_BEGIN);
        cria_buffer_append(&reply->marked, token.spelling);
        cria_buffer_append_byte(&reply->marked, CRIA_CONTROL_END);
        n_done = from + distance + token.spelling.len;
    }
    reply->awaited.len -= n_found;
    if (n_found)
        memmove(reply->awaited.data, reply->awaited.data + n_found, reply->awaited.len * sizeof(awaited_token));
    if (reply->awaited.len == 0 || reply->is_finished) {
        cria_buffer_append(&reply->marked, cria_str_slice(text, n_done, text.len));
        n_done = text.len;
    }
    cria_buffer_consume(&reply->unmarked, n_done);
    reply->n_marked_bytes += n_done;
}

/* False when memory runs out. */
static bool receive(cria_reply *reply, const cria_event *event) {
    if (event->kind == CRIA_EVENT_TOKEN && !note_token(reply, event->token)) return false;
    cria_buffer_append(&reply->bytes, event->text);
    cria_buffer_consume(&reply->bytes,
                        cria_utf8_repair(cria_buffer_view(&reply->bytes), !reply->is_finished, &reply->unmarked));
    mark_control_tokens(reply);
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
