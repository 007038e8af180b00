#include "text/tokenizer/pattern.h"

#include "base/alloc.h"
#include "base/span.h"

/* Published patterns backtrack a few times over a run, so a match may cost this much; exponential ones are stopped. */
enum { BASE_MATCH_STEPS = 10000000, MATCH_STEPS_PER_BYTE = 32 };
enum { MAX_MATCH_KIB = 256 << 10 };

static void *allocate(size_t size_bytes, void *user) {
    (void)user;
    return cria_malloc(size_bytes, 1);
}

static void release(void *memory, void *user) {
    (void)user;
    cria_free(memory);
}

pcre2_general_context *cria_pattern_allocator(void) {
    return pcre2_general_context_create(allocate, release, NULL);
}

static cria_status compile(cria_pattern *pattern, cria_str source, uint32_t options, cria_error *err) {
    pcre2_general_context *memory = cria_pattern_allocator();
    pcre2_compile_context *context = memory ? pcre2_compile_context_create(memory) : NULL;
    int fault = PCRE2_ERROR_HEAP_FAILED;
    size_t offset;
    if (context)
        pattern->regex =
            pcre2_compile((PCRE2_SPTR)source.data, source.len, PCRE2_UTF | options, &fault, &offset, context);
    pcre2_compile_context_free(context);
    pcre2_general_context_free(memory);
    if (pattern->regex) {
        pcre2_jit_compile(pattern->regex, PCRE2_JIT_COMPLETE); /* If it cannot, the interpreter finds the same. */
        return CRIA_OK;
    }
    if (fault == PCRE2_ERROR_HEAP_FAILED) return cria_no_memory(err);
    PCRE2_UCHAR reason[128];
    pcre2_get_error_message(fault, reason, sizeof reason);
    return cria_fail(err, CRIA_ERR_UNSUPPORTED, "cannot compile the pattern \"%.*s\": %s", CRIA_STR_ARG(source),
                     reason);
}

/* ---- From Oniguruma's dialect to PCRE2's ---- */

/* The members of an escaped class on which the two differ, or NULL. PCRE2's \s also has U+180E. */
static const char *members_of(char letter) {
    if (letter == 's' || letter == 'S') return "\\t-\\r\\x{85}\\p{Z}";
    if (letter == 'w' || letter == 'W') return "\\p{L}\\p{M}\\p{Nd}\\p{Nl}\\p{Pc}";
    return NULL;
}

/* From 10.40 on, PCRE2 counts the punctuation that these scripts share as theirs. */
static bool is_widened_script(cria_str name) {
    return PCRE2_MINOR >= 40 && cria_str_is_among(name, "Han Hiragana Katakana Hangul Bopomofo");
}

/* Returns how many bytes of `rest`, which starts with a backslash, it used. */
static size_t translate_escape(cria_str rest, bool in_class, cria_buffer *out) {
    char letter = rest.data[1];
    const char *members = members_of(letter);
    bool negated = letter < 'a';
    if (members && !in_class) cria_buffer_printf(out, "[%s%s]", negated ? "^" : "", members);
    if (members && in_class && !negated) cria_buffer_append(out, cria_str_of(members));
    if (members && (!in_class || !negated)) return 2;
    if (letter == 'u' && rest.len >= 6) {
        cria_buffer_printf(out, "\\x{%.4s}", rest.data + 2);
        return 6;
    }
    const char *brace =
        rest.len > 2 && rest.data[2] == '{' && strchr("pPx", letter) ? memchr(rest.data, '}', rest.len) : NULL;
    size_t len = brace ? (size_t)(brace + 1 - rest.data) : 2;
    if (brace && is_widened_script(cria_str_slice(rest, 3, len - 1)))
        cria_buffer_printf(out, "\\%c{sc:%.*s", letter, (int)len - 3, rest.data + 3);
    else
        cria_buffer_append(out, cria_str_slice(rest, 0, len));
    return len;
}

/* The syntax at the start of `rest` if PCRE2 would accept it with another meaning, or NULL. */
static const char *misread_syntax(cria_str rest, bool in_class) {
    static const char *const outside[] = {"}+", "{,", "\\h", "(?m", NULL}, *const inside[] = {"&&", "[^", "[:", NULL};
    for (const char *const *syntax = in_class ? inside : outside; *syntax; syntax++)
        if (cria_str_starts_with(rest, cria_str_of(*syntax))) return *syntax;
    return NULL;
}

/* The two parts of the class [ALL&&[^EXCEPT]], if `rest` starts with one. Returns its length, or 0. */
static size_t find_difference(cria_str rest, cria_str *all, cria_str *except) {
    static const cria_str sign = CRIA_STR("&&[^");
    if (rest.data[0] != '[' || cria_str_starts_with(rest, cria_str_of("[^"))) return 0;
    size_t end = cria_min(cria_str_find(rest, cria_str_of("]")), rest.len);
    size_t middle = cria_str_find(cria_str_slice(rest, 0, end), sign);
    if (middle == SIZE_MAX || !cria_str_starts_with(cria_str_slice(rest, end, rest.len), cria_str_of("]]"))) return 0;
    *all = cria_str_slice(rest, 1, middle);
    *except = cria_str_slice(rest, middle + sign.len, end);
    return end + 2;
}

/* `class_depth` is 1 for the members of a class, and otherwise 0. */
static cria_status translate(cria_str regex, size_t class_depth, cria_buffer *out, cria_error *err) {
    for (cria_str rest = regex; rest.len;) {
        cria_str all, except;
        size_t difference_len = class_depth ? 0 : find_difference(rest, &all, &except);
        if (difference_len) {
            cria_buffer_append(out, cria_str_of("(?:(?!["));
            CRIA_TRY(translate(except, 1, out, err));
            cria_buffer_append(out, cria_str_of("])["));
            CRIA_TRY(translate(all, 1, out, err));
            cria_buffer_append(out, cria_str_of("])"));
            rest = cria_str_slice(rest, difference_len, rest.len);
            continue;
        }
        const char *misread = misread_syntax(rest, class_depth);
        if (misread)
            return cria_fail(err, CRIA_ERR_UNSUPPORTED, "\"%s\" is not supported in the pattern \"%.*s\"", misread,
                             CRIA_STR_ARG(regex));
        size_t used = 1;
        char next = rest.data[0];
        /* A class within a class is their union, so the inner brackets go. */
        bool is_inner_bracket = (next == '[' && class_depth++ > 0) || (next == ']' && class_depth && --class_depth > 0);
        if (next == '\\' && rest.len > 1)
            used = translate_escape(rest, class_depth, out);
        else if (!is_inner_bracket)
            cria_buffer_append_byte(out, next);
        rest = cria_str_slice(rest, used, rest.len);
    }
    return out->failed ? cria_no_memory(err) : CRIA_OK;
}

/* Some published patterns scan a whole run from each of its characters. These find the same in linear time. */
static cria_str quickened(cria_str regex) {
    if (cria_str_is(regex, CRIA_AYA_DIGITS_PATTERN))
        return cria_str_of("\\G(?<=\\d)\\d{3}|\\d{1,3}(?=(?:\\d{3})*+(?!\\w))|\\d+(*SKIP)(*FAIL)");
    return cria_str_is(regex, "\\s+$") ? cria_str_of("(?:\\G|(?<!\\s))\\s+$") : regex;
}

cria_status cria_pattern_init_regex(cria_pattern *pattern, cria_str regex, cria_error *err) {
    cria_buffer translated = {0};
    cria_status status = translate(quickened(regex), 0, &translated, err);
    uint32_t options = PCRE2_UCP | PCRE2_MULTILINE | PCRE2_NEVER_BACKSLASH_C;
    if (status == CRIA_OK) status = compile(pattern, cria_buffer_view(&translated), options, err);
    cria_buffer_deinit(&translated);
    return status;
}

cria_status cria_pattern_init_string(cria_pattern *pattern, cria_str string, cria_error *err) {
    return compile(pattern, string, PCRE2_LITERAL, err);
}

cria_status cria_pattern_init(cria_pattern *pattern, const json_t *declared, cria_error *err) {
    const json_t *string = json_object_get(declared, "String"), *regex = json_object_get(declared, "Regex");
    if (json_is_string(string)) return cria_pattern_init_string(pattern, cria_json_str(string), err);
    if (json_is_string(regex)) return cria_pattern_init_regex(pattern, cria_json_str(regex), err);
    return cria_fail(err, CRIA_ERR_CORRUPT, "a pattern has neither \"String\" nor \"Regex\"");
}

void cria_pattern_deinit(cria_pattern *pattern) {
    pcre2_code_free(pattern->regex);
    *pattern = (cria_pattern){0};
}

/* ---- Matching ---- */

void cria_search_deinit(cria_search *search) {
    pcre2_match_data_free(search->data);
    pcre2_match_context_free(search->limits);
    *search = (cria_search){0};
}

static bool prepare(cria_search *search) {
    if (search->limits) return true;
    pcre2_general_context *memory = cria_pattern_allocator();
    if (memory && !search->data) search->data = pcre2_match_data_create(1, memory);
    if (memory && search->data) search->limits = pcre2_match_context_create(memory);
    if (search->limits) pcre2_set_heap_limit(search->limits, MAX_MATCH_KIB);
    pcre2_general_context_free(memory);
    return search->limits;
}

static cria_status find_regex(const pcre2_code *regex, cria_search *search, cria_str text, size_t from,
                              cria_match *match, cria_error *err) {
    if (!prepare(search)) return cria_no_memory(err);
    pcre2_set_match_limit(search->limits, cria_min(BASE_MATCH_STEPS + MATCH_STEPS_PER_BYTE * text.len, UINT32_MAX));
    int result =
        pcre2_match(regex, (PCRE2_SPTR)text.data, text.len, from, PCRE2_NO_UTF_CHECK, search->data, search->limits);
    /* Each repeat of a group takes some of the compiled code's small stack. */
    if (result == PCRE2_ERROR_JIT_STACKLIMIT)
        result = pcre2_match(regex, (PCRE2_SPTR)text.data, text.len, from, PCRE2_NO_UTF_CHECK | PCRE2_NO_JIT,
                             search->data, search->limits);
    if (result == PCRE2_ERROR_NOMATCH) return CRIA_OK;
    if (result == PCRE2_ERROR_NOMEMORY) return cria_no_memory(err);
    const size_t *offsets = pcre2_get_ovector_pointer(search->data);
    if (result < 0 || offsets[0] < from || offsets[1] < offsets[0])
        return cria_fail(err, CRIA_ERR_LIMIT, "the tokenizer's pattern backtracks too much on this text");
    *match = (cria_match){true, offsets[0], offsets[1]};
    return CRIA_OK;
}

static cria_status find(const cria_pattern *pattern, cria_search *search, cria_str text, size_t from, cria_match *match,
                        cria_error *err) {
    *match = (cria_match){false, text.len, text.len};
    if (from == text.len) return CRIA_OK;
    if (pattern->regex) return find_regex(pattern->regex, search, text, from, match, err);
    for (size_t end = from; from < text.len && !match->found; from = end)
        if (pattern->class(cria_next_character(text, &end))) *match = (cria_match){true, from, end};
    return CRIA_OK;
}

cria_status cria_pattern_next(const cria_pattern *pattern, cria_search *search, cria_str text, cria_match *match,
                              cria_error *err) {
    cria_match previous = *match;
    CRIA_TRY(find(pattern, search, text, previous.end, match, err));
    /* An empty match where the last one ended does not count. */
    if (!previous.found || !match->found || match->end > previous.end) return CRIA_OK;
    cria_next_character(text, &previous.end);
    return find(pattern, search, text, previous.end, match, err);
}
