/* A safetensors file is a u64 length, that many bytes of JSON that describe the tensors, and their data. */
#include "base/json.h"
#include "base/span.h"
#include "format/checkpoint.h"
#include "format/fp8.h"
#include "format/stored.h"

static const struct {
    const char *name;
    cria_type type;
} dtypes[] = {
    {"BF16", CRIA_TYPE_BF16}, {"F16", CRIA_TYPE_F16}, {"F32", CRIA_TYPE_F32}, {"F64", CRIA_TYPE_F64},
    {"I8", CRIA_TYPE_I8},     {"U8", CRIA_TYPE_I8},   {"BOOL", CRIA_TYPE_I8}, {"I16", CRIA_TYPE_I16},
    {"I32", CRIA_TYPE_I32},   {"I64", CRIA_TYPE_I64},
};

static const char *const fp8_dtypes[] = {[CRIA_E4M3] = "F8_E4M3", [CRIA_E5M2] = "F8_E5M2", [CRIA_E8M0] = "F8_E8M0"};

/* CRIA_FP8_COUNT for any other type. */
static cria_fp8 fp8_format(const json_t *dtype) {
    cria_fp8 format = 0;
    while (format < CRIA_FP8_COUNT && !cria_str_is(cria_json_str(dtype), fp8_dtypes[format])) format++;
    return format;
}

static cria_status bad_field(const cria_tensor *tensor, const char *field, cria_error *err) {
    return cria_fail(err, CRIA_ERR_CORRUPT, "tensor %.200s has a wrong \"%s\"; the file is damaged, download it again",
                     tensor->name, field);
}

static bool read_size(const json_t *array, size_t index, size_t *out) {
    const json_t *value = json_array_get(array, index);
    *out = (size_t)json_integer_value(value);
    return json_is_integer(value) && json_integer_value(value) >= 0;
}

static cria_status read_type(const json_t *dtype, cria_tensor *tensor, cria_error *err) {
    if (!json_is_string(dtype)) return bad_field(tensor, "dtype", err);
    tensor->type = CRIA_TYPE_I8;
    if (fp8_format(dtype) != CRIA_FP8_COUNT) return CRIA_OK;
    for (size_t i = 0; i < CRIA_COUNT(dtypes); i++)
        if (cria_str_is(cria_json_str(dtype), dtypes[i].name)) {
            tensor->type = dtypes[i].type;
            return CRIA_OK;
        }
    return cria_fail(err, CRIA_ERR_UNSUPPORTED,
                     "tensor %.100s has the type %.40s, which cria does not read; use the model's BF16 or GGUF release",
                     tensor->name, json_string_value(dtype));
}

static cria_status read_shape(const json_t *shape, cria_tensor *tensor, cria_error *err) {
    if (!json_is_array(shape)) return bad_field(tensor, "shape", err);
    size_t rank = json_array_size(shape), extent;
    for (size_t i = 0; i < rank; i++) {
        size_t *slot = &tensor->shape[cria_min(i, CRIA_MAX_RANK - 1)];
        if (!read_size(shape, rank - 1 - i, &extent) || __builtin_mul_overflow(*slot, extent, slot))
            return bad_field(tensor, "shape", err);
    }
    tensor->rank = cria_max(cria_min(rank, CRIA_MAX_RANK), 1);
    return cria_tensor_check_shape(tensor, err);
}

/* Leaves tensor->in_file unset. */
static cria_status read_tensor(const char *name, const json_t *entry, cria_tensor *tensor, size_t *offset,
                               cria_error *err) {
    *tensor = (cria_tensor){.name = name, .shape = {1, 1, 1, 1}};
    CRIA_TRY(read_type(json_object_get(entry, "dtype"), tensor, err));
    CRIA_TRY(read_shape(json_object_get(entry, "shape"), tensor, err));
    const json_t *offsets = json_object_get(entry, "data_offsets");
    size_t end;
    if (!read_size(offsets, 0, offset) || !read_size(offsets, 1, &end) || end != *offset + cria_tensor_bytes(tensor))
        return bad_field(tensor, "data_offsets", err);
    return CRIA_OK;
}

static cria_status add_tensor(cria_checkpoint *checkpoint, cria_tensor tensor, cria_fp8 format, cria_error *err) {
    if (format == CRIA_FP8_COUNT) return cria_checkpoint_add(checkpoint, tensor, err);
    tensor.name = cria_arena_strdup(&checkpoint->arena, cria_str_of(tensor.name));
    const cria_tensor *bytes = cria_arena_copy(&checkpoint->arena, &tensor, 1, sizeof tensor);
    if (!tensor.name || !bytes) return cria_no_memory(err);
    return cria_checkpoint_add(checkpoint, cria_fp8_tensor(bytes, format), err);
}

static cria_status add_tensors(cria_checkpoint *checkpoint, const cria_header *header, size_t data_start,
                               json_t *entries, cria_error *err) {
    size_t end = 0, used_bytes = 0;
    const char *name;
    const json_t *entry;
    json_object_del(entries, "__metadata__");
    json_object_foreach(entries, name, entry) {
        cria_tensor tensor;
        size_t offset;
        CRIA_TRY(read_tensor(name, entry, &tensor, &offset, err));
        end = cria_max(end, offset + cria_tensor_bytes(&tensor));
        used_bytes += cria_tensor_bytes(&tensor);
        if (data_start + end > header->file_bytes) continue; /* The rest only tell how long the file should be. */
        tensor.in_file = (cria_file_span){header->file, data_start + offset, cria_tensor_bytes(&tensor)};
        CRIA_TRY(add_tensor(checkpoint, tensor, fp8_format(json_object_get(entry, "dtype")), err));
    }
    if (data_start + end > header->file_bytes) return cria_fail_cut_short(header, data_start + end, err);
    if (used_bytes == end) return CRIA_OK;
    return cria_fail(err, CRIA_ERR_CORRUPT,
                     "its tensors overlap or leave gaps; the file is damaged, download it again");
}

static cria_status read_content(cria_checkpoint *checkpoint, cria_header *header, cria_error *err) {
    uint64_t header_bytes;
    if (header->file_bytes <= sizeof header_bytes || header->data[sizeof header_bytes] != '{')
        return cria_fail_wrong_format(header, "safetensors", err);
    memcpy(&header_bytes, header->data, sizeof header_bytes);
    if (header_bytes > CRIA_MAX_HEADER_BYTES)
        return cria_fail(err, CRIA_ERR_LIMIT, "its header claims %zu bytes, and the limit is %d MiB",
                         (size_t)header_bytes, CRIA_MAX_HEADER_BYTES >> 20);
    size_t data_start = sizeof header_bytes + header_bytes;
    CRIA_TRY(cria_header_read_to(header, data_start, err));
    json_t *entries;
    cria_error cause;
    cria_status status =
        cria_json_parse((cria_str){(const char *)header->data + sizeof header_bytes, header_bytes}, &entries, &cause);
    if (status == CRIA_ERR_NO_MEMORY) return cria_no_memory(err);
    if (status != CRIA_OK)
        return cria_fail(err, CRIA_ERR_CORRUPT, "its header is damaged (%.250s); download it again", cause.message);
    status = add_tensors(checkpoint, header, data_start, entries, err);
    json_decref(entries);
    return status;
}

cria_status cria_checkpoint_open_safetensors_file(cria_checkpoint *checkpoint, const char *path, cria_error *err) {
    cria_header header;
    CRIA_TRY(cria_header_open(&header, checkpoint, path, err));
    return cria_header_close(&header, path, read_content(checkpoint, &header, err), err);
}

/* The weight map gives each tensor's file, so a tensor that is still unknown names the next file to read. */
static cria_status read_shards(cria_checkpoint *checkpoint, const char *folder, const char *index_path,
                               json_t *weight_map, cria_error *err) {
    if (json_object_size(weight_map) == 0)
        return cria_fail(err, CRIA_ERR_CORRUPT, "%.300s has no \"weight_map\"; download it again", index_path);
    const char *name;
    const json_t *shard;
    json_object_foreach(weight_map, name, shard) {
        if (cria_checkpoint_find(checkpoint, name)) continue;
        if (!json_is_string(shard) || strchr(json_string_value(shard), '/'))
            return cria_fail(err, CRIA_ERR_CORRUPT, "%.300s must give a file of its own folder for tensor %.100s",
                             index_path, name);
        const char *path = cria_arena_printf(&checkpoint->arena, "%s/%s", folder, json_string_value(shard));
        if (!path) return cria_no_memory(err);
        CRIA_TRY(cria_checkpoint_open_safetensors_file(checkpoint, path, err));
        if (!cria_checkpoint_find(checkpoint, name))
            return cria_fail(err, CRIA_ERR_CORRUPT, "%.300s lacks tensor %.100s; download the model again", path, name);
    }
    return CRIA_OK;
}

cria_status cria_checkpoint_open_safetensors(cria_checkpoint *checkpoint, const char *folder, cria_error *err) {
    const char *single_path = cria_arena_printf(&checkpoint->arena, "%s/model.safetensors", folder);
    const char *index_path = cria_arena_printf(&checkpoint->arena, "%s/model.safetensors.index.json", folder);
    if (!single_path || !index_path) return cria_no_memory(err);
    if (cria_path_exists(single_path)) return cria_checkpoint_open_safetensors_file(checkpoint, single_path, err);
    if (!cria_path_exists(index_path))
        return cria_fail(err, CRIA_ERR_NOT_FOUND,
                         "%.300s has neither model.safetensors nor model.safetensors.index.json; pass a folder that "
                         "does, or a .gguf file",
                         folder);
    json_t *index;
    CRIA_TRY(cria_json_read_file(index_path, &index, err));
    cria_status status = read_shards(checkpoint, folder, index_path, json_object_get(index, "weight_map"), err);
    json_decref(index);
    return status;
}
