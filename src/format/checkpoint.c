#include "format/checkpoint.h"

#include "base/span.h"

void cria_checkpoint_close(cria_checkpoint *checkpoint) {
    for (size_t i = 0; i < checkpoint->files.len; i++) cria_pinned_close(checkpoint->files.data[i]);
    cria_free(checkpoint->files.data);
    cria_free(checkpoint->tensors.data);
    cria_map_deinit(&checkpoint->index);
    cria_arena_deinit(&checkpoint->arena);
    cria_metadata_deinit(&checkpoint->metadata);
    *checkpoint = (cria_checkpoint){0};
}

const cria_tensor *cria_checkpoint_find(const cria_checkpoint *checkpoint, const char *name) {
    uint32_t index = cria_map_get(&checkpoint->index, cria_str_of(name));
    return index == CRIA_MAP_ABSENT ? NULL : checkpoint->tensors.data[index];
}

cria_status cria_checkpoint_add(cria_checkpoint *checkpoint, cria_tensor tensor, cria_error *err) {
    if (cria_checkpoint_find(checkpoint, tensor.name))
        return cria_fail(err, CRIA_ERR_CORRUPT, "tensor %.200s appears twice", tensor.name);
    tensor.name = cria_arena_strdup(&checkpoint->arena, cria_str_of(tensor.name));
    const cria_tensor *copy = cria_arena_copy(&checkpoint->arena, &tensor, 1, sizeof tensor);
    if (!tensor.name || !copy || !cria_array_reserve(&checkpoint->tensors, 1) ||
        !cria_map_put(&checkpoint->index, cria_str_of(tensor.name), (uint32_t)checkpoint->tensors.len))
        return cria_no_memory(err);
    checkpoint->tensors.data[checkpoint->tensors.len++] = copy;
    return CRIA_OK;
}

cria_status cria_checkpoint_pin(cria_checkpoint *checkpoint, const char *path, cria_pinned_file **out,
                                cria_error *err) {
    if (!cria_array_reserve(&checkpoint->files, 1)) return cria_no_memory(err);
    CRIA_TRY(cria_pinned_open(path, out, err));
    checkpoint->files.data[checkpoint->files.len++] = *out;
    return CRIA_OK;
}

cria_checkpoint_size cria_checkpoint_measure(const cria_checkpoint *checkpoint) {
    cria_checkpoint_size size = {0};
    for (size_t i = 0; i < checkpoint->tensors.len; i++) {
        const cria_tensor *tensor = checkpoint->tensors.data[i];
        size_t n_values = tensor->shape[0] * cria_tensor_n_rows(tensor);
        size.n_values += n_values;
        size.n_values_by_type[tensor->type] += n_values;
        size.size_bytes += cria_tensor_bytes(tensor);
    }
    return size;
}
