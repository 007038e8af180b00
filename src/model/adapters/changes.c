/* Checking a change against the model, and storing it as the operators read it. */
#include "model/adapters/changes.h"

#include "base/half.h"
#include "base/name.h"
#include "base/span.h"
#include "format/mix.h"

#include <math.h>

#define OTHER_MODEL "it was made for another model"

enum { HALVES_PER_ROW = 256 }; /* Of the tensors that hold them, which are only ever read as one array. */

const cria_change *cria_find_change(const cria_adapters *adapters, const char *name) {
    uint32_t index = cria_map_get(&adapters->index, cria_str_of(name));
    return index == CRIA_MAP_ABSENT ? NULL : &adapters->changes.data[index];
}

const cria_tensor *cria_find_base_tensor(const cria_adapters *adapters, const char *name) {
    const cria_tensor *tensor = cria_checkpoint_find(adapters->base.checkpoint, name);
    bool is_tied_head = !tensor && strcmp(name, CRIA_HEAD_NAME) == 0;
    return is_tied_head ? cria_checkpoint_find(adapters->base.checkpoint, CRIA_TOKENS_NAME) : tensor;
}

cria_checkpoint *cria_adapters_add_file(cria_adapters *adapters) {
    cria_checkpoint *file = cria_arena_alloc(&adapters->tensors.arena, 1, sizeof *file);
    return file && cria_array_push(&adapters->files, file) ? file : NULL;
}

/* NULL when memory runs out. */
static cria_change *find_or_add_change(cria_adapters *adapters, const char *name) {
    uint32_t index = cria_map_get(&adapters->index, cria_str_of(name));
    if (index != CRIA_MAP_ABSENT) return &adapters->changes.data[index];
    name = cria_arena_strdup(&adapters->tensors.arena, cria_str_of(name));
    bool is_added = name && cria_map_put(&adapters->index, cria_str_of(name), (uint32_t)adapters->changes.len) &&
                    cria_array_push(&adapters->changes, (cria_change){name, .first_adapter = adapters->loading});
    return is_added ? &adapters->changes.data[adapters->changes.len - 1] : NULL;
}

static void add_to_digest(cria_adapters *adapters, const void *data, size_t count, size_t size) {
    cria_digest_absorb(&adapters->digests[adapters->loading], data, count * size);
}

static cria_status find_base(const cria_adapters *adapters, const char *name, const size_t *shape,
                             const cria_tensor **out, cria_error *err) {
    *out = cria_find_base_tensor(adapters, name);
    if (!*out) return cria_fail(err, CRIA_ERR_INVALID, "it changes %.100s, which the model lacks: " OTHER_MODEL, name);
    const size_t *own = (*out)->shape;
    if (memcmp(shape, own, sizeof(*out)->shape) == 0) return CRIA_OK;
    bool has_other_tokens = cria_str_is_among(cria_str_of(name), CRIA_TOKENS_NAME " " CRIA_HEAD_NAME) && *shape == *own;
    return cria_fail(err, CRIA_ERR_INVALID,
                     "its %.100s is %zu x %zu x %zu, and the model's %zu x %zu x %zu: " OTHER_MODEL "%s", name,
                     shape[0], shape[1], shape[2], own[0], own[1], own[2] * own[3],
                     has_other_tokens ? ", or adds tokens and must be merged into it" : "");
}

/* What a quantised file multiplies a matrix's outputs by, after the product. NULL if nothing. */
static const cria_tensor *scales_of(const cria_adapters *adapters, const cria_tensor *base) {
    cria_str name = cria_str_of(base->name), suffix = CRIA_STR(".weight");
    if (!cria_str_ends_with(name, suffix)) return NULL;
    /* Gemma 4 has scales of its own, for its router's inputs and its experts' results. */
    const cria_checkpoint *checkpoint = adapters->base.checkpoint;
    if (base->type != CRIA_TYPE_NVFP4 && cria_checkpoint_find(checkpoint, "blk.0.ffn_gate_inp.scale")) return NULL;
    return cria_checkpoint_find(checkpoint, cria_name_of("%.*s.scale", (int)(name.len - suffix.len), name.data).text);
}

/* ---- Low-rank changes ---- */

cria_status cria_low_rank_init(cria_low_rank *pair, const cria_adapters *adapters, cria_error *err) {
    size_t shape[] = {pair->is_table ? pair->n_outputs : pair->n_inputs,
                      pair->is_table ? pair->n_inputs : pair->n_outputs, pair->n_slices, 1};
    CRIA_TRY(find_base(adapters, pair->name, shape, &pair->base, err));
    if (pair->rank == 0 || pair->rank > CRIA_MAX_ADAPTER_RANK)
        return cria_fail(err, CRIA_ERR_LIMIT, "its %.100s has rank %zu; it must be from 1 to %d", pair->name,
                         pair->rank, CRIA_MAX_ADAPTER_RANK);
    pair->down = cria_calloc(pair->n_slices * pair->rank, pair->n_inputs * sizeof(float));
    pair->up = cria_calloc(pair->n_slices * pair->rank, pair->n_outputs * sizeof(float));
    pair->magnitudes = cria_calloc(pair->n_outputs, sizeof(float));
    pair->biases = cria_calloc(pair->n_outputs, sizeof(float));
    return pair->down && pair->up && pair->magnitudes && pair->biases ? CRIA_OK : cria_no_memory(err);
}

void cria_low_rank_deinit(cria_low_rank *pair) {
    cria_free(pair->down);
    cria_free(pair->up);
    cria_free(pair->magnitudes);
    cria_free(pair->biases);
}

static void scale_output(cria_low_rank *pair, size_t output, float scale) {
    for (size_t k = 0; k < pair->rank; k++) pair->up[output * pair->rank + k] *= scale;
}

/* The adapter is added before the model applies these scales, so it must be as much larger as the matrix is. */
static cria_status undo_scales(const cria_adapters *adapters, cria_low_rank *pair, cria_error *err) {
    const cria_tensor *scales = pair->is_table ? NULL : scales_of(adapters, pair->base);
    if (!scales) return CRIA_OK;
    size_t n_scales = scales->shape[0], n_rows = pair->n_slices * pair->n_outputs;
    if (n_scales != pair->n_slices || cria_type_describe(scales->type)->block_len != 1)
        return cria_fail(err, CRIA_ERR_UNSUPPORTED, "cria cannot adapt %.100s, which has such scales", pair->name);
    for (size_t row = 0; row < n_rows; row += pair->n_outputs) {
        float scale;
        cria_tensor_decode(scales, 0, row / pair->n_outputs, 1, &scale);
        for (size_t i = 0; i < pair->n_outputs; i++) {
            scale_output(pair, row + i, 1 / scale);
            pair->biases[i] /= scale;
            pair->magnitudes[i] /= fabsf(scale);
        }
    }
    return cria_tensor_check(scales, err);
}

/* The power of two that takes the largest number close to the largest half. The others then keep 11 bits over 29
 * binades, so files of halves and of bfloat16 lose nothing that counts. NaN if a number is not finite. */
static float stretch_for_halves(const float *values, size_t len) {
    float largest = 0;
    for (size_t i = 0; i < len; i++) {
        if (!isfinite(values[i])) return NAN;
        largest = fabsf(values[i]) > largest ? fabsf(values[i]) : largest;
    }
    int exponent;
    frexpf(largest, &exponent);
    return ldexpf(1, exponent < -35 ? 50 : 15 - exponent);
}

static void write_halves(const cria_low_rank *pair, size_t rank, float down_stretch, uint16_t *down, float up_stretch,
                         uint16_t *up) {
    const float *a = pair->down, *b = pair->up;
    size_t n_inputs = cria_adapter_padded(pair->n_inputs), n_outputs = cria_adapter_padded(pair->n_outputs);
    for (size_t slice = 0; slice < pair->n_slices; slice++, down += rank * n_inputs, up += rank * n_outputs) {
        for (size_t k = 0; k < pair->rank; k++)
            for (size_t i = 0; i < pair->n_inputs; i++) down[k * n_inputs + i] = cria_f32_to_f16(*a++ * down_stretch);
        for (size_t i = 0; i < pair->n_outputs; i++)
            for (size_t k = 0; k < pair->rank; k++)
                up[cria_adapter_up_index(rank, i, k)] = cria_f32_to_f16(*b++ * up_stretch);
    }
}

/* Sets the slot's factor. */
static cria_status store_halves(cria_adapters *adapters, cria_change *change, const cria_low_rank *pair,
                                cria_adapter_slot *slot, cria_error *err) {
    float down_stretch = stretch_for_halves(pair->down, pair->n_slices * pair->rank * pair->n_inputs);
    float up_stretch = stretch_for_halves(pair->up, pair->n_slices * pair->rank * pair->n_outputs);
    slot->factor = pair->factor / down_stretch / up_stretch;
    if (!isfinite(slot->factor))
        return cria_fail(err, CRIA_ERR_CORRUPT, "its %.100s has a number that is not finite", pair->name);
    size_t n_down = pair->n_slices * slot->rank * cria_adapter_padded(pair->n_inputs);
    size_t n_up = pair->n_slices * slot->rank * cria_adapter_padded(pair->n_outputs);
    if (!cria_array_reserve(&change->down_halves, n_down + HALVES_PER_ROW) ||
        !cria_array_reserve(&change->up_halves, n_up + HALVES_PER_ROW))
        return cria_no_memory(err);
    uint16_t *down = change->down_halves.data + change->down_halves.len;
    uint16_t *up = change->up_halves.data + change->up_halves.len;
    memset(down, 0, (n_down + HALVES_PER_ROW) * sizeof *down);
    memset(up, 0, (n_up + HALVES_PER_ROW) * sizeof *up);
    write_halves(pair, slot->rank, down_stretch, down, up_stretch, up);
    change->down_halves.len += n_down;
    change->up_halves.len += n_up;
    add_to_digest(adapters, &slot->factor, 1, sizeof slot->factor);
    add_to_digest(adapters, down, n_down, sizeof *down);
    add_to_digest(adapters, up, n_up, sizeof *up);
    return CRIA_OK;
}

/* Sets the slot's vectors. */
static cria_status store_vectors(cria_adapters *adapters, cria_change *change, const cria_low_rank *pair,
                                 cria_adapter_slot *slot, cria_error *err) {
    size_t len = pair->n_outputs;
    if (!cria_array_reserve(&change->vector_floats, 2 * len)) return cria_no_memory(err);
    float *gains = change->vector_floats.data + change->vector_floats.len, *offsets = gains + len;
    for (size_t i = 0; i < len; i++) {
        gains[i] = pair->has_magnitudes ? pair->magnitudes[i] - 1 : 0;
        offsets[i] = pair->factor * pair->biases[i];
    }
    slot->vectors = (uint32_t)(change->vector_floats.len / cria_max(len, 1) + 1);
    change->vector_floats.len += 2 * len;
    add_to_digest(adapters, gains, 2 * len, sizeof *gains);
    return CRIA_OK;
}

cria_status cria_add_low_rank(cria_adapters *adapters, cria_low_rank *pair, cria_error *err) {
    CRIA_TRY(undo_scales(adapters, pair, err));
    if (pair->has_magnitudes) CRIA_TRY(cria_divide_by_row_lengths(adapters, pair, err));
    for (size_t i = 0; pair->has_magnitudes && i < pair->n_outputs; i++) scale_output(pair, i, pair->magnitudes[i]);

    cria_change *change = find_or_add_change(adapters, pair->name);
    if (!change) return cria_no_memory(err);
    if (change->slots.len > adapters->loading || (change->slots.len && change->is_table != pair->is_table))
        return cria_fail(err, CRIA_ERR_CORRUPT, "it changes %.100s in two ways", pair->name);
    cria_adapter_slot slot = {change->site.total_rank,
                              .rank = (uint32_t)cria_round_up(pair->rank, CRIA_ADAPTER_RANK_STEP)};
    add_to_digest(adapters, pair->name, strlen(pair->name), 1);
    CRIA_TRY(store_halves(adapters, change, pair, &slot, err));
    if (pair->has_magnitudes || pair->has_biases) CRIA_TRY(store_vectors(adapters, change, pair, &slot, err));
    while (change->slots.len <= adapters->loading)
        if (!cria_array_push(&change->slots, (cria_adapter_slot){0})) return cria_no_memory(err);
    change->slots.data[adapters->loading] = slot;
    change->is_table = pair->is_table;
    change->site = (cria_adapter_site){.slots = change->slots.data,
                                       .n_slots = (uint32_t)change->slots.len,
                                       .total_rank = slot.first + slot.rank,
                                       .n_inputs = (uint32_t)pair->n_inputs,
                                       .n_outputs = (uint32_t)pair->n_outputs,
                                       .n_slices = (uint32_t)pair->n_slices};
    return CRIA_OK;
}

/* ---- Replacements ---- */

/* Copies the description into the adapters' own tensors. */
static cria_status publish(cria_adapters *adapters, cria_tensor tensor, const char *name, const cria_tensor **out,
                           cria_error *err) {
    tensor.name = name;
    CRIA_TRY(cria_checkpoint_add(&adapters->tensors, tensor, err));
    *out = cria_checkpoint_find(&adapters->tensors, name);
    return CRIA_OK;
}

static cria_status add_values_to_digest(cria_adapters *adapters, const cria_tensor *tensor, cria_error *err) {
    float piece[CRIA_TENSOR_PIECE];
    for (size_t row = 0; row < cria_tensor_n_rows(tensor); row++)
        for (size_t first = 0; first < tensor->shape[0]; first += CRIA_TENSOR_PIECE) {
            size_t len = cria_min(CRIA_TENSOR_PIECE, tensor->shape[0] - first);
            cria_tensor_decode(tensor, row, first, len, piece);
            add_to_digest(adapters, piece, len, sizeof *piece);
        }
    return cria_tensor_check(tensor, err);
}

cria_status cria_add_replacement(cria_adapters *adapters, const char *name, const cria_tensor *tensor,
                                 cria_error *err) {
    const cria_tensor *base;
    CRIA_TRY(find_base(adapters, name, tensor->shape, &base, err));
    if (base->reordered || scales_of(adapters, base))
        return cria_fail(err, CRIA_ERR_UNSUPPORTED, "it replaces %.100s, which cria cannot do in a model of this type",
                         name);
    add_to_digest(adapters, name, strlen(name), 1);
    add_to_digest(adapters, &tensor->type, 1, sizeof tensor->type); /* It decides how a product rounds. */
    CRIA_TRY(add_values_to_digest(adapters, tensor, err));
    /* Every row pays for a replaced product, so it must not be much slower than the model's own. */
    bool is_quantised = cria_type_describe(base->type)->block_len > 1 && cria_type_is_float(tensor->type);
    cria_replacement replacement = {.adapter = adapters->loading};
    CRIA_TRY(publish(adapters, is_quantised ? cria_tensor_encoded(tensor, CRIA_TYPE_Q8_0) : *tensor,
                     cria_name_of("adapter.%u.%s", adapters->loading, name).text, &replacement.tensor, err));
    cria_change *change = find_or_add_change(adapters, name);
    return change && cria_array_push(&change->replacements, replacement) ? CRIA_OK : cria_no_memory(err);
}

/* ---- The tensors ---- */

static cria_tensor view(cria_type type, const void *data, size_t len, size_t row_len) {
    return (cria_tensor){.type = type, .rank = 2, .shape = {row_len, cria_ceil_div(len, row_len), 1, 1}, .data = data};
}

cria_status cria_changes_finish(cria_adapters *adapters, cria_error *err) {
    for (size_t i = 0; i < adapters->changes.len; i++) {
        cria_change *c = &adapters->changes.data[i];
        if (c->site.total_rank == 0) continue;
        CRIA_TRY(publish(adapters, view(CRIA_TYPE_F16, c->down_halves.data, c->down_halves.len, HALVES_PER_ROW),
                         cria_name_of("adapters.down.%s", c->name).text, &c->down, err));
        CRIA_TRY(publish(adapters, view(CRIA_TYPE_F16, c->up_halves.data, c->up_halves.len, HALVES_PER_ROW),
                         cria_name_of("adapters.up.%s", c->name).text, &c->up, err));
        if (c->vector_floats.len == 0) continue;
        CRIA_TRY(publish(adapters, view(CRIA_TYPE_F32, c->vector_floats.data, c->vector_floats.len, c->site.n_outputs),
                         cria_name_of("adapters.vectors.%s", c->name).text, &c->vectors, err));
    }
    return CRIA_OK;
}
