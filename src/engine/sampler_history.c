#include "engine/sampler_history.h"

#include "base/elementary.h"
#include "base/span.h"

#include <float.h>
#include <math.h>

/* Finite, so that a penalty never bans. */
static float bias_of_penalty(double penalty) {
    return (float)-fmax(fmin(penalty, FLT_MAX), -FLT_MAX);
}

cria_bias_span cria_repeat_penalties(const cria_sampling *settings, cria_token_span window, cria_tally tally) {
    size_t len = 0;
    for (size_t i = 0; i < window.len; i++)
        if (tally.by_token[window.data[i]]++ == 0) tally.out[len++].token = window.data[i];
    for (size_t i = 0; i < len; i++) {
        uint32_t *count = &tally.by_token[tally.out[i].token];
        tally.out[i].bias = bias_of_penalty((double)*count * settings->frequency_penalty + settings->presence_penalty);
        *count = 0;
    }
    return (cria_bias_span){tally.out, len};
}

/* ---- DRY ("don't repeat yourself") ---- */

/* Whether the text of `tokens`, with only the first n_bytes of the last, ends with `suffix`. */
static bool text_ends_with(const cria_tokenizer *tokenizer, cria_token_span tokens, size_t n_bytes, cria_str suffix) {
    for (size_t i = tokens.len; i-- > 0; n_bytes = SIZE_MAX) {
        cria_str text = cria_tokenizer_bytes(tokenizer, tokens.data[i]);
        text.len = cria_min(text.len, n_bytes);
        if (text.len >= suffix.len) return cria_str_ends_with(text, suffix);
        if (!cria_str_ends_with(suffix, text)) return false;
        suffix.len -= text.len;
    }
    return false;
}

/* A breaker may begin in an earlier token. */
static bool breaker_ends_in_last(const cria_tokenizer *tokenizer, cria_token_span tokens, cria_str_span breakers) {
    cria_str text = cria_tokenizer_bytes(tokenizer, tokens.data[tokens.len - 1]);
    for (size_t b = 0; b < breakers.len; b++) {
        cria_str breaker = breakers.data[b];
        for (size_t i = 0; i < text.len; i++)
            if (text.data[i] == breaker.data[breaker.len - 1] && text_ends_with(tokenizer, tokens, i + 1, breaker))
                return true;
    }
    return false;
}

/* How many tokens follow the latest breaker, counting no further than `enough`. */
static size_t tokens_since_breaker(const cria_tokenizer *tokenizer, cria_token_span window, cria_str_span breakers,
                                   size_t enough) {
    size_t n = 0;
    while (n < enough && !breaker_ends_in_last(tokenizer, (cria_token_span){window.data, window.len - n}, breakers))
        n++;
    return n;
}

/* matches[back] becomes the length of the longest run that ends both the window and the window without its last `back`
 * tokens. This is Gusfield's Z algorithm, read from the end. Returns the longest. */
static size_t match_suffixes(cria_token_span window, uint32_t *matches) {
    const cria_token *last = window.data + window.len - 1;
    size_t known_from = 0, known_to = 0, longest = 0; /* Of the matches so far, the one that reaches furthest back. */
    for (size_t back = 1; back < window.len; back++) {
        size_t len = back < known_to ? cria_min(matches[back - known_from], known_to - back) : 0;
        while (back + len < window.len && *(last - len) == *(last - back - len)) len++;
        if (back + len > known_to) {
            known_from = back;
            known_to = back + len;
        }
        matches[back] = (uint32_t)len;
        longest = cria_max(longest, len);
    }
    return longest;
}

cria_bias_span cria_dry_penalties(const cria_sampling *settings, const cria_tokenizer *tokenizer,
                                  cria_token_span window, uint32_t *matches, cria_tally tally) {
    size_t allowed = settings->dry_allowed_length, n_repeats = 0, len = 0;
    if (window.len <= allowed) return (cria_bias_span){0};
    cria_str_span breakers = settings->dry_sequence_breakers;
    size_t limit = tokens_since_breaker(tokenizer, window, breakers, match_suffixes(window, matches));

    for (size_t back = 1; back < window.len; back++) {
        size_t match = cria_min(matches[back], limit);
        if (match < allowed) continue;
        cria_token next = window.data[window.len - back];
        if (tally.by_token[next] == 0) tally.out[n_repeats++].token = next;
        tally.by_token[next] = (uint32_t)cria_max(tally.by_token[next], match - allowed + 1);
    }
    for (size_t i = 0; i < n_repeats; i++) {
        cria_token token = tally.out[i].token;
        uint32_t excess = tally.by_token[token] - 1;
        tally.by_token[token] = 0;
        if (breaker_ends_in_last(tokenizer, (cria_token_span){&token, 1}, breakers)) continue;
        double penalty = settings->dry_multiplier * cria_pow(settings->dry_base, excess);
        tally.out[len++] = (cria_bias){token, bias_of_penalty(penalty)};
    }
    return (cria_bias_span){tally.out, len};
}
