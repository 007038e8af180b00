/* adapters.h: a served model's LoRA adapters: their names, and the scales that requests get unless they say otherwise.
 * They last while the model sleeps. Threads: any, but for create and destroy. */
#pragma once

#include "server/fields.h"

typedef struct adapter_set adapter_set;

/* With `are_off` every scale starts at 0. */
cria_status adapter_set_create(cria_adapter_span given, bool are_off, adapter_set **out, cria_error *err);
void adapter_set_destroy(adapter_set *set); /* Accepts NULL. */

/* By id. Each ends in a NUL, and no two are alike. */
cria_str_span adapter_names(const adapter_set *set);
/* The id of the adapter that a request's `model` names, or SIZE_MAX. */
size_t adapter_named(const adapter_set *set, cria_str name);

/* Fills in a scale for each adapter, from the field `lora` and the id that `model` named. Mistakes go to `in`. */
void adapter_scales_read(adapter_set *set, fields in, size_t named, float *scales);
/* Makes those of the field `lora` the usual ones. */
void adapter_scales_replace(adapter_set *set, fields in);
/* NULL when memory runs out. */
json_t *adapter_set_json(adapter_set *set);
