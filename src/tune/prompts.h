/* prompts.h: what tuning asks the model. The prompts are model-written, and spread over what assistants are used for.
 */
#pragma once

#include "base/buffer.h"

/* Appends prompt number `index`. There is one for every number, and any run of them is a fair mix. */
void cria_tuning_prompt(uint32_t index, cria_buffer *out);
/* True for about one in eight. No other prompt has the subject of such a one. */
bool cria_tuning_prompt_is_held_out(uint32_t index);
