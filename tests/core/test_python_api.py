"""The calls of docs/python.md, as a new user makes them."""

import io
import json
import sys

import numpy as np
import pytest
from PIL import Image

from support.scenes import PatchNetwork, detector_on, encode, scene
from uavdet import Detections, Detector, Options, UavdetError
from uavdet.artifacts.catalog import WEIGHTS
from uavdet.errors import ImageError, OptionError
from uavdet.frames import FrameStep
from uavdet.geometry import Framing
from uavdet.media.writers import video_writer
from uavdet.pipeline.cpu import CpuPipeline
from uavdet_engines import cuda
from uavdet_engines.errors import UnavailableError

BOXES = [(16, 16, 112, 80), (320, 160, 368, 208), (592, 320, 624, 352)]
FRAME = scene(640, 360, BOXES)
LABELS = ["red", "green", "blue"]


def numbered(number):
    return scene(640, 64, [(64 * number, 16, 64 * number + 32, 48)])


def number_of(found):
    return round(found.boxes[0, 0] / 64)


@pytest.mark.parametrize("kind", ["array", "bytearray", "pil", "file"])
def test_a_stream_is_not_misled_by_a_reused_buffer(patches, tmp_path, kind):
    array, data, picture, path = numbered(0), bytearray(), Image.fromarray(numbered(0)), tmp_path / "frame.bmp"

    def camera():
        for number in range(8):
            array[:] = numbered(number)
            data[:] = encode(array, "BMP")
            picture.paste(Image.fromarray(array))
            path.write_bytes(data)
            yield {"array": array, "bytearray": data, "pil": picture, "file": path}[kind]

    assert list(map(number_of, patches.stream(camera()))) == list(range(8))


@pytest.mark.parametrize("mode", ["CMYK", "P", "RGBA", "YCbCr", "HSV"])
def test_a_pil_image_is_read_in_its_own_mode(patches, mode):
    picture = Image.fromarray(FRAME)
    found = patches(picture.quantize() if mode == "P" else picture.convert(mode))
    assert (found.labels, found.boxes.tolist()) == (LABELS, list(map(list, BOXES)))


@pytest.mark.parametrize("kind", ["JPEG", "PNG", "TIFF"])
def test_a_pil_image_is_turned_upright_like_its_file(patches, kind):
    exif = Image.Exif()
    exif[0x0112] = 6
    with Image.open(io.BytesIO(encode(np.rot90(FRAME), kind, exif=exif))) as picture:
        assert np.allclose(patches(picture).boxes, BOXES, atol=2)


def test_a_cut_off_pil_image_is_an_image_error(patches):
    with pytest.raises(ImageError, match="truncated"):
        patches(Image.open(io.BytesIO(encode(FRAME)[:2000])))


def test_bgr_applies_to_arrays_only(patches):
    images = [FRAME[..., ::-1], encode(FRAME, "PNG"), Image.fromarray(FRAME)]
    results = [patches(image, bgr=True) for image in images] + list(patches.stream(iter(images), bgr=True))
    assert [found.labels for found in results] == [LABELS] * 6


def test_an_open_file_is_an_image(patches):
    assert patches(io.BytesIO(encode(FRAME, "PNG"))).labels == LABELS


def test_a_stream_takes_one_image_or_a_stack(patches, tmp_path):
    path = tmp_path / "a.png"
    path.write_bytes(encode(FRAME, "PNG"))
    for image in (str(path), path, path.read_bytes(), FRAME, Image.fromarray(FRAME)):
        assert [found.labels for found in patches.stream(image)] == [LABELS]
    assert list(map(number_of, patches.stream(np.stack([numbered(3), numbered(1)])))) == [3, 1]


@pytest.mark.parametrize(
    ("image", "advice"), [(["a.jpg"], "stream"), ([FRAME] * 2, "stream"), (None, "NoneType"), ("a.MP4", "video")]
)
def test_a_call_says_what_it_takes(patches, image, advice):
    with pytest.raises(ImageError, match=advice):
        patches(image)


def test_numpy_numbers_are_numbers(patches):
    assert Framing.of(np.int64(128), 32) == Framing.of(128, 32)
    assert Framing.of(np.array([128, 64]), 32) == Framing.of((128, 64), 32)
    with pytest.raises(OptionError, match="whole number"):
        Framing.of(128.5, 32)
    keywords = {"conf": np.float32(0.5), "tile": np.int64(640), "max_detections": np.int32(1)}
    assert patches(FRAME, classes=np.array([1, 2]), **keywords).labels == ["green"]


def test_a_missing_backend_is_a_uavdet_error(monkeypatch):
    def describe():
        raise UnavailableError(cuda.INSTALL)

    monkeypatch.setattr(cuda, "describe", describe)
    with pytest.raises(UavdetError, match="pip install"):
        Detector(backend="tensorrt")


def test_a_checkpoint_without_torch_is_a_uavdet_error(monkeypatch):
    monkeypatch.setitem(sys.modules, "uavdet.models", None)
    with pytest.raises(UavdetError, match="pip install"):
        Detector(WEIGHTS / "fa-n.safetensors")


def test_class_names_match_in_any_case(patches):
    assert patches(FRAME, classes=["RED", " Blue"]).labels == ["red", "blue"]


def test_keywords_override_options_and_are_checked_at_once(patches):
    [found] = patches.stream([FRAME], Options(classes="green,blue", max_detections=1), max_detections=5)
    assert found.labels == ["green", "blue"]
    with pytest.raises(OptionError, match="unknown option 'confidence'"):
        patches.stream([FRAME], confidence=0.5)
    with pytest.raises(OptionError, match="no class 'pink'"):
        patches.video("clip.mp4", classes="pink")


def test_the_default_threshold_is_the_models_own(monkeypatch):
    detector = detector_on(CpuPipeline(PatchNetwork()), monkeypatch, conf=0.9497)
    assert detector(FRAME).labels == detector(FRAME, conf=None).labels == ["red", "green"]
    assert detector(FRAME, conf=0).labels == LABELS
    assert detector.resolve(Options()).conf == 0.9497


def test_results_can_be_indexed(patches):
    found = patches(FRAME)
    assert found[found.class_ids > 0].labels == found[1:].labels == found[[1, 2]].labels == ["green", "blue"]
    assert (found[-1].boxes.tolist(), found[np.int64(0)].width) == ([list(BOXES[2])], 640)
    assert len(found[[]]) == len(found[found.scores > 1]) == 0
    assert [one.labels for one in found] == [[label] for label in LABELS]
    with pytest.raises(IndexError):
        found[3]


@pytest.mark.parametrize("rows", [slice(None), slice(2, 3), slice(0)])
def test_a_result_survives_json(patches, rows):
    found = FrameStep(Options(conf=0.25)).finish(patches(FRAME), FRAME, 7, 0.25, damaged=True)[rows]
    result = json.loads(json.dumps(found.to_dict()))
    again = Detections.from_dict(result)
    assert again.to_dict() == result
    assert (again.labels, again.frame, again.time_s, again.damaged) == (LABELS[rows], 7, 0.25, True)


def test_a_video_gives_each_frame_with_its_objects(patches, tmp_path):
    with video_writer(tmp_path / "clip.mp4", 10) as writer:
        for number in range(5):
            writer.write(numbered(number), number / 10)
    for number, (frame, found) in zip(range(5), patches.video(tmp_path / "clip.mp4"), strict=True):
        assert frame.index == found.frame == number_of(found) == number_of(patches(frame.pixels)) == number
        assert found.time_s == pytest.approx(number / 10)
    with pytest.raises(UavdetError, match=r"missing\.mp4"):
        next(patches.video(tmp_path / "missing.mp4"))
