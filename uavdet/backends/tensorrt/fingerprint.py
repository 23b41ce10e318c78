"""What a TensorRT plan is tied to. TensorRT itself reports any mismatch as a bare None."""

from __future__ import annotations

import platform
from contextlib import suppress

from pydantic import BaseModel, ConfigDict

from uavdet_engines import cuda
from uavdet_engines.errors import UnavailableError
from uavdet_engines.tensorrt import api as tensorrt_api
from uavdet_engines.tensorrt.api import TITLES, TURING, Capability, Target


class Fingerprint(BaseModel):
    """A field is None where the plan does not depend on it."""

    model_config = ConfigDict(frozen=True)

    target: Target
    version: str
    platform: str | None = None
    gpu: str | None = None
    capability: Capability | None = None  # None in a plan of TensorRT for RTX means Ampere and later

    @classmethod
    def here(cls, target: Target) -> Fingerprint:
        """That of a plan built on this machine now."""
        version = tensorrt_api.load(target).version
        if target == "tensorrt":
            gpu = cuda.describe()
            return cls(target=target, version=version, platform=_platform(), gpu=gpu.name, capability=gpu.capability)
        with suppress(UnavailableError):
            if cuda.describe().capability == TURING:
                return cls(target=target, version=version, capability=TURING)
        return cls(target=target, version=version)

    def mismatch(self) -> str | None:
        """Why the plan cannot run here, if a new build would. Raises UnavailableError with no TensorRT or GPU."""
        built = f"{TITLES[self.target]} {self.version}"
        installed = tensorrt_api.installed()
        if installed and self.target not in installed:
            return f"was built with {built}, but this machine has {TITLES[installed[0]]}"
        if self.version != (version := tensorrt_api.load(self.target).version):
            return f"was built with {built}, but this machine has {version}"
        if self.platform not in (None, _platform()):
            return f"was built on {self.platform}, but this is {_platform()}"
        return self._gpu_mismatch(cuda.describe())

    def _gpu_mismatch(self, gpu: cuda.GpuInfo) -> str | None:
        ours = _describe(*gpu)
        if not tensorrt_api.runs_on(self.target, gpu.capability):
            return f"was built with {TITLES[self.target]}, which does not run on this {ours}"
        if self.capability is None:
            return f"was built for Ampere and later GPUs, but this is {ours}" if gpu.capability == TURING else None
        if self.capability != gpu.capability or self.gpu not in (None, gpu.name):
            return f"was built for {_describe(self.gpu or 'Turing', self.capability)}, but this is {ours}"
        return None


def _platform() -> str:
    return f"{platform.system()} {platform.machine()}"


def _describe(name: str, capability: Capability) -> str:
    return "{} (compute capability {}.{})".format(name, *capability)
