#include "graph/tensors.h"

/* Its bytes are what the map compares, so it has no padding. */
typedef struct {
    const cria_tensor *tensor;
    uintptr_t form;
} entry_key;

static entry_key key_of(const cria_tensor *tensor, cria_tensor_form form) {
    return (entry_key){tensor, form == CRIA_AS_TABLE ? CRIA_AS_MATRIX : form};
}

static cria_str bytes_of(const entry_key *key) {
    return (cria_str){(const char *)key, sizeof *key};
}

static bool holds_weights(cria_type type) {
    return cria_type_describe(type)->block_len > 1 || cria_type_is_float(type);
}

static cria_status add(cria_tensor_list *list, const cria_tensor *tensor, cria_tensor_form form, cria_error *err) {
    if (!tensor) return CRIA_OK;
    if (!holds_weights(tensor->type))
        return cria_fail(err, CRIA_ERR_UNSUPPORTED, "tensor %s has type %s, but weights must be floats or quantised",
                         tensor->name, cria_type_describe(tensor->type)->name);
    entry_key key = key_of(tensor, form);
    uint32_t known = cria_map_get(&list->index, bytes_of(&key));
    if (known != CRIA_NO_ENTRY) {
        if (form == CRIA_AS_MATRIX) list->entries.data[known].form = form;
        return CRIA_OK;
    }
    const entry_key *kept = cria_arena_copy(&list->keys, &key, 1, sizeof key);
    bool is_added = kept && cria_map_put(&list->index, bytes_of(kept), (uint32_t)list->entries.len) &&
                    cria_array_push(&list->entries, (cria_listed_tensor){tensor, form});
    return is_added ? CRIA_OK : cria_no_memory(err);
}

cria_status cria_tensor_list_init(cria_tensor_list *list, const cria_graph *graph, cria_error *err) {
    *list = (cria_tensor_list){0};
    for (const cria_node *node = graph->nodes.data; node < graph->nodes.data + graph->nodes.len; node++) {
        if (!cria_node_is_needed(node)) continue;
        CRIA_TRY(add(list, node->weight, cria_traits_of(node->op).weight, err));
        CRIA_TRY(add(list, node->bias, CRIA_AS_FLOATS, err));
    }
    return CRIA_OK;
}

void cria_tensor_list_deinit(cria_tensor_list *list) {
    cria_free(list->entries.data);
    cria_map_deinit(&list->index);
    cria_arena_deinit(&list->keys);
    *list = (cria_tensor_list){0};
}

static cria_status find(const cria_tensor_list *list, const cria_tensor *tensor, cria_tensor_form form, uint32_t *out,
                        cria_error *err) {
    entry_key key = key_of(tensor, form);
    *out = cria_map_get(&list->index, bytes_of(&key));
    bool is_listed = *out != CRIA_NO_ENTRY && (form == CRIA_AS_TABLE || list->entries.data[*out].form == form);
    if (is_listed || !tensor) return CRIA_OK;
    return cria_fail(err, CRIA_ERR_INTERNAL, "the graph uses tensor %s, which was not uploaded", tensor->name);
}

cria_status cria_tensor_list_find(const cria_tensor_list *list, const cria_node *node, cria_node_entries *out,
                                  cria_error *err) {
    CRIA_TRY(find(list, node->weight, cria_traits_of(node->op).weight, &out->weight, err));
    return find(list, node->bias, CRIA_AS_FLOATS, &out->bias, err);
}
