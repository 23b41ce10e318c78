"""Compares class and file names as users type them."""

import unicodedata


def class_key(name: str) -> str:
    """What is compared of a class name: `Awning_Tricycle` is `awning-tricycle`."""
    return " ".join(fold(name).replace("-", " ").replace("_", " ").split())


def fold(text: str) -> str:
    """Text without the differences of case and accent encoding that copying between systems brings."""
    return unicodedata.normalize("NFC", text).casefold()
