/* transcript.h: what a reply has yielded, as a whole message and as the latest deltas. Both are written at once, so
 * they cannot disagree. Zeroed means empty. */
#pragma once

#include "base/array.h"
#include "base/buffer.h"

typedef struct {
    cria_buffer reasoning, content;
    cria_buffer arguments; /* Of all calls, in turn. */
    cria_buffer fresh;     /* The texts of the deltas, in turn. */
    CRIA_ARRAY(cria_tool_call) calls;
    CRIA_ARRAY(cria_delta) deltas;
    cria_message message;
    bool failed; /* Memory ran out. */
} cria_transcript;

void cria_transcript_deinit(cria_transcript *transcript);
/* The name of a call is borrowed. */
void cria_transcript_add(cria_transcript *transcript, cria_delta_kind kind, cria_str text);
void cria_transcript_forget_deltas(cria_transcript *transcript);
/* Makes `message` and `deltas` valid until the next change. False if memory has run out. */
bool cria_transcript_publish(cria_transcript *transcript);
