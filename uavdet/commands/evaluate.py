"""`uavdet eval`: scores a model on a labelled data set, through the detector that serves."""

from __future__ import annotations

import json
import sys
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Iterator
from pathlib import Path

from tqdm import tqdm

from uavdet import datasets, evaluation
from uavdet.cli import add_model_arguments, add_option_arguments, open_detector, options_from
from uavdet.detections import Detections
from uavdet.detector import Detector
from uavdet.errors import UavdetError
from uavdet.files import write_atomically
from uavdet.options import Options


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("dataset", type=Path, help="a folder of images and labels, or the file that describes it")
    parser.add_argument("--split", choices=datasets.SPLITS, help="default: val, if the data set is split")
    add_model_arguments(parser)
    add_option_arguments(parser)
    protocol = evaluation.OPTIONS
    parser.set_defaults(
        conf=protocol.conf, iou=protocol.iou, max_detections=protocol.max_detections, tile=protocol.tile
    )
    parser.add_argument(
        "--merge",
        type=_parse_merge,
        action="append",
        default=[],
        metavar="NAME=a,b",
        help="score these classes of the data set or the model as one; may be repeated",
    )
    parser.add_argument("--json", action="store_true", help="print one JSON object")
    parser.add_argument("--out", type=Path, metavar="DIR", help="save the scores, a PR plot and a confusion matrix")


def _parse_merge(text: str) -> tuple[str, list[str]]:
    target, _, listed = text.partition("=")
    names = [name.strip() for name in listed.split(",") if name.strip()]
    if not target.strip() or not names:
        raise ArgumentTypeError(f"give a name and its classes, as in vehicle=car,van, not {text!r}")
    return target.strip(), names


def run(args: Namespace) -> int:
    options = options_from(args)
    classes, options = options.classes, options.updated(classes=None)  # --classes names the data set's
    if args.out:
        args.out.mkdir(parents=True, exist_ok=True)  # fail before the long part
    dataset = datasets.load(args.dataset, args.split)
    print(dataset.summary(), file=sys.stderr)
    groups: dict[str, list[str]] = {}
    for target, names in args.merge:
        groups.setdefault(target, []).extend(names)
    merge = evaluation.Merge(groups)
    with open_detector(args) as detector:
        merge.check([*dataset.classes, *detector.manifest.classes])
        dataset = merge.dataset(dataset)
        if classes:
            dataset = dataset.only(_names(classes, dataset))
        evaluation.match_classes(dataset, merge.classes(detector.manifest.classes)[0])
        scores = evaluation.score(dataset, _detect(detector, dataset, options, merge))
        defaults = detector.resolve(Options())
        tally = evaluation.tally(dataset, _detect(detector, dataset, defaults, merge))
    setting = {
        "dataset": str(args.dataset),
        "split": dataset.split,
        "model": detector.manifest.name,
        "size": args.size or max(detector.framing.limit),
        "backend": detector.backend,
        "model_precision": detector.precision,
        "protocol": evaluation.describe(options),
        "merged": groups,
        "detect": {"conf": defaults.conf, "tile": defaults.tile, **tally.to_dict()},
    }
    report = json.dumps(scores.to_dict() | setting)
    if args.json:
        print(report)
    else:
        size = "x".join(map(str, args.size)) if isinstance(args.size, tuple) else setting["size"]
        print(f"{setting['model']} at size {size}, {detector.backend} {detector.precision}\n\n{scores.table()}\n")
        print(f"Precision and recall: at the best mean F1, --conf {scores.conf:g}\nProtocol: {setting['protocol']}")
        print(f"\nAs `uavdet detect` runs by default (--conf {defaults.conf:g} --tile {defaults.tile}):\n")
        print(tally.table())
    if args.out:
        _save(scores, report, args.out)
    elif not args.json:
        print("For a PR plot and a confusion matrix, add --out DIR", file=sys.stderr)
    return 0


def _detect(
    detector: Detector, dataset: datasets.Dataset, options: Options, merge: evaluation.Merge
) -> Iterator[Detections | UavdetError]:
    results = detector.stream([sample.path for sample in dataset.samples], options)
    with tqdm(results, total=len(dataset), unit="image", disable=None, leave=False) as progress:
        for found in progress:
            yield found if isinstance(found, UavdetError) else merge.detections(found, options.iou)


def _names(names_or_ids: tuple[str, ...], dataset: datasets.Dataset) -> list[str]:
    by_id = {str(class_id): name for class_id, name in enumerate(dataset.classes)}
    return [name if name in dataset.classes else by_id.get(name, name) for name in names_or_ids]


def _save(scores: evaluation.Scores, report: str, folder: Path) -> None:
    from uavdet.evaluation.plots import save_plots

    write_atomically(folder / "scores.json", f"{report}\n".encode())
    print(f"Saved {folder / 'scores.json'}", *save_plots(scores, folder), sep=", ", file=sys.stderr)
