"""Graphs of a few nodes that end as other tools' exports do, each with a plain decoder of its output."""

import numpy as np
import onnx.parser
from onnx import helper, numpy_helper

WIDTH, HEIGHT, CELLS = 64, 32, 32
NAMES = {0: "car", 1: "person's"}  # so that each layout could be taken for another: 4 + 2 = 6 columns

_YOLOV8_HEAD = """
    stem = Conv(images, stem_weight)
    maps = Conv<strides = [8, 8]>(stem, weight)
    flat = Reshape(maps, layout)
    before = Slice(flat, at0, at2, at1)
    after = Slice(flat, at2, at4, at1)
    logits = Slice(flat, at4, at6, at1)
    low = Sub(before, reach)
    high = Add(after, reach)
    {}
    boxes = Mul(cells, stride)
    scores = Sigmoid(logits)
    {} = Concat<axis = 1>(boxes, scores)
"""
_CORNERS = "cells = Concat<axis = 1>(low, high)"
_CENTRES = (
    "sum = Add(low, high)  centre = Div(sum, two)  sides = Sub(high, low)  cells = Concat<axis = 1>(centre, sides)"
)
_BEST = """
    rows = Transpose<perm = [0, 2, 1]>(dense)
    xyxy = Slice(rows, at0, at4, at2)
    classes = Slice(rows, at4, at6, at2)
    best, label = TopK(classes, at1)
    label_value = Cast<to = 1>(label)
"""
_QUERIES = """
    maps = Conv<strides = [8, 8]>(images, weight)
    sampled = GridSample(maps, points)
    flat = Reshape(sampled, layout)
    rows = Transpose<perm = [0, 2, 1]>(flat)
    offsets = Slice(rows, at0, at4, at2)
    shifted = Sub(offsets, shrink)
    xywh = Sigmoid(shifted)
    logits = Slice(rows, at4, at6, at2)
    classes = Sigmoid(logits)
"""
BODIES = {
    "yolov8": _YOLOV8_HEAD.format(_CENTRES, "output0"),
    "end-to-end": _YOLOV8_HEAD.format(_CORNERS, "dense")
    + _BEST
    + "output0 = Concat<axis = 2>(xyxy, best, label_value)",
    "nms": _YOLOV8_HEAD.format(_CORNERS, "dense")
    + _BEST
    + """
    by_row = Transpose<perm = [0, 2, 1]>(best)
    kept = NonMaxSuppression(xyxy, by_row, at300, one)
    index = Gather<axis = 1>(kept, third)
    all = Concat<axis = 2>(xyxy, best, label_value)
    output0 = Gather<axis = 1>(all, index)
    """,
    "rt-detr": _QUERIES + "output0 = Concat<axis = -1>(xywh, classes)",
    "rt-detr-topk": _QUERIES
    + """
    best, label = TopK(classes, at1)
    label_value = Cast<to = 1>(label)
    ranked, order = TopK<axis = 1>(best, at32)
    spread = Concat<axis = 2>(order, order, order, order)
    picked = GatherElements<axis = 1>(xywh, spread)
    picked_label = GatherElements<axis = 1>(label_value, order)
    output0 = Concat<axis = -1>(picked, ranked, picked_label)
    """,
    "yolov5": """
    maps = Conv<strides = [8, 8]>(images, anchor_weight)
    last = Transpose<perm = [0, 2, 3, 1]>(maps)
    flat = Reshape(last, anchor_layout)
    shares = Sigmoid(flat)
    output0 = Mul(shares, anchor_scales)
    """,
}


def _constants():
    random = np.random.default_rng(0)
    weights = random.normal(0, 0.3, (27, 3, 8, 8)).astype(np.float32)
    weights -= weights.mean((1, 2, 3), keepdims=True)
    floats = {
        "reach": 4,
        "stride": 4,
        "two": 2,
        "one": 1,
        "shrink": [0, 0, 1, 1],
        "anchor_scales": [64, 32, 9, 9, 1, 1, 1],
    }
    floats |= {"weight": weights[:6], "anchor_weight": weights[6:], "points": random.uniform(-1.2, 1.2, (1, 4, 8, 2))}
    floats["stem_weight"] = np.eye(3).reshape(3, 3, 1, 1)
    integers = {f"at{value}": [value] for value in (0, 1, 2, 4, 6, 32, 300)}
    integers |= {"layout": [0, 6, -1], "anchor_layout": [0, -1, 7], "third": 2}
    arrays = {name: np.array(value, np.float32) for name, value in floats.items()}
    return arrays | {name: np.array(value, np.int64) for name, value in integers.items()}


def export(layout, *, batch=1, dynamic=False, half=False, opset=17, **metadata):
    """A model with the metadata that its tool writes. A value of None leaves that key out."""
    sides = "batch, 3, height, width" if dynamic else f"{batch}, 3, {HEIGHT}, {WIDTH}"
    shape = {"yolov8": (6, CELLS), "yolov5": (3 * CELLS, 7)}.get(layout, (CELLS, 6))
    dims = "batch, a, b" if dynamic and layout != "end-to-end" else "{}, {}, {}".format(batch, *shape)
    model = onnx.parser.parse_model(f"""<ir_version: 8, opset_import: ["" : {opset}]>
        main (float[{sides}] images) => (float[{dims}] output0) {{ {BODIES[layout]} }}""")
    used = {name for node in model.graph.node for name in node.input}
    model.graph.initializer.extend(numpy_helper.from_array(v, name) for name, v in _constants().items() if name in used)
    written = {"stride": 32, "names": NAMES}
    if layout != "yolov5":
        written |= {"task": "detect", "imgsz": [HEIGHT, WIDTH], "license": "AGPL-3.0"}
    helper.set_model_props(model, {key: str(value) for key, value in (written | metadata).items() if value is not None})
    if half:
        from onnxruntime.transformers.float16 import convert_float_to_float16

        for index, node in enumerate(model.graph.node):  # older converters name their Casts after the nodes
            node.name = f"node{index}"
        model = convert_float_to_float16(model, keep_io_types=half == "inside")
    return model


def decode(layout, output):
    """Rows of x1, y1, x2, y2, score and class, for one image's output."""
    rows = output.T if layout == "yolov8" else output
    boxes, rest = rows[:, :4], rows[:, 4:]
    if layout.startswith("rt-detr"):
        boxes = boxes * [WIDTH, HEIGHT, WIDTH, HEIGHT]
    if layout not in ("end-to-end", "nms"):
        boxes = np.hstack([boxes[:, :2] - boxes[:, 2:] / 2, boxes[:, :2] + boxes[:, 2:] / 2])
    if layout == "yolov5":
        rest = rest[:, :1] * rest[:, 1:]
    if layout in ("yolov8", "yolov5", "rt-detr"):
        rest = np.column_stack([rest.max(1), rest.argmax(1)])
    return np.hstack([boxes.clip(0, [WIDTH, HEIGHT, WIDTH, HEIGHT]), rest])
