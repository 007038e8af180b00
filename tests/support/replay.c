#include "support/replay.h"

#include "base/alloc.h"
#include "base/span.h"
#include "support/driver.h"

cria_pacer test_pacer(double row_share) {
    return (cria_pacer){.n_sequences = 1, .cost = {.terms[CRIA_COST_SHARE] = row_share, .n_steps = 1000}};
}

/* Returns how many guesses were right. */
static uint32_t judge(const cria_draft *draft, cria_token_span text, test_tally *tally) {
    for (uint32_t i = 0; i < draft->len; i++) {
        bool is_right = draft->tokens[draft->history_len + i] == text.data[draft->history_len + i];
        size_t bin = cria_min((size_t)(draft->chances[i] * TEST_N_CHANCE_BINS), TEST_N_CHANCE_BINS - 1);
        tally->bins[bin].n_judged++;
        tally->bins[bin].n_expected += draft->chances[i];
        tally->bins[bin].n_right += is_right;
        if (!is_right) return i;
    }
    return draft->len;
}

void test_replay(cria_drafter *drafter, const cria_pacer *pacer, test_reply reply, test_tally *tally) {
    cria_token *tokens = cria_memdup(reply.text.data, reply.text.len, sizeof *tokens);
    require(tokens, "out of memory");
    cria_cache_sequence cached = {.root = reply.root, .history = tokens};
    /* The prompt's own step draws the first token. */
    for (uint32_t len = reply.n_prompt + 1; len < reply.text.len;) {
        cria_draft draft = {&cached, .tokens = tokens, .history_len = len,
                            .max_len = cria_min(reply.max_len, reply.text.len - len - 1)};
        if (draft.max_len > 0) drafter->propose(drafter, &draft, 1, pacer);
        uint32_t n_right = judge(&draft, reply.text, tally);
        tokens[len + n_right] = reply.text.data[len + n_right];
        drafter->observe(drafter, &cached, &(cria_part_rows){.first_output = len - 1, .kept_end = len + n_right});
        len += n_right + 1;
        tally->n_tokens += n_right + 1;
        tally->n_steps++;
        tally->n_drafted += draft.len;
        tally->time += cria_step_cost_ms(&pacer->cost, 1 + draft.len);
    }
    drafter->release(drafter, &cached);
    cria_free(tokens);
}
