"""The whole CUDA pipeline on a real GPU, against the CPU."""

import subprocess
import sys
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from PIL import Image, ImageOps

from support.scenes import encode, share_found
from uavdet import Detector
from uavdet.artifacts.parity import made_up_frame
from uavdet.errors import ImageError
from uavdet.geometry import Size
from uavdet.media.images import read_image
from uavdet_engines.errors import UnavailableError

pytestmark = [pytest.mark.gpu, pytest.mark.usefixtures("needs_gpu")]
MODEL = "fa-n"  # which takes the made-up frames' blocks for cars


@pytest.fixture(scope="module")
def frames(tmp_path_factory):
    """On each side of one megapixel, where nvJPEG changes its decoder."""
    folder = tmp_path_factory.mktemp("frames")
    for seed in range(12):
        picture = Image.fromarray(made_up_frame(Size(640, 360), seed)).resize((1280, 720) if seed % 2 else (1920, 1080))
        picture.save(folder / f"{seed:02}.jpg", quality=92)
    return sorted(folder.iterdir())


@pytest.fixture(scope="module")
def cpu():
    return Detector(MODEL, backend="onnxruntime", precision="fp32")


@pytest.fixture(scope="module", params=["tensorrt", "torch-cuda", "onnxruntime-cuda"])
def gpu(request):
    try:
        detector = Detector(MODEL, backend=request.param)
    except UnavailableError as error:
        pytest.skip(str(error))
    with detector:
        yield detector


def assert_agree(expected, actual):
    assert (actual.width, actual.height) == (expected.width, expected.height)
    assert min(share_found(expected, actual, min_iou=0.6), share_found(actual, expected, min_iou=0.6)) >= 0.9


def test_frames_match_alone_in_batches_and_from_threads(gpu, cpu, frames):
    paths = frames[:12]
    with ThreadPoolExecutor(6) as pool:
        ways = list(pool.map(gpu, paths)), list(gpu.stream(paths)), [gpu(read_image(path)) for path in paths]
    for expected, *results in zip(map(cpu, paths), *ways, strict=True):
        for result in results:
            assert_agree(expected, result)


@pytest.mark.parametrize("orientation", range(1, 9))
def test_turned_photos(gpu, cpu, frames, orientation):
    image = Image.fromarray(read_image(frames[0]))
    image.getexif()[0x0112] = {6: 8, 8: 6}.get(orientation, orientation)
    exif = Image.Exif()
    exif[0x0112] = orientation
    assert_agree(cpu(frames[0]), gpu(encode(ImageOps.exif_transpose(image), exif=exif, quality=98)))


@pytest.mark.parametrize(
    ("kind", "mode", "options"),
    [
        ("JPEG", "RGB", {"progressive": True}),
        ("JPEG", "RGB", {"subsampling": 0}),
        ("JPEG", "RGB", {"keep_rgb": True}),
        ("JPEG", "RGB", {"restart_marker_rows": 1}),
        ("JPEG", "L", {}),
        ("JPEG", "CMYK", {}),
        ("MPO", "RGB", {"save_all": True, "append_images": [Image.new("RGB", (200, 200))]}),
        ("PNG", "RGBA", {}),
    ],
)
def test_other_encodings(gpu, cpu, frames, kind, mode, options):
    data = encode(Image.fromarray(read_image(frames[0])).convert(mode), kind, quality=95, **options) + b"trailing"
    assert_agree(cpu(data), gpu(data))


def test_tiles(gpu, cpu, frames):
    data = encode(np.tile(read_image(frames[0]), (3, 3, 1)), quality=95)
    assert_agree(cpu(data), gpu(data))


@pytest.mark.parametrize("frame", [0, 1], ids=["1080p", "720p"])
@pytest.mark.parametrize("options", [{}, {"optimize": True}, {"restart_marker_rows": 1}], ids=str)
def test_a_jpeg_that_lost_data_is_an_error_and_the_next_is_right(gpu, cpu, frames, frame, options):
    data = encode(read_image(frames[frame]), quality=92, **options)
    half = len(data) // 2
    for rest in (b"", data[-2:], data[half + 8192 :]):
        assert_agree(cpu(data), gpu(data))
        with pytest.raises(ImageError, match="cut off"):
            gpu(data[:half] + rest)


def test_the_gpu_decodes_jpeg(gpu):
    assert "on the CPU" not in gpu.device


def test_many_shapes_leave_the_pipeline_sound(gpu, cpu, frames):
    for height in range(1, 640, 30):
        assert gpu(encode(np.zeros((height, 640, 3), np.uint8))).height == height
    assert_agree(cpu(frames[0]), gpu(frames[0]))


def test_a_program_that_never_closes_exits_cleanly(gpu, frames):
    detector = f"uavdet.Detector({MODEL!r}, backend={gpu.backend!r})"
    program = f"import uavdet; d = {detector}; print(len(d({str(frames[0])!r})))"
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.returncode == 0
    assert not any(sign in done.stderr for sign in ("PyCUDA", "Traceback", "Warning"))
    assert int(done.stdout) > 0
