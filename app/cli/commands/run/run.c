#include "base/file.h"
#include "cli/commands.h"
#include "cli/commands/run/attachments.h"
#include "cli/commands/run/interact.h"
#include "cli/commands/run/stream.h"
#include "cli/flags/chat_flags.h"
#include "cli/flags/sampling_flags.h"
#include "cli/input.h"
#include "cli/tuned_files.h"

#include <unistd.h>

typedef struct {
    const char *prompt_text, *prompt_path, *system_text, *system_path;
    bool raw;
    uint32_t max_tokens;
    cli_texts image_paths, stop;

    /* What the flags come to. */
    bool interactive;
    cria_buffer prompt, system;
    cria_engine_options engine;
    cli_chat_settings chat;
    cli_sampling sampling;
    json_t *given_turns; /* Borrowed. */
} settings;

#define FIELD(name) offsetof(settings, name)

static const cli_flag FLAGS[] = {
    {"-p, --prompt", "TEXT", cli_parse_text, FIELD(prompt_text), NULL,
     "Answer this and exit. Piped text follows it, after a blank line."},
    {"-f, --file", "FILE", cli_parse_text, FIELD(prompt_path), NULL, "Answer this file's text and exit."},
    {"--image", "FILE", cli_parse_texts, FIELD(image_paths), NULL,
     "Show the model this picture, before the first message. Repeatable."},
    {"-sys, --system-prompt", "TEXT", cli_parse_text, FIELD(system_text), NULL, "Tell the model how to behave."},
    {"-sysf, --system-prompt-file", "FILE", cli_parse_text, FIELD(system_path), NULL, "The same, from a file."},
    {"--raw, -no-cnv", NULL, cli_parse_switch, FIELD(raw), NULL, "Continue the text itself, with no chat template."},
    {"-n, --predict, --n-predict", "N", cli_parse_limit, FIELD(max_tokens), "LLAMA_ARG_N_PREDICT",
     "The most tokens in a reply. Default: no limit."},
    {"-r, --stop, --reverse-prompt", "TEXT", cli_parse_texts, FIELD(stop), NULL,
     "End a reply before this text. Repeatable."},

    {"-st, --single-turn", NULL, cli_ignore, 0, NULL, "-p and -f always answer once"},
    {"--no-display-prompt", NULL, cli_ignore, 0, NULL, "the prompt is never printed"},
    {"--context-shift", NULL, cli_refuse, 0, NULL, "cria drops no text unasked; a full chat offers to drop turns"},
};

static const cli_group GROUP = {"Prompt and reply", FLAGS, CRIA_COUNT(FLAGS)};

static bool is_stdin_taken(const settings *s) {
    for (size_t i = 0; i < s->image_paths.len; i++)
        if (cria_path_is_same(s->image_paths.data[i].data, "/dev/stdin")) return true;
    return s->system_path && cria_path_is_same(s->system_path, "/dev/stdin");
}

static cria_status read_texts(settings *s, cria_error *err) {
    s->interactive = !s->prompt_text && !s->prompt_path && isatty(STDIN_FILENO);
    bool has_system = s->system_text || s->system_path;
    if (s->raw && s->interactive)
        return cria_fail(err, CRIA_ERR_INVALID, "--raw needs a text to continue; give -p TEXT or -f FILE");
    if (s->raw && s->image_paths.len)
        return cria_fail(err, CRIA_ERR_INVALID, "--image needs the chat template; leave --raw out");
    if (s->raw && (has_system || s->chat.chat_template.len || s->chat.template_kwargs ||
                   s->chat.reasoning_budget != CRIA_UNLIMITED))
        return cria_fail(err, CRIA_ERR_INVALID,
                         "--raw has no use for -sys, --reasoning-budget or a chat template; leave one side out");
    cli_input system = {s->system_text, s->system_path, "-sys or -sysf", .max_bytes = CLI_MAX_INPUT_BYTES};
    if (has_system) CRIA_TRY(cli_read_input(system, &s->system, err));
    if (s->interactive) return CRIA_OK;
    cli_input prompt = {s->prompt_text, s->prompt_path, "-p or -f", .max_bytes = CLI_MAX_INPUT_BYTES};
    if (!is_stdin_taken(s)) prompt.joint = "\n\n";
    CRIA_TRY(cli_read_input(prompt, &s->prompt, err));
    if (s->prompt.len || s->raw) return CRIA_OK;
    return cria_fail(err, CRIA_ERR_INVALID, "the prompt is empty; give -p TEXT, or start a chat from a terminal");
}

/* All that can be checked without the model, which may take minutes to arrive. */
static cria_status read_settings(settings *s, const cli_line *line, cria_error *err) {
    CRIA_TRY(cli_read(line, &GROUP, s, err));
    CRIA_TRY(cli_read_engine_options(line, 1, &s->engine, err));
    CRIA_TRY(cli_chat_settings_init(&s->chat, line, err));
    CRIA_TRY(cli_sampling_init(&s->sampling, line, NULL, err));
    if (line->listed) s->given_turns = json_object_get(line->listed->modelfile, "messages");
    for (size_t i = 0; i < s->image_paths.len; i++)
        if (access(s->image_paths.data[i].data, R_OK) != 0)
            return cria_file_failure("read", s->image_paths.data[i].data, err);
    return read_texts(s, err);
}

static cria_status continue_text(cli_runtime runtime, const settings *s, cria_request_options request,
                                 cria_error *err) {
    CRIA_TRY(cria_tokenize(runtime.model, cria_buffer_view(&s->prompt), CRIA_ADD_SPECIAL | CRIA_PARSE_SPECIAL,
                           &request.prompt, err));
    cria_finish finish;
    cria_status status = cli_stream(runtime.engine, &request, NULL, &finish, err);
    cria_free(request.prompt.data);
    return status;
}

/* The MESSAGE lines of a model from Ollama's store. */
static cria_status add_given_turns(cli_conversation *conversation, json_t *messages, cria_error *err) {
    if (json_array_size(messages) % 2)
        return cria_fail(err, CRIA_ERR_UNSUPPORTED, "the model's MESSAGE lines do not make whole turns");
    return json_array_size(messages) && json_array_extend(conversation->messages, messages) ? cria_no_memory(err)
                                                                                            : CRIA_OK;
}

static cria_status chat(cli_runtime runtime, const settings *s, cria_request_options request, cria_error *err) {
    if (cria_model_describe_template(runtime.model)->source.len == 0)
        return cria_fail(err, CRIA_ERR_UNSUPPORTED,
                         "this model has no chat template; give --raw to continue a text, or --chat-template-file");
    cli_conversation conversation = {.runtime = runtime, .request = request, .chat = cli_chat_options(&s->chat)};
    cria_status status = cli_conversation_init(&conversation, cria_buffer_view(&s->system), err);
    if (status == CRIA_OK) status = add_given_turns(&conversation, s->given_turns, err);
    for (size_t i = 0; i < s->image_paths.len && status == CRIA_OK; i++)
        status = cli_attach_picture(&conversation, s->image_paths.data[i].data, err);
    if (status == CRIA_OK)
        status = s->interactive ? cli_interact(&conversation, err)
                                : cli_conversation_ask(&conversation, cria_buffer_view(&s->prompt), err);
    cli_conversation_deinit(&conversation);
    return status;
}

static cria_status generate(cli_runtime runtime, settings *s, const cli_line *line, cria_error *err) {
    if (!cria_model_describe(runtime.model)->generates)
        return cria_fail(err, CRIA_ERR_UNSUPPORTED, "this model does not generate text; try 'cria embed'");
    cli_sampling_deinit(&s->sampling);
    CRIA_TRY(cli_sampling_init(&s->sampling, line, runtime.model, err));
    cria_request_options request;
    cria_request_options_init(&request, sizeof request, runtime.model);
    request.sampling = &s->sampling.settings;
    request.max_tokens = s->max_tokens;
    request.stop = (cria_str_span){s->stop.data, s->stop.len};
    cria_grammar *grammar; /* A chat replaces it with one that leaves the reasoning free. */
    CRIA_TRY(cli_compile_grammar(&s->chat, runtime.model, &grammar, err));
    request.grammar = grammar;
    if (runtime.lacks_drafter) cli_mention_tuning();
    cria_status status = s->raw ? continue_text(runtime, s, request, err) : chat(runtime, s, request, err);
    cria_grammar_destroy(grammar);
    return status;
}

static cria_status run(const cli_line *line, cria_error *err) {
    settings s = {.max_tokens = CRIA_UNLIMITED};
    cli_runtime runtime = {0};
    cria_status status = read_settings(&s, line, err);
    if (status == CRIA_OK)
        status = cli_runtime_open(&runtime, line, &s.engine, cria_buffer_view(&s.chat.chat_template), err);
    if (status == CRIA_OK) status = generate(runtime, &s, line, err);
    cli_runtime_close(&runtime);
    cli_sampling_deinit(&s.sampling);
    cli_chat_settings_deinit(&s.chat);
    cria_buffer_deinit(&s.prompt);
    cria_buffer_deinit(&s.system);
    cria_free(s.image_paths.data);
    cria_free(s.stop.data);
    return status;
}

const cli_command cli_run_command = {
    .name = "run",
    .summary = "Chat with a model, or have it answer once",
    .operands = {CLI_MODEL_OPERAND},
    .description =
        "Opens a chat. Given -p, -f or piped input, it answers once and exits. Only the reply goes to stdout;\n"
        "reasoning, timings and progress go to stderr.\n"
        "MODEL is a path, a name on the hub, or a part of a name in 'cria list'.\n\n"
        "  cria run ibm-granite/granite-4.0-350m:Q8_0\n"
        "  cria run granite\n"
        "  cria run -m model.gguf -p 'Why is the sky blue?' --temp 0\n"
        "  git diff | cria run -m model.gguf -p 'Write a commit message.'\n"
        "  cria run -hf HuggingFaceTB/SmolVLM-256M-Instruct --image photo.jpg -p 'What is this?'\n"
        "  cria run -m model.gguf --raw -p 'Once upon a time' -n 100 --seed 1\n"
        "  cria run -m model.gguf -p 'List three colours as JSON.' -j '{\"type\": \"array\"}'\n",
    .groups = {&GROUP, &cli_model_group, &cli_adapter_group, &cli_override_group, &cli_engine_group, &cli_disk_group,
               &cli_device_group, &cli_draft_group, &cli_chat_group, &cli_sampling_group},
    .run = run,
    .assist = cli_runtime_assist,
};
