"""Finds a model's files from a bundled name or a path."""

import shlex
from dataclasses import dataclass
from pathlib import Path

from uavdet.errors import ModelError

WEIGHTS = Path(__file__).parents[1] / "weights"
DEFAULT_MODEL = "mobile-n"
BACKENDS = ("auto", "tensorrt", "torch-cuda", "onnxruntime-cuda", "openvino", "onnxruntime")  # fastest first
PRECISIONS = ("auto", "fp32", "fp16", "int8")


@dataclass(frozen=True)
class ModelFiles:
    """The forms in which one model is at hand. A path gives one form; a bundled name gives several."""

    checkpoint: Path | None = None
    onnx: Path | None = None
    int8_plan: Path | None = None
    engine: Path | None = None


def bundled_names() -> list[str]:
    return sorted(path.stem for path in WEIGHTS.glob("*.safetensors"))


def locate(model: str | Path) -> ModelFiles:
    if model in bundled_names():
        int8 = WEIGHTS / f"{model}.int8.json"
        return ModelFiles(WEIGHTS / f"{model}.safetensors", WEIGHTS / f"{model}.onnx", int8 if int8.exists() else None)
    path = Path(model).expanduser()
    if path.suffix.lower() in (".pt", ".pth"):
        command = shlex.join(["yolo", "export", f"model={path}", "format=onnx", "dynamic=True"])
        raise ModelError(
            f"{path} is a pickle, which can run code, so uavdet does not open it. Give the ONNX file from: {command}\n"
            "For YOLOv5, use its export.py with --include onnx; for YOLOv7, with --grid."
        )
    if not path.is_file():
        raise ModelError(f"No model '{model}': give a file, or one of {', '.join(bundled_names())}.")
    match path.suffix.lower():
        case ".safetensors":
            return ModelFiles(checkpoint=path)
        case ".onnx":
            return ModelFiles(onnx=path)
        case ".engine" | ".plan":
            return ModelFiles(engine=path)
    raise ModelError(f"{path} is not a model: give a .safetensors, .onnx or .engine file.")
