#include "picture/raster.h"

#include <errno.h>
#include <gif_lib.h>

typedef struct {
    GifFileType *gif;
    cria_str rest;
    bool is_cut;
    int clear_index; /* The colour that stands for transparency. */
    cria_error *err;
} reader;

static int take_bytes(GifFileType *gif, GifByteType *out, int len) {
    reader *r = gif->UserData;
    r->is_cut |= (size_t)len > r->rest.len;
    if (r->is_cut) return 0;
    memcpy(out, r->rest.data, (size_t)len);
    r->rest = cria_str_slice(r->rest, (size_t)len, r->rest.len);
    return len;
}

/* giflib's codes do not tell every failure to allocate from a fault of the file, but errno does. */
static cria_status failure(const reader *r) {
    if (errno == ENOMEM) return cria_no_memory(r->err);
    const char *cause = r->is_cut ? CRIA_CUT_SHORT : r->gif ? GifErrorString(r->gif->Error) : NULL;
    return cria_fail(r->err, CRIA_ERR_CORRUPT, "%s", cause ? cause : "its blocks are invalid");
}

static bool read_extension(reader *r) {
    int code;
    GifByteType *block; /* Its first byte is its length. */
    if (!DGifGetExtension(r->gif, &code, &block)) return false;
    GraphicsControlBlock control;
    if (block && code == GRAPHICS_EXT_FUNC_CODE && DGifExtensionToGCB(block[0], block + 1, &control))
        r->clear_index = control.TransparentColor;
    while (block)
        if (!DGifGetExtensionNext(r->gif, &block)) return false;
    return true;
}

static bool reach_first_frame(reader *r) {
    GifRecordType record;
    while (DGifGetRecordType(r->gif, &record) && record != TERMINATE_RECORD_TYPE) {
        if (record == IMAGE_DESC_RECORD_TYPE) return DGifGetImageDesc(r->gif);
        if (!read_extension(r)) break;
    }
    return false;
}

static bool read_row(const reader *r, const ColorMapObject *palette, uint8_t *row) {
    int width = r->gif->Image.Width;
    if (!DGifGetLine(r->gif, row, width)) return false;
    for (size_t x = (size_t)width; x-- > 0;) { /* Backwards, as each index grows to four bytes in place. */
        int index = row[x];
        GifColorType colour = index < palette->ColorCount ? palette->Colors[index] : (GifColorType){0};
        memcpy(row + 4 * x, (uint8_t[]){colour.Red, colour.Green, colour.Blue, index == r->clear_index ? 0 : 255}, 4);
    }
    return true;
}

static cria_status read_raster(reader *r, cria_raster *out) {
    if (!r->gif || !reach_first_frame(r)) return failure(r);
    const GifImageDesc *frame = &r->gif->Image;
    const ColorMapObject *palette = frame->ColorMap ? frame->ColorMap : r->gif->SColorMap;
    if (!palette) return cria_fail(r->err, CRIA_ERR_CORRUPT, "it has no palette");
    if (!frame->Width || !frame->Height) return cria_fail(r->err, CRIA_ERR_CORRUPT, "its first frame is empty");

    size_t left = (size_t)frame->Left, top = (size_t)frame->Top, height = (size_t)frame->Height;
    out->width = (uint32_t)cria_max((size_t)r->gif->SWidth, left + (size_t)frame->Width);
    out->height = (uint32_t)cria_max((size_t)r->gif->SHeight, top + height);
    out->layout = CRIA_RASTER_RGBA;
    CRIA_TRY(cria_raster_reserve(out, 0, r->err));

    /* The first is a plain frame's one pass over its rows, and the others are an interlaced one's. */
    static const struct { size_t first, step; } PASSES[] = {{0, 1}, {0, 8}, {4, 8}, {2, 4}, {1, 2}};
    for (size_t pass = frame->Interlace; pass < (frame->Interlace ? CRIA_COUNT(PASSES) : 1); pass++)
        for (size_t y = PASSES[pass].first; y < height; y += PASSES[pass].step)
            if (!read_row(r, palette, out->pixels + (top + y) * cria_raster_row_bytes(out) + 4 * left))
                return failure(r);
    return CRIA_OK;
}

cria_status cria_read_gif(cria_str file, cria_raster *out, cria_error *err) {
    errno = 0;
    reader r = {.rest = file, .clear_index = NO_TRANSPARENT_COLOR, .err = err};
    r.gif = DGifOpen(&r, take_bytes, NULL);
    cria_status status = read_raster(&r, out);
    DGifCloseFile(r.gif, NULL);
    return status;
}
