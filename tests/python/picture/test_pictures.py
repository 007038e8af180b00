"""Decoding and resizing, against Pillow."""

import hashlib
import io
import random
import struct

import numpy as np
import pytest
from harness import BUILD, ROOT, run
from pictures import every_kind, noise, png, png_chunk, saved
from PIL import Image, ImageOps

KINDS = every_kind()
DRIVER = [BUILD / "tests" / "picture_driver"]


@pytest.fixture
def decode(tmp_path):
    """Takes files, or tuples of a width, a height, a filter and a file. Gives pixels or an error for each."""

    def decode_all(jobs, driver=DRIVER):
        lines = []
        for index, job in enumerate(jobs):
            *resizing, file = job if isinstance(job, tuple) else [job]
            (tmp_path / str(index)).write_bytes(file)
            lines.append(" ".join(map(str, [*resizing, tmp_path / str(index)])) + "\n")
        done = run(*driver, stdin="".join(lines).encode())
        assert done.stderr == b""
        output = io.BytesIO(done.stdout)
        return [next_result(output) for _ in lines]

    return decode_all


def next_result(output):
    line = output.readline().decode().strip()
    if line.startswith("error "):
        return line.removeprefix("error ")
    width, height, digest = line.split()
    pixels = output.read(int(width) * int(height) * 3)
    assert digest == hashlib.sha256(struct.pack("<II", int(width), int(height)) + pixels).hexdigest()
    return np.frombuffer(pixels, np.uint8).reshape(int(height), int(width), 3)


def by_pillow(file):
    image = ImageOps.exif_transpose(Image.open(io.BytesIO(file))).convert("RGBA")
    return np.asarray(Image.alpha_composite(Image.new("RGBA", image.size, "white"), image).convert("RGB"))


def unlike_pillow(files, results):
    pairs = zip(files.items(), results, strict=True)
    return [name for (name, file), result in pairs if not np.array_equal(result, by_pillow(file))]


@pytest.mark.sanitized
def test_every_kind_of_file(decode):
    assert unlike_pillow(KINDS, decode(KINDS.values())) == []


@pytest.mark.sanitized
def test_every_orientation(decode):
    upright = noise(70, 131)
    files = {(kind, turn): saved(upright, kind, turn) for kind in ["PNG", "JPEG", "WEBP"] for turn in range(1, 9)}
    results = decode(files.values())
    assert unlike_pillow(files, results) == []
    assert all(np.array_equal(result, upright) for result in results[:8])


def test_exif_data_as_other_writers_leave_them(decode):
    def exif(order, kind, value):
        entries = struct.pack(f"{order}HHII HHI{'H2x' if kind == 3 else 'I'}", 0x100, 4, 1, 2, 0x112, kind, 1, value)
        return (b"II" if order == "<" else b"MM") + struct.pack(f"{order}HIH", 42, 8, 2) + entries + bytes(4)

    def shapes(data, place):
        return [
            result.shape[:2]
            for result in decode(png(2, 1, [bytes(6)], **{place: png_chunk(b"eXIf", each)}) for each in data)
        ]

    turned = [exif(order, kind, 6) for order in "<>" for kind in (3, 4)]
    assert shapes(turned, "before") == shapes(turned, "after") == [(2, 1)] * 4
    assert (
        shapes([exif("<", 3, 0), exif("<", 3, 9), turned[0][:29], b"II*\0\xff\xff\xff\xff"], "before") == [(1, 2)] * 4
    )


def test_every_colour_at_every_opacity(decode):
    value, alpha = np.mgrid[:256, :256].astype(np.uint8)
    file = saved(Image.fromarray(np.dstack([value, value, value, alpha])))
    assert np.array_equal(decode([file])[0], by_pillow(file))


def test_grey_of_16_bits_keeps_its_shades(decode):
    """Pillow makes all but the darkest white."""
    shades = np.arange(0, 65536, 257, np.uint16)[None]
    assert np.array_equal(decode([saved(Image.fromarray(shades))])[0][0, :, 1], range(256))


def test_a_gif_frame_that_is_smaller_than_its_picture_lies_on_white(decode):
    frame = noise(5, 4).quantize(8)
    file = saved(frame, "GIF")
    file = file.replace(b"," + struct.pack("<4H", 0, 0, 5, 4), b"," + struct.pack("<4H", 2, 1, 5, 4))
    expected = Image.new("RGB", (9, 6), "white")
    expected.paste(frame, (2, 1))
    assert np.array_equal(decode([file[:6] + struct.pack("<2H", 9, 6) + file[10:]])[0], expected)


def test_harmless_extra_bytes(decode):
    files = {name: KINDS[name] + b"a phone's own data" for name in ["jpeg", "png", "webp", "gif"]}
    files["padded"] = KINDS["jpeg"].replace(b"\xff\xdb", b"\0\0\xff\xdb", 1)
    assert unlike_pillow(files, decode(files.values())) == []


@pytest.mark.sanitized
@pytest.mark.parametrize("name", ["jpeg", "jpeg-progressive", "png-turned", "webp", "webp-turned", "gif"])
def test_a_file_cut_anywhere_is_refused(decode, name):
    file = KINDS[name]
    errors = set(decode(file[:end] for end in range(12, len(file) - 2, 13)))
    assert errors and all("file is damaged" in error and "cut short" in error for error in errors), errors


@pytest.mark.sanitized
def test_changed_bytes_give_a_picture_or_an_error(decode):
    rng, files = random.Random(0), []
    for file in list(KINDS.values()) * 10:
        at = rng.randrange(32, len(file))
        files.append(file[:at] + bytes([file[at] ^ 1 << rng.randrange(8)]) + file[at + 1 :])
    errors = {result.split(":")[0] for result in decode(files) if isinstance(result, str)}
    assert errors >= {f"the {format} file is damaged" for format in ["JPEG", "PNG", "WebP", "GIF"]}


def test_other_files_are_named(decode):
    files = {
        "BMP": saved(noise(), "BMP"),
        "TIFF": saved(noise(), "TIFF"),
        "PDF": saved(noise(), "PDF"),
        "AVIF": b"\0\0\0\x20ftypavif\0\0\0\0avifmif1",
        "HEIC": b"\0\0\0\x18ftypheic\0\0\0\0mif1heic",
        "SVG": b'\xef\xbb\xbf<?xml version="1.0"?>\n<svg xmlns="http://www.w3.org/2000/svg"/>',
        "a web page": b"<!doctype html><html><svg/></html>",
        "of an unknown kind": b"BMW",
        "empty": b"",
    }
    assert decode(files.values()) == [f"the file is {name}; a picture must be JPEG, PNG, WebP or GIF" for name in files]


def test_sizes_past_the_limit_are_refused_from_the_header(decode):
    jpeg, gif, webp = KINDS["jpeg"], KINDS["gif"], KINDS["webp-animated"]
    frame = jpeg.index(b"\xff\xc0") + 5
    files = [
        png(20000, 10000, []),
        jpeg[:frame] + struct.pack(">2H", 10000, 20000) + jpeg[frame + 4 :],
        gif[:6] + struct.pack("<2H", 20000, 10000) + gif[10:],
        webp[:24] + (19999).to_bytes(3, "little") + (9999).to_bytes(3, "little") + webp[30:],
    ]
    limit = "but the limit is 65535 pixels a side and 134 million in all; make it smaller"
    assert decode(files) == [f"the picture is 20000 x 10000, {limit}"] * 4
    assert decode([png(2**31 - 1, 2, [])]) == [f"the picture is {2**31 - 1} x 2, {limit}"]
    assert decode([saved(Image.new("1", (65535, 1)))])[0].shape == (1, 65535, 3)


def test_a_jpeg_file_of_endless_scans_is_refused(decode):
    file = saved(Image.new("L", (8, 8)), "JPEG", progressive=True)
    first = file.index(b"\xff\xda")
    scan = file[first : file.index(b"\xff\xc4", first)]
    whole_scan = scan[:9] + b"\0" + scan[10:]  # It gives all the bits, so it may be repeated.
    assert decode([file[:first] + whole_scan * 200 + b"\xff\xd9"]) == ["the JPEG file has more than 100 scans"]


def resizings():
    rng = random.Random(0)
    sizes = [[rng.choice([1, 2, 3, 31, 32, 33, rng.randint(4, 90)]) for _ in range(4)] for _ in range(40)]
    sizes += [[640, 488, 224, 224], [100, 60, 512, 300], [3000, 40, 7, 40], [50, 900, 50, 11], [9, 9, 9, 9]]
    for seed, (width, height, *size) in enumerate(sizes):
        image = noise(width, height, seed=seed)
        for each in [image, image.point(lambda value: 255 * (value > 127))]:
            yield from ((each, size, filter) for filter in (Image.LANCZOS, Image.BILINEAR, Image.BICUBIC))


def assert_resizes_as_pillow_does(decode, driver):
    cases = list(resizings())
    results = decode([(*size, int(filter), saved(image, compress_level=0)) for image, size, filter in cases], driver)
    for (image, size, filter), result in zip(cases, results, strict=True):
        across = image.resize((size[0], image.height), filter)  # Left to itself, Pillow 13 may go down first.
        assert np.array_equal(result, across.resize(size, filter)), (image.size, size, filter)


@pytest.mark.sanitized
def test_resizing(decode):
    assert_resizes_as_pillow_does(decode, DRIVER)


@pytest.mark.levels
def test_arm_gives_the_same_pixels(decode):
    driver = ["qemu-aarch64", "-L", "/usr/aarch64-linux-gnu", ROOT / "build-arm" / "picture_driver"]
    assert unlike_pillow(KINDS, decode(KINDS.values(), driver)) == []
    assert_resizes_as_pillow_does(decode, driver)
