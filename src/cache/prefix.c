#include "cache/prefix.h"

#include "base/span.h"

static const uint32_t FIRST_IMAGE_WORD = 1U << 31;

const cria_image_run *cria_image_runs_find(cria_image_runs runs, uint32_t position) {
    size_t low = 0, high = runs.len;
    while (low < high) {
        size_t middle = (low + high) / 2;
        if (runs.data[middle].positions.end <= position)
            low = middle + 1;
        else
            high = middle;
    }
    return low < runs.len ? &runs.data[low] : NULL;
}

cria_key cria_prefix_key(cria_prefix prefix, uint32_t position) {
    const cria_image_run *run = cria_image_runs_find(prefix.images, position);
    if (!run || position < run->positions.begin) return (cria_key){prefix.tokens.data[position], NULL};
    return (cria_key){FIRST_IMAGE_WORD + run->first_row + (position - run->positions.begin), run->digest};
}

uint32_t cria_page_keys_fill(cria_page_keys *keys, uint32_t n_known, cria_prefix prefix, uint32_t first) {
    for (; first + n_known < prefix.tokens.len; n_known++) {
        cria_key key = cria_prefix_key(prefix, first + n_known);
        keys->words[n_known] = key.word;
        if (key.image) keys->images[n_known] = *key.image;
    }
    return n_known;
}

uint32_t cria_page_keys_match(const cria_page_keys *keys, uint32_t len, cria_prefix prefix, uint32_t first) {
    len = cria_min(len, prefix.tokens.len - first);
    for (uint32_t n = 0; n < len; n++) {
        cria_key key = cria_prefix_key(prefix, first + n);
        if (keys->words[n] != key.word || (key.image && memcmp(&keys->images[n], key.image, sizeof *key.image) != 0))
            return n;
    }
    return len;
}
