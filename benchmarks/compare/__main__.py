"""Prints the comparison as a Markdown table for each model."""

import sys
import tempfile
from argparse import ArgumentParser
from pathlib import Path

from benchmarks.compare.cases import Cases, Row
from benchmarks.compare.inputs import make_inputs
from benchmarks.compare.processes import ROOT, Arena, peers_python
from uavdet import datasets
from uavdet.cli import run_command

CASES = ("python", "small", "serving", "stills", "cli", "start", "accuracy")
FORMATS = {"ms": ".1f", "s": ".2f", "images/s": ".0f", "MB": ".0f", "mAP50": ".3f", "objects": ".0f", "x": ".2f"}


def cell(row: Row, name: str) -> str:
    """A contender's figure and, for a peer, how many times better uavdet's is."""
    if name not in row.figures:
        return ""
    figure, ours = row.figures[name], row.figures["uavdet"]
    text = format(figure, FORMATS[row.unit])
    if name == "uavdet" or row.unit in ("mAP50", "objects"):
        return text
    return f"{text} ({ours / figure if row.unit == 'images/s' else figure / ours:.1f}x)"


def main() -> int:
    parser = ArgumentParser(prog="python -m benchmarks.compare", description=sys.modules[__package__].__doc__)
    default = ROOT.parent / "shared/data/visdrone-val"
    parser.add_argument("dataset", type=Path, nargs="?", default=default, help="VisDrone's validation frames")
    parser.add_argument("--device", choices=("cpu", "gpu"), default="cpu")
    parser.add_argument("--models", nargs="+", default=["fa-n", "hybrid-n"], help="bundled names or checkpoints")
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--peers-python", type=Path, help="default: made in .venv-peers")
    args = parser.parse_args()
    dataset = datasets.load(args.dataset.resolve())
    with tempfile.TemporaryDirectory() as folder:
        arena = Arena(args.device, Path(folder), args.peers_python or peers_python())
        inputs = make_inputs(dataset, arena.folder)
        for model in (str(Path(model).resolve()) if Path(model).is_file() else model for model in args.models):
            names = [contender.name for contender in arena.contenders(model, 384)]
            print(f"\n| {Path(model).stem} | | {' | '.join(names)} |\n|---|---|{'---|' * len(names)}", flush=True)
            for case in args.cases:
                for row in getattr(Cases(arena, inputs, dataset, model), case)():
                    print(f"| {row.case} | {row.unit} | {' | '.join(cell(row, name) for name in names)} |", flush=True)
    return 0


if __name__ == "__main__":
    sys.exit(run_command(main))
