#include "text/chat/preambles.h"

#include "text/chat/edit.h"
#include "text/chat/excerpt.h"

// clang-format off
/* `rewrite` sees each message `m` that has calls, and appends what replaces it to `cria_messages`. */
#define REWRITING_CALLS(rewrite)                                                                                       \
    "{% set cria_messages = [] %}{% for m in messages %}{% if m.tool_calls %}" rewrite                                 \
    "{% else %}{% set _ = cria_messages.append(m) %}{% endif %}{% endfor %}{% set messages = cria_messages %}"

/* `call` writes the function `f`. */
#define CALLS_AS_CONTENT(open, call, separator, close)                                                                 \
    REWRITING_CALLS(                                                                                                   \
        "{% set text %}{{ m.content }}" open "{% for c in m.tool_calls %}{% set f = c.function %}" call                \
        "{% if not loop.last %}" separator "{% endif %}{% endfor %}" close "{% endset %}"                              \
        "{% set _ = cria_messages.append({'role': m.role, 'content': text}) %}")

static const struct {
    const char *clue; /* In the template's source. */
    const char *preamble;
} known[] = {
    /* LFM2 */
    {"List of tools: ",
     CALLS_AS_CONTENT("<|tool_call_start|>[",
                      "{{ f.name }}({% for key, value in f.arguments.items() %}{{ key }}="
                      "{{ value if value is boolean or value is none else value | tojson }}"
                      "{{ '' if loop.last else ', ' }}{% endfor %})",
                      ", ", "]<|tool_call_end|>")},
    /* Granite 3 */
    {"<|tool_call|> followed by a JSON list",
     CALLS_AS_CONTENT("<|tool_call|>[", "{{ {'name': f.name, 'arguments': f.arguments} | tojson }}", ", ", "]")},
    /* SmolLM3, which repeats a call without end if the tools are listed in other words than its own. */
    {"xml_tools",
     CALLS_AS_CONTENT("",
                      "<tool_call>{{ '\\n' }}{{ {'name': f.name, 'arguments': f.arguments} | tojson }}"
                      "{{ '\\n' }}</tool_call>",
                      "{{ '\\n' }}", "")},
    /* DeepSeek V3 and R1, whose first templates close only a conversation's second call. */
    {"<｜tool▁calls▁begin｜>",
     CALLS_AS_CONTENT("<｜tool▁calls▁begin｜>",
                      "<｜tool▁call▁begin｜>function<｜tool▁sep｜>{{ f.name + '\\n```json\\n' }}"
                      "{{ f.arguments | tojson }}{{ '\\n```' }}<｜tool▁call▁end｜>",
                      "{{ '\\n' }}", "<｜tool▁calls▁end｜>")},
    /* Kimi K2's later templates write only a call's id, which is where the model names the tool. */
    {"<|tool_call_argument_begin|>",
     "{% set cria_messages = [] %}{% set cria_ids = [] %}{% for m in messages %}{% if m.tool_calls %}"
     "{% set calls = [] %}{% for c in m.tool_calls %}"
     "{% set id = 'functions.' ~ c.function.name ~ ':' ~ (cria_ids | length) %}"
     "{% set _ = cria_ids.append({'given': c.id, 'id': id}) %}"
     "{% set _ = calls.append({'id': id, 'type': 'function', 'function': c.function}) %}{% endfor %}"
     "{% set _ = cria_messages.append({'role': m.role, 'content': m.content, 'tool_calls': calls,"
     "                                 'reasoning_content': m.reasoning_content | default('')}) %}"
     "{% elif m.tool_call_id %}"
     "{% set ids = cria_ids | selectattr('given', 'eq', m.tool_call_id) | map(attribute='id') | list %}"
     "{% set _ = cria_messages.append({'role': m.role, 'content': m.content, 'name': m.name | default(''),"
     "                                 'tool_call_id': ids[-1] if ids else m.tool_call_id}) %}"
     "{% else %}{% set _ = cria_messages.append(m) %}{% endif %}{% endfor %}{% set messages = cria_messages %}"},
    /* FireFunction has variables of its own. */
    {"functools[",
     "{% set functions = functions | default((tools or []) | map(attribute='function') | list | tojson(indent=2)) %}"
     "{% set datetime = datetime | default(strftime_now('%b %d %Y')) %}"},
};

/* Older templates take arguments as OpenAI sends them. */
static const char ARGUMENTS_AS_TEXT[] = REWRITING_CALLS(
    "{% set calls = [] %}{% for c in m.tool_calls %}"
    "{% set f = {'name': c.function.name, 'arguments': c.function.arguments | tojson} %}"
    "{% set _ = calls.append({'id': c.id, 'type': 'function', 'function': f}) %}{% endfor %}"
    "{% set _ = cria_messages.append({'role': m.role, 'content': m.content, 'tool_calls': calls}) %}");

static const char BEFORE_EXAMPLE[] =
    "{% if tools %}{% set cria_has_system = messages[0].role == 'system' %}{% set cria_system %}"
    "{{ messages[0].content + '\\n\\n' if cria_has_system else '' }}You can call these tools:"
    "{% for tool in tools %}{{ '\\n' }}{{ tool.function | tojson }}{% endfor %}"
    "{{ '\\n\\nA call looks like this:\\n' }}{{ ";
static const char AFTER_EXAMPLE[] =
    " }}{% endset %}{% set messages = [{'role': 'system', 'content': cria_system}] + "
    "(messages[1:] if cria_has_system else messages) %}{% endif %}";
// clang-format on

const char *cria_preamble_for_calls(cria_str source) {
    for (size_t i = 0; i < CRIA_COUNT(known); i++)
        if (cria_excerpt_has(source, known[i].clue)) return known[i].preamble;
    return cria_excerpt_has(source, "tool_calls") ? ARGUMENTS_AS_TEXT : NULL;
}

void cria_preamble_list_tools(cria_str example, cria_buffer *out) {
    json_t *literal = json_stringn_nocheck(example.data, example.len);
    out->failed |= !literal;
    cria_buffer_append(out, cria_str_of(BEFORE_EXAMPLE));
    if (literal) cria_json_append(out, literal);
    cria_buffer_append(out, cria_str_of(AFTER_EXAMPLE));
    json_decref(literal);
}
