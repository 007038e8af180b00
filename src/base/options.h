/* options.h: public structs begin with their size, so that a program and the library may come from different releases.
 * A program built against an older cria.h passes a shorter struct, and one built against a newer a longer. */
#pragma once

#include "base/span.h"
#include "base/status.h"

/* Fills the caller's struct: with as much of `ours` as it has room for, and the rest with zeros. */
void cria_options_export(void *theirs, size_t their_size, const void *ours, size_t our_size);

/* Overlays the caller's struct, which may be NULL, on `ours`, which holds the defaults. Refuses one that was never
 * initialised, or that sets a field which this release does not have. `type` names it in the message. */
cria_status cria_options_import(void *ours, size_t our_size, const void *theirs, const char *type, cria_error *err);
