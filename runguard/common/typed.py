"""Settings and filters as people type them."""

import unicodedata
from typing import Any

from pydantic import BaseModel, ValidationInfo, field_validator

from runguard.common.choices import tidy_choices
from runguard.common.numbers import read_count, read_number


class Typed(BaseModel):
    """Its choices may come in any letter case, and its numbers with separators or a unit."""

    @field_validator("*", mode="before")
    @classmethod
    def _as_meant(cls, value: Any, info: ValidationInfo) -> Any:
        name = info.field_name or ""
        kind: Any = cls.model_fields[name].annotation
        if kind in (int, int | None):
            return read_count(value, name)
        if kind in (float, float | None):
            return read_number(value, name)
        if kind in (bool, bool | None) and isinstance(value, str):
            return value.strip()
        return tidy_choices(kind, value)


def fold(text: str) -> str:
    """The same for texts that differ only in letter case or in their spaces."""
    return " ".join(unicodedata.normalize("NFKC", text).casefold().split())
