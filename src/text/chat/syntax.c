#include "text/chat/syntax.h"

const cria_reasoning_syntax cria_reasoning_syntaxes[] = {
    /* gpt-oss */
    {.clue = "<|channel|>analysis",
     .open = "<|channel|>analysis<|message|>",
     .close = "<|end|>",
     .resume = "<|start|>assistant",
     .answer = "<|channel|>final( <|constrain|>json;)<|message|>",
     .aside = "<|channel|>commentary<|message|>"},
    /* Gemma 4 */
    {.clue = "<channel|>", .open = "<|channel>thought", .close = "<channel|>", .resume = "(\n;)"},
    /* Ministral, Magistral */
    {.clue = "[/THINK]", .open = "[THINK]", .close = "[/THINK]", .resume = "(\n;)"},
    /* Qwen, DeepSeek, GLM and most others */
    {.clue = "think>", .open = "<think>", .close = "</think>", .resume = "(\n\n;\n;)"},
    {0},
};

const cria_call_syntax cria_call_syntaxes[] = {
    /* Hermes, Qwen2.5, Qwen3 */
    {.head = "<tool_call>~{~\"name\":~\"$\",~\"arguments\":~",
     .tail = "~}~</tool_call>",
     .next_head = "~<tool_call>~{~\"name\":~\"$\",~\"arguments\":~",
     .triggers = {"<tool_call>"}},
    /* Qwen3.5, and Qwen3-Coder, which sometimes leaves the first tag out */
    {.head = "(<tool_call>~;)<function=$>\n",
     .arguments = CRIA_ARGUMENTS_TAGGED,
     .tail = "</function>~</tool_call>",
     .next_head = "~<tool_call>~<function=$>\n",
     .triggers = {"<tool_call>", "<function="}},
    /* Llama 3. Nothing marks a call, so only a tool's name sets one apart from other JSON. */
    {.head = "(<|python_tag|>;){(\"type\": \"function\", ;)\"name\": \"$\", \"parameters\":~",
     .tail = "~}",
     .triggers = {"{\"name\": \"$\", \"parameters\":", "{\"type\": \"function\", \"name\": \"$\", \"parameters\":"}},
    /* Mistral Nemo */
    {.head = "[TOOL_CALLS]~[~{~\"name\":~\"$\",~\"arguments\":~",
     .tail = "(,~\"id\":~\"#\";)~}",
     .next_head = ",~{~\"name\":~\"$\",~\"arguments\":~",
     .end = "~]",
     .triggers = {"[TOOL_CALLS]"}},
    /* Mistral Small 3.2 */
    {.head = "[TOOL_CALLS]$[CALL_ID]#[ARGS]",
     .next_head = "[TOOL_CALLS]$[CALL_ID]#[ARGS]",
     .triggers = {"[TOOL_CALLS]"}},
    /* Ministral 3, Devstral */
    {.head = "[TOOL_CALLS]$[ARGS]", .next_head = "[TOOL_CALLS]$[ARGS]", .triggers = {"[TOOL_CALLS]"}},
    /* Gemma 4 */
    {.head = "<|tool_call>call:$",
     .arguments = CRIA_ARGUMENTS_BARE,
     .tail = "<tool_call|>",
     .next_head = "<|tool_call>call:$",
     .triggers = {"<|tool_call>"}},
    /* gpt-oss. The token that closes a call ends generation. */
    {.head = "( to=functions.$<|channel|>commentary;<|channel|>commentary to=functions.$;"
             "<|channel|>analysis to=functions.$)( ;)(<|constrain|>;)(json;)<|message|>",
     .triggers = {"<|channel|>"}},
    {0},
};
