/* stream.h: runs one request and prints its text as it arrives: the reply on stdout, reasoning and timings on stderr.
 */
#pragma once

#include "cria.h"

/* From now on Ctrl-C cancels the request that is streaming, or interrupts a read, and does not end the program. */
void cli_catch_interrupts(void);

/* With a NULL `reply`, all the text goes to stdout as it is. A newline follows it. */
cria_status cli_stream(cria_engine *engine, const cria_request_options *options, cria_reply *reply, cria_finish *finish,
                       cria_error *err);
