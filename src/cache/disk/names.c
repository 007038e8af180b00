#include "cache/disk/names.h"

#include "base/span.h"

bool cria_checkpoint_has(const cria_disk_layout *layout, uint32_t len, cria_item_kind kind) {
    if (kind == CRIA_ITEM_STATE) return layout->shape.recurrent;
    return len % CRIA_PAGE_LEN != 0 && (kind == CRIA_ITEM_PAGE || layout->shape.window);
}

size_t cria_checkpoint_bytes(const cria_disk_layout *layout, uint32_t len) {
    size_t size_bytes = 0;
    for (cria_item_kind kind = 0; kind < CRIA_ITEM_KIND_COUNT; kind++)
        if (cria_checkpoint_has(layout, len, kind)) size_bytes += layout->item_bytes[kind];
    return size_bytes;
}

/* Of what follows page `index - 1`, up to position `end`. A key's word says whether a digest comes after it. */
static cria_digest name_after(const cria_disk_names *names, uint32_t index, uint32_t end, char role) {
    uint8_t spelled[(CRIA_PAGE_LEN + 1) * (sizeof(uint32_t) + sizeof(cria_digest))];
    size_t len = 0;
    for (uint32_t position = index * CRIA_PAGE_LEN; position < end + names->layout->shape.looks_ahead; position++) {
        cria_key key = cria_prefix_key(names->text, position);
        memcpy(spelled + len, &key.word, sizeof key.word);
        len += sizeof key.word;
        if (!key.image) continue;
        memcpy(spelled + len, key.image, sizeof *key.image);
        len += sizeof *key.image;
    }
    cria_str parts[] = {{(char *)&names->chain[index], sizeof(cria_digest)}, {&role, 1}, {(char *)spelled, len}};
    return cria_sha256(parts, CRIA_COUNT(parts));
}

void cria_disk_names_extend(cria_disk_names *names, uint32_t len) {
    for (uint32_t index = names->n_named; index < len / CRIA_PAGE_LEN; names->n_named = ++index)
        names->chain[index + 1] = name_after(names, index, (index + 1) * CRIA_PAGE_LEN, 'p');
}

cria_disk_file cria_disk_page_file(const cria_disk_names *names, cria_item_kind kind, uint32_t index) {
    bool is_window = kind == CRIA_ITEM_WINDOW;
    return (cria_disk_file){is_window ? name_after(names, index, (index + 1) * CRIA_PAGE_LEN, 'w')
                                      : names->chain[index + 1],
                            names->layout->item_bytes[kind]};
}

cria_disk_file cria_disk_checkpoint_file(const cria_disk_names *names, uint32_t len) {
    return (cria_disk_file){name_after(names, len / CRIA_PAGE_LEN, len, 'c'),
                            cria_checkpoint_bytes(names->layout, len)};
}
