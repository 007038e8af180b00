/* fingerprint.h: telling models apart, quickly or for certain. */
#pragma once

#include "load/source.h"

/* Goes on from `hash` with the value of a key. */
uint64_t cria_hash_value(uint64_t hash, const cria_meta_entry *entry);
/* Differs between two sources unless they are the same model, wherever it lies. It reads every byte of the files.
 * Overrides do not count, since they shape only the graph, and other ranks are sent that. */
uint64_t cria_source_hash(const cria_source *source);
/* Tells trained models apart by a row of each stored tensor, so it takes no time. A type asked for does not count,
 * and of the overrides only the architecture's do. */
uint64_t cria_source_fingerprint(const cria_source *source);
