"""`uavdet bench`: speed and memory on the user's own device."""

from __future__ import annotations

import json
import time
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator
from pathlib import Path
from typing import TYPE_CHECKING, Any

from uavdet.cli import add_model_arguments, add_option_arguments, open_detector, options_from
from uavdet.errors import OptionError
from uavdet.options import Options

if TYPE_CHECKING:
    from uavdet.detector import Detector

PERCENTILES = (50, 95, 99)


def add_arguments(parser: ArgumentParser) -> None:
    add_model_arguments(parser)
    add_option_arguments(parser)
    parser.add_argument("--image", type=Path, help="one of your own (default: a made-up 1080p JPEG with no objects)")
    parser.add_argument("--seconds", type=float, default=5, help="for each measurement (default: %(default)s)")
    parser.add_argument("--json", action="store_true", help="print one JSON object")


def run(args: Namespace) -> int:
    if not 0 < args.seconds <= 3600:
        raise OptionError(f"--seconds must be above 0 and at most 3600, not {args.seconds}")
    options = options_from(args)
    began = time.perf_counter()
    with open_detector(args) as detector:
        opening_s = time.perf_counter() - began
        image = args.image.read_bytes() if args.image else _made_up_frame()
        began = time.perf_counter()
        first = detector(image, options)
        report: dict[str, Any] = {
            "model": detector.manifest.name,
            "backend": detector.backend,
            "precision": detector.precision,
            "device": detector.device,
            "image": {"width": first.width, "height": first.height, "objects": len(first)},
            "start_up_s": opening_s + time.perf_counter() - began,
            "latency_ms": _latency(detector, image, options, args.seconds),
            "images_per_s": _throughput(detector, image, options, args.seconds),
            "host_memory_mb": _memory_mb(),
        }
    print(json.dumps(report) if args.json else _as_text(report))
    return 0


def _made_up_frame() -> bytes:
    from uavdet.commands import doctor_checks

    return doctor_checks.encode(doctor_checks.bare_ground(seed=0), "JPEG")


def _repeated(image: bytes, seconds: float) -> Iterator[bytes]:
    deadline = time.perf_counter() + seconds
    yield image
    while time.perf_counter() < deadline:
        yield image


def _latency(detector: Detector, image: bytes, options: Options, seconds: float) -> dict[str, dict[str, float]]:
    import numpy as np

    calls = []
    for data in _repeated(image, seconds):
        began = time.perf_counter()
        stages = detector(data, options).timing_ms
        calls.append({**stages, "total": 1e3 * (time.perf_counter() - began)})
    return {
        stage: {f"p{share}": float(np.percentile([call[stage] for call in calls], share)) for share in PERCENTILES}
        for stage in calls[0]
    }


def _throughput(detector: Detector, image: bytes, options: Options, seconds: float) -> float:
    list(detector.stream(_repeated(image, seconds / 2), options))  # a GPU prepares each batch size on first use
    began = time.perf_counter()
    return sum(1 for _ in detector.stream(_repeated(image, seconds), options)) / (time.perf_counter() - began)


def _memory_mb() -> float:
    import psutil

    return float(psutil.Process().memory_info().rss / 2**20)


def _as_text(report: dict[str, Any]) -> str:
    lines = [
        "{model} with {backend} in {precision} on {device}".format_map(report),
        "{width} x {height} pixels, {objects} objects\n".format_map(report["image"]),
        f"{'ms':<12}" + "".join(f"{f'p{share}':>8}" for share in PERCENTILES),
    ]
    for stage, figures in report["latency_ms"].items():
        lines.append(f"{stage:<12}" + "".join(f"{ms:8.2f}" for ms in figures.values()))
    lines.append(f"\n{'throughput':<12}{report['images_per_s']:8.1f} images/s, decoding ahead")
    lines.append(f"{'start-up':<12}{report['start_up_s']:8.2f} s, to the first result")
    lines.append(f"{'host memory':<12}{report['host_memory_mb']:8.0f} MB")
    return "\n".join(lines)
