#include "base/own_code.h"

#include <link.h>
#include <stdbool.h>
#include <xxhash.h>

typedef struct {
    uintptr_t address;
    uint64_t hash;
} search;

static bool holds(const struct dl_phdr_info *object, uintptr_t address) {
    for (const ElfW(Phdr) *part = object->dlpi_phdr; part < object->dlpi_phdr + object->dlpi_phnum; part++)
        if (part->p_type == PT_LOAD && address - (object->dlpi_addr + part->p_vaddr) < part->p_memsz) return true;
    return false;
}

/* What cannot be written holds no addresses, so it is the same in every process. */
static int hash_if_found(struct dl_phdr_info *object, __attribute__((unused)) size_t size, void *argument) {
    search *s = argument;
    if (!holds(object, s->address)) return false;
    for (const ElfW(Phdr) *part = object->dlpi_phdr; part < object->dlpi_phdr + object->dlpi_phnum; part++) {
        const void *bytes = (const void *)(object->dlpi_addr + part->p_vaddr); /* NOLINT(performance-no-int-to-ptr) */
        if (part->p_type == PT_LOAD && (part->p_flags & (PF_R | PF_W)) == PF_R)
            s->hash = XXH3_64bits_withSeed(bytes, part->p_filesz, s->hash);
    }
    return true;
}

uint64_t cria_hash_code_around(const void *address) {
    search s = {.address = (uintptr_t)address};
    dl_iterate_phdr(hash_if_found, &s);
    return s.hash;
}
