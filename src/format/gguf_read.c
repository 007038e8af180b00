#include "format/gguf.h"

#include "base/span.h"
#include "format/stored.h"

#include <inttypes.h>

enum { MAX_NAME_BYTES = 1024, MAX_KEYS = 1 << 16, MAX_TENSORS = 1 << 20 };

typedef struct {
    cria_header *header;
    size_t at;
    cria_error *err;
} reader;

/* Every count in a file passes through here before anything is allocated for it. */
static cria_status expect(const reader *r, uint64_t count, size_t size) {
    if (count > (CRIA_MAX_HEADER_BYTES - r->at) / size)
        return cria_fail(r->err, CRIA_ERR_CORRUPT,
                         "a length of %" PRIu64 " before byte %zu passes the header's limit of %d MiB; the file is "
                         "damaged, download it again",
                         count, r->at, CRIA_MAX_HEADER_BYTES >> 20);
    return cria_header_read_to(r->header, r->at + count * size, r->err);
}

static cria_status take(reader *r, uint64_t count, size_t size, const void **out) {
    CRIA_TRY(expect(r, count, size));
    *out = r->header->data + r->at;
    r->at += count * size;
    return CRIA_OK;
}

static cria_status read_number(reader *r, void *out, size_t size) {
    const void *bytes;
    CRIA_TRY(take(r, 1, size, &bytes));
    memcpy(out, bytes, size);
    return CRIA_OK;
}

static cria_status read_string(reader *r, cria_str *out) {
    const void *bytes;
    CRIA_TRY(read_number(r, &out->len, sizeof(uint64_t)));
    CRIA_TRY(take(r, out->len, 1, &bytes));
    out->data = bytes;
    return CRIA_OK;
}

static cria_status read_name(reader *r, char name[static MAX_NAME_BYTES + 1]) {
    cria_str text;
    CRIA_TRY(read_string(r, &text));
    if (text.len == 0 || text.len > MAX_NAME_BYTES || memchr(text.data, '\0', text.len))
        return cria_fail(r->err, CRIA_ERR_CORRUPT,
                         "the name before byte %zu is empty, holds a NUL or is longer than %d bytes; the file is "
                         "damaged, download it again",
                         r->at, MAX_NAME_BYTES);
    memcpy(name, text.data, text.len);
    name[text.len] = '\0';
    return CRIA_OK;
}

static cria_status read_strings(reader *r, cria_meta_entry entry, cria_metadata *metadata) {
    CRIA_TRY(expect(r, entry.len, sizeof(uint64_t)));
    reader ahead = *r; /* It brings them all in, so that the header does not move while they are listed. */
    for (size_t i = 0; i < entry.len; i++) CRIA_TRY(read_string(&ahead, &(cria_str){0}));
    cria_str *strings = cria_malloc(entry.len, sizeof *strings);
    if (!strings) return cria_no_memory(r->err);
    cria_status status = CRIA_OK;
    for (size_t i = 0; status == CRIA_OK && i < entry.len; i++) status = read_string(r, &strings[i]);
    entry.data = strings;
    if (status == CRIA_OK) cria_metadata_set(metadata, entry);
    cria_free(strings);
    return status;
}

static cria_status read_entry(reader *r, cria_metadata *metadata) {
    char key[MAX_NAME_BYTES + 1];
    uint32_t type;
    CRIA_TRY(read_name(r, key));
    if (cria_metadata_find(metadata, key)) return cria_fail(r->err, CRIA_ERR_CORRUPT, "key %.200s appears twice", key);
    CRIA_TRY(read_number(r, &type, sizeof type));
    cria_meta_entry entry = {.key = key, .is_array = type == CRIA_META_ARRAY, .len = 1};
    if (entry.is_array) {
        CRIA_TRY(read_number(r, &type, sizeof type));
        CRIA_TRY(read_number(r, &entry.len, sizeof(uint64_t)));
    }
    if (type == CRIA_META_ARRAY)
        return cria_fail(r->err, CRIA_ERR_UNSUPPORTED, "key %.200s holds nested arrays, which cria does not read", key);
    if (!cria_meta_type_size(type))
        return cria_fail(r->err, CRIA_ERR_CORRUPT, "key %.200s has the unknown value type %" PRIu32, key, type);
    entry.type = (cria_meta_type)type;
    if (type == CRIA_META_STRING) return read_strings(r, entry, metadata);
    CRIA_TRY(take(r, entry.len, cria_meta_type_size(type), &entry.data));
    cria_metadata_set(metadata, entry);
    return CRIA_OK;
}

/* Reads one tensor's description. Tensors follow each other without gaps, so *end, the end of the data so far, tells
 * where it must start. */
static cria_status read_tensor(reader *r, uint32_t alignment, size_t *end, char name[static MAX_NAME_BYTES + 1],
                               cria_tensor *tensor) {
    uint32_t rank, type;
    uint64_t offset;
    *tensor = (cria_tensor){.name = name, .shape = {1, 1, 1, 1}};
    CRIA_TRY(read_name(r, name));
    CRIA_TRY(read_number(r, &rank, sizeof rank));
    if (rank > CRIA_MAX_RANK)
        return cria_fail(r->err, CRIA_ERR_CORRUPT, "tensor %.200s has %" PRIu32 " dimensions, and GGUF allows %d", name,
                         rank, CRIA_MAX_RANK);
    tensor->rank = cria_max(rank, 1);
    for (size_t i = 0; i < rank; i++) CRIA_TRY(read_number(r, &tensor->shape[i], sizeof(uint64_t)));
    CRIA_TRY(read_number(r, &type, sizeof type));
    CRIA_TRY(read_number(r, &offset, sizeof offset));
    if (!cria_type_describe(type))
        return cria_fail(r->err, CRIA_ERR_UNSUPPORTED,
                         "tensor %.200s has the unknown type %" PRIu32 "; use another quantisation, such as Q4_K_M",
                         name, type);
    tensor->type = (cria_type)type;
    CRIA_TRY(cria_tensor_check_shape(tensor, r->err));
    if (offset != cria_round_up(*end, alignment))
        return cria_fail(r->err, CRIA_ERR_CORRUPT,
                         "tensor %.200s starts at offset %" PRIu64 " instead of %zu; the file is damaged, download it "
                         "again",
                         name, offset, cria_round_up(*end, alignment));
    *end = offset + cria_tensor_bytes(tensor);
    return CRIA_OK;
}

/* Two passes, because where the data starts and whether it is all there is known only after the last description. */
static cria_status read_tensors(reader *r, size_t n_tensors, uint32_t alignment, cria_checkpoint *checkpoint) {
    char name[MAX_NAME_BYTES + 1];
    cria_tensor tensor;
    reader ahead = *r;
    size_t data_bytes = 0, end = 0;
    for (size_t i = 0; i < n_tensors; i++) CRIA_TRY(read_tensor(&ahead, alignment, &data_bytes, name, &tensor));
    size_t data_start = cria_round_up(ahead.at, alignment);
    if (n_tensors && data_start + data_bytes > r->header->file_bytes)
        return cria_fail_cut_short(r->header, data_start + data_bytes, r->err);
    for (size_t i = 0; i < n_tensors; i++) {
        CRIA_TRY(read_tensor(r, alignment, &end, name, &tensor));
        size_t size_bytes = cria_tensor_bytes(&tensor);
        tensor.in_file = (cria_file_span){r->header->file, data_start + end - size_bytes, size_bytes};
        CRIA_TRY(cria_checkpoint_add(checkpoint, tensor, r->err));
    }
    return CRIA_OK;
}

static cria_status read_signature(reader *r) {
    cria_str content = {(const char *)r->header->data, r->header->len}, magic = CRIA_STR(CRIA_GGUF_MAGIC);
    if (!cria_str_starts_with(content, magic)) return cria_fail_wrong_format(r->header, "GGUF", r->err);
    r->at = magic.len;
    uint32_t version;
    CRIA_TRY(read_number(r, &version, sizeof version));
    if (version == 2 || version == CRIA_GGUF_VERSION) return CRIA_OK;
    if (__builtin_bswap32(version) == CRIA_GGUF_VERSION)
        return cria_fail(r->err, CRIA_ERR_UNSUPPORTED, "this GGUF file is big-endian; use the little-endian one");
    return cria_fail(r->err, CRIA_ERR_UNSUPPORTED,
                     "GGUF version %" PRIu32 " is not supported; use a file of version 2 or 3", version);
}

static cria_status read_content(reader *r, cria_checkpoint *checkpoint, cria_metadata *metadata) {
    uint64_t n_tensors, n_keys;
    CRIA_TRY(read_signature(r));
    CRIA_TRY(read_number(r, &n_tensors, sizeof n_tensors));
    CRIA_TRY(read_number(r, &n_keys, sizeof n_keys));
    if (n_keys > MAX_KEYS || n_tensors > MAX_TENSORS - checkpoint->tensors.len)
        return cria_fail(r->err, CRIA_ERR_LIMIT,
                         "it claims %" PRIu64 " keys and %" PRIu64 " tensors, and the limits are %d and %d", n_keys,
                         n_tensors, MAX_KEYS, MAX_TENSORS);
    for (size_t i = 0; i < n_keys; i++) CRIA_TRY(read_entry(r, metadata));
    if (metadata->failed) return cria_no_memory(r->err);
    uint32_t alignment = CRIA_GGUF_ALIGNMENT;
    CRIA_TRY(cria_metadata_u32(metadata, "general.alignment", &alignment, r->err));
    if (__builtin_popcount(alignment) != 1)
        return cria_fail(r->err, CRIA_ERR_CORRUPT, "general.alignment is %" PRIu32 ", not a power of two", alignment);
    return read_tensors(r, n_tensors, alignment, checkpoint);
}

/* Checks that a file is part `number` of as many as its name says. */
static cria_status check_part(const cria_metadata *metadata, const char *path, uint32_t number, cria_error *err) {
    uint32_t index = 0, count = 0;
    CRIA_TRY(cria_metadata_u32(metadata, "split.no", &index, err));
    CRIA_TRY(cria_metadata_u32(metadata, "split.count", &count, err));
    if (count <= 1 && number == 1) return CRIA_OK;
    cria_gguf_part named = cria_gguf_part_of(path);
    if (index + 1 == number && named.number == number && named.count == count) return CRIA_OK;
    return cria_fail(err, number == 1 ? CRIA_ERR_INVALID : CRIA_ERR_CORRUPT,
                     "this is part %" PRIu32 " of %zu; keep the parts' original names and pass the one that ends in "
                     "-00001-of-%05zu.gguf",
                     index + 1, cria_max(count, 1), cria_max(count, named.count));
}

static cria_status read_part(cria_checkpoint *checkpoint, const char *path, uint32_t number, cria_metadata *metadata,
                             cria_error *err) {
    cria_header header;
    CRIA_TRY(cria_header_open(&header, checkpoint, path, err));
    cria_status status = read_content(&(reader){&header, .err = err}, checkpoint, metadata);
    if (status == CRIA_OK) status = check_part(metadata, path, number, err);
    return cria_header_close(&header, path, status, err);
}

cria_status cria_checkpoint_open_gguf(cria_checkpoint *checkpoint, const char *path, cria_error *err) {
    CRIA_TRY(read_part(checkpoint, path, 1, &checkpoint->metadata, err));
    uint32_t n_parts = 1;
    CRIA_TRY(cria_metadata_u32(&checkpoint->metadata, "split.count", &n_parts, err));
    if (n_parts <= 1) return CRIA_OK;
    for (uint32_t number = 2; number <= n_parts; number++) {
        const char *part_path = cria_gguf_part_path(&checkpoint->arena, path, number);
        if (!part_path) return cria_no_memory(err);
        if (!cria_path_exists(part_path))
            return cria_fail(err, CRIA_ERR_NOT_FOUND, "%.300s is missing; download all %" PRIu32 " parts to one folder",
                             part_path, n_parts);
        cria_metadata metadata = {0};
        cria_status status = read_part(checkpoint, part_path, number, &metadata, err);
        cria_metadata_deinit(&metadata);
        CRIA_TRY(status);
    }
    uint32_t n_tensors = (uint32_t)checkpoint->tensors.len;
    CRIA_TRY(cria_metadata_u32(&checkpoint->metadata, "split.tensors.count", &n_tensors, err));
    if (n_tensors == checkpoint->tensors.len) return CRIA_OK;
    return cria_fail(err, CRIA_ERR_CORRUPT,
                     "%.300s: its parts hold %zu tensors instead of %" PRIu32 "; download them all again", path,
                     checkpoint->tensors.len, n_tensors);
}
