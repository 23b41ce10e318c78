import struct
import zlib

import cv2
import numpy as np
import pytest
from hypothesis import example, given
from hypothesis import strategies as st
from PIL import Image, ImageOps

from support.scenes import encode
from uavdet.errors import ImageError, LimitError
from uavdet.media.images import as_pixels, read_header, read_image

KINDS = ["JPEG", "PNG", "WEBP", "BMP", "TIFF"]
PHOTO = cv2.resize(np.random.default_rng(0).integers(0, 256, (6, 9, 3), np.uint8), (180, 120))
GREY = cv2.normalize(PHOTO[..., 0], None, 0, 255, cv2.NORM_MINMAX)


def distance(a, b):
    assert a.shape == b.shape
    return np.abs(a.astype(int) - b).mean()


@pytest.mark.parametrize(
    ("kind", "mode", "options"),
    [
        *((kind, "RGB", {}) for kind in KINDS),
        *((kind, "L", {}) for kind in KINDS),
        *((kind, "RGBA", {}) for kind in KINDS[1:]),
        ("JPEG", "RGB", {"progressive": True}),
        ("JPEG", "CMYK", {}),
        ("MPO", "RGB", {"save_all": True, "append_images": [Image.new("RGB", (20, 10))]}),
        ("PNG", "P", {"transparency": bytes(range(200))}),
        ("PNG", "LA", {}),
        ("TIFF", "CMYK", {"compression": "tiff_lzw"}),
    ],
)
def test_each_format_gives_the_clean_picture(kind, mode, options):
    image = Image.fromarray(PHOTO).convert(mode)
    assert distance(read_image(encode(image, kind, **options) + b"trailing"), np.asarray(image.convert("RGB"))) < 4


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "WEBP", "TIFF"])
@pytest.mark.parametrize("orientation", range(1, 9))
def test_each_orientation_comes_out_upright(kind, orientation):
    image = Image.fromarray(PHOTO)
    image.getexif()[0x0112] = orientation
    data = encode(image, kind, exif=image.getexif())
    expected = ImageOps.exif_transpose(image)
    assert distance(read_image(data), np.asarray(expected)) < 4
    assert read_header(data).size == expected.size


def test_a_png_may_give_its_orientation_after_its_pixels():
    exif = Image.Exif()
    exif[0x0112] = 6
    data = encode(PHOTO, "PNG")
    data = data[:-12] + png_chunk(b"eXIf", exif.tobytes()[6:]) + data[-12:]
    assert np.array_equal(read_image(data), np.rot90(PHOTO, -1))


@pytest.mark.parametrize("suffix", [".png", ".tiff"])
@pytest.mark.parametrize("channels", [1, 3, 4])
@pytest.mark.parametrize(("gain", "offset"), [(257, 0), (3, 7400), (16, 0)])
def test_16_bits_give_the_8_bit_picture_whatever_band_they_use(suffix, channels, gain, offset):
    deep = np.dstack([GREY.astype(np.uint16) * gain + offset] * channels)
    assert np.array_equal(read_image(cv2.imencode(suffix, deep)[1].tobytes()), np.dstack([GREY] * 3))


def test_stuck_pixels_do_not_flatten_a_thermal_frame():
    deep = GREY.astype(np.uint16) * 3 + 7400
    deep[5, 5], deep[50, 50] = 0, 65535
    assert distance(read_image(encode(deep, "PNG"))[..., 0], GREY) < 0.1


def test_a_small_warm_body_stands_out_from_a_flat_sea():
    deep = np.random.default_rng(0).integers(7400, 7404, (100, 100)).astype(np.uint16)
    deep[40:44, 40:43] = 7600
    pixels = as_pixels(deep)
    assert pixels[41, 41, 0] == 255
    assert pixels[:30].max() < 10


def test_temperatures_with_gaps():
    celsius = GREY.astype(np.float32) / 10 - 5
    celsius[0, 0] = np.nan
    assert distance(read_image(encode(celsius, "TIFF"))[..., 0], GREY) < 0.1


def test_stray_bytes_between_a_webcams_markers_are_harmless():
    data = encode(PHOTO)
    assert distance(read_image(data.replace(b"\xff\xda", b"\0\0\0\xff\xda", 1)), PHOTO) < 4


@pytest.mark.parametrize("kind", KINDS)
@pytest.mark.parametrize("share", [0.01, 0.5, 0.95])
def test_a_cut_off_file_is_an_error(kind, share):
    data = encode(PHOTO, kind)
    with pytest.raises(ImageError, match="cut off"):
        read_image(data[: int(len(data) * share)])


def test_a_cut_off_jpeg_with_an_end_marker_is_an_error():
    data = encode(PHOTO)
    with pytest.raises(ImageError, match="cut off"):
        read_image(data[: len(data) // 2] + b"\xff\xd9")


@pytest.mark.parametrize(("data", "cause"), [(b"", "empty"), (b"<html>", "not a JPEG"), (b"RIFF0000AVI ", "WEBP")])
def test_other_files_name_the_cause(data, cause):
    with pytest.raises(ImageError, match=cause):
        read_image(data)


def png_chunk(name, body):
    return struct.pack(">I", len(body)) + name + body + struct.pack(">I", zlib.crc32(name + body))


def test_too_many_pixels_are_refused_from_the_header():
    data = encode(GREY, "PNG")
    huge = data[:8] + png_chunk(b"IHDR", struct.pack(">II", 30_000, 30_000) + data[24:29]) + data[33:]
    with pytest.raises(LimitError, match="30000 x 30000"):
        read_header(huge)


def test_an_oversize_jpeg_is_refused_from_the_header():
    data = encode(PHOTO)
    sides = data.index(b"\xff\xc0") + 5
    with pytest.raises(LimitError, match="150 megapixels"):
        read_header(data[:sides] + struct.pack(">HH", 30_000, 30_000) + data[sides + 4 :])


@pytest.mark.filterwarnings("ignore::UserWarning:PIL", "ignore::PIL.Image.DecompressionBombWarning")
@pytest.mark.parametrize("kind", KINDS)
@given(st.lists(st.tuples(st.integers(0, 400), st.integers(0, 255)), min_size=1, max_size=4))
@example([(74, 7), (72, 10)])  # a TIFF's offset becomes a fraction
@example([(72, 16), (68, 6), (131, 84)])  # and here takes 64 bits
def test_damage_gives_the_stated_size_or_a_clear_error(kind, changes):
    data = bytearray(encode(PHOTO, kind))
    for at, value in changes:
        data[at] = value
    try:
        pixels = read_image(bytes(data))
    except (ImageError, LimitError):
        return
    header = read_header(bytes(data))
    assert pixels.shape == (header.height, header.width, 3)


@pytest.mark.parametrize("array", [np.zeros((3, 50, 60)), np.zeros((0, 5, 3)), np.zeros(9), np.array([["a"]])])
def test_arrays_that_are_no_image_are_refused(array):
    with pytest.raises(ImageError, match="H x W"):
        as_pixels(array)


@pytest.mark.slow
def test_real_files_match_an_independent_decoder(shared):
    folders = [shared / "data/formats", shared / "data/camera"]
    paths = [path for folder in folders for path in folder.rglob("*") if path.suffix.lower() in (".jpg", ".png")]
    assert len(paths) > 250
    for path in paths:
        if "x12_" in path.name or "_dnl" in path.name:
            with pytest.raises(ImageError, match="unsupported"):
                read_image(path)
        else:
            assert distance(read_image(path), cv2.imread(str(path), cv2.IMREAD_COLOR_RGB)) < 1.5, path
