#include "picture/raster.h"

#include <setjmp.h>
#include <stdio.h>

#include <jpeglib.h>

#include <jerror.h>

/* Each scan of a progressive file costs a pass over the whole picture. Encoders write about ten. */
enum { MAX_SCANS = 100 };

typedef struct {
    struct jpeg_decompress_struct jpeg; /* First, as it is all that the callbacks get. */
    struct jpeg_error_mgr errors;
    struct jpeg_progress_mgr progress;
    jmp_buf on_failure;
    cria_status status;
    cria_error *err;
} reader;

static _Noreturn void give_up(reader *r, cria_status status) {
    r->status = status;
    longjmp(r->on_failure, 1);
}

static void on_error(j_common_ptr jpeg) {
    reader *r = (reader *)jpeg;
    int code = r->errors.msg_code;
    if (code == JERR_OUT_OF_MEMORY) give_up(r, cria_no_memory(r->err));
    if (code == JERR_IMAGE_TOO_BIG)
        give_up(r, cria_fail(r->err, CRIA_ERR_LIMIT, "the picture is %u x %u, but JPEG's limit is %ld pixels a side",
                             r->jpeg.image_width, r->jpeg.image_height, JPEG_MAX_DIMENSION));
    char cause[JMSG_LENGTH_MAX];
    r->errors.format_message(jpeg, cause);
    if (code == JERR_BAD_PRECISION || code == JERR_SOF_UNSUPPORTED)
        give_up(r, cria_fail(r->err, CRIA_ERR_UNSUPPORTED, "this kind of JPEG file cannot be read: %s", cause));
    give_up(r, cria_fail(r->err, CRIA_ERR_CORRUPT, "%s", code == JWRN_JPEG_EOF ? CRIA_CUT_SHORT : cause));
}

/* libjpeg only warns of lost data, and makes up the pixels. The warnings let pass are of cameras' harmless habits. */
static void on_message(j_common_ptr jpeg, int level) {
    int code = jpeg->err->msg_code;
    bool is_harmless = code == JWRN_EXTRANEOUS_DATA || code == JWRN_NOT_SEQUENTIAL || code == JWRN_JFIF_MAJOR ||
                       code == JWRN_ADOBE_XFORM;
    if (level < 0 && !is_harmless) on_error(jpeg);
}

static void on_progress(j_common_ptr jpeg) {
    reader *r = (reader *)jpeg;
    if (r->jpeg.input_scan_number > MAX_SCANS)
        give_up(r, cria_fail(r->err, CRIA_ERR_LIMIT, "the JPEG file has more than %d scans", MAX_SCANS));
}

/* Takes the place of jpeg_save_markers, whose list takes quadratic time to build. XMP has the same marker. */
static boolean on_app1_marker(j_decompress_ptr jpeg) {
    struct jpeg_source_mgr *source = jpeg->src;
    const JOCTET *at = source->next_input_byte;
    size_t size_bytes = source->bytes_in_buffer < 2 ? 2 : cria_max(2, (size_t)at[0] << 8 | at[1]);
    if (size_bytes > source->bytes_in_buffer) ERREXIT(jpeg, JWRN_JPEG_EOF);
    cria_raster *raster = jpeg->client_data;
    if (!raster->orientation)
        raster->orientation = cria_exif_orientation((cria_str){(const char *)at + 2, size_bytes - 2});
    source->skip_input_data(jpeg, (long)size_bytes);
    return TRUE;
}

static cria_status read_raster(reader *r, cria_str file, cria_raster *out) {
    if (setjmp(r->on_failure)) return r->status;
    j_decompress_ptr jpeg = &r->jpeg;
    jpeg_create_decompress(jpeg);
    jpeg->progress = &r->progress;
    jpeg->client_data = out;
    jpeg_set_marker_processor(jpeg, JPEG_APP0 + 1, on_app1_marker);
    jpeg_mem_src(jpeg, (const unsigned char *)file.data, file.len);
    jpeg_read_header(jpeg, TRUE);

    out->width = jpeg->image_width;
    out->height = jpeg->image_height;
    out->layout = jpeg->out_color_space == JCS_CMYK ? CRIA_RASTER_CMYK : CRIA_RASTER_RGB;
    if (out->layout == CRIA_RASTER_RGB) jpeg->out_color_space = JCS_RGB;
    size_t coefficient_bytes = jpeg_has_multiple_scans(jpeg) ? sizeof(JCOEF) * (size_t)jpeg->num_components : 0;
    CRIA_TRY(cria_raster_reserve(out, coefficient_bytes, r->err));

    jpeg_start_decompress(jpeg);
    while (jpeg->output_scanline < out->height)
        jpeg_read_scanlines(jpeg, &(JSAMPROW){out->pixels + jpeg->output_scanline * cria_raster_row_bytes(out)}, 1);
    return CRIA_OK;
}

cria_status cria_read_jpeg(cria_str file, cria_raster *out, cria_error *err) {
    reader r = {.progress.progress_monitor = on_progress, .err = err};
    r.jpeg.err = jpeg_std_error(&r.errors);
    r.errors.error_exit = on_error;
    r.errors.emit_message = on_message;
    cria_status status = read_raster(&r, file, out);
    jpeg_destroy_decompress(&r.jpeg);
    return status;
}
