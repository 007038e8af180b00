/* draft_replay N_LEARNED < REPLIES: how well n-gram drafting guesses replies that were generated before. It runs no
 * model and reads no clock. Each line has the length of the prompt, the length with the reply, and all those tokens.
 * The first N_LEARNED replies are not counted. */
#include "base/span.h"
#include "engine/draft/ngram.h"
#include "support/driver.h"
#include "support/replay.h"

enum { MAX_REPLIES = 1 << 12, MAX_TOKENS = 1 << 22, SHARED_ROOT = 2 };

static test_reply replies[MAX_REPLIES];
static size_t n_replies;

static bool read_number(uint32_t *out) {
    char word[16];
    if (scanf("%15s", word) != 1) return false;
    *out = (uint32_t)strtoul(word, NULL, 10);
    return true;
}

static void read_replies(void) {
    static cria_token tokens[MAX_TOKENS];
    for (uint32_t n_prompt, len, n_read = 0; read_number(&n_prompt) && read_number(&len);) {
        require(n_replies < MAX_REPLIES && len <= MAX_TOKENS - n_read, "there are too many replies");
        replies[n_replies++] = (test_reply){SHARED_ROOT, {tokens + n_read, len}, .n_prompt = n_prompt};
        for (uint32_t i = 0; i < len; i++) require(read_number(&tokens[n_read++]), "a reply is cut short");
    }
}

static test_tally replay_all(cria_pacer pacer, uint32_t max_len, uint32_t n_archives, size_t n_learned) {
    cria_drafter *drafter;
    require(cria_ngram_drafter_create(1, n_archives, &drafter, NULL) == CRIA_OK, "out of memory");
    test_tally tally = {0}, uncounted = {0};
    for (size_t i = 0; i < n_replies; i++) {
        replies[i].max_len = max_len;
        test_replay(drafter, &pacer, replies[i], i < n_learned ? &uncounted : &tally);
    }
    drafter->destroy(drafter);
    return tally;
}

static void report(uint32_t n_archives, size_t n_learned) {
    test_tally fixed = replay_all((cria_pacer){.is_fixed = true}, 3, n_archives, n_learned);
    printf("%s: %.3f tokens a step with 3 guesses\n", n_archives ? "with earlier replies" : "from the context alone",
           (double)fixed.n_tokens / (double)fixed.n_steps);
    for (size_t i = 0; i < TEST_N_CHANCE_BINS; i++)
        printf("  %5.0f guesses with a chance of %.2f: %.2f right\n", fixed.bins[i].n_judged,
               fixed.bins[i].n_expected / fixed.bins[i].n_judged, fixed.bins[i].n_right / fixed.bins[i].n_judged);
    static const double ROW_SHARES[] = {0.05, 0.15, 0.4};
    for (size_t i = 0; i < CRIA_COUNT(ROW_SHARES); i++) {
        test_tally paced = replay_all(test_pacer(ROW_SHARES[i]), 31, n_archives, n_learned);
        printf("  if a row adds %.2f to a step: %.3f tokens a step, %.3f times as fast\n", ROW_SHARES[i],
               (double)paced.n_tokens / (double)paced.n_steps, (double)paced.n_tokens / paced.time);
    }
}

int main(int argc, char **argv) {
    require(argc == 2, "usage: draft_replay N_LEARNED < REPLIES");
    read_replies();
    for (uint32_t n_archives = 0; n_archives < 2; n_archives++) report(n_archives, strtoul(argv[1], NULL, 10));
    return 0;
}
