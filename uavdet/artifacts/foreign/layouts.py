"""Tells which tensors of a YOLO or RT-DETR graph hold the boxes and scores, and what their numbers mean.

A graph that picks its own best boxes is cut before it does. Those steps cannot be captured on a GPU or checked row by
row, and their thresholds would override the user's.
"""

from dataclasses import dataclass
from itertools import combinations_with_replacement
from typing import Literal

from onnx import GraphProto, NodeProto, helper

from uavdet.artifacts.foreign.cleanup import Producers, producers_of
from uavdet.geometry import Size

STRIDES = (4, 8, 16, 32, 64)
ANCHORS = 3  # for each cell, in YOLOv5 and v7

Dims = tuple[int | None, ...]  # None where the file does not say


@dataclass(frozen=True)
class Layout:
    """yolov8: N x (4 + classes) x rows. yolov5: N x rows x (4 + objectness + classes). Both are in pixels.

    rt-detr: N x rows x 4 boxes, as shares of the input's sides, and N x rows x classes scores.
    """

    name: Literal["yolov8", "yolov5", "rt-detr"]
    tensors: tuple[str, ...]
    corners: bool = False  # or else a box is its centre and size


def ultralytics_layout(graph: GraphProto, dims: Dims, classes: int) -> Layout | None:
    """For a file whose metadata says that it is Ultralytics' detector."""
    producers = producers_of(graph)
    output = graph.output[0].name
    operators = {node.op_type for node in graph.node}
    if "GridSample" in operators:
        return _rt_detr(output, producers)
    if "NonMaxSuppression" in operators or ("TopK" in operators and dims[2] == 6):
        heads = [head for node in graph.node if (head := _yolov8_head(node, producers))]
        return heads[0] if len(heads) == 1 else None
    if dims[1] != 4 + classes:
        return None
    return _yolov8_head(producers[output], producers) or Layout("yolov8", (output,))


def bare_layout(graph: GraphProto, dims: Dims, classes: int, size: Size) -> Layout | None:
    """For a file that does not name its task. Other detectors' outputs look alike, so the rows are counted too."""
    producers = producers_of(graph)
    output = graph.output[0].name
    cells = _cell_counts(size)
    if dims[2] == 5 + classes and dims[1] in {ANCHORS * count for count in cells}:
        return Layout("yolov5", (output,))
    if dims[1] == 4 + classes and dims[2] in cells:
        return _yolov8_head(producers[output], producers)
    return None


def _cell_counts(size: Size) -> set[int]:
    """For each run of neighbouring strides, the cells of all its maps."""
    cells = [-(-size.width // stride) * -(-size.height // stride) for stride in STRIDES]
    return {sum(cells[first : last + 1]) for first, last in combinations_with_replacement(range(len(cells)), 2)}


def _yolov8_head(node: NodeProto, producers: Producers) -> Layout | None:
    """Matches Concat(Concat(a, b) * strides, Sigmoid(logits)), where a and b are corners, or a centre and a size."""
    if node.op_type != "Concat" or _sources(node, producers) != ["Mul", "Sigmoid"]:
        return None
    scaled = producers[node.input[0]]
    if helper.get_node_attr_value(node, "axis") not in (1, -2) or _sources(scaled, producers)[0] != "Concat":
        return None
    halves = _sources(producers[scaled.input[0]], producers)
    if halves not in (["Sub", "Add"], ["Div", "Sub"]):
        return None
    return Layout("yolov8", (node.output[0],), corners=halves == ["Sub", "Add"])


def _rt_detr(output: str, producers: Producers) -> Layout | None:
    """Matches Concat(boxes, scores), or the same with a TopK on the way and the class in a third part."""
    joined = producers[output]
    if joined.op_type != "Concat" or len(joined.input) not in (2, 3):
        return None
    boxes, scores = joined.input[:2]
    if len(joined.input) == 3:
        if _sources(joined, producers)[0] != "GatherElements":
            return None
        boxes = producers[boxes].input[0]
    while scores in producers and producers[scores].op_type in ("Unsqueeze", "TopK", "Flatten", "Reshape"):
        scores = producers[scores].input[0]
    is_score = scores in producers and producers[scores].op_type == "Sigmoid"
    return Layout("rt-detr", (boxes, scores)) if is_score else None


def _sources(node: NodeProto, producers: Producers) -> list[str]:
    return [producers[name].op_type if name in producers else "" for name in node.input]
