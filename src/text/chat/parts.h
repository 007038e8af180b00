/* parts.h: the parts of a message's content, of any API, as the text that a model reads. */
#pragma once

#include "text/chat/images.h"

typedef struct {
    cria_chat_images *images;
    bool logs_notes;
    bool must_be_seen; /* A model that cannot see refuses an image, and does not get a note. */
} cria_parts_options;

/* Appends each part on lines of its own, but an image's mark directly. A part that the model cannot take in becomes a
 * note. `parts` may be NULL. An error's message begins with "content[INDEX]". */
cria_status cria_parts_read(const json_t *parts, cria_parts_options options, cria_buffer *text, cria_error *err);
