/* tensor_rules.h: rules of the form REGEX=DEVICE, which say where the matrices with matching names are to be. cria
 * places whole layers, and apart from them their experts, so it can follow some rules and must refuse others. */
#pragma once

#include "backend/stages/placement.h"

/* Before the layers are dealt out: keeps on the host the experts of each layer of which a rule sends any there. */
cria_status cria_tensor_rules_apply(cria_str_span rules, const cria_graph *graph, cria_placement *placement,
                                    cria_error *err);
/* Afterwards: fails if a matrix is not where its rule wants it. */
cria_status cria_tensor_rules_check(cria_str_span rules, const cria_graph *graph, const cria_placement *placement,
                                    cria_error *err);
