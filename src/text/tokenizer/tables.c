#include "text/tokenizer/tables.h"

#include "base/file.h"
#include "base/span.h"

enum { MAX_EXPONENT = 400 };

typedef struct {
    cria_tables *tables;
    const char *at; /* The text ends in a NUL, at which everything stops. */
    size_t line;
    cria_error *err;
} reader;

static cria_status expected(const reader *r, const char *what) {
    return cria_fail(r->err, CRIA_ERR_CORRUPT, "expected %s at line %zu%s", what, r->line,
                     *r->at ? "" : ", but the file is cut short; download it again");
}

/* Skips whitespace, and then `symbol` if it is next. */
static bool accept(reader *r, char symbol) {
    for (; *r->at == ' ' || *r->at == '\n' || *r->at == '\t' || *r->at == '\r'; r->at++) r->line += *r->at == '\n';
    if (*r->at != symbol) return false;
    r->at++;
    return true;
}

/* Moves from within a string to its closing quote, and returns whether there was an escape. */
static bool skip_characters(reader *r) {
    bool has_escape = false;
    for (; *r->at != '"' && (uint8_t)*r->at >= ' '; r->at++) {
        if (*r->at != '\\' || !r->at[1]) continue;
        has_escape = true;
        r->at++;
    }
    return has_escape;
}

static cria_status unescape(reader *r, cria_str *text) {
    json_t *value;
    cria_status status = cria_json_parse((cria_str){text->data - 1, text->len + 2}, &value, r->err);
    if (status != CRIA_OK) return status == CRIA_ERR_NO_MEMORY ? status : expected(r, "a valid escape");
    *text = (cria_str){cria_arena_strdup(&r->tables->unescaped, cria_json_str(value)), json_string_length(value)};
    json_decref(value);
    return text->data ? CRIA_OK : cria_no_memory(r->err);
}

static cria_status read_string(reader *r, cria_str *out) {
    if (!accept(r, '"')) return expected(r, "a string");
    const char *begin = r->at;
    bool has_escape = skip_characters(r);
    *out = (cria_str){begin, (size_t)(r->at - begin)};
    if (*r->at != '"') return expected(r, "the end of a string");
    r->at++;
    return has_escape ? unescape(r, out) : CRIA_OK;
}

/* Appends digits to *value and returns how many it used. Those that do not fit are counted in *n_dropped. */
static int64_t read_digits(reader *r, uint64_t *value, int64_t *n_dropped) {
    int64_t n_used = 0;
    for (; *r->at >= '0' && *r->at <= '9'; r->at++) {
        bool fits = *value < UINT64_MAX / 10;
        if (fits) *value = *value * 10 + (uint64_t)(*r->at - '0');
        ++*(fits ? &n_used : n_dropped);
    }
    return n_used;
}

/* `tokenizers` reads a number as its digits divided by a power of ten. That is often one bit off the nearest double,
 * and the bit decides between segmentations that would tie, so this does the same. */
static cria_status read_number(reader *r, double *out) {
    bool is_negative = accept(r, '-');
    uint64_t digits = 0, written_exponent = 0;
    int64_t exponent = 0, ignored = 0;
    if (!read_digits(r, &digits, &exponent)) return expected(r, "a number");
    if (accept(r, '.')) exponent -= read_digits(r, &digits, &ignored);
    if (accept(r, 'e') || accept(r, 'E')) {
        int sign = accept(r, '+') || !accept(r, '-') ? 1 : -1;
        if (!read_digits(r, &written_exponent, &ignored)) return expected(r, "an exponent");
        exponent += sign * (int64_t)cria_min(written_exponent, MAX_EXPONENT);
    }
    double power = 1;
    for (int64_t i = 0; i < MAX_EXPONENT && (i < exponent || i < -exponent); i++) power *= 10;
    *out = (exponent < 0 ? (double)digits / power : (double)digits * power) * (is_negative ? -1 : 1);
    return CRIA_OK;
}

/* ---- The three kinds of item ---- */

/* "spelling": id */
static cria_status read_numbered_token(reader *r) {
    cria_listed_token token = {0};
    CRIA_TRY(read_string(r, &token.spelling));
    CRIA_TRY(accept(r, ':') ? read_number(r, &token.id) : expected(r, "':'"));
    return cria_array_push(&r->tables->tokens, token) ? CRIA_OK : cria_no_memory(r->err);
}

/* ["spelling", score] */
static cria_status read_scored_token(reader *r) {
    cria_listed_token token = {.id = (double)r->tables->tokens.len};
    CRIA_TRY(accept(r, '[') ? read_string(r, &token.spelling) : expected(r, "'['"));
    CRIA_TRY(accept(r, ',') ? read_number(r, &token.score) : expected(r, "','"));
    if (!accept(r, ']')) return expected(r, "']'");
    return cria_array_push(&r->tables->tokens, token) ? CRIA_OK : cria_no_memory(r->err);
}

/* ["left", "right"] or "left right" */
static cria_status read_merge(reader *r) {
    cria_listed_merge merge = {0};
    bool is_pair = accept(r, '[');
    CRIA_TRY(read_string(r, &merge.left));
    const char *space = is_pair ? NULL : memchr(merge.left.data, ' ', merge.left.len);
    if (space) {
        size_t left_len = (size_t)(space - merge.left.data);
        merge =
            (cria_listed_merge){{merge.left.data, left_len}, cria_str_slice(merge.left, left_len + 1, merge.left.len)};
    }
    if (is_pair && accept(r, ',')) CRIA_TRY(read_string(r, &merge.right));
    if (!merge.left.len || !merge.right.len || (is_pair && !accept(r, ']')))
        return expected(r, "a merge of two tokens");
    return cria_array_push(&r->tables->merges, merge) ? CRIA_OK : cria_no_memory(r->err);
}

/* ---- The file ---- */

typedef struct {
    const char *key;
    char open, close;
    cria_status (*read_item)(reader *r);
} list_kind;

static const list_kind list_kinds[] = {
    {"vocab", '{', '}', read_numbered_token}, {"vocab", '[', ']', read_scored_token}, {"merges", '[', ']', read_merge}};

/* Reads the list under one of the model's keys, if it is one of the two, and leaves only its line ends in `rest`. */
static cria_status lift_list(reader *r, cria_str key, const char **copied, cria_buffer *rest) {
    for (const list_kind *kind = list_kinds; kind < list_kinds + CRIA_COUNT(list_kinds); kind++) {
        if (!cria_str_is(key, kind->key) || !accept(r, kind->open)) continue;
        cria_buffer_append(rest, (cria_str){*copied, (size_t)(r->at - *copied)});
        size_t line = r->line;
        for (bool is_first = true; !accept(r, kind->close); is_first = false)
            CRIA_TRY(is_first || accept(r, ',') ? kind->read_item(r) : expected(r, "','"));
        for (; line < r->line; line++) cria_buffer_append_byte(rest, '\n');
        *copied = r->at - 1;
        break;
    }
    return CRIA_OK;
}

/* Outside the lists it only follows the nesting, and leaves the syntax to Jansson. */
static cria_status lift_lists(reader *r, cria_str file, cria_buffer *rest) {
    const char *copied = r->at;
    bool in_model = false;
    for (ptrdiff_t depth = 0; *r->at;) {
        if (!accept(r, '"')) {
            depth += (*r->at == '{' || *r->at == '[') - (*r->at == '}' || *r->at == ']');
            r->at += *r->at != '\0';
            continue;
        }
        const char *begin = r->at;
        skip_characters(r);
        cria_str key = {begin, (size_t)(r->at - begin)};
        if (!accept(r, '"') || !accept(r, ':')) continue;
        if (depth == 1) in_model = cria_str_is(key, "model");
        if (depth == 2 && in_model) CRIA_TRY(lift_list(r, key, &copied, rest));
    }
    cria_buffer_append(rest, cria_str_slice(file, (size_t)(copied - file.data), file.len));
    return rest->failed ? cria_no_memory(r->err) : CRIA_OK;
}

cria_status cria_tables_read(cria_tables *tables, const char *path, cria_error *err) {
    CRIA_TRY(cria_file_read_text(path, CRIA_JSON_MAX_FILE_BYTES, &tables->file, err));
    cria_str file = cria_buffer_view(&tables->file);
    cria_buffer rest = {0};
    cria_status status = lift_lists(&(reader){tables, file.data, 1, err}, file, &rest);
    if (status == CRIA_OK) status = cria_json_parse(cria_buffer_view(&rest), &tables->rest, err);
    cria_buffer_deinit(&rest);
    if (status == CRIA_OK) return status;
    if (status == CRIA_ERR_INVALID) status = CRIA_ERR_CORRUPT;
    if (err) err->status = status;
    cria_error_prefix(err, "%s", path);
    return status;
}

void cria_tables_deinit(cria_tables *tables) {
    json_decref(tables->rest);
    cria_free(tables->tokens.data);
    cria_free(tables->merges.data);
    cria_buffer_deinit(&tables->file);
    cria_arena_deinit(&tables->unescaped);
    *tables = (cria_tables){0};
}
