/* options.h: public structs begin with their size, so a program built against an older cria.h passes a shorter one. */
#pragma once

#include "base/span.h"

/* Gives the caller as much of `ours` as its struct has room for. */
static inline void cria_options_export(void *theirs, size_t their_size, const void *ours, size_t our_size) {
    memcpy(theirs, ours, cria_min(their_size, our_size));
    memcpy(theirs, &their_size, sizeof their_size);
}

/* Overlays the caller's struct, which may be NULL, on `ours`, which holds the defaults. */
static inline void cria_options_import(void *ours, size_t our_size, const void *theirs) {
    if (theirs) memcpy(ours, theirs, cria_min(*(const size_t *)theirs, our_size));
    memcpy(ours, &our_size, sizeof our_size);
}
