"""Input as low-code tools really send it: other spellings, JSON inside strings, and templates left unfilled."""

import re
from collections.abc import Mapping
from functools import lru_cache
from typing import Annotated, Any, ClassVar, TypeVar, get_origin

from pydantic import BaseModel, BeforeValidator, ConfigDict, Field, ValidationError, model_validator
from pydantic_core import PydanticCustomError

from runguard.checks import installed_checks
from runguard.checks.base import MAX_COUNT
from runguard.common.bodies.large_bodies import allowance
from runguard.common.bodies.lenient_json import JsonError, parse_embedded, parse_json
from runguard.common.masking.stand_ins import with_stand_ins
from runguard.common.numbers import read_count
from runguard.web.errors import invalid

MAX_ID_CHARACTERS = 256
_MOST_ITEMS = 10_000  # in comma-separated text; the rest stays one item, which no list accepts
_MOST_SETTINGS = 20_000
_UNKNOWN_FIELDS_KEPT = 100
_LOOKUPS = frozenset({"id", "session_id", "customer_id", "model", "tool_name", "q"})

_TEMPLATE = re.compile(
    r"\s*(?:=?\{\{(?:(?!\}\}).){0,300}\}\}\}?|\[object Object\](?:,\[object Object\])*)\s*", re.S
)
# In an id, a template is a mistake wherever it stands. Dify leaves bare names such as sys.conversation_id.
_TEMPLATE_IN_ID = re.compile(
    r"\{\{.*\}\}|\$\{.*\}|\[object Object\]|^(?:undefined|(?:sys|\d{13})\.[a-z]+_id)$"
)
_ADVICE = {
    "missing": "it is required",
    "finite_number": "it must be a finite number",
    "decimal_parsing": "it must be a number such as 0.25",
    "int_parsing": "it must be a whole number such as 1200",
    "model_type": "it must be a JSON object",
    "dict_type": "it must be a JSON object",
    "list_type": "it must be a JSON list",
}

ModelT = TypeVar("ModelT", bound=BaseModel)


def is_template(value: Any) -> bool:
    if type(value) is not str or value[:1] not in "{[= \n" or len(value) > 2000:
        return False
    return _TEMPLATE.fullmatch(value) is not None


def is_unresolved_id(value: str) -> bool:
    if "{" not in value and "[" not in value and not value.endswith(("_id", "undefined", "\n")):
        return False  # several times quicker than the pattern
    return _TEMPLATE_IN_ID.search(value, 0, MAX_ID_CHARACTERS + 1) is not None


def unresolved(value: str) -> str:
    if "[object Object]" in value:
        return "it holds [object Object], so an object was turned into text. Send it through JSON.stringify"
    return (
        f"{value.strip()[:80]} is a template that was never filled in. Use a variable that exists at this point "
        "of the flow"
    )


def snake_case(name: str) -> str:
    return _snake_case(name) if len(name) <= 64 else name


@lru_cache(maxsize=1024)
def _snake_case(name: str) -> str:
    return re.sub(r"(?<=[a-z0-9])(?=[A-Z])|[ -]", "_", name.strip()).lower()


def as_list(value: Any) -> Any:
    """A list from a list, its JSON, comma-separated text or a lone value."""
    value = parse_embedded(value)
    if isinstance(value, str):
        return [part.strip() for part in value.split(",", _MOST_ITEMS) if part.strip()]
    return value if isinstance(value, list) else [value]


def at_most(count: int) -> BeforeValidator:
    """Pydantic's own limit on an object's size applies only after it has validated every member."""

    def check(value: Any) -> Any:
        if isinstance(value, dict | list) and len(value) > count:
            raise ValueError(f"it must have at most {count} items")
        return value

    return BeforeValidator(check)


def _as_id(value: Any) -> Any:
    if type(value) is str:
        if is_unresolved_id(value):
            raise ValueError(unresolved(value))
        return with_stand_ins(value.strip())
    if type(value) is float and value.is_integer():
        return str(int(value))
    return str(value) if type(value) in (int, float) else value


def with_ids_as_stored(fields: Mapping[str, str]) -> dict[str, str]:
    """A path's or a query's fields, with their ids as the doors store them: trimmed, and with stand-ins."""
    return {
        name: with_stand_ins(value.strip()) if name in _LOOKUPS else value for name, value in fields.items()
    }


def _structured(value: Any) -> Any:
    if not isinstance(value, str):
        return value
    try:
        return parse_embedded(parse_json(value, allowance()))
    except JsonError as error:
        raise ValueError(
            f"it must be a JSON object or list, and this text is not valid JSON ({error})"
        ) from None


Id = Annotated[str, Field(min_length=1, max_length=MAX_ID_CHARACTERS), BeforeValidator(_as_id)]
Count = Annotated[int, Field(ge=0, le=MAX_COUNT), BeforeValidator(read_count)]
Structured = BeforeValidator(_structured)


class Lenient(BaseModel):
    """Unknown fields are kept in `model_extra`, so that the caller can be warned."""

    model_config = ConfigDict(extra="allow")
    synonyms: ClassVar[dict[str, str]] = {}

    @model_validator(mode="before")
    @classmethod
    def _tidy(cls, data: Any) -> Any:
        if type(data) is not dict:
            return data
        known = cls.__pydantic_fields__
        tidy: dict[str, Any] = {}
        for name, value in data.items():
            if value is None or value == "":
                continue
            if name not in known:
                meant = snake_case(name)
                meant = cls.synonyms.get(meant, meant)
                if meant not in known or data.get(meant) not in (None, ""):
                    if len(tidy) < _UNKNOWN_FIELDS_KEPT:
                        tidy[name] = None
                    continue
                name = meant
            if is_template(value):
                raise PydanticCustomError(
                    "template", "{problem}", {"problem": unresolved(value), "field": name}
                )
            tidy[name] = value
        return tidy


def validate(model: type[ModelT], data: Any) -> ModelT:
    """Raises an ApiError that names the first wrong field."""
    try:
        return model.model_validate(data)
    except ValidationError as failure:
        error = failure.errors(include_url=False, include_input=False)[0]
    path = [*error["loc"], *([error["ctx"]["field"]] if error["type"] == "template" else [])]
    field = "".join(f"[{part}]" if isinstance(part, int) else f".{part[:80]}" for part in path).lstrip(".")
    problem = _ADVICE.get(error["type"]) or error["msg"].removeprefix("Value error, ")
    raise invalid(field or "body", re.sub(r"^(?:Input|String|List|Dictionary) should", "it must", problem))


def tidy_policy(document: dict[str, Any], field: str = "") -> dict[str, Any]:
    """A policy or overrides with their names and lists as the policy models expect them."""
    checks = installed_checks()
    _refuse_bulk(document, field)
    tidy = _tidy_settings(document, field)
    for name, settings in tidy.items():
        if name in checks and isinstance(settings := parse_embedded(settings), dict):
            _refuse_bulk(settings, field)
            tidy[name] = section = _tidy_settings(settings, f"{field}{name}.")
            for setting, value in section.items():
                info = checks[name].Settings.model_fields.get(setting)
                is_list = info is not None and get_origin(info.annotation) in (list, tuple, set, frozenset)
                section[setting] = as_list(value) if is_list else parse_embedded(value)
    _refuse_bulk(tidy, field)
    return tidy


def _refuse_bulk(settings: dict[str, Any], field: str) -> None:
    unread: list[Any] = [settings]
    count = 0
    while unread:
        if isinstance(value := unread.pop(), dict | list):
            if (count := count + len(value)) > _MOST_SETTINGS:
                raise invalid(
                    field.rstrip(".") or "policy", f"it must hold at most {_MOST_SETTINGS:,} values"
                )
            unread.extend(value.values() if isinstance(value, dict) else value)


def _tidy_settings(settings: dict[str, Any], field: str) -> dict[str, Any]:
    tidy = {snake_case(name): value for name, value in settings.items() if value is not None and value != ""}
    for name, value in tidy.items():
        if is_template(value):
            raise invalid(f"{field}{name[:80]}", unresolved(value))
    return tidy
