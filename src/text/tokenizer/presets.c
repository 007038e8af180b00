#include "text/tokenizer/presets.h"

#include "text/tokenizer/splitter.h"

/* The patterns are the models' own, byte for byte, so that a tokenizer.json can be recognised by them. */
#define CONTRACTION "(?i:'s|'t|'re|'ve|'m|'ll|'d)"
#define LEAD "[^\\r\\n\\p{L}\\p{N}]?"
#define UPPER "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}]"
#define LOWER "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}]"
#define SYMBOLS " ?[^\\s\\p{L}\\p{N}]+"
#define SPACES "\\s*[\\r\\n]+|\\s+(?!\\S)|\\s+"

#define LLAMA3 CONTRACTION "|" LEAD "\\p{L}+|\\p{N}{1,3}|" SYMBOLS "[\\r\\n]*|" SPACES
#define QWEN2 CONTRACTION "|" LEAD "\\p{L}+|\\p{N}|" SYMBOLS "[\\r\\n]*|" SPACES
#define QWEN35 CONTRACTION "|" LEAD "[\\p{L}\\p{M}]+|\\p{N}| ?[^\\s\\p{L}\\p{M}\\p{N}]+[\\r\\n]*|" SPACES
#define SEED CONTRACTION "|" LEAD "\\p{L}+|\\p{N}{1}| ?[^\\s\\p{L}\\p{N}\r\n]+|" SPACES
#define LFM25 "'(?i:[sdmt]|ll|ve|re)|" LEAD "\\p{L}+|\\p{N}{1,3}|" SYMBOLS "[\\r\\n]*|\\s*[\\r\\n]|\\s+(?!\\S)|\\s"
#define BAILING "'(?i:[sdmt]|ll|ve|re)|" LEAD "+\\p{L}+|\\p{N}|" SYMBOLS "+[\\r\\n]*|\\s*[\\r\\n]|\\s+(?!\\S)|\\s+"
#define MINICPM5 CONTRACTION "|" LEAD "\\p{L}+|\\p{N}+|" SYMBOLS "[\\r\\n]*|" SPACES
#define JAIS2                                                                                                          \
    CONTRACTION "|" LEAD "\\p{L}+|\\p{N}{1,3}|" SYMBOLS "[\\r\\n]*|\\s*[\\r\\n]+|\\s{512}(?!\\S)|\\s{256}(?!\\S)|"     \
                "\\s{128}(?!\\S)|\\s{64}(?!\\S)|\\s{32}(?!\\S)|\\s{16}(?!\\S)|\\s{8}(?!\\S)|\\s{4}(?!\\S)|\\s{1,2}(?!" \
                "\\S)|\\s{1}"
#define EXAONE_MOE                                                                                                     \
    CONTRACTION "|" LEAD "(?:\\p{L}\\p{M}*(?: \\p{L}\\p{M}*)*)+|\\p{N}|" SYMBOLS                                       \
                "[\\r\\n/]?|\\s*[\\r\\n]|\\s+(?!\\S)|\\s+"

#define CASED_WORD(upper, lower, ending) LEAD upper "*" lower "+" ending "|" LEAD upper "+" lower "*" ending
#define TEKKEN(number) CASED_WORD(UPPER, LOWER, "") "|" number "|" SYMBOLS "[\\r\\n/]*|" SPACES
#define O200K(number) CASED_WORD(UPPER, LOWER, CONTRACTION "?") "|" number "|" SYMBOLS "[\\r\\n/]*|" SPACES
#define GPT4O O200K("\\p{N}{1,3}")
#define UPPER_BUT_HAN "[\\p{Lu}\\p{Lt}\\p{Lm}\\p{Lo}\\p{M}&&[^\\p{Han}]]"
#define LOWER_BUT_HAN "[\\p{Ll}\\p{Lm}\\p{Lo}\\p{M}&&[^\\p{Han}]]"
#define KIMI_WORD CASED_WORD(UPPER_BUT_HAN, LOWER_BUT_HAN, CONTRACTION "?")
#define KIMI "[\\p{Han}]+|" KIMI_WORD "|\\p{N}{1,3}|" SYMBOLS "[\\r\\n]*|" SPACES

#define ASCII_SYMBOL "[!\"#$%&'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~]"
#define DEEPSEEK3                                                                                                      \
    ASCII_SYMBOL "[A-Za-z]+|[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+| ?[\\p{P}\\p{S}]+[\r\n]*|"                       \
                 "\\s*[\r\n]+|\\s+(?!\\S)|\\s+"
#define BLOOM " ?[^(\\s|[.,!?…。，、।۔،])]+"
#define DIGIT "\\p{N}"
#define THREE_DIGITS "[0-9][0-9][0-9]"
/* Groups of three, counted from a number's end. This one is not a model's own: those take quadratic time. */
#define THOUSANDS "\\G(?<=\\p{N})\\p{N}{3}|\\p{N}{1,3}(?=(?:\\p{N}{3})*+(?!\\p{N}))"
#define DEEPSEEK_CJK "[\u4E00-\u9FA5\u0800-\u4E00\uAC00-\uD7FF]+"
#define DEEPSEEK_WORD                                                                                                  \
    "\\s?[A-Za-z\u00B5\u00C0-\u00D6\u00D8-\u00F6\u00F8-\u01BA\u01BC-\u01BF\u01C4-\u0293\u0295-\u02AF\u0370-\u0373"     \
    "\u0376\u0377\u037B-\u037D\u037F\u0386\u0388-\u038A\u038C\u038E-\u03A1\u03A3-\u03F5\u03F7-\u0481\u048A-\u052F"     \
    "\u0531-\u0556\u10A0-\u10C5\u13A0-\u13F5\u13F8-\u13FD\u1C90-\u1CBA\u1CBD-\u1CBF\u1D00-\u1D2B\u1D6B-\u1D77\u1D79"   \
    "-\u1D9A\u1E00-\u1F15\u1F18-\u1F1D\u1F20-\u1F45\u1F48-\u1F4D\u1F50-\u1F57\u1F59\u1F5B\u1F5D\u1F5F-\u1F7D\u1F80-"   \
    "\u1FB4\u1FB6-\u1FBC\u1FBE\u1FC2-\u1FC4\u1FC6-\u1FCC\u1FD0-\u1FD3\u1FD6-\u1FDB\u1FE0-\u1FEC\u1FF2-\u1FF4\u1FF6-"   \
    "\u1FFC\u2102\u2107\u210A-\u2113\u2115\u2119-\u211D\u2124\u2126\u2128\u212A-\u212D\u212F-\u2134\u2139\u213C-"      \
    "\u213F\u2145-\u2149\u214E\u2183\u2184\u2C00-\u2C7B\u2C7E-\u2CE4\u2CEB-\u2CEE\u2CF2\u2CF3\uA640-\uA66D\uA680-"     \
    "\uA69B\uA722-\uA76F\uA771-\uA787\uA78B-\uA78E\uAB70-\uABBF\uFB00-\uFB06\uFB13-\uFB17\uFF21-\uFF3A\uFF41-\uFF5A"   \
    "\U00010400-\U0001044F\U000104B0-\U000104D3\U000104D8-\U000104FB\U00010C80-\U00010CB2\U00010CC0-\U00010CF2"        \
    "\U000118A0-\U000118DF\U0001E900-\U0001E943]+"
#define DEEPSEEK_MARKS "\\s?[!-/:-~\uFF01-\uFF0F\uFF1A-\uFF5E\u2018-\u201F\u3000-\u3002]+"
#define YOUTU_ASIAN                                                                                                    \
    "[\uAC00-\uD7A3\u3131-\u318E]+|[\uFF01\u2026\u201C\u201D\u2018\u2019\u2014\uFF1A\uFF1B\uFF0C\u3001-\u303F\uFE30"   \
    "-\uFE4F]+|[\u3105-\u312F]+|[\u4E00-\u9FA5\u3040-\u309F\u30A0-\u30FF]+"

// NOLINTBEGIN(bugprone-suspicious-missing-comma): the patterns are put together from parts.
static const cria_preset presets[] = {
    {"llama-bpe llama3 llama-v3 falcon3 falcon-h1 lfm2 midm-2.0 jina-v5-nano",
     {LLAMA3},
     .ignores_merges = true,
     .adds_bos = true},
    {"lfm2", {LFM25}, .ignores_merges = true},       /* The same cuts, as later models spell them. */
    {"smaug-bpe", {LLAMA3}, .ignores_merges = true}, /* Llama 3's without BOS, as in SmolLM3. */
    {"dbrx chatglm-bpe", .patterns = {LLAMA3}},
    {"glm4 glm5", {LLAMA3}, .ignores_merges = true, .family = "glm"},
    {"jais-2", .patterns = {JAIS2}},
    {"minicpm5", {"\\p{N}{1,3}", MINICPM5}, .ignores_merges = true},
    {"qwen2 deepseek-r1-qwen", {QWEN2}, .composes = true},
    {"stablelm2 megrez kormo f2llmv2 domyn-edge hunyuan solar-open grok-2", .patterns = {QWEN2}},
    {"qwen35", {QWEN35}, .composes = true},
    {"laguna", {"(?:\\r?\\n)+(?!\\r?\\n)", QWEN2}, .first_joins_next = true},
    {"bailingmoe bailingmoe2 llada-moe", {BAILING}, .composes = true},
    {"exaone-moe", .patterns = {EXAONE_MOE}},
    {"gpt-4o llama4 kanana2 talkie", .patterns = {GPT4O}},
    {"minimax-m2", {GPT4O}, .composes = true, .family = "minimax"},
    {"inkling2 inkling", {GPT4O}, .ignores_merges = true, .family = "inkling"},
    {"granite-embed-multi-97m", {GPT4O}, .ignores_merges = true, .family = "modernbert"},
    {"tiny_aya cohere2moe", .patterns = {CRIA_AYA_DIGITS_PATTERN, GPT4O}},
    {"youtu", {YOUTU_ASIAN, O200K(DIGIT)}, .ignores_merges = true},
    {"kimi-k2", {KIMI}, .ignores_merges = true},
    {"tekken pixtral", {TEKKEN(DIGIT)}, .ignores_merges = true, .adds_bos = true},
    {"tekken-num3", {TEKKEN(THOUSANDS)}, .ignores_merges = true, .adds_bos = true},
    {"smollm starcoder refact codeshell exaone minerva-7b mellum2", .patterns = {DIGIT, CRIA_GPT2_PATTERN}},
    {"command-r", {DIGIT, CRIA_GPT2_PATTERN}, .composes = true, .family = "cohere"},
    {"gpt-2 phi-2 roberta-bpe jina-es jina-de jina-v1-en jina-v2-es jina-v2-de jina-v2-code gigachat a.x-4.0 mellum "
     "exaone4 jais trillion granite-docling",
     .patterns = {CRIA_GPT2_PATTERN}},
    {"olmo mpt modern-bert", {CRIA_GPT2_PATTERN}, .composes = true},
    {"deepseek-v3 hunyuan-dense joyai-llm hy_v4",
     .patterns = {"\\p{N}{1,3}", "[\u4E00-\u9FA5\u3040-\u309F\u30A0-\u30FF]+", DEEPSEEK3}},
    {"deepseek-coder", .patterns = {"[\r\n]", "\\s?\\p{L}+", "\\s?\\p{P}+", DEEPSEEK_CJK, DIGIT}},
    {"deepseek-llm", .patterns = {"[\r\n]", DEEPSEEK_WORD, DEEPSEEK_MARKS, "\\s+$", DEEPSEEK_CJK, "\\p{N}+"}},
    {"superbpe", .patterns = {THOUSANDS}},
    {"seed-coder", .patterns = {SEED}},
    {"falcon", .patterns = {"[\\p{P}$+<=>^~|`]+", CRIA_GPT2_PATTERN, THREE_DIGITS}},
    {"bloom poro-chat gpt3-finnish", .patterns = {BLOOM}},
    {"viking", .patterns = {BLOOM, DIGIT}},
    {"default", .patterns = {"[\\p{P}$+<=>^~|]+", CRIA_GPT2_PATTERN, "\\p{N}+", THREE_DIGITS}},
};
// NOLINTEND(bugprone-suspicious-missing-comma)

static cria_str first_word(const char *words) {
    return (cria_str){words, strcspn(words, " ")};
}

const cria_preset *cria_preset_find(cria_str name) {
    for (size_t i = 0; i < CRIA_COUNT(presets); i++)
        if (cria_str_is_among(name, presets[i].names)) return &presets[i];
    return NULL;
}

/* The pattern at which a step cuts: "" if it does not, and NULL if it does something that a preset cannot. */
static const char *pattern_of(const json_t *step, const char *behavior) {
    if (cria_field_is(step, "type", "Digits"))
        return cria_field_bool(step, "individual_digits", false) ? DIGIT : "\\p{N}+";
    if (cria_field_is(step, "type", "ByteLevel") && !cria_field_bool(step, "add_prefix_space", false))
        return cria_field_bool(step, "use_regex", true) ? CRIA_GPT2_PATTERN : "";
    /* Keeping only the matches comes to the same for the presets that are written so, as they match everything. */
    bool cuts = cria_field_is(step, "behavior", cria_field_bool(step, "invert", false) ? "Removed" : behavior);
    if (!cria_field_is(step, "type", "Split") || !cuts) return NULL;
    return json_string_value(json_object_get(json_object_get(step, "pattern"), "Regex"));
}

static bool cuts_alike(const cria_preset *preset, const json_t *steps) {
    const char *const *expected = preset->patterns;
    for (size_t i = 0; i < json_array_size(steps); i++) {
        const char *pattern = pattern_of(json_array_get(steps, i), cria_preset_behavior(preset, i));
        if (!pattern) return false;
        if (*pattern && (!*expected || strcmp(pattern, *expected++) != 0)) return false;
    }
    return !*expected;
}

cria_str cria_preset_recognise(const json_t *pipeline, cria_str model_type) {
    bool ignores_merges = cria_field_bool(json_object_get(pipeline, "model"), "ignore_merges", false);
    bool composes = cria_pipeline_step(pipeline, "normalizer", "NFC");
    cria_str name = {0};
    int best_fit = 0;
    /* llama.cpp runs no normaliser. Most text is in NFC already, but any other would change its ids throughout. */
    if (json_array_size(json_object_get(pipeline, "normalizer")) > (composes ? 1 : 0)) return name;
    for (size_t i = 0; i < CRIA_COUNT(presets); i++) {
        if (!cuts_alike(&presets[i], json_object_get(pipeline, "pre_tokenizer"))) continue;
        const char *family = presets[i].family;
        if (family && !cria_str_starts_with(model_type, cria_str_of(family))) continue;
        int fit = 1 + 2 * (presets[i].ignores_merges == ignores_merges) + (family != NULL);
        if (fit <= best_fit) continue;
        best_fit = fit;
        name = first_word(presets[i].names);
    }
    return name;
}
