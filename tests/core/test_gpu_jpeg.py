"""The logic around nvImageCodec, with a stand-in that decodes on the host. test_gpu.py runs the real one."""

import sys
from contextlib import nullcontext
from types import SimpleNamespace

import cv2
import numpy as np
import pytest

from support.scenes import encode, scene
from uavdet.media.images import read_header
from uavdet.pipeline.cuda.jpeg import open_decoder
from uavdet.pipeline.interface import Encoded
from uavdet_engines.errors import EngineError


@pytest.fixture
def open_with(host_gpu, monkeypatch):
    def open_with(flags, reused=None):
        def decode(data, *, image, params, cuda_stream):
            if flags is None:
                return None
            if reused is not None:
                reused.append(image)
            pixels = cv2.imdecode(np.frombuffer(data, np.uint8), flags)
            interface = {"data": (pixels.ctypes.data, False)}
            return SimpleNamespace(shape=pixels.shape, pixels=pixels, __cuda_array_interface__=interface)

        library = SimpleNamespace(
            DecodeParams=dict,
            Backend=str,
            BackendKind=SimpleNamespace(HW_GPU_ONLY=1, HYBRID_CPU_GPU=2),
            Decoder=lambda *_, **__: SimpleNamespace(decode=decode),
        )
        monkeypatch.setitem(sys.modules, "nvidia", SimpleNamespace(nvimgcodec=library))
        monkeypatch.setattr(host_gpu, "side_stream", lambda: SimpleNamespace(use=nullcontext), raising=False)
        return open_decoder(host_gpu)

    return open_with


def encoded(kind):
    data = encode(scene(320, 240, []), kind)
    return Encoded(data, read_header(data))


def test_a_decoder_that_cannot_decode_counts_as_missing(open_with):
    assert open_with(None) is None


def test_a_decoder_that_swaps_colours_is_refused(open_with):
    with pytest.raises(EngineError, match="decodes wrongly"):
        open_with(cv2.IMREAD_COLOR_BGR)


def test_other_formats_are_left_to_the_cpu(open_with):
    assert open_with(cv2.IMREAD_COLOR_RGB).decode(encoded("PNG")) is None


def test_memory_is_reused_only_once_its_picture_is_dropped(open_with):
    reused = []
    decoder = open_with(cv2.IMREAD_COLOR_RGB, reused)
    first, second = decoder.decode(encoded("JPEG")), decoder.decode(encoded("JPEG"))
    assert reused[-1] is None
    memory = first.memory
    del first
    decoder.decode(encoded("JPEG"))
    assert reused[-1] is memory is not second.memory
