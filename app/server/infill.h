/* infill.h: fill-in-the-middle prompts (Bavarian et al. 2022), with other files before them as Qwen2.5-Coder was
 * trained. */
#pragma once

#include "server/generation.h"

/* Reads the fields of /infill into one prompt, which leaves room for the reply. Mistakes go to the exchange's error. */
cria_status read_infill_prompt(generation *g, cria_token_array *out);
/* Makes each of the generation's prompts the text before a gap, and the field `suffix` the text after it. */
cria_status add_suffix_to_prompts(generation *g);
