/* peft_config.h: a PEFT folder's adapter_config.json.
 * Ownership: zeroed means empty; deinit after a failure too. */
#pragma once

#include "base/array.h"
#include "text/tokenizer/pattern.h"

typedef struct {
    cria_pattern modules;
    double value;
} cria_peft_exception;

/* A number, and other ones for the modules that match patterns. The first match counts. */
typedef struct {
    double usual;
    CRIA_ARRAY(cria_peft_exception) exceptions;
} cria_peft_number;

typedef struct {
    json_t *root;
    cria_peft_number rank, alpha;
    bool is_rank_stabilised;
    cria_search search;
} cria_peft_config;

/* Refuses any setting that cria does not honour, by its name. */
cria_status cria_peft_config_init(cria_peft_config *config, const char *folder, cria_error *err);
void cria_peft_config_deinit(cria_peft_config *config);

/* A module's rank, and what multiplies B A. */
cria_status cria_peft_scaling(cria_peft_config *config, const char *module, size_t *rank, float *factor,
                              cria_error *err);
/* True if an entry of target_parameters ends with the name. */
bool cria_peft_targets_parameter(const cria_peft_config *config, const char *name);
