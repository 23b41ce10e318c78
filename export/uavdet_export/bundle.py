"""For maintainers: turn a checkpoint into a bundled model's three files.

python -m uavdet_export.bundle CHECKPOINT NAME CALIBRATION_FOLDER
"""

import argparse
from pathlib import Path

import onnx

from uavdet.artifacts.catalog import WEIGHTS
from uavdet.artifacts.manifest import Manifest
from uavdet.artifacts.stamps import stamped
from uavdet.backends.tensorrt.build import sizes_for
from uavdet.files import write_atomically
from uavdet.models import checkpoint
from uavdet.models.deploy.onnx_graph import to_onnx
from uavdet.quantization.accuracy import Calibration
from uavdet.quantization.quantize import calibrate
from uavdet_engines.graph_edits import FP32_PREFIX, store_weights_in_half
from uavdet_engines.int8_plan import Int8Plan


def bundle(source: Path, name: str, calibration: Path, out: Path) -> None:
    """Write NAME.safetensors, NAME.onnx and NAME.int8.json. The graph comes from the weights as they are stored."""
    images = Calibration.read(calibration, None)
    network, manifest = checkpoint.load(source)
    checkpoint.save(out / f"{name}.safetensors", network, manifest.model_copy(update={"name": name}), half=True)
    network, manifest = checkpoint.load(out / f"{name}.safetensors")
    canvases = images.canvases(manifest.framing())
    write_graph(*calibrate(to_onnx(network, manifest), canvases), manifest, out)


def write_graph(graph: bytes, plan: Int8Plan, manifest: Manifest, out: Path) -> None:
    graph, plan = _with_short_names(graph, plan)
    sizes = sizes_for(manifest.framing())
    write_atomically(out / f"{manifest.name}.onnx", stamped(store_weights_in_half(graph), sizes))
    write_atomically(out / f"{manifest.name}.int8.json", plan.to_json())


def _with_short_names(graph: bytes, plan: Int8Plan) -> tuple[bytes, Int8Plan]:
    """Tracing names nodes and tensors after their modules, which takes up to half a megabyte."""
    model = onnx.load_from_string(graph)
    outputs = {output.name for output in model.graph.output}
    inner = [name for node in model.graph.node for name in node.output if name not in outputs]
    short = {name: f"t{index}" for index, name in enumerate(inner)}
    for index, node in enumerate(model.graph.node):
        node.name = f"{FP32_PREFIX if node.name.startswith(FP32_PREFIX) else 'n'}{index}"
        node.input[:] = [short.get(name, name) for name in node.input]
        node.output[:] = [short.get(name, name) for name in node.output]
    levels = {short[name]: levels for name, levels in plan.levels.items()}
    rounded = [short[name] for name in plan.rounded]
    return bytes(model.SerializeToString()), plan._replace(levels=levels, rounded=rounded)


if __name__ == "__main__":
    parser = argparse.ArgumentParser(description="Turn a checkpoint into a bundled model's three files.")
    parser.add_argument("source", type=Path, help="a .safetensors checkpoint")
    parser.add_argument("name", help="the bundled model's name")
    parser.add_argument("calibration", type=Path, help="a folder of training images")
    parser.add_argument("--out", type=Path, default=WEIGHTS)
    bundle(**vars(parser.parse_args()))
