"""Training speed against Ultralytics, in images a second, with the same images, batch and input size.

    python -m benchmarks.training DATASET --peer-python PEERS/bin/python

Each model is compared with the peer's network of like cost. Both sides hold the images in memory, augment with
mosaics, and are timed over whole steps after a warm-up, one after the other, in processes of their own.
"""

import json
import os
import subprocess
import sys
import tempfile
import time
from argparse import ArgumentParser, Namespace
from contextlib import suppress
from pathlib import Path

PEER = "ultralytics"
PEER_NETWORKS = {"mobile-n": "yolo26n.yaml", "fa-n": "yolov8n-p2.yaml"}
RESULT = "images_per_second="


class Measured(Exception):
    """Ends the peer's run."""


def main() -> None:
    parser = ArgumentParser(description=__doc__.splitlines()[0])
    parser.add_argument("dataset", type=Path)
    parser.add_argument("--model", choices=PEER_NETWORKS, default="mobile-n")
    parser.add_argument("--peer-python", default=sys.executable, help="an interpreter that has ultralytics")
    parser.add_argument("--accelerate", nargs="+", default=["compile", "graph"], help="uavdet's modes to time")
    for flag, default in (("--size", 640), ("--batch", 32), ("--warm-up", 20), ("--steps", 60)):
        parser.add_argument(flag, type=int, default=default)
    parser.add_argument("--side", help="internal: time this one, here")
    parser.add_argument("--scratch", type=Path, help="internal")
    args = parser.parse_args()
    if args.side:
        print(f"\n{RESULT}{time_peer(args) if args.side == PEER else time_ours(args)}", flush=True)
        return
    with tempfile.TemporaryDirectory() as scratch:
        write_for_peer(args, Path(scratch))
        rates = {side: time_apart(sys.executable, side, scratch) for side in args.accelerate}
        peer = time_apart(args.peer_python, PEER, scratch)
    print(f"{PEER} {PEER_NETWORKS[args.model]}: {peer:.1f} images/s")
    for side, rate in rates.items():
        print(f"uavdet {args.model}, --accelerate {side}: {rate:.1f} images/s, {rate / peer:.2f} x")


def time_apart(python: str, side: str, scratch: str) -> float:
    offline = {"YOLO_OFFLINE": "true", "YOLO_AUTOINSTALL": "false", "YOLO_CONFIG_DIR": scratch}
    command = [python, "-m", "benchmarks.training", *sys.argv[1:], "--side", side, "--scratch", scratch]
    output = subprocess.run(command, env=os.environ | offline, stdout=subprocess.PIPE, text=True, check=True).stdout
    rate = float(output.rpartition(RESULT)[2].split()[0])
    print(f"{side}: {rate:.1f} images/s", file=sys.stderr)
    return rate


def time_ours(args: Namespace) -> float:
    from uavdet.training.session import Session, TrainRequest
    from uavdet.training.settings import TrainSettings
    from uavdet.training.trainer import STEPS_BETWEEN_WAITS, Trainer

    settings = TrainSettings(
        model=args.model, size=args.size, crop=args.size, batch=args.batch, epochs=10**6, holdout=0
    )
    with Session.open(
        TrainRequest(args.dataset, args.scratch / args.side, settings, acceleration=args.side)
    ) as session:
        trainer, marks = Trainer(session), []
        for last in (args.warm_up, args.warm_up + args.steps):
            while left := last - session.state.step:
                trainer.advance(min(left, STEPS_BETWEEN_WAITS[session.device.type]))
            marks.append(time.perf_counter())
    return float(args.steps * args.batch / (marks[1] - marks[0]))


def write_for_peer(args: Namespace, folder: Path) -> None:
    """In YOLO's form, and repeated or cut so that the timed steps lie within one epoch."""
    from uavdet.training.data import load_splits

    dataset, _ = load_splits(args.dataset, holdout=0)
    for part in ("images/train", "labels/train", "images/val", "labels/val"):
        (folder / part).mkdir(parents=True)
    for index in range((args.warm_up + args.steps + 1) * args.batch + 1):
        sample, split = dataset.samples[index % len(dataset)], "train" if index else "val"
        (folder / "images" / split / f"{index}{sample.path.suffix}").symlink_to(sample.path.resolve())
        boxes = (sample.boxes / ([sample.width, sample.height] * 2)).tolist()
        rows = [
            f"{class_id} {(x1 + x2) / 2} {(y1 + y2) / 2} {x2 - x1} {y2 - y1}\n"
            for class_id, (x1, y1, x2, y2) in zip(sample.class_ids.tolist(), boxes, strict=True)
        ]
        (folder / "labels" / split / f"{index}.txt").write_text("".join(rows))
    layout = {"path": str(folder), "train": "images/train", "val": "images/val", "names": dataset.classes}
    (folder / "data.yaml").write_text(json.dumps(layout))


def time_peer(args: Namespace) -> float:
    import torch
    import ultralytics
    from ultralytics.models.yolo.detect import DetectionTrainer

    ultralytics.settings.update({"sync": False})
    ultralytics.data.utils.check_font = lambda _: None  # these two checks download files
    ultralytics.engine.trainer.check_amp = lambda _: True
    on_gpu, marks = torch.cuda.is_available(), []

    def mark(_: object) -> None:
        if on_gpu and len(marks) + 1 in (args.warm_up, args.warm_up + args.steps):
            torch.cuda.synchronize()
        marks.append(time.perf_counter())
        if len(marks) == args.warm_up + args.steps:
            raise Measured

    recipe = {
        "model": PEER_NETWORKS[args.model],
        "imgsz": args.size,
        "batch": args.batch,
        "cache": "ram",
        "plots": False,
    }
    places = {"data": str(args.scratch / "data.yaml"), "project": str(args.scratch), "workers": os.cpu_count()}
    trainer = DetectionTrainer(overrides=recipe | places)
    trainer.add_callback("on_train_batch_end", mark)
    with suppress(Measured):
        trainer.train()
    return float(args.steps * args.batch / (marks[-1] - marks[args.warm_up - 1]))


if __name__ == "__main__":
    main()
