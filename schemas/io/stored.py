"""Versioned JSON files: strict models, stable bytes, and clear errors for a damaged or newer file."""

import json
from typing import Any, TypeVar

import pydantic

from shardwright.schemas.errors import ShardwrightError
from shardwright.schemas.io import storage

M = TypeVar("M", bound="Stored")

_ENCODER = json.JSONEncoder(ensure_ascii=False, allow_nan=False)


class Stored(pydantic.BaseModel):
    """A frozen model that is stored as JSON. Unknown fields are errors, because they may change what others mean."""

    model_config = pydantic.ConfigDict(frozen=True, extra="forbid", defer_build=True, allow_inf_nan=False)

    def replace(self: M, **changes: Any) -> M:
        return self.model_copy(update=changes)

    def to_json(self) -> bytes:
        """Serialize deterministically, with one field on each line and each list of scalars on a single line."""
        return (_render(self.model_dump(mode="json", exclude_none=True), "") + "\n").encode()


def _render(value: Any, indent: str) -> str:
    inner = indent + "  "
    if isinstance(value, dict) and value:
        fields = (f"{inner}{_render(key, inner)}: {_render(item, inner)}" for key, item in value.items())
        return "{\n" + ",\n".join(fields) + f"\n{indent}}}"
    if isinstance(value, list) and value and isinstance(value[0], dict):
        return "[\n" + ",\n".join(inner + _render(item, inner) for item in value) + f"\n{indent}]"
    return str(value) if type(value) is int else _ENCODER.encode(value)


def first_problem(error: pydantic.ValidationError) -> str:
    """Describe the first validation error on one line."""
    problem = error.errors()[0]
    message = problem["msg"].removeprefix("Value error, ")
    return f"{'.'.join(map(str, problem['loc']))}: {message}" if problem["loc"] else message


def load(model: type[M], path: str, *, what: str, newest: int, remedy: str) -> M:
    """Read a file whose `format_version` is at most `newest`. `what` and `remedy` go into errors."""
    return validate(model, read_fields(path, what=what, newest=newest, remedy=remedy), path, what=what, remedy=remedy)


def read_fields(path: str, *, what: str, newest: int, remedy: str) -> dict[str, Any]:
    data = storage.read(path)
    try:
        fields = json.loads(data)
    except json.JSONDecodeError as error:
        raise ShardwrightError(
            f"{path}:{error.lineno}:{error.colno}: the {what} is not valid JSON ({error.msg}). {remedy}"
        ) from None
    except (ValueError, RecursionError):
        raise ShardwrightError(f"{path}: the {what} is not valid JSON. {remedy}") from None
    version = fields.get("format_version") if isinstance(fields, dict) else None
    if type(version) is not int:
        raise ShardwrightError(f"{path}: this is not a {what}: it has no format_version. {remedy}")
    if version > newest:
        raise ShardwrightError(
            f"{path}: the {what} has format version {version}, and this Shardwright knows up to {newest}. "
            "Upgrade Shardwright."
        )
    return fields


def validate(model: type[M], fields: dict[str, Any], path: str, *, what: str, remedy: str) -> M:
    try:
        return model.model_validate(fields)
    except pydantic.ValidationError as error:
        raise ShardwrightError(f"{path}: the {what} is damaged: {first_problem(error)}. {remedy}") from None
