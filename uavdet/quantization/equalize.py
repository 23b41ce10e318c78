"""Evens out the ranges of a tensor's channels, without changing what the graph computes (Nagel et al., 2019).

int8 gives a tensor one range. In MobileNets some channels are many times as large as the rest, which are then
rounded coarsely. ReLU, sums and resizing commute with a positive factor, so one convolution can divide a channel by
a factor that the next ones multiply it by again.
"""

from collections import Counter
from collections.abc import Iterator, Mapping

import numpy as np
from numpy.typing import NDArray
from onnx import GraphProto, NodeProto, numpy_helper

_COMMUTING = ("Relu", "Add", "Resize", "MaxPool", "Concat")
DENSE_STRENGTH = 0.6  # at 1, a dense reader's weights would become as uneven as the channels were
LARGEST_SHIFT = 6  # in bits, so that an idle channel's weights stay within FP16

Channels = NDArray[np.intp]


class ChannelGroups:
    """Numbers the channels that convolutions give. Channels that are added to each other share a number."""

    def __init__(self, graph: GraphProto) -> None:
        # Layers that share weights, as a head does across pyramid levels, cannot each rescale them.
        readers = Counter(name for node in graph.node for name in node.input)
        self._weights = {tensor.name: tensor for tensor in graph.initializer if readers[tensor.name] == 1}
        self._convolutions = [node for node in graph.node if self._is_plain_or_depthwise(node)]
        self._numbers: dict[str, Channels] = {}
        self._count = 0
        pinned = [output.name for output in graph.output]
        for node in graph.node:
            if not self._follow(node):
                pinned += node.input
        self._fixed = np.zeros(self._count, bool)
        for name in self._numbers.keys() & pinned:
            self._fixed[self._numbers[name]] = True

    def is_free(self, name: str) -> bool:
        """Whether all of a tensor's channels can be rescaled."""
        return name in self._numbers and not self._fixed[self._numbers[name]].any()

    def free_inputs(self) -> list[str]:
        return list(dict.fromkeys(node.input[0] for node in self._convolutions if self.is_free(node.input[0])))

    def equalize(self, peaks: Mapping[str, NDArray[np.float32]]) -> None:
        """Rescale the graph's weights. `peaks` has each channel's usual peak, for all of `free_inputs`."""
        peak, strength = np.zeros(self._count), np.full(self._count, DENSE_STRENGTH)
        for name, values in peaks.items():
            np.maximum.at(peak, self._numbers[name], values)
        for node in self._convolutions:
            if _groups(node) > 1 and node.input[0] in peaks:
                strength[self._numbers[node.input[0]]] = 1
        live = peak > 0
        shifts = np.zeros(self._count)
        shifts[live] = strength[live] * np.log2(peak[live] / np.median(peak[live]))
        factors = 2 ** shifts.round().clip(-LARGEST_SHIFT, LARGEST_SHIFT)  # powers of two change no digit
        for node in self._convolutions:
            for name, gain in self._gains(node, factors):
                values = numpy_helper.to_array(self._weights[name])
                self._weights[name].CopyFrom(numpy_helper.from_array((values * gain).astype(np.float32), name))

    def _gains(self, node: NodeProto, factors: NDArray[np.float64]) -> Iterator[tuple[str, NDArray[np.float64]]]:
        source, kernel, *bias = node.input
        if source in self._numbers:
            gain = factors[self._numbers[source]][:, None, None]
            yield kernel, gain[:, None] if _groups(node) > 1 else gain
        gain = 1 / factors[self._numbers[node.output[0]]]
        yield kernel, gain[:, None, None, None]
        yield from ((name, gain) for name in bias)

    def _is_plain_or_depthwise(self, node: NodeProto) -> bool:
        if node.op_type != "Conv" or not all(name in self._weights for name in node.input[1:]):
            return False
        shape = self._weights[node.input[1]].dims
        return len(shape) == 4 and _groups(node) in (1, shape[0] if shape[1] == 1 else 1)

    def _follow(self, node: NodeProto) -> bool:
        """Number a node's output. False if the node would notice rescaled inputs."""
        if self._is_plain_or_depthwise(node):
            first, self._count = self._count, self._count + self._weights[node.input[1]].dims[0]
            self._numbers[node.output[0]] = np.arange(first, self._count)
            return True
        sources = node.input if node.op_type in ("Add", "Concat") else node.input[:1]
        if node.op_type not in _COMMUTING or not all(name in self._numbers for name in sources):
            return node.op_type == "Shape"
        numbers = [self._numbers[name] for name in sources]
        if node.op_type == "Concat":
            if node.attribute[0].i != 1:
                return False
            numbers = [np.concatenate(numbers)]
        elif node.op_type == "Add":
            if len(numbers[0]) != len(numbers[1]):
                return False
            self._merge(*sources)
        self._numbers[node.output[0]] = numbers[0]
        return True

    def _merge(self, kept: str, replaced: str) -> None:
        renumbered = np.arange(self._count)
        renumbered[self._numbers[replaced]] = self._numbers[kept]
        self._numbers = {name: renumbered[numbers] for name, numbers in self._numbers.items()}


def _groups(node: NodeProto) -> int:
    return next((int(attribute.i) for attribute in node.attribute if attribute.name == "group"), 1)
