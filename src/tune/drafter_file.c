#include "tune/drafter_file.h"

#include "base/span.h"
#include "convert/convert.h"
#include "load/stamp.h"
#include "model/drafters/tuned.h"

static const char *const LAYER_NAMES[CRIA_N_DENSE] = {
    [CRIA_ENCODER] = "encoder", [CRIA_EMBEDDER] = "embedder", [CRIA_CARRY] = "carry", [CRIA_GATE] = "gate",
    [CRIA_UP] = "up",           [CRIA_DOWN] = "down"};

static cria_status add_tensor(cria_checkpoint *file, const char *name, const char *suffix, cria_grid values,
                              cria_error *err) {
    bool is_matrix = values.n_rows > 1,
         has_whole_blocks = values.width % cria_type_describe(CRIA_TYPE_Q8_0)->block_len == 0;
    cria_tensor tensor = {.name = cria_arena_printf(&file->arena, "%s%s", name, suffix),
                          .type = is_matrix && has_whole_blocks ? CRIA_TYPE_Q8_0 : CRIA_TYPE_F32,
                          .rank = is_matrix ? 2 : 1,
                          .shape = {values.width, values.n_rows, 1, 1}};
    uint8_t *bytes = cria_arena_alloc(&file->arena, cria_tensor_bytes(&tensor), 1);
    if (!tensor.name || !bytes) return cria_no_memory(err);
    cria_type_encode(tensor.type, values.data, values.n_rows * values.width, bytes);
    tensor.data = bytes;
    return cria_checkpoint_add(file, tensor, err);
}

static cria_status add_layer(cria_checkpoint *file, const char *name, cria_grid weights, cria_grid biases,
                             cria_error *err) {
    CRIA_TRY(add_tensor(file, name, ".weight", weights, err));
    return add_tensor(file, name, ".bias", biases, err);
}

static void describe(cria_metadata *keys, const cria_tuning *tuning) {
    cria_metadata_set_string(keys, "general.architecture", cria_str_of(CRIA_TUNED_ARCHITECTURE));
    cria_metadata_set_string(keys, "general.base_model.0.name", cria_str_of(tuning->model_name));
    cria_metadata_set_u32(keys, CRIA_TUNED_ARCHITECTURE ".vocab_size", (uint32_t)tuning->data.n_vocab);
    cria_metadata_set_u32(keys, CRIA_TUNED_ARCHITECTURE ".embedding_length", (uint32_t)tuning->head.weights.width);
    cria_metadata_set_u32(keys, CRIA_TUNED_ARCHITECTURE ".block_count", 1);
    cria_metadata_set_array(keys, CRIA_KEY_TUNED_HEAD, CRIA_META_U32, tuning->head.tokens, tuning->head.weights.n_rows);
    cria_metadata_set_array(keys, CRIA_KEY_TUNED_REPLIES, CRIA_META_U32, tuning->replies.data, tuning->replies.len);
    cria_metadata_set_array(keys, CRIA_KEY_TUNED_JUDGE, CRIA_META_F32, &tuning->judge, CRIA_JUDGE_LEN);
}

static cria_status fill(cria_checkpoint *file, const cria_tuning *tuning, cria_error *err) {
    const cria_dataset *data = &tuning->data;
    CRIA_TRY(add_layer(file, "feature_norm", data->feature_scaler.scales, data->feature_scaler.shifts, err));
    CRIA_TRY(add_layer(file, "token_norm", data->token_scaler.scales, data->token_scaler.shifts, err));
    for (size_t role = 0; role < CRIA_N_DENSE; role++) {
        const cria_dense_layer *layer = &tuning->network.layers[role];
        CRIA_TRY(add_layer(file, LAYER_NAMES[role], layer->weights.values, layer->biases.values, err));
    }
    CRIA_TRY(add_layer(file, "output", tuning->head.weights, tuning->head.biases, err));
    describe(&file->metadata, tuning);
    cria_stamp_tuned_drafter(file, tuning->fingerprint);
    return file->metadata.failed ? cria_no_memory(err) : CRIA_OK;
}

cria_status cria_write_tuned_drafter(const cria_tuning *tuning, const char *path, cria_error *err) {
    cria_checkpoint file = {0};
    cria_status status = fill(&file, tuning, err);
    if (status == CRIA_OK) status = cria_convert(&file, path, (cria_convert_options){.n_threads = 1}, err);
    cria_checkpoint_close(&file);
    return status;
}
