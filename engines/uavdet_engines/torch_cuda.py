"""A PyTorch module as the network step of the CUDA pipeline."""

from collections.abc import Callable, Sequence
from types import SimpleNamespace

import torch
from torch import Tensor, nn

from uavdet_engines.errors import EngineError, UnavailableError
from uavdet_engines.network import Shape


class TorchNetwork:
    capturable = False  # each step is a graph already: torch's allocator must know of a capture, so torch makes it

    def __init__(self, module: nn.Module, *, half: bool) -> None:
        if not torch.cuda.is_available():
            raise UnavailableError("This torch cannot use the GPU. Install a CUDA build that fits the driver.")
        dtype = torch.float16 if half else torch.float32
        self._module = module.to("cuda", dtype, memory_format=torch.channels_last)  # type: ignore[call-overload]
        self._shapes: dict[Shape, list[Shape]] = {}

    def output_shapes(self, shape: Shape) -> list[Shape]:
        if shape not in self._shapes:
            outputs = self._forward(torch.zeros(shape, dtype=torch.uint8, device="cuda"))
            self._shapes[shape] = [tuple(output.shape) for output in outputs]
            torch.cuda.synchronize()
        return self._shapes[shape]

    def bind(self, shape: Shape, source: int, targets: Sequence[int], stream: int) -> Callable[[], None]:
        tensor = _borrow(source, shape, "|u1")
        results = [_borrow(*target, "<f4") for target in zip(targets, self.output_shapes(shape), strict=True)]
        queue = torch.cuda.ExternalStream(stream)  # type: ignore[no-untyped-call]

        def enqueue() -> None:
            for result, output in zip(results, self._forward(tensor), strict=True):
                result.copy_(output)

        with torch.cuda.stream(queue):
            enqueue()  # libraries set themselves up on a stream's first use, which cannot be captured
        graph = torch.cuda.CUDAGraph()
        with torch.cuda.graph(graph, stream=queue, capture_error_mode="thread_local"):
            enqueue()

        def step() -> None:
            with torch.cuda.stream(queue):
                graph.replay()

        return step

    def _forward(self, tensor: Tensor) -> tuple[Tensor, ...]:
        try:
            with torch.no_grad():
                return tuple(self._module(tensor))
        except RuntimeError as error:
            raise EngineError(f"PyTorch failed on an input of {tuple(tensor.shape)}: {error}") from error

    def close(self) -> None:
        del self._module


def _borrow(address: int, shape: Shape, typestr: str) -> Tensor:
    interface = {"data": (address, False), "shape": shape, "typestr": typestr, "version": 2}
    return torch.as_tensor(SimpleNamespace(__cuda_array_interface__=interface), device="cuda")
