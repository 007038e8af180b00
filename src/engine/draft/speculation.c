#include "engine/draft/speculation.h"

#include "base/span.h"
#include "engine/draft/ngram.h"

#include <inttypes.h>
#include <stdio.h>

/* The pacer shortens drafts, so this only bounds the best case: text that is being copied. */
enum { DEFAULT_MAX_LEN = 31 };

static const char *const MODEL_TYPES[] = {"draft-simple", "draft-eagle3", "draft-dflash", "draft-dspark", "draft-mtp"};
/* llama.cpp's five ways of looking up n-grams are all served by one. */
static const char *const NGRAM_TYPES[] = {"ngram",         "ngram-simple", "ngram-map-k",
                                          "ngram-map-k4v", "ngram-mod",    "ngram-cache"};

static const char *find_name(cria_str name, const char *const *names, size_t n_names) {
    for (size_t i = 0; i < n_names; i++)
        if (cria_str_is(name, names[i])) return names[i];
    return NULL;
}

static cria_status read_types(cria_speculation *s, const char *list, cria_error *err) {
    for (const char *rest = list; *rest; rest += *rest == ',') {
        cria_str name = {rest, strcspn(rest, ",")};
        rest += name.len;
        const char *model_type = find_name(name, MODEL_TYPES, CRIA_COUNT(MODEL_TYPES));
        if (model_type && s->model_type)
            return cria_fail(err, CRIA_ERR_INVALID, "--spec-type names both %s and %s; choose one", s->model_type,
                             model_type);
        if (model_type)
            s->model_type = model_type;
        else if (find_name(name, NGRAM_TYPES, CRIA_COUNT(NGRAM_TYPES)))
            s->wants_ngrams = true;
        else if (!cria_str_is(name, "none"))
            return cria_fail(err, CRIA_ERR_INVALID,
                             "--spec-type has \"%.*s\"; use none, ngram, draft-simple, draft-eagle3, draft-dflash, "
                             "draft-dspark or draft-mtp",
                             CRIA_STR_ARG(name));
    }
    return CRIA_OK;
}

cria_status cria_speculation_read_options(cria_speculation *s, const cria_model *target,
                                          const cria_engine_options *options, cria_error *err) {
    uint32_t max_len =
        options->n_draft_max == CRIA_UNLIMITED ? cria_max(DEFAULT_MAX_LEN, options->n_draft_min) : options->n_draft_max;
    if (max_len > CRIA_MAX_DRAFT || options->n_draft_min > max_len)
        return cria_fail(
            err, max_len > CRIA_MAX_DRAFT ? CRIA_ERR_LIMIT : CRIA_ERR_INVALID,
            "drafts of %" PRIu32 " to %" PRIu32
            " tokens were asked for; --spec-draft-n-min must be at most --spec-draft-n-max, and that at most %d",
            options->n_draft_min, max_len, CRIA_MAX_DRAFT);
    /* At a fixed length nothing is weighed, so a chance match would displace the drafter that was named. */
    s->wants_ngrams = !options->spec_type && !(options->draft_path && options->n_draft_min == max_len);
    if (options->spec_type) CRIA_TRY(read_types(s, options->spec_type, err));
    s->wants_model = s->model_type || (options->draft_path && !options->spec_type);
    if (options->draft_path && !s->wants_model)
        return cria_fail(err, CRIA_ERR_INVALID,
                         "a drafter was named, but --spec-type %s does not use one; leave either out",
                         options->spec_type);
    s->max_len = target->info.generates && (s->wants_ngrams || s->wants_model) ? max_len : 0;
    s->pacer = (cria_pacer){.min_len = options->n_draft_min, .is_fixed = options->n_draft_min == max_len};
    return CRIA_OK;
}

cria_status cria_speculation_load(cria_speculation *s, const cria_model *target, const cria_engine_options *options,
                                  cria_graph *graph, cria_engine_sizes *sizes, cria_error *err) {
    s->pacer.replays = sizes->cache.recurrent;
    if (s->max_len == 0 || !s->wants_model) return CRIA_OK;
    cria_draft_options wanted = {options->draft_path, s->model_type, options->draft_quant, sizes->cache.max_positions,
                                 sizes->executor.n_threads};
    CRIA_TRY(cria_draft_model_open(&s->model, target, graph, wanted, err));
    const cria_draft_graphs *parts = &s->model.parts;
    if (parts->method == CRIA_DRAFT_BY_BLOCK) {
        s->reach = cria_neural_drafter_reach(&s->model, s->max_len);
        uint32_t n_guesses = s->reach - !parts->guesses_ahead;
        if (options->n_draft_min > n_guesses)
            return cria_fail(err, CRIA_ERR_INVALID,
                             "the drafter's block holds %" PRIu32 " guesses; lower --spec-draft-n-min to that",
                             n_guesses);
    }
    sizes->cache.looks_ahead = parts->method == CRIA_DRAFT_BY_FEATURES;
    s->pacer.replays = sizes->cache.recurrent |= parts->graphs[CRIA_DRAFT_DECODER]->state_len > 0;
    sizes->executor.n_state_slots = cria_cache_n_state_slots(sizes->cache);
    for (size_t i = 0; i < parts->n_taps; i++) cria_graph_export(graph, parts->taps[i], cria_draft_tapped_rows(parts));
    return cria_graph_finish(graph, err);
}

cria_status cria_speculation_start(cria_speculation *s, cria_draft_target target, cria_error *err) {
    bool has_ngrams = s->max_len > 0 && s->wants_ngrams, has_model = s->max_len > 0 && s->wants_model;
    snprintf(s->types, sizeof s->types, "%s%s%s", has_ngrams ? "ngram" : "", has_ngrams && has_model ? "," : "",
             has_model    ? s->model.parts.type
             : has_ngrams ? ""
                          : "none");
    if (has_ngrams) {
        CRIA_TRY(cria_ngram_drafter_create(target.n_sequences, &s->drafters[s->n_drafters], err));
        s->n_drafters++;
    }
    if (has_model) {
        CRIA_TRY(cria_neural_drafter_create(&s->model, target, s->max_len, &s->drafters[s->n_drafters], err));
        s->n_drafters++;
    }
    return CRIA_OK;
}

/* Calls a function of each drafter that has it. */
#define TELL_DRAFTERS(s, function, ...)                                                                                \
    for (size_t i = 0; i < (s)->n_drafters; i++)                                                                       \
        if ((s)->drafters[i]->function) (s)->drafters[i]->function((s)->drafters[i], ##__VA_ARGS__)

void cria_speculation_deinit(cria_speculation *s) {
    TELL_DRAFTERS(s, destroy);
    cria_draft_model_close(&s->model);
    *s = (cria_speculation){0};
}

static bool is_outdone(const cria_pacer *pacer, cria_draft made, cria_drafter *rival) {
    if (!rival || !rival->forecast) return false;
    double promised = rival->forecast(rival, made, pacer);
    return promised > cria_pacer_trim(pacer, &made, 1, (cria_draft_price){0});
}

size_t cria_speculation_propose(cria_speculation *s, cria_draft *drafts, size_t n_drafts, uint32_t n_sequences) {
    s->pacer.n_sequences = n_sequences;
    size_t n_made = 0;
    for (size_t i = 0; i < s->n_drafters && n_made < n_drafts; i++) {
        s->drafters[i]->propose(s->drafters[i], drafts + n_made, n_drafts - n_made, &s->pacer);
        cria_drafter *next = i + 1 < s->n_drafters ? s->drafters[i + 1] : NULL;
        for (size_t j = n_made; j < n_drafts; j++) {
            if (drafts[j].len > 0 && is_outdone(&s->pacer, drafts[j], next)) drafts[j].len = 0;
            if (drafts[j].len == 0) continue;
            cria_draft made = drafts[j];
            drafts[j] = drafts[n_made];
            drafts[n_made++] = made;
        }
    }
    return n_made;
}

void cria_speculation_observe(cria_speculation *s, const cria_cache_sequence *cached, const cria_part_rows *rows) {
    TELL_DRAFTERS(s, observe, cached, rows);
}

void cria_speculation_release(cria_speculation *s, const cria_cache_sequence *cached) {
    TELL_DRAFTERS(s, release, cached);
}

void cria_speculation_copy_page(cria_speculation *s, uint32_t from, uint32_t to) {
    TELL_DRAFTERS(s, copy_page, from, to);
}

void cria_speculation_copy_state(cria_speculation *s, uint32_t from_slot, uint32_t to_slot) {
    TELL_DRAFTERS(s, copy_state, from_slot, to_slot);
}
