"""How many objects survive in deep thermal frames, beside a fire, a no-data border or a telemetry row.

python -m benchmarks.thermal FOLDER [--frames N]    # FOLDER holds 8-bit thermal JPEGs, such as HIT-UAV's test split
"""

import io
from argparse import ArgumentParser
from collections import Counter
from pathlib import Path

import numpy as np
import tifffile

from uavdet import Detector
from uavdet.geometry import iou
from uavdet.media.images import read_image


def tiff(samples, nodata=None):
    data = io.BytesIO()
    tifffile.imwrite(data, samples, extratags=[] if nodata is None else [(42113, "s", 0, str(nodata))])
    return data.getvalue()


def variants(grey, random):
    """Each deep form of a frame, whose 256 levels stand for 5 to 37 degrees."""
    celsius = (5 + (grey + random.uniform(-0.5, 0.5, grey.shape)) / 8).astype(np.float32)

    def counts(degrees):
        return ((degrees + 273.15) * 25).astype(np.uint16)

    y, x = np.indices(grey.shape)
    spot = np.where((abs(x - 30) < 3) & (abs(y - 30) < 3), 600, celsius)
    glow = celsius + 580 * np.exp(-((x - 30) ** 2 + (y - 30) ** 2) / 128, dtype=np.float32)
    border = counts(celsius)
    border[:8], border[-8:], border[:, :8], border[:, -8:] = 0, 0, 0, 0
    telemetry = counts(celsius)
    telemetry[-2:] = random.integers(0, 2**16, telemetry[-2:].shape)
    everything = np.where(border == 0, 0, counts(glow))
    everything[-2:] = telemetry[-2:]
    return {
        "float, plain": tiff(celsius),
        "float, 5 x 5 fire": tiff(spot),
        "16-bit, fire with a glow": tiff(counts(glow)),
        "float, declared no-data": tiff(np.where(border == 0, -10000, celsius), -10000),
        "16-bit, undeclared no-data": tiff(border),
        "16-bit, telemetry rows": tiff(telemetry),
        "16-bit, all three": tiff(everything),
    }


def uncovered(boxes, height, width):
    """The boxes that neither the border nor the fire paints over."""
    inside = (boxes[:, :2] >= 8).all(1) & (boxes[:, 2:] <= (width - 8, height - 8)).all(1)
    return boxes[inside & (boxes[:, :2] > 55).any(1)]


def main():
    parser = ArgumentParser(description=__doc__)
    parser.add_argument("folder", type=Path)
    parser.add_argument("--frames", type=int, default=100)
    args = parser.parse_args()
    random = np.random.default_rng(0)
    paths = random.permutation(sorted(args.folder.glob("*.jpg")))[: args.frames]
    detector = Detector("fa-n-thermal")
    kept, new, total = Counter(), Counter(), 0
    for path in paths:
        pixels = read_image(path)
        plain = detector(pixels).boxes
        expected = uncovered(plain, *pixels.shape[:2])
        total += len(expected)
        for name, data in variants(pixels[..., 0], random).items():
            boxes = detector(data).boxes
            new[name] += int((iou(boxes, plain).max(1, initial=0) < 0.5).sum())
            kept[name] += int((iou(expected, boxes).max(1, initial=0) >= 0.5).sum())
    print(f"{total} objects in {len(paths)} 8-bit frames")
    for name, count in kept.items():
        print(f"{name:28} keeps {count / total:.1%}, and has {new[name]} new boxes")


if __name__ == "__main__":
    main()
