/* value.h: the handles that every part of the graph's builder takes. */
#pragma once

#include <stdint.h>

typedef struct cria_graph cria_graph;

/* Names the node that computes it. The zeroed value is "none". */
typedef struct {
    uint32_t id;
} cria_value;
