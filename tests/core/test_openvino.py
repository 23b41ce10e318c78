import threading
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest
from onnx import TensorProto, helper

from support.damage import erased_pages
from support.tiny_graph import tiny_graph
from uavdet import Detector, Options
from uavdet.artifacts.cache import CacheFile

openvino_cpu = pytest.importorskip("uavdet_engines.openvino_cpu")


def graph(operator):
    x, y = (helper.make_tensor_value_info(name, TensorProto.FLOAT, ["n"]) for name in "xy")
    body = helper.make_graph([helper.make_node(operator, ["x"], ["y"])], operator, [x], [y])
    return helper.make_model(body, opset_imports=[helper.make_opsetid("", 18)]).SerializeToString()


def test_many_shapes_do_not_keep_it_compiling_and_a_frequent_one_gets_its_own_form():
    compiled = []
    network = openvino_cpu.OpenVinoNetwork(graph("Neg"), cache=compiled.append)
    for length in [*range(1, 20)] * 3:
        assert network.run(np.ones(length, np.float32))[0].tolist() == [-1] * length
    assert len(compiled) == openvino_cpu.FIXED_SHAPES + 1
    for _ in range(2 * openvino_cpu.RUNS_BEFORE_COMPILING):
        network.prepare((50,), 1)
        network.run(np.ones(50, np.float32))
    assert len(compiled) == openvino_cpu.FIXED_SHAPES + 2


def test_the_cache_tells_graphs_apart_and_no_erased_page_changes_a_result(tmp_path, monkeypatch):
    monkeypatch.setenv("UAVDET_CACHE_DIR", str(tmp_path))
    images = np.random.default_rng(0).integers(0, 256, (1, 32, 32, 3), np.uint8)

    def run(seed):
        network = openvino_cpu.OpenVinoNetwork(tiny_graph(seed), cache=lambda key: CacheFile("cpu", key))
        return network.run(images)[1]

    expected = run(0)
    [path] = tmp_path.glob("cpu/*")
    assert not np.allclose(run(1), expected)
    for _ in erased_pages(path):
        np.testing.assert_array_equal(run(0), expected)


@pytest.fixture
def tiny(tmp_path, monkeypatch):
    monkeypatch.setattr(openvino_cpu, "usable_cores", lambda: 2)
    (tmp_path / "tiny.onnx").write_bytes(tiny_graph())
    return Detector(tmp_path / "tiny.onnx", backend="openvino")


def noise(seed, height=96):
    return np.random.default_rng(seed).integers(0, 256, (height, 128, 3), np.uint8)


@pytest.mark.parametrize("largest", [0, 10**6])
def test_passes_side_by_side_keep_their_own_results(tiny, monkeypatch, largest):
    monkeypatch.setattr(openvino_cpu, "LARGEST_SIDE_BY_SIDE", largest)
    tiny._pipeline._openvino.prepare((1, 96, 128, 3), 2)
    jobs = [tiny.prepare(noise(seed), Options()) for seed in range(2)]
    tiny.advance(jobs)
    together = [job.result().scores.tolist() for job in jobs]
    assert together == [tiny(noise(seed)).scores.tolist() for seed in range(2)]
    assert together[0] != together[1]


def test_compiling_a_new_shape_holds_up_no_other_image(tiny, monkeypatch):
    expected = len(tiny(noise(0)))
    compiling, release = threading.Event(), threading.Event()
    compile_now = openvino_cpu._Compiler.compile

    def compile_slowly(*arguments):
        compiling.set()
        release.wait(60)
        return compile_now(*arguments)

    monkeypatch.setattr(openvino_cpu._Compiler, "compile", compile_slowly)
    with ThreadPoolExecutor(2) as pool:
        new = pool.submit(tiny, noise(0, 32))
        try:
            assert compiling.wait(20)
            assert len(pool.submit(tiny, noise(0)).result(20)) == expected
        finally:
            release.set()
        assert new.result().height == 32


def test_a_fixed_shape_is_compiled_however_many_came_before():
    compiled = []
    network = openvino_cpu.OpenVinoNetwork(graph("Softmax"), cache=compiled.append)
    for length in range(1, openvino_cpu.FIXED_SHAPES + 1):
        network.run(np.ones(length, np.float32))
    network.prepare((50,), 1, fixed=True)
    network.run(np.ones(50, np.float32))
    assert compiled[-1].endswith("(50,))")


def test_the_default_model_gives_the_same_in_the_flexible_form(monkeypatch):
    pixels = noise(0)
    fixed = Detector(size=320, backend="openvino")(pixels, conf=0)
    monkeypatch.setattr(openvino_cpu, "FIXED_SHAPES", 0)
    assert len(fixed)
    assert Detector(size=320, backend="openvino")(pixels, conf=0).scores.tolist() == fixed.scores.tolist()


def test_an_error_between_two_passes_leaves_none_running(monkeypatch):
    monkeypatch.setattr(openvino_cpu, "usable_cores", lambda: 2)
    network, waited = openvino_cpu.OpenVinoNetwork(graph("Neg")), []
    wait = openvino_cpu.openvino.InferRequest.wait
    monkeypatch.setattr(openvino_cpu.openvino.InferRequest, "wait", lambda request: waited.append(wait(request)))

    def tensors():
        yield np.ones(8, np.float32)
        raise KeyboardInterrupt

    with pytest.raises(KeyboardInterrupt):
        network.run_each((8,), tensors(), 2)
    assert waited
