#include "engine/draft/speculation.h"

#include "base/span.h"
#include "engine/draft/neural.h"
#include "engine/draft/ngram.h"

#include <stdio.h>

cria_status cria_speculation_init(cria_speculation *s, const cria_blueprint *blueprint, cria_executor *target,
                                  cria_error *err) {
    cria_drafting asked = blueprint->drafting;
    *s = (cria_speculation){
        .max_len = asked.max_len,
        .reach = blueprint->draft_block_rows,
        .pacer = {.min_len = asked.min_len, .is_fixed = asked.is_fixed, .replays = blueprint->cache.recurrent},
    };
    snprintf(s->types, sizeof s->types, "%s%s%s", asked.uses_ngrams ? "ngram" : "",
             asked.uses_ngrams && asked.uses_model ? "," : "",
             asked.uses_model    ? blueprint->drafter.parts.type
             : asked.uses_ngrams ? ""
                                 : "none");
    if (asked.uses_ngrams) {
        CRIA_TRY(cria_ngram_drafter_create(blueprint->cache.n_sequences, blueprint->n_archives,
                                           &s->drafters[s->n_drafters], err));
        s->n_drafters++;
    }
    if (asked.uses_model) {
        cria_archives *earlier_replies = asked.uses_ngrams ? cria_ngram_drafter_archives(s->drafters[0]) : NULL;
        CRIA_TRY(cria_neural_drafter_create(blueprint, target, earlier_replies, &s->drafters[s->n_drafters], err));
        s->decoder = s->drafters[s->n_drafters++]->decoder;
    }
    return CRIA_OK;
}

/* Calls a function of each drafter that has it. */
#define TELL_DRAFTERS(s, function, ...)                                                                                \
    for (size_t i = 0; i < (s)->n_drafters; i++)                                                                       \
        if ((s)->drafters[i]->function) (s)->drafters[i]->function((s)->drafters[i], ##__VA_ARGS__)

void cria_speculation_deinit(cria_speculation *s) {
    TELL_DRAFTERS(s, destroy);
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

void cria_speculation_catch_up(cria_speculation *s) {
    TELL_DRAFTERS(s, catch_up);
}
