#include "text/chat/parts.h"

#include "base/base64.h"
#include "base/file.h"
#include "base/log.h"
#include "base/utf8.h"
#include "text/chat/edit.h"

typedef struct {
    cria_buffer *text;
    cria_parts_options options;
    bool has_begun;     /* The next piece needs a line of its own. */
    cria_status status; /* Of the first image that has failed. */
    cria_error *err;
} reader;

static cria_buffer *new_line(reader *r) {
    if (r->has_begun) cria_buffer_append_byte(r->text, '\n');
    r->has_begun = true;
    return r->text;
}

static void write_between(reader *r, const char *before, cria_str text, const char *after) {
    cria_buffer_append(new_line(r), cria_str_of(before));
    cria_buffer_append(r->text, text);
    cria_buffer_append(r->text, cria_str_of(after));
}

static void write_member(reader *r, const char *label, const json_t *part, const char *key) {
    if (cria_json_text_at(part, key).len) write_between(r, label, cria_json_text_at(part, key), "");
}

static void write_note(reader *r, cria_str type) {
    if (cria_str_is_among(type, "input_audio input_file")) type = cria_str_slice(type, strlen("input_"), type.len);
    write_between(r, "[", type, " left out: this model reads only text");
    cria_buffer_append(r->text, cria_str_of(r->options.images->marker ? " and images]" : "]"));
    if (r->options.logs_notes)
        cria_log(CRIA_LOG_WARNING, "a part of type \"%.*s\" is not text, so the model gets a note in its place",
                 CRIA_STR_ARG(type));
}

/* ---- Images ---- */

/* Each API has its own place for the URL, or for the bare base64. */
static cria_str url_of(const json_t *part) {
    static const char *const keys[] = {"image_url", "source", "url", "data", "image", "base64"};
    for (size_t i = 0; i < CRIA_COUNT(keys); i++) {
        const json_t *value = json_object_get(part, keys[i]);
        cria_str url = json_is_object(value) ? url_of(value) : cria_json_str(value);
        if (url.len) return url;
    }
    return cria_str_of("");
}

static cria_status write_image(reader *r, cria_str url) {
    if (!r->options.images->marker && r->options.must_be_seen)
        return cria_fail(r->err, CRIA_ERR_UNSUPPORTED,
                         "this model cannot see images; use one that can, with `projector_path` if its tower is in a "
                         "file of its own");
    if (!r->options.images->marker) {
        write_note(r, cria_str_of("image"));
        return CRIA_OK;
    }
    if (url.len == 0)
        return cria_fail(r->err, CRIA_ERR_INVALID,
                         "the image has no data; send it as base64, since cria stores no files");
    r->has_begun = false;
    return cria_chat_images_mark(r->options.images, url, r->text, r->err);
}

/* ---- Files ---- */

/* As with every file that a person saved, a byte order mark and CRLF make no difference. */
static void write_saved_text(reader *r, cria_str file) {
    cria_buffer *text = new_line(r);
    for (size_t i = cria_byte_order_mark_len(file); i < file.len; i++)
        if (file.data[i] != '\r' || i + 1 == file.len || file.data[i + 1] != '\n')
            cria_buffer_append_byte(text, file.data[i]);
}

/* `data` is base64, alone or in a data: URL. Clients label text files in many ways, so the bytes decide. */
static void write_file(reader *r, cria_str data, cria_str type) {
    size_t comma = cria_str_find(data, cria_str_of(","));
    cria_buffer bytes = {0};
    cria_buffer_append(&bytes, cria_str_slice(data, comma == SIZE_MAX ? 0 : comma + 1, data.len));
    size_t len = cria_base64_decode(cria_buffer_view(&bytes), (uint8_t *)bytes.data);
    cria_str file = cria_str_slice(cria_buffer_view(&bytes), 0, len == SIZE_MAX ? 0 : len);
    if (file.len && cria_utf8_valid_len(file) == file.len && !memchr(file.data, 0, file.len) &&
        !cria_str_starts_with(file, cria_str_of("%PDF")))
        write_saved_text(r, file);
    else if (cria_str_starts_with(data, cria_str_of("data:image/")))
        r->status = write_image(r, data);
    else
        write_note(r, type);
    r->text->failed |= bytes.failed;
    cria_buffer_deinit(&bytes);
}

/* ---- Parts ---- */

static void write_part(reader *r, const json_t *part);

/* What a document or a result holds: text, a part, or a list of them. */
static void write_content(reader *r, const json_t *content) {
    if (json_is_string(content)) cria_buffer_append(new_line(r), cria_json_str(content));
    if (json_is_object(content)) write_part(r, content);
    for (size_t i = 0; i < json_array_size(content); i++) write_content(r, json_array_get(content, i));
}

static void write_document(reader *r, const json_t *document) {
    const json_t *source = json_object_get(document, "source");
    write_member(r, "Document: ", document, "title");
    write_member(r, "Context: ", document, "context");
    if (cria_str_is(cria_json_text_at(source, "type"), "text"))
        write_content(r, json_object_get(source, "data"));
    else if (json_object_get(source, "content"))
        write_content(r, json_object_get(source, "content"));
    else
        write_file(r, cria_json_text_at(source, "data"), cria_str_of("document"));
}

/* Of a search, or of another tool that a hosted API ran. */
static void write_result(reader *r, const json_t *result) {
    static const char *const members[][2] = {
        {"title", "Title: "},      {"source", "Source: "}, {"url", "Source: "},
        {"error_code", "Error: "}, {"stdout", ""},         {"stderr", ""},
    };
    for (size_t i = 0; i < CRIA_COUNT(members); i++) write_member(r, members[i][1], result, members[i][0]);
    write_content(r, json_object_get(result, "content"));
    write_content(r, json_object_get(result, "tool_references"));
}

static void write_hosted_call(reader *r, const json_t *call) {
    write_between(r, "[Called ", cria_json_text_at(call, "name"), " with ");
    const json_t *input = json_object_get(call, "input");
    cria_json_append(r->text, input ? input : json_null());
    cria_buffer_append_byte(r->text, ']');
}

/* Every tool is in the prompt from the start, so its name is all that is news. */
static void write_tool_news(reader *r, const json_t *part, const char *news) {
    const json_t *tool = json_is_object(json_object_get(part, "tool")) ? json_object_get(part, "tool") : part;
    write_between(r, "[The tool ", cria_json_text_at(tool, json_object_get(tool, "name") ? "name" : "tool_name"), news);
}

static void write_part(reader *r, const json_t *part) {
    if (r->status != CRIA_OK) return;
    cria_str type = cria_json_text_at(part, "type");
    const json_t *file = json_object_get(part, "file") ? json_object_get(part, "file") : part;
    if (cria_str_is_among(type, "image image_url input_image")) {
        write_member(r, "", part, "text");
        r->status = write_image(r, url_of(part));
    } else if (json_is_string(json_object_get(part, "text"))) {
        write_content(r, json_object_get(part, "text"));
    } else if (cria_str_is(type, "refusal")) {
        write_content(r, json_object_get(part, "refusal"));
    } else if (cria_str_is(type, "document")) {
        write_document(r, part);
    } else if (cria_str_is_among(type, "file input_file")) {
        write_member(r, "Document: ", file, "filename");
        write_file(r, cria_json_text_at(file, "file_data"), type);
    } else if (cria_str_is_among(type, "tool_reference tool_addition")) {
        write_tool_news(r, part, " is available]");
    } else if (cria_str_is(type, "tool_removal")) {
        write_tool_news(r, part, " is no longer available]");
    } else if (cria_str_is_among(type, "server_tool_use mcp_tool_use")) {
        write_hosted_call(r, part);
    } else if (cria_str_ends_with(type, cria_str_of("_result")) || json_object_get(part, "error_code")) {
        write_result(r, part);
    } else {
        write_note(r, type);
    }
}

cria_status cria_parts_read(const json_t *parts, cria_parts_options options, cria_buffer *text, cria_error *err) {
    reader r = {.text = text, .options = options, .err = err};
    for (size_t i = 0; i < json_array_size(parts); i++) {
        const json_t *part = json_array_get(parts, i);
        cria_str type = cria_json_text_at(part, "type");
        if ((type.len == 0 || cria_str_is(type, "text")) && !json_is_string(json_object_get(part, "text")))
            return cria_fail(err, CRIA_ERR_INVALID, "content[%zu] must be an object whose \"text\" is a string", i);
        write_part(&r, part);
        if (r.status == CRIA_OK) continue;
        cria_error_prefix(err, "content[%zu]", i);
        return r.status;
    }
    return CRIA_OK;
}
