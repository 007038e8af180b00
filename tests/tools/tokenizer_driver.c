/* tokenizer_driver PATH [N_VOCAB]: loads the tokenizer of a GGUF file or a folder, and answers each line of JSON on
 * standard input with one on standard output. Bytes travel as hexadecimal, so they need not be UTF-8.
 *
 *   {"text": HEX, "flags": N, "quoted": HEX}   ids; "quoted" is optional
 *   {"text": HEX, "second": HEX}               [ids, where the second text begins]
 *   {"ids": [...]}                             text
 *   {"key": KEY}                               that key's value
 *   {"save": PATH}                             null, after writing the keys as a GGUF file
 *   {}                                         the tokenizer's size and special tokens */
#include "convert/convert.h"
#include "text/tokenizer/roles.h"

#include <stdio.h>
#include <stdlib.h>

static cria_error err;

static void check(cria_status status) {
    if (status == CRIA_OK) return;
    fprintf(stderr, "%s\n", err.message);
    _Exit(1);
}

/* No data if the key is absent. */
static cria_str read_hex(const json_t *request, const char *key, cria_arena *arena) {
    cria_str digits = cria_field_str(request, key);
    char *bytes = json_object_get(request, key) ? cria_arena_alloc(arena, digits.len / 2, 1) : NULL;
    for (size_t i = 0; bytes && i < digits.len / 2; i++)
        bytes[i] = (char)strtol((char[]){digits.data[2 * i], digits.data[2 * i + 1], '\0'}, NULL, 16);
    return (cria_str){bytes, digits.len / 2};
}

/* CRIA_NO_TOKEN becomes -1. */
static json_t *id_list(cria_token_span tokens) {
    json_t *list = json_array();
    for (size_t i = 0; i < tokens.len; i++) json_array_append_new(list, json_integer((int32_t)tokens.data[i]));
    return list;
}

static json_t *encode(const cria_tokenizer *tokenizer, const json_t *request) {
    cria_arena arena = {0};
    cria_token_array tokens = {0};
    cria_encode_input input = {.text = read_hex(request, "text", &arena),
                               .flags = (unsigned)json_integer_value(json_object_get(request, "flags")),
                               .is_quoted = (const uint8_t *)read_hex(request, "quoted", &arena).data};
    cria_str second = read_hex(request, "second", &arena);
    uint32_t second_segment = 0;
    if (second.data)
        check(cria_tokenizer_encode_pair(tokenizer, input.text, second, &tokens, &second_segment, &err));
    else
        check(cria_tokenizer_encode(tokenizer, input, &tokens, &err));
    json_t *ids = id_list((cria_token_span){tokens.data, tokens.len});
    cria_free(tokens.data);
    cria_arena_deinit(&arena);
    return second.data ? json_pack("[oi]", ids, second_segment) : ids;
}

static json_t *decode(const cria_tokenizer *tokenizer, const json_t *ids) {
    size_t len = json_array_size(ids);
    cria_token *tokens = cria_malloc(len, sizeof *tokens);
    for (size_t i = 0; i < len; i++) tokens[i] = (cria_token)json_integer_value(json_array_get(ids, i));
    cria_buffer text = {0};
    check(cria_tokenizer_decode(tokenizer, (cria_token_span){tokens, len}, &text, &err));
    json_t *answer = json_stringn(cria_buffer_view(&text).data, text.len);
    cria_buffer_deinit(&text);
    cria_free(tokens);
    return answer;
}

static json_t *element(const cria_meta_entry *entry, size_t index) {
    int64_t integer;
    if (entry->type == CRIA_META_BOOL) return json_boolean(((const uint8_t *)entry->data)[index]);
    if (cria_meta_entry_integer(entry, index, &integer)) return json_integer(integer);
    if (entry->type != CRIA_META_STRING) return json_null();
    cria_str text = ((const cria_str *)entry->data)[index];
    return json_stringn(text.data, text.len);
}

static json_t *value_of(const cria_meta_entry *entry) {
    if (!entry) return json_null();
    if (!entry->is_array) return element(entry, 0);
    json_t *list = json_array();
    for (size_t i = 0; i < entry->len; i++) json_array_append_new(list, element(entry, i));
    return list;
}

static json_t *describe(const cria_tokenizer *tokenizer) {
    cria_token specials[CRIA_N_SPECIALS];
    for (cria_special role = 0; role < CRIA_COUNT(specials); role++)
        specials[role] = cria_tokenizer_special(tokenizer, role);
    return json_pack("{si sb so so so}", "n_vocab", (int)cria_tokenizer_n_vocab(tokenizer), "adds_bos",
                     cria_tokenizer_adds_bos(tokenizer), "specials",
                     id_list((cria_token_span){specials, CRIA_COUNT(specials)}), "end_tokens",
                     id_list(cria_tokenizer_end_tokens(tokenizer)), "suppressed",
                     id_list(cria_tokenizer_suppressed(tokenizer)));
}

/* llama.cpp reads no vocabulary without an architecture. */
static json_t *save(cria_checkpoint *file, const char *path) {
    cria_metadata_set_string(&file->metadata, "general.architecture", cria_str_of("llama"));
    check(cria_convert(file, path, (cria_convert_options){0}, &err));
    return json_null();
}

static json_t *answer(const cria_tokenizer *tokenizer, cria_checkpoint *file, const json_t *request) {
    if (json_object_get(request, "save")) return save(file, cria_field_str(request, "save").data);
    if (json_object_get(request, "text")) return encode(tokenizer, request);
    if (json_object_get(request, "ids")) return decode(tokenizer, json_object_get(request, "ids"));
    if (json_object_get(request, "key"))
        return value_of(cria_metadata_find(&file->metadata, cria_field_str(request, "key").data));
    return describe(tokenizer);
}

int main(int argc, char **argv) {
    cria_checkpoint file = {0};
    cria_tokenizer *tokenizer;
    if (argc < 2) return 2;
    if (cria_path_is_folder(argv[1]))
        check(cria_tokenizer_import(argv[1], argc > 2 ? strtoul(argv[2], NULL, 10) : 0, &file.metadata, &err));
    else
        check(cria_checkpoint_open_gguf(&file, argv[1], &err));
    check(cria_tokenizer_create(&file.metadata, &tokenizer, &err));

    for (json_t *request; (request = json_loadf(stdin, JSON_DISABLE_EOF_CHECK, NULL)); json_decref(request)) {
        json_t *reply = answer(tokenizer, &file, request);
        json_dumpf(reply, stdout, JSON_COMPACT | JSON_ENCODE_ANY);
        putchar('\n');
        json_decref(reply);
    }
    cria_tokenizer_destroy(tokenizer);
    cria_checkpoint_close(&file);
    return 0;
}
