"""Write a COCO data set of the terrain that fools a model, with decoys and real objects pasted onto it."""

import json
from argparse import ArgumentParser, Namespace
from collections.abc import Iterator, Sequence
from itertools import islice
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray
from tqdm import tqdm

from uavdet import datasets
from uavdet.cli import run_command
from uavdet.datasets import Dataset
from uavdet.detector import Detector
from uavdet.errors import DatasetError
from uavdet.files import write_atomically
from uavdet.media.images import Pixels
from uavdet.media.writers import write_picture
from uavdet.names import class_key
from uavdet.training.data import load_training
from uavdet.training.terrain.decoys import decoy, heap
from uavdet.training.terrain.mining import LEAST_SCORE, PATCH, mine
from uavdet.training.terrain.pasting import Cutout, cut_out, paste

ROWS = 3  # of patches in a picture
CUTOUTS_A_CLASS, CUTOUTS_AN_IMAGE = 500, 3
OBJECT_SHARE, HEAP_SHARE = 0.1, 0.25  # of patches
MOST_DECOYS = 6  # on a patch
TRIES = 3  # at each decoy, of which the one that fools the model most is kept


def parse_arguments() -> Namespace:
    parser = ArgumentParser("python -m uavdet.training.terrain", description=__doc__)
    add = parser.add_argument
    add("dataset", type=Path, help="the training set to take objects from")
    add("terrain", type=Path, help="a data set of ground; label or ignore the few real objects in it")
    add("--model", required=True, help="the model whose false alarms are wanted")
    add("--paste", nargs="+", default=[], metavar="CLASS", help="the classes to paste (default: none)")
    add("--out", type=Path, required=True, metavar="DIR")
    add("--looks", type=int, default=4, metavar="N", help="at each picture, in other scales and colours (default: 4)")
    add("--pictures", type=int, default=400, metavar="N", help="the most to write (default: 400)")
    return parser.parse_args()


def run(args: Namespace) -> int:
    rng = np.random.default_rng(0)
    train = load_training(args.dataset)
    cutouts = _cutouts(train, args.paste, rng) if args.paste else []
    images: list[dict[str, Any]] = []
    annotations: list[dict[str, Any]] = []
    with Detector(args.model) as detector:
        grids = _grids(detector, args, rng)
        for index, grid in enumerate(tqdm(grids, "Pasting", disable=None)):
            _add_decoys(detector, grid, rng)
            annotations += [{"image_id": index, **label} for label in _add_objects(grid, cutouts, rng)]
            images.append({"id": index, "file_name": f"terrain-{index}.jpg"})
            write_picture(args.out / images[-1]["file_name"], _joined(grid))
    categories = [{"id": class_id, "name": name} for class_id, name in enumerate(train.classes)]
    coco = {"images": images, "annotations": annotations, "categories": categories}
    write_atomically(args.out / "annotations.json", json.dumps(coco).encode())
    print(f"{len(images)} pictures with {len(annotations):,} objects are in {args.out}")
    return 0


def _grids(detector: Detector, args: Namespace, rng: np.random.Generator) -> Pixels:
    """Pictures x rows x columns of patches: half of them the worst false alarms, and half the plainest."""
    looks = tqdm(datasets.load(args.terrain).samples * args.looks, "Mining", disable=None)
    mined = [found for sample in looks for found in mine(detector, sample, rng)]
    columns = max(detector.manifest.input_size // PATCH, ROWS)
    count = min(len(mined) // (ROWS * columns), args.pictures) * ROWS * columns
    if not count:
        raise DatasetError(f"{args.terrain} gives {len(mined)} patches, too few to learn from.")
    mined = sorted((mined[index] for index in rng.permutation(len(mined))), key=lambda found: -found[0])
    kept = mined[: count - count // 2] + mined[len(mined) - count // 2 :]
    return rng.permutation(np.stack([patch for _, patch in kept])).reshape(-1, ROWS, columns, PATCH, PATCH, 3)


def _joined(grid: Pixels) -> Pixels:
    return np.vstack([np.hstack(row) for row in grid])


def _add_decoys(detector: Detector, grid: Pixels, rng: np.random.Generator) -> None:
    grounds = grid.reshape(-1, PATCH, PATCH, 3).copy()
    for row, column in np.argwhere(rng.random(grid.shape[:2]) < HEAP_SHARE):
        heap(grid[row, column], grounds[rng.integers(len(grounds))], rng)
    wanted = rng.integers(1, MOST_DECOYS + 1, grid.shape[:2])
    for layer in range(MOST_DECOYS):
        tries = np.stack([grid] * TRIES)
        for attempt in tries:
            for row, column in np.argwhere(wanted > layer):
                paste(decoy(grounds[rng.integers(len(grounds))], rng), attempt[row, column], rng)
        worst = np.argmax([_alarm_by_patch(detector, attempt) for attempt in tries], 0)
        grid[:] = tries[(worst, *np.indices(worst.shape))]


def _alarm_by_patch(detector: Detector, grid: Pixels) -> NDArray[np.float64]:
    found = detector(_joined(grid), conf=LEAST_SCORE)
    columns, rows = ((found.boxes[:, :2] + found.boxes[:, 2:]) / 2 // PATCH).astype(int).T
    alarms = np.zeros(grid.shape[:2])
    np.add.at(alarms, (rows, columns), found.scores**2)
    return alarms


def _cutouts(train: Dataset, names: Sequence[str], rng: np.random.Generator) -> list[tuple[int, Cutout]]:
    samples = train.only(names).samples  # refuses a class that the data set lacks
    order = [index for index in rng.permutation(len(samples)) if len(samples[index].boxes)]
    keys = [class_key(name) for name in train.classes]
    cutouts = []
    for name in names:
        class_id = keys.index(class_key(name))
        found = (cutout for index in order for cutout in cut_out(train.samples[index], class_id, CUTOUTS_AN_IMAGE))
        cutouts += [(class_id, cutout) for cutout in islice(found, CUTOUTS_A_CLASS)]
    if not cutouts:
        raise DatasetError(f"No {' or '.join(names)} is large enough, and far enough from others, to be cut out.")
    return cutouts


def _add_objects(
    grid: Pixels, cutouts: Sequence[tuple[int, Cutout]], rng: np.random.Generator
) -> Iterator[dict[str, Any]]:
    """Paste onto rows x columns of patches. Yields the labels."""
    for row, column in np.ndindex(grid.shape[:2]):
        if cutouts and rng.random() < OBJECT_SHARE:
            class_id, cutout = cutouts[int(rng.integers(len(cutouts)))]
            left, top, width, height = paste(cutout, grid[row, column], rng)
            yield {"category_id": class_id, "bbox": [column * PATCH + left, row * PATCH + top, width, height]}


if __name__ == "__main__":
    raise SystemExit(run_command(lambda: run(parse_arguments())))
