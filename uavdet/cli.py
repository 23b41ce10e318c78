"""Flags and error handling that the commands share."""

from __future__ import annotations

import io
import os
import re
import shlex
import signal
import sys
import warnings
from argparse import ArgumentParser, ArgumentTypeError, Namespace
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from pathlib import Path
from typing import TYPE_CHECKING

from uavdet.artifacts.catalog import BACKENDS, DEFAULT_MODEL, PRECISIONS, bundled_names
from uavdet.errors import DatasetError, OptionError, UavdetError
from uavdet.options import Options

if TYPE_CHECKING:
    from uavdet.detector import Detector

CLASS_NAMES_HELP = "the classes of another tool's ONNX file that does not name them, in order"
EXTRA_OF_MODULE = {
    **dict.fromkeys(("faster_coco_eval", "matplotlib"), "eval"),
    **dict.fromkeys(("safetensors", "torch", "torchvision"), "train"),
    "ray": "ray",
}


def parse_size(text: str) -> int | tuple[int, int]:
    match = re.fullmatch(r"\s*(\d+)\s*(?:[xX\u00d7]\s*(\d+)\s*)?", text)
    if not match:
        raise ArgumentTypeError(f"give the long side (640) or width x height (640x384), not {text!r}")
    return (int(match[1]), int(match[2])) if match[2] else int(match[1])


def split_models(text: str) -> list[str]:
    """The entries of UAVDET_MODEL. One model's path needs no quotes, even with spaces in it."""
    try:
        return [text] if Path(text).expanduser().is_file() else shlex.split(text)
    except ValueError as error:
        raise OptionError(f"No model file {text}, and as a list of models it has a fault: {error}") from None


def split_model_name(entry: str) -> tuple[str | None, str]:
    """The two parts of NAME=MODEL, where the name may be left out."""
    named = None if Path(entry).exists() else re.fullmatch(r"([\w.-]+)=(.+)", entry)
    return (named[1], named[2]) if named else (None, entry)


def parse_class_names(text: str) -> tuple[str, ...]:
    """Names between commas, a YOLO data.yaml, or a file with a name on each line."""
    if os.path.isfile(text := os.path.expanduser(text)):  # noqa: PTH111, PTH113  (Path raises on a long list)
        from uavdet.datasets.yolo import Config

        try:
            return tuple(Config.read(Path(text)).classes)
        except DatasetError as error:
            raise ArgumentTypeError(str(error)) from error
    if text.endswith((".txt", ".names", ".yaml", ".yml")):
        raise ArgumentTypeError(f"there is no file {text}")
    return tuple(name.strip() for name in text.split(",") if name.strip())


def add_class_names_argument(parser: ArgumentParser) -> None:
    parser.add_argument("--class-names", type=parse_class_names, default=(), metavar="A,B|FILE", help=CLASS_NAMES_HELP)


def add_model_arguments(parser: ArgumentParser) -> None:
    models = f"{', '.join(bundled_names())}, or a .safetensors, .onnx or .engine file (default: {DEFAULT_MODEL})"
    parser.add_argument("--model", default=DEFAULT_MODEL, help=models)
    parser.add_argument("--size", type=parse_size, metavar="N|WxH", help="network input (default: the model's own)")
    parser.add_argument("--backend", choices=BACKENDS, default="auto", help="default: the fastest available")
    parser.add_argument("--precision", choices=PRECISIONS, default="auto", help="default: the fastest available")
    add_class_names_argument(parser)


def add_ray_argument(parser: ArgumentParser) -> None:
    parser.add_argument("--ray", metavar="ADDRESS", help="work on this Ray cluster; `local` starts one on this machine")


def open_detector(args: Namespace) -> Detector:
    from uavdet.detector import Detector

    return Detector(
        args.model, size=args.size, backend=args.backend, precision=args.precision, class_names=args.class_names
    )


def add_option_arguments(parser: ArgumentParser) -> None:
    for name, field in Options.model_fields.items():
        default = "" if field.default is None else " Default: %(default)s."
        parser.add_argument(f"--{name.replace('_', '-')}", default=field.default, help=f"{field.description}{default}")


def options_from(args: Namespace) -> Options:
    return Options(**{name: getattr(args, name) for name in Options.model_fields})


def run_command(main: Callable[[], int]) -> int:
    """Run `main`, and turn what a user can fix into a line on stderr and an exit status."""
    if isinstance(sys.stdout, io.TextIOWrapper):
        sys.stdout.reconfigure(errors="backslashreplace")  # class and file names may not fit the locale
    warnings.filterwarnings("ignore", "Image size .* decompression bomb")  # Pillow's, for stills within our own limit
    try:
        return main()
    except KeyboardInterrupt:
        return 130
    except BrokenPipeError:
        os.dup2(os.open(os.devnull, os.O_WRONLY), sys.stdout.fileno())  # or the flush at exit fails too
        return 141
    except ModuleNotFoundError as error:
        extra = EXTRA_OF_MODULE.get((error.name or "").partition(".")[0])
        if extra is None:
            raise
        return _fail(f'This needs {error.name}. In the uavdet folder, run: pip install ".[{extra}]"')
    except OptionError as error:
        return _fail(error, status=2)
    except UavdetError as error:
        return _fail(error)
    except OSError as error:
        return _fail(f"{error.filename}: {error.strerror}" if error.filename else error)


@contextmanager
def exit_on_sigterm() -> Iterator[None]:
    """Unwind as Ctrl-C does, which removes a half-written file."""
    previous = signal.signal(signal.SIGTERM, lambda number, _: sys.exit(128 + number))
    try:
        yield
    finally:
        signal.signal(signal.SIGTERM, previous)


def _fail(message: object, status: int = 1) -> int:
    print(f"error: {message}", file=sys.stderr)
    return status
