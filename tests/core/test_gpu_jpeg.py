"""The logic around nvImageCodec, with a stand-in that decodes on the host. test_gpu.py runs the real one."""

import sys
from types import SimpleNamespace

import numpy as np
import pytest
import simplejpeg

from support.scenes import encode
from support.simulator import launch_on_stream, view
from uavdet.errors import ImageError
from uavdet.media.images import read_header
from uavdet.pipeline.cuda.jpeg import open_decoder
from uavdet.pipeline.interface import Encoded
from uavdet_engines import cuda
from uavdet_engines.errors import UnavailableError

NOISE = np.random.default_rng(0).integers(0, 256, (240, 320, 3), np.uint8)


def lenient(data, kinds):
    """Paints what is lost grey, and says nothing."""
    return simplejpeg.decode_jpeg(data, strict=False)


@pytest.fixture
def open_with(simulated_gpu, monkeypatch):
    buffers = []

    def open_with(read=lenient, reused=None):
        def make_decoder(device, *, backends, **_):
            def decode(data, *, image, params, cuda_stream):
                if reused is not None:
                    reused.append(image)
                pixels = read(data, backends)
                if pixels is None:
                    return None
                buffers.append(cuda.allocate(pixels.nbytes))
                target = view(buffers[-1].address, pixels.shape, np.uint8)
                launch_on_stream(cuda_stream, lambda: np.copyto(target, pixels))
                interface = {"data": (buffers[-1].address, False)}
                return SimpleNamespace(shape=pixels.shape, __cuda_array_interface__=interface)

            return SimpleNamespace(decode=decode)

        kinds = SimpleNamespace(HW_GPU_ONLY="hardware", HYBRID_CPU_GPU="hybrid")
        library = SimpleNamespace(DecodeParams=dict, Backend=str, BackendKind=kinds, Decoder=make_decoder)
        monkeypatch.setitem(sys.modules, "nvidia", SimpleNamespace(nvimgcodec=library))
        return open_decoder(simulated_gpu)

    yield open_with
    buffers.clear()


def encoded(data):
    return Encoded(data, read_header(data))


def wrong_when_large(data, kinds):
    pixels = lenient(data, kinds)
    return 255 - pixels if pixels.size > 3_000_000 else pixels


def leaves_old_pixels(data, kinds):
    pixels = lenient(data, kinds)
    if (pixels[-1] == 128).all():
        pixels[-1, -320:] = NOISE[0]
    return pixels


@pytest.mark.parametrize(
    ("read", "cause"),
    [(lambda *_: None, "needs nvJPEG"), (wrong_when_large, "1920x1080 wrongly")],
)
def test_a_faulty_decoder_counts_as_missing(open_with, read, cause):
    with pytest.raises(UnavailableError, match=cause):
        open_with(read)


def test_a_faulty_hardware_decoder_is_left_out(open_with):
    decoder = open_with(lambda data, kinds: (wrong_when_large if "hardware" in kinds else lenient)(data, kinds))
    assert decoder.decode(encoded(encode(NOISE)))


@pytest.mark.parametrize("options", [{}, {"restart_marker_rows": 1}, {"progressive": True}], ids=str)
def test_lost_data_is_an_error_though_the_decoder_is_silent(open_with, options):
    decoder, data = open_with(leaves_old_pixels), encode(NOISE, **options)
    assert decoder.decode(encoded(data))
    half = len(data) // 2
    for rest in (data[-2:], data[half + 1400 :]):
        with pytest.raises(ImageError, match="cut off or damaged"):
            decoder.decode(encoded(data[:half] + rest))


def test_other_formats_are_left_to_the_cpu(open_with):
    decoder = open_with()
    assert decoder.decode(encoded(encode(NOISE, "PNG"))) is None
    assert decoder.decode(encoded(encode(NOISE, keep_rgb=True))) is None


def test_memory_is_reused_only_once_its_picture_is_dropped(open_with):
    reused = []
    decoder, image = open_with(reused=reused), encoded(encode(NOISE))
    held = [decoder.decode(image) for _ in range(4)]
    assert reused[-1] is None
    memory = held.pop().memory
    decoder.decode(image)
    assert reused[-1] is memory
