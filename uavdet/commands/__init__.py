"""The `uavdet` command. Each subcommand is a module with `add_arguments` and `run`."""

import sys
from argparse import ArgumentParser
from collections.abc import Sequence
from importlib import import_module
from importlib.metadata import version

from uavdet.cli import run_command

COMMANDS = {
    "detect": ("detect", "find objects in images, folders and videos"),
    "count": ("count", "count the vehicles or people in a video, at lines and in zones"),
    "survey": ("survey", "turn a folder of photos into a ranked list of places, with a report"),
    "eval": ("evaluate", "score a model on a labelled data set"),
    "train": ("train", "train a model on a labelled data set"),
    "bench": ("bench", "measure speed and memory on this device"),
    "doctor": ("doctor", "check this device's drivers, decoders and backends"),
}


def main(argv: Sequence[str] | None = None) -> int:
    arguments = list(sys.argv[1:] if argv is None else argv)
    return run_command(lambda: _dispatch(arguments))


def _dispatch(arguments: list[str]) -> int:
    parser = ArgumentParser(prog="uavdet", description="Object detection for drones.")
    parser.add_argument("--version", action="version", version=f"uavdet {version('uavdet')}")
    subparsers = parser.add_subparsers(required=True, metavar="COMMAND")
    for name, (module_name, summary) in COMMANDS.items():
        subparser = subparsers.add_parser(name, help=summary, description=summary)
        if arguments[:1] == [name]:  # the others' imports would slow the start
            module = import_module(f"{__name__}.{module_name}")
            module.add_arguments(subparser)
            subparser.set_defaults(run=module.run)
    args = parser.parse_args(arguments)
    return int(args.run(args))
