/* importer.h: how an architecture translates a Hugging Face folder into GGUF's terms.
 * The importer keeps its first error. After one, every function here still returns something harmless. */
#pragma once

#include "base/json.h"
#include "base/name.h"
#include "format/checkpoint.h"
#include "model/architecture.h"

/* Another spelling of a key of config.json, which goes before the key itself, as in transformers' attribute_map. */
typedef struct {
    const char *key, *spelling;
} cria_config_alias;

/* For an import of only a few of a model's tensors, such as an adapter's. Its tables of weights then apply whatever
 * else is missing or fails, and only their own errors count. */
typedef struct {
    size_t n_blocks;
    bool is_in_table;
    cria_error error;
} cria_partial_import;

enum { CRIA_IGNORED = UINT8_MAX };

struct cria_importer {
    const char *folder;
    const char *name; /* The model's, for people. */
    const cria_architecture *architecture;
    const json_t *root;      /* All of config.json. */
    const json_t *config;    /* Of the language model, which a multimodal config.json nests. */
    const char *config_file; /* Where that comes from, for errors. NULL means config.json. */
    const json_t *rope;      /* Its rope parameters, those of the global layers if there are two kinds. May be NULL. */
    const cria_config_alias *aliases; /* Optional, and set by the architecture. Ends with a zeroed row. */
    const cria_checkpoint *stored;
    cria_map stored_index; /* By name, without the wrappers such as "model." */
    uint8_t *claimed_by; /* For each stored tensor, the number of the table that took it, from 1; CRIA_IGNORED; or 0. */
    uint8_t n_tables;
    size_t n_blocks;
    cria_partial_import *partial; /* Usually NULL. */
    cria_checkpoint *out;
    cria_error error;
};

static inline bool cria_import_failed(const cria_importer *im) {
    return im->error.status != CRIA_OK;
}

/* Takes a status and a message, as cria_fail does. */
#define cria_import_fail(im, ...) cria_error_set(cria_import_failed(im) ? NULL : &(im)->error, __VA_ARGS__)

/* Zeroed memory that lasts as long as the translated checkpoint. NULL after any failure. */
void *cria_import_alloc(cria_importer *im, size_t count, size_t size);

/* ---- Reading config.json (config.c). A key is looked up in the rope parameters, the config and the architecture's
 * defaults, in that order. If it is absent or null the fallback applies, and where there is none that is an error.
 * "outer.inner" is a key of a nested object. ---- */

/* One of the folder's files, which the caller releases. NULL after a failure, or if an optional file is absent. */
json_t *cria_import_json(cria_importer *im, const char *subfolder, const char *name, bool required);
/* NULL if absent or null. Defaults are not seen. */
const json_t *cria_config_find(const cria_importer *im, const char *key);
size_t cria_config_count(cria_importer *im, const char *key);
/* A count can be 0 only if its fallback is. */
size_t cria_config_count_or(cria_importer *im, const char *key, size_t fallback);
double cria_config_real(cria_importer *im, const char *key);
double cria_config_real_or(cria_importer *im, const char *key, double fallback);
bool cria_config_flag_or(cria_importer *im, const char *key, bool fallback);
/* For a key that is one value for all layers, or a list with one for each. */
double cria_config_layer_real_or(cria_importer *im, const char *key, size_t layer, double fallback);
size_t cria_config_layer_count_or(cria_importer *im, const char *key, size_t layer, size_t fallback);
bool cria_config_lists_layer(cria_importer *im, const char *key, size_t layer, const char *word);
/* Refuses any value of the key but those in `supported`, such as "silu|swish", "false" or "7". "" allows only null. */
void cria_config_expect(cria_importer *im, const char *key, const char *supported);

/* ---- Writing settings (keys.c). A key is GGUF's, without the architecture's name. ---- */

/* For a model type that GGUF knows by several names: chooses another of them, before the import writes anything. */
void cria_import_as(cria_importer *im, const char *gguf_name);
void cria_set_count(cria_importer *im, const char *key, size_t value);
void cria_set_real(cria_importer *im, const char *key, double value);
void cria_set_flag(cria_importer *im, const char *key, bool value);
void cria_set_word(cria_importer *im, const char *key, const char *value);
void cria_set_array(cria_importer *im, const char *key, cria_meta_type type, const void *data, size_t len);
/* Sets block_count and im->n_blocks, which is then within CRIA_MAX_LAYERS. */
void cria_set_block_count(cria_importer *im, size_t n_blocks);

/* ---- Settings that decoders share (settings.c) ---- */

size_t cria_config_head_width(cria_importer *im);
/* The sizes, heads, norm, experts and rope of a decoder that spells them as Llama does. */
void cria_import_decoder_settings(cria_importer *im);
/* The same in two parts, for a model whose global layers have wider heads than head_dim. */
void cria_import_decoder_sizes(cria_importer *im);
void cria_import_heads_and_rope(cria_importer *im, size_t d_head);
void cria_import_heads(cria_importer *im, size_t d_head);
/* The keys of model/experts.h, from a config that spells them as DeepSeek V3 does. */
void cria_import_sigmoid_routing(cria_importer *im);
/* For llama.cpp, which needs to be told how many layers come before the first router. It goes after the weights. */
void cria_import_dense_layer_count(cria_importer *im);
/* Flags the layers whose entry in layer_types is `type`; the others must be "full_attention". False without a list. */
bool cria_config_layers_of_type(cria_importer *im, const char *type, bool flags[CRIA_MAX_LAYERS]);
/* The size of the sliding window, which all layers then use. False if there is none. */
bool cria_import_window(cria_importer *im);
/* For a family whose layer_types says which layers use it. False without that list. */
bool cria_import_sliding_layers(cria_importer *im);
/* Both, as Qwen spells them: with a switch, and with max_window_layers in place of a list. */
void cria_import_qwen_window(cria_importer *im);
/* The names of a classifier's outputs, once cls.output is there. */
void cria_import_labels(cria_importer *im);

/* ---- The rope (rope.c) ---- */

/* Base, width and scaling. Only an architecture with a default for partial_rotary_factor turns part of a head. */
void cria_import_rope(cria_importer *im, size_t d_head);
/* How the pairs are shared out among time, height and width, if the config says. For text all three are the position.
 */
void cria_import_rope_sections(cria_importer *im);
/* The base of the sliding layers, for a model that gives them their own. */
void cria_import_local_rope(cria_importer *im);

/* For a config that spells these in its own way. */
typedef struct {
    size_t d_head;
    double base;
    double share;      /* Of a head, the part that turns. */
    bool pads_factors; /* Llama 3's divisors are followed by ones, for the pairs of the rest of the head. */
} cria_rope_form;

/* Returns the width that turns. */
size_t cria_import_rope_as(cria_importer *im, cria_rope_form form);
/* What rope_parameters has for the sliding layers goes before the form. */
void cria_import_local_rope_as(cria_importer *im, cria_rope_form form);

/* ---- sentence-transformers (modules.c) ---- */

/* Pooling and Dense modules, after the architecture's import. True if the folder is an embedding model's. */
bool cria_import_modules(cria_importer *im);

/* ---- Weights (weights.c) ---- */

/* `#` stands for a block's number, and `*` for an expert's, whose matrices are stacked. Both names stand for themselves
 * and for their .weight and .bias. */
typedef struct {
    const char *gguf, *stored;
    const cria_tensor *(*transform)(cria_importer *im, const cria_tensor *tensor); /* Optional; see derive.h. */
} cria_weight_name;

/* Translates the stored tensors that the table names, but not those that an earlier table took. Several rows of one
 * table may use the same tensor. The table ends with a zeroed row. */
void cria_import_weights(cria_importer *im, const cria_weight_name *table);
/* Adds a tensor to the translation under this name. */
void cria_import_put(cria_importer *im, const char *name, const cria_tensor *tensor);
/* NULL if absent. */
const cria_tensor *cria_stored_weight(const cria_importer *im, const char *stored_name);
/* The same, for a transform that joins two tensors: it counts as translated, and its absence is an error. */
const cria_tensor *cria_import_claim(cria_importer *im, const char *stored_name);
/* Lets tables find the tensors whose names begin with `from` as if they began with `to`. */
void cria_import_alias(cria_importer *im, const char *from, const char *to);
/* Leaves out the remaining tensors whose names contain `part`. */
void cria_import_ignore(cria_importer *im, const char *part);
/* The same for the parts of a checkpoint that are not its language model. */
void cria_import_ignore_other_parts(cria_importer *im);

/* Sets the config, and the architecture if there is none yet (folder.c). */
void cria_import_choose_architecture(cria_importer *im, const json_t *root);
/* The driver calls these before and after the architecture's import. The second refuses a tensor that is left over. */
void cria_import_index_weights(cria_importer *im);
void cria_import_check_weights(cria_importer *im);

/* ---- Tables for many families (names.c) ---- */

/* The names that Llama gave its weights, and the experts' as Qwen's and transformers' own files have them. */
extern const cria_weight_name cria_decoder_names[];
/* Before those, for Gemma 2 and 3: a norm on both sides of a sublayer, each stored as its difference from 1. */
extern const cria_weight_name cria_gemma_names[];
/* In a folder the rope pairs the two halves of a head, but in the GGUF files of Llama and some others, neighbours. */
const cria_tensor *cria_pair_neighbours(cria_importer *im, const cria_tensor *tensor);
/* Llama's queries and keys, with that transform. */
extern const cria_weight_name cria_paired_rope_names[];
