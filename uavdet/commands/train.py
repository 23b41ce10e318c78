"""`uavdet train`: train a model on a labelled data set."""

import sys
from argparse import ArgumentParser, ArgumentTypeError, BooleanOptionalAction, Namespace
from pathlib import Path
from typing import get_args

from uavdet.artifacts.catalog import DEFAULT_MODEL
from uavdet.training.settings import DEFAULT_EPOCHS, HUB, Acceleration, Recipe, TrainSettings


def add_arguments(parser: ArgumentParser) -> None:
    add = parser.add_argument
    add("dataset", type=Path, help="a VisDrone, YOLO, COCO or Pascal VOC data set")
    add("extras", type=Path, nargs="*", metavar="MORE", help="more data sets with its classes, to learn from only")
    add("--out", type=Path, required=True, metavar="DIR", help="for the models, the curves and the resume state")
    add("--model", metavar="M", help=f"a bundled model (default: {DEFAULT_MODEL}), a preset, or a .safetensors file")
    add("--resume", action="store_true", help="go on with the run in DIR, if there is one")
    length = parser.add_mutually_exclusive_group().add_argument
    length("--epochs", type=int, metavar="N", help=f"default: {DEFAULT_EPOCHS}, or more for very few images")
    length("--minutes", type=float, metavar="N", help="fit the whole schedule into this time")

    add = parser.add_argument_group("model").add_argument
    add("--scratch", action="store_true", default=None, help="take M's architecture but not its weights")
    add(
        "--backbone",
        nargs="?",
        const=HUB,
        metavar="FILE",
        help="start from the published ImageNet backbone alone, with no VisDrone in it: from huggingface.co, or FILE",
    )
    add("--start-from", metavar="M", help="take the weights that fit from another model")
    add("--teacher", metavar="M", help="also learn from a trained model's maps or outputs")
    add("--set", type=_switch, action="append", metavar="KEY=VALUE", help="change the architecture, as in carafe=false")
    add(
        "--size",
        type=int,
        metavar="N",
        help="the long side at which it detects (default: to suit M and the data)",
    )
    add("--name", help="what the trained model calls itself")

    add = parser.add_argument_group("recipe").add_argument
    add("--optimizer", choices=get_args(Recipe), help="default: muon; sgd is the papers' recipe")
    add("--lr", type=float, metavar="F", help="peak learning rate (default: 0.002; sgd: 0.01)")
    add("--weight-decay", type=float, metavar="F", help="default: 0.05; sgd: 0.0005")
    add("--batch", type=int, metavar="N", help="crops a step in each process (default: to suit the device)")
    add("--crop", type=int, metavar="N", help="their side (default: --size on a GPU, from 256 on a CPU)")
    add(
        "--freeze-norm",
        action="store_true",
        default=None,
        help="keep M's BatchNorm statistics, to refine it on like pictures in small batches; use a low --lr",
    )
    add("--mixup", type=float, metavar="F", help="share of crops that blend two scenes, for long runs (default: 0)")
    add("--turns", type=float, metavar="F", help="share of scenes shown on their side or upside down (default: 0.25)")
    add(
        "--thermal",
        action=BooleanOptionalAction,
        help="show white-hot pictures in black-hot and false colour too (default: if M is thermal and they are grey)",
    )
    add("--holdout", type=float, metavar="F", help="share kept for validation if there is no val split (default: 0.1)")
    add("--seed", type=int, metavar="N", help="default: 0")

    add = parser.add_argument_group("device").add_argument
    add("--device", choices=("auto", "cpu", "cuda"), default="auto", help="default: a GPU if there is one")
    add("--accelerate", choices=get_args(Acceleration), default="auto", help="CUDA graphs, and torch.compile too")
    add("--cache-mb", type=_megabytes, metavar="N", help="for decoded images (default: a quarter of free memory)")


def run(args: Namespace) -> int:
    given = vars(args) | {"switches": args.set and dict(args.set)}
    settings = TrainSettings.of(**{key: given[key] for key in TrainSettings.model_fields if given[key] is not None})

    from uavdet.training.session import TrainRequest
    from uavdet.training.trainer import train

    dataset, out = args.dataset.expanduser(), args.out.expanduser()
    extras = tuple(path.expanduser() for path in args.extras)
    try:
        train(TrainRequest(dataset, out, settings, args.resume, args.device, args.accelerate, args.cache_mb, extras))
    except KeyboardInterrupt:
        print("Stopped. The same command with --resume goes on from the last save.", file=sys.stderr)
        raise
    return 0


def _switch(text: str) -> tuple[str, str | list[str] | None]:
    key, equals, value = (part.strip() for part in text.partition("="))
    if not (key and equals and value):
        raise ArgumentTypeError(f"give KEY=VALUE, as in carafe=false or depths=1,1,3,1, not {text!r}")
    return key.replace("-", "_"), None if value.lower() == "none" else value.split(",") if "," in value else value


def _megabytes(text: str) -> int:
    if not text.isdecimal() or not int(text):
        raise ArgumentTypeError(f"give a whole number above 0, not {text!r}")
    return int(text) * 2**20
