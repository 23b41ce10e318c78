"""What /metrics reports. Labels come from the operator and the code, never from a client."""

from collections.abc import Callable

from prometheus_client import CollectorRegistry, Counter, Gauge, Histogram, ProcessCollector, generate_latest

_SECONDS = (0.0005, 0.001, 0.0025, 0.005, 0.01, 0.025, 0.05, 0.1, 0.25, 0.5, 1, 2.5, 5, 10)


class Metrics:
    def __init__(self) -> None:
        self._registry = registry = CollectorRegistry()
        ProcessCollector(registry=registry)
        self._stages = Histogram(
            "uavdet_stage_seconds", "Time of an image in each stage.", ["stage"], buckets=_SECONDS, registry=registry
        )
        self.responses = Counter("uavdet_responses", "Answers to POST /v1/detect.", ["status"], registry=registry)
        self.stream_answered = Counter("uavdet_stream_answered", "Frames answered on streams.", registry=registry)
        self.stream_dropped = Counter("uavdet_stream_dropped", "Frames skipped on streams.", registry=registry)
        self.source_answered = self._source_counter("answered", "Frames of a source that were answered.")
        self.source_dropped = self._source_counter("dropped", "Frames of a source that were skipped.")
        self.source_damaged = self._source_counter("damaged", "Pictures of a source in which lost data was concealed.")
        self.source_undecodable = self._source_counter("undecodable", "Frames of a source that gave no picture.")
        self.source_reconnects = self._source_counter("reconnects", "Times that a source was opened again.")
        self.source_unrecorded = self._source_counter("unrecorded", "Results that could not be recorded.")
        self.source_crops_lost = self._source_counter("crops_lost", "Crops that could not be recorded.")
        self.source_state = Gauge(
            "uavdet_source_state", "1 for the state that a source is in.", ["source", "state"], registry=registry
        )
        self.source_condition = Gauge(
            "uavdet_source_condition",
            "1 for the condition of its pictures.",
            ["source", "condition"],
            registry=registry,
        )

    def observe(self, stage: str, seconds: float) -> None:
        self._stages.labels(stage).observe(seconds)

    def gauge(self, name: str, meaning: str, read: Callable[[], float]) -> None:
        Gauge(f"uavdet_{name}", meaning, registry=self._registry).set_function(read)

    def render(self) -> bytes:
        return generate_latest(self._registry)

    def _source_counter(self, name: str, meaning: str) -> Counter:
        return Counter(f"uavdet_source_{name}", meaning, ["source"], registry=self._registry)
