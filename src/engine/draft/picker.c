#include "engine/draft/picker.h"

#include "base/span.h"

/* Any root that is not private. Nothing is added to this archive after the start, so all may read it. */
enum { TUNING_ROOT = 2 };

cria_status cria_picker_init(cria_picker *picker, cria_tuned_tables tables, cria_error *err) {
    picker->tables = tables;
    if (tables.judge.len != CRIA_JUDGE_LEN)
        return cria_fail(err, CRIA_ERR_CORRUPT, "the drafter's judge has %zu weights, and needs %d", tables.judge.len,
                         CRIA_JUDGE_LEN);
    memcpy(&picker->judge, tables.judge.data, sizeof picker->judge);
    if (!cria_archives_init(&picker->tuning_replies, 1)) return cria_no_memory(err);
    for (size_t begin = 0, end = 0; end < tables.replies.len; end++) {
        if (tables.replies.data[end] != CRIA_NO_TOKEN) continue;
        cria_token_span reply = {tables.replies.data + begin, end - begin};
        cria_archives_add(&picker->tuning_replies, TUNING_ROOT, reply, CRIA_TUNED_LEAD_IN);
        begin = end + 1;
    }
    return CRIA_OK;
}

void cria_picker_deinit(cria_picker *picker) {
    cria_archives_deinit(&picker->tuning_replies);
}

void cria_picker_shortlist(cria_picker *picker, cria_evidence evidence, const cria_archive *earlier_replies,
                           cria_shortlist *out) {
    cria_ballot context = {0}, archives = {0};
    cria_ballot_vote_from_context(&context, evidence.text);
    const cria_archive *tuning_replies = cria_archives_find(&picker->tuning_replies, TUNING_ROOT);
    if (earlier_replies) cria_archive_vote(earlier_replies, evidence.text, &archives);
    if (tuning_replies) cria_archive_vote(tuning_replies, evidence.text, &archives);
    evidence.context = &context;
    evidence.archives = &archives;
    evidence.head_tokens = picker->tables.head_tokens.data;
    evidence.head_places = picker->tables.head_places;
    cria_shortlist_fill(out, &evidence);
}

float cria_picker_guess(cria_picker *picker, cria_draft *draft, uint32_t guess, cria_f32_span logits,
                        const cria_archive *earlier_replies) {
    cria_evidence evidence = {
        .text = {draft->tokens, draft->history_len + guess}, .n_guessed = guess, .logits = logits};
    cria_sample_row draw = cria_sampler_row(draft->sampler, evidence.text, guess);
    evidence.temperature = draw.chain.top_k == 1 ? 0 : draw.chain.temperature;
    evidence.noise_key = draw.key;
    cria_shortlist list;
    cria_picker_shortlist(picker, evidence, earlier_replies, &list);
    cria_judgement judgement;
    cria_judge_weigh(&picker->judge, &list, &judgement);
    draft->tokens[evidence.text.len] = list.tokens[judgement.best];
    return judgement.chances[judgement.best];
}
