#include "text/tokenizer/splitter.h"

#include "text/tokenizer/byte_level.h"

typedef enum { CUT, ADD_SPACE, MARK_SPACES, SPELL_BYTES } step_kind;

/* What becomes of a match. */
typedef enum { REMOVED, ISOLATED, MERGED_WITH_PREVIOUS, MERGED_WITH_NEXT, CONTIGUOUS } behavior;
static const char *const behavior_names[] = {"Removed", "Isolated", "MergedWithPrevious", "MergedWithNext",
                                             "Contiguous"};

/* Which pieces get a space, unless they have one. The last is not tokenizer.json's: as in the SentencePiece library,
 * it is "always", and the start of the text gets a space even if it has one. */
typedef enum { NEVER, FIRST, ALWAYS, SENTENCEPIECE } scheme;
static const char *const scheme_names[] = {"never", "first", "always", "sentencepiece"};

typedef struct cria_splitter_step {
    step_kind kind;
    cria_pattern pattern;
    behavior behavior;
    bool invert; /* What lies between the matches counts as the matches. */
    scheme scheme;
    bool marks_are_spaces;
} step;

static const cria_str metaspace = CRIA_STR(CRIA_METASPACE);

/* ---- Reading the steps ---- */

static cria_status choose(const char *what, cria_str name, const char *const *names, size_t n_names, unsigned *out,
                          cria_error *err) {
    for (*out = 0; *out < n_names; ++*out)
        if (cria_str_is(name, names[*out])) return CRIA_OK;
    return cria_fail(err, CRIA_ERR_UNSUPPORTED, "the pre-tokenizer %s \"%.*s\" is not supported", what,
                     CRIA_STR_ARG(name));
}

/* Room for all steps has been reserved. */
static step *add(cria_splitter *splitter, step added) {
    splitter->steps.data[splitter->steps.len] = added;
    return &splitter->steps.data[splitter->steps.len++];
}

static cria_pattern *add_cut(cria_splitter *splitter, behavior how) {
    return &add(splitter, (step){.kind = CUT, .behavior = how})->pattern;
}

static cria_status add_class_cut(cria_splitter *splitter, cria_character_class class, behavior how) {
    add_cut(splitter, how)->class = class;
    return CRIA_OK;
}

static cria_status read_behavior(const json_t *declared, behavior *out, cria_error *err) {
    cria_str name = cria_field_str(declared, "behavior");
    *out = ISOLATED;
    return name.len ? choose("behavior", name, behavior_names, CRIA_COUNT(behavior_names), out, err) : CRIA_OK;
}

static cria_status add_split(cria_splitter *splitter, const json_t *declared, cria_error *err) {
    step *cut = add(splitter, (step){.kind = CUT, .invert = cria_field_bool(declared, "invert", false)});
    CRIA_TRY(read_behavior(declared, &cut->behavior, err));
    return cria_pattern_init(&cut->pattern, json_object_get(declared, "pattern"), err);
}

static cria_status add_punctuation(cria_splitter *splitter, const json_t *declared, cria_error *err) {
    behavior how;
    CRIA_TRY(read_behavior(declared, &how, err));
    return add_class_cut(splitter, cria_is_punctuation, how);
}

static cria_status add_byte_level(cria_splitter *splitter, const json_t *declared, cria_error *err) {
    for (size_t i = 0; i < splitter->steps.len; i++)
        if (splitter->steps.data[i].kind == SPELL_BYTES)
            return cria_fail(err, CRIA_ERR_UNSUPPORTED, "a second \"ByteLevel\" pre-tokenizer is not supported");
    if (cria_field_bool(declared, "add_prefix_space", false))
        add(splitter, (step){.kind = ADD_SPACE, .scheme = ALWAYS});
    if (cria_field_bool(declared, "use_regex", true))
        CRIA_TRY(cria_pattern_init_regex(add_cut(splitter, ISOLATED), cria_str_of(CRIA_GPT2_PATTERN), err));
    add(splitter, (step){.kind = SPELL_BYTES});
    return CRIA_OK;
}

static bool is_metaspace(uint32_t character) {
    return character == 0x2581;
}

static cria_status add_metaspace(cria_splitter *splitter, const json_t *declared, cria_error *err) {
    cria_str replacement = cria_field_str(declared, "replacement");
    if (!cria_str_equal(replacement, metaspace))
        return cria_fail(err, CRIA_ERR_UNSUPPORTED, "the Metaspace replacement \"%.*s\" is not supported",
                         CRIA_STR_ARG(replacement));
    step *space = add(splitter, (step){.kind = ADD_SPACE, .marks_are_spaces = true});
    CRIA_TRY(choose("prepend_scheme", cria_metaspace_scheme(declared), scheme_names, CRIA_COUNT(scheme_names),
                    &space->scheme, err));
    add(splitter, (step){.kind = MARK_SPACES});
    return cria_field_bool(declared, "split", true) ? add_class_cut(splitter, is_metaspace, MERGED_WITH_NEXT) : CRIA_OK;
}

static cria_status add_declared(cria_splitter *splitter, const json_t *declared, cria_error *err) {
    cria_str type = cria_field_str(declared, "type");
    if (cria_str_is(type, "Split")) return add_split(splitter, declared, err);
    if (cria_str_is(type, "ByteLevel")) return add_byte_level(splitter, declared, err);
    if (cria_str_is(type, "Metaspace")) return add_metaspace(splitter, declared, err);
    if (cria_str_is(type, "Punctuation")) return add_punctuation(splitter, declared, err);
    if (cria_str_is(type, "WhitespaceSplit")) return add_class_cut(splitter, cria_is_whitespace, REMOVED);
    if (cria_str_is(type, "CharDelimiterSplit"))
        return cria_pattern_init_string(add_cut(splitter, REMOVED), cria_field_str(declared, "delimiter"), err);
    if (cria_str_is(type, "Digits")) {
        bool individual = cria_field_bool(declared, "individual_digits", false);
        return add_class_cut(splitter, cria_is_number, individual ? ISOLATED : CONTIGUOUS);
    }
    if (cria_str_is(type, "Whitespace")) {
        add_class_cut(splitter, cria_is_whitespace, REMOVED);
        return add_class_cut(splitter, cria_is_word_character, CONTIGUOUS);
    }
    if (cria_str_is(type, "BertPreTokenizer")) {
        add_class_cut(splitter, cria_is_whitespace, REMOVED);
        return add_class_cut(splitter, cria_is_punctuation, ISOLATED);
    }
    return cria_fail(err, CRIA_ERR_UNSUPPORTED, "the pre-tokenizer \"%.*s\" is not supported", CRIA_STR_ARG(type));
}

cria_status cria_splitter_init(cria_splitter *splitter, const json_t *steps, cria_error *err) {
    if (json_array_size(steps) > CRIA_MAX_STEPS)
        return cria_fail(err, CRIA_ERR_LIMIT, "the tokenizer has more than %d pre-tokenizers", CRIA_MAX_STEPS);
    if (!cria_array_reserve(&splitter->steps, CRIA_MAX_SPLITTER_STEPS)) return cria_no_memory(err);
    for (size_t i = 0; i < json_array_size(steps); i++) CRIA_TRY(add_declared(splitter, json_array_get(steps, i), err));
    return CRIA_OK;
}

void cria_splitter_deinit(cria_splitter *splitter) {
    for (size_t i = 0; i < splitter->steps.len; i++) cria_pattern_deinit(&splitter->steps.data[i].pattern);
    cria_free(splitter->steps.data);
    *splitter = (cria_splitter){0};
}

/* ---- Running them: each step hands its pieces to the next, one at a time ---- */

void cria_word_sink_deinit(cria_word_sink *sink) {
    for (size_t i = 0; i < CRIA_COUNT(sink->texts); i++) cria_buffer_deinit(&sink->texts[i]);
    cria_search_deinit(&sink->search);
}

typedef struct {
    const cria_splitter *splitter;
    cria_word_sink *sink;
    cria_error *err;
} splitting;

typedef struct {
    cria_str text;
    bool starts_text;
    bool continues; /* What comes just before it in the segment was encoded apart. */
} piece;

static cria_status run_step(const splitting *run, size_t index, piece input);

/* The stretches that a cut has seen and not yet handed on. */
typedef struct {
    size_t begin, end;
    bool ends_with_match;
} gathered;

static cria_status hand_on(const splitting *run, size_t index, piece whole, gathered part) {
    if (part.ends_with_match && run->splitter->steps.data[index].behavior == REMOVED) return CRIA_OK;
    bool is_first = part.begin == 0;
    cria_str text = cria_str_slice(whole.text, part.begin, part.end);
    return run_step(run, index + 1, (piece){text, is_first && whole.starts_text, is_first && whole.continues});
}

static bool stay_together(behavior how, bool left_is_match, bool right_is_match) {
    if (how == MERGED_WITH_PREVIOUS) return !left_is_match && right_is_match;
    if (how == MERGED_WITH_NEXT) return left_is_match && !right_is_match;
    return how == CONTIGUOUS && left_is_match == right_is_match;
}

/* Takes the next stretch, which reaches to `end`. */
static cria_status gather(const splitting *run, size_t index, piece whole, size_t end, bool is_match, gathered *part) {
    const step *s = &run->splitter->steps.data[index];
    is_match ^= s->invert;
    if (!stay_together(s->behavior, part->ends_with_match, is_match)) {
        CRIA_TRY(hand_on(run, index, whole, *part));
        part->begin = part->end;
    }
    *part = (gathered){part->begin, end, is_match};
    return CRIA_OK;
}

static cria_status cut(const splitting *run, size_t index, piece whole) {
    const cria_pattern *pattern = &run->splitter->steps.data[index].pattern;
    gathered part = {0};
    cria_match match = {0};
    do {
        CRIA_TRY(cria_pattern_next(pattern, &run->sink->search, whole.text, &match, run->err));
        if (match.begin > part.end) CRIA_TRY(gather(run, index, whole, match.begin, false, &part));
        if (match.found) CRIA_TRY(gather(run, index, whole, match.end, true, &part));
    } while (match.found);
    return hand_on(run, index, whole, part);
}

static bool needs_space(const step *s, piece input) {
    if (s->scheme == SENTENCEPIECE && input.starts_text) return true;
    if (input.text.data[0] == ' ' || (s->marks_are_spaces && cria_str_starts_with(input.text, metaspace))) return false;
    return s->scheme == FIRST ? input.starts_text : s->scheme != NEVER && !input.continues;
}

static void mark_spaces(cria_str text, cria_buffer *out) {
    for (const char *space; (space = memchr(text.data, ' ', text.len));) {
        size_t len = (size_t)(space - text.data);
        cria_buffer_append(out, cria_str_slice(text, 0, len));
        cria_buffer_append(out, metaspace);
        text = cria_str_slice(text, len + 1, text.len);
    }
    cria_buffer_append(out, text);
}

static void spell_bytes(cria_str text, cria_buffer *out) {
    size_t copied = 0;
    for (size_t i = 0; i < text.len; i++) {
        uint32_t character = cria_byte_to_character((uint8_t)text.data[i]);
        if (character < 0x80) continue;
        cria_buffer_append(out, cria_str_slice(text, copied, i));
        cria_buffer_append_code_point(out, character);
        copied = i + 1;
    }
    cria_buffer_append(out, cria_str_slice(text, copied, text.len));
}

static cria_status run_step(const splitting *run, size_t index, piece input) {
    if (input.text.len == 0) return CRIA_OK;
    if (index == run->splitter->steps.len) return run->sink->take(run->sink->user, input.text, run->err);
    const step *s = &run->splitter->steps.data[index];
    cria_buffer *out = &run->sink->texts[index];
    cria_buffer_truncate(out, 0);
    switch (s->kind) {
    case CUT: return cut(run, index, input);
    case MARK_SPACES: mark_spaces(input.text, out); break;
    case SPELL_BYTES: spell_bytes(input.text, out); break;
    case ADD_SPACE:
        if (needs_space(s, input)) cria_buffer_append_byte(out, ' ');
        cria_buffer_append(out, input.text);
        break;
    }
    input.text = cria_buffer_view(out);
    return out->failed ? cria_no_memory(run->err) : run_step(run, index + 1, input);
}

cria_status cria_split(const cria_splitter *splitter, cria_str text, cria_edges edges, cria_word_sink *sink,
                       cria_error *err) {
    return run_step(&(splitting){splitter, sink, err}, 0, (piece){text, edges.starts_text, !edges.starts_segment});
}
