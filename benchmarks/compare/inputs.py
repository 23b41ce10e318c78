"""The pictures and the clip that every contender is given, made from a data set's frames."""

from dataclasses import dataclass
from fractions import Fraction
from pathlib import Path

import av
import cv2
import numpy as np

from uavdet.commands.doctor_checks import bare_ground
from uavdet.datasets import Dataset, Sample

FRAMES_PER_KIND = 8
CLIP_FRAMES = 150


@dataclass(frozen=True)
class Inputs:
    thermal_size: list[Path]  # 640 x 512
    full_hd: list[Path]
    empty: list[Path]  # 1080p
    crowded: list[Path]  # 1080p
    stills: list[Path]  # 4000 x 3000
    folder: Path  # 1080p
    clip: Path  # 1080p H.264


def make_inputs(dataset: Dataset, folder: Path) -> Inputs:
    by_crowd = sorted(dataset.samples, key=lambda sample: len(sample.boxes))
    spread = by_crowd[:: max(len(by_crowd) // FRAMES_PER_KIND, 1)][:FRAMES_PER_KIND]

    def save(kind: str, pictures: list[np.ndarray]) -> list[Path]:
        (folder / kind).mkdir(parents=True, exist_ok=True)
        paths = [folder / kind / f"{index:03}.jpg" for index in range(len(pictures))]
        for path, picture in zip(paths, pictures, strict=True):
            cv2.imwrite(str(path), picture, [cv2.IMWRITE_JPEG_QUALITY, 90])
        return paths

    full_hd = [_read(sample, 1920, 1080) for sample in spread]
    return Inputs(
        thermal_size=save("small", [_read(sample, 640, 512) for sample in spread]),
        full_hd=save("1080p", full_hd),
        empty=save("empty", [bare_ground(seed)[..., ::-1] for seed in range(2)]),
        crowded=save("crowded", [_mosaic(by_crowd[-4:], 2, 2, 1920, 1080), _read(by_crowd[-1], 1920, 1080)]),
        stills=save("stills", [_mosaic(dataset.samples[start::11], 3, 4, 4000, 3000) for start in range(2)]),
        folder=save("folder", full_hd * 12)[0].parent,
        clip=_clip(full_hd[-1], folder / "clip.mp4"),
    )


def _read(sample: Sample, width: int, height: int) -> np.ndarray:
    return cv2.resize(cv2.imread(str(sample.path)), (width, height), interpolation=cv2.INTER_CUBIC)


def _mosaic(samples: list[Sample], across: int, down: int, width: int, height: int) -> np.ndarray:
    cell = -(-width // across), -(-height // down)
    cells = [_read(samples[index % len(samples)], *cell) for index in range(across * down)]
    return np.vstack([np.hstack(cells[row * across : (row + 1) * across]) for row in range(down)])[:height, :width]


def _clip(picture: np.ndarray, path: Path) -> Path:
    with av.open(str(path), "w") as container:
        stream = container.add_stream("libx264", Fraction(30), {"preset": "ultrafast", "g": "30", "coder": "cabac"})
        encoder = stream.codec_context
        encoder.width, encoder.height, encoder.bit_rate = 1920, 1080, 8_000_000
        for index in range(CLIP_FRAMES):
            container.mux(stream.encode(av.VideoFrame.from_ndarray(np.roll(picture, 6 * index, 1), format="bgr24")))
        container.mux(stream.encode())
    return path
