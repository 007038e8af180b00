/* Finding the parts of each quantised matrix among a folder's tensors. Their names and types tell most of the format,
 * so a folder may mix formats, and ModelOpt's hf_quant_config.json is not needed. */
#include "format/fp8.h"
#include "model/import/quantised/groups.h"
#include "model/import/quantised/unpack.h"

#include <math.h>
#include <stdio.h>

typedef struct {
    cria_importer *im;
    const cria_scheme *scheme;
    bool *is_part; /* For each stored tensor. */
    cria_str stem; /* Of the names of the matrix in hand. */
} search;

/* ---- Parts ---- */

static uint32_t find_part(const search *s, const char *suffix) {
    char name[512];
    snprintf(name, sizeof name, "%.*s%s", (int)cria_min(s->stem.len, sizeof name), s->stem.data, suffix);
    return cria_map_get(&s->im->stored->index, cria_str_of(name));
}

/* NULL if absent. */
static const cria_tensor *optional_part(const search *s, const char *suffix) {
    uint32_t index = find_part(s, suffix);
    if (index == CRIA_MAP_ABSENT) return NULL;
    s->is_part[index] = true;
    return s->im->stored->tensors.data[index];
}

static const cria_tensor *part(const search *s, const char *suffix) {
    const cria_tensor *tensor = optional_part(s, suffix);
    if (!tensor) cria_import_fail(s->im, CRIA_ERR_CORRUPT, "tensor %.*s%s is missing", CRIA_STR_ARG(s->stem), suffix);
    return tensor;
}

static bool cut_suffix(cria_str *name, const char *suffix) {
    if (!cria_str_ends_with(*name, cria_str_of(suffix))) return false;
    name->len -= strlen(suffix);
    return true;
}

static bool is_fp8(const cria_tensor *tensor) {
    return cria_fp8_bytes(tensor, CRIA_E4M3) || cria_fp8_bytes(tensor, CRIA_E5M2);
}

static void check_read(cria_importer *im, const cria_tensor *tensor) {
    if (!cria_import_failed(im)) im->error.status = cria_tensor_check(tensor, &im->error);
}

/* Whether a stored tensor's bytes are nothing but this number of `bits` bits, over and over. */
static bool repeats(cria_importer *im, const cria_tensor *tensor, uint32_t number, size_t bits) {
    enum { PIECE_BYTES = 3 * CRIA_TENSOR_PIECE }; /* Whole values and whole numbers, of any width that is asked for. */
    uint8_t expected[PIECE_BYTES], found[PIECE_BYTES];
    uint64_t eight = 0;
    for (size_t i = 0; i < 8; i++) eight |= (uint64_t)number << i * bits;
    memcpy(expected, &eight, bits);
    for (size_t len = bits; len < PIECE_BYTES; len *= 2)
        memcpy(expected + len, expected, cria_min(len, PIECE_BYTES - len));

    size_t value_bytes = cria_type_bytes(tensor->type, 1), size_bytes = cria_tensor_bytes(tensor);
    bool same = true;
    for (size_t at = 0; same && at < size_bytes; at += PIECE_BYTES) {
        size_t n = cria_min(PIECE_BYTES, size_bytes - at);
        cria_tensor_read(tensor, 0, at / value_bytes, n / value_bytes, found);
        same = memcmp(found, expected, n) == 0;
    }
    check_read(im, tensor);
    return same;
}

/* The scheme's width at which `len` numbers fill these words along an axis. 0, and a failure, if there is none. */
static size_t packed_bits(const search *s, const cria_tensor *words, cria_axis axis, size_t len) {
    size_t bits = 8;
    while (bits > 0 && !(s->scheme->widths >> bits & 1 && cria_fills_words(words->shape[axis], len, bits))) bits--;
    return cria_part_fits(s->im, words, bits > 0 && words->type == CRIA_TYPE_I32 && words->rank > 1) ? bits : 0;
}

/* ---- GPTQ and AWQ, which store everything with the outputs along the row ---- */

static void find_gptq_or_awq(const search *s, const cria_tensor *words, cria_scaled *m) {
    cria_importer *im = s->im;
    bool is_awq = s->scheme->method == CRIA_AWQ, is_v1 = s->scheme->method == CRIA_GPTQ;
    if (!is_awq && !is_v1 && s->scheme->method != CRIA_GPTQ_V2)
        cria_import_fail(im, CRIA_ERR_UNSUPPORTED, "config.json's quantization_config does not say how to read %.200s",
                         words->name);
    const cria_tensor *scales = part(s, "scales"), *zeros = part(s, "qzeros");
    if (!scales || !zeros || !cria_part_fits(im, scales, scales->rank == 2)) return;
    size_t n_outputs = scales->shape[0], bits = packed_bits(s, zeros, CRIA_ALONG_ROW, n_outputs);
    if (!bits || !cria_part_fits(im, zeros, zeros->rank == 2 && zeros->shape[1] == scales->shape[1])) return;

    cria_packing by_output = {bits, CRIA_ACROSS_ROWS, n_outputs, .has_evens_first = is_awq};
    cria_packing by_input = {.bits = bits, .axis = CRIA_ALONG_ROW, .len = words->shape[1] * 32 / bits};
    bool fits = words->shape[0] == (is_awq ? zeros->shape[0] : n_outputs);
    if (!cria_part_fits(im, words, fits && words->type == CRIA_TYPE_I32 && words->rank == 2)) return;
    m->codes = cria_unpack(im, cria_transpose(im, words), is_awq ? by_output : by_input);
    m->bits = bits;
    m->scales = cria_transpose(im, scales);
    by_output.is_one_too_small = is_v1;
    if (!repeats(im, zeros, (1U << (bits - 1)) - is_v1, bits))
        m->zeros = cria_unpack(im, cria_transpose(im, zeros), by_output);
    cria_find_groups(im, s->scheme, optional_part(s, "g_idx"), m);

    /* AutoGPTQ gives every matrix a bias, also where the architecture has none. */
    uint32_t bias = find_part(s, "bias");
    if (bias != CRIA_MAP_ABSENT) s->is_part[bias] = repeats(im, im->stored->tensors.data[bias], 0, 8);
}

/* ---- The others, whose parts are named after the weight ---- */

/* The length of a row before it was packed. Stacked experts may leave it out, and then have no padding. */
static size_t unpacked_len(const search *s, const cria_tensor *words) {
    uint32_t widths = s->scheme->widths;
    if (__builtin_popcount(widths) == 1 && find_part(s, "_shape") == CRIA_MAP_ABSENT)
        return words->shape[0] * 32 / (size_t)__builtin_ctz(widths);
    const cria_tensor *shape = part(s, "_shape");
    float extents[CRIA_MAX_RANK];
    if (!shape || !cria_part_fits(s->im, shape, shape->rank == 1 && shape->shape[0] == words->rank)) return 0;
    cria_tensor_decode(shape, 0, 0, words->rank, extents);
    check_read(s->im, shape);
    return (size_t)cria_within(extents[words->rank - 1], 0, CRIA_MAX_COUNT);
}

static void unpack_integers(const search *s, const cria_tensor *words, cria_scaled *m) {
    size_t len = unpacked_len(s, words);
    m->bits = packed_bits(s, words, CRIA_ALONG_ROW, len);
    m->codes = cria_unpack(s->im, words, (cria_packing){.bits = m->bits, .axis = CRIA_ALONG_ROW, .len = len});
}

/* Older files have them unpacked, and also where all are 0. */
static void find_zeros(const search *s, cria_scaled *m) {
    const cria_tensor *zeros = optional_part(s, "_zero_point");
    if (!zeros || zeros->type != CRIA_TYPE_I32) {
        m->zeros = zeros && !repeats(s->im, zeros, 0, 8) ? zeros : NULL;
        return;
    }
    cria_packing packing = {.bits = m->bits, .axis = CRIA_ACROSS_ROWS, .len = m->scales->shape[1]};
    bool fits = zeros->rank == m->codes->rank && cria_fills_words(zeros->shape[1], packing.len, m->bits);
    if (cria_part_fits(s->im, zeros, fits)) m->zeros = cria_unpack(s->im, zeros, packing);
}

/* ModelOpt stores NVFP4's factor, and compressed-tensors its inverse. */
static float find_factor(const search *s) {
    const cria_tensor *inverse = optional_part(s, "_global_scale");
    const cria_tensor *stored = inverse ? inverse : optional_part(s, "_scale_2");
    float factor = 1;
    if (!stored && s->scheme->method != CRIA_UNDECLARED)
        part(s, s->scheme->method == CRIA_COMPRESSED_TENSORS ? "_global_scale" : "_scale_2");
    if (!stored || !cria_part_fits(s->im, stored, stored->shape[0] == 1 && cria_tensor_n_rows(stored) == 1)) return 1;
    cria_tensor_decode(stored, 0, 0, 1, &factor);
    check_read(s->im, stored);
    if (inverse) factor = 1 / factor;
    if (!isfinite(factor))
        cria_import_fail(s->im, CRIA_ERR_CORRUPT, "tensor %.200s gives a scale that is not finite", stored->name);
    return factor;
}

/* Bytes are powers of two. */
static const cria_tensor *as_scales(cria_importer *im, const cria_tensor *stored) {
    cria_tensor *powers = stored->type == CRIA_TYPE_I8 ? cria_import_alloc(im, 1, sizeof *powers) : NULL;
    if (!powers) return stored;
    *powers = cria_fp8_tensor(stored, CRIA_E8M0);
    return powers;
}

static void unpack_fp4(cria_importer *im, const cria_tensor *pairs, cria_scaled *m) {
    m->fp4 = pairs;
    m->codes = cria_unpack(im, pairs, (cria_packing){.bits = 4, .axis = CRIA_ALONG_ROW, .len = 2 * pairs->shape[0]});
}

/* NULL if there are none. Despite its name, `_scale_inv` multiplies too. */
static const cria_tensor *find_scales(search s) {
    const cria_tensor *scales = optional_part(&s, "_scale_inv");
    if (!scales) scales = optional_part(&s, "_scale");
    if (!scales && cut_suffix(&s.stem, ".weight")) scales = optional_part(&s, ".scale");
    size_t shard = cria_str_find(s.stem, cria_str_of(".shard_"));
    if (!scales && shard != SIZE_MAX) { /* The pieces of a very large table share its scale. */
        s.stem.len = shard;
        scales = optional_part(&s, ".weight_scale");
    }
    return scales ? as_scales(s.im, scales) : NULL;
}

static void find_named_after_weight(const search *s, const cria_tensor *stored, cria_scaled *m) {
    bool is_nvfp4 = cria_fp8_bytes(m->scales, CRIA_E4M3);
    m->codes = stored;
    if (stored->type == CRIA_TYPE_I32) {
        unpack_integers(s, stored, m);
    } else if (stored->type == CRIA_TYPE_I8 && (is_nvfp4 || cria_fp8_bytes(m->scales, CRIA_E8M0))) {
        unpack_fp4(s->im, stored, m);
        if (is_nvfp4) m->factor = find_factor(s);
    } else if (!is_fp8(stored)) {
        /* Other programs' bytes may be unsigned, or hold two codes. */
        bool is_whole = stored->type == CRIA_TYPE_I8 && cria_str_is(s->stem, stored->name);
        cria_part_fits(s->im, stored, is_whole && s->scheme->method == CRIA_COMPRESSED_TENSORS);
        m->bits = 8;
    }
    find_zeros(s, m);
    cria_find_groups(s->im, s->scheme, optional_part(s, "_g_idx"), m);
}

/* ---- The folder ---- */

/* The weights, if the tensor holds a matrix's codes. */
static const cria_tensor *join(search s, const cria_tensor *stored) {
    cria_scaled m = {.factor = 1};
    s.stem = cria_str_of(stored->name);
    bool is_transposed = cut_suffix(&s.stem, "qweight");
    if (is_transposed) {
        find_gptq_or_awq(&s, stored, &m);
    } else {
        bool is_packed = cut_suffix(&s.stem, "_packed");
        if (!is_packed && stored->type != CRIA_TYPE_I8 && !is_fp8(stored)) return NULL;
        m.scales = find_scales(s);
        if (!m.scales && is_packed) part(&s, "_scale");
        if (!m.scales) return NULL;
        find_named_after_weight(&s, stored, &m);
    }
    const char *name =
        cria_arena_printf(&s.im->out->arena, "%.*s%s", (int)s.stem.len, s.stem.data, is_transposed ? "weight" : "");
    if (!name) cria_import_fail(s.im, CRIA_ERR_NO_MEMORY, "out of memory");
    return cria_scaled_values(s.im, name, m);
}

/* Other engines round activations and the cache by these. cria has its own, finer ways. */
static bool is_for_activations(const char *name) {
    const char *dot = strrchr(name, '.');
    cria_str last = cria_str_of(dot ? dot + 1 : name);
    return cut_suffix(&last, "activation_scale") || cut_suffix(&last, "input_scale") ||
           cria_str_is_among(last,
                             "input_scale_ub input_global_scale input_zero_point output_scale output_zero_point "
                             "q_scale k_scale v_scale kv_scale prob_scale q_zero_point k_zero_point v_zero_point");
}

/* Its values would be hundreds of times too large. */
static void refuse_without_scales(const search *s, const cria_tensor *tensor) {
    bool is_weight = cria_str_ends_with(cria_str_of(tensor->name), cria_str_of(".weight"));
    if (s->scheme->method != CRIA_UNDECLARED && tensor->rank > 1 &&
        (is_fp8(tensor) || (is_weight && tensor->type == CRIA_TYPE_I8)))
        cria_import_fail(s->im, CRIA_ERR_CORRUPT, "tensor %.200s is quantised, but its scales are missing",
                         tensor->name);
}

static void list(cria_importer *im, const cria_tensor *tensor, cria_checkpoint *joined) {
    if (cria_checkpoint_find(joined, tensor->name))
        cria_import_fail(im, CRIA_ERR_CORRUPT, "tensor %.200s is there both quantised and not", tensor->name);
    else if (!cria_map_put(&joined->index, cria_str_of(tensor->name), (uint32_t)joined->tensors.len))
        cria_import_fail(im, CRIA_ERR_NO_MEMORY, "out of memory");
    else
        joined->tensors.data[joined->tensors.len++] = tensor;
}

void cria_join_quantised(cria_importer *im, const cria_scheme *scheme, cria_checkpoint *joined) {
    size_t n_stored = im->stored->tensors.len;
    search s = {.im = im, .scheme = scheme, .is_part = cria_import_alloc(im, n_stored, sizeof *s.is_part)};
    const cria_tensor **matrices = cria_import_alloc(im, n_stored, sizeof *matrices);
    bool is_quantised = scheme->method != CRIA_UNDECLARED;
    for (size_t i = 0; i < n_stored && !cria_import_failed(im); i++) {
        matrices[i] = join(s, im->stored->tensors.data[i]);
        is_quantised |= matrices[i] != NULL;
    }
    if (!is_quantised) return;

    joined->tensors.data = cria_import_alloc(im, n_stored, sizeof *joined->tensors.data);
    for (size_t i = 0; i < n_stored && !cria_import_failed(im); i++) {
        const cria_tensor *tensor = matrices[i] ? matrices[i] : im->stored->tensors.data[i];
        if (s.is_part[i] || is_for_activations(tensor->name)) continue;
        refuse_without_scales(&s, tensor);
        list(im, tensor, joined);
    }
    im->stored = joined;
}

const cria_tensor *cria_join_mxfp4(cria_importer *im, const cria_tensor *blocks, const cria_tensor *scales) {
    const size_t *shape = blocks->shape;
    if (!scales || !cria_part_fits(im, blocks, blocks->type == CRIA_TYPE_I8 && blocks->rank == 4)) return blocks;
    cria_scaled m = {.scales = as_scales(im, scales), .factor = 1};
    unpack_fp4(im, cria_reshape(im, blocks, 3, (size_t[]){shape[0] * shape[1], shape[2], shape[3]}), &m);
    cria_find_groups(im, &(cria_scheme){.method = CRIA_SCALED_FLOATS}, NULL, &m);
    const cria_tensor *values = cria_scaled_values(im, blocks->name, m);
    return values ? values : blocks;
}
