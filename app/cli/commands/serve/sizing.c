#include "cli/commands/serve/sizing.h"

#include "base/account.h"

#include <inttypes.h>

/* To leave room for others, a context is halved to no less than the first; to fit at all, to no less than the second.
 */
enum { USEFUL_CONTEXT = 4096, SMALLEST_CONTEXT = 512 };
/* For what an engine holds beside its measure: its graphs, its cache's index and its thread's stack. */
enum { UNCOUNTED_BYTES = 8 << 20 };

typedef struct {
    cli_recipe *recipe;
    footprint *budget;
    bool is_stated;
    cria_account heap; /* The tokenizer, the templates and the files' keys. */
    footprint size;
} sizing;

/* As much as the library would fill by itself. */
static uint64_t budget_of_gpus(void) {
    uint64_t free_bytes = 0;
    cria_device_info gpu;
    cria_status status;
    for (uint32_t i = 1; (status = cria_device_describe(i, &gpu, sizeof gpu, NULL)) != CRIA_ERR_NOT_FOUND; i++)
        if (status == CRIA_OK) free_bytes += gpu.free_bytes;
    return free_bytes / 10 * 7;
}

/* A chat's context gets a third of what its weights leave. The texts that are embedded or ranked are short, so such a
 * model's gets a sixteenth of the budget, and it rarely costs a chat model its place. */
static bool is_modest(const cria_model_info *model, uint64_t all_bytes, uint64_t context_bytes, uint64_t budget_bytes) {
    bool chats = model->generates && model->pooling == CRIA_POOLING_NONE;
    uint64_t left_bytes = budget_bytes - cria_min(all_bytes - context_bytes, budget_bytes);
    return context_bytes <= cria_min(left_bytes / 3, chats ? UINT64_MAX : budget_bytes / 16);
}

static bool should_halve(const sizing *s, const cria_model_info *model, const cria_memory_info *memory) {
    if (s->is_stated && memory->cpu_bytes > s->budget->cpu_bytes && memory->cpu_context_bytes)
        return memory->n_ctx_per_sequence >= 2 * SMALLEST_CONTEXT;
    return memory->n_ctx_per_sequence >= 2 * USEFUL_CONTEXT &&
           !(is_modest(model, memory->cpu_bytes, memory->cpu_context_bytes, s->budget->cpu_bytes) &&
             is_modest(model, memory->gpu_bytes, memory->gpu_context_bytes, s->budget->gpu_bytes));
}

static cria_status choose_context(void *context, const cria_model *model, cria_engine_options options,
                                  cria_error *err) {
    sizing *s = context;
    uint64_t other_bytes = s->heap.held_bytes + UNCOUNTED_BYTES;
    bool is_free = options.n_ctx == 0;
    cria_memory_info memory;
    do {
        CRIA_TRY(cria_engine_measure(model, &options, &memory, sizeof memory, err));
        if (memory.gpu_bytes && !s->budget->gpu_bytes) s->budget->gpu_bytes = budget_of_gpus();
        memory.cpu_bytes += other_bytes;
        options.n_ctx = memory.n_ctx / 2;
    } while (is_free && should_halve(s, cria_model_describe(model), &memory));

    /* What the GPUs have no room for will be on the CPU. */
    uint64_t spilled_bytes = memory.gpu_bytes - cria_min(memory.gpu_bytes, s->budget->gpu_bytes);
    s->size = (footprint){memory.cpu_bytes + spilled_bytes, memory.gpu_bytes};
    bool fits = s->size.cpu_bytes <= s->budget->cpu_bytes;
    s->recipe->n_ctx = fits ? memory.n_ctx : 0;
    if (fits || !s->is_stated) return CRIA_OK;
    return cria_fail(err, CRIA_ERR_NO_MEMORY,
                     "it needs %zu MiB with a context of %" PRIu32 " tokens, and --models-memory is %" PRIu64,
                     cria_ceil_div(s->size.cpu_bytes, 1 << 20), memory.n_ctx, s->budget->cpu_bytes >> 20);
}

cria_status cli_recipe_size(cli_recipe *recipe, footprint *budget, bool is_stated, footprint *out, cria_error *err) {
    cria_quota unlimited = {.limit_bytes = PTRDIFF_MAX};
    sizing s = {recipe, budget, is_stated, .heap.quota = &unlimited};
    cria_account *before = cria_account_use(&s.heap);
    cria_status status =
        cli_runtime_measure(&recipe->line, &recipe->engine, cria_buffer_view(&recipe->replies.chat.chat_template),
                            (cli_measurer){choose_context, &s}, err);
    cria_account_use(before);
    *out = s.size;
    return status;
}
