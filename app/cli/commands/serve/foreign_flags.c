/* The flags of llama-server that cria makes needless or cannot honour, each with the reason that the user is given. */
#include "cli/commands/serve/serve_flags.h"

static const char PLAIN_LOG[] = "the log is plain; -v shows more";
static const char ONE_CACHE[] = "all requests share one cache, which -c sizes";
static const char NO_TLS[] = "put a reverse proxy in front for TLS";
static const char LOADING[] = "cria decides how to hold each tensor";
static const char NO_TOOLS[] = "the server has no tools or proxy of its own";
static const char DRAFTER[] = "cria sets the drafter up to match the model";

static const cli_flag FLAGS[] = {
    {"--props", NULL, cli_ignore, 0, "LLAMA_ARG_ENDPOINT_PROPS", "/props is always served, and only for reading"},
    {"--embedding, --embeddings", NULL, cli_ignore, 0, "LLAMA_ARG_EMBEDDINGS", "embeddings are always served"},
    {"--rerank, --reranking", NULL, cli_ignore, 0, "LLAMA_ARG_RERANKING", "a reranker is always served as one"},
    {"--threads-http", "N", cli_ignore, 0, "LLAMA_ARG_THREADS_HTTP", "each connection has a thread"},
    {"--cors-methods, --cors-headers", "LIST", cli_ignore, 0, NULL,
     "an origin that --cors-origins lists may use any method and header"},
    {"--ui-config, --webui-config, --ui-config-file, --webui-config-file", "VALUE", cli_ignore, 0, NULL,
     "the chat page keeps its settings in the browser"},
    {"--no-ui-mcp-proxy, --no-webui-mcp-proxy, -no-ag, --no-agent", NULL, cli_ignore, 0, NULL, NO_TOOLS},
    {"--no-skip-chat-parsing", NULL, cli_ignore, 0, NULL, "replies are always parsed"},
    {"-e, --escape, --no-escape", NULL, cli_ignore, 0, NULL, "the server takes no prompt from its flags"},
    {"-lv, --verbosity, --log-verbosity, --log-colors", "VALUE", cli_ignore, 0, NULL, PLAIN_LOG},
    {"--log-prefix, --no-log-prefix, --log-timestamps, --no-log-timestamps", NULL, cli_ignore, 0, NULL, PLAIN_LOG},
    {"--log-disable, --log-verbose, --perf, --no-perf", NULL, cli_ignore, 0, NULL, PLAIN_LOG},

    {"-cb, --cont-batching, -nocb, --no-cont-batching", NULL, cli_ignore, 0, "LLAMA_ARG_CONT_BATCHING",
     "batching never changes a result, so it is always on"},
    {"--cache-reuse", "N", cli_ignore, 0, "LLAMA_ARG_CACHE_REUSE",
     "every common prefix is reused, and shifting later chunks would change results"},
    {"-cram, --cache-ram, -sps, --slot-prompt-similarity", "N", cli_ignore, 0, "LLAMA_ARG_CACHE_RAM", ONE_CACHE},
    {"--cache-idle-slots, --no-cache-idle-slots", NULL, cli_ignore, 0, NULL, ONE_CACHE},
    {"-dt, --defrag-thold", "X", cli_ignore, 0, "LLAMA_ARG_DEFRAG_THOLD",
     "the cache is in pages, which cannot fragment"},
    {"--swa-full", NULL, cli_ignore, 0, "LLAMA_ARG_SWA_FULL", "windows resume at checkpoints"},
    {"-cms, --checkpoint-min-step", "N", cli_ignore, 0, NULL, "cria places the checkpoints"},
    {"--keep", "N", cli_ignore, 0, NULL, "cria never drops tokens"},
    {"--no-context-shift", NULL, cli_ignore, 0, "LLAMA_ARG_NO_CONTEXT_SHIFT", "cria never drops tokens"},

    {"-fit, --fit, -fitt, --fit-target, -fitc, --fit-ctx", "VALUE", cli_ignore, 0, NULL,
     "without -c, the context always fits the memory"},
    {"-lm, --load-mode", "MODE", cli_ignore, 0, "LLAMA_ARG_LOAD_MODE", LOADING},
    {"-dio, --direct-io, -ndio, --no-direct-io, --repack, -nr, --no-repack", NULL, cli_ignore, 0, NULL, LOADING},
    {"--warmup", NULL, cli_ignore, 0, NULL, "cria needs no warm-up"},
    {"--numa, --prio, --prio-batch, --poll, --poll-batch, --prio-draft, --spec-draft-prio, --prio-batch-draft, "
     "--spec-draft-prio-batch, --poll-draft, --spec-draft-poll, --poll-batch-draft, --spec-draft-poll-batch",
     "VALUE", cli_ignore, 0, NULL, "threads follow the process, so start it under numactl, taskset or nice"},
    {"--mmproj-offload, --no-mmproj-offload", NULL, cli_ignore, 0, NULL, "cria places the image tower"},
    {"--mtmd-batch-max-tokens", "VALUE", cli_ignore, 0, NULL, "an image is encoded in pieces, between steps"},
    {"-kvo, --kv-offload, -nkvo, --no-kv-offload, --op-offload, --no-op-offload, --no-host", NULL, cli_ignore, 0, NULL,
     "a layer's cache and work are on the device that has its weights"},
    {"-devd, --device-draft, --spec-draft-device, -otd, --override-tensor-draft, --spec-draft-override-tensor, "
     "-ncmoed, --n-cpu-moe-draft, --spec-draft-n-cpu-moe, --spec-draft-ncmoe, --spec-draft-threads, -tbd, "
     "--threads-batch-draft, --spec-draft-threads-batch, --spec-draft-type-k, --spec-draft-type-v",
     "VALUE", cli_ignore, 0, NULL, DRAFTER},
    {"-cmoed, --cpu-moe-draft, --spec-draft-cpu-moe, --spec-draft-backend-sampling, --no-spec-draft-backend-sampling",
     NULL, cli_ignore, 0, NULL, DRAFTER},

    {"--context-shift", NULL, cli_refuse, 0, "LLAMA_ARG_CONTEXT_SHIFT",
     "cria reports a full context and never drops tokens; raise -c"},
    {"-C, --cpu-mask, -Cr, --cpu-range, --cpu-strict, -Cb, --cpu-mask-batch, -Crb, --cpu-range-batch, "
     "--cpu-strict-batch, --cpu-strict-draft, --spec-draft-cpu-strict, --cpu-strict-batch-draft, "
     "--spec-draft-cpu-strict-batch",
     "VALUE", cli_refuse, 0, NULL, "start cria under taskset"},
    {"--ui-mcp-proxy, --webui-mcp-proxy, -ag, --agent", NULL, cli_refuse, 0, NULL, NO_TOOLS},
    {"--tools, --tools-runtime, --mcp-servers-config, --mcp-servers-json", "VALUE", cli_refuse, 0, NULL, NO_TOOLS},
    {"--log-file", "FILE", cli_refuse, 0, "LLAMA_ARG_LOG_FILE", "redirect standard error to the file"},
    {"--ssl-key-file", "FILE", cli_refuse, 0, "LLAMA_ARG_SSL_KEY_FILE", NO_TLS},
    {"--ssl-cert-file", "FILE", cli_refuse, 0, "LLAMA_ARG_SSL_CERT_FILE", NO_TLS},
    {"--path", "FOLDER", cli_refuse, 0, "LLAMA_ARG_STATIC_PATH", "cria serves only its own page"},
    {"--slot-save-path", "FOLDER", cli_refuse, 0, NULL, "--cache-dir keeps the whole cache on disk"},
};

const cli_group cli_foreign_group = {"", FLAGS, CRIA_COUNT(FLAGS)};
