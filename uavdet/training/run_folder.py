"""The files of one run. Each is replaced whole, so the run can be killed at any moment."""

from collections.abc import Iterator, Mapping
from contextlib import contextmanager
from pathlib import Path

import safetensors.torch
from filelock import FileLock, Timeout
from pydantic import JsonValue, ValidationError
from safetensors import SafetensorError, safe_open
from torch import Tensor

from uavdet.errors import ModelError, OptionError
from uavdet.files import write_atomically
from uavdet.models import DetectionNetwork, checkpoint
from uavdet.training.curves import write_curves
from uavdet.training.settings import HistoryPoint, RunState

_STATE_KEY = "uavdet_run"


class RunFolder:
    def __init__(self, path: Path) -> None:
        self.path = path
        self.best, self.last, self.state = (path / f"{name}.safetensors" for name in ("best", "last", "resume"))
        self.int8 = path / "best.int8.onnx"

    @contextmanager
    def claimed(self) -> Iterator[None]:
        """Keep other runs out, and clear what a killed one left half written."""
        if self.path.is_file():
            raise OptionError(f"--out needs a folder, and {self.path} is a file.")
        self.path.mkdir(parents=True, exist_ok=True)
        try:
            lock = FileLock(self.path / ".lock").acquire(blocking=False)
        except Timeout:
            raise OptionError(f"Another run is using {self.path}. Stop it, or use another --out.") from None
        with lock:
            for scratch in self.path.glob(".*.partial"):
                scratch.unlink()
            yield

    def read(self, *, resume: bool) -> tuple[RunState, dict[str, Tensor]] | None:
        """The run to go on with, or None if the folder is free for a new one."""
        if not self.state.exists():
            if self.best.exists() or self.last.exists():
                raise OptionError(f"{self.path} holds a model but no {self.state.name}. Use another --out.")
            return None
        if not resume:
            raise OptionError(f"{self.path} already holds a run. Add --resume to go on with it, or use another --out.")
        try:
            with safe_open(self.state, "pt") as file:
                state = RunState.model_validate_json((file.metadata() or {}).get(_STATE_KEY, ""))
            return state, safetensors.torch.load(self.state.read_bytes())
        except (SafetensorError, ValidationError) as error:
            advice = f"Start a new run from its weights: --model {self.last} and another --out."
            raise ModelError(f"{self.state} is damaged. {advice}") from error

    def write_state(self, state: RunState, tensors: Mapping[str, Tensor]) -> None:
        write_atomically(self.state, pack(tensors, {_STATE_KEY: state.model_dump_json()}))

    def write_model(self, path: Path, network: DetectionNetwork, state: RunState, record: HistoryPoint) -> None:
        training: JsonValue = {
            "settings": state.settings.model_dump(
                mode="json", exclude={"model", "start_from", "backbone", "teacher", "name"}
            ),
            **record.model_dump(mode="json", include={"step", "epoch", "map50", "map50_95"}),
        }
        provenance = state.manifest.provenance | {"training": training}
        if path == self.best:
            self.int8.unlink(missing_ok=True)  # it was made from the weights before
        checkpoint.save(path, network, state.manifest.model_copy(update={"provenance": provenance}))

    def write_curves(self, state: RunState) -> None:
        write_curves(self.path, state.history)


def pack(tensors: Mapping[str, Tensor], metadata: dict[str, str] | None = None) -> bytes:
    return safetensors.torch.save({name: tensor.cpu().contiguous() for name, tensor in tensors.items()}, metadata)
