"""Failures of a runtime, worded for the user."""


class UavdetError(Exception):
    """The base of all uavdet's errors. It is defined here, as this package may not import `uavdet`."""


class EngineError(UavdetError):
    """A network could not be built, loaded or run."""


class UnavailableError(EngineError):
    """A runtime or device is missing. The message says how to get it."""
