#include "engine/draft/shortlist.h"

#include "base/span.h"
#include "graph/sampling.h"

#include <math.h>

/* How many tokens each source may put on the list, and how many of a ballot's are looked at. */
enum { FROM_NETWORK = 8, FROM_BALLOT = 3, FROM_ECHOES = 2, N_RANKED = 12 };
_Static_assert(FROM_NETWORK + 2 * FROM_BALLOT + FROM_ECHOES == CRIA_SHORTLIST_LEN, "every source must find room");

enum { ECHO_REACH = 1024, ECHO_LEN = 12 };
static const float ECHO_FADING = 0.8F;
static const float LEAST_LOGPROB = -12, LEAST_SHARE = 1e-3F;

typedef struct {
    cria_verdict verdicts[N_RANKED];
    size_t len;
} ranking;

/* The evidence, worked out as far as all tokens share it. */
typedef struct {
    size_t best_logits[FROM_NETWORK], n_best_logits;
    float log_total;
    ranking context, archives;
    /* An echo is how much the tokens before a place resemble the text's last. Unlike a match it survives a token that
     * differs, as in a list whose lines have one pattern. */
    cria_token_span recent;
    float echoes[ECHO_REACH], loudest_echo;
} survey;

float cria_gumbel_noise(uint64_t noise_key, cria_token token) {
    return (float)-log(-log(cria_noise_uniform(noise_key, CRIA_NOISE_DRAW, token)));
}

/* ---- Surveying ---- */

/* Finds the indices of the largest few values, largest first, and returns how many they are. */
static size_t find_largest(cria_f32_span values, size_t most, size_t *out) {
    size_t n = 0;
    for (size_t i = 0; i < values.len; i++) {
        if (n == most && !(values.data[i] > values.data[out[n - 1]])) continue;
        size_t place = n < most ? n++ : n - 1;
        for (; place > 0 && values.data[i] > values.data[out[place - 1]]; place--) out[place] = out[place - 1];
        out[place] = i;
    }
    return n;
}

/* Leaving out the unlikely tokens spares nearly all the exponentials. */
static float log_total_of(cria_f32_span logits, float largest) {
    enum { NEGLIGIBLE = -7 };
    float total = 0;
    for (size_t i = 0; i < logits.len; i++)
        if (logits.data[i] > largest + NEGLIGIBLE) total += expf(logits.data[i] - largest);
    return largest + logf(total);
}

static void listen_for_echoes(survey *s, cria_token_span text) {
    size_t len = cria_min(text.len, ECHO_REACH);
    s->recent = (cria_token_span){text.data + text.len - len, len};
    float weight = 1;
    for (size_t back = 1; back <= ECHO_LEN && back < len; back++, weight *= ECHO_FADING)
        for (size_t place = back; place < len; place++)
            if (s->recent.data[place - back] == s->recent.data[len - back]) s->echoes[place] += weight;
}

/* ---- A token's clues ---- */

static float logprob_at(const cria_evidence *evidence, const survey *s, size_t place) {
    if (place >= evidence->logits.len) return LEAST_LOGPROB;
    return cria_within(evidence->logits.data[place] - s->log_total, LEAST_LOGPROB, 0);
}

static float *add_network_clues(float *clue, const cria_evidence *evidence, const survey *s, cria_token token) {
    size_t place = evidence->head_places[token];
    float logprob = logprob_at(evidence, s, place);
    *clue++ = logprob / 3 + 1;
    *clue++ = 2 * expf(logprob);
    *clue++ = 2 * expf(logprob_at(evidence, s, s->best_logits[0]));
    *clue++ = (float)(place >= evidence->logits.len);
    *clue++ = logf(1 + (float)place) / 3 - 2;
    return clue;
}

static float *add_ballot_clues(float *clue, const ranking *ranked, cria_token token) {
    cria_verdict verdict = {0};
    for (size_t i = 0; i < ranked->len; i++)
        if (ranked->verdicts[i].token == token) verdict = ranked->verdicts[i];
    *clue++ = 2 * verdict.share;
    *clue++ = logf(1 + verdict.share / LEAST_SHARE) / 3;
    *clue++ = (float)verdict.match_class / 2;
    *clue++ = ranked->len ? 2 * ranked->verdicts[0].share : 0;
    return clue;
}

static float *add_text_clues(float *clue, const survey *s, cria_token token) {
    float count = 0, distance = 0, echo = 0;
    for (size_t place = 0; place < s->recent.len; place++) {
        if (s->recent.data[place] != token) continue;
        count++;
        distance = (float)(s->recent.len - place);
        echo = fmaxf(echo, s->echoes[place]);
    }
    *clue++ = logf(1 + count);
    *clue++ = count > 0 ? logf(2 * ECHO_REACH / distance) / 3 : 0;
    *clue++ = count > 0 ? 2 / distance : 0;
    *clue++ = echo / 2;
    *clue++ = s->loudest_echo / 2;
    *clue++ = logf((float)s->recent.len) - 5;
    return clue;
}

static void add_draw_clues(float *clue, const cria_evidence *evidence, cria_token token) {
    float temperature = cria_within(evidence->temperature, 0, 2);
    *clue++ = (float)cria_min(evidence->n_guessed, 2);
    *clue++ = temperature;
    *clue = temperature > 0 ? temperature * cria_gumbel_noise(evidence->noise_key, token) : 0;
}

static void nominate(cria_shortlist *list, const cria_evidence *evidence, const survey *s, cria_token token) {
    for (size_t i = 0; i < list->len; i++)
        if (list->tokens[i] == token) return;
    float *clue = add_network_clues(list->clues[list->len], evidence, s, token);
    clue = add_ballot_clues(clue, &s->context, token);
    clue = add_ballot_clues(clue, &s->archives, token);
    add_draw_clues(add_text_clues(clue, s, token), evidence, token);
    list->tokens[list->len++] = token;
}

void cria_shortlist_fill(cria_shortlist *list, const cria_evidence *evidence) {
    survey s = {0};
    s.n_best_logits = find_largest(evidence->logits, FROM_NETWORK, s.best_logits);
    s.log_total = log_total_of(evidence->logits, evidence->logits.data[s.best_logits[0]]);
    s.context.len = cria_ballot_rank(evidence->context, N_RANKED, s.context.verdicts);
    s.archives.len = cria_ballot_rank(evidence->archives, N_RANKED, s.archives.verdicts);
    listen_for_echoes(&s, evidence->text);
    size_t loudest[FROM_ECHOES] = {0};
    size_t n_loudest = find_largest((cria_f32_span){s.echoes, s.recent.len}, FROM_ECHOES, loudest);
    s.loudest_echo = s.echoes[loudest[0]];

    list->len = 0;
    for (size_t i = 0; i < s.n_best_logits; i++) nominate(list, evidence, &s, evidence->head_tokens[s.best_logits[i]]);
    for (size_t i = 0; i < FROM_BALLOT; i++) {
        if (i < s.context.len) nominate(list, evidence, &s, s.context.verdicts[i].token);
        if (i < s.archives.len) nominate(list, evidence, &s, s.archives.verdicts[i].token);
    }
    for (size_t i = 0; i < n_loudest; i++) nominate(list, evidence, &s, s.recent.data[loudest[i]]);
}
