"""Failures that a user can fix. Each message names the cause in a line or two."""

from uavdet_engines.errors import UavdetError as UavdetError


class OptionError(UavdetError, ValueError):
    """A setting or request parameter makes no sense."""


class ImageError(UavdetError, ValueError):
    """An image or video is empty, cut off, damaged or of another kind."""


class SeveralPicturesError(ImageError):
    """A file that was given as one image holds several: pages, or the frames of an animation."""


class LimitError(UavdetError, ValueError):
    """Input is past a stated limit."""


class OutputError(UavdetError):
    """An annotated copy cannot be written."""


class DatasetError(UavdetError):
    """A data set cannot be read."""


class ModelError(UavdetError):
    """A model cannot be found, read, exported or trusted."""


class InferenceError(UavdetError):
    """The network ran, but its output cannot be used."""
