"""Writes a model in the forms that Ultralytics loads. Runs in the peers' environment.

usage: peer_models.py MODEL PREFIX CALIBRATION_FOLDER [WIDTHxHEIGHT ...]

A uavdet network is exported as Ultralytics' exporter would do it: BatchNorm folded, fixed shapes, int8 by NNCF.
"""

import shutil
import sys
from pathlib import Path
from typing import Any

import cv2
import torch
import yaml
from torch import Tensor, nn
from torch.nn.utils import fuse_conv_bn_eval

from uavdet.artifacts.catalog import locate
from uavdet.models import DetectionNetwork, checkpoint
from uavdet.models.layers import Conv


class PeerModule(nn.Module):
    """RGB from 0 to 1 in; N x (4 + classes) x A out, with boxes as centre and size."""

    def __init__(self, network: DetectionNetwork, classes: tuple[str, ...]) -> None:
        super().__init__()
        for unit in [module for module in network.modules() if isinstance(module, Conv)]:
            unit.conv, unit.norm = fuse_conv_bn_eval(unit.conv, unit.norm), nn.Identity()
        self.network, self.names, self.task = network, dict(enumerate(classes)), "detect"
        self.stride, self.yaml = torch.tensor([network.size_multiple]), {"channels": 3}

    def forward(self, x: Tensor, **_: object) -> Tensor:
        rows, logits = self.network(x)
        boxes = self.network.decode(rows, x.shape[2], x.shape[3])
        low, high = boxes[..., :2], boxes[..., 2:]
        return torch.cat([(low + high) / 2, high - low, logits.float().sigmoid()], -1).transpose(1, 2)


def _export_ours(model: str, prefix: str, canvases: list[tuple[int, int]]) -> None:
    import onnx  # not above: the peer imports this module to load its .pt file, and its start is timed

    network, manifest = checkpoint.load(locate(model).checkpoint)
    module = PeerModule(network, manifest.classes).eval()
    long_side = max(manifest.framing().place(manifest.framing().limit).canvas)
    torch.save({"model": module, "train_args": {"task": "detect", "imgsz": long_side}}, f"{prefix}.pt")
    for width, height in canvases:
        file = f"{prefix}-{width}x{height}.onnx"
        metadata = {"stride": network.size_multiple, "task": "detect", "batch": 1, "imgsz": [height, width]}
        metadata["names"] = module.names
        example = (torch.rand(1, 3, height, width),)
        torch.onnx.export(module, example, file, input_names=["images"], opset_version=18, dynamo=False)
        graph = onnx.load(file)
        onnx.helper.set_model_props(graph, {key: str(value) for key, value in metadata.items()})
        onnx.save(graph, file)


def _export_theirs(model: str, prefix: str, canvases: list[tuple[int, int]]) -> None:
    """PREFIX.onnx, of any shape, is for uavdet."""
    from ultralytics import YOLO

    shutil.copy(model, f"{prefix}.pt")
    for width, height in canvases:
        exported = YOLO(f"{prefix}.pt").export(format="onnx", imgsz=(height, width), simplify=False)
        shutil.move(exported, f"{prefix}-{width}x{height}.onnx")
    YOLO(f"{prefix}.pt").export(format="onnx", dynamic=True, simplify=False)


def _tensor(photo: Path, width: int, height: int) -> Tensor:
    pixels = cv2.resize(cv2.imread(str(photo), cv2.IMREAD_COLOR_RGB), (width, height))
    return torch.from_numpy(pixels).permute(2, 0, 1)[None] / 255


def _write_openvino(stem: str, examples: list[Tensor]) -> None:
    import nncf
    import onnx
    import openvino

    entries = onnx.load(f"{stem}.onnx").metadata_props
    metadata = {entry.key: entry.value for entry in entries}
    model = openvino.Core().read_model(f"{stem}.onnx")
    scope = nncf.IgnoredScope(names=_box_decoding(model))
    data = nncf.Dataset([example.numpy() for example in examples])
    int8 = nncf.quantize(model, data, preset=nncf.QuantizationPreset.MIXED, ignored_scope=scope)
    for form, folder in ((model, Path(f"{stem}_openvino_model")), (int8, Path(f"{stem}_int8_openvino_model"))):
        openvino.save_model(form, folder / "model.xml", compress_to_fp16=False)
        (folder / "metadata.yaml").write_text(yaml.safe_dump(metadata))


def _box_decoding(model: Any) -> list[str]:
    """The operations that no convolution follows. Rounding boxes and scores together would ruin both."""
    early: set[str] = set()
    for operation in reversed(model.get_ordered_ops()):
        if operation.get_type_name() == "Convolution" or operation.get_friendly_name() in early:
            early |= {operation.get_friendly_name()}
            early |= {source.get_node().get_friendly_name() for source in operation.input_values()}
    late = [operation for operation in model.get_ordered_ops() if operation.get_friendly_name() not in early]
    return [operation.get_friendly_name() for operation in late if operation.get_type_name() != "Constant"]


def export(model: str, prefix: str, calibration: str, *shapes: str) -> None:
    canvases = [(int(width), int(height)) for width, height in (shape.split("x") for shape in shapes)]
    photos = sorted(Path(calibration).iterdir())
    if model.endswith(".pt"):
        _export_theirs(model, prefix, canvases)
    else:
        _export_ours(model, prefix, canvases)
    for width, height in canvases:
        _write_openvino(f"{prefix}-{width}x{height}", [_tensor(photo, width, height) for photo in photos])


if __name__ == "__main__":
    from benchmarks.compare import peer_models  # so that the pickle names this module, and not __main__

    peer_models.export(*sys.argv[1:])
