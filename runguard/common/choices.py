"""A choice among fixed words, as people type it: in any case, and with spaces around."""

from enum import Enum
from typing import Any, Literal, get_args, get_origin

from pydantic import BaseModel


def tidy_choices(annotation: Any, value: Any) -> Any:
    """The value with each choice spelt as its type spells it. Whatever matches none is left to validation."""
    origin, arguments = get_origin(annotation), get_args(annotation)
    if origin is Literal:
        return _choice(arguments, value)
    if origin is None and isinstance(annotation, type):
        if issubclass(annotation, Enum):
            return _choice(tuple(member.value for member in annotation), value)
        if issubclass(annotation, BaseModel) and isinstance(value, dict):
            fields = annotation.model_fields
            return {
                name: tidy_choices(fields[name].annotation, item) if name in fields else item
                for name, item in value.items()
            }
    if origin is dict and arguments and isinstance(value, dict):
        return {name: tidy_choices(arguments[1], item) for name, item in value.items()}
    if origin in (list, tuple, set, frozenset) and arguments and isinstance(value, list):
        return [tidy_choices(arguments[0], item) for item in value]
    if str not in arguments:  # a union that takes any text keeps it as it is
        for argument in arguments:
            value = tidy_choices(argument, value)
    return value


def _choice(choices: tuple[Any, ...], value: Any) -> Any:
    if not isinstance(value, str) or value in choices:
        return value
    typed = value.strip()
    meant = [
        choice for choice in choices if isinstance(choice, str) and choice.casefold() == typed.casefold()
    ]
    return meant[0] if len(meant) == 1 else typed
