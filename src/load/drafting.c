#include "load/drafting.h"

#include "base/span.h"
#include "base/status.h"

#include <inttypes.h>

/* The pacer shortens drafts, so this only bounds the best case: text that is being copied. */
enum { DEFAULT_MAX_LEN = 31 };

static const char *const MODEL_TYPES[] = {"draft-simple", "draft-eagle3", "draft-dflash",
                                          "draft-dspark", "draft-mtp",    "draft-tuned"};
/* llama.cpp's five ways of looking up n-grams are all served by one. */
static const char *const NGRAM_TYPES[] = {"ngram",         "ngram-simple", "ngram-map-k",
                                          "ngram-map-k4v", "ngram-mod",    "ngram-cache"};

static const char *find_name(cria_str name, const char *const *names, size_t n_names) {
    for (size_t i = 0; i < n_names; i++)
        if (cria_str_is(name, names[i])) return names[i];
    return NULL;
}

static cria_status read_types(cria_drafting *drafting, const char *list, cria_error *err) {
    for (const char *rest = list; *rest; rest += *rest == ',') {
        cria_str name = {rest, strcspn(rest, ",")};
        rest += name.len;
        const char *model_type = find_name(name, MODEL_TYPES, CRIA_COUNT(MODEL_TYPES));
        if (model_type && drafting->model_type)
            return cria_fail(err, CRIA_ERR_INVALID, "`spec_type` names both %s and %s; choose one",
                             drafting->model_type, model_type);
        if (model_type)
            drafting->model_type = model_type;
        else if (find_name(name, NGRAM_TYPES, CRIA_COUNT(NGRAM_TYPES)))
            drafting->uses_ngrams = true;
        else if (!cria_str_is(name, "none"))
            return cria_fail(err, CRIA_ERR_INVALID,
                             "`spec_type` has \"%.*s\"; use none, ngram, draft-simple, draft-eagle3, draft-dflash, "
                             "draft-dspark, draft-mtp or draft-tuned",
                             CRIA_STR_ARG(name));
    }
    return CRIA_OK;
}

cria_drafting cria_drafting_with(cria_drafting open, const char *path) {
    /* At a fixed length nothing is weighed, so a chance match would displace the drafter. */
    return (cria_drafting){open.min_len,
                           open.max_len,
                           open.is_fixed,
                           .uses_ngrams = !open.is_fixed,
                           .uses_model = true,
                           .path = path,
                           .model_type = path ? NULL : "draft-mtp"};
}

cria_status cria_drafting_read(const cria_model_info *target, const cria_engine_options *options, cria_drafting *out,
                               cria_error *err) {
    uint32_t max_len =
        options->n_draft_max == CRIA_UNLIMITED ? cria_max(DEFAULT_MAX_LEN, options->n_draft_min) : options->n_draft_max;
    if (max_len > CRIA_MAX_DRAFT || options->n_draft_min > max_len)
        return cria_fail(err, max_len > CRIA_MAX_DRAFT ? CRIA_ERR_LIMIT : CRIA_ERR_INVALID,
                         "drafts of %" PRIu32 " to %" PRIu32
                         " tokens were asked for; `n_draft_min` must be at most `n_draft_max`, and that at most %d",
                         options->n_draft_min, max_len, CRIA_MAX_DRAFT);
    *out = (cria_drafting){
        .min_len = options->n_draft_min, .max_len = max_len, .is_fixed = options->n_draft_min == max_len};
    out->is_open = out->uses_ngrams = !options->spec_type;
    if (options->spec_type) CRIA_TRY(read_types(out, options->spec_type, err));
    out->uses_model = out->model_type;
    out->path = options->draft_path;
    if (out->is_open && out->path) *out = cria_drafting_with(*out, out->path);
    if (options->draft_path && !out->uses_model)
        return cria_fail(err, CRIA_ERR_INVALID,
                         "a drafter was named, but `spec_type` %s does not use one; leave either out",
                         options->spec_type);
    if (!target->generates || max_len == 0 || !(out->uses_ngrams || out->uses_model)) *out = (cria_drafting){0};
    return CRIA_OK;
}
