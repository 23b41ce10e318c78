"""Probes stored in an ONNX file's metadata, so that an engine can be verified without running the graph."""

import hashlib
from collections.abc import Sequence

import onnx
from pydantic import ValidationError

from uavdet.artifacts.parity import Probe, reference_network
from uavdet.artifacts.versioned import Versioned, parse_versioned
from uavdet.errors import ModelError
from uavdet.geometry import Size
from uavdet_engines.numpy_cpu import NumpyNetwork

METADATA_KEY = "uavdet.probes"


class Stamp(Versioned):
    graph_sha256: str  # tools that edit a graph keep its metadata
    probes: tuple[Probe, ...]


def stamped(graph: bytes, sizes: Sequence[Size]) -> bytes:
    """The graph, with what it gives at each of `sizes` in its metadata: about 9 kB a size. Stamp it last."""
    model = onnx.load_from_string(graph)
    run = reference_network(graph).run
    probes = _stamped_probes(model)
    probes |= {size: Probe.take(run, size, "The ONNX graph") for size in sizes if size not in probes}
    stamp = Stamp(graph_sha256=_digest(model), probes=tuple(probes.values()))
    onnx.helper.set_model_props(model, _metadata(model) | {METADATA_KEY: stamp.model_dump_json()})
    return bytes(model.SerializeToString())


def probes_of(graph: bytes, sizes: Sequence[Size]) -> tuple[Probe, ...]:
    """What the graph gives at each size: as stamped, or else computed in NumPy. ONNX Runtime is never loaded."""
    probes = _stamped_probes(onnx.load_from_string(graph))
    if missing := [size for size in sizes if size not in probes]:
        run = NumpyNetwork(graph).run
        probes |= {size: Probe.take(run, size, "The ONNX graph") for size in missing}
    return tuple(probes[size] for size in sizes)


def _stamped_probes(model: onnx.ModelProto) -> dict[Size, Probe]:
    try:
        stamp = parse_versioned(Stamp, _metadata(model).get(METADATA_KEY, ""), "The stamp")
    except (ModelError, ValidationError):  # missing, damaged or from a later release: it only saves time
        return {}
    return {probe.size: probe for probe in stamp.probes} if stamp.graph_sha256 == _digest(model) else {}


def _metadata(model: onnx.ModelProto) -> dict[str, str]:
    return {entry.key: entry.value for entry in model.metadata_props}


def _digest(model: onnx.ModelProto) -> str:
    return hashlib.sha256(model.graph.SerializeToString()).hexdigest()
