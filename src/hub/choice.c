#include "hub/choice.h"

#include "base/span.h"
#include "format/gguf.h"
#include "format/mix.h"
#include "hub/gguf_roles.h"

#include <fnmatch.h>
#include <strings.h>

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
        "*_Dense/config.json",
        "*_Dense/model.safetensors",
    };
    return matches_any(name, settings, CRIA_COUNT(settings));
}

bool cria_hub_is_tower_setting(const char *name) {
    return cria_str_is_among(cria_str_of(name), "preprocessor_config.json processor_config.json");
}

/* As a whole word, so that F16 is not found in BF16, nor Q6_K in Q6_K_L. */
static bool mentions(const char *name, const char *quant) {
    for (const char *at = name; (at = strcasestr(at, quant)); at++)
        if ((at == name || strchr("-_./", at[-1])) && strchr("-./", at[strlen(quant)])) return true;
    return false;
}

/* The plainest name, and then the first in alphabetical order, so the order of the listing does not matter. */
static bool is_preferred(const char *name, const char *other) {
    size_t n_words = cria_count_drafter_words(name), n_others = cria_count_drafter_words(other);
    return n_words != n_others ? n_words < n_others : strcmp(name, other) < 0;
}

static const char *find_gguf(cria_gguf_roles roles, cria_gguf_role role, const char *quant) {
    const char *name, *first = NULL;
    const json_t *entry;
    json_object_foreach(roles.files, name, entry) {
        if (cria_gguf_role_of(roles, name) == role && mentions(name, quant ? quant : "gguf") &&
            (!first || is_preferred(name, first)))
            first = name;
    }
    return first;
}

static cria_status no_such_quant(const cria_repository *repository, cria_gguf_roles roles, cria_gguf_role role,
                                 const char *quant, cria_error *err) {
    cria_buffer labels = {0};
    const char *name;
    const json_t *entry;
    json_object_foreach(roles.files, name, entry) {
        if (cria_gguf_role_of(roles, name) != role || labels.len > sizeof err->message) continue;
        cria_str label = cria_gguf_label_of(name);
        cria_buffer_printf(&labels, "%s%.*s", labels.len ? ", " : "", CRIA_STR_ARG(label));
    }
    cria_error_set(err, CRIA_ERR_NOT_FOUND, "%s has no %s file; choose one of %s", repository->name, quant,
                   cria_buffer_view(&labels).data);
    cria_buffer_deinit(&labels);
    return CRIA_ERR_NOT_FOUND;
}

static bool has_folder(json_t *files, bool vocab_only) {
    bool has_weights = json_object_get(files, CRIA_HUB_WEIGHTS) || json_object_get(files, CRIA_HUB_WEIGHT_INDEX);
    return json_object_get(files, "tokenizer.json") &&
           (vocab_only || (has_weights && json_object_get(files, "config.json")));
}

static cria_gguf_role wanted_role(cria_gguf_roles roles, const char *quant, cria_hub_options options) {
    bool has_model = find_gguf(roles, CRIA_GGUF_MODEL, NULL) || has_folder(roles.files, options.vocab_only);
    bool is_named = cria_count_drafter_words(quant) && find_gguf(roles, CRIA_GGUF_DRAFTER, quant);
    bool is_wanted = options.wants_drafter && find_gguf(roles, CRIA_GGUF_DRAFTER, NULL);
    return !has_model || is_named || is_wanted ? CRIA_GGUF_DRAFTER : CRIA_GGUF_MODEL;
}

static cria_status check_named_file(const cria_repository *repository, const cria_revision *revision, const char *name,
                                    cria_error *err) {
    if (!json_object_get(revision->files, name))
        return cria_fail(err, CRIA_ERR_NOT_FOUND, "%s has no file %.200s; check its name and its folder",
                         repository->name, name);
    if (cria_str_ends_with(cria_str_of(name), cria_str_of(".gguf")) && cria_gguf_part_of(name).number == 1)
        return CRIA_OK;
    return cria_fail(err, CRIA_ERR_INVALID, "%.200s is not a GGUF file, nor the first part of one", name);
}

cria_status cria_hub_choose(const cria_repository *repository, const cria_revision *revision, const char *quant,
                            cria_hub_options options, const char **gguf, cria_error *err) {
    *gguf = options.file;
    if (*gguf) return check_named_file(repository, revision, *gguf, err);
    cria_gguf_roles roles = cria_gguf_roles_of(revision->files);
    cria_gguf_role role = wanted_role(roles, quant, options);
    *gguf = find_gguf(roles, role, *quant ? quant : "Q4_K_M");
    if (!*gguf && !*quant) *gguf = find_gguf(roles, role, "Q8_0");
    if (*gguf) return CRIA_OK;

    if (role == CRIA_GGUF_MODEL && has_folder(roles.files, options.vocab_only))
        return *quant ? cria_mix_check(quant, err) : CRIA_OK;

    *gguf = find_gguf(roles, role, NULL);
    if (*gguf) return *quant ? no_such_quant(repository, roles, role, quant, err) : CRIA_OK;
    return cria_fail(err, CRIA_ERR_NOT_FOUND,
                     "%s has neither a GGUF file nor safetensors weights with config.json and tokenizer.json; look for "
                     "a GGUF release of the model",
                     repository->name);
}

const char *cria_hub_choose_drafter(const cria_revision *revision, const char *quant) {
    cria_gguf_roles roles = cria_gguf_roles_of(revision->files);
    if (wanted_role(roles, quant, (cria_hub_options){0}) != CRIA_GGUF_MODEL) return NULL;
    const char *const quants[] = {*quant ? quant : "Q4_K_M", "Q8_0", "Q4_K_M", NULL}, *name = NULL;
    for (size_t i = 0; !name && i < CRIA_COUNT(quants); i++) name = find_gguf(roles, CRIA_GGUF_DRAFTER, quants[i]);
    return name;
}

/* Above all one in the model's folder; then one that has most of its name; then one of 16 bits. */
static size_t merit_as_projector(const char *name, const char *gguf) {
    static const char *const types[] = {"Q8_0", "F32", "BF16", "F16"};
    const char *file = basename(name), *model = basename(gguf);
    bool is_beside = file - name == model - gguf && strncmp(name, gguf, (size_t)(file - name)) == 0;
    if (strncasecmp(file, "mmproj-", strlen("mmproj-")) == 0) file += strlen("mmproj-");
    size_t n_shared = 0, n_words = 0, rank = CRIA_COUNT(types);
    for (; file[n_shared] && file[n_shared] == model[n_shared]; n_shared++) n_words += file[n_shared] == '-';
    while (rank > 0 && !mentions(name, types[rank - 1])) rank--;
    return (size_t)is_beside << 20 | n_words << 4 | rank;
}

const char *cria_hub_choose_projector(const cria_revision *revision, const char *gguf) {
    const char *name, *best = NULL;
    const json_t *entry;
    size_t best_merit = 0;
    json_object_foreach(revision->files, name, entry) {
        if (fnmatch("*mmproj*.gguf", basename(name), FNM_CASEFOLD) != 0) continue;
        size_t merit = merit_as_projector(name, gguf);
        if (best && (merit < best_merit || (merit == best_merit && strcmp(name, best) > 0))) continue;
        best = name;
        best_merit = merit;
    }
    return best;
}
