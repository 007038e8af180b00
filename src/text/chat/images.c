#include "text/chat/images.h"

#include "base/span.h"
#include "base/system.h"
#include "text/chat/edit.h"
#include "text/chat/trial.h"

#include <inttypes.h>
#include <stdio.h>
#include <stdlib.h>

void cria_chat_images_init(cria_chat_images *images, const cria_model *model, const char *media_path) {
    *images = (cria_chat_images){
        .model = model,
        .marker = cria_model_describe(model)->image_marker,
        .media_path = media_path,
    };
    /* Drawn anew for each chat, so that no text can spell it. None of it is left in the prompt. */
    snprintf(images->mark, sizeof images->mark, "cria-image-%016" PRIx64 "-", cria_random_seed());
}

void cria_chat_images_deinit(cria_chat_images *images) {
    for (size_t i = 0; i < images->all.len; i++) cria_image_destroy(images->all.data[i]);
    cria_free(images->all.data);
    cria_free(images->as_parts.data);
    cria_free(images->in_prompt.data);
}

/* ---- Marks ---- */

void cria_chat_images_rewind(cria_chat_images *images) {
    images->n_marked = images->as_parts.len = 0;
}

static cria_status add_image(cria_chat_images *images, cria_str url, cria_error *err) {
    if (!cria_array_reserve(&images->all, 1)) return cria_no_memory(err);
    cria_buffer file = {0};
    cria_image *image = NULL;
    cria_status status = cria_media_read(url, images->media_path, &file, err);
    if (status == CRIA_OK) status = cria_image_create(images->model, cria_buffer_view(&file), &image, err);
    cria_buffer_deinit(&file);
    CRIA_TRY(status);
    images->all.data[images->all.len++] = image;
    return cria_media_count(&images->tally, cria_image_describe(image)->width, cria_image_describe(image)->height, err);
}

cria_status cria_chat_images_mark(cria_chat_images *images, cria_str url, cria_buffer *text, cria_error *err) {
    if (images->n_marked == images->all.len) CRIA_TRY(add_image(images, url, err));
    cria_buffer_printf(text, "%s%zu.", images->mark, images->n_marked++);
    return CRIA_OK;
}

/* Where an image stands in a text. */
typedef struct {
    size_t begin, end; /* Both are the text's length if there is none. */
    size_t index;
} place;

/* `text` is followed by a NUL. */
static place next_mark(const cria_chat_images *images, cria_str text, size_t from) {
    cria_str mark = cria_str_of(images->mark);
    for (size_t at; (at = cria_str_find(cria_str_slice(text, from, text.len), mark)) != SIZE_MAX;) {
        from += at + mark.len;
        char *end;
        size_t index = strtoul(text.data + from, &end, 10);
        if (*end == '.' && index < images->all.len)
            return (place){from - mark.len, (size_t)(end + 1 - text.data), index};
    }
    return (place){text.len, text.len, 0};
}

/* ---- Parts ---- */

static bool takes_parts(const cria_chat_images *images, const cria_chat_format *format, bool *failed) {
    static const char TRIAL[] = "{\"add_generation_prompt\": true, \"messages\": [{\"role\": \"user\", \"content\": "
                                "[{\"type\": \"image\"}, {\"type\": \"text\", \"text\": \"Hello\"}]}]}";
    cria_trials trials = {.format = format};
    bool shows_marker = cria_trial_shows(&trials, TRIAL, images->marker);
    *failed |= trials.out_of_memory;
    cria_trials_deinit(&trials);
    return shows_marker;
}

static void split_content(cria_chat_images *images, json_t *message, bool *failed) {
    cria_str text = cria_json_text_at(message, "content");
    if (next_mark(images, text, 0).begin == text.len) return;
    json_t *parts = json_array();
    for (size_t from = 0; from < text.len;) {
        place mark = next_mark(images, text, from);
        if (mark.begin > from)
            cria_json_push(parts, json_pack("{ss, ss%}", "type", "text", "text", text.data + from, mark.begin - from),
                           failed);
        if (mark.begin == text.len) break;
        cria_json_push(parts, json_pack("{ss}", "type", "image"), failed);
        *failed |= !cria_array_push(&images->as_parts, mark.index);
        from = mark.end;
    }
    cria_json_put(message, "content", parts, failed);
}

cria_status cria_chat_images_make_parts(cria_chat_images *images, json_t *messages, const cria_chat_format *format,
                                        cria_error *err) {
    bool failed = false;
    if (images->all.len && takes_parts(images, format, &failed))
        for (size_t i = 0; i < json_array_size(messages); i++)
            if (cria_message_has_role(json_array_get(messages, i), "user"))
                split_content(images, json_array_get(messages, i), &failed);
    return failed ? cria_no_memory(err) : CRIA_OK;
}

/* ---- The prompt ---- */

/* The first that the template itself has written, before `end`. One that a message spells out is only text. */
static place next_marker(const cria_chat_images *images, const cria_rendering *prompt, size_t from, size_t end) {
    cria_str text = cria_buffer_view(&prompt->text), marker = cria_str_of(images->marker);
    for (size_t at; (at = cria_str_find(cria_str_slice(text, from, end), marker)) != SIZE_MAX; from += at + 1)
        if (!memchr(prompt->is_quoted.data + from + at, 1, marker.len))
            return (place){from + at, from + at + marker.len, 0};
    return (place){text.len, text.len, 0};
}

static void copy_stretch(const cria_rendering *prompt, size_t begin, size_t end, cria_rendering *out) {
    cria_buffer_append(&out->text, cria_str_slice(cria_buffer_view(&prompt->text), begin, end));
    cria_buffer_append(&out->is_quoted, cria_str_slice(cria_buffer_view(&prompt->is_quoted), begin, end));
}

static void write_image(cria_chat_images *images, size_t index, cria_rendering *out) {
    cria_str text = cria_image_describe(images->all.data[index])->text;
    cria_buffer_append(&out->text, text);
    for (size_t i = 0; i < text.len; i++) cria_buffer_append_byte(&out->is_quoted, 0);
    out->text.failed |= !cria_array_push(&images->in_prompt, images->all.data[index]);
}

/* False unless the template has written each image once. */
static bool rewrite(cria_chat_images *images, const cria_rendering *prompt, cria_rendering *out) {
    cria_str text = cria_buffer_view(&prompt->text);
    size_t n_markers = 0;
    place mark = next_mark(images, text, 0);
    for (size_t from = 0;;) {
        place found = next_marker(images, prompt, from, mark.begin);
        bool is_part = found.begin < mark.begin;
        if (!is_part) found = mark;
        copy_stretch(prompt, from, found.begin, out);
        if (found.begin == text.len) return images->in_prompt.len == images->all.len;
        if (images->in_prompt.len == images->all.len || (is_part && n_markers == images->as_parts.len)) return false;
        write_image(images, is_part ? images->as_parts.data[n_markers++] : mark.index, out);
        from = found.end;
        if (!is_part) mark = next_mark(images, text, from);
    }
}

cria_status cria_chat_images_place(cria_chat_images *images, cria_rendering *prompt, cria_error *err) {
    if (images->all.len == 0) return CRIA_OK;
    cria_rendering placed = {0};
    bool has_each = rewrite(images, prompt, &placed);
    cria_rendering_deinit(prompt);
    *prompt = placed;
    if (placed.text.failed || placed.is_quoted.failed) return cria_no_memory(err);
    if (has_each) return CRIA_OK;
    return cria_fail(err, CRIA_ERR_UNSUPPORTED, "the chat template leaves out or repeats some of the %zu images",
                     images->all.len);
}
