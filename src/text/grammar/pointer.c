#include "text/grammar/pointer.h"

#include "base/span.h"
#include "text/grammar/take.h"

/* Takes one name off the pointer, undoing both kinds of escape. It stops short of the end of one that is too long. */
static cria_str take_name(cria_str *pointer, char name[static CRIA_POINTER_MAX_NAME_BYTES]) {
    size_t len = 0;
    while (pointer->len > 0 && pointer->data[0] != '/' && len < CRIA_POINTER_MAX_NAME_BYTES) {
        uint32_t byte = (uint8_t)pointer->data[0];
        if (cria_take(pointer, "~1"))
            byte = '/';
        else if (cria_take(pointer, "%"))
            cria_take_number(pointer, 16, 2, 2, &byte);
        else if (!cria_take(pointer, "~0"))
            *pointer = cria_str_slice(*pointer, 1, pointer->len);
        name[len++] = (char)byte;
    }
    return (cria_str){name, len};
}

json_t *cria_pointer_follow(cria_str reference, json_t *document, cria_pointer_trail trail) {
    char bytes[CRIA_POINTER_MAX_NAME_BYTES];
    json_t *target = cria_take(&reference, "#") ? document : NULL;
    while (target && cria_take(&reference, "/")) {
        cria_str name = take_name(&reference, bytes);
        if (trail.visit) trail.visit(trail.user, name);
        uint32_t index;
        if (json_is_array(target) && cria_take_number(&name, 10, cria_max(name.len, 1), name.len, &index))
            target = json_array_get(target, index);
        else
            target = json_object_getn(target, name.data, name.len);
    }
    return reference.len == 0 ? target : NULL;
}
