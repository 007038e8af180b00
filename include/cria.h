/* cria.h: the whole public interface of cria, an exact and fast inference engine for language models.
 *
 * A model holds weights, a tokenizer and a chat template. An engine runs requests on a model, many at once, on a
 * thread of its own. A request yields events. Its results depend on the model, the cache type and the request, and
 * on nothing else.
 *
 * Errors:    a function that can fail returns a status and, if `err` is not NULL, a message for a person. It
 *            names an option by its field, as in `n_ctx`. After a failure nothing stays allocated. The library never
 *            exits and never prints.
 * Options:   fill an options struct with its init function, then change what you need. NULL in place of options
 *            means the defaults.
 * Ownership: views and `const` results are borrowed. Everything passed in is copied unless a comment says otherwise.
 * Threads:   a model and an engine may be used from any number of threads.
 * Releases:  later ones may add functions, constants at the end of an enum, and fields at the end of cria_event,
 *            cria_message, the _info structs and those that begin with `size`. Every other struct is final. Expect
 *            statuses and reasons to finish that you do not know, and pass over such kinds of event and delta. */
#ifndef CRIA_H
#define CRIA_H

#include <stdbool.h>
#include <stddef.h>
#include <stdint.h>

#ifdef __cplusplus
extern "C" {
#endif

#define CRIA_API __attribute__((visibility("default")))

/* ---- Basics ---- */

typedef enum cria_status {
    CRIA_OK = 0,
    CRIA_DONE,              /* A request has no more events. */
    CRIA_TIMEOUT,           /* No event came in time; poll again. */
    CRIA_ERR_INVALID,       /* An argument or a setting is wrong. */
    CRIA_ERR_UNSUPPORTED,   /* Well formed, but cria cannot honour it. */
    CRIA_ERR_NOT_FOUND,     /* A file or a repository does not exist. */
    CRIA_ERR_CORRUPT,       /* A file is cut short, damaged or of another kind. */
    CRIA_ERR_IO,            /* Reading, writing or the network failed. */
    CRIA_ERR_NO_MEMORY,     /* Memory ran out, or would. */
    CRIA_ERR_LIMIT,         /* Input is past a stated limit on size, depth or work. */
    CRIA_ERR_CONTEXT_FULL,  /* The prompt does not fit the context. */
    CRIA_ERR_CANCELLED,     /* A progress callback asked to stop. */
    CRIA_ERR_NOT_REQUESTED, /* That result was not asked for, or is not there yet. */
    CRIA_ERR_NOT_FINITE,    /* The model produced NaN or infinity for this request. */
    CRIA_ERR_INTERNAL,      /* A fault in cria or in a device. */
} cria_status;

typedef struct cria_error {
    cria_status status;
    char message[508]; /* One line, NUL-terminated. */
} cria_error;

typedef uint32_t cria_token;
#define CRIA_NO_TOKEN UINT32_MAX
#define CRIA_UNLIMITED UINT32_MAX

/* Views: a pointer with its length. Text is UTF-8 and need not end in NUL. */
typedef struct cria_str {
    const char *data;
    size_t len;
} cria_str;

typedef struct cria_str_span {
    const cria_str *data;
    size_t len;
} cria_str_span;

typedef struct cria_token_span {
    const cria_token *data;
    size_t len;
} cria_token_span;

typedef struct cria_f32_span {
    const float *data;
    size_t len;
} cria_f32_span;

/* Releases what a function says the caller must free. Accepts NULL. */
CRIA_API void cria_free(const void *memory);

CRIA_API const char *cria_version(void);

typedef enum cria_log_level { CRIA_LOG_DEBUG, CRIA_LOG_INFO, CRIA_LOG_WARNING } cria_log_level;
typedef void (*cria_log_callback)(void *user, cria_log_level level, const char *line);

/* Receives the library's notes, from any thread. Set it before other calls; by default they are dropped. */
CRIA_API void cria_log_set_callback(cria_log_callback callback, void *user);

/* Makes all engines and loads in the process take turns, step by step, on the same threads. Without it each has its
 * own, and several at once compete for the cores. Call it before loading a model. */
CRIA_API void cria_threads_share(void);

/* Called on the caller's thread as long work advances. Returning false cancels the work. */
typedef struct cria_progress {
    bool (*report)(void *user, const char *what, uint64_t done_bytes, uint64_t total_bytes);
    void *user;
} cria_progress;

/* ---- Devices ---- */

typedef struct cria_device_info {
    size_t size;
    char name[16];         /* Such as "CPU" or "CUDA0". */
    char description[256]; /* For people, such as "8 cores". */
    uint64_t total_bytes;
    uint64_t free_bytes; /* To this process, within its limits. */
} cria_device_info;

/* Device 0 is the CPU, and the GPUs follow. Past the last one the status is CRIA_ERR_NOT_FOUND, and the message says
 * why there are no more. Any other failure is a GPU that cannot be used, of which only the name is set. */
CRIA_API cria_status cria_device_describe(uint32_t index, cria_device_info *info, size_t size, cria_error *err);

/* ---- Models ---- */

typedef struct cria_model cria_model;

#define CRIA_WHAT_FITS (UINT32_MAX - 1)

#define CRIA_MAX_ACTIVE_ADAPTERS 16 /* With a scale other than 0, in one request. */

/* A LoRA adapter: see docs/adapters.md. */
typedef struct cria_adapter {
    const char *path; /* A GGUF file or a PEFT folder. */
    float scale;      /* For requests that give none. 1 applies it as it was trained, and 0 leaves it off. */
} cria_adapter;

typedef struct cria_adapter_span {
    const cria_adapter *data;
    size_t len;
} cria_adapter_span;

typedef struct cria_model_options {
    size_t size;
    const char *quant;      /* Quantise while loading, such as "Q8_0". NULL keeps the file's precision. */
    cria_str chat_template; /* Jinja source that replaces the model's own, if not empty. */
    uint32_t n_threads;     /* For loading. 0: one per physical core, but for very slow ones. */
    bool vocab_only;        /* Read no weights: enough to tokenise and to format chats. */
    cria_progress progress;

    /* Where the weights go: see docs/scaling.md. Without a usable GPU they stay on the CPU, with a note in the log. */
    uint32_t n_gpu_layers;      /* The last layers, the head counting as one. CRIA_UNLIMITED: all. Or CRIA_WHAT_FITS. */
    uint32_t n_cpu_moe;         /* The experts of this many first layers stay on the CPU. */
    cria_f32_span tensor_split; /* Each GPU's share of the layers. Empty: in proportion to free memory. */
    const struct cria_engine_options *engine; /* Optional: the engine for which the weights are to leave room. */

    /* Settings that replace the file's, each KEY=TYPE:VALUE with one of GGUF's keys and a type of int, float, bool or
     * str. A * that begins a key stands for the architecture, as in "*.rope.freq_base=float:1e6". The last for a key
     * counts, and one that nothing reads gets a warning in the log. See docs/cli.md. */
    cria_str_span overrides;

    /* The tower with which the model sees: see docs/images.md. It takes no memory until the first image. */
    const char *projector_path; /* A file such as llama.cpp's mmproj. NULL: the model's own tower, if it has one. */
    bool no_projector;          /* Leave the tower out. */
    uint32_t image_min_tokens;  /* Bounds on an image's tokens, where the tower can vary them. 0: its own. */
    uint32_t image_max_tokens;

    bool measure_only; /* Do all but read the weights: enough for cria_engine_measure. */

    cria_adapter_span adapters;

    /* The GPUs to use, in order, such as "CUDA1". tensor_split then follows this list. Empty: all. */
    cria_str_span devices;
    /* Each is REGEX=DEVICE, such as "exps=CPU", and the first that matches a matrix's name in GGUF counts. They can
     * keep a layer's experts on the CPU. One that asks for any other move is refused. */
    cria_str_span tensor_rules;
} cria_model_options;

typedef enum cria_pooling {
    CRIA_POOLING_NONE, /* One vector per token. */
    CRIA_POOLING_MEAN,
    CRIA_POOLING_FIRST,
    CRIA_POOLING_LAST,
    CRIA_POOLING_RANK, /* The scores of a reranker's head. */
} cria_pooling;

typedef struct cria_model_info {
    const char *name;
    const char *architecture;
    const char *quant; /* Such as "Q4_K_M". */
    uint64_t n_parameters;
    uint64_t size_bytes; /* Of the weights. */
    uint32_t n_vocab;
    uint32_t n_layers;
    uint32_t d_model;
    uint32_t n_ctx_train;
    bool generates;             /* False for encoders, which only embed or rank. */
    cria_pooling pooling;       /* What the model was trained for. */
    cria_token_span suppressed; /* Never drawn, whatever the biases. Raw logits do not show it. */
    bool adds_bos;              /* CRIA_ADD_SPECIAL begins a text with BOS. */
    uint32_t d_embedding;       /* The width of an embedding. */
    const char *image_marker;   /* What its chat template writes for an image. NULL if the model cannot see. */
    cria_adapter_span adapters; /* As the options gave them. */
} cria_model_info;

CRIA_API void cria_model_options_init(cria_model_options *options, size_t size);
/* `path` is a GGUF file or a Hugging Face folder. */
CRIA_API cria_status cria_model_load(const char *path, const cria_model_options *options, cria_model **out,
                                     cria_error *err);
/* Destroy the model's engines, grammars and chats first. Accepts NULL. */
CRIA_API void cria_model_destroy(cria_model *model);
CRIA_API const cria_model_info *cria_model_describe(const cria_model *model);

/* ---- Tokens ---- */

enum cria_tokenize_flags {
    CRIA_ADD_SPECIAL = 1,   /* Add what the model expects around a text, such as BOS. */
    CRIA_PARSE_SPECIAL = 2, /* A control token spelled out in the text becomes that token. */
};

typedef enum cria_special {
    CRIA_SPECIAL_BOS,
    CRIA_SPECIAL_EOS,
    CRIA_SPECIAL_EOT,
    CRIA_SPECIAL_EOM,
    CRIA_SPECIAL_UNKNOWN,
    CRIA_SPECIAL_SEPARATOR,
    CRIA_SPECIAL_PADDING,
    CRIA_SPECIAL_MASK,
    CRIA_SPECIAL_FIM_PREFIX,
    CRIA_SPECIAL_FIM_SUFFIX,
    CRIA_SPECIAL_FIM_MIDDLE,
    CRIA_SPECIAL_FIM_PADDING,
    CRIA_SPECIAL_FIM_REPOSITORY,
    CRIA_SPECIAL_FIM_SEPARATOR,
} cria_special;

/* The caller frees out->data with cria_free. */
CRIA_API cria_status cria_tokenize(const cria_model *model, cria_str text, unsigned flags, cria_token_span *out,
                                   cria_error *err);
/* A query and a document, as a reranker reads them. `second_segment` is for the request's option of that name. The
 * caller frees out->data with cria_free. */
CRIA_API cria_status cria_tokenize_pair(const cria_model *model, cria_str first, cria_str second, cria_token_span *out,
                                        uint32_t *second_segment, cria_error *err);
/* Yields valid UTF-8, with control tokens spelled out. The caller frees out->data with cria_free. */
CRIA_API cria_status cria_detokenize(const cria_model *model, cria_token_span tokens, cria_str *out, cria_error *err);
/* The bytes that a token stands for, which may end inside a character. Empty outside the vocabulary. */
CRIA_API cria_str cria_token_bytes(const cria_model *model, cria_token token);
/* CRIA_NO_TOKEN if the model has none. */
CRIA_API cria_token cria_token_special(const cria_model *model, cria_special role);

/* ---- Images ---- */

/* A picture, made ready for one model. It never changes, so any number of requests may use one at the same time. */
typedef struct cria_image cria_image;

typedef struct cria_image_span {
    cria_image *const *data;
    size_t len;
} cria_image_span;

typedef struct cria_image_info {
    uint32_t width, height; /* Of the picture, when it is upright. */
    uint32_t n_tokens;      /* Its placeholders in `text`. */
    cria_str text;          /* Stands for it in a prompt that is tokenised with CRIA_PARSE_SPECIAL. */
} cria_image_info;

/* `file` has the bytes of a JPEG, PNG, WebP or GIF file. CRIA_ERR_UNSUPPORTED if the model cannot see. */
CRIA_API cria_status cria_image_create(const cria_model *model, cria_str file, cria_image **out, cria_error *err);
/* Requests that use the image keep it alive. Accepts NULL. */
CRIA_API void cria_image_destroy(cria_image *image);
CRIA_API const cria_image_info *cria_image_describe(const cria_image *image);

/* ---- Sampling ---- */

typedef enum cria_sampler_kind {
    CRIA_SAMPLER_PENALTIES,
    CRIA_SAMPLER_DRY,
    CRIA_SAMPLER_TOP_N_SIGMA,
    CRIA_SAMPLER_TOP_K,
    CRIA_SAMPLER_TYPICAL,
    CRIA_SAMPLER_TOP_P,
    CRIA_SAMPLER_MIN_P,
    CRIA_SAMPLER_XTC,
    CRIA_SAMPLER_TEMPERATURE,
    CRIA_SAMPLER_INFILL,
    CRIA_SAMPLER_ADAPTIVE_P,
} cria_sampler_kind;

#define CRIA_MAX_SAMPLERS 16
#define CRIA_MAX_BIASES (1 << 19)
#define CRIA_FRESH_SEED UINT64_MAX

typedef struct cria_bias {
    cria_token token;
    float bias; /* Added to the logit; -INFINITY bans the token. */
} cria_bias;

typedef struct cria_bias_span {
    const cria_bias *data;
    size_t len;
} cria_bias_span;

/* The fields have llama.cpp's names and meanings: see docs/sampling.md. */
typedef struct cria_sampling {
    size_t size;
    uint64_t seed; /* CRIA_FRESH_SEED picks one, which cria_request_read_stats reports. */
    cria_sampler_kind samplers[CRIA_MAX_SAMPLERS];
    uint32_t n_samplers;
    float temperature;
    float dynatemp_range;
    float dynatemp_exponent;
    uint32_t top_k;
    float top_p;
    float min_p;
    float typical_p;
    float top_n_sigma;
    uint32_t min_keep;
    float xtc_probability;
    float xtc_threshold;
    uint32_t repeat_last_n; /* CRIA_UNLIMITED: the whole context. */
    float repeat_penalty;
    float frequency_penalty;
    float presence_penalty;
    float dry_multiplier;
    float dry_base;
    uint32_t dry_allowed_length;
    uint32_t dry_penalty_last_n; /* CRIA_UNLIMITED: the whole context. */
    cria_str_span dry_sequence_breakers;
    uint32_t mirostat;
    float mirostat_tau;
    float mirostat_eta;
    float adaptive_target;
    float adaptive_decay;
    bool ignore_eos;
    cria_bias_span logit_bias;
} cria_sampling;

/* The model's recommended settings, and llama.cpp's defaults where it has none or `model` is NULL. */
CRIA_API void cria_sampling_init(cria_sampling *sampling, size_t size, const cria_model *model);
/* Such as "top_k". NULL for a number that is no sampler's. */
CRIA_API const char *cria_sampler_name(cria_sampler_kind kind);
/* `name` is any of llama.cpp's names for a sampler, or its one letter. False if there is no such sampler. */
CRIA_API bool cria_sampler_find(cria_str name, cria_sampler_kind *out);

/* ---- Grammars ---- */

/* A compiled constraint on output. Any number of requests may use one at the same time. */
typedef struct cria_grammar cria_grammar;

typedef enum cria_trigger_kind {
    CRIA_TRIGGER_TOKEN,        /* The grammar starts with this token. */
    CRIA_TRIGGER_WORD,         /* It starts with this text. */
    CRIA_TRIGGER_PATTERN,      /* A regular expression matches: it starts at the first group, or else the match. */
    CRIA_TRIGGER_FULL_PATTERN, /* Likewise, but the expression must match the whole output. */
} cria_trigger_kind;

typedef struct cria_trigger {
    cria_trigger_kind kind;
    cria_token token;
    cria_str text;
} cria_trigger;

typedef struct cria_trigger_span {
    const cria_trigger *data;
    size_t len;
} cria_trigger_span;

CRIA_API cria_status cria_grammar_from_gbnf(const cria_model *model, cria_str gbnf, cria_grammar **out,
                                            cria_error *err);
/* Output is free until one of the triggers fires. */
CRIA_API cria_status cria_grammar_from_lazy_gbnf(const cria_model *model, cria_str gbnf, cria_trigger_span triggers,
                                                 cria_grammar **out, cria_error *err);
/* A keyword that cannot be enforced is refused with its JSON path. */
CRIA_API cria_status cria_grammar_from_schema(const cria_model *model, cria_str json_schema, cria_grammar **out,
                                              cria_error *err);
/* Requests that use the grammar keep it alive. Accepts NULL. */
CRIA_API void cria_grammar_destroy(cria_grammar *grammar);

/* ---- Engines ---- */

typedef struct cria_engine cria_engine;

typedef struct cria_engine_options {
    size_t size;
    uint32_t n_ctx;           /* Tokens in the cache, over all sequences. 0: the model's own, or what memory allows. */
    uint32_t n_sequences;     /* How many run at once; the others wait or take turns. */
    bool kv_unified;          /* True: a sequence may use all of n_ctx. False: only its share, n_ctx / n_sequences. */
    uint32_t n_ubatch;        /* The most rows in one step. */
    uint32_t n_threads;       /* 0: one per physical core, but for very slow ones. */
    const char *cache_type_k; /* Such as "i16" (which a GPU holds as f16), "f32" or "q8_0": see docs/models.md. */
    const char *cache_type_v;
    uint32_t n_checkpoints; /* Saved states that let a recurrent model reuse a prefix. */

    /* Drafting changes the speed and nothing else: see docs/speculation.md. */
    const char *spec_type;   /* Such as "none" or "ngram,draft-mtp". NULL: n-grams, and a drafter if there is one. */
    const char *draft_path;  /* A draft model or a neural drafter, which the engine loads. */
    const char *draft_quant; /* For a drafter stored as floats. NULL: "Q8_0". "none" keeps its precision. */
    uint32_t n_draft_max;    /* CRIA_UNLIMITED: cria's choice. */
    uint32_t n_draft_min;    /* Equal to n_draft_max, it fixes the length. */
    /* Tried before the model's own MTP head, if spec_type and draft_path are NULL. Either is left out, with a note in
     * the log, if it cannot run or would take memory from the context. */
    const char *default_draft_path;

    /* Optional: a folder in which cached work outlives the engine. It gives prompts away: see docs/disk-cache.md. */
    const char *cache_dir;
    uint64_t cache_dir_bytes; /* The most that all engines and processes together keep there. */
} cria_engine_options;

typedef struct cria_engine_info {
    const char *device; /* Such as "CPU avx2". */
    uint32_t n_ctx;
    uint32_t n_ctx_per_sequence;
    uint32_t n_sequences;
    uint32_t n_ubatch;
    uint32_t n_threads;
    uint64_t cache_bytes;   /* When full; memory is committed on first use. */
    uint64_t compute_bytes; /* Likewise. */
    const char *spec_type;  /* The drafters in use, or "none". */
} cria_engine_info;

typedef struct cria_engine_stats {
    size_t size;
    uint32_t n_running;
    uint32_t n_waiting;
    uint32_t n_held_tokens; /* Of the cache, by running sequences, in whole pages. */
    bool last_step_failed;  /* The device did, which ended the step's requests. */
    uint64_t n_steps;
    uint64_t n_sequence_steps; /* The sum over steps of the sequences in each. */
    uint64_t n_prompt_tokens;  /* Evaluated, not reused. */
    uint64_t n_cached_tokens;  /* Of prompts, reused. */
    uint64_t n_generated_tokens;
    uint64_t n_preemptions;
    double prompt_ms;
    double generation_ms;
    uint64_t n_drafts;
    uint64_t n_drafted_tokens;
    uint64_t n_accepted_tokens;
} cria_engine_stats;

/* The most that a model and an engine take together. It leaves out the tokenizer, and what grows with requests. */
typedef struct cria_memory_info {
    size_t size;
    uint64_t cpu_bytes, gpu_bytes;                 /* The second is over all GPUs. */
    uint64_t cpu_context_bytes, gpu_context_bytes; /* Of those, the cache and a step's values. */
    uint32_t n_ctx, n_ctx_per_sequence;
} cria_memory_info;

CRIA_API void cria_engine_options_init(cria_engine_options *options, size_t size);
CRIA_API cria_status cria_engine_create(const cria_model *model, const cria_engine_options *options, cria_engine **out,
                                        cria_error *err);
/* Destroy the engine's requests first. It waits for what is still to be written to `cache_dir`. Accepts NULL. */
CRIA_API void cria_engine_destroy(cria_engine *engine);
/* Reserves nothing. What the options leave to cria gets the size that it would have if memory were no object. */
CRIA_API cria_status cria_engine_measure(const cria_model *model, const cria_engine_options *options,
                                         cria_memory_info *info, size_t size, cria_error *err);
CRIA_API const cria_engine_info *cria_engine_describe(const cria_engine *engine);
CRIA_API void cria_engine_read_stats(cria_engine *engine, cria_engine_stats *stats, size_t size);

/* ---- Requests ---- */

typedef struct cria_request cria_request;

#define CRIA_MAX_TOP_LOGPROBS 256

/* Ends a model's reasoning for it once that has taken too many tokens. */
typedef struct cria_reasoning_budget {
    uint32_t max_tokens;    /* CRIA_UNLIMITED turns the budget off. */
    cria_token_span start;  /* Opens reasoning. */
    cria_token_span end;    /* Closes it. */
    cria_token_span forced; /* Emitted when the budget is spent; ends with `end`. */
    bool open;              /* The prompt ends inside reasoning. */
} cria_reasoning_budget;

typedef struct cria_request_options {
    size_t size;
    cria_token_span prompt;
    uint32_t max_tokens; /* Per choice. 0 only evaluates the prompt; CRIA_UNLIMITED runs to the context's end. */
    uint32_t n_choices;  /* Independent continuations, which share the prompt's cache. */
    const cria_sampling *sampling; /* NULL: the model's defaults. */
    const cria_grammar *grammar;
    cria_str_span stop; /* The text ends before the first of these. */
    cria_reasoning_budget reasoning;
    bool show_control;           /* Spell control tokens out in the text, but for the one that ends generation. */
    bool reuse_prefix;           /* Start from cached work, and leave some for others. It never changes a result. */
    bool logprobs;               /* Report each generated token's log-probability. */
    bool prompt_logprobs;        /* And each prompt token's, but for the first. */
    bool post_sampling_logprobs; /* Of the distribution drawn from, in place of the raw one. */
    bool embed;                  /* Yield an embedding of the prompt; max_tokens must be 0. */
    uint32_t n_top_logprobs;     /* The likeliest alternatives to report with each. */
    uint32_t logits_from;    /* Keep the raw logits of the first choice from this position on. CRIA_UNLIMITED: none. */
    cria_pooling pooling;    /* For `embed`. */
    uint32_t second_segment; /* Where the second text of a reranker's pair begins. CRIA_UNLIMITED: there is none. */
    cria_str cache_salt;     /* Requests share cached work only if theirs are equal. Any bytes, up to 1,024. */
    uint64_t group;          /* If not 0, the requests with this number get one share of the engine between them. */
    cria_image_span images;  /* Those whose texts are in the prompt, in order. They take all of its placeholders. */
    cria_f32_span adapter_scales; /* One for each of the model's adapters. Empty: those that it was loaded with. */
} cria_request_options;

typedef enum cria_event_kind {
    CRIA_EVENT_PROGRESS, /* More of the prompt has been evaluated: see cria_request_read_stats. */
    CRIA_EVENT_TOKEN,
    CRIA_EVENT_FINISH, /* A choice has ended. Its text is what had been held back. */
} cria_event_kind;

typedef enum cria_finish {
    CRIA_FINISH_NONE,
    CRIA_FINISH_END,     /* The model ended its turn. */
    CRIA_FINISH_STOP,    /* A stop string. */
    CRIA_FINISH_LENGTH,  /* max_tokens. */
    CRIA_FINISH_CONTEXT, /* The context is full. */
    CRIA_FINISH_CANCELLED,
} cria_finish;

typedef struct cria_logprob {
    cria_token token;
    float logprob;
} cria_logprob;

typedef struct cria_logprob_span {
    const cria_logprob *data;
    size_t len;
} cria_logprob_span;

typedef struct cria_token_score {
    float logprob;
    cria_logprob_span top; /* Likeliest first. */
} cria_token_score;

typedef struct cria_event {
    cria_event_kind kind;
    uint32_t choice;
    cria_token token;
    cria_str text;          /* Whole UTF-8 characters. Bytes that may begin a stop string come with a later event. */
    cria_token_score score; /* If logprobs were asked for. */
    cria_finish finish;
    cria_str stop; /* The stop string that ended the choice. */
} cria_event;

typedef struct cria_request_stats {
    size_t size;
    uint64_t seed;
    uint32_t n_prompt;
    uint32_t n_cached;    /* Prompt tokens that were reused. */
    uint32_t n_processed; /* Prompt tokens done so far, the reused ones included. */
    uint32_t n_generated; /* Over all choices. */
    uint32_t n_drafted;   /* Tokens that a drafter guessed, and how many of them were right. */
    uint32_t n_accepted;
    uint32_t n_steps;     /* That yielded tokens, summed over the choices. */
    double prompt_ms;     /* From leaving the queue to the end of the prompt, which yields the first token. */
    double generation_ms; /* From there to the latest token. */
} cria_request_stats;

CRIA_API void cria_request_options_init(cria_request_options *options, size_t size, const cria_model *model);
CRIA_API cria_status cria_request_submit(cria_engine *engine, const cria_request_options *options, cria_request **out,
                                         cria_error *err);
/* Waits up to timeout_ms, or without limit if that is negative. Gives CRIA_OK with an event that is valid until the
 * next poll, CRIA_TIMEOUT, CRIA_DONE after the last event, or the error that ended the request. One thread polls a
 * request at a time. A request that nobody polls still runs to its end. */
CRIA_API cria_status cria_request_poll(cria_request *request, int timeout_ms, const cria_event **event,
                                       cria_error *err);
/* Stops the request within one step, from any thread. What it computed stays cached. */
CRIA_API void cria_request_cancel(cria_request *request);
/* Cancels the request if it still runs. Accepts NULL. */
CRIA_API void cria_request_destroy(cria_request *request);
CRIA_API void cria_request_read_stats(cria_request *request, cria_request_stats *stats, size_t size);

/* Results, valid until the request is destroyed. CRIA_ERR_NOT_REQUESTED if not asked for or not yet computed. */

/* The logits at `position`, which predict the token after it. */
CRIA_API cria_status cria_request_logits(cria_request *request, uint32_t position, cria_f32_span *out, cria_error *err);
CRIA_API cria_status cria_request_prompt_score(cria_request *request, uint32_t position, cria_token_score *out,
                                               cria_error *err);
/* Not normalised. `row` is a position with CRIA_POOLING_NONE, and otherwise 0. */
CRIA_API cria_status cria_request_embedding(cria_request *request, uint32_t row, cria_f32_span *out, cria_error *err);

/* ---- Chats ---- */

/* A conversation, formatted for the model's next turn. It never changes, so any number of threads may share one. */
typedef struct cria_chat cria_chat;

typedef enum cria_chat_ending {
    CRIA_CHAT_NEW_TURN, /* Open an assistant turn after the last message. */
    CRIA_CHAT_CONTINUE, /* Leave the last message, an assistant's, open. The reply holds only what is added. */
    CRIA_CHAT_CLOSED,   /* End with the last message. */
} cria_chat_ending;

typedef enum cria_tool_choice {
    CRIA_TOOL_CHOICE_AUTO,
    CRIA_TOOL_CHOICE_NONE,
    CRIA_TOOL_CHOICE_REQUIRED,
} cria_tool_choice;

typedef enum cria_reasoning_format {
    CRIA_REASONING_SEPARATE, /* Apart from the content. */
    CRIA_REASONING_INLINE,   /* In the content, between the model's own tags. */
} cria_reasoning_format;

/* JSON is passed as text, in the shapes of OpenAI's chat completions. Only `messages` is required. */
typedef struct cria_chat_options {
    size_t size;
    cria_str messages; /* [{"role", "content", "reasoning_content", "tool_calls", "tool_call_id", "name"}] */
    cria_chat_ending ending;
    cria_str template_kwargs; /* An object of template variables, such as "enable_thinking" or "reasoning_effort". */
    cria_str tools;           /* [{"type": "function", "function": {"name", "description", "parameters", "strict"}}] */
    cria_tool_choice tool_choice;
    cria_str_span allowed_tools; /* The names that may be called; empty for all. The prompt lists every tool. */
    bool parallel_tool_calls;    /* Allow several calls in a turn, where the model's syntax has them. */
    cria_str response_schema;    /* A JSON Schema for the content. Reasoning stays free, and tools callable. */
    cria_str response_gbnf;      /* Or a grammar for it. */
    cria_reasoning_format reasoning_format;
    uint32_t reasoning_budget; /* In tokens. 0 also sets "enable_thinking" to false. CRIA_UNLIMITED: none. */
    const char *media_path;    /* The folder in which images' file: URLs are looked up. NULL: they are refused. */
} cria_chat_options;

typedef struct cria_chat_template_info {
    cria_str source;          /* Empty if the model has no template. */
    cria_str tool_use_source; /* Not empty if it has a second one for chats with tools. */
    bool system_role;         /* If false, system text is put before the first user message. */
    bool tools;               /* In the model's own syntax. If false, cria describes the tools and a syntax to it. */
    bool parallel_tool_calls;
    bool reasoning;
} cria_chat_template_info;

CRIA_API const cria_chat_template_info *cria_model_describe_template(const cria_model *model);

CRIA_API void cria_chat_options_init(cria_chat_options *options, size_t size);
/* CRIA_ERR_INVALID for messages that are malformed or that the template refuses, and CRIA_ERR_UNSUPPORTED if the
 * model has no working template. */
CRIA_API cria_status cria_chat_create(const cria_model *model, const cria_chat_options *options, cria_chat **out,
                                      cria_error *err);
/* Destroy the chat's replies first. Accepts NULL. */
CRIA_API void cria_chat_destroy(cria_chat *chat);
CRIA_API cria_str cria_chat_text(const cria_chat *chat);
/* Control tokens come from the template alone: one that a message spells out is tokenised as text. */
CRIA_API cria_token_span cria_chat_tokens(const cria_chat *chat);
/* Sets `prompt`, `images`, `grammar`, `reasoning` and `show_control`, which borrow from the chat, and no others. */
CRIA_API void cria_chat_fill_request(const cria_chat *chat, cria_request_options *request);

/* Splits one choice's output into reasoning, content and tool calls as it arrives. One thread at a time. */
typedef struct cria_reply cria_reply;

typedef enum cria_delta_kind {
    CRIA_DELTA_REASONING,
    CRIA_DELTA_CONTENT,
    CRIA_DELTA_TOOL_CALL, /* A call begins. The text is the tool's whole name. */
    CRIA_DELTA_ARGUMENTS, /* More of the JSON object that holds the latest call's arguments. */
} cria_delta_kind;

typedef struct cria_delta {
    cria_delta_kind kind;
    uint32_t call; /* The index of the tool call that it belongs to, if it does. */
    cria_str text; /* Whole UTF-8 characters; never empty. */
} cria_delta;

typedef struct cria_delta_span {
    const cria_delta *data;
    size_t len;
} cria_delta_span;

typedef struct cria_tool_call {
    cria_str name;
    cria_str arguments; /* A JSON object, unless the output was cut short. Giving calls ids is left to the caller. */
} cria_tool_call;

/* The sum of a reply's deltas. */
typedef struct cria_message {
    cria_str reasoning;
    cria_str content;
    const cria_tool_call *calls;
    size_t n_calls;
} cria_message;

CRIA_API cria_status cria_reply_create(const cria_chat *chat, cria_reply **out, cria_error *err);
CRIA_API void cria_reply_destroy(cria_reply *reply);
/* Takes each of the choice's events in order, the last included. No output is an error: what fits no syntax is content.
 * Only an event's kind, token, text and finish are read. `deltas` may be NULL; they are valid until the next call. */
CRIA_API cria_status cria_reply_feed(cria_reply *reply, const cria_event *event, cria_delta_span *deltas,
                                     cria_error *err);
/* Valid until the next feed. */
CRIA_API const cria_message *cria_reply_message(const cria_reply *reply);

#ifdef __cplusplus
}
#endif

#endif
