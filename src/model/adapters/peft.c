/* An adapter as PEFT saves it. Its modules have the names and the layout of the model's Hugging Face folder, so the
 * model's import is run on stand-ins for them, and A and B are then rearranged as their stand-in was. */
#include "model/adapters/peft_modules.h"

#include "base/span.h"
#include "model/adapters/stand_in.h"
#include "model/adapters/translate.h"

/* ---- Low-rank changes ---- */

/* A module's numbers, decoded. Slices that share a module follow one another, so one is held at a time. */
typedef struct {
    const cria_peft_module *module;
    float *a, *b, *magnitudes, *biases; /* One allocation. */
} decoded;

/* Returns where it ended. */
static float *decode_rows(const cria_tensor *tensor, float *out) {
    for (size_t row = 0; tensor && row < cria_tensor_n_rows(tensor); row++, out += tensor->shape[0])
        cria_tensor_decode(tensor, row, 0, tensor->shape[0], out);
    return out;
}

static cria_status decode(decoded *held, const cria_peft_module *module, cria_error *err) {
    if (held->module == module) return CRIA_OK;
    size_t n_inputs = module->a->shape[0], n_outputs = module->b->shape[1];
    cria_free(held->a);
    held->module = module;
    held->a = cria_malloc(module->a->shape[1] * (n_inputs + n_outputs) + 2 * n_outputs, sizeof(float));
    if (!held->a) return cria_no_memory(err);
    held->b = decode_rows(module->a, held->a);
    held->magnitudes = decode_rows(module->b, held->b);
    held->biases = decode_rows(module->magnitudes, held->magnitudes);
    decode_rows(module->biases, held->biases);
    const cria_tensor *read[] = {module->a, module->b, module->magnitudes, module->biases};
    for (size_t i = 0; i < CRIA_COUNT(read); i++)
        if (read[i]) CRIA_TRY(cria_tensor_check(read[i], err));
    return CRIA_OK;
}

/* Entry `index` of the module's inputs, from A, or of its outputs, from B. */
static float factor_at(const decoded *held, bool of_inputs, size_t slice, size_t index, size_t k) {
    const cria_peft_module *m = held->module;
    return of_inputs ? held->a[(slice * m->rank + k) * m->a->shape[0] + index]
                     : held->b[(index * m->rank + k) * m->n_slices + slice];
}

/* `inputs` and `outputs` list the module's, or if it is turned round, its outputs and its inputs. */
static void gather_slice(cria_low_rank *pair, size_t slice, const decoded *held, const cria_trace *trace,
                         bool is_turned) {
    const cria_peft_module *m = held->module;
    bool rows_are_inputs = pair->is_table || (trace->is_transposed && !is_turned);
    const uint32_t *inputs = rows_are_inputs ? trace->rows : trace->columns;
    const uint32_t *outputs = rows_are_inputs ? trace->columns : trace->rows;
    float *down = pair->down + slice * pair->rank * pair->n_inputs,
          *up = pair->up + slice * pair->n_outputs * pair->rank;
    float weight = pair->factor != 0 ? m->factor / pair->factor : 0; /* Experts may have factors of their own. */
    for (size_t k = 0; k < m->rank; k++)
        for (size_t i = 0; i < pair->n_inputs; i++)
            down[k * pair->n_inputs + i] = factor_at(held, !is_turned, trace->slice, inputs[i], k);
    for (size_t i = 0; i < pair->n_outputs; i++) {
        for (size_t k = 0; k < m->rank; k++)
            up[i * pair->rank + k] = weight * factor_at(held, is_turned, trace->slice, outputs[i], k);
        if (m->magnitudes) pair->magnitudes[i] = held->magnitudes[outputs[i]];
        if (m->biases) pair->biases[i] = held->biases[outputs[i]];
    }
    pair->has_magnitudes = m->magnitudes != NULL;
    pair->has_biases = m->biases != NULL;
}

static cria_status refuse(const cria_peft_module *module, const char *setting, cria_error *err) {
    return cria_fail(err, CRIA_ERR_UNSUPPORTED, "cria does not support %s for %.200s; merge the adapter into the model",
                     setting, module->name);
}

/* An import transposes a whole matrix only if the layer stores it that way (fan_in_fan_out), while A and B always lead
 * from the layer's inputs to its outputs. The stand-in was then the wrong way round. */
static bool is_stored_transposed(const cria_tensor *tensor, const cria_trace *first) {
    return first->is_transposed && tensor->shape[2] == 1;
}

static cria_status read_slice(cria_low_rank *pair, const cria_tensor *tensor, size_t slice, cria_trace *trace,
                              decoded *held, cria_error *err) {
    const cria_peft_module *module = cria_stand_in_owner(tensor, slice);
    bool is_plain = tensor->shape[2] == 1 && !module->is_table;
    if (!cria_trace_slice(tensor, slice, trace) || module->is_table != pair->is_table ||
        (trace->is_transposed && module->is_table))
        return refuse(module, "LoRA", err);
    if (trace->is_transposed && module->n_slices > 1) return refuse(module, "target_parameters", err);
    if (module->magnitudes && !is_plain) return refuse(module, "use_dora", err);
    if (module->biases && (!is_plain || module->magnitudes)) return refuse(module, "lora_bias", err);
    CRIA_TRY(decode(held, module, err));
    gather_slice(pair, slice, held, trace, trace->is_transposed && !is_stored_transposed(tensor, trace));
    return CRIA_OK;
}

static cria_status fill_pair(cria_adapters *adapters, cria_low_rank *pair, const cria_tensor *tensor, cria_trace *trace,
                             decoded *held, cria_error *err) {
    for (size_t slice = 0; slice < pair->n_slices; slice++) {
        const cria_peft_module *module = cria_stand_in_owner(tensor, slice);
        if (!module) return cria_fail(err, CRIA_ERR_UNSUPPORTED, "it replaces some experts of %s", tensor->name);
        pair->rank = cria_max(pair->rank, module->rank);
        pair->factor = pair->factor != 0 ? pair->factor : module->factor;
    }
    cria_trace_slice(tensor, 0, trace);
    bool rows_are_inputs = pair->is_table || is_stored_transposed(tensor, trace);
    pair->n_inputs = tensor->shape[rows_are_inputs];
    pair->n_outputs = tensor->shape[!rows_are_inputs];
    CRIA_TRY(cria_low_rank_init(pair, adapters, err));
    for (size_t slice = 0; slice < pair->n_slices; slice++) CRIA_TRY(read_slice(pair, tensor, slice, trace, held, err));
    return cria_add_low_rank(adapters, pair, err);
}

/* NULL unless some slice of the tensor is adapted. */
static const cria_peft_module *first_module(const cria_tensor *tensor) {
    const cria_peft_module *module = NULL;
    for (size_t slice = 0; !module && slice < tensor->shape[2]; slice++) module = cria_stand_in_owner(tensor, slice);
    return module;
}

static cria_status read_low_rank(cria_adapters *adapters, const cria_tensor *tensor, cria_error *err) {
    cria_low_rank pair = {tensor->name, first_module(tensor)->is_table, .n_slices = tensor->shape[2]};
    cria_trace trace = {.rows = cria_calloc(tensor->shape[1], sizeof *trace.rows),
                        .columns = cria_calloc(tensor->shape[0], sizeof *trace.columns)};
    decoded held = {0};
    cria_status status =
        trace.rows && trace.columns ? fill_pair(adapters, &pair, tensor, &trace, &held, err) : cria_no_memory(err);
    cria_free(held.a);
    cria_free(trace.rows);
    cria_free(trace.columns);
    cria_low_rank_deinit(&pair);
    return status;
}

/* ---- Whole tensors ---- */

static bool comes_from_adapter(const cria_tensor *tensor) {
    while (tensor->derivation && tensor->derivation->source(tensor, 0)) tensor = tensor->derivation->source(tensor, 0);
    return tensor->derivation || tensor->in_file.file;
}

/* By more than rounding or quantising explains, in any row that is not next to nothing. */
static bool differs(const cria_tensor *copy, const cria_tensor *own) {
    double tolerance = cria_type_describe(own->type)->block_len > 1 ? 0.5 : 1e-4; /* Of squares. */
    size_t len = cria_min(own->shape[0], CRIA_TENSOR_PIECE);
    for (size_t row = 0; row < cria_tensor_n_rows(own); row++) {
        float a[CRIA_TENSOR_PIECE], b[CRIA_TENSOR_PIECE];
        cria_tensor_decode(copy, row, 0, len, a);
        cria_tensor_decode(own, row, 0, len, b);
        double size = 0, error = 0;
        for (size_t i = 0; i < len; i++) size += a[i] * a[i], error += (a[i] - b[i]) * (a[i] - b[i]);
        if (error > tolerance * size + 1e-8 * (double)len) return true;
    }
    return false;
}

/* PEFT saves the embeddings beside their adapter in case they were edited, and loads them over the model's. */
static cria_status read_copy(cria_adapters *adapters, const cria_checkpoint *copies, const cria_tensor *copy,
                             cria_error *err) {
    const cria_tensor *own = cria_find_base_tensor(adapters, copy->name);
    if (own && memcmp(own->shape, copy->shape, sizeof own->shape) == 0 && !differs(copy, own)) return CRIA_OK;
    CRIA_TRY(cria_add_replacement(adapters, copy->name, copy, err));
    const char *twin = strcmp(copy->name, CRIA_HEAD_NAME) == 0 ? CRIA_TOKENS_NAME : CRIA_HEAD_NAME;
    bool is_tied = cria_find_base_tensor(adapters, twin) == own && !cria_checkpoint_find(copies, twin);
    return is_tied ? cria_add_replacement(adapters, twin, copy, err) : CRIA_OK;
}

static cria_status read_all(cria_adapters *adapters, const cria_peft_modules *sorted, cria_error *err) {
    cria_checkpoint *changed = cria_adapters_add_file(adapters), *copies = cria_adapters_add_file(adapters);
    if (!changed || !copies) return cria_no_memory(err);
    CRIA_TRY(cria_translate_alike(adapters->base, sorted->changed, changed, err));
    if (sorted->copies->tensors.len) CRIA_TRY(cria_translate_alike(adapters->base, sorted->copies, copies, err));
    for (size_t i = 0; i < changed->tensors.len; i++) {
        const cria_tensor *tensor = changed->tensors.data[i];
        if (first_module(tensor))
            CRIA_TRY(read_low_rank(adapters, tensor, err));
        else if (comes_from_adapter(tensor))
            CRIA_TRY(cria_add_replacement(adapters, tensor->name, tensor, err));
    }
    for (size_t i = 0; i < copies->tensors.len; i++)
        if (comes_from_adapter(copies->tensors.data[i]))
            CRIA_TRY(read_copy(adapters, copies, copies->tensors.data[i], err));
    return CRIA_OK;
}

cria_status cria_read_peft_adapter(cria_adapters *adapters, const char *folder, cria_error *err) {
    cria_peft_modules sorted;
    cria_status status = cria_peft_modules_init(&sorted, adapters, folder, err);
    if (status == CRIA_OK) status = read_all(adapters, &sorted, err);
    cria_peft_modules_deinit(&sorted);
    return status;
}
