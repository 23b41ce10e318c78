"""Writes a uavdet checkpoint in the forms that Ultralytics loads. Runs in the peers' environment.

The network is exported as its own exporter would: BatchNorm folded, fixed shapes, floating point.
"""

import sys
from pathlib import Path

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


def export(model: str, prefix: Path, heights: list[int]) -> None:
    network, manifest = checkpoint.load(locate(model).checkpoint)
    module = PeerModule(network, manifest.classes).eval()
    torch.save({"model": module, "train_args": {"task": "detect", "imgsz": 640}}, f"{prefix}.pt")
    for height in heights:
        import onnx  # not above: the peer imports this module to load its .pt file, and its start is timed
        import openvino

        stem = f"{prefix}-{height}"
        metadata = {"stride": network.size_multiple, "task": "detect", "batch": 1, "imgsz": [height, 640]}
        metadata["names"] = module.names
        example = (torch.rand(1, 3, height, 640),)
        torch.onnx.export(module, example, f"{stem}.onnx", input_names=["images"], opset_version=18, dynamo=False)
        graph = onnx.load(f"{stem}.onnx")
        onnx.helper.set_model_props(graph, {key: str(value) for key, value in metadata.items()})
        onnx.save(graph, f"{stem}.onnx")
        ir = Path(f"{stem}_openvino_model")
        openvino.save_model(openvino.Core().read_model(f"{stem}.onnx"), ir / "model.xml", compress_to_fp16=False)
        (ir / "metadata.yaml").write_text(yaml.safe_dump(metadata))


if __name__ == "__main__":
    from benchmarks.compare import peer_models  # so that the pickle names this module, and not __main__

    peer_models.export(sys.argv[1], Path(sys.argv[2]), [int(height) for height in sys.argv[3:]])
