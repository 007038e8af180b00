#include "server/settings.h"

#include <string.h>

cria_status parse_reasoning_format(const char *text, cria_reasoning_format *out, cria_error *err) {
    if (strcmp(text, "none") == 0 || strcmp(text, "deepseek-legacy") == 0)
        *out = CRIA_REASONING_INLINE;
    else if (strcmp(text, "deepseek") == 0 || strcmp(text, "auto") == 0)
        *out = CRIA_REASONING_SEPARATE;
    else
        return cria_fail(err, CRIA_ERR_INVALID, "\"%.200s\" is not one of none, deepseek-legacy, deepseek, auto", text);
    return CRIA_OK;
}
