#include "model/architecture.h"

#include "base/status.h"

/* The build defines EACH_FAMILY as FAMILY(name) for each file of architectures/. */
#define FAMILY(name) extern const cria_architecture cria_##name[];
EACH_FAMILY
#undef FAMILY
#define FAMILY(name) cria_##name,
static const cria_architecture *const FAMILIES[] = {EACH_FAMILY};

static const char *key_of(const cria_architecture *architecture, cria_architecture_key key) {
    return key == CRIA_BY_GGUF_NAME ? architecture->name : architecture->model_type;
}

cria_status cria_architecture_find(cria_architecture_key key, cria_str value, const cria_architecture **out,
                                   cria_error *err) {
    for (size_t i = 0; i < CRIA_COUNT(FAMILIES); i++)
        for (*out = FAMILIES[i]; (*out)->name; ++*out)
            if (cria_str_is(value, key_of(*out, key))) return CRIA_OK;
    *out = NULL;
    return cria_fail(err, CRIA_ERR_UNSUPPORTED,
                     "cria cannot run the %s \"%.*s\"; docs/models.md lists those that it can",
                     key == CRIA_BY_GGUF_NAME ? "architecture" : "model_type", CRIA_STR_ARG(value));
}
