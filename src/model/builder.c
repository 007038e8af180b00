#include "model/builder.h"

#include "text/tokenizer/pipeline.h"

#include <float.h>
#include <inttypes.h>
#include <math.h>
#include <stdlib.h>

/* ---- Settings ---- */

static cria_name full_key(const cria_builder *b, const char *key) {
    return cria_name_of("%s.%s", b->architecture->name, key);
}

/* Shared code reads these, but they mean something only in the families whose defaults list them. Converters write some
 * for other families too, where llama.cpp ignores them: Devstral 2 is a llama with a yarn_log_multiplier. */
static const char *const FAMILY_KEYS[] = {
    "attention.sliding_window",
    "attention.temperature_scale",
    "expert_gating_func",
    "expert_weights_norm",
    "expert_weights_scale",
    "final_logit_softcapping",
    "loop.count",
    "nextn_predict_layers",
    "rope.scaling.yarn_log_multiplier",
};

const cria_meta_entry *cria_setting(const cria_builder *b, const char *key) {
    for (size_t i = 0; i < CRIA_COUNT(FAMILY_KEYS); i++)
        if (strcmp(key, FAMILY_KEYS[i]) == 0 && !cria_architecture_default(b->architecture, key)) return NULL;
    return cria_metadata_find(&b->checkpoint->metadata, full_key(b, key).text);
}

static void require_setting(cria_builder *b, const char *key) {
    if (!cria_setting(b, key) && !cria_architecture_default(b->architecture, key))
        cria_graph_fail(b->g, CRIA_ERR_CORRUPT, "the key %s is missing", full_key(b, key).text);
}

static double default_or(const cria_builder *b, const char *key, double fallback) {
    const double *value = cria_architecture_default(b->architecture, key);
    return value ? *value : fallback;
}

/* False, after a failure, if the entry is a list that does not fit the layers. */
static bool fits_layers(cria_builder *b, const cria_meta_entry *entry) {
    if (!entry->is_array || (b->layer != CRIA_NO_LAYER && entry->len >= b->n_layers && entry->len <= b->n_blocks))
        return true;
    cria_graph_fail(b->g, CRIA_ERR_CORRUPT, "%s is a list of %zu, but must be one number%s", entry->key, entry->len,
                    b->layer == CRIA_NO_LAYER ? "" : " or have one for each layer");
    return false;
}

size_t cria_count_or(cria_builder *b, const char *key, size_t fallback) {
    const cria_meta_entry *entry = cria_setting(b, key);
    if (!entry) return (size_t)default_or(b, key, (double)fallback);

    size_t index = entry->is_array ? b->layer : 0;
    int64_t value = 0, least = fallback > 0;
    if (!fits_layers(b, entry)) return fallback;
    if (!cria_meta_entry_integer(entry, index, &value))
        cria_graph_fail(b->g, CRIA_ERR_CORRUPT, "%s must be a whole number", entry->key);
    else if (value < least || value > CRIA_MAX_COUNT)
        cria_graph_fail(b->g, CRIA_ERR_CORRUPT, "%s is %" PRId64 ", but must be from %" PRId64 " to %d", entry->key,
                        value, least, CRIA_MAX_COUNT);
    return cria_graph_failed(b->g) ? fallback : (size_t)value;
}

size_t cria_count(cria_builder *b, const char *key) {
    require_setting(b, key);
    return cria_count_or(b, key, 1);
}

bool cria_flag_or(cria_builder *b, const char *key, bool fallback) {
    return cria_setting(b, key) ? cria_count_or(b, key, 0) != 0 : default_or(b, key, fallback) != 0;
}

static float real_of_layer(cria_builder *b, const cria_meta_entry *list) {
    double value = 0;
    if (!fits_layers(b, list) || (cria_meta_entry_real(list, b->layer, &value) && fabs(value) <= FLT_MAX))
        return (float)value;
    cria_graph_fail(b->g, CRIA_ERR_CORRUPT, "%s must list finite numbers", list->key);
    return 0;
}

float cria_real_or(cria_builder *b, const char *key, float fallback) {
    float value = (float)default_or(b, key, fallback);
    cria_error err;
    const cria_meta_entry *entry = cria_setting(b, key);
    if (entry && entry->is_array && b->layer != CRIA_NO_LAYER)
        value = real_of_layer(b, entry);
    else if (entry && cria_metadata_f32(&b->checkpoint->metadata, full_key(b, key).text, &value, &err) != CRIA_OK)
        cria_graph_fail(b->g, err.status, "%s", err.message);
    if (value < 0)
        cria_graph_fail(b->g, CRIA_ERR_CORRUPT, "%s is %g, but cannot be negative", full_key(b, key).text, value);
    return cria_graph_failed(b->g) ? fallback : value;
}

float cria_real(cria_builder *b, const char *key) {
    require_setting(b, key);
    return cria_real_or(b, key, 1);
}

cria_str cria_word_or(cria_builder *b, const char *key, const char *fallback) {
    cria_str word = cria_str_of(fallback);
    cria_error err;
    if (cria_metadata_string(&b->checkpoint->metadata, full_key(b, key).text, &word, &err) != CRIA_OK)
        cria_graph_fail(b->g, err.status, "%s", err.message);
    return word;
}

bool cria_is_per_layer(const cria_builder *b, const char *key) {
    const cria_meta_entry *entry = cria_setting(b, key);
    return entry && entry->is_array;
}

bool cria_may_be_lost(const cria_builder *b, const char *key) {
    return !cria_setting(b, key) && !cria_metadata_find(&b->checkpoint->metadata, CRIA_KEY_PIPELINE);
}

/* ---- Weights ---- */

static cria_name weight_name(const cria_builder *b, const char *name, const char *suffix) {
    if (b->layer == CRIA_NO_LAYER) return cria_name_of("%s%s", name, suffix);
    return cria_name_of("%s.%zu.%s%s", b->block_name, b->layer, name, suffix);
}

bool cria_has_weight(const cria_builder *b, const char *name, const char *suffix) {
    return cria_checkpoint_find(b->checkpoint, weight_name(b, name, suffix).text) != NULL;
}

const cria_tensor *cria_optional_shared_weight(cria_builder *b, const char *name) {
    const cria_tensor *tensor = cria_checkpoint_find(b->checkpoint, name);
    if (tensor && !cria_map_put(&b->used, cria_str_of(tensor->name), 0))
        cria_graph_fail(b->g, CRIA_ERR_NO_MEMORY, "out of memory");
    return tensor;
}

const cria_tensor *cria_optional_weight(cria_builder *b, const char *name, const char *suffix) {
    return cria_optional_shared_weight(b, weight_name(b, name, suffix).text);
}

const cria_tensor *cria_weight(cria_builder *b, const char *name, const char *suffix) {
    const cria_tensor *tensor = cria_optional_weight(b, name, suffix);
    if (!tensor) cria_graph_fail(b->g, CRIA_ERR_CORRUPT, "tensor %s is missing", weight_name(b, name, suffix).text);
    return tensor;
}

void cria_keep_vector(cria_builder *b, const cria_tensor *tensor) {
    cria_error err;
    if (tensor && cria_tensor_keep(tensor, &err) != CRIA_OK) cria_graph_fail(b->g, err.status, "%s", err.message);
}

void cria_read_vector(cria_builder *b, const cria_tensor *tensor, float *out) {
    cria_error err;
    cria_tensor_decode(tensor, 0, 0, tensor->shape[0], out);
    if (cria_tensor_check(tensor, &err) != CRIA_OK) cria_graph_fail(b->g, err.status, "%s", err.message);
}

/* ---- The builder's life ---- */

static cria_loop read_loop(cria_builder *b) {
    cria_loop loop = {.n_passes = cria_count_or(b, "loop.count", 1)};
    if (loop.n_passes == 1) return loop;
    loop.start = cria_count(b, "loop.start");
    loop.end = cria_count(b, "loop.end");
    if (loop.start >= loop.end || loop.end > b->n_layers)
        cria_graph_fail(b->g, CRIA_ERR_CORRUPT, "loop.start and loop.end must enclose some of the %zu layers",
                        b->n_layers);
    else if ((loop.n_passes - 1) * (loop.end - loop.start) > CRIA_MAX_LAYERS - b->n_layers)
        cria_graph_fail(b->g, CRIA_ERR_LIMIT, "loop.count is %zu; the limit is %d layers in all", loop.n_passes,
                        CRIA_MAX_LAYERS);
    return cria_graph_failed(b->g) ? (cria_loop){.n_passes = 1} : loop;
}

static void read_sizes(cria_builder *b) {
    enum { MAX_STREAMS = 16 };
    const cria_meta_entry *tokens = cria_metadata_find(&b->checkpoint->metadata, "tokenizer.ggml.tokens");
    b->n_vocab = tokens ? tokens->len : cria_count(b, "vocab_size");
    b->d_model = cria_count(b, "embedding_length");
    b->n_blocks = cria_count(b, "block_count");
    size_t n_draft_blocks = cria_count_or(b, "nextn_predict_layers", 0);
    if (b->n_blocks > CRIA_MAX_LAYERS)
        cria_graph_fail(b->g, CRIA_ERR_LIMIT, "block_count is %zu; the limit is %d", b->n_blocks, CRIA_MAX_LAYERS);
    if (n_draft_blocks >= b->n_blocks)
        cria_graph_fail(b->g, CRIA_ERR_CORRUPT, "nextn_predict_layers is %zu, which leaves no layers", n_draft_blocks);
    b->n_streams = cria_count_or(b, "hyper_connection.count", 1);
    if (b->n_streams > MAX_STREAMS)
        cria_graph_fail(b->g, CRIA_ERR_LIMIT, "hyper_connection.count is %zu; the limit is %d", b->n_streams,
                        MAX_STREAMS);
    b->n_layers = cria_graph_failed(b->g) ? 0 : b->n_blocks - n_draft_blocks;
    b->loop = read_loop(b);
}

cria_status cria_builder_status(const cria_builder *b, cria_error *err) {
    if (err && cria_graph_failed(b->g)) *err = b->g->error;
    return b->g->error.status;
}

cria_status cria_builder_init_as(cria_builder *b, const cria_architecture *architecture,
                                 const cria_checkpoint *checkpoint, cria_error *err) {
    *b = (cria_builder){
        .checkpoint = checkpoint, .architecture = architecture, .block_name = "blk", .layer = CRIA_NO_LAYER};
    if (checkpoint->tensors.len == 0)
        return cria_fail(err, CRIA_ERR_CORRUPT, "this file has no weights, so it can only tokenise");
    CRIA_TRY(cria_graph_create(&b->g, err));
    read_sizes(b);
    return cria_builder_status(b, err);
}

void cria_builder_deinit(cria_builder *b) {
    cria_graph_destroy(b->g);
    cria_graph_destroy(b->pooled);
    cria_map_deinit(&b->used);
}

bool cria_next_layer(cria_builder *b, cria_value x) {
    if (cria_width(b->g, x) != b->n_streams * b->d_model)
        cria_graph_fail(b->g, CRIA_ERR_CORRUPT, "embedding_length is %zu, but the weights give %zu", b->d_model,
                        cria_width(b->g, x) / b->n_streams);
    if (cria_graph_failed(b->g)) {
        if (b->layer != CRIA_NO_LAYER) cria_error_prefix(&b->g->error, "layer %zu", b->layer);
        b->layer = CRIA_NO_LAYER;
        return false;
    }
    cria_graph_mark_boundary(b->g, x);
    size_t next = b->layer == CRIA_NO_LAYER ? 0 : b->layer + 1;
    if (next == b->loop.end) {
        b->pass = (b->pass + 1) % b->loop.n_passes;
        if (b->pass > 0) next = b->loop.start;
    }
    b->layer = next < b->n_layers ? next : CRIA_NO_LAYER;
    return b->layer != CRIA_NO_LAYER;
}

static bool is_in_draft_block(const cria_builder *b, const char *name) {
    static const cria_str prefix = CRIA_STR("blk.");
    if (!cria_str_starts_with(cria_str_of(name), prefix)) return false;
    unsigned long block = strtoul(name + prefix.len, NULL, 10);
    return block >= b->n_layers && block < b->n_blocks;
}

cria_status cria_builder_finish(cria_builder *b, cria_graph **out, cria_error *err) {
    for (size_t i = 0; i < b->checkpoint->tensors.len; i++) {
        const char *name = b->checkpoint->tensors.data[i]->name;
        if (cria_map_get(&b->used, cria_str_of(name)) == CRIA_MAP_ABSENT && !is_in_draft_block(b, name))
            cria_graph_fail(b->g, CRIA_ERR_UNSUPPORTED, "unknown tensor %.200s: cria's %s has no use for it", name,
                            b->architecture->name);
    }
    CRIA_TRY(cria_graph_finish(b->g, err));
    *out = b->g;
    b->g = NULL;
    return CRIA_OK;
}
