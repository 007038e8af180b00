/* The one EXIF tag that matters here. libexif would parse every other, and lose this one silently if memory ran out.
 * The data are a TIFF file: a byte order, and the offset of a directory whose entries are tag, type, count and value.
 */
#include "picture/raster.h"

enum { ENTRY_BYTES = 12, TAG_ORIENTATION = 0x112, TYPE_LONG = 4 };

/* 0 past the end. */
static size_t number_at(cria_str tiff, size_t offset, size_t n_bytes) {
    if (offset + n_bytes > tiff.len) return 0;
    bool is_big_endian = tiff.data[0] == 'M';
    size_t number = 0;
    for (size_t i = 0; i < n_bytes; i++)
        number = number << 8 | (uint8_t)tiff.data[offset + (is_big_endian ? i : n_bytes - 1 - i)];
    return number;
}

unsigned cria_exif_orientation(cria_str exif) {
    cria_str label = CRIA_STR("Exif\0\0"); /* JPEG's, which some writers copy into the other formats. */
    cria_str tiff = cria_str_starts_with(exif, label) ? cria_str_slice(exif, label.len, exif.len) : exif;
    if (number_at(tiff, 2, 2) != 42) return 0;
    size_t directory = number_at(tiff, 4, 4), n_entries = number_at(tiff, directory, 2);
    for (size_t i = 0, entry = directory + 2; i < n_entries && entry < tiff.len; i++, entry += ENTRY_BYTES) {
        if (number_at(tiff, entry, 2) != TAG_ORIENTATION) continue;
        size_t value = number_at(tiff, entry + 8, number_at(tiff, entry + 2, 2) == TYPE_LONG ? 4 : 2);
        return value <= 8 ? (unsigned)value : 0;
    }
    return 0;
}
