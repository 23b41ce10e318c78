"""Prints the comparison as a Markdown table."""

import sys
import tempfile
from argparse import ArgumentParser
from pathlib import Path

from benchmarks.compare.cases import Cases, Row
from benchmarks.compare.contenders import INT8, RUNTIMES, Contenders
from benchmarks.compare.inputs import make_inputs
from benchmarks.compare.processes import ROOT, Arena, peers_python
from uavdet import datasets
from uavdet.cli import run_command

MODELS = ("mobile-n", "fa-n")
CASES = ("python", "small", "serving", "stills", "cli", "start", "accuracy")
FORMATS = {"ms": ".1f", "s": ".2f", "images/s": ".0f", "MB": ".0f", "mAP50": ".3f", "objects": ".0f", "x": ".2f"}


def cells(row: Row, names: list[str]) -> list[str]:
    """Each contender's figure, and then how many times better uavdet's is than the best peer's."""
    figures = [format(row.figures[name], FORMATS[row.unit]) if name in row.figures else "" for name in names]
    ours = row.figures["uavdet"]
    peers = [figure for name, figure in row.figures.items() if name != "uavdet"]
    if not peers or row.unit in ("mAP50", "objects"):
        return [*figures, ""]
    return [*figures, f"{ours / max(peers) if row.unit == 'images/s' else min(peers) / ours:.2f}x"]


def print_line(*parts: str) -> None:
    print(f"| {' | '.join(parts)} |", flush=True)


def main() -> int:
    parser = ArgumentParser(prog="python -m benchmarks.compare", description=sys.modules[__package__].__doc__)
    default = ROOT.parent / "shared/data/visdrone-val"
    parser.add_argument("dataset", type=Path, nargs="?", default=default, help="VisDrone's validation frames")
    parser.add_argument("--device", choices=("cpu", "gpu"), default="cpu")
    models = f"bundled names, checkpoints, or Ultralytics' NAME.pt; NAME.pt{INT8} has uavdet quantise it"
    parser.add_argument("--models", nargs="+", default=MODELS, help=models)
    parser.add_argument("--cases", nargs="+", choices=CASES, default=CASES)
    parser.add_argument("--runtimes", nargs="+", choices=RUNTIMES, default=list(RUNTIMES), help="the peer's, on a CPU")
    parser.add_argument("--peers-python", type=Path, help="default: made in .venv-peers")
    parser.add_argument("--keep", type=Path, metavar="DIR", help="keep the peer's exports here, to use them again")
    args = parser.parse_args()
    dataset = datasets.load(args.dataset.resolve())
    runtimes = args.runtimes if args.device == "cpu" else ["PyTorch"]
    names = ["uavdet", *runtimes]
    with tempfile.TemporaryDirectory() as scratch:
        arena = Arena(args.device, (args.keep or Path(scratch)).resolve(), args.peers_python or peers_python())
        inputs = make_inputs(dataset, arena.folder)
        print_line("", "", *names, "Lead over the best")
        print_line(*["---"] * (len(names) + 3))
        for name in args.models:
            model = str(Path(name).absolute()) if Path(name.removesuffix(INT8)).is_file() else name
            cases = Cases(arena, inputs, dataset, Contenders(arena, model, runtimes, inputs.full_hd[0].parent))
            print_line(f"**{Path(name).name}**", *[""] * (len(names) + 2))
            for case in args.cases:
                for row in getattr(cases, case)():
                    print_line(row.case, row.unit, *cells(row, names))
    return 0


if __name__ == "__main__":
    sys.exit(run_command(main))
