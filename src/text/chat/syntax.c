#include "text/chat/syntax.h"

const cria_known_reasoning cria_known_reasonings[] = {
    /* gpt-oss */
    {.clue = "<|channel|>analysis",
     .reasoning = {.open = "<|channel|>analysis<|message|>",
                   .close = "<|end|>",
                   .resume = "<|start|>assistant",
                   .answer = "<|channel|>final( <|constrain|>json;)<|message|>",
                   .aside = "<|channel|>commentary<|message|>"}},
    /* Gemma 4 */
    {.clue = "<channel|>", .reasoning = {.open = "<|channel>thought", .close = "<channel|>", .resume = "(\n;)"}},
    /* Ministral, Magistral */
    {.clue = "[/THINK]", .reasoning = {.open = "[THINK]", .close = "[/THINK]", .resume = "(\n;)"}},
    /* Apertus */
    {.clue = "<|inner_prefix|>",
     .reasoning = {.open = "<|inner_prefix|>", .close = "<|inner_suffix|>", .resume = CRIA_AFTER_REASONING}},
    /* Apriel */
    {.clue = "[BEGIN FINAL RESPONSE]",
     .reasoning = {.open = "Here are my reasoning steps:",
                   .close = "[BEGIN FINAL RESPONSE]",
                   .resume = CRIA_AFTER_REASONING},
     .content = {.close = "[END FINAL RESPONSE]"}},
    /* Granite 3 */
    {.clue = "<response></response>",
     .reasoning = {.open = "<think>", .close = "</think>", .resume = CRIA_AFTER_REASONING},
     .content = {.open = "<response>", .close = "</response>"}},
    /* QwQ, DeepSeek R1, SmolLM3 and others */
    {.clue = "think>", .reasoning = {.open = "<think>", .close = "</think>", .resume = CRIA_AFTER_REASONING}},
    {0},
};

const cria_call_syntax cria_call_variations[] = {
    /* Qwen3-Coder sometimes leaves the first tag out. */
    {.head = "(<tool_call>~;)<function=$>",
     .arguments = {.style = CRIA_ARGUMENTS_TAGGED},
     .triggers = {"<tool_call>", "<function="}},
    /* Llama 3. Nothing marks a call, so only a tool's name sets one apart from other JSON. */
    {.head = "(<|python_tag|>;){(\"type\": \"function\", ;)\"name\": \"$\", \"parameters\":~",
     .tail = "~}",
     .triggers = {"{\"name\": \"$\", \"parameters\":", "{\"type\": \"function\", \"name\": \"$\", \"parameters\":"}},
    /* Mistral Nemo may leave the id out. */
    {.head = "[TOOL_CALLS]~[~{~\"name\":~\"$\",~\"arguments\":~",
     .tail = "(,~\"id\":~\"#\";)~}",
     .triggers = {"[TOOL_CALLS]"}},
    /* gpt-oss names the tool before or after the channel. The token that closes a call ends generation. */
    {.head = "( to=functions.$<|channel|>commentary;<|channel|>commentary to=functions.$;"
             "<|channel|>analysis to=functions.$)( ;)(<|constrain|>;)(json;)<|message|>",
     .triggers = {"<|channel|>"}},
    {0},
};

const cria_call_syntax cria_fallback_call_syntax = {
    .head = "<tool_call>~{~\"name\":~\"$\",~\"arguments\":~",
    .tail = "~}~</tool_call>",
    .next_head = "~<tool_call>~{~\"name\":~\"$\",~\"arguments\":~",
    .triggers = {"<tool_call>"},
};
