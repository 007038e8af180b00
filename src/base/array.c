#include "base/array.h"

#include "base/span.h"

bool cria_array_grow(void *data_pointer, size_t *capacity, size_t needed, size_t item_size) {
    size_t grown = cria_max(cria_max(needed, 8), *capacity * 2);
    void *data;
    memcpy(&data, data_pointer, sizeof data);
    data = cria_realloc(data, grown, item_size);
    if (!data) return false;
    memcpy(data_pointer, &data, sizeof data);
    *capacity = grown;
    return true;
}
