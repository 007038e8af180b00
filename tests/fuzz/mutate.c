/* Changing bytes seldom leaves JSON valid, so most mutations of a part that is JSON change its tree instead. */
#include "fuzz/fuzz.h"

#include "base/utf8.h"
#include "support/testing.h"

size_t LLVMFuzzerMutate(uint8_t *data, size_t size_bytes, size_t max_bytes);

enum { N_GRAFTS = 1024 };

static test_random chance;
static json_t *words;  /* The strings of the parser's source, and values at the edges of their types. */
static json_t *grafts; /* Pairs of a key and its value, from earlier inputs. */

static size_t below(size_t bound) {
    return bound ? test_random_below(&chance, bound) : 0;
}

static json_t *any_of(const json_t *array) {
    return json_array_get(array, below(json_array_size(array)));
}

static json_t *any_word(const char *kind) {
    return json_deep_copy(any_of(json_object_get(words, kind)));
}

static json_t *with_changed_bytes(cria_str text) {
    char bytes[1024] = "";
    size_t len = cria_min(text.len, sizeof bytes);
    memcpy(bytes, text.data, len);
    len = LLVMFuzzerMutate((uint8_t *)bytes, cria_max(len, 1), sizeof bytes);
    cria_buffer repaired = {0};
    cria_utf8_repair((cria_str){bytes, len}, false, &repaired);
    json_t *changed = json_stringn(cria_buffer_view(&repaired).data, repaired.len);
    cria_buffer_deinit(&repaired);
    return changed;
}

static json_t *near(json_int_t number) {
    uint64_t n = number, choices[] = {n + 1, n - 1, n * 2, number / 2, n + 32, below(10), below(300)};
    return json_integer((json_int_t)choices[below(CRIA_COUNT(choices))]);
}

/* A new value to stand in for `old`, which may be NULL. */
static json_t *replacement(const json_t *old) {
    if (json_is_string(old) && below(2)) return with_changed_bytes(cria_json_str(old));
    if (json_is_integer(old) && below(2)) return near(json_integer_value(old));
    if (json_is_number(old) && below(4)) return any_word("edges");
    if (json_is_boolean(old) && below(4)) return json_boolean(json_is_false(old));
    if (json_array_size(grafts) && below(3) == 0) return json_deep_copy(json_array_get(any_of(grafts), 1));
    return any_word(below(2) ? "edges" : "strings");
}

static void change(json_t *container);

static bool goes_deeper(const json_t *child) {
    return (json_is_array(child) || json_is_object(child)) && below(8);
}

static void change_array(json_t *array) {
    size_t index = below(json_array_size(array));
    json_t *child = json_array_get(array, index);
    if (goes_deeper(child))
        change(child);
    else if (!child || below(4) == 0)
        json_array_insert_new(array, below(json_array_size(array) + 1),
                              child ? json_deep_copy(child) : replacement(NULL));
    else if (below(4) == 0)
        json_array_remove(array, index);
    else
        json_array_set_new(array, index, replacement(child));
}

static void keep_graft(const char *key, const json_t *value) {
    if (json_array_size(grafts) == N_GRAFTS) json_array_remove(grafts, below(N_GRAFTS));
    if (json_array_size(value) + json_object_size(value) < 16)
        json_array_append_new(grafts, json_pack("[so]", key, json_deep_copy(value)));
}

static void add_member(json_t *object) {
    const json_t *graft = below(2) ? any_of(grafts) : NULL;
    const json_t *key = graft ? json_array_get(graft, 0) : any_of(json_object_get(words, "strings"));
    json_object_set_new(object, json_string_value(key),
                        graft ? json_deep_copy(json_array_get(graft, 1)) : replacement(NULL));
}

static void change_object(json_t *object) {
    void *member = json_object_iter(object);
    for (size_t n = below(json_object_size(object)); n > 0; n--) member = json_object_iter_next(object, member);
    json_t *child = json_object_iter_value(member);
    if (child) keep_graft(json_object_iter_key(member), child);
    if (goes_deeper(child))
        change(child);
    else if (!child || below(3) == 0)
        add_member(object);
    else if (below(5) == 0)
        json_object_del(object, json_object_iter_key(member));
    else
        json_object_iter_set_new(object, member, replacement(child));
}

static void change(json_t *container) {
    (json_is_array(container) ? change_array : change_object)(container);
}

/* Appends the changed part, unless it is not a JSON array or object. */
static bool change_tree(cria_str part, cria_buffer *out) {
    json_t *tree = json_loadb(part.data, part.len, JSON_ALLOW_NUL, NULL);
    if (!tree) return false;
    change(tree);
    char *text = json_dumps(tree, JSON_COMPACT);
    cria_buffer_append(out, cria_str_of(text));
    cria_free(text);
    json_decref(tree);
    return true;
}

/* Within one part, so that a short part beside a long one gets its share. */
static void change_bytes(cria_str part, size_t max_bytes, cria_buffer *out) {
    char *bytes = cria_calloc(max_bytes, 1);
    REQUIRE(bytes);
    memcpy(bytes, part.data, part.len);
    cria_buffer_append(out, (cria_str){bytes, LLVMFuzzerMutate((uint8_t *)bytes, part.len, max_bytes)});
    cria_free(bytes);
}

/* The longer of two drawn at random. */
static cria_str choose_part(cria_str input) {
    cria_str parts[FUZZ_MAX_PARTS];
    size_t n_parts = 0;
    do parts[n_parts++] = fuzz_next_part(&input);
    while (input.len && n_parts < FUZZ_MAX_PARTS);
    cria_str first = parts[below(n_parts)], second = parts[below(n_parts)];
    return first.len > second.len ? first : second;
}

size_t LLVMFuzzerCustomMutator(uint8_t *data, size_t size_bytes, size_t max_bytes, unsigned seed) {
    if (!words) words = json_load_file("words.json", JSON_ALLOW_NUL, NULL), grafts = json_array();
    REQUIRE(words);
    chance.state = seed;
    if (size_bytes == 0 || size_bytes > max_bytes || below(32) == 0)
        return LLVMFuzzerMutate(data, size_bytes, max_bytes);

    cria_str input = {(const char *)data, size_bytes}, part = choose_part(input);
    size_t begin = (size_t)(part.data - input.data);
    cria_buffer out = {0};
    cria_buffer_append(&out, cria_str_slice(input, 0, begin));
    if (below(16) == 0 || !change_tree(part, &out))
        change_bytes(part, cria_max(cria_min(2 * part.len + 64, max_bytes - size_bytes + part.len), 1), &out);
    cria_buffer_append(&out, cria_str_slice(input, begin + part.len, input.len));
    if (out.len > 0 && out.len <= max_bytes) memcpy(data, out.data, size_bytes = out.len);
    cria_buffer_deinit(&out);
    return size_bytes;
}
