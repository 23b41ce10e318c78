"""Text, JSON and XML of label files, with errors that name the file and line."""

import json
import math
from collections.abc import Iterator
from pathlib import Path
from typing import Any
from xml.etree.ElementTree import Element, TreeBuilder
from xml.parsers import expat

from uavdet.errors import DatasetError

PLACE = "at line"  # the attribute in which `read_xml` keeps an element's file and line; no XML name has a space


def read_lines(path: Path) -> Iterator[tuple[str, str]]:
    """Each line that is not blank or a comment, after its place as `file:line`."""
    try:
        text = path.read_text(encoding="utf-8-sig")
    except UnicodeDecodeError as error:
        raise DatasetError(f"{path} is not UTF-8 text. Save it as UTF-8.") from error
    for line_number, line in enumerate(text.split("\n"), 1):
        if (line := line.strip()) and line.split()[0] != "#":  # `#REF!` is a fault, not a comment
            yield f"{path}:{line_number}", line


def number(value: object, place: str) -> float:
    try:
        parsed = float(str(value))
    except ValueError:
        parsed = math.nan
    if not math.isfinite(parsed):
        raise DatasetError(f"{place}: expected a number such as 12 or 0.5, not {value!r:.60}")
    return parsed


def index(value: float, count: int, what: str, place: str) -> int:
    if not (value.is_integer() and 0 <= value < count):
        raise DatasetError(f"{place}: {what} must be a whole number from 0 to {count - 1}, not {value:g}")
    return int(value)


def read_json(file: Path) -> Any:
    try:
        return json.loads(file.read_bytes())
    except json.JSONDecodeError as error:
        raise DatasetError(f"{file}:{error.lineno}: not valid JSON: {error.msg} (column {error.colno})") from error
    except UnicodeDecodeError as error:
        raise DatasetError(f"{file} is not UTF-8 text. Save it as UTF-8.") from error


def required(item: object, place: str, *keys: str) -> Any:
    """The value under the first of `keys` that a JSON object has."""
    for key in keys:
        if isinstance(item, dict) and item.get(key) is not None:
            return item[key]
    raise DatasetError(f"{place} has no `{keys[0]}`")


def items(parent: object, place: str, *keys: str) -> list[tuple[Any, str]]:
    """A JSON list's items, each with its place. These files are mostly one line long, so that is an index."""
    found = required(parent, place, *keys)
    if not isinstance(found, list):
        raise DatasetError(f"{place}: `{keys[0]}` must be a list")
    return [(item, f"{place}: {keys[0]}[{position}]") for position, item in enumerate(found)]


def read_xml(file: Path) -> Element:
    """The file's tree. ElementTree's own parser keeps no line numbers."""
    builder, parser = TreeBuilder(), expat.ParserCreate()

    def start(tag: str, attributes: dict[str, str]) -> None:
        builder.start(tag, {**attributes, PLACE: f"{file}:{parser.CurrentLineNumber}"})

    parser.StartElementHandler = start
    parser.EndElementHandler = builder.end
    parser.CharacterDataHandler = builder.data
    try:
        parser.Parse(file.read_bytes(), True)
    except expat.ExpatError as error:
        raise DatasetError(f"{file}:{error.lineno}: not valid XML: {expat.ErrorString(error.code)}") from error
    except (LookupError, ValueError) as error:
        raise DatasetError(f"{file}:1: {error}. Save it as UTF-8.") from error
    return builder.close()
