#include "hub/catalog.h"

#include "base/log.h"
#include "base/span.h"
#include "hub/inventory.h"
#include "hub/listed.h"
#include "hub/ollama_store.h"

#include <stdlib.h>
#include <strings.h>

void cria_catalog_deinit(cria_catalog *catalog) {
    for (size_t i = 0; i < catalog->models.len; i++) {
        json_decref(catalog->models.data[i].modelfile);
        json_decref(catalog->models.data[i].facts.keys);
    }
    cria_free(catalog->models.data);
    cria_free(catalog->omissions.data);
    cria_arena_deinit(&catalog->arena);
    *catalog = (cria_catalog){0};
}

/* ---- Filling ---- */

static const char *copy_text(cria_catalog *catalog, const char *text) {
    return text ? cria_catalog_keep(catalog, "%s", text) : NULL;
}

cria_status cria_catalog_add_path(cria_catalog *catalog, const char *name, const char *path, const char *projector,
                                  cria_error *err) {
    cria_listed_model model = {
        .name = copy_text(catalog, name), .path = copy_text(catalog, path), .projector = copy_text(catalog, projector)};
    cria_listed_count_all(&model);
    cria_listed_take_digest(&model);
    return cria_catalog_append(catalog, model, err);
}

cria_status cria_catalog_add_copy(cria_catalog *catalog, const char *name, const cria_listed_model *model,
                                  cria_error *err) {
    cria_listed_model copy = *model;
    copy.name = name;
    const char **texts[] = {&copy.name, &copy.path, &copy.problem, &copy.quant, &copy.projector, &copy.drafter};
    for (size_t i = 0; i < CRIA_COUNT(texts); i++) *texts[i] = copy_text(catalog, *texts[i]);
    cria_str *adapters = cria_arena_alloc(&catalog->arena, model->adapters.len, sizeof *adapters);
    if (!adapters) return cria_no_memory(err);
    for (size_t i = 0; i < model->adapters.len; i++)
        adapters[i] = cria_str_of(copy_text(catalog, model->adapters.data[i].data));
    copy.adapters.data = adapters;
    json_incref(copy.modelfile);
    return cria_catalog_append(catalog, copy, err);
}

static int compare_models(const void *first, const void *second) {
    const cria_listed_model *a = first, *b = second;
    int order = strcasecmp(a->name, b->name);
    return order ? order : (int)a->origin - (int)b->origin;
}

cria_status cria_catalog_scan(cria_catalog *catalog, cria_error *err) {
    CRIA_TRY(cria_hub_list(catalog, err));
    CRIA_TRY(cria_ollama_list(catalog, err));
    if (catalog->models.len)
        qsort(catalog->models.data, catalog->models.len, sizeof(cria_listed_model), compare_models);
    return CRIA_OK;
}

void cria_catalog_log_omissions(const cria_catalog *catalog) {
    for (size_t i = 0; i < catalog->omissions.len; i++)
        cria_log(CRIA_LOG_INFO, "not listed: %s", catalog->omissions.data[i]);
}

/* ---- Finding ---- */

static cria_str without_latest(cria_str name) {
    static const cria_str latest = CRIA_STR(":latest");
    return cria_str_ends_with(name, latest) ? cria_str_slice(name, 0, name.len - latest.len) : name;
}

bool cria_is_name_of(cria_str given, const char *name) {
    cria_str a = without_latest(given), b = without_latest(cria_str_of(name));
    return a.len == b.len && strncasecmp(a.data, b.data, a.len) == 0;
}

typedef enum { NO_MATCH, PART_OF_A_BROKEN_ONE, PART, ALL_BUT_THE_OWNER, WHOLE } match;

/* In smol:Q8, each side of the colon is looked for on its side. */
static bool is_part_of(const char *given, const char *name) {
    const char *label = strchr(given, ':'), *own_label = strchr(name, ':');
    if (!label || !own_label) return strcasestr(name, given) != NULL;
    return strcasestr(cria_path_printf("%.*s", (int)(own_label - name), name).text,
                      cria_path_printf("%.*s", (int)(label - given), given).text) &&
           strcasestr(own_label + 1, label + 1);
}

static match match_of(const char *given, const cria_listed_model *model) {
    if (cria_is_name_of(cria_str_of(given), model->name)) return WHOLE;
    if (!*given || !is_part_of(given, model->name)) return NO_MATCH;
    if (model->problem) return PART_OF_A_BROKEN_ONE;
    const char *slash = strchr(model->name, '/');
    return slash && cria_is_name_of(cria_str_of(given), slash + 1) ? ALL_BUT_THE_OWNER : PART;
}

bool cria_is_quantised_from(const cria_listed_model *model, const cria_listed_model *other) {
    return model->quant && !other->quant && strcmp(model->path, other->path) == 0;
}

cria_status cria_catalog_find(const cria_catalog *catalog, const char *given, const cria_listed_model **out,
                              cria_error *err) {
    *out = NULL;
    match best = NO_MATCH;
    for (size_t i = 0; i < catalog->models.len; i++)
        best = (match)cria_max(best, match_of(given, &catalog->models.data[i]));
    if (best == NO_MATCH)
        return cria_fail(err, CRIA_ERR_NOT_FOUND, "no model on this machine is called \"%.200s\"; see 'cria list'",
                         given);
    cria_path names = {""};
    size_t n_found = 0;
    const cria_listed_model *found = NULL;
    for (size_t i = 0; i < catalog->models.len && !(found && best == WHOLE); i++) {
        const cria_listed_model *model = &catalog->models.data[i];
        /* Keeping a quantised copy must not make the name of its folder ambiguous. */
        if (match_of(given, model) != best || (found && cria_is_quantised_from(model, found))) continue;
        found = model;
        names = cria_path_printf("%s%s%s", names.text, n_found++ ? ", " : "", model->name);
    }
    if (n_found > 1)
        return cria_fail(err, CRIA_ERR_INVALID, "\"%.60s\" is part of %zu names; choose one of %s", given, n_found,
                         names.text);
    *out = found;
    return CRIA_OK;
}
