"""The kernels against the CPU's code: on the simulated driver everywhere, and on a GPU where there is one."""

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from support.scenes import random_rows
from uavdet.errors import InferenceError
from uavdet.geometry import Framing, Region, Size, render
from uavdet.media.images import upright
from uavdet.pipeline.cuda.launches import DevicePixels, Kernels, Selector, kernel_source
from uavdet.pipeline.interface import View
from uavdet.pipeline.nms import MAX_CANDIDATES, Selection, select
from uavdet_engines.cuda import compile_cubin


@pytest.fixture(scope="module")
def kernels(any_gpu):
    kernels = Kernels(any_gpu)
    yield kernels
    vars(kernels).clear()  # frees them while the context is open, though pytest still holds the object


def select_on(kernels, images, selections):
    boxes, scores = (np.stack(part) for part in zip(*images, strict=True))
    selector = Selector(kernels, *scores.shape)
    kernels.gpu.upload(boxes, selector.boxes.address)
    kernels.gpu.upload(scores, selector.scores.address)
    selector.configure(selections)
    for _ in range(2):  # a run must leave nothing behind for the next
        selector.enqueue()
    return selector.collect()


@pytest.mark.parametrize("capability", [(8, 6), (8, 7), (9, 0)])
def test_nvrtc_compiles_the_kernels(capability):
    pytest.importorskip("cuda.bindings")
    cubin = compile_cubin(kernel_source(), capability)
    assert cubin.startswith(b"\x7fELF")
    assert b"suppress" in cubin


@given(st.integers(1, 400), st.integers(1, 400), st.integers(1, 8), st.floats(0, 0.9), st.integers(32, 160))
def test_render_matches_the_cpu_for_any_size_turn_and_crop(kernels, width, height, orientation, inset, long_side):
    stored = np.random.default_rng(width).integers(0, 256, (height, width, 3), np.uint8)
    pixels = upright(stored, orientation)
    left, top = int(pixels.shape[1] * inset), int(pixels.shape[0] * inset / 2)
    region = Region(left, top, pixels.shape[1] - left, pixels.shape[0] - top)
    view = View(region, Framing.of(long_side, 32).place(region.size)._replace(bilinear=width % 2 == 0))
    expected = render(pixels[top:, left:], view.placement)
    source, target = kernels.gpu.allocate(stored.nbytes), kernels.gpu.allocate(expected.nbytes)
    kernels.gpu.upload(stored, source.address)
    for picture in (DevicePixels.of(source.address, Size(width, height), orientation), pixels):
        kernels.gpu.upload(255 - expected, target.address)
        kernels.render(picture, view, target.address)
        assert np.abs(kernels.gpu.download(target.address, expected.shape, np.uint8) - expected.astype(int)).max() <= 1


@given(st.integers(0, 999), st.integers(1, 700), st.floats(0, 1), st.sampled_from([0, 0.3, 0.6, 1]))
def test_nms_matches_the_cpu_for_each_image_of_a_batch(kernels, seed, count, conf, iou):
    images = [random_rows(seed, count, extent=30), random_rows(seed + 1, count)]
    selections = [Selection(conf, iou), Selection(0.3, 0.5)]
    for found, rows, selection in zip(select_on(kernels, images, selections), images, selections, strict=True):
        assert all(map(np.array_equal, found, select(*rows, selection)))


def test_the_candidate_cap_keeps_the_best_and_is_reported(kernels):
    rows, selection = random_rows(0, MAX_CANDIDATES + 500), Selection(0, 0.1)
    [found] = select_on(kernels, [rows], [selection])
    assert found.truncated
    assert all(map(np.array_equal, found, select(*rows, selection)))


@pytest.mark.parametrize("output", [0, 1])
def test_broken_output_is_an_error(kernels, output):
    rows = random_rows(0, 10)
    rows[output][3, 1] = np.nan
    with pytest.raises(InferenceError):
        select_on(kernels, [rows], [Selection(1, 0.5)])
