#include "base/options.h"

/* A field that was added within a struct's padding would leave its size the same, and old programs would seem to have
 * set it. So none ends in padding. After adding a field, name it here. */
#define ENDS_WITH(type, field)                                                                                         \
    _Static_assert(offsetof(type, field) + sizeof(((type *)0)->field) == sizeof(type), #type " must end with " #field)

ENDS_WITH(cria_device_info, free_bytes);
ENDS_WITH(cria_sampling, logit_bias);
ENDS_WITH(cria_engine_options, cache_dir_bytes);
ENDS_WITH(cria_engine_stats, n_accepted_tokens);
ENDS_WITH(cria_request_options, adapter_scales);
ENDS_WITH(cria_request_stats, generation_ms);
ENDS_WITH(cria_chat_options, media_path);
ENDS_WITH(cria_model_options, tensor_rules);
ENDS_WITH(cria_memory_info, n_ctx_per_sequence);

void cria_options_export(void *theirs, size_t their_size, const void *ours, size_t our_size) {
    memset(theirs, 0, their_size);
    memcpy(theirs, ours, cria_min(their_size, our_size));
    memcpy(theirs, &their_size, cria_min(their_size, sizeof their_size));
}

cria_status cria_options_import(void *ours, size_t our_size, const void *theirs, const char *type, cria_error *err) {
    enum { MAX_SIZE = 4096 };
    if (!theirs) return CRIA_OK;
    size_t their_size = *(const size_t *)theirs;
    if (their_size <= sizeof their_size || their_size > MAX_SIZE)
        return cria_fail(err, CRIA_ERR_INVALID, "a %s has the size %zu; fill it with %s_init first", type, their_size,
                         type);
    for (size_t offset = our_size; offset < their_size; offset++)
        if (((const char *)theirs)[offset] != 0)
            return cria_fail(err, CRIA_ERR_UNSUPPORTED,
                             "a %s sets a field that cria " CRIA_VERSION " does not have; update the library", type);
    memcpy(ours, theirs, cria_min(their_size, our_size));
    memcpy(ours, &our_size, sizeof our_size);
    return CRIA_OK;
}
