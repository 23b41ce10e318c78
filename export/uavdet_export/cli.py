"""The `export-engine` command."""

from argparse import ArgumentParser
from collections.abc import Sequence
from pathlib import Path

from uavdet.artifacts.catalog import bundled_names
from uavdet.cli import add_class_names_argument, parse_size, run_command
from uavdet.quantization.accuracy import MIN_AGREEMENT
from uavdet_export.request import ExportRequest


def main(argv: Sequence[str] | None = None) -> int:
    arguments = vars(_parser().parse_args(argv))

    def run() -> int:
        request = ExportRequest(**arguments)
        from uavdet_export.stages import export  # slow to import, and --help or a bad flag needs none of it

        export(request)
        return 0

    return run_command(run)


def _parser() -> ArgumentParser:
    parser = ArgumentParser(prog="export-engine", description="Turn a model into ONNX files and a TensorRT engine.")
    add = parser.add_argument
    add("model", metavar="M", help=f"{', '.join(bundled_names())}, or a .safetensors or .onnx file")
    add("--out", type=Path, required=True, metavar="DIR", help="where the files go")
    add("--target", choices=("tensorrt", "tensorrt-rtx", "onnx"), help="default: the TensorRT that is installed")
    add("--precision", choices=("fp16", "fp32", "int8"), help="default: fp16, or int8 for an int8 ONNX file")
    add(
        "--size",
        dest="sizes",
        type=parse_size,
        action="append",
        default=[],
        metavar="N|WxH",
        help="an input size; may be repeated. N stands for four shapes with that long side (default: the model's N)",
    )
    add("--batch", type=int, metavar="N", help="most images or tiles in one step (default: 8, or less at large sizes)")
    add_class_names_argument(parser)

    add = parser.add_argument_group("accuracy").add_argument
    add("--calibration", type=Path, metavar="DIR", help="for int8: images like those that the model will meet")
    add(
        "--min-agreement",
        type=float,
        metavar="F",
        help="for int8: the share of objects in held-out images that it and FP32 must share "
        f"(default: {MIN_AGREEMENT}; with --dataset, the mAP decides instead)",
    )
    add("--dataset", type=Path, metavar="PATH", help="a labelled data set, to compare mAP before and after")
    add(
        "--max-drop",
        type=float,
        default=ExportRequest.max_drop,
        metavar="POINTS",
        help="the mAP50 that may be lost on --dataset (default: %(default)s)",
    )
    return parser
