"""Checking the API's keyword arguments, and turning them into a `Request` and an `Execution`."""

import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import pyarrow as pa
import pydantic

from shardwright.pipelines.core.options import EXAMPLE_SPLIT, Options, SplitShare
from shardwright.pipelines.core.request import Execution, InputPattern, InputTable, Request, check_split_name
from shardwright.pipelines.core.user_code import packing
from shardwright.pipelines.core.user_code.packing import PackedTransform
from shardwright.reader.media.request import parse_image_size
from shardwright.schemas.errors import UsageError, literal, option, quote
from shardwright.schemas.formatting import parse_size

FilePath = str | os.PathLike[str]
Names = str | Sequence[str]
BatchFunction = Callable[[pa.RecordBatch], pa.RecordBatch]
Transforms = BatchFunction | Sequence[BatchFunction]

_PATHS = ("split_file", "embeddings", "schema", "like", "media_folder")
_SWITCHES = ("append", "overwrite", "allow_overlap")
_NAME_LISTS = ("columns", "drop", "text", "categorical", "keep", "sheet")


def make_request(inputs: Any, output: Any, keywords: Mapping[str, Any]) -> Request:
    """`keywords` may hold any of the API's. One that is None counts as not given, and so does a default bool."""
    given = {name: value for name, value in keywords.items() if value is not None}
    fields: dict[str, Any] = {name: _path(name, given[name]) for name in given.keys() & _PATHS}
    fields |= {name: bool(given[name]) for name in given.keys() & _SWITCHES}
    fields["labels"] = tuple(_path("labels", path) for path in _one_or_many(given.get("labels", ())))
    if given.get("vocab", "auto") != "auto":
        fields["vocab_file"], given["vocab"] = _path("vocab", given["vocab"]), "given"
    elif given.get("tokenizer") == "byte":
        given["vocab"] = "auto"
    values = {name: _option_value(name, given[name]) for name in Options.model_fields if name in given}
    explicit = {name for name, value in values.items() if not isinstance(value, bool) and value != ()}
    try:
        options = Options(**values)
    except pydantic.ValidationError as error:
        problem = error.errors()[0]
        name = str(problem["loc"][0])
        raise UsageError(f"{option(name)} cannot be {literal(given[name])}. {problem['msg']}.") from None
    fields["transform"] = _transform(given.get("transform", ()), given.get("transform_version"))
    return Request(
        _path("output", output), tuple(_inputs(inputs, None)), options, explicit=frozenset(explicit), **fields
    )


def make_execution(keywords: Mapping[str, Any]) -> Execution:
    runner, workers, arguments = (keywords.get(name) for name in ("runner", "workers", "beam_options"))
    if workers is not None and not (isinstance(workers, int) and workers > 0):
        raise UsageError(f"{option('workers')} cannot be {literal(workers)}. Give a whole number above 0.")
    if runner is not None and not isinstance(runner, str):
        raise UsageError(f"{option('runner')} takes a name, as in {option('runner', 'DaskRunner')}.")
    if not isinstance(arguments or [], list | tuple) or not all(isinstance(word, str) for word in arguments or ()):
        raise UsageError(f"{option('beam_options')} takes a list of strings, such as ['--project=my-project'].")
    return Execution(runner, workers, tuple(arguments or ()), wait=keywords.get("wait", True))


def _transform(value: Any, version: Any) -> PackedTransform | None:
    functions = _one_or_many(value)
    if not all(map(callable, functions)):
        raise UsageError(
            f"{option('transform')} takes a function from a pyarrow.RecordBatch to another, or a list of them."
        )
    if version is not None and not (functions and str(version).isprintable() and str(version)):
        raise UsageError(
            f"{option('transform_version')} takes one line of text, and goes with a {option('transform')}."
        )
    return packing.pack(functions, None if version is None else str(version)) if functions else None


def _path(name: str, value: Any) -> str:
    if not (isinstance(value, str | os.PathLike) and isinstance(path := os.fspath(value), str) and path):
        raise UsageError(f"{option(name)} takes a path, and was given {literal(value)}.")
    return path


def _one_or_many(value: Any) -> Sequence[Any]:
    return value if isinstance(value, list | tuple) else [value]


def _inputs(value: Any, split: str | None) -> Iterator[InputPattern | InputTable]:
    if isinstance(value, str | os.PathLike):
        yield InputPattern(_path("inputs", value), split)
    elif hasattr(value, "__arrow_c_stream__"):
        yield InputTable(value, split)
    elif isinstance(value, Mapping) and split is None:
        for name, of_split in value.items():
            yield from _inputs(of_split, check_split_name(str(name)))
    elif isinstance(value, Sequence | Iterator) and not isinstance(value, bytes):
        for item in value:
            yield from _inputs(item, split)
    else:
        raise UsageError(
            f"{option('inputs')} holds a value of type {type(value).__name__}. Give a path or a table such as a "
            "DataFrame, a list of them, or a dict of them by split. Make Python's own lists or dicts into a DataFrame "
            "first, and compute a lazy query first, as with Polars's collect()."
        )


def _option_value(name: str, value: Any) -> Any:
    """An option's value in the form that `Options` holds."""
    if name in _NAME_LISTS:
        return (value,) if isinstance(value, str) else value
    if name in ("types", "join", "separators") and isinstance(value, Mapping):
        return tuple(value.items())
    if name == "split":
        return _split_shares(value)
    if name == "shard_size" and isinstance(value, str):
        return parse_size(value)
    if name == "resize":
        size = parse_image_size(value, name)
        return size if isinstance(value, list | tuple) or not str(value).isdigit() else size[0]
    if name == "pixel_range" and isinstance(value, str):
        return value.split(",")
    if name == "delimiter" and value in ("tab", "\\t"):
        return "\t"
    if name == "compression" and value != "gzip":
        if value != "none":
            raise UsageError(f"{option(name)} cannot be {quote(value)}. Choose gzip or none.")
        return None
    return value


def _split_shares(value: Any) -> tuple[tuple[str, SplitShare], ...]:
    shares: list[Any] = list(value.values()) if isinstance(value, Mapping) else [None]
    numbers = [share for share in shares if share != "rest"]
    kinds = {float if isinstance(number, float) else type(number) for number in numbers}
    if not kinds <= {int, float}:
        raise UsageError(
            f"{option('split')} takes a fraction, a count or `rest` for each split, as in "
            f"{option('split', EXAMPLE_SPLIT)}."
        )
    rests = len(shares) - len(numbers)
    if rests > 1 or len(kinds) > 1 or not all(number > 0 for number in numbers):
        raise UsageError(f"{option('split')} takes all fractions or all counts, each above 0, and at most one `rest`.")
    total = sum(numbers)
    if kinds == {float} and (total >= 1 if rests else not math.isclose(total, 1, abs_tol=1e-6)):
        raise UsageError(f"The fractions in {option('split')} add up to {total:g}. With any `rest`, they must make 1.")
    return tuple((check_split_name(str(name)), share) for name, share in value.items())
