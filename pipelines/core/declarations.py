"""How an option is declared. Its flag, its keyword and its line in the manual are all made from that declaration.

Nothing slow is imported here, in `options` or in `request`, since `prep` reads its flags before it starts Beam.
"""

import dataclasses
import enum
import math
import os
import re
import types
import typing
from collections.abc import Callable, Mapping, Sequence
from typing import Any, Literal

from shardwright.schemas.errors import UsageError, literal, option, quote
from shardwright.schemas.format import naming
from shardwright.schemas.formatting import parse_image_size, parse_size

EXAMPLE_SPLIT = {"train": 0.8, "dev": 0.2}
"""A value of `split` for messages to show."""


class Command(enum.Flag):
    """The commands and functions that take options."""

    TO_TFRECORD = enum.auto()
    WRITE_DATASET = enum.auto()
    BUILD_VOCAB = enum.auto()
    INFER_SCHEMA = enum.auto()
    ADOPT = enum.auto()
    VERIFY = enum.auto()


@dataclasses.dataclass(frozen=True)
class Form:
    """How a value is given, if that differs from how it is held. Both functions take the option's name first."""

    keyword_type: str
    from_keyword: Callable[[str, Any], Any] = lambda _, value: value
    from_flag: Callable[[str, Any], Any] = lambda _, value: value
    """Turns the text of the flag, or the texts of a repeated one, into the keyword's value."""
    is_repeated: bool = False
    has_flag: bool = True


@dataclasses.dataclass(frozen=True)
class Option:
    name: str
    annotation: Any
    default: Any
    heading: str
    help: str
    """It names other options with `option`, and so reads well as a flag's help and as a keyword's."""
    commands: Command
    metavar: str | None
    form: Form | None
    default_text: str | None

    @property
    def value_type(self) -> Any:
        """The annotation without `None`."""
        is_union = typing.get_origin(self.annotation) in (typing.Union, types.UnionType)
        return typing.get_args(self.annotation)[0] if is_union else self.annotation

    @property
    def choices(self) -> tuple[str, ...]:
        return typing.get_args(self.value_type) if typing.get_origin(self.value_type) is Literal else ()

    @property
    def is_switch(self) -> bool:
        return self.annotation is bool

    @property
    def keyword_type(self) -> str:
        if self.is_switch:
            return "bool"
        if self.form:
            return f"{self.form.keyword_type} | None"
        return f"{f'Literal{list(self.choices)}' if self.choices else self.value_type.__name__} | None"

    @property
    def description(self) -> str:
        has_default = not (self.is_switch or self.default in (None, ()))
        default = self.default_text or (literal(self.default) if has_default else None)
        return f"{self.help} The default is {default}." if default else self.help


def declare(
    default: Any,
    heading: str,
    commands: Command,
    help: str,
    *,
    metavar: str | None = None,
    form: Form | None = None,
    default_text: str | None = None,
    **bounds: float,
) -> Any:
    """A field of a dataclass that is an option. `bounds` are pydantic's `ge` and `le`."""
    declared = heading, help, commands, metavar, form, default_text
    return dataclasses.field(default=default, metadata={"option": declared, **bounds})


def options_of(group: type) -> list[Option]:
    fields = (field for field in dataclasses.fields(group) if "option" in field.metadata)
    return [Option(field.name, field.type, field.default, *field.metadata["option"]) for field in fields]


def one_or_many(value: Any) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else [value]


def as_path(name: str, value: Any) -> str:
    if not (isinstance(value, str | os.PathLike) and isinstance(path := os.fspath(value), str) and path):
        raise UsageError(f"{option(name)} takes a path, and was given {literal(value)}.")
    return path


def check_split_name(name: str) -> str:
    if not naming.is_split_name(name):
        raise UsageError(f"{quote(name)} cannot name a split. Use letters, digits and _, and not `all`.")
    return name


def pairs_in(texts: Sequence[str], example: str) -> list[tuple[str, str]]:
    """The name and the value of each `NAME=VALUE`."""
    pairs = [text.partition("=")[::2] for text in texts]
    for text in (text for text, pair in zip(texts, pairs, strict=True) if not all(pair)):
        raise UsageError(f"{quote(text)} needs a name and a value, as in {example}.")
    return pairs


def mapping(example: dict[str, Any]) -> Form:
    """A dict of strings, or of lists of strings if the example has one."""
    has_lists = isinstance(next(iter(example.values())), list)

    def from_flag(name: str, texts: Sequence[str]) -> list[tuple[str, Any]]:
        return [(key, text.split(",") if has_lists else text) for key, text in pairs_in(texts, option(name, example))]

    return Form(
        f"Mapping[str, {'Sequence[str]' if has_lists else 'str'}]",
        lambda _, value: tuple(value.items()) if isinstance(value, Mapping) else value,
        from_flag,
        is_repeated=True,
    )


def _image_size(name: str, value: Any) -> int | tuple[int, int]:
    size = parse_image_size(value, name)
    return size if isinstance(value, list | tuple) or not str(value).isdigit() else size[0]


def _compression(name: str, value: Any) -> str | None:
    if value not in ("none", "gzip"):
        raise UsageError(f"{option(name)} cannot be {quote(value)}. Choose gzip or none.")
    return None if value == "none" else value


def _shares_in_flag(name: str, text: str) -> dict[str, int | float | str]:
    """Parse `train=0.8,dev=0.2`, `train=55000,dev=5000` or `train=rest,dev=5000`."""
    shares: dict[str, int | float | str] = {}
    for part in text.split(","):
        split, _, value = (word.strip() for word in part.partition("="))
        if not re.fullmatch(r"rest|[0-9]+|[0-9]*\.[0-9]+", value) or split in shares:
            raise UsageError(
                f"{option(name)} cannot use {quote(part)}. Give each split once, with a fraction, a count or `rest`, "
                "as in train=0.8,dev=0.2."
            )
        shares[split] = value if value == "rest" else float(value) if "." in value else int(value)
    return shares


def _checked_shares(name: str, value: Any) -> tuple[tuple[str, Any], ...]:
    shares: list[Any] = list(value.values()) if isinstance(value, Mapping) else [None]
    numbers = [share for share in shares if share != "rest"]
    kinds = {float if isinstance(number, float) else type(number) for number in numbers}
    if not kinds <= {int, float}:
        raise UsageError(
            f"{option(name)} takes a fraction, a count or `rest` for each split, as in {option(name, EXAMPLE_SPLIT)}."
        )
    rests = len(shares) - len(numbers)
    if rests > 1 or len(kinds) > 1 or not all(number > 0 for number in numbers):
        raise UsageError(f"{option(name)} takes all fractions or all counts, each above 0, and at most one `rest`.")
    total = sum(numbers)
    if kinds == {float} and (total >= 1 if rests else not math.isclose(total, 1, abs_tol=1e-6)):
        raise UsageError(f"The fractions in {option(name)} add up to {total:g}. With any `rest`, they must make 1.")
    return tuple((check_split_name(str(split)), share) for split, share in value.items())


PATH = Form("FilePath", as_path)
PATHS = Form(
    "FilePath | Sequence[FilePath]",
    lambda name, value: tuple(as_path(name, path) for path in one_or_many(value)),
    is_repeated=True,
)
NAMES = Form("str | Sequence[str]", lambda _, value: (value,) if isinstance(value, str) else value, is_repeated=True)
COLUMN_LIST = dataclasses.replace(NAMES, from_flag=lambda _, texts: ",".join(texts).split(","))
"""As `NAMES`, and a flag may also give several with commas between them."""
DELIMITER = Form("str", lambda _, value: "\t" if value in ("tab", "\\t") else value)
BYTE_SIZE = Form("int | str", lambda _, value: parse_size(value) if isinstance(value, str) else value)
IMAGE_SIZE = Form("int | tuple[int, int] | str", _image_size)
NUMBER_RANGE = Form("tuple[float, float] | str", lambda _, value: value.split(",") if isinstance(value, str) else value)
COMPRESSION = Form("Literal['none', 'gzip']", _compression)
SHARES = Form("Mapping[str, int | float | Literal['rest']]", _checked_shares, _shares_in_flag)
