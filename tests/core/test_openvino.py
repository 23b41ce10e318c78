import numpy as np
import pytest
from onnx import TensorProto, helper

from uavdet.artifacts.cache import CacheFile, cache_folder, key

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
    for _ in range(2 * openvino_cpu.RUNS_TO_EARN_A_PLACE):
        network.run(np.ones(50, np.float32))
    assert len(compiled) == openvino_cpu.FIXED_SHAPES + 2


def test_the_cache_tells_graphs_apart_and_survives_damage():
    def run(operator):
        network = openvino_cpu.OpenVinoNetwork(graph(operator), cache=lambda what: CacheFile(f"damaged/{key(what)}"))
        return network.run(np.float32([4]))[0].item()

    assert [run("Neg"), run("Sqrt"), run("Neg")] == [-4, 2, -4]
    saved = list((cache_folder() / "damaged").iterdir())
    assert len(saved) == 2
    for path in saved:
        path.write_bytes(path.read_bytes()[:100])
    assert run("Sqrt") == 2
