#include "text/chat/transcript.h"

void cria_transcript_deinit(cria_transcript *transcript) {
    cria_buffer_deinit(&transcript->reasoning);
    cria_buffer_deinit(&transcript->content);
    cria_buffer_deinit(&transcript->arguments);
    cria_buffer_deinit(&transcript->fresh);
    cria_free(transcript->calls.data);
    cria_free(transcript->deltas.data);
}

static bool add_to_message(cria_transcript *t, cria_delta_kind kind, cria_str text) {
    if (kind == CRIA_DELTA_TOOL_CALL) return cria_array_push(&t->calls, (cria_tool_call){.name = text});
    cria_buffer *part = kind == CRIA_DELTA_REASONING ? &t->reasoning
                        : kind == CRIA_DELTA_CONTENT ? &t->content
                                                     : &t->arguments;
    cria_buffer_append(part, text);
    if (kind == CRIA_DELTA_ARGUMENTS) t->calls.data[t->calls.len - 1].arguments.len += text.len;
    return !part->failed;
}

static bool add_to_deltas(cria_transcript *t, cria_delta_kind kind, cria_str text) {
    bool extends_last = kind != CRIA_DELTA_TOOL_CALL && t->deltas.len && t->deltas.data[t->deltas.len - 1].kind == kind;
    uint32_t call = kind >= CRIA_DELTA_TOOL_CALL ? (uint32_t)t->calls.len - 1 : 0;
    if (!extends_last && !cria_array_push(&t->deltas, (cria_delta){.kind = kind, .call = call})) return false;
    t->deltas.data[t->deltas.len - 1].text.len += text.len;
    cria_buffer_append(&t->fresh, text);
    return !t->fresh.failed;
}

void cria_transcript_add(cria_transcript *transcript, cria_delta_kind kind, cria_str text) {
    if (text.len == 0 || transcript->failed) return;
    transcript->failed = !add_to_message(transcript, kind, text) || !add_to_deltas(transcript, kind, text);
}

void cria_transcript_forget_deltas(cria_transcript *transcript) {
    transcript->deltas.len = 0;
    cria_buffer_truncate(&transcript->fresh, 0);
}

/* From the last call back to one that is right already: unless the buffer has moved, so are those before it. */
static void point_at_arguments(cria_transcript *t) {
    const char *end = cria_buffer_view(&t->arguments).data + t->arguments.len;
    for (size_t i = t->calls.len; i-- > 0;) {
        cria_str *arguments = &t->calls.data[i].arguments;
        end -= arguments->len;
        if (arguments->data == end) return;
        arguments->data = end;
    }
}

/* Buffers move as they grow, so texts hold only their lengths until now. */
bool cria_transcript_publish(cria_transcript *transcript) {
    cria_transcript *t = transcript;
    t->message = (cria_message){0};
    if (t->failed) return false;
    const char *next = t->fresh.data;
    for (size_t i = 0; i < t->deltas.len; next += t->deltas.data[i++].text.len) t->deltas.data[i].text.data = next;
    point_at_arguments(t);
    t->message =
        (cria_message){cria_buffer_view(&t->reasoning), cria_buffer_view(&t->content), t->calls.data, t->calls.len};
    return true;
}
