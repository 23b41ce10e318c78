"""Seeded networks whose outputs depend on their input, as a trained one's do, and pictures to give them."""

import torch
import torch.nn.functional as F
from torch import nn

from uavdet.artifacts.manifest import Manifest
from uavdet.models import build, preset

CLASSES = ("a", "b", "c")
NARROW = {"widths": (16, 32, 32, 64), "depths": (1, 1, 1, 1)}


def pictures(count, height, width, seed=0):
    """N x H x W x 3 uint8: coloured blobs under noise, so that no two regions tie."""
    generator = torch.Generator().manual_seed(seed)
    blobs = F.interpolate(torch.rand(count, 3, 7, 9, generator=generator), (height, width), mode="bilinear")
    noisy = 0.7 * blobs + 0.3 * torch.rand(blobs.shape, generator=generator)
    return (noisy * 255).byte().permute(0, 2, 3, 1).contiguous()


def seeded(name, **switches):
    """A network and its manifest. A fresh one would not do: its last layers give nearly the same for every input."""
    torch.manual_seed(0)
    architecture = preset(name, **switches)
    network = build(architecture, len(CLASSES))
    for path, module in network.named_modules():
        if isinstance(module, nn.BatchNorm2d):
            module.momentum = 1.0
            nn.init.uniform_(module.weight, 0.3, 0.7)
            nn.init.normal_(module.bias, 0.5, 0.3)
        elif isinstance(module, nn.Conv2d) and module.bias is not None and path.startswith(("head", "neck")):
            nn.init.kaiming_normal_(module.weight, nonlinearity="linear")
            nn.init.normal_(module.bias, std=0.3)
    with torch.no_grad():
        network(pictures(2, 192, 192, seed=1).permute(0, 3, 1, 2) / 255)
    manifest = Manifest(name=name, classes=CLASSES, architecture=architecture, size_multiple=network.size_multiple)
    return network.eval(), manifest


@torch.no_grad()
def eager(network, images):
    """The boxes and scores of the network as it is trained, with no rewrite."""
    rows, logits = network(images.permute(0, 3, 1, 2) / 255)
    return network.decode(rows, *images.shape[1:3]).numpy(), logits.sigmoid().numpy()
