"""Compares class and file names as users type them."""

import unicodedata
from collections.abc import Iterable, Sequence

from uavdet.errors import OptionError


def class_key(name: str) -> str:
    """What is compared of a class name: `Awning_Tricycle` is `awning-tricycle`."""
    return " ".join(fold(name).replace("-", " ").replace("_", " ").split())


def fold(text: str) -> str:
    """Text without the differences of case and accent encoding that copying between systems brings."""
    return unicodedata.normalize("NFC", text).casefold()


def class_mask(classes: Sequence[str], wanted: Iterable[str] | None) -> list[bool]:
    """For each of a model's classes, whether `wanted` gives its name or id. None wants all."""
    if wanted is None:
        return [True] * len(classes)
    ids = {_class_id(classes, name) for name in wanted}
    return [class_id in ids for class_id in range(len(classes))]


def _class_id(classes: Sequence[str], name: str) -> int:
    if name in classes:
        return classes.index(name)
    for class_id, known in enumerate(classes):
        if class_key(name) == class_key(known) or name == str(class_id):
            return class_id
    raise OptionError(f"the model has no class {name!r}. It has: {', '.join(classes)}")


def spreadsheet_text(name: str) -> str:
    """A name as a CSV field that a spreadsheet will not run as a formula."""
    return "'" + name if name.lstrip().startswith(("=", "+", "-", "@")) else name
