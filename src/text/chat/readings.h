/* readings.h: the JSON texts that a call's arguments may stand for. Where strings have no quotes, 7 may be a number or
 * a string, and which of them the schema allows can depend on other arguments, even later ones. So each reading is
 * followed through the schema, and text is passed on once only one is left. Where several fit, the number wins. */
#pragma once

#include "text/chat/tools.h"
#include "text/chat/transcript.h"
#include "text/grammar/grammar.h"

enum { CRIA_MAX_READINGS = 16 };

typedef struct {
    cria_rule rest; /* What the schema still asks for. */
    cria_buffer held;
} cria_reading;

/* Zeroed but for `out`, it is ready for the first call. */
typedef struct {
    cria_transcript *out;
    const cria_tool *tool;
    cria_rules *rules; /* Made when a value is first in doubt. All of a reply's calls share its limit on work. */
    bool has_schema;   /* The first reading's `rest` is set, */
    size_t n_followed; /* and has taken the transcript's arguments up to here. */
    cria_reading rivals[CRIA_MAX_READINGS]; /* The preferred first. */
    size_t n_rivals;                        /* 0 while nothing is in doubt. */
} cria_readings;

void cria_readings_begin(cria_readings *readings, const cria_tool *tool);
void cria_readings_add(cria_readings *readings, cria_str json);
void cria_readings_add_either(cria_readings *readings, cria_str preferred, cria_str other);
/* Passes on the preferred reading, when the call has ended or been cut short. */
void cria_readings_settle(cria_readings *readings);
void cria_readings_deinit(cria_readings *readings);
