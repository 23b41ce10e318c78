"""The pipeline on a GPU. Only compressed bytes go up, and only boxes come down.

JPEG -> nvImageCodec -> render kernel -> [ network -> threshold, rank, suppress ] -> pinned results
                                          \\___________ one CUDA graph _________/
"""

from collections.abc import Callable, Iterator, Sequence
from contextlib import ExitStack, closing, contextmanager, nullcontext
from functools import partial
from typing import Any

from numpy.typing import NDArray

from uavdet.geometry import Size
from uavdet.media import images
from uavdet.media.images import Pixels
from uavdet.pipeline.cuda.jpeg import DeviceImage, GpuJpegDecoder, open_decoder
from uavdet.pipeline.cuda.launches import Kernels, Selector
from uavdet.pipeline.cuda.self_check import check_kernels
from uavdet.pipeline.cuda.thread import GpuThread
from uavdet.pipeline.interface import Encoded, Pass, View
from uavdet.pipeline.nms import Found
from uavdet_engines import cuda
from uavdet_engines.errors import UnavailableError
from uavdet_engines.network import DeviceNetwork

KEPT_SHAPES = 16  # of batch and canvas; each holds buffers and a graph

Check = Callable[[Callable[[NDArray[Any]], list[NDArray[Any]]]], None]


class CudaPipeline:
    def __init__(self, open_network: Callable[[], DeviceNetwork], batch: int, checks: Sequence[Check] = ()) -> None:
        """Each of `checks` is given a way to run the network, and raises if it does not trust the outputs."""
        self.batch = batch
        self.workers = 1
        self._thread = GpuThread(partial(_open_device, open_network, checks))
        self._jpeg, self.device = self._thread.call(lambda device: (device.jpeg, device.name))

    def load(self, image: Encoded | Pixels, views: Sequence[View]) -> DeviceImage | Pixels:
        if not isinstance(image, Encoded):
            return image
        return (self._jpeg and self._jpeg.decode(image)) or images.decode(*image)

    def run(self, passes: Sequence[Pass]) -> list[Found]:
        return self._thread.call(lambda device: device.run(passes))

    def close(self) -> None:
        self._jpeg = None
        self._thread.close()


class _Step:
    """The network and NMS for one shape of batch."""

    def __init__(self, kernels: Kernels, network: DeviceNetwork, batch: int, canvas: Size) -> None:
        gpu, shape = kernels.gpu, (batch, canvas.height, canvas.width, 3)
        self.canvases = gpu.allocate(batch * canvas.area * 3)
        self.selector = selector = Selector(kernels, *network.output_shapes(shape)[1])
        infer = network.bind(
            shape, self.canvases.address, [selector.boxes.address, selector.scores.address], gpu.stream
        )

        def enqueue() -> None:
            infer()
            selector.enqueue()

        self.replay = self._enqueue = enqueue  # kept beside the graph, which runs in the network's scratch memory
        if network.capturable:
            enqueue()
            gpu.synchronize()
            self.replay = gpu.capture(enqueue)


class _Device:
    """All that lives on the GPU's thread."""

    def __init__(self, kernels: Kernels, network: DeviceNetwork) -> None:
        self.gpu = kernels.gpu
        self._kernels = kernels
        self._network = network
        self._steps: dict[tuple[int, Size], _Step] = {}
        self.name = self.gpu.name
        self.jpeg: GpuJpegDecoder | None = None
        try:
            self.jpeg = open_decoder(self.gpu)
        except UnavailableError as error:
            self.name += f" (JPEG decoding on the CPU: {error})"

    def run(self, passes: Sequence[Pass]) -> list[Found]:
        canvas = passes[0].view.placement.canvas
        with self.gpu.checked():
            step = self._step(len(passes), canvas)
            for row, (picture, view, _) in enumerate(passes):
                pixels = picture.pixels if isinstance(picture, DeviceImage) else picture
                self._kernels.render(pixels, view, step.canvases.address + row * canvas.area * 3)
            step.selector.configure([row.selection for row in passes])
            step.replay()
            return step.selector.collect()

    def _step(self, batch: int, canvas: Size) -> _Step:
        step = self._steps.pop((batch, canvas), None)
        if step is None:
            with self.jpeg.paused() if self.jpeg else nullcontext():
                if len(self._steps) == KEPT_SHAPES:
                    del self._steps[next(iter(self._steps))]
                step = _Step(self._kernels, self._network, batch, canvas)
        self._steps[batch, canvas] = step  # last is newest
        return step

    def close(self) -> None:
        del self.jpeg, self._steps, self._kernels, self._network


@contextmanager
def _open_device(open_network: Callable[[], DeviceNetwork], checks: Sequence[Check]) -> Iterator[_Device]:
    with ExitStack() as stack:
        gpu = stack.enter_context(closing(cuda.Gpu()))
        stack.enter_context(gpu.checked())
        network = stack.enter_context(closing(open_network()))
        for check in checks:
            check(partial(cuda.run_network, gpu, network))
        yield stack.enter_context(closing(_Device(_checked_kernels(gpu), network)))


def _checked_kernels(gpu: cuda.Gpu) -> Kernels:
    kernels = Kernels(gpu)
    check_kernels(kernels)
    return kernels
