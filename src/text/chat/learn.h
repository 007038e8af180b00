/* learn.h: reading a model's syntaxes off its template. The template renders turns whose every part is a mark that
 * cria chose, and what stands between the marks is the syntax. */
#pragma once

#include "text/chat/excerpt.h"
#include "text/chat/trial.h"

#define CRIA_TRIAL_TOOL "example_tool"
#define CRIA_TRIAL_DESCRIPTION "trial-description"
#define CRIA_TRIAL_ID "Xq7Zk4Wv9"
#define CRIA_TRIAL_CONTENT "trial-content"

// clang-format off
/* Variables with one tool and a question, and then the further messages, each after a comma. */
#define CRIA_TRIAL(messages, adds_prompt)                                                                              \
    "{\"tools\": [{\"type\": \"function\", \"function\": {"                                                            \
    "    \"name\": \"" CRIA_TRIAL_TOOL "\", \"description\": \"" CRIA_TRIAL_DESCRIPTION "\","                          \
    "    \"parameters\": {\"type\": \"object\", \"required\": [\"key_a\"],"                                            \
    "                     \"properties\": {\"key_a\": {\"type\": \"string\", \"description\": \"A key\"}}}}}],"        \
    " \"enable_thinking\": true, \"add_generation_prompt\": " adds_prompt ","                                          \
    " \"messages\": [{\"role\": \"user\", \"content\": \"" CRIA_TRIAL_QUESTION "\"}" messages "]}"
#define CRIA_TRIAL_TURN(members) CRIA_TRIAL(", {\"role\": \"assistant\", " members "}", "false")
#define CRIA_TRIAL_CALL(id, arguments)                                                                                 \
    "{\"id\": \"" id "\", \"type\": \"function\","                                                                     \
    " \"function\": {\"name\": \"" CRIA_TRIAL_TOOL "\", \"arguments\": {" arguments "}}}"
// clang-format on

typedef struct {
    cria_trials *trials;
    const cria_tokenizer *tokenizer;
    cria_arena *arena; /* Owns what is learned. */
    cria_str prompt;   /* What follows the question when a turn is to begin, */
    cria_str answer;   /* and when it has only content. */
    bool is_unfit;     /* A piece of markup was too long to be one. */

    const cria_reasoning_syntax *reasoning; /* NULL if there is none. */
    cria_content_syntax content;
    const cria_call_syntax *calls; /* NULL if there are none, or in no form that cria can follow. */
    cria_str example;              /* A whole call, as the template writes it. It lasts as long as the trials. */
    bool lists_tools;
} cria_lesson;

/* Learns from the trials' format. They note if memory ran out. */
cria_lesson cria_learn(cria_trials *trials, cria_arena *arena);

/* ---- Its parts ---- */

/* Sets `reasoning`, and `content` where a table has it. */
void cria_learn_reasoning(cria_lesson *lesson);
/* Sets `calls` and `example`, and the rest of `content`. */
void cria_learn_calls(cria_lesson *lesson);

/* How closely a pattern keeps to the text that it is made from. */
typedef enum {
    CRIA_VERBATIM,
    CRIA_ANY_CALL,       /* The trial's tool, id and index stand for any. */
    CRIA_ANY_WHITESPACE, /* So do line breaks, and the spaces that JSON allows. */
} cria_latitude;

/* These never give NULL: a failure is noted, and gives the empty text. */
const char *cria_lesson_pattern(cria_lesson *lesson, cria_str text, cria_latitude latitude);
const char *cria_lesson_keep(cria_lesson *lesson, const char *made_in_arena);
