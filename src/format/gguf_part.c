#include "format/gguf.h"

#include "base/span.h"

#include <stdlib.h>

cria_gguf_part cria_gguf_part_of(const char *path) {
    static const char pattern[] = "-#####-of-#####.gguf";
    size_t len = strlen(path), pattern_len = sizeof pattern - 1;
    cria_gguf_part whole = {len, 1, 1};
    if (len < pattern_len) return whole;
    const char *ending = path + len - pattern_len;
    for (size_t i = 0; i < pattern_len; i++)
        if (pattern[i] == '#' ? ending[i] < '0' || ending[i] > '9' : ending[i] != pattern[i]) return whole;
    return (cria_gguf_part){len - pattern_len, (uint32_t)strtoul(ending + strlen("-"), NULL, 10),
                            (uint32_t)strtoul(ending + strlen("-#####-of-"), NULL, 10)};
}

const char *cria_gguf_part_path(cria_arena *arena, const char *path, uint32_t number) {
    cria_gguf_part part = cria_gguf_part_of(path);
    if (part.stem_len == strlen(path)) return path;
    return cria_arena_printf(arena, "%.*s-%05u-of-%05u.gguf", (int)part.stem_len, path, number, part.count);
}
