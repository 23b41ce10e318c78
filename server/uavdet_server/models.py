"""The models that one server holds, by name."""

import logging
from collections.abc import Iterator, Mapping
from contextlib import ExitStack, contextmanager
from dataclasses import dataclass

import numpy as np

from uavdet.cli import split_model_name
from uavdet.detector import Detector
from uavdet.errors import OptionError
from uavdet.options import Options
from uavdet_server.settings import Settings

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class ServedModel:
    name: str
    detector: Detector
    defaults: Options

    def options(self, given: Mapping[str, object]) -> Options:
        """The server's defaults, with those of `given` that are options in their place."""
        changes = {name: value for name, value in given.items() if name in Options.model_fields}
        return self.detector.resolve(self.defaults.updated(**changes)) if changes else self.defaults


class Models:
    """The first is the default."""

    def __init__(self, detectors: Mapping[str, Detector], defaults: Options) -> None:
        self._models = {name: ServedModel(name, one, one.resolve(defaults)) for name, one in detectors.items()}

    def __iter__(self) -> Iterator[ServedModel]:
        return iter(self._models.values())

    def get(self, name: str | None) -> ServedModel:
        if name is None:
            return next(iter(self))
        if name not in self._models:
            raise OptionError(f"this server has no model {name[:80]!r}. It has: {', '.join(self._models)}. See --model")
        return self._models[name]


@contextmanager
def open_models(settings: Settings) -> Iterator[Models]:
    detectors: dict[str, Detector] = {}
    with ExitStack() as stack:
        for text in settings.model:
            given_name, model = split_model_name(text)
            detector = Detector(
                model,
                size=settings.size,
                backend=settings.backend,
                precision=settings.precision,
                class_names=settings.class_names,
            )
            stack.enter_context(detector)
            name = given_name or detector.manifest.name
            if name in detectors:
                raise OptionError(f"Two models are named {name}. Name them with --model NAME=MODEL.")
            log.info("%s on %s (%s, %s)", name, detector.device, detector.backend, detector.precision)
            detector(np.zeros((9, 16, 3), np.uint8))  # so that the first video frame does not wait for a compiler
            detectors[name] = detector
        yield Models(detectors, settings)
