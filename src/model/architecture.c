#include "model/architecture.h"

#include "base/buffer.h"

/* The build defines EACH_FAMILY as FAMILY(name) for each file of architectures/. */
#define FAMILY(name) extern const cria_architecture cria_##name[];
EACH_FAMILY
#undef FAMILY
#define FAMILY(name) cria_##name,
static const cria_architecture *const FAMILIES[] = {EACH_FAMILY};

static const char *key_of(const cria_architecture *architecture, cria_architecture_key key) {
    return key == CRIA_BY_GGUF_NAME ? architecture->name : architecture->model_type;
}

static const cria_architecture *first_match(cria_architecture_key key, cria_str value) {
    for (size_t i = 0; i < CRIA_COUNT(FAMILIES); i++)
        for (const cria_architecture *row = FAMILIES[i]; row->name; row++)
            if (cria_str_is(value, key_of(row, key))) return row;
    return NULL;
}

cria_status cria_architecture_find(cria_architecture_key key, cria_str value, const cria_architecture **out,
                                   cria_error *err) {
    *out = first_match(key, value);
    if (*out) return CRIA_OK;

    cria_buffer known = {0};
    for (size_t i = 0; i < CRIA_COUNT(FAMILIES); i++)
        for (const cria_architecture *row = FAMILIES[i]; row->name; row++)
            if (row == first_match(key, cria_str_of(key_of(row, key))))
                cria_buffer_printf(&known, "%s%s", known.len ? ", " : "", key_of(row, key));
    cria_error_set(err, CRIA_ERR_UNSUPPORTED, "unknown %s \"%.*s\"; cria runs %s",
                   key == CRIA_BY_GGUF_NAME ? "architecture" : "model_type", CRIA_STR_ARG(value),
                   cria_buffer_view(&known).data);
    cria_buffer_deinit(&known);
    return CRIA_ERR_UNSUPPORTED;
}
