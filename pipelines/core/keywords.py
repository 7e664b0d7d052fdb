"""The keywords of the public functions: their signatures, checking their values, and making a request of them."""

import functools
import inspect
import os
import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Protocol, TypeVar, cast

import pyarrow as pa
import pydantic

from shardwright.pipelines.core import user_code
from shardwright.pipelines.core.declarations import (
    Command,
    as_path,
    check_split_name,
    one_or_many,
    options_of,
)
from shardwright.pipelines.core.options import Options
from shardwright.pipelines.core.request import Execution, InputPattern, InputTable, Request, options_for
from shardwright.pipelines.core.user_code import PackedTransform
from shardwright.schemas.errors import UsageError, literal, option, spell_options

F = TypeVar("F", bound=Callable[..., Any])


class ArrowStream(Protocol):
    """A table that Arrow can read: a pandas or Polars DataFrame, a pyarrow Table, a DuckDB result, and so on."""

    def __arrow_c_stream__(self, requested_schema: Any = None) -> Any: ...


FilePath = str | os.PathLike[str]
Input = FilePath | ArrowStream
Inputs = Input | Mapping[str, Input | Sequence[Input]] | Sequence[Input | Mapping[str, Input]]
BatchFunction = Callable[[pa.RecordBatch], pa.RecordBatch] | Callable[[pa.RecordBatch, str], pa.RecordBatch]
Transforms = BatchFunction | Sequence[BatchFunction]


def takes_options(command: Command) -> Callable[[F], F]:
    """Give a function that takes `**keywords` a keyword for each of a command's options, as `help()` shows them."""

    def decorate(function: F) -> F:
        declared, own = options_for(command), inspect.signature(function)
        keyword = functools.partial(inspect.Parameter, kind=inspect.Parameter.KEYWORD_ONLY)
        keywords = [
            keyword(o.name, default=o.default if o.is_switch else None, annotation=o.keyword_type) for o in declared
        ]
        signature = own.replace(parameters=[*list(own.parameters.values())[:-1], *keywords])

        @functools.wraps(function)
        def checked(*arguments: Any, **given: Any) -> Any:
            for name in given.keys() - signature.parameters.keys():
                raise TypeError(f"{function.__qualname__}() got an unexpected keyword argument {name!r}")
            return function(*arguments, **given)

        lines = (spell_options(f"{each.name}: {each.description}") for each in declared)
        listed = (textwrap.fill(line, 112, initial_indent=" " * 4, subsequent_indent=" " * 8) for line in lines)
        checked.__doc__ = "\n".join([inspect.getdoc(function) or "", "", "Keyword Args:", *listed])
        checked.__signature__ = signature  # type: ignore[attr-defined]
        return cast(F, checked)

    return decorate


def make_request(inputs: Any, output: Any, keywords: Mapping[str, Any]) -> Request:
    """`keywords` may hold any of the API's. One that is None counts as not given, and so does a default bool."""
    given = {name: value for name, value in keywords.items() if value is not None}
    fields = _values_of(Request, given)
    if given.get("vocab", "auto") != "auto":
        fields["vocab_file"] = as_path("vocab", given["vocab"])
    elif given.get("tokenizer") == "byte":
        given["vocab"] = "auto"
    values = _values_of(Options, given)
    explicit = {name for name, value in values.items() if not isinstance(value, bool) and value != ()}
    try:
        options = Options.validated(values)
    except pydantic.ValidationError as error:
        problem = error.errors()[0]
        name = str(problem["loc"][0])
        raise UsageError(f"{option(name)} cannot be {literal(given[name])}. {problem['msg']}.") from None
    fields["transform"] = _transform(given.get("transform", ()), given.get("transform_version"))
    return Request(as_path("output", output), tuple(_inputs(inputs, None)), options, frozenset(explicit), **fields)


def _values_of(group: type, given: Mapping[str, Any]) -> dict[str, Any]:
    declared = (each for each in options_of(group) if each.name in given)
    return {o.name: o.form.from_keyword(o.name, given[o.name]) if o.form else given[o.name] for o in declared}


def make_execution(keywords: Mapping[str, Any]) -> Execution:
    runner, workers, arguments = (keywords.get(name) for name in ("runner", "workers", "beam_options"))
    if workers is not None and not (isinstance(workers, int) and workers > 0):
        raise UsageError(f"{option('workers')} cannot be {literal(workers)}. Give a whole number above 0.")
    if runner is not None and not isinstance(runner, str):
        raise UsageError(f"{option('runner')} takes a name, as in {option('runner', 'DaskRunner')}.")
    if not isinstance(arguments or [], list | tuple) or not all(isinstance(word, str) for word in arguments or ()):
        raise UsageError(f"{option('beam_options')} takes a list of strings, such as ['--project=my-project'].")
    return Execution(runner, workers, tuple(arguments or ()), keywords.get("wait", True), keywords.get("progress"))


def _transform(value: Any, version: Any) -> PackedTransform | None:
    functions = one_or_many(value)
    if not all(map(callable, functions)):
        raise UsageError(
            f"{option('transform')} takes a function from a pyarrow.RecordBatch to another, or a list of them."
        )
    if version is not None and not (functions and str(version).isprintable() and str(version)):
        raise UsageError(
            f"{option('transform_version')} takes one line of text, and goes with a {option('transform')}."
        )
    return user_code.pack(functions, None if version is None else str(version)) if functions else None


def _inputs(value: Any, split: str | None) -> Iterator[InputPattern | InputTable]:
    if isinstance(value, str | os.PathLike):
        yield InputPattern(as_path("inputs", value), split)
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
