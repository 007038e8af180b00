/* roles.h: whose a chat's message is. */
#pragma once

#include "base/json.h"
#include "base/span.h"

static inline bool has_role(const json_t *message, const char *role) {
    return cria_str_is(cria_json_str(json_object_get(message, "role")), role);
}

static inline bool is_system(const json_t *message) {
    return has_role(message, "system") || has_role(message, "developer");
}
