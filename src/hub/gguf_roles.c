#include "hub/gguf_roles.h"

#include "base/span.h"
#include "format/gguf.h"

#include <ctype.h>
#include <fnmatch.h>
#include <math.h>
#include <stdlib.h>
#include <strings.h>

static const char SEPARATORS[] = "-_./ ";

/* The word after the one at `at`; the empty string at the end. */
static const char *next_word(const char *at) {
    at += strcspn(at, SEPARATORS);
    return at + strspn(at, SEPARATORS);
}

static bool is_drafter_word(const char *at) {
    static const char *const words[] = {"mtp", "eagle3", "dflash", "dspark", "draft", "drafter", "assistant"};
    size_t len = strcspn(at, SEPARATORS);
    for (size_t i = 0; i < CRIA_COUNT(words); i++)
        if (len == strlen(words[i]) && strncasecmp(at, words[i], len) == 0) return true;
    return false;
}

size_t cria_count_drafter_words(const char *name) {
    size_t count = 0;
    for (const char *at = name; *at; at = next_word(at)) count += is_drafter_word(at);
    return count;
}

cria_str cria_gguf_label_of(const char *name) {
    size_t end = cria_min(cria_gguf_part_of(name).stem_len, strlen(name) - strlen(".gguf")), begin = end;
    while (begin > 0 && !strchr("-./", name[begin - 1])) begin--;
    return (cria_str){name + begin, end - begin};
}

/* From the last label such as Q4, IQ2, BF16 or MXFP4. Scales, and tensors of wider types, add most of a bit. */
static double bits_per_weight(const char *name) {
    double bits = 8;
    for (const char *at = name; *at; at = next_word(at)) {
        const char *digits = at;
        while (isalpha((unsigned char)*digits)) digits++;
        if (digits > at && isdigit((unsigned char)*digits) && strchr("QFPqfp", digits[-1]))
            bits = (double)strtoul(digits, NULL, 10);
    }
    return bits + 0.9;
}

/* Roughly, over all its parts. */
static double count_weights(json_t *files, const char *name) {
    cria_arena arena = {0};
    double size_bytes = 0;
    const json_t *entry = json_object_get(files, name);
    for (uint32_t next = 2; entry; next++) {
        size_bytes += json_number_value(json_object_get(entry, "size"));
        const char *part = next <= cria_gguf_part_of(name).count ? cria_gguf_part_path(&arena, name, next) : NULL;
        entry = part ? json_object_get(files, part) : NULL;
    }
    cria_arena_deinit(&arena);
    return 8 * size_bytes / bits_per_weight(name);
}

static bool is_candidate(const char *name) {
    return fnmatch("*.gguf", name, 0) == 0 && !strcasestr(basename(name), "mmproj") &&
           cria_gguf_part_of(name).number == 1;
}

cria_gguf_roles cria_gguf_roles_of(json_t *files) {
    cria_gguf_roles roles = {files, 0};
    const char *name;
    const json_t *entry;
    json_object_foreach(files, name, entry) {
        if (is_candidate(name)) roles.most_weights = fmax(roles.most_weights, count_weights(files, name));
    }
    return roles;
}

cria_gguf_role cria_gguf_role_of(cria_gguf_roles roles, const char *name) {
    if (!is_candidate(name)) return CRIA_GGUF_OTHER;
    const char *file = basename(name), *imatrix = strcasestr(file, "imatrix");
    bool is_small = count_weights(roles.files, name) < roles.most_weights / 2;
    if (imatrix && (imatrix == file || is_small)) return CRIA_GGUF_OTHER;
    /* mtp-NAME.gguf and MTP/NAME.gguf are never whole models. */
    if (is_drafter_word(name) || is_drafter_word(file)) return CRIA_GGUF_DRAFTER;
    return is_small && cria_count_drafter_words(name) ? CRIA_GGUF_DRAFTER : CRIA_GGUF_MODEL;
}
