/* turns.h: once a process shares its threads (cria_threads_share), whoever would use the cores takes turns at them.
 *
 * A turn consists of steps, which are never interrupted. Turns go in the order of asking, and one lasts as long as the
 * latest step of any who wait, so that short steps and long ones get about the same share of the time.
 * Threads: a turn belongs to the thread that took it. Without sharing, these do nothing. */
#pragma once

#include <stdbool.h>

bool cria_threads_are_shared(void);

/* Before each step: waits for a turn, or goes on with the present one. True if others are waiting. */
bool cria_turn_take(void);
/* Before waiting for anything else. The thread need not have the turn. */
void cria_turn_end(void);
bool cria_turn_is_mine(void);
