"""The keywords of the public functions: their signatures, checking their values, and making a request of them."""

import codecs
import functools
import inspect
import os
import re
import textwrap
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any, Protocol, TypeVar, cast

import pyarrow as pa
import pydantic

from shardwright.pipelines.core import user_code
from shardwright.pipelines.core.declarations import (
    EXAMPLE_SPLIT,
    Command,
    as_path,
    check_split_name,
    one_or_many,
    options_of,
)
from shardwright.pipelines.core.names import FIRST_QUESTION
from shardwright.pipelines.core.options import WAYS_TO_SPLIT, Options
from shardwright.pipelines.core.request import Execution, InputPattern, InputTable, Request, options_for
from shardwright.pipelines.core.user_code import PackedTransform
from shardwright.schemas.errors import UsageError, literal, option, quote, spell_options
from shardwright.schemas.text.tokenizer import BYTE_TOKENS
from shardwright.schemas.text.vocabulary import END_OF_TEXT, PAD, UNK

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


def check_conflicts(options: Options, has_categories: bool = False) -> None:
    """Refuse options that contradict each other. `has_categories` says that a schema has such features."""
    _check_chats(options)
    _check_split(options)
    _check_vocabulary(options, has_categories or bool(options.categorical))
    _check_documents(options)
    if options.max_length and options.pad_to and options.max_length > options.pad_to:
        raise UsageError(f"{option('pad_to')} cuts longer sequences, so {option('max_length')} cannot exceed it.")
    if options.pixel_range and options.pixel_range[0] >= options.pixel_range[1]:
        raise UsageError(f"{option('pixel_range')} takes the lower value first.")
    if options.delimiter is not None and not re.fullmatch(r"[\x01-\x09\x0b\x0c\x0e-!#-~]", options.delimiter):
        raise UsageError(f"{option('delimiter')} takes one ASCII character, or the word tab.")
    if not all(separator for _, separator in options.separators):
        raise UsageError(f"{option('separators')} needs the text that stands between the items of each column.")
    try:
        codecs.getincrementaldecoder(options.encoding or "utf-8")().decode(b"") + ""
    except (LookupError, TypeError):
        raise UsageError(
            f"{option('encoding')} {quote(options.encoding)} is not a text encoding. Try cp1252."
        ) from None


def _check_chats(options: Options) -> None:
    if not options.chat_features:
        return
    name = option("chat" if options.chat else "prompt")
    if len(options.text) != (not options.chat):
        raise UsageError(
            f"Name either the conversations, with {option('chat', 'COLUMN')}, or one column that completes the "
            f"{option('prompt')}, with {option('text', 'COLUMN')}."
        )
    if len(set(options.chat)) < len(options.chat):
        raise UsageError(f"{name} names a column twice. Name each once.")
    if options.vocab != "given":
        raise UsageError(
            f"{name} needs a model's tokenizer. Give {option('vocab')} hf://OWNER/MODEL, a model's folder, or a "
            "tokenizer.json such as `prep build-vocab --tokenizer bpe` makes."
        )
    if options.pack and options.chat[1:]:
        raise UsageError(f"A pair is compared within one record, so it cannot be packed. Leave out {option('pack')}.")
    for other in ("label", "label_from_name", "label_pattern", "categorical", "join", "columns", "drop"):
        if getattr(options, other):
            raise UsageError(
                f"{name} stores tokens and their loss mask, so it cannot go with {option(other)}. To store another "
                f"column, pass {option('keep')}."
            )


def _check_vocabulary(options: Options, has_categories: bool) -> None:
    auto, from_file = option("vocab", "auto"), option("vocab", "FILE")
    if options.hash_buckets and not has_categories:
        raise UsageError(f"{option('hash_buckets')} is for rare categories. Add {option('categorical', 'COLUMN')}.")
    if not (options.counts_tokens or has_categories) and (options.max_size or options.min_count > 1):
        remedy = "The bytes are fixed, so leave them out" if options.tokenizer == "byte" else f"Add {auto}"
        raise UsageError(f"{option('max_size')} and {option('min_count')} shape a new vocabulary. {remedy}.")
    if not (options.vocab or options.tokenizer) and (options.pack or options.eos):
        raise UsageError(
            f"{option('pack' if options.pack else 'eos')} needs tokens. Add {option('vocab', 'tokenizer.json')}, or "
            f"{option('tokenizer', 'byte')}, which needs no file."
        )
    if not options.vocab and (options.text or options.tokenizer or options.keep_case):
        raise UsageError(f"Tokens need a vocabulary. Add {auto}, or {from_file}.")
    if options.vocab != "auto":
        return
    if options.tokenizer == "wordpiece":
        raise UsageError(
            f"{option('tokenizer', 'wordpiece')} uses a model's own vocab.txt, and cannot build one. Leave it "
            f"out, or pass {from_file}."
        )
    if options.eos is not None and (
        options.eos in (PAD, UNK, *BYTE_TOKENS) or not re.fullmatch("[!-~]{2,}", options.eos)
    ):
        raise UsageError(
            f"{option('eos')} {quote(options.eos)} cannot name a new token. Use two or more ASCII characters with no "
            f"space, as in {option('eos', END_OF_TEXT)}."
        )
    smallest = len(BYTE_TOKENS) + 2 if options.tokenizer == "bpe" else 3 + bool(options.eos)
    if (options.max_size or smallest) < smallest:
        raise UsageError(f"{option('max_size')} leaves no room for a new token. Give {smallest} or more.")


def _check_documents(options: Options) -> None:
    if options.packing != "concat" and not options.pack:
        raise UsageError(f"{option('packing')} says how to pack. Add the rows' length, as in {option('pack', 1024)}.")
    conflicts = [
        ("pack", ("max_length", "pad_to"), "loses no token"),
        ("pack", ("label", "label_from_name", "label_pattern"), "puts several documents in a row"),
        ("pack", ("categorical",), "stores no inputs but tokens"),
        ("whole_documents", ("unwrap", "sentences", "skip_rows"), "keeps the text as it is"),
    ]
    for name, others, reason in conflicts:
        for other in (other for other in others if getattr(options, name) and getattr(options, other)):
            raise UsageError(f"{option(name)} {reason}, so it cannot go with {option(other)}. Leave that out.")


def _check_windows(options: Options) -> None:
    if not (options.window and options.time and options.label):
        raise UsageError(
            f"A forecast needs {option('window', 'N')}, the column of times as {option('time', 'COLUMN')}, and the "
            f"column to predict as {option('label', 'COLUMN')}. Add what is missing."
        )
    for other in ("stratify", "split_by", "pack", "vocab", "max_length", "pad_to", "near_dedupe"):
        if getattr(options, other):
            raise UsageError(f"Windows are numbers that are split by time. Leave out {option(other)}.")


def _check_split(options: Options) -> None:
    if options.window or options.horizon:
        _check_windows(options)
        return
    ways = [option(name) for name in WAYS_TO_SPLIT if getattr(options, name)]
    if ways and not options.split:
        raise UsageError(f"{ways[0]} says how to split. Add {option('split')}, as in {option('split', EXAMPLE_SPLIT)}.")
    if len(ways) > 1:
        raise UsageError(f"{ways[0]} and {ways[1]} are two ways to split. Choose one.")
    if options.date_order and not options.time:
        raise UsageError(f"{option('date_order')} says how to read times. Add {option('time', 'COLUMN')}.")
    if options.group == FIRST_QUESTION and options.has_split_counts:
        raise UsageError(
            f"Rows with one prompt stay in one split, which cannot meet exact counts. Give {option('split')} "
            f"fractions, or pass {option('split_by', 'row')}."
        )
    if (options.group or options.split_by == "cluster") and options.has_split_counts:
        raise UsageError(f"Whole groups cannot meet exact counts. With {ways[0]}, give {option('split')} fractions.")
    near_dedupe, by_cluster = option("near_dedupe", True), option("split_by", "cluster")
    if options.near_dedupe and options.split_by == "cluster":
        raise UsageError(f"{near_dedupe} drops near-duplicates, and {by_cluster} keeps them. Choose one.")
    if options.similarity != Options.similarity and not (options.near_dedupe or options.split_by == "cluster"):
        raise UsageError(f"{option('similarity')} says which texts are near-duplicates. Add {near_dedupe}.")
