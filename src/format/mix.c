#include "format/mix.h"

#include "base/log.h"
#include "base/span.h"

#include <stdio.h>
#include <stdlib.h>
#include <strings.h>

typedef struct {
    const char *name;
    cria_type usual;
    cria_type output;   /* The matrix that yields the logits. */
    cria_type favoured; /* The value and down projections of about half the layers. */
} mix_rules;

static const mix_rules mixes[] = {
    {"F32", CRIA_TYPE_F32, CRIA_TYPE_F32, CRIA_TYPE_F32},
    {"F16", CRIA_TYPE_F16, CRIA_TYPE_F16, CRIA_TYPE_F16},
    {"BF16", CRIA_TYPE_BF16, CRIA_TYPE_BF16, CRIA_TYPE_BF16},
    {"Q8_0", CRIA_TYPE_Q8_0, CRIA_TYPE_Q8_0, CRIA_TYPE_Q8_0},
    {"Q6_K", CRIA_TYPE_Q6_K, CRIA_TYPE_Q6_K, CRIA_TYPE_Q6_K},
    {"Q5_K_M", CRIA_TYPE_Q5_K, CRIA_TYPE_Q6_K, CRIA_TYPE_Q6_K},
    {"Q4_K_M", CRIA_TYPE_Q4_K, CRIA_TYPE_Q6_K, CRIA_TYPE_Q6_K},
    {"Q4_0", CRIA_TYPE_Q4_0, CRIA_TYPE_Q6_K, CRIA_TYPE_Q4_0},
};

/* The values of general.file_type, which has a numbering of its own. */
static const char *const file_types[] = {
    [0] = "F32",     [1] = "F16",     [2] = "Q4_0",       [3] = "Q4_1",    [7] = "Q8_0",     [8] = "Q5_0",
    [9] = "Q5_1",    [10] = "Q2_K",   [11] = "Q3_K_S",    [12] = "Q3_K_M", [13] = "Q3_K_L",  [14] = "Q4_K_S",
    [15] = "Q4_K_M", [16] = "Q5_K_S", [17] = "Q5_K_M",    [18] = "Q6_K",   [19] = "IQ2_XXS", [20] = "IQ2_XS",
    [21] = "Q2_K_S", [22] = "IQ3_XS", [23] = "IQ3_XXS",   [24] = "IQ1_S",  [25] = "IQ4_NL",  [26] = "IQ3_S",
    [27] = "IQ3_M",  [28] = "IQ2_S",  [29] = "IQ2_M",     [30] = "IQ4_XS", [31] = "IQ1_M",   [32] = "BF16",
    [36] = "TQ1_0",  [37] = "TQ2_0",  [38] = "MXFP4_MOE", [39] = "NVFP4",  [40] = "Q1_0",    [41] = "Q2_0",
};

static cria_status find_mix(const char *name, const mix_rules **out, cria_error *err) {
    char known[128] = "";
    for (size_t i = 0, len = 0; i < CRIA_COUNT(mixes); i++) {
        *out = &mixes[i];
        if (strcasecmp(name, mixes[i].name) == 0) return CRIA_OK;
        len += (size_t)snprintf(known + len, sizeof known - len, "%s%s", i ? ", " : "", mixes[i].name);
    }
    return cria_fail(err, CRIA_ERR_INVALID, "cannot quantise to \"%.100s\"; choose one of %s", name, known);
}

cria_status cria_mix_check(const char *mix, cria_error *err) {
    const mix_rules *rules;
    return find_mix(mix, &rules, err);
}

const char *cria_checkpoint_mix(const cria_checkpoint *checkpoint) {
    uint32_t label = UINT32_MAX;
    cria_metadata_u32(&checkpoint->metadata, "general.file_type", &label, NULL);
    if (label < CRIA_COUNT(file_types) && file_types[label]) return file_types[label];
    cria_checkpoint_size size = cria_checkpoint_measure(checkpoint);
    cria_type commonest = CRIA_TYPE_F32;
    for (cria_type type = 0; type < CRIA_TYPE_COUNT; type++)
        if (size.n_values_by_type[type] > size.n_values_by_type[commonest]) commonest = type;
    return cria_type_describe(commonest)->name;
}

/* ---- Choosing a tensor's type ---- */

/* What the choice depends on, beyond the tensor itself. */
typedef struct {
    const mix_rules *rules;
    const cria_checkpoint *source;
    size_t n_layers;
    size_t n_value_projections; /* Fewer than n_layers where layers share their cache. */
    size_t *values_before;      /* By layer: how many value projections the earlier layers have. */
    bool has_eight_experts;
} model_facts;

static bool is_quantised(cria_type type) {
    return cria_type_describe(type)->block_len > 1;
}

static bool is_float(cria_type type) {
    return cria_type_is_float(type) || type == CRIA_TYPE_F64;
}

static bool named(const cria_tensor *tensor, const char *part) {
    return strstr(tensor->name, part) != NULL;
}

const char *cria_mix_for_tower(const char *mix) {
    const mix_rules *rules;
    return find_mix(mix, &rules, NULL) == CRIA_OK && is_quantised(rules->usual) ? "Q8_0" : mix;
}

bool cria_mix_spares(const char *name) {
    static const char *const spared[] = {"_norm.",
                                         "ffn_gate_inp",
                                         "position_embd",
                                         "token_types",
                                         "ssm_conv1d",
                                         "shortconv.conv.",
                                         "indexer.q_proj",
                                         "indexer.k_proj",
                                         "indexer.proj",
                                         "ple_conv1d",
                                         "_conv.",
                                         "_clip.",
                                         "_res_query",
                                         "attn_rel_bias",
                                         ".loop_",
                                         "_fn.",
                                         "_ape.",
                                         "v.patch_embd.",
                                         "mm.input_projection.",
                                         "mm.patch_merger."};
    for (size_t i = 0; i < CRIA_COUNT(spared); i++)
        if (strstr(name, spared[i])) return true;
    return !cria_str_ends_with(cria_str_of(name), cria_str_of("weight"));
}

static bool is_value_projection(const cria_tensor *tensor) {
    return named(tensor, ".attn_v.weight") || named(tensor, ".attn_qkv.weight");
}

static bool yields_logits(const model_facts *facts, const cria_tensor *tensor) {
    const cria_tensor *output = cria_checkpoint_find(facts->source, "output.weight");
    return output ? tensor == output : named(tensor, "token_embd.weight");
}

/* SIZE_MAX outside the layers. There cannot be more layers than tensors. */
static size_t layer_of(const model_facts *facts, const cria_tensor *tensor) {
    if (!cria_str_starts_with(cria_str_of(tensor->name), cria_str_of("blk."))) return SIZE_MAX;
    size_t layer = strtoul(tensor->name + strlen("blk."), NULL, 10);
    return layer < facts->source->tensors.len ? layer : SIZE_MAX;
}

/* The first eighth, the last eighth, and every third in between. */
static bool is_favoured(size_t index, size_t count) {
    return index < count / 8 || index >= 7 * count / 8 || (index - count / 8) % 3 == 2;
}

static cria_type type_by_role(const model_facts *facts, const cria_tensor *tensor) {
    const mix_rules *rules = facts->rules;
    size_t layer = layer_of(facts, tensor);
    if (yields_logits(facts, tensor)) return rules->output;
    if (layer == SIZE_MAX || !is_quantised(rules->usual)) return rules->usual;
    /* In Mixtral and in the 70B models, attention is so small a share that more bits for it cost next to nothing. */
    if (facts->has_eight_experts) {
        if (is_value_projection(tensor) || named(tensor, ".attn_k.")) return CRIA_TYPE_Q8_0;
        if (named(tensor, ".attn_output.") && rules->usual == CRIA_TYPE_Q4_K) return CRIA_TYPE_Q5_K;
    }
    if (is_value_projection(tensor)) {
        if (is_favoured(facts->values_before[layer], facts->n_value_projections)) return rules->favoured;
        if (facts->n_layers == 80 && rules->usual == CRIA_TYPE_Q4_K) return CRIA_TYPE_Q5_K;
    }
    return named(tensor, ".ffn_down") && is_favoured(layer, facts->n_layers) ? rules->favoured : rules->usual;
}

/* A type that is at least as precise and whose blocks divide the row. */
static cria_type type_for_row(cria_type type, size_t row_len) {
    if (row_len % cria_type_describe(type)->block_len == 0) return type;
    switch (type) {
    case CRIA_TYPE_Q4_K: return type_for_row(CRIA_TYPE_Q5_0, row_len);
    case CRIA_TYPE_Q5_K: return type_for_row(CRIA_TYPE_Q5_1, row_len);
    case CRIA_TYPE_Q6_K: return type_for_row(CRIA_TYPE_Q8_0, row_len);
    default: return CRIA_TYPE_F16;
    }
}

static cria_type choose_type(const model_facts *facts, const cria_tensor *tensor) {
    if (!is_float(tensor->type) && !is_quantised(tensor->type)) return tensor->type;
    if (cria_tensor_n_rows(tensor) <= 1 || cria_mix_spares(tensor->name)) return CRIA_TYPE_F32;
    /* Weights that were trained in four bits would only grow and lose precision. */
    bool stays =
        tensor->type == CRIA_TYPE_MXFP4 || tensor->type == CRIA_TYPE_NVFP4 || named(tensor, "per_layer_model_proj");
    if (stays && is_quantised(facts->rules->usual)) return tensor->type;
    return type_for_row(type_by_role(facts, tensor), tensor->shape[0]);
}

static bool gather_facts(model_facts *facts, cria_arena *arena) {
    const cria_checkpoint *source = facts->source;
    facts->values_before = cria_arena_alloc(arena, source->tensors.len + 1, sizeof(size_t));
    if (!facts->values_before) return false;
    for (size_t i = 0; i < source->tensors.len; i++) {
        const cria_tensor *tensor = source->tensors.data[i];
        size_t layer = layer_of(facts, tensor);
        if (layer == SIZE_MAX) continue;
        facts->n_layers = cria_max(facts->n_layers, layer + 1);
        facts->values_before[layer + 1] += is_value_projection(tensor);
        facts->has_eight_experts |= named(tensor, ".ffn_down_exps.weight") && tensor->shape[2] == 8;
    }
    for (size_t layer = 0; layer < facts->n_layers; layer++)
        facts->values_before[layer + 1] += facts->values_before[layer];
    facts->n_value_projections = facts->values_before[facts->n_layers];
    return true;
}

/* ---- The quantised checkpoint ---- */

static void read_encoded(const cria_tensor *tensor, size_t row, size_t first, size_t len, void *out) {
    const cria_tensor *original = tensor->state;
    size_t block_len = cria_type_describe(original->type)->block_len;
    float values[CRIA_TENSOR_PIECE];
    for (size_t at = first, end = first + len, n; at < end; at += n) {
        size_t skipped = at % block_len; /* The original's blocks may be the longer ones. */
        n = cria_min(end - at, CRIA_TENSOR_PIECE - skipped);
        cria_tensor_decode(original, row, at - skipped, cria_round_up(skipped + n, block_len), values);
        cria_type_encode(tensor->type, values + skipped, n, (uint8_t *)out + cria_type_bytes(tensor->type, at - first));
    }
}

static const cria_tensor *original_source(const cria_tensor *tensor, size_t index) {
    return index == 0 ? tensor->state : NULL;
}

cria_tensor cria_tensor_encoded(const cria_tensor *original, cria_type type) {
    static const cria_derivation encoding = {read_encoded, original_source};
    type = type_for_row(type, original->shape[0]);
    if (type != original->type && original->unrounded) original = original->unrounded;
    cria_tensor tensor = type == original->type ? *original : cria_tensor_like(original, &encoding, original);
    tensor.type = type;
    tensor.reordered = NULL; /* No file could hold it. */
    return tensor;
}

static void label_metadata(cria_metadata *out, const cria_metadata *source, const mix_rules *rules) {
    for (size_t i = 0; i < source->entries.len; i++) cria_metadata_set(out, source->entries.data[i]);
    cria_metadata_set_u32(out, "general.quantization_version", 2);
    for (uint32_t label = 0; label < CRIA_COUNT(file_types); label++)
        if (file_types[label] && strcmp(file_types[label], rules->name) == 0)
            cria_metadata_set_u32(out, "general.file_type", label);
}

cria_status cria_checkpoint_quantise(cria_checkpoint *out, const cria_checkpoint *source, const char *mix,
                                     cria_error *err) {
    model_facts facts = {.source = source};
    CRIA_TRY(find_mix(mix, &facts.rules, err));
    label_metadata(&out->metadata, &source->metadata, facts.rules);
    if (out->metadata.failed || !gather_facts(&facts, &out->arena)) return cria_no_memory(err);
    size_t n_rounded_twice = 0;
    for (size_t i = 0; i < source->tensors.len; i++) {
        const cria_tensor *original = source->tensors.data[i];
        cria_type type = choose_type(&facts, original);
        n_rounded_twice += type != original->type && is_quantised(type) && is_quantised(original->type);
        CRIA_TRY(cria_checkpoint_add(out, cria_tensor_encoded(original, type), err));
    }
    if (n_rounded_twice)
        cria_log(CRIA_LOG_WARNING, "%zu tensors are already quantised; starting from the original weights loses less",
                 n_rounded_twice);
    return CRIA_OK;
}
