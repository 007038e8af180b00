/* parts.h: the parts of a message's content, of any API, as the text that a model reads. */
#pragma once

#include "base/buffer.h"
#include "base/json.h"

/* Appends each part on lines of its own. One that holds no text, such as an image, becomes a note, and is logged if
 * `logs_notes` is set. `parts` may be NULL. */
cria_status cria_parts_read(const json_t *parts, bool logs_notes, cria_buffer *text, cria_error *err);
