#include "server/raw_images.h"

void image_list_deinit(image_list *images) {
    for (size_t i = 0; i < images->len; i++) cria_image_destroy(images->data[i]);
    cria_free(images->data);
}

/* Appends the text up to the first `sought`, and then `replacement`. Gives what is left. */
static cria_str replace_next(cria_str text, cria_str sought, cria_str replacement, cria_buffer *out) {
    size_t at = cria_str_find(text, sought);
    if (at == SIZE_MAX) return text;
    cria_buffer_append(out, cria_str_slice(text, 0, at));
    cria_buffer_append(out, replacement);
    return cria_str_slice(text, at + sought.len, text.len);
}

static size_t count_markers(cria_str text) {
    size_t n_markers = 0;
    for (size_t at; (at = cria_str_find(text, cria_str_of(MEDIA_MARKER))) != SIZE_MAX; n_markers++)
        text = cria_str_slice(text, at + strlen(MEDIA_MARKER), text.len);
    return n_markers;
}

static cria_status add_image(exchange *x, const json_t *url, cria_media_tally *tally, image_list *images) {
    cria_error *err = &x->error;
    if (!json_is_string(url)) return cria_fail(err, CRIA_ERR_INVALID, "it must be a string of base64");
    if (!cria_array_push(images, NULL)) return cria_no_memory(err);
    cria_image **image = &images->data[images->len - 1];
    cria_buffer file = {0};
    cria_status status = cria_media_read(cria_json_str(url), x->server->settings.media_path, &file, err);
    if (status == CRIA_OK) status = cria_image_create(x->served->model, cria_buffer_view(&file), image, err);
    cria_buffer_deinit(&file);
    CRIA_TRY(status);
    return cria_media_count(tally, cria_image_describe(*image)->width, cria_image_describe(*image)->height, err);
}

cria_status read_raw_images(exchange *x, fields f, const char *key, cria_str marked, cria_media_tally *tally,
                            image_list *images, cria_buffer *text) {
    const json_t *urls = field_array(f, key);
    size_t n_images = json_array_size(urls), n_markers = count_markers(marked);
    if (n_images != n_markers && exchange_model_info(x)->image_marker)
        field_fail(f, key, "has %zu images, but the prompt has %zu of the marker " MEDIA_MARKER, n_images, n_markers);
    for (size_t i = 0; i < n_images && x->error.status == CRIA_OK; i++)
        if (add_image(x, json_array_get(urls, i), tally, images) == CRIA_OK)
            marked = replace_next(marked, cria_str_of(MEDIA_MARKER),
                                  cria_image_describe(images->data[images->len - 1])->text, text);
        else
            cria_error_prefix(&x->error, "%s%s[%zu]", f.path, key, i);
    CRIA_TRY(x->error.status);
    cria_buffer_append(text, marked);
    return text->failed ? cria_no_memory(&x->error) : CRIA_OK;
}

void write_marked_prompt(const cria_chat *chat, cria_buffer *out) {
    cria_request_options request = {.size = sizeof request};
    cria_chat_fill_request(chat, &request);
    cria_str rest = cria_chat_text(chat);
    for (size_t i = 0; i < request.images.len; i++)
        rest = replace_next(rest, cria_image_describe(request.images.data[i])->text, cria_str_of(MEDIA_MARKER), out);
    cria_buffer_append(out, rest);
}
