"""Stored JSON that states its format version."""

from typing import TypeVar

from pydantic import BaseModel, ValidationError

from uavdet.errors import ModelError

Stored = TypeVar("Stored", bound="Versioned")


class Versioned(BaseModel):
    """A subclass's default `format_version` is the newest that it reads."""

    format_version: int = 1


def parse_versioned(kind: type[Stored], text: str | bytes, origin: object) -> Stored:
    """The version is read first, so that a later format is not taken for damage, which raises ValidationError."""
    version = Versioned.model_validate_json(text).format_version
    if version > kind.model_fields["format_version"].default:
        raise ModelError(f"{origin} has format version {version}, which needs a newer uavdet.")
    return kind.model_validate_json(text)


def first_fault(error: ValidationError) -> str:
    fault = error.errors()[0]
    return f"{'.'.join(map(str, fault['loc'])) or 'JSON'}: {fault['msg']}"
