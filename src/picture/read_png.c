#include "picture/raster.h"

#include "base/alloc.h"

#include <png.h>

typedef struct {
    png_structp png;
    png_infop info;
    cria_str rest;
    bool lacked_memory; /* libpng goes on without a chunk for which it has none. */
    cria_error *err;
} reader;

static void *allocate(png_structp png, png_alloc_size_t size_bytes) {
    void *memory = cria_malloc(size_bytes, 1);
    if (!memory) ((reader *)png_get_mem_ptr(png))->lacked_memory = true;
    return memory;
}

static void release(CRIA_UNUSED png_structp png, void *memory) {
    cria_free(memory);
}

static void on_error(png_structp png, const char *cause) {
    cria_error_set(((reader *)png_get_error_ptr(png))->err, CRIA_ERR_CORRUPT, "%s", cause);
    png_longjmp(png, 1);
}

static void on_warning(CRIA_UNUSED png_structp png, CRIA_UNUSED const char *cause) {
}

static void take_bytes(png_structp png, png_bytep out, size_t len) {
    reader *r = png_get_io_ptr(png);
    if (len > r->rest.len) png_error(png, CRIA_CUT_SHORT);
    memcpy(out, r->rest.data, len);
    r->rest = cria_str_slice(r->rest, len, r->rest.len);
}

static void read_header(reader *r) {
    png_set_read_fn(r->png, r, take_bytes);
    png_set_user_limits(r->png, PNG_UINT_31_MAX, PNG_UINT_31_MAX); /* Ours has the better message. */
    png_set_crc_action(r->png, PNG_CRC_ERROR_QUIT, PNG_CRC_ERROR_QUIT);
    /* Text and colour profiles are not used, and may unpack to any size. */
    png_set_keep_unknown_chunks(r->png, PNG_HANDLE_CHUNK_NEVER, NULL, -1);
    png_set_keep_unknown_chunks(r->png, PNG_HANDLE_CHUNK_AS_DEFAULT, (png_const_bytep) "eXIf", 1);
    png_read_info(r->png, r->info);
}

static void read_pixels(reader *r, cria_raster *out) {
    png_set_expand(r->png);
    png_set_strip_16(r->png);
    png_set_gray_to_rgb(r->png);
    int n_passes = png_set_interlace_handling(r->png);
    png_read_update_info(r->png, r->info);
    size_t row_bytes = cria_raster_row_bytes(out);
    if (png_get_rowbytes(r->png, r->info) != row_bytes) png_error(r->png, "its rows are of no known layout");
    for (int pass = 0; pass < n_passes; pass++)
        for (size_t y = 0; y < out->height; y++) png_read_row(r->png, out->pixels + y * row_bytes, NULL);
    png_read_end(r->png, r->info);
}

static cria_status read_raster(reader *r, cria_raster *out) {
    if (setjmp(png_jmpbuf(r->png))) return CRIA_ERR_CORRUPT;
    read_header(r);
    out->width = png_get_image_width(r->png, r->info);
    out->height = png_get_image_height(r->png, r->info);
    bool has_alpha =
        png_get_color_type(r->png, r->info) & PNG_COLOR_MASK_ALPHA || png_get_valid(r->png, r->info, PNG_INFO_tRNS);
    out->layout = has_alpha ? CRIA_RASTER_RGBA : CRIA_RASTER_RGB;
    CRIA_TRY(cria_raster_reserve(out, 0, r->err));
    read_pixels(r, out);

    png_bytep exif;
    png_uint_32 exif_bytes;
    if (png_get_eXIf_1(r->png, r->info, &exif_bytes, &exif))
        out->orientation = cria_exif_orientation((cria_str){(const char *)exif, exif_bytes});
    return CRIA_OK;
}

cria_status cria_read_png(cria_str file, cria_raster *out, cria_error *err) {
    reader r = {.rest = file, .err = err};
    r.png = png_create_read_struct_2(PNG_LIBPNG_VER_STRING, &r, on_error, on_warning, &r, allocate, release);
    r.info = png_create_info_struct(r.png);
    cria_status status = r.info ? read_raster(&r, out) : CRIA_ERR_NO_MEMORY;
    png_destroy_read_struct(&r.png, &r.info, NULL);
    return r.lacked_memory || status == CRIA_ERR_NO_MEMORY ? cria_no_memory(err) : status;
}
