#include "cli/flags/sampling_flags.h"

#include "cli/terminal.h"
#include "engine/sampling_settings.h"

#include <ctype.h>
#include <errno.h>
#include <stdlib.h>

static cria_status parse_seed(const char *text, void *field, cria_error *err) {
    char *end;
    errno = 0;
    uint64_t seed = strtoull(text, &end, 10);
    if (strcmp(text, "-1") != 0 && (!isdigit((unsigned char)*text) || *end || errno))
        return cria_fail(err, CRIA_ERR_INVALID, "\"%.200s\" is not -1 or a whole number below 2^64", text);
    *(uint64_t *)field = seed == UINT32_MAX ? CRIA_FRESH_SEED : seed; /* Both are -1, at some width. */
    return CRIA_OK;
}

static cria_status parse_names(const char *text, void *field, cria_error *err) {
    return cria_sampling_order_by_names(field, cria_str_of(text), err);
}

static cria_status parse_letters(const char *text, void *field, cria_error *err) {
    return cria_sampling_order_by_letters(field, cria_str_of(text), err);
}

static cria_status parse_bias(const char *text, void *field, cria_error *err) {
    cli_sampling *sampling = field;
    size_t n_digits = strspn(text, "0123456789");
    char *end;
    float bias = strtof(text + n_digits, &end);
    if (n_digits == 0 || (text[n_digits] != '+' && text[n_digits] != '-') || *end)
        return cria_fail(err, CRIA_ERR_INVALID, "\"%.200s\" is not of the form 15043+1, 15043-0.5 or 15043-inf", text);
    int64_t id;
    CRIA_TRY(cli_to_integer((cria_str){text, n_digits}, 0, INT32_MAX, &id, err));
    if (!cria_array_push(&sampling->biases, (cria_bias){(cria_token)id, bias})) return cria_no_memory(err);
    sampling->settings.logit_bias = (cria_bias_span){sampling->biases.data, sampling->biases.len};
    return CRIA_OK;
}

/* Turns \n, \t and \\ into what they stand for. */
static cria_str unescape(char *text) {
    size_t len = 0;
    for (const char *next = text; *next; next++) {
        bool is_escape = next[0] == '\\' && next[1] && strchr("nt\\", next[1]);
        next += is_escape;
        text[len++] = is_escape && *next == 'n' ? '\n' : is_escape && *next == 't' ? '\t' : *next;
    }
    return (cria_str){text, len};
}

static cria_status parse_breaker(const char *text, void *field, cria_error *err) {
    cli_sampling *sampling = field;
    char *copy = cria_arena_strdup(&sampling->arena, cria_str_of(text));
    if (!copy || !cria_array_push(&sampling->breakers, unescape(copy))) return cria_no_memory(err);
    if (strcmp(text, "none") == 0) sampling->breakers.len = 0;
    sampling->settings.dry_sequence_breakers = (cria_str_span){sampling->breakers.data, sampling->breakers.len};
    return CRIA_OK;
}

#define FIELD(name) offsetof(cli_sampling, settings.name)

static const cli_flag FLAGS[] = {
    {"-s, --seed", "N", parse_seed, FIELD(seed), NULL, "The same seed gives the same text. Default: a fresh one."},
    {"--temp, --temperature", "X", cli_parse_real, FIELD(temperature), NULL,
     "Higher is more varied; 0 always takes the likeliest token (0.8)."},
    {"--top-k", "N", cli_parse_auto, FIELD(top_k), "LLAMA_ARG_TOP_K", "Keep the N likeliest tokens; 0 is off (40)."},
    {"--top-p", "X", cli_parse_real, FIELD(top_p), NULL, "Keep the likeliest that add up to X; 1 is off (0.95)."},
    {"--min-p", "X", cli_parse_real, FIELD(min_p), NULL, "Keep those at least X times as likely as the best (0.05)."},
    {"--typical, --typical-p", "X", cli_parse_real, FIELD(typical_p), NULL,
     "Keep the most typical that add up to X (1: off)."},
    {"--top-n-sigma, --top-nsigma", "X", cli_parse_real, FIELD(top_n_sigma), NULL,
     "Keep logits within X standard deviations of the best (-1: off)."},
    {"--min-keep", "N", cli_parse_count, FIELD(min_keep), NULL, "The fewest that typical, top-p, min-p and XTC leave."},
    {"--dynatemp-range", "X", cli_parse_real, FIELD(dynatemp_range), NULL,
     "Move the temperature by up to X, with the model's doubt (0: off)."},
    {"--dynatemp-exp", "X", cli_parse_real, FIELD(dynatemp_exponent), NULL, "The exponent of that doubt (1)."},
    {"--xtc-probability", "X", cli_parse_real, FIELD(xtc_probability), NULL,
     "How often to exclude the top choices (0: off)."},
    {"--xtc-threshold", "X", cli_parse_real, FIELD(xtc_threshold), NULL, "The probability of a top choice (0.1)."},
    {"--repeat-penalty", "X", cli_parse_real, FIELD(repeat_penalty), NULL, "Divide recent tokens' logits (1: off)."},
    {"--presence-penalty", "X", cli_parse_real, FIELD(presence_penalty), NULL, "Subtract X from them (0: off)."},
    {"--frequency-penalty", "X", cli_parse_real, FIELD(frequency_penalty), NULL, "Subtract X for each use (0: off)."},
    {"--repeat-last-n", "N", cli_parse_limit, FIELD(repeat_last_n), NULL, "How many are recent; -1 is all (64)."},
    {"--dry-multiplier", "X", cli_parse_real, FIELD(dry_multiplier), NULL,
     "Penalise a token that prolongs a repeated phrase; try 0.8 (0: off)."},
    {"--dry-base", "X", cli_parse_real, FIELD(dry_base), NULL, "The penalty's growth with each token (1.75)."},
    {"--dry-allowed-length", "N", cli_parse_count, FIELD(dry_allowed_length), NULL, "Tokens that repeat freely (2)."},
    {"--dry-penalty-last-n", "N", cli_parse_limit, FIELD(dry_penalty_last_n), NULL,
     "How far to look back; -1 is all (64)."},
    {"--dry-sequence-breaker", "TEXT", parse_breaker, 0, NULL,
     "Text that ends a phrase, or none. Repeat it for several (\\n : \" *)."},
    {"--mirostat", "N", cli_parse_count, FIELD(mirostat), NULL,
     "Hold surprise steady with version 1 or 2, in place of all samplers but temperature (0: off)."},
    {"--mirostat-ent", "X", cli_parse_real, FIELD(mirostat_tau), NULL, "The surprise to aim at, in bits (5)."},
    {"--mirostat-lr", "X", cli_parse_real, FIELD(mirostat_eta), NULL, "How fast it corrects (0.1)."},
    {"--adaptive-target", "X", cli_parse_real, FIELD(adaptive_target), NULL,
     "Favour tokens of about this probability. List adaptive_p in --samplers too (-1: off)."},
    {"--adaptive-decay", "X", cli_parse_real, FIELD(adaptive_decay), NULL, "How long it remembers, to 0.99 (0.9)."},
    {"-l, --logit-bias", "ID+X", parse_bias, 0, NULL, "Add to a logit, as in 15043+1; 15043-inf bans. Repeatable."},
    {"--ignore-eos", NULL, cli_parse_switch, FIELD(ignore_eos), NULL, "Ban the tokens that end generation."},
    {"--samplers", "NAMES", parse_names, offsetof(cli_sampling, settings), NULL,
     "Which run, in order (penalties;dry;top_n_sigma;top_k;typ_p;top_p;min_p;xtc;temperature)."},
    {"--sampler-seq, --sampling-seq", "LETTERS", parse_letters, offsetof(cli_sampling, settings), NULL,
     "The same in letters (edskypmxt)."},

    {"-bs, --backend-sampling", NULL, cli_ignore, 0, "LLAMA_ARG_BACKEND_SAMPLING", "sampling is always in the graph"},
};

const cli_group cli_sampling_group = {"Sampling (with the defaults for a model that recommends none)", FLAGS,
                                      CRIA_COUNT(FLAGS)};

/* Adaptive-p is not in the default order, so its target is easily set in vain. */
static void note_unused_target(const cria_sampling *settings) {
    for (size_t i = 0; i < settings->n_samplers; i++)
        if (settings->samplers[i] == CRIA_SAMPLER_ADAPTIVE_P) return;
    if (settings->adaptive_target >= 0)
        cli_note("--adaptive-target has no effect unless it is listed, as in --samplers 'min_p;adaptive_p'");
}

cria_status cli_sampling_init(cli_sampling *sampling, const cli_line *line, const cria_model *model, cria_error *err) {
    *sampling = (cli_sampling){0};
    cria_sampling_init(&sampling->settings, sizeof sampling->settings, model);
    CRIA_TRY(cli_read(line, &cli_sampling_group, sampling, err));
    if (model) note_unused_target(&sampling->settings);
    return cria_sampling_check(&sampling->settings, model ? cria_model_describe(model)->n_vocab : SIZE_MAX, err);
}

void cli_sampling_deinit(cli_sampling *sampling) {
    cria_free(sampling->biases.data);
    cria_free(sampling->breakers.data);
    cria_arena_deinit(&sampling->arena);
}
