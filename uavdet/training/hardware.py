"""The training device, and the choices that depend on it."""

import copy
from typing import Any

import psutil
import torch
from numpy.typing import NDArray
from torch import Tensor, nn

from uavdet.errors import OptionError
from uavdet.training.distributed import ProcessGroup

CPU_POOL_LIMIT = 4 * 2**30


def choose_device(wanted: str, group: ProcessGroup) -> torch.device:
    if wanted == "cpu" or (wanted == "auto" and not torch.cuda.is_available()):
        return torch.device("cpu")
    if not torch.cuda.is_available():
        raise OptionError("PyTorch finds no NVIDIA GPU. Check `nvidia-smi` and PyTorch's build, or use --device cpu.")
    if group.local_size > (count := torch.cuda.device_count()):
        raise OptionError(
            f"{group.local_size} processes need a GPU each, and there are {count}: lower --nproc-per-node."
        )
    torch.cuda.set_device(group.local_rank)
    return torch.device("cuda", group.local_rank)


def fast_dtype(device: torch.device) -> torch.dtype:
    """bfloat16 where the hardware has it. Emulated, it is slower than float32."""
    if device.type == "cuda":
        native = torch.cuda.is_bf16_supported(including_emulation=False)
    else:
        native = torch.cpu._is_avx512_bf16_supported()
    return torch.bfloat16 if native else torch.float32


def mixed_precision(device: torch.device) -> torch.autocast:
    enabled = fast_dtype(device) == torch.bfloat16
    return torch.autocast(device.type, torch.bfloat16, enabled, cache_enabled=False)  # a graph cannot hold the cache


def describe(device: torch.device) -> str:
    name = torch.cuda.get_device_name(device) if device.type == "cuda" else f"CPU ({torch.get_num_threads()} threads)"
    return f"{name}, {str(fast_dtype(device)).removeprefix('torch.')}"


def pool_budget(device: torch.device, group: ProcessGroup) -> int:
    """Bytes for decoded images."""
    if device.type == "cuda":
        return torch.cuda.mem_get_info(device)[0] // 4
    return min(int(psutil.virtual_memory().available) // (4 * group.local_size), CPU_POOL_LIMIT)


def fitting_batch(network: nn.Module, crop: int, most: int, device: torch.device) -> int:
    """`most`, halved until its activations fit in half of the GPU's free memory."""
    trial = copy.deepcopy(network).to(device).train()
    before = torch.cuda.memory_allocated(device)
    with mixed_precision(device):
        outputs = trial(torch.zeros(2, 3, crop, crop, device=device))
    per_image = (torch.cuda.memory_allocated(device) - before) // 2
    del outputs, trial
    torch.cuda.empty_cache()
    while most > 2 and most * per_image > torch.cuda.mem_get_info(device)[0] // 2:
        most //= 2
    return most


def upload(array: NDArray[Any], target: Tensor) -> None:
    """Copy in the order of the device's other work, without waiting for that work."""
    source = torch.from_numpy(array)
    target.copy_(source.pin_memory() if target.is_cuda else source, non_blocking=True)
