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
#define TEKKEN LEAD UPPER "*" LOWER "+|" LEAD UPPER "+" LOWER "*|\\p{N}|" SYMBOLS "[\\r\\n/]*|" SPACES
#define GPT4O                                                                                                          \
    LEAD UPPER "*" LOWER "+" CONTRACTION "?|" LEAD UPPER "+" LOWER "*" CONTRACTION "?|\\p{N}{1,3}|" SYMBOLS            \
               "[\\r\\n/]*|" SPACES
#define ASCII_SYMBOL "[!\"#$%&'()*+,\\-./:;<=>?@\\[\\\\\\]^_`{|}~]"
#define DEEPSEEK3                                                                                                      \
    ASCII_SYMBOL "[A-Za-z]+|[^\r\n\\p{L}\\p{P}\\p{S}]?[\\p{L}\\p{M}]+| ?[\\p{P}\\p{S}]+[\r\n]*|"                       \
                 "\\s*[\r\n]+|\\s+(?!\\S)|\\s+"
#define BLOOM " ?[^(\\s|[.,!?…。，、।۔،])]+"
#define DIGIT "\\p{N}"
#define THREE_DIGITS "[0-9][0-9][0-9]"

// NOLINTBEGIN(bugprone-suspicious-missing-comma): the patterns are put together from parts.
static const cria_preset presets[] = {
    {"llama-bpe llama3 llama-v3 falcon3 falcon-h1 pixtral lfm2 midm-2.0 jina-v5-nano",
     {LLAMA3},
     .ignores_merges = true,
     .adds_bos = true},
    {"dbrx smaug-bpe glm4 chatglm-bpe", .patterns = {LLAMA3}},
    {"qwen2 deepseek-r1-qwen", {QWEN2}, .composes = true},
    {"stablelm2 megrez kormo f2llmv2 hunyuan solar-open grok-2", .patterns = {QWEN2}},
    {"qwen35", {QWEN35}, .composes = true},
    {"gpt-4o llama4 kanana2 talkie minimax-m2", .patterns = {GPT4O}},
    {"tekken", {TEKKEN}, .ignores_merges = true, .adds_bos = true},
    {"smollm starcoder refact command-r codeshell exaone minerva-7b mellum2", .patterns = {DIGIT, CRIA_GPT2_PATTERN}},
    {"gpt-2 phi-2 roberta-bpe jina-es jina-de jina-v1-en jina-v2-es jina-v2-de jina-v2-code gigachat a.x-4.0 mellum "
     "exaone4 jais trillion granite-docling",
     .patterns = {CRIA_GPT2_PATTERN}},
    {"olmo mpt modern-bert", {CRIA_GPT2_PATTERN}, .composes = true},
    {"deepseek-v3 hunyuan-dense joyai-llm",
     .patterns = {"\\p{N}{1,3}", "[\u4E00-\u9FA5\u3040-\u309F\u30A0-\u30FF]+", DEEPSEEK3}},
    {"deepseek-coder",
     .patterns = {"[\r\n]", "\\s?\\p{L}+", "\\s?\\p{P}+", "[\u4E00-\u9FA5\u0800-\u4E00\uAC00-\uD7FF]+", DIGIT}},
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
        for (const char *rest = presets[i].names; *rest; rest += strspn(rest, " ")) {
            if (cria_str_equal(first_word(rest), name)) return &presets[i];
            rest += first_word(rest).len;
        }
    return NULL;
}

/* The pattern at which a step cuts: "" if it does not, and NULL if it does something that a preset cannot. */
static const char *pattern_of(const json_t *step) {
    if (cria_field_is(step, "type", "Digits"))
        return cria_field_bool(step, "individual_digits", false) ? DIGIT : "\\p{N}+";
    if (cria_field_is(step, "type", "ByteLevel") && !cria_field_bool(step, "add_prefix_space", false))
        return cria_field_bool(step, "use_regex", true) ? CRIA_GPT2_PATTERN : "";
    /* Keeping only the matches comes to the same for the presets that are written so, as they match everything. */
    bool isolates = cria_field_is(step, "behavior", cria_field_bool(step, "invert", false) ? "Removed" : "Isolated");
    if (!cria_field_is(step, "type", "Split") || !isolates) return NULL;
    return json_string_value(json_object_get(json_object_get(step, "pattern"), "Regex"));
}

static bool cuts_alike(const cria_preset *preset, const json_t *steps) {
    const char *const *expected = preset->patterns;
    for (size_t i = 0; i < json_array_size(steps); i++) {
        const char *pattern = pattern_of(json_array_get(steps, i));
        if (!pattern) return false;
        if (*pattern && (!*expected || strcmp(pattern, *expected++) != 0)) return false;
    }
    return !*expected;
}

cria_str cria_preset_recognise(const json_t *pipeline) {
    bool ignores_merges = cria_field_bool(json_object_get(pipeline, "model"), "ignore_merges", false);
    bool composes = cria_pipeline_step(pipeline, "normalizer", "NFC");
    cria_str name = {0};
    /* llama.cpp runs no normaliser. Most text is in NFC already, but any other would change its ids throughout. */
    if (json_array_size(json_object_get(pipeline, "normalizer")) > (composes ? 1 : 0)) return name;
    for (size_t i = 0; i < CRIA_COUNT(presets); i++) {
        if (!cuts_alike(&presets[i], json_object_get(pipeline, "pre_tokenizer"))) continue;
        if (!name.len || presets[i].ignores_merges == ignores_merges) name = first_word(presets[i].names);
        if (presets[i].ignores_merges == ignores_merges) break;
    }
    return name;
}
