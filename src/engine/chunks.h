/* chunks.h: how many rows of prompts a step may take while replies are being generated. Those wait for the whole step,
 * which should last no longer than five ordinary ones or a quarter of a second, whichever is more. */
#pragma once

#include "cria.h"

/* Zeroed means that nothing has been measured. */
typedef struct {
    double ordinary_ms; /* A step without rows of prompts. */
    uint32_t n_replies; /* In such a step, within a factor of two. */
    double step_ms;     /* The last step with some. */
    double row_ms;      /* That, divided by their number. */
    double position;    /* Where its chunks began, on average. */
    bool has_rivals;    /* Other engines are waiting for the cores, as replies would. */
} cria_chunk_timer;

typedef struct {
    uint32_t n_replies, n_prompt_rows;
    double position; /* Where the chunks of those rows began, on average. */
} cria_step_load;

void cria_chunk_timer_measure(cria_chunk_timer *timer, cria_step_load load, double step_ms);

/* The most rows for a step with one chunk, which begins at `position`. 0 asks for an ordinary step to measure. */
uint32_t cria_chunk_timer_max_rows(const cria_chunk_timer *timer, uint32_t position);
