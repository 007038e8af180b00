#include "text/template/text.h"

#include <utf8proc.h>

/* Copying or searching this many bytes takes about as long as evaluating one node. */
enum { BYTES_PER_STEP = 16 };

/* A string that ends where its store does grows in place, so a loop of `s = s + piece` takes linear time. */
typedef struct jinja_store {
    size_t len, capacity;
    char bytes[]; /* `capacity` bytes of text, then as many flags. */
} jinja_store;

const char *cria_jinja_quoted_flags(jinja_text text) {
    return text.store ? text.str.data + text.store->capacity : NULL;
}

bool cria_jinja_is_quoted(jinja_text text, size_t offset) {
    return text.store && cria_jinja_quoted_flags(text)[offset];
}

static bool can_grow_in_place(jinja_text text, size_t extra) {
    const jinja_store *store = text.store;
    return store && text.str.data + text.str.len == store->bytes + store->len && store->capacity - store->len >= extra;
}

static bool move_to_new_store(jinja_run *run, jinja_text *text, size_t extra) {
    size_t len = text->str.len, capacity = len + extra + len / 2 + 32;
    jinja_store *store = cria_jinja_alloc(run, sizeof *store + 2 * capacity, 1);
    if (!store) return false;
    store->len = len;
    store->capacity = capacity;
    if (len) memcpy(store->bytes, text->str.data, len);
    if (len && text->store) memcpy(store->bytes + capacity, cria_jinja_quoted_flags(*text), len);
    *text = (jinja_text){{store->bytes, len}, store};
    return true;
}

/* Appends the bytes and returns their flags, which are clear, or NULL if there is nothing more to do. */
static char *append_bytes(jinja_run *run, jinja_text *text, cria_str more) {
    if (more.len == 0 || !cria_jinja_spend(run, 1 + more.len / BYTES_PER_STEP)) return NULL;
    if (!can_grow_in_place(*text, more.len) && !move_to_new_store(run, text, more.len)) return NULL;
    char *end = text->store->bytes + text->store->len;
    memcpy(end, more.data, more.len);
    text->store->len += more.len;
    text->str.len += more.len;
    return end + text->store->capacity;
}

void cria_jinja_append(jinja_run *run, jinja_text *text, jinja_text more) {
    if (text->str.len == 0) {
        *text = more;
        return;
    }
    char *flags = append_bytes(run, text, more.str);
    if (flags && more.store) memcpy(flags, cria_jinja_quoted_flags(more), more.str.len);
}

void cria_jinja_append_as(jinja_run *run, jinja_text *text, cria_str more, bool is_quoted) {
    char *flags = append_bytes(run, text, more);
    if (flags) memset(flags, is_quoted, more.len);
}

void cria_jinja_append_own(jinja_run *run, jinja_text *text, const char *more) {
    cria_jinja_append_as(run, text, cria_str_of(more), false);
}

void cria_jinja_append_code_point(jinja_run *run, jinja_text *text, uint32_t code_point, bool is_quoted) {
    utf8proc_uint8_t bytes[4];
    size_t len = (size_t)utf8proc_encode_char((utf8proc_int32_t)code_point, bytes);
    cria_jinja_append_as(run, text, (cria_str){(const char *)bytes, len}, is_quoted);
}

uint32_t cria_jinja_next_character(cria_str str, size_t *offset) {
    const utf8proc_uint8_t *at = (const utf8proc_uint8_t *)str.data + *offset;
    utf8proc_int32_t code_point = *at;
    utf8proc_ssize_t len = *at < 0x80 ? 1 : utf8proc_iterate(at, (utf8proc_ssize_t)(str.len - *offset), &code_point);
    *offset += len > 0 ? (size_t)len : 1;
    return len > 0 ? (uint32_t)code_point : 0xFFFD;
}

size_t cria_jinja_count_characters(jinja_run *run, cria_str str) {
    cria_jinja_spend(run, str.len / BYTES_PER_STEP);
    return cria_utf8_count(str);
}

size_t cria_jinja_find(jinja_run *run, cria_str str, cria_str needle, size_t from) {
    if (from + needle.len > str.len) return SIZE_MAX;
    if (needle.len == 0) return from;
    size_t distance = cria_str_find(cria_str_slice(str, from, str.len), needle);
    bool ok = cria_jinja_spend(run, 1 + (cria_min(distance, str.len - from) + needle.len) / BYTES_PER_STEP);
    return ok && distance != SIZE_MAX ? from + distance : SIZE_MAX;
}

bool cria_jinja_is_space(uint32_t code_point) {
    if (code_point < 0x80)
        return (code_point >= '\t' && code_point <= '\r') || (code_point >= 0x1C && code_point <= ' ');
    utf8proc_category_t category = utf8proc_category((utf8proc_int32_t)code_point);
    return code_point == 0x85 || (category >= UTF8PROC_CATEGORY_ZS && category <= UTF8PROC_CATEGORY_ZP);
}

size_t cria_jinja_skip_spaces(cria_str str, size_t from) {
    for (size_t next = from; from < str.len && cria_jinja_is_space(cria_jinja_next_character(str, &next));) from = next;
    return from;
}

cria_str cria_jinja_trim_end(cria_str str) {
    while (str.len) {
        size_t last = cria_utf8_previous(str, str.len), next = last;
        if (!cria_jinja_is_space(cria_jinja_next_character(str, &next))) break;
        str.len = last;
    }
    return str;
}

jinja_text cria_jinja_escape_html(jinja_run *run, jinja_text text) {
    static const char *const entities[256] = {
        ['&'] = "&amp;", ['<'] = "&lt;", ['>'] = "&gt;", ['"'] = "&#34;", ['\''] = "&#39;"};
    jinja_text out = {0};
    for (size_t i = 0; i < text.str.len && cria_jinja_ok(run); i++) {
        const char *entity = entities[(uint8_t)text.str.data[i]];
        cria_str bytes = entity ? cria_str_of(entity) : cria_str_slice(text.str, i, i + 1);
        cria_jinja_append_as(run, &out, bytes, cria_jinja_is_quoted(text, i));
    }
    return cria_jinja_ok(run) ? out : (jinja_text){0};
}
