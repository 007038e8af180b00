/* What the fuzzers link in place of the library's own. The linker's --wrap sends calls of NAME to __wrap_NAME. */
#include "backend/cpu/kernels/adapters.h"
#include "backend/cpu/kernels/attention.h"
#include "backend/cpu/kernels/logits.h"
#include "backend/cpu/kernels/page_store.h"
#include "backend/cpu/kernels/product.h"
#include "backend/cpu/kernels/product_shorts.h"
#include "backend/cpu/kernels/recurrent.h"
#include "backend/cpu/kernels/rows.h"
#include "base/alloc.h"
#include "fuzz/fuzz.h"
#include "text/grammar/grammar.h"
#include "text/template/run.h"

#define WRAP(name) __typeof__(name) real_##name __asm__("__real_" #name), wrapped_##name __asm__("__wrap_" #name)

/* ---- Only the portable kernels are built, since no parser depends on the others. ---- */

#define EMPTY_TABLE(type, level, name, tables) __attribute__((weak)) const type type##_##tables;
CRIA_EACH_LEVEL(EMPTY_TABLE, cria_attention_kernels)
CRIA_EACH_LEVEL(EMPTY_TABLE, cria_page_kernels)
CRIA_EACH_LEVEL(EMPTY_TABLE, cria_logit_kernels)
CRIA_EACH_LEVEL(EMPTY_TABLE, cria_float_products)
CRIA_EACH_LEVEL(EMPTY_TABLE, cria_integer_products)
CRIA_EACH_LEVEL(EMPTY_TABLE, cria_short_products)
CRIA_EACH_LEVEL(EMPTY_TABLE, cria_adapter_kernels)
CRIA_EACH_LEVEL(EMPTY_TABLE, cria_input_kernels)
CRIA_EACH_LEVEL(EMPTY_TABLE, cria_recurrent_kernels)
CRIA_EACH_LEVEL(EMPTY_TABLE, cria_row_kernels)
const cria_integer_products cria_amx_products;

WRAP(cria_cpu_level_choose);
cria_status wrapped_cria_cpu_level_choose(cria_cpu_level *out, __attribute__((unused)) cria_error *err) {
    *out = cria_level_portable;
    return CRIA_OK;
}

/* ---- Counted work is charged many times over. So limits are met at once, and a slow input shows uncounted work. ----
 */

enum { TEMPLATE_SURCHARGE = 500, GRAMMAR_SURCHARGE = 30, BYTES_PER_STEP = 32 };

bool cria_rules_spend(cria_rules *rules, size_t n_steps); /* Its header and the kernels' both define cria_node. */

WRAP(cria_jinja_spend);
WRAP(cria_jinja_enter);
WRAP(cria_jinja_alloc);
WRAP(cria_rules_spend);

bool wrapped_cria_jinja_spend(jinja_run *run, size_t n_steps) {
    return real_cria_jinja_spend(run, n_steps) && real_cria_jinja_spend(run, TEMPLATE_SURCHARGE * n_steps);
}

bool wrapped_cria_jinja_enter(jinja_run *run) {
    return wrapped_cria_jinja_spend(run, 1) && real_cria_jinja_enter(run);
}

void *wrapped_cria_jinja_alloc(jinja_run *run, size_t count, size_t size) {
    wrapped_cria_jinja_spend(run, count * size / BYTES_PER_STEP);
    return real_cria_jinja_alloc(run, count, size);
}

bool wrapped_cria_rules_spend(cria_rules *rules, size_t n_steps) {
    return real_cria_rules_spend(rules, n_steps) && real_cria_rules_spend(rules, GRAMMAR_SURCHARGE * n_steps);
}

/* ---- A request costs the model little: its prompt and its length are cut. ---- */

WRAP(cria_request_submit);

cria_status wrapped_cria_request_submit(cria_engine *engine, const cria_request_options *options, cria_request **out,
                                        cria_error *err) {
    enum { MAX_PROMPT = 4, MAX_FREE = 4, MAX_CONSTRAINED = 80 };
    cria_request_options cheap = *options;
    bool needs_whole_prompt = options->embed || options->prompt_logprobs || options->images.len > 0;
    if (!needs_whole_prompt && options->prompt.len < cria_engine_describe(engine)->n_ctx_per_sequence)
        cheap.prompt.len = cria_min(options->prompt.len, MAX_PROMPT);
    cheap.max_tokens =
        cria_min(options->max_tokens, options->grammar && options->n_choices == 1 ? MAX_CONSTRAINED : MAX_FREE);
    return real_cria_request_submit(engine, &cheap, out, err);
}
