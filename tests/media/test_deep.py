import io

import numpy as np
import pytest
import tifffile
from PIL import Image, ImageDraw, ImageFilter

from support.scenes import encode
from uavdet import Detector
from uavdet.errors import ImageError, LimitError, SeveralPicturesError
from uavdet.media.images import as_pixels, read_header, read_image
from uavdet.media.video import read_frames


def tiff(*pages, nodata=None, **options):
    """A page is its samples, or those and its own options."""
    data = io.BytesIO()
    tags = [] if nodata is None else [(42113, "s", 0, str(nodata))]
    with tifffile.TiffWriter(data) as writer:
        for page in pages:
            samples, own = page if isinstance(page, tuple) else (page, {})
            writer.write(samples, extratags=tags, metadata=None, **options | own)
    return data.getvalue()


def with_walkers(ground, count):
    draw = ImageDraw.Draw(ground)
    for number in range(count):
        x, y = 90 + 60 * number, 140 + 33 * number
        draw.ellipse((x - 2, y - 12, x + 2, y - 7), 250)
        draw.ellipse((x - 4, y - 7, x + 4, y + 4), 215)
        draw.line((x - 2, y + 2, x - 3, y + 11), 225, 2)
        draw.line((x + 2, y + 2, x + 3, y + 11), 225, 2)
    return np.asarray(ground.filter(ImageFilter.GaussianBlur(0.8)), np.float32)


def painted(samples, where, value):
    samples = samples.copy()
    samples[where] = value
    return samples


RANDOM = np.random.default_rng(0)
GROUND = Image.fromarray(RANDOM.integers(20, 90, (16, 20), np.uint8)).resize((640, 512), Image.Resampling.BICUBIC)
NOISE = RANDOM.normal(0, 1, (512, 640)).astype(np.float32)
CELSIUS = 15 + (with_walkers(GROUND.copy(), 8) + 2 * NOISE) / 16
KELVIN = ((CELSIUS + 273.15) * 100).astype(np.uint16)
ROWS, COLUMNS = np.indices(CELSIUS.shape, np.float32)
COLOURS = (np.dstack([COLUMNS / 639, ROWS / 511, (COLUMNS // 64 + ROWS // 64) % 2]) * 65535).astype(np.uint16)
RGB = (COLOURS / 257).round().astype(np.uint8)
CORNER, SPOT, BORDER = np.s_[:20, :20], np.s_[:5, :5], np.s_[:, :60]
ALPHA = {"photometric": "minisblack", "planarconfig": "contig", "extrasamples": ["unassalpha"]}

THERMAL = {
    "float, declared no-data": lambda: tiff(painted(CELSIUS, CORNER, -10000), nodata=-10000),
    "no-data near the scene's range": lambda: tiff(painted(CELSIUS, BORDER, -1.1), nodata=-1.1),
    "no-data 0": lambda: tiff(painted(KELVIN, CORNER, 0), nodata=0),
    "no-data 65535": lambda: tiff(painted(KELVIN, CORNER, 65535), nodata=65535),
    "undeclared no-data in a PNG": lambda: encode(painted(KELVIN, BORDER, 0), "PNG"),
    "the least float": lambda: tiff(painted(CELSIUS, BORDER, np.finfo(np.float32).min)),
    "fire of 150 degrees": lambda: tiff(painted(CELSIUS, SPOT, 150)),
    "fire of 400 degrees": lambda: tiff(painted(CELSIUS, SPOT, 400)),
    "fire with a glow": lambda: tiff(CELSIUS + 580 * np.exp(-(ROWS**2 + COLUMNS**2) / 200)),
    "telemetry": lambda: tiff(painted(KELVIN, np.s_[:2], np.arange(640) * 7919 % 65536)),
    "cold sky": lambda: tiff(painted(CELSIUS, np.s_[:40], -40)),
    "alpha": lambda: tiff(np.dstack([painted(CELSIUS, BORDER, 9), painted(NOISE * 0 + 255, BORDER, 0)]), **ALPHA),
    "LZW with a predictor, in tiles": lambda: tiff(CELSIUS, compression="lzw", predictor=True, tile=(256, 256)),
    "signed": lambda: tiff((CELSIUS * 100 - 4000).astype(np.int16)),
    "white is zero": lambda: tiff(~KELVIN, photometric="miniswhite"),
}


def distance(a, b):
    assert a.shape == b.shape
    return np.abs(a.astype(int) - b).mean()


@pytest.fixture(scope="module")
def detector():
    with Detector("fa-n-thermal") as detector:
        yield detector


@pytest.mark.parametrize("case", THERMAL)
def test_the_scene_looks_as_it_does_in_a_plain_frame(case):
    scene = np.s_[125:, 70:]
    assert distance(read_image(THERMAL[case]())[scene], as_pixels(CELSIUS)[scene]) < 3


@pytest.mark.slow
@pytest.mark.parametrize("case", ["float, declared no-data", "no-data 0", "no-data 65535", "fire of 400 degrees"])
def test_eight_walkers_are_found(detector, case):
    assert len(detector(THERMAL[case]())) == len(detector(CELSIUS)) == 8


@pytest.mark.slow
@pytest.mark.parametrize(("noise", "relief", "fire"), [(0, 0, 5), (0.1, 0, 5), (0.05, 0.02, 5), (0.1, 0, 600)])
def test_a_lone_person_on_cold_ground_is_found(detector, noise, relief, fire):
    person = with_walkers(Image.new("L", (640, 512)), 1) / 10
    celsius = 5 + person + noise * NOISE + relief * np.asarray(GROUND)
    assert any(x1 < 90 < x2 and y1 < 140 < y2 for x1, y1, x2, y2 in detector(painted(celsius, SPOT, fire)).boxes)


def test_a_person_on_a_warm_shore_beside_an_even_sea_is_not_clipped_away():
    shore = np.s_[100:180]
    pixels = as_pixels(painted(2 + NOISE / 20, shore, CELSIUS[shore]))
    assert pixels[138, 90, 0] > pixels[138, 110, 0] + 60


def test_an_image_with_no_data_is_an_error():
    with pytest.raises(ImageError, match="no data"):
        read_image(tiff(np.zeros((9, 9), np.uint16), nodata=0))


@pytest.mark.parametrize(
    ("samples", "options"),
    [
        (np.moveaxis(COLOURS, 2, 0), {"photometric": "rgb", "planarconfig": "separate"}),
        (np.moveaxis(RGB, 2, 0), {"photometric": "minisblack", "planarconfig": "separate"}),
        (COLOURS, {"photometric": "minisblack", "planarconfig": "contig"}),
        (np.dstack([COLOURS, COLOURS[..., :2]]), {"photometric": "minisblack", "planarconfig": "contig"}),
        (COLOURS / 65535, {"photometric": "rgb"}),
        (RGB, {"photometric": "rgb", "compression": "jpeg"}),
    ],
)
def test_colour_in_any_layout(samples, options):
    assert distance(read_image(tiff(samples, **options)), RGB) < (2 if "compression" in options else 0.01)


@pytest.mark.parametrize("mode", ["P", "1", "CMYK"])
def test_other_colour_models_come_out_upright(mode):
    image = Image.fromarray(RGB[:100, :150]).convert(mode)
    data = encode(image, "TIFF", tiffinfo={274: 6})
    assert distance(read_image(data), np.rot90(np.asarray(image.convert("RGB")), -1)) == 0


@pytest.mark.parametrize(
    "pages",
    [
        [(RGB[::2, ::2], {"subfiletype": 1}), RGB],
        [RGB[::4, ::4], RGB],
        [RGB, (RGB[::2, ::2], {"subfiletype": 1})],
        [(RGB[::2, ::2], {"subfiletype": 1, "subifds": 1}), RGB],
    ],
)
def test_a_thumbnail_is_never_the_picture(pages):
    assert distance(read_image(tiff(*pages)), RGB) == 0


@pytest.mark.parametrize("kind", ["TIFF", "PNG", "WEBP"])
def test_several_pictures_are_no_one_image_but_are_read_as_frames(kind, tmp_path):
    first, *others = (Image.new("RGB", (40, 30), (level, 0, 0)) for level in (0, 100, 200))
    (tmp_path / "file").write_bytes(encode(first, kind, save_all=True, append_images=others, lossless=True))
    with pytest.raises(SeveralPicturesError, match="3 "):
        read_image(tmp_path / "file")
    assert [frame.pixels[0, 0, 0] for frame in read_frames(tmp_path / "file")] == [0, 100, 200]


def test_a_run_of_jpegs_is_no_one_image_but_a_still_with_a_preview_is():
    frame = encode(RGB)
    with pytest.raises(SeveralPicturesError):
        read_header(frame * 30)
    assert read_header(frame + encode(RGB[::2, ::2]) + bytes(2**20)).size == (640, 512)


def test_a_tiff_that_is_cut_off_after_its_first_page_is_an_error():
    data = tiff(RGB, RGB)
    with pytest.raises(ImageError, match="cut off"):
        read_image(data[: len(tiff(RGB))])


def test_too_many_bands_are_refused_from_the_header():
    with pytest.raises(LimitError, match="200 bands"):
        read_header(tiff(np.zeros((4, 4, 200), np.uint16), photometric="minisblack", planarconfig="contig"))
