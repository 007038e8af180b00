/* Tells a file's format by its first bytes, since names and media types are often wrong. */
#include "picture/raster.h"

typedef struct {
    const char *name;
    cria_str signature;                                                    /* A ? stands for any byte. */
    cria_status (*read)(cria_str file, cria_raster *out, cria_error *err); /* NULL: known only to be refused. */
} file_format;

static const file_format FORMATS[] = {
    {"JPEG", CRIA_STR("\xFF\xD8\xFF"), cria_read_jpeg},
    {"PNG", CRIA_STR("\x89PNG"), cria_read_png},
    {"WebP", CRIA_STR("RIFF????WEBP"), cria_read_webp},
    {"GIF", CRIA_STR("GIF8?a"), cria_read_gif},
    {"AVIF", CRIA_STR("????ftypavi"), NULL},
    {"HEIC", CRIA_STR("????ftyphe"), NULL},
    {"HEIC", CRIA_STR("????ftypmif1"), NULL},
    {"a video", CRIA_STR("????ftyp"), NULL},
    {"BMP", CRIA_STR("BM????\0\0\0\0"), NULL},
    {"TIFF", CRIA_STR("II*\0"), NULL},
    {"TIFF", CRIA_STR("MM\0*"), NULL},
    {"JPEG XL", CRIA_STR("\xFF\x0A"), NULL},
    {"JPEG XL", CRIA_STR("????JXL "), NULL},
    {"JPEG 2000", CRIA_STR("????jP  "), NULL},
    {"PDF", CRIA_STR("%PDF"), NULL},
};

static bool has_signature(cria_str file, cria_str signature) {
    if (file.len < signature.len) return false;
    for (size_t i = 0; i < signature.len; i++)
        if (signature.data[i] != '?' && signature.data[i] != file.data[i]) return false;
    return true;
}

static file_format format_of(cria_str file) {
    for (size_t i = 0; i < CRIA_COUNT(FORMATS); i++)
        if (has_signature(file, FORMATS[i].signature)) return FORMATS[i];
    cria_str head = {file.data, cria_min(file.len, 1024)};
    if (cria_str_find(head, cria_str_of("<html")) != SIZE_MAX) return (file_format){.name = "a web page"};
    if (cria_str_find(head, cria_str_of("<svg")) != SIZE_MAX) return (file_format){.name = "SVG"};
    return (file_format){.name = file.len ? "of an unknown kind" : "empty"};
}

cria_status cria_picture_decode(cria_str file, cria_picture *out, cria_error *err) {
    *out = (cria_picture){0};
    file_format format = format_of(file);
    if (!format.read)
        return cria_fail(err, CRIA_ERR_UNSUPPORTED, "the file is %s; a picture must be JPEG, PNG, WebP or GIF",
                         format.name);
    cria_raster raster = {0};
    cria_status status = format.read(file, &raster, err);
    if (status == CRIA_OK) status = cria_raster_to_picture(&raster, out, err);
    if (status == CRIA_ERR_CORRUPT) cria_error_prefix(err, "the %s file is damaged", format.name);
    cria_raster_deinit(&raster);
    return status;
}
