import json
import os
import subprocess
import sys
import threading
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import numpy as np
import pytest
from PIL import Image

from support.scenes import PatchNetwork, detector_on, encode, scene, share_found
from uavdet import Detector
from uavdet.artifacts.catalog import WEIGHTS
from uavdet.artifacts.manifest import Manifest
from uavdet.backends import select as backends
from uavdet.errors import ImageError, ModelError, OptionError
from uavdet.pipeline.cpu import CpuPipeline
from uavdet_engines import cuda
from uavdet_engines.errors import EngineError, UnavailableError

BOXES = [(90, 60, 300, 210), (900, 600, 1050, 690), (1830, 1020, 1920, 1080)]
FRAME = scene(1920, 1080, BOXES)


@pytest.fixture
def no_gpu(monkeypatch):
    def describe():
        raise UnavailableError(cuda.INSTALL)

    monkeypatch.setattr(cuda, "describe", describe)


def test_paths_bytes_and_arrays_give_boxes_in_full_size_pixels(patches, tmp_path):
    path = tmp_path / "frame é.JPG"
    path.write_bytes(encode(FRAME, quality=95))
    for image in (path, str(path), path.read_bytes(), FRAME, Image.fromarray(FRAME)):
        found = patches(image)
        assert np.allclose(found.boxes, BOXES, atol=3)
        assert (found.labels, found.width, found.height) == (["red", "green", "blue"], 1920, 1080)


def test_a_turned_photo_gives_boxes_on_the_upright_one(patches):
    exif = Image.Exif()
    exif[0x0112] = 6
    assert np.allclose(patches(encode(np.rot90(FRAME), exif=exif, quality=95)).boxes, BOXES, atol=3)


def test_the_json_form(patches):
    result = json.loads(json.dumps(patches(FRAME, classes="green").to_dict()))
    assert set(result.pop("timing_ms")) == {"decode", "detect"}
    green = {"box": [900, 600, 1050, 690], "score": 0.9497, "class_id": 1, "label": "green"}
    assert result == {"width": 1920, "height": 1080, "scale": 0.3333, "truncated": False, "detections": [green]}


def test_classes_by_name_or_id(patches):
    assert patches(FRAME, classes=["blue", 0]).labels == patches(FRAME, classes="red, 2").labels == ["red", "blue"]


def test_a_crowd_is_counted_in_full_and_a_cap_is_reported(patches):
    crowd = scene(640, 640, [(x, y, x + 8, y + 8) for x in range(0, 640, 16) for y in range(0, 640, 16)])
    assert (len(patches(crowd)), patches(crowd).truncated) == (1600, False)
    capped = patches(crowd, max_detections=7)
    assert (len(capped), capped.truncated) == (7, True)


@pytest.mark.parametrize(
    "options",
    [
        {"conf": 25},
        {"conf": float("nan")},
        {"iou": -1},
        {"classes": ["pink"]},
        {"classes": []},
        {"tile": 3},
        {"tile": "on"},
    ],
)
def test_senseless_options_are_refused(patches, options):
    with pytest.raises(OptionError):
        patches(FRAME, **options)


def test_a_stream_keeps_its_order_and_goes_on_after_a_bad_image(patches):
    results = list(patches.stream([FRAME, b"junk", "missing.jpg", scene(64, 64, [])]))
    assert [len(results[0]), type(results[1]), type(results[2]), len(results[3])] == [3, ImageError, ImageError, 0]


@pytest.mark.parametrize("error", [ImageError, OSError])
def test_a_source_that_breaks_off_has_its_earlier_frames_answered(patches, error):
    def video():
        yield from [FRAME] * 3
        raise error("cut off")

    results = patches.stream(video())
    assert [len(next(results)) for _ in range(3)] == [3, 3, 3]
    with pytest.raises(error):
        next(results)


def test_a_stream_detects_while_its_source_waits_and_leaves_no_thread(monkeypatch):
    network, ran = PatchNetwork(), threading.Event()
    run = network.run
    monkeypatch.setattr(network, "run", lambda tensor: (ran.set(), run(tensor))[1])

    def camera():
        yield FRAME
        assert ran.wait(20)
        yield from [FRAME] * 9

    results = detector_on(CpuPipeline(network), monkeypatch).stream(camera())
    assert len(next(results)) == 3
    results.close()
    assert not [thread for thread in threading.enumerate() if thread.name.startswith("uavdet-network")]


@pytest.mark.parametrize("size", [(1920, 1080), (3840, 2160), (2565, 1443)])
def test_a_bilinear_model_gets_the_same_boxes_from_arrays_and_files(monkeypatch, size):
    detector = detector_on(CpuPipeline(PatchNetwork()), monkeypatch, min_scale=None)
    detector.framing = replace(detector.framing, bilinear=True)
    picture = scene(*size, BOXES)
    for image in (picture, encode(picture)):
        assert np.abs(np.sort(detector(image).boxes, 0) - BOXES).max() <= 1.5 * size[0] / 640


def test_threads_share_a_detector(frames):
    detector = Detector()
    with ThreadPoolExecutor(4) as pool:
        together = list(pool.map(detector, frames[:8]))
    assert all(np.array_equal(found.boxes, detector(path).boxes) for found, path in zip(together, frames, strict=False))


def test_the_default_backend_agrees_with_the_reference_one(frames):
    fast, reference = Detector(), Detector(backend="onnxruntime", precision="fp32")
    shares = [share_found(reference(path), fast(path), 0.45, 0.6) for path in frames[::20]]
    assert np.mean(shares) > 0.95


@pytest.mark.parametrize("backend", ["tensorrt", "torch-cuda", "onnxruntime-cuda"])
def test_a_missing_backend_is_an_error_with_the_install_line(no_gpu, backend):
    with pytest.raises(UnavailableError, match="pip install"):
        Detector(backend=backend)


def test_auto_does_not_pass_over_a_backend_that_fails(monkeypatch):
    def fail(*_):
        raise EngineError("out of memory")

    monkeypatch.setitem(backends._OPENERS, "tensorrt", fail)
    with pytest.raises(EngineError, match="out of memory"):
        Detector()


def test_a_bad_model_names_the_cause(tmp_path):
    (tmp_path / "cut.onnx").write_bytes((WEIGHTS / "fa-n.onnx").read_bytes()[:5000])
    (tmp_path / "empty.onnx").touch()
    (tmp_path / "best.pt").touch()
    for name, cause in [
        ("cut.onnx", "cut off"),
        ("empty.onnx", "no ONNX file"),
        ("best.pt", "yolo export"),
        ("x", "fa-n"),
    ]:
        with pytest.raises(ModelError, match=cause):
            Detector(tmp_path / name)


def test_manifest_versions():
    stored = '{"format_version": 1, "name": "m", "classes": ["a"], "architecture": {}, "size_multiple": 64}'
    assert Manifest.parse(stored, "m").size_multiple == 64
    with pytest.raises(ModelError, match="newer uavdet"):
        Manifest.parse('{"format_version": 2}', "m")
    with pytest.raises(ModelError, match="damaged manifest: classes"):
        Manifest.parse(stored.replace('"a"', ""), "m")


@pytest.mark.parametrize("backend", ["auto", "onnxruntime"])
def test_detecting_loads_no_torch_and_no_telemetry(backend, tmp_path):
    program = f"""
import sys, numpy, uavdet
uavdet.Detector(backend={backend!r})(numpy.zeros((36, 64, 3), "uint8"))
assert not {{"torch", "openvino_telemetry"}} & set(sys.modules)"""
    environment = {
        "HOME": str(tmp_path),
        "CUDA_VISIBLE_DEVICES": "",
        "UAVDET_CACHE_DIR": os.environ["UAVDET_CACHE_DIR"],
    }
    subprocess.run([sys.executable, "-c", program], env=environment, check=True)
    assert not list(tmp_path.iterdir())  # both runtimes would store an identifier here
