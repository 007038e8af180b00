#include "model/import/quantised/quantised.h"

/* Empty if absent. */
static cria_str word_at(const json_t *object, const char *key) {
    return cria_json_str(json_object_get(object, key));
}

/* `supported` has words between spaces. An absent key is the usual case. */
static void expect_word(cria_importer *im, const json_t *object, const char *key, const char *supported) {
    cria_str word = word_at(object, key);
    if (word.len && !cria_str_is_among(word, supported))
        cria_import_fail(
            im, CRIA_ERR_UNSUPPORTED,
            "config.json: cria cannot read weights with %s \"%.*s\"; use the original model or a GGUF file", key,
            CRIA_STR_ARG(word));
}

static void add_group_size(cria_scheme *scheme, const json_t *size) {
    if (json_integer_value(size) > 0 && json_integer_value(size) <= CRIA_MAX_COUNT &&
        scheme->n_group_sizes < CRIA_MAX_GROUP_SIZES)
        scheme->group_sizes[scheme->n_group_sizes++] = (size_t)json_integer_value(size);
}

static void add_group_sizes(cria_scheme *scheme, const json_t *object, const char *block_key) {
    add_group_size(scheme, json_object_get(object, "group_size"));
    for (size_t i = 0; i < 2; i++) add_group_size(scheme, json_array_get(json_object_get(object, block_key), i));
}

static uint32_t width_at(const json_t *object, const char *key) {
    json_int_t bits = json_integer_value(json_object_get(object, key));
    return bits >= 1 && bits <= 8 ? 1U << bits : 0;
}

/* ---- compressed-tensors ---- */

/* A rotation of the weights alone is already in them. One of the activations would have to run. */
static void refuse_rotations(cria_importer *im, const json_t *transforms) {
    const char *name;
    const json_t *transform;
    json_object_foreach(json_object_get(transforms, "config_groups"), name, transform) {
        const json_t *uses = json_object_get(transform, "apply");
        for (size_t i = 0; i < json_array_size(uses); i++)
            if (!cria_str_is_among(word_at(json_array_get(uses, i), "location"), "weight_input weight_output"))
                cria_import_fail(im, CRIA_ERR_UNSUPPORTED,
                                 "config.json: transform_config's %.100s rotates activations, which cria does not do",
                                 name);
    }
}

static void read_compressed_tensors(cria_importer *im, const json_t *config, cria_scheme *scheme) {
    static const char formats[] = "dense naive-quantized int-quantized float-quantized pack-quantized mixed-precision "
                                  "nvfp4-pack-quantized mxfp4-pack-quantized mxfp8-quantized";
    scheme->method = CRIA_COMPRESSED_TENSORS;
    expect_word(im, config, "format", formats);
    expect_word(im, json_object_get(config, "sparsity_config"), "format", "dense");
    refuse_rotations(im, json_object_get(config, "transform_config"));
    const char *name;
    const json_t *group;
    json_object_foreach(json_object_get(config, "config_groups"), name, group) {
        const json_t *weights = json_object_get(group, "weights");
        expect_word(im, group, "format", formats);
        add_group_sizes(scheme, weights, "block_structure");
        scheme->widths |= width_at(weights, "num_bits");
    }
}

/* ---- GPTQ and AWQ ---- */

static void read_widths(cria_importer *im, const json_t *config, uint32_t supported, cria_scheme *scheme) {
    scheme->widths = width_at(config, "bits") & supported;
    if (!scheme->widths)
        cria_import_fail(im, CRIA_ERR_UNSUPPORTED, "config.json: cria cannot read %.*s weights whose bits is %g",
                         CRIA_STR_ARG(word_at(config, "quant_method")),
                         json_number_value(json_object_get(config, "bits")));
    /* These are exceptions for some matrices, whose shapes then tell. */
    if (json_object_size(json_object_get(config, "dynamic"))) scheme->widths = supported;
}

static void read_gptq(cria_importer *im, const json_t *config, cria_scheme *scheme) {
    const char *key = word_at(config, "checkpoint_format").len ? "checkpoint_format" : "format";
    expect_word(im, config, key, "gptq gptq_v2");
    scheme->method = cria_str_is(word_at(config, key), "gptq_v2") ? CRIA_GPTQ_V2 : CRIA_GPTQ;
    read_widths(im, config, 1 << 2 | 1 << 3 | 1 << 4 | 1 << 8, scheme);
}

static void read_awq(cria_importer *im, const json_t *config, cria_scheme *scheme) {
    scheme->method = CRIA_AWQ;
    expect_word(im, config, word_at(config, "version").len ? "version" : "format", "gemm GEMM");
    if (cria_str_is(word_at(config, "backend"), "llm-awq")) expect_word(im, config, "backend", "autoawq");
    read_widths(im, config, 1 << 4, scheme);
}

cria_scheme cria_read_scheme(cria_importer *im, const json_t *root) {
    const json_t *config = json_object_get(root, "quantization_config");
    if (!json_is_object(config)) config = json_object_get(im->config, "quantization_config");
    if (!json_is_object(config)) config = json_object_get(root, "quantization");
    if (!json_is_object(config)) return (cria_scheme){.method = CRIA_UNDECLARED};

    cria_scheme scheme = {.method = CRIA_SCALED_FLOATS};
    cria_str method = word_at(config, "quant_method");
    add_group_sizes(&scheme, config, "weight_block_size");
    if (cria_str_is(method, "compressed-tensors"))
        read_compressed_tensors(im, config, &scheme);
    else if (cria_str_is(method, "gptq"))
        read_gptq(im, config, &scheme);
    else if (cria_str_is(method, "awq"))
        read_awq(im, config, &scheme);
    else if (method.len == 0 && !json_object_get(config, "quant_algo")) /* ModelOpt may give that alone. */
        cria_import_fail(im, CRIA_ERR_UNSUPPORTED,
                         "config.json: the weights are quantised with no quant_method, as MLX's are; use the original "
                         "model or a GGUF file");
    else
        expect_word(im, config, "quant_method", "fp8 fbgemm_fp8 mxfp8 mxfp4 modelopt");
    return scheme;
}
