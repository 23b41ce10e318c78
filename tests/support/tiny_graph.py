"""A detector of a few nodes that keeps the model contract, for tests of what surrounds a model."""

import numpy as np
import onnx.parser

from uavdet.artifacts.manifest import METADATA_KEY, Manifest

MANIFEST = Manifest(name="tiny", classes=("a", "b"), architecture={}, input_size=128)
TEXT = """
<ir_version: 9, opset_import: ["" : 18]>
tiny (uint8[batch, height, width, 3] images) => (float[batch, rows, 4] boxes, float[batch, rows, 2] scores) {
    pixels = Cast<to = 1>(images)
    planes = Transpose<perm = [0, 3, 1, 2]>(pixels)
    scaled = Div(planes, levels)
    maps = Conv<strides = [8, 8]>(scaled, weight, bias)
    flat = Reshape(maps, layout)
    cells = Transpose<perm = [0, 2, 1]>(flat)
    reach, logits = Split<axis = 2>(cells, widths)
    boxes = Add(reach, corners)
    scores = Sigmoid(logits)
}
"""


def tiny_graph(seed=0, manifest=MANIFEST):
    model = onnx.parser.parse_model(TEXT)
    constants = {
        "levels": np.float32(255),
        "weight": np.random.default_rng(seed).normal(0, 0.3, (6, 3, 8, 8)).astype(np.float32),
        "bias": np.zeros(6, np.float32),
        "layout": np.array([0, 6, -1]),
        "widths": np.array([4, 2]),
        "corners": np.array([10, 10, 40, 40], np.float32),
    }
    model.graph.initializer.extend(onnx.numpy_helper.from_array(np.array(v), k) for k, v in constants.items())
    onnx.helper.set_model_props(model, {METADATA_KEY: manifest.model_dump_json()})
    return model.SerializeToString()
