#include "hub/choice.h"

#include "base/span.h"
#include "format/gguf.h"
#include "format/mix.h"

#include <fnmatch.h>

static bool matches_any(const char *name, const char *const *patterns, size_t n_patterns) {
    for (size_t i = 0; i < n_patterns; i++)
        if (fnmatch(patterns[i], name, FNM_PATHNAME) == 0) return true;
    return false;
}

bool cria_hub_is_setting(const char *name) {
    static const char *const settings[] = {
        "config.json",
        "generation_config.json",
        "tokenizer.json",
        "tokenizer_config.json",
        "special_tokens_map.json",
        "chat_template.*",
        "additional_chat_templates/*.jinja",
        "modules.json",
        "*_Pooling/config.json",
    };
    return matches_any(name, settings, CRIA_COUNT(settings));
}

/* Drafters and importance matrices are published beside the model that they serve. */
typedef enum { NOT_A_MODEL, COMPANION, MODEL } gguf_kind;

static gguf_kind kind_of(const char *name) {
    static const char *const companions[] = {"*imatrix*", "*mtp-*", "*eagle3-*", "*dflash-*", "*dspark-*"};
    const char *file = basename(name);
    if (fnmatch("*.gguf", file, 0) != 0 || strstr(file, "mmproj") || cria_gguf_part_of(name).number != 1)
        return NOT_A_MODEL;
    return matches_any(file, companions, CRIA_COUNT(companions)) ? COMPANION : MODEL;
}

/* As a whole word, so that F16 is not found in BF16, nor Q6_K in Q6_K_L. */
static bool mentions(const char *name, const char *quant) {
    for (const char *at = name; (at = strcasestr(at, quant)); at++)
        if ((at == name || strchr("-_./", at[-1])) && strchr("-./", at[strlen(quant)])) return true;
    return false;
}

/* The first such name in alphabetical order, so the order of the listing does not matter. */
static const char *find_gguf(json_t *files, gguf_kind kind, const char *quant) {
    const char *name, *first = NULL;
    const json_t *entry;
    json_object_foreach(files, name, entry) {
        if (kind_of(name) == kind && mentions(name, quant ? quant : "gguf") && (!first || strcmp(name, first) < 0))
            first = name;
    }
    return first;
}

static cria_status no_such_quant(const cria_repository *repository, json_t *files, gguf_kind kind, const char *quant,
                                 cria_error *err) {
    cria_buffer labels = {0};
    const char *name;
    const json_t *entry;
    json_object_foreach(files, name, entry) {
        if (kind_of(name) != kind || labels.len > sizeof err->message) continue;
        size_t end = cria_min(cria_gguf_part_of(name).stem_len, strlen(name) - strlen(".gguf")), begin = end;
        while (begin > 0 && !strchr("-./", name[begin - 1])) begin--;
        cria_buffer_printf(&labels, "%s%.*s", labels.len ? ", " : "",
                           CRIA_STR_ARG(((cria_str){name + begin, end - begin})));
    }
    cria_error_set(err, CRIA_ERR_NOT_FOUND, "%s has no %s file; choose one of %s", repository->name, quant,
                   cria_buffer_view(&labels).data);
    cria_buffer_deinit(&labels);
    return CRIA_ERR_NOT_FOUND;
}

cria_status cria_hub_choose(const cria_repository *repository, const cria_revision *revision, const char *quant,
                            bool vocab_only, const char **gguf, cria_error *err) {
    json_t *files = revision->files;
    gguf_kind kind = find_gguf(files, MODEL, NULL) ? MODEL : COMPANION;
    *gguf = find_gguf(files, kind, *quant ? quant : "Q4_K_M");
    if (!*gguf && !*quant) *gguf = find_gguf(files, kind, "Q8_0");
    if (*gguf) return CRIA_OK;

    bool has_weights = json_object_get(files, CRIA_HUB_WEIGHTS) || json_object_get(files, CRIA_HUB_WEIGHT_INDEX);
    if (json_object_get(files, "tokenizer.json") &&
        (vocab_only || (has_weights && json_object_get(files, "config.json"))))
        return *quant ? cria_mix_check(quant, err) : CRIA_OK;

    *gguf = find_gguf(files, kind, NULL);
    if (*gguf) return *quant ? no_such_quant(repository, files, kind, quant, err) : CRIA_OK;
    return cria_fail(err, CRIA_ERR_NOT_FOUND,
                     "%s has neither a GGUF file nor safetensors weights with config.json and tokenizer.json; look for "
                     "a GGUF release of the model",
                     repository->name);
}
