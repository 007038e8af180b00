#include "fuzz/fuzz.h"

#include "format/gguf.h"

#include <stdio.h>
#include <stdlib.h>
#include <unistd.h>

enum { MAX_WEIGHT_BYTES = 1 << 20 }; /* A file that needs more is cut short. */

static void write_with_weights(const char *path, cria_str head, size_t weight_bytes, cria_str letters) {
    enum { NEAR_ONE = 0x3e, NOT_A_NUMBER = 0xff }; /* Repeated, in each of the float types. */
    static char weights[MAX_WEIGHT_BYTES];
    weight_bytes = cria_min(weight_bytes, sizeof weights);
    memset(weights, fuzz_has(letters, 'z') ? 0 : fuzz_has(letters, 'n') ? NOT_A_NUMBER : NEAR_ONE, weight_bytes);
    unlink(path);
    if (head.len == 0) return;
    FILE *file = fopen(path, "wb");
    REQUIRE(file);
    fwrite(head.data, 1, head.len, file);
    fwrite(weights, 1, weight_bytes, file);
    REQUIRE(!ferror(file) && fclose(file) == 0);
}

void fuzz_write_file(const char *path, cria_str content) {
    write_with_weights(path, content, 0, cria_str_of(""));
}

static void put(cria_buffer *out, uint64_t number, size_t size_bytes) {
    cria_buffer_append(out, (cria_str){(const char *)&number, size_bytes});
}

static void put_text(cria_buffer *out, cria_str text) {
    put(out, text.len, 8);
    cria_buffer_append(out, text);
}

/* ---- GGUF ---- */

static cria_meta_type type_for(const json_t *value) {
    json_int_t integer = json_integer_value(value);
    if (json_is_string(value)) return CRIA_META_STRING;
    if (json_is_boolean(value)) return CRIA_META_BOOL;
    if (json_is_real(value)) return CRIA_META_F32;
    return integer == (int32_t)integer ? CRIA_META_I32 : integer > 0 ? CRIA_META_U64 : CRIA_META_I64;
}

static void put_element(cria_buffer *out, cria_meta_type type, const json_t *value) {
    if (type == CRIA_META_STRING)
        put_text(out, cria_json_str(value));
    else if (type == CRIA_META_F32)
        cria_buffer_append(out, (cria_str){(const char *)&(float){json_number_value(value)}, sizeof(float)});
    else if (type == CRIA_META_F64)
        cria_buffer_append(out, (cria_str){(const char *)&(double){json_number_value(value)}, sizeof(double)});
    else
        put(out, json_integer_value(value) + json_is_true(value), cria_meta_type_size(type));
}

/* An array's first element decides its type, unless it is written as {"type": N, "values": [...]}. */
static void put_value(cria_buffer *out, const json_t *value) {
    const json_t *array = json_is_object(value) ? json_object_get(value, "values") : value;
    cria_meta_type type = json_is_object(value) ? json_integer_value(json_object_get(value, "type"))
                                                : type_for(json_is_array(value) ? json_array_get(value, 0) : value);
    if (json_is_array(array)) put(out, CRIA_META_ARRAY, 4);
    put(out, type, 4);
    if (json_is_array(array))
        put(out, json_array_size(array), 8);
    else
        put_element(out, type, value);
    for (size_t i = 0; i < json_array_size(array); i++) put_element(out, type, json_array_get(array, i));
}

/* Gives the tensor's size. */
static size_t put_tensor(cria_buffer *out, const json_t *fields, size_t offset) {
    size_t rank = cria_max(json_array_size(fields), 1) - 1, n_values = 1;
    uint32_t type = json_integer_value(json_array_get(fields, 0));
    put(out, rank, 4);
    for (size_t i = 1; i <= rank; i++) {
        put(out, json_integer_value(json_array_get(fields, i)), 8);
        n_values *= json_integer_value(json_array_get(fields, i));
    }
    put(out, type, 4);
    put(out, offset, 8);
    return cria_type_describe(type) ? cria_type_bytes(type, n_values) : 0;
}

void fuzz_write_gguf(const char *path, cria_str part, cria_str letters) {
    json_t *described = json_loadb(part.data, part.len, JSON_ALLOW_NUL, NULL), *value;
    json_t *keys = json_object_get(described, "keys"), *tensors = json_object_get(described, "tensors");
    cria_buffer head = {0};
    cria_buffer_append(&head, cria_str_of(CRIA_GGUF_MAGIC));
    put(&head, CRIA_GGUF_VERSION, 4);
    put(&head, json_object_size(tensors), 8);
    put(&head, json_object_size(keys), 8);
    const char *name;
    json_object_foreach(keys, name, value) {
        put_text(&head, cria_str_of(name));
        put_value(&head, value);
    }
    size_t end = 0;
    json_object_foreach(tensors, name, value) {
        put_text(&head, cria_str_of(name));
        end = cria_round_up(end, CRIA_GGUF_ALIGNMENT);
        end += put_tensor(&head, value, end);
    }
    while (head.len % CRIA_GGUF_ALIGNMENT) put(&head, 0, 1);
    write_with_weights(path, described ? cria_buffer_view(&head) : part, end, letters);
    cria_buffer_deinit(&head);
    json_decref(described);
}

/* ---- safetensors ---- */

static size_t stored_bytes(const json_t *tensor) {
    const char *dtype = cria_json_str(json_object_get(tensor, "dtype")).data;
    size_t size = cria_max(strtoul(dtype + strcspn(dtype, "123456789"), NULL, 10) / 8, 1); /* BF16, F8_E4M3, BOOL */
    const json_t *shape = json_object_get(tensor, "shape");
    for (size_t i = 0; i < json_array_size(shape); i++) size *= json_integer_value(json_array_get(shape, i));
    return size;
}

void fuzz_write_safetensors(const char *path, cria_str part, cria_str letters) {
    json_t *described = json_loadb(part.data, part.len, JSON_ALLOW_NUL, NULL), *tensor;
    const char *name;
    size_t end = 0;
    json_object_foreach(described, name, tensor) {
        size_t begin = end;
        end += stored_bytes(tensor);
        if (!json_object_get(tensor, "data_offsets"))
            json_object_set_new(tensor, "data_offsets", json_pack("[II]", (json_int_t)begin, (json_int_t)end));
    }
    char *text = json_dumps(described, JSON_COMPACT);
    cria_buffer head = {0};
    put_text(&head, cria_str_of(text));
    write_with_weights(path, described ? cria_buffer_view(&head) : part, end, letters);
    cria_buffer_deinit(&head);
    cria_free(text);
    json_decref(described);
}
