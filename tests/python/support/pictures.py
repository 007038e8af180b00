"""Pictures for tests, made with Pillow."""

import base64
import io
import struct
import zlib

import numpy as np
from PIL import Image, ImageDraw, ImageFont

# For each of EXIF's orientations, what a camera has done to the upright picture.
STORED_AS = {
    2: Image.Transpose.FLIP_LEFT_RIGHT,
    3: Image.Transpose.ROTATE_180,
    4: Image.Transpose.FLIP_TOP_BOTTOM,
    5: Image.Transpose.TRANSPOSE,
    6: Image.Transpose.ROTATE_90,
    7: Image.Transpose.TRANSVERSE,
    8: Image.Transpose.ROTATE_270,
}


def noise(width=37, height=23, mode="RGB", seed=0):
    n_bytes = len(Image.new(mode, (width, height)).tobytes())
    return Image.frombytes(mode, (width, height), np.random.default_rng(seed).bytes(n_bytes))


def sign(word, width=480, height=240):
    image = Image.new("RGB", (width, height), "white")
    draw = ImageDraw.Draw(image)
    draw.rectangle([8, 8, width - 9, height - 9], outline="red", width=8)
    draw.text((width / 2, height / 2), word, "black", ImageFont.load_default(height * 0.4), anchor="mm")
    return image


def saved(image, format="PNG", orientation=None, **options):
    """The file's bytes. With an orientation the pixels are stored turned, so that a viewer shows `image`."""
    if orientation:
        options["exif"] = Image.Exif()
        options["exif"][0x112] = orientation
        image = image.transpose(STORED_AS[orientation]) if orientation > 1 else image
    file = io.BytesIO()
    image.save(file, format, **options)
    return file.getvalue()


def png_chunk(name, data):
    return struct.pack(">I", len(data)) + name + data + struct.pack(">I", zlib.crc32(name + data))


def png(width, height, rows, depth=8, colour_type=2, interlace=0, before=b"", after=b""):
    """For kinds that Pillow cannot write. `rows` are bytes, and `before` and `after` are chunks around them."""
    header = png_chunk(b"IHDR", struct.pack(">IIBBBBB", width, height, depth, colour_type, 0, 0, interlace))
    pixels = png_chunk(b"IDAT", zlib.compress(b"".join(b"\0" + row for row in rows)))
    return b"\x89PNG\r\n\x1a\n" + header + before + pixels + after + png_chunk(b"IEND", b"")


def in_base64(file):
    return base64.b64encode(file).decode()


def data_url(file, media_type="image/png"):
    return f"data:{media_type};base64,{in_base64(file)}"


def image_part(file):
    return {"type": "image_url", "image_url": {"url": data_url(file)}}


def every_kind():
    """Small files by name, one for each path through the decoders."""
    rgb, rgba, palette = noise(), noise(mode="RGBA"), noise().quantize(50)
    frames = {"save_all": True, "append_images": [noise(seed=1)]}
    samples = np.random.default_rng(0).integers(0, 65536, (5, 7, 4)).astype(">u2")
    dots = np.asarray(rgb)
    adam7 = [(0, 8, 0, 8), (0, 8, 4, 8), (4, 8, 0, 4), (0, 4, 2, 4), (2, 4, 0, 2), (0, 2, 1, 2), (1, 2, 0, 1)]
    interlaced = [row.tobytes() for y, dy, x, dx in adam7 for row in dots[y::dy, x::dx]]
    return {
        "jpeg": saved(rgb, "JPEG"),
        "jpeg-444": saved(rgb, "JPEG", subsampling=0, quality=100),
        "jpeg-422": saved(rgb, "JPEG", subsampling=1, restart_marker_blocks=1),
        "jpeg-progressive": saved(rgb, "JPEG", progressive=True),
        "jpeg-rgb": saved(rgb, "JPEG", keep_rgb=True),
        "jpeg-grey": saved(noise(mode="L"), "JPEG"),
        "jpeg-cmyk": saved(noise(mode="CMYK"), "JPEG"),
        "jpeg-turned": saved(rgb, "JPEG", 6, xmp=b"<x/>"),
        "jpeg-of-two": saved(rgb, "MPO", **frames),
        "png": saved(rgb),
        "png-alpha": saved(rgba),
        "png-turned": saved(rgba, "PNG", 7),
        "png-grey": saved(noise(mode="L")),
        "png-grey-alpha": saved(noise(mode="LA")),
        "png-one-bit": saved(noise(mode="1")),
        "png-palette": saved(palette),
        "png-palette-of-four": saved(rgb.quantize(4), bits=2),
        "png-palette-alpha": saved(palette, transparency=bytes(range(0, 250, 5))),
        "png-clear-colour": saved(rgb, transparency=rgb.getpixel((1, 1))),
        "png-clear-grey": saved(noise(mode="L"), transparency=7),
        "png-16": png(7, 5, [row[:, :3].tobytes() for row in samples], 16),
        "png-16-alpha": png(7, 5, [row.tobytes() for row in samples], 16, 6),
        "png-interlaced": png(*rgb.size, interlaced, interlace=1),
        "png-animated": saved(rgb, **frames),
        "webp": saved(rgb, "WEBP"),
        "webp-alpha": saved(rgba, "WEBP"),
        "webp-lossless": saved(rgba, "WEBP", lossless=True),
        "webp-turned": saved(rgb, "WEBP", 8),
        "webp-animated": saved(rgb, "WEBP", **frames),
        "webp-small-frame": saved(rgba.crop((-6, -4, 41, 29)), "WEBP", save_all=True, append_images=[noise(47, 33)]),
        "gif": saved(palette, "GIF", interlace=False),
        "gif-interlaced": saved(palette, "GIF", interlace=True, comment=b"x" * 300),
        "gif-clear": saved(palette, "GIF", transparency=3),
        "gif-animated": saved(rgb, "GIF", loop=0, **frames),
    }
