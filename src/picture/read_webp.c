#include "picture/raster.h"

#include <errno.h>
#include <webp/demux.h>

/* A lossless frame, or a lossy one's transparency, is first decoded whole, in libwebp's own memory. */
enum { SCRATCH_BYTES_PER_PIXEL = 5 };

/* libwebp takes some failures to allocate for faults of the file, so only errno tells them apart. */
static cria_status failure(const char *cause, cria_error *err) {
    return errno == ENOMEM ? cria_no_memory(err) : cria_fail(err, CRIA_ERR_CORRUPT, "%s", cause);
}

/* An animation's frame may cover only a part of the raster. The container's parser has checked that it lies within. */
static cria_status draw_frame(const WebPIterator *frame, cria_raster *out, cria_error *err) {
    size_t row_bytes = cria_raster_row_bytes(out);
    size_t start = (size_t)frame->y_offset * row_bytes + (size_t)frame->x_offset * 4;
    const uint8_t *drawn = WebPDecodeRGBAInto(frame->fragment.bytes, frame->fragment.size, out->pixels + start,
                                              out->height * row_bytes - start, (int)row_bytes);
    return drawn ? CRIA_OK : failure("its pixels cannot be decoded", err);
}

static cria_status read_raster(const WebPDemuxer *container, cria_raster *out, cria_error *err) {
    WebPChunkIterator exif;
    if (WebPDemuxGetChunk(container, "EXIF", 1, &exif))
        out->orientation = cria_exif_orientation((cria_str){(const char *)exif.chunk.bytes, exif.chunk.size});
    WebPDemuxReleaseChunkIterator(&exif);

    out->width = WebPDemuxGetI(container, WEBP_FF_CANVAS_WIDTH);
    out->height = WebPDemuxGetI(container, WEBP_FF_CANVAS_HEIGHT);
    out->layout = CRIA_RASTER_RGBA;
    CRIA_TRY(cria_raster_reserve(out, SCRATCH_BYTES_PER_PIXEL, err));
    WebPIterator frame;
    cria_status status =
        WebPDemuxGetFrame(container, 1, &frame) ? draw_frame(&frame, out, err) : failure("it has no frame", err);
    WebPDemuxReleaseIterator(&frame);
    return status;
}

cria_status cria_read_webp(cria_str file, cria_raster *out, cria_error *err) {
    errno = 0;
    WebPDemuxState state;
    WebPDemuxer *container = WebPDemuxPartial(&(WebPData){(const uint8_t *)file.data, file.len}, &state);
    cria_status status;
    if (container && state == WEBP_DEMUX_DONE)
        status = read_raster(container, out, err);
    else
        status = failure(state == WEBP_DEMUX_PARSE_ERROR ? "its chunks are cut short or invalid" : CRIA_CUT_SHORT, err);
    WebPDemuxDelete(container);
    return status;
}
