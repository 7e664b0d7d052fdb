"""JSON Lines: one object on each line, and a column for each key. The keys of inner objects are joined with dots.

A list of objects gives a list for each of their keys, all of the same length. It also gives a list of as many nulls
under its own name, which stands in for the keys that no row of a batch happens to have.
"""

import collections
import contextlib
import itertools
import json
import re
from collections.abc import Iterator
from typing import Any, ClassVar

import msgspec
import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.pipelines.core import limits
from shardwright.pipelines.core.options import ReadOptions
from shardwright.pipelines.core.sources import FileRange
from shardwright.pipelines.readers import json_parsing
from shardwright.pipelines.readers.base import JSON_VALUES
from shardwright.pipelines.readers.guessing import formats
from shardwright.pipelines.readers.line_blocks import LineBlock
from shardwright.pipelines.readers.lines import LineReader
from shardwright.schemas.columns import python_values
from shardwright.schemas.columns.row_batch import FIX_THE_ROW, BadRow, RowBatch
from shardwright.schemas.errors import ShardwrightError, option, quote
from shardwright.schemas.kernels import ndarrays
from shardwright.schemas.kernels.compiled import compiled
from shardwright.schemas.kernels.ndarrays import Bytes

_LEAF_TYPES = {
    frozenset(): pa.null(),
    frozenset([bool]): pa.bool_(),
    frozenset([int]): pa.int64(),
    frozenset([float]): pa.float64(),
    frozenset([int, float]): pa.float64(),
    frozenset([str]): pa.large_string(),
}
_NAMES = {bool: "truth values", int: "numbers", float: "numbers", str: "strings", list: "lists", dict: "objects"}
_TOO_DEEP = f"the value is nested more than {limits.NESTING} deep"
_HEAD_BYTES = 64 << 10
_Row = dict[str, Any]
_QUOTE, _BACKSLASH, _COMMA = b'"\\,'


class _UnfitError(Exception):
    """Some values cannot form one column."""

    def __init__(self, reason: str, column: str | None = None, remedy: str = FIX_THE_ROW, common: str = "") -> None:
        self.bad_row = BadRow(0, reason, column, remedy=remedy, common_remedy=common)


def _object(pairs: list[tuple[str, Any]]) -> _Row:
    row = dict(pairs)
    if len(row) < len(pairs):
        keys = [key for key, _ in pairs]
        repeated = next(key for key, count in collections.Counter(keys).items() if count > 1)
        raise _UnfitError("the key appears twice", repeated, common="Write each key once")
    return row


def _float(text: str) -> float:
    if abs(value := float(text)) == float("inf"):
        raise _UnfitError(f"{quote(text)} is too large for any float")
    return value


_FAST_DECODE = json.JSONDecoder(object_pairs_hook=_object).decode
_CHECKED_DECODE = json.JSONDecoder(object_pairs_hook=_object, parse_float=_float).decode


class JsonLinesReader(LineReader):
    extensions: ClassVar[tuple[str, ...]] = (".jsonl", ".ndjson", ".json")
    same_columns, has_named_columns = False, True

    @classmethod
    def join_key(cls, data: bytes, options: ReadOptions) -> object:
        return None if not options.format and formats.is_from_pandas(data) else ()

    def check_not_a_document(self) -> None:
        head = b""
        for block in self.blocks(FileRange(source=0), _HEAD_BYTES):
            head += block.data[: formats.MAX_PARSED_BYTES + 2 - len(head)].tobytes()
            if b"\n" in head.strip():
                return
        if not self.options.format and formats.is_from_pandas(head):
            raise formats.document_error(self.source.display_path, may_be_a_row=True)

    def batches(self, file_range: FileRange) -> Iterator[RowBatch]:
        if file_range.start == 0:
            self.check_not_a_document()
        for block in self.blocks(file_range):
            for row in block.long_lines(2 * limits.ROW_VALUES):
                if count_values(block.data[block.offsets[row] : block.offsets[row + 1]]) > limits.ROW_VALUES:
                    raise self.too_many_values(block.first_line + row)
            batch = self.text_batch(block, "")
            lines = batch.columns.pop("")
            if (columns := json_parsing.read_columns(lines)) is not None:
                batch.columns = {name: array for name, array in columns.items() if self.wants(name)}
                yield batch
                continue
            # Python reads 1e999 as infinity. Checking each float is slow, so do it only where one could be.
            huge = pc.any(pc.match_substring_regex(lines, r"[0-9][eE]\+?[0-9]{3}")).as_py()
            decode = _CHECKED_DECODE if huge else _FAST_DECODE
            rows, kept = [], []
            for number, (line, text) in enumerate(zip(batch.positions.tolist(), lines.to_pylist(), strict=True)):
                try:
                    rows.append(self._parse(decode, text, line))
                    kept.append(number)
                except _UnfitError as error:
                    batch.bad.append(_located(error, block, line))
            batch.positions = batch.positions[kept]
            yield from self._batches(rows, batch, block)

    def _parse(self, decode: Any, text: str, line: int) -> _Row:
        try:
            row = decode(text)
        except json.JSONDecodeError as error:
            if line == 1 and self.counts == "line":
                self._check_first_line(text.strip())
            reason = f"character {error.pos + 1:,} is not valid JSON ({error.msg})"
            raise _UnfitError(reason, common="Write the file with a JSON library") from None
        except RecursionError:
            raise _UnfitError(_TOO_DEEP) from None
        except ValueError:
            raise _UnfitError("a number has too many digits") from None
        if type(row) is not dict:
            if line == 1:
                self._check_first_line(text.strip())
            raise _UnfitError('the row is not an object like {"name": value}', common=formats.SAVE_AS_RECORDS)
        return row

    def _check_first_line(self, text: str) -> None:
        """Refuse a file whose first line is no row because it only opens a document."""
        if re.match(r"\[\s*(\{|$)", text):
            raise ShardwrightError(
                f"{self.source.display_path}:1: this is one JSON array, and not one object on each line. Pass "
                f"{option('format', 'json')}."
            )
        if text == "{" or (text.startswith("{") and text.endswith(("[", "{"))):
            raise formats.document_error(self.source.display_path, may_be_a_row=False)

    def _batches(self, rows: list[_Row], batch: RowBatch, block: LineBlock) -> Iterator[RowBatch]:
        """If the rows' values cannot form columns, halve the rows until they can, or until one row is at fault."""
        try:
            batch.columns = dict(self._columns(rows, "", 0))
        except _UnfitError as error:
            if len(rows) > 1:
                half = len(rows) // 2
                edge = batch.positions[half]
                early = [bad for bad in batch.bad if bad.position < edge]
                late = [bad for bad in batch.bad if bad.position > edge]
                yield from self._batches(rows[:half], RowBatch({}, batch.positions[:half], early, batch.skipped), block)
                yield from self._batches(rows[half:], RowBatch({}, batch.positions[half:], late), block)
                return
            batch.bad.append(_located(error, block, int(batch.positions[0])))
            batch.positions = batch.positions[:0]
        yield batch

    def _columns(self, rows: list[_Row], prefix: str, depth: int) -> Iterator[tuple[str, pa.Array]]:
        keys = dict.fromkeys(itertools.chain.from_iterable(rows))
        if len(keys) > limits.COLUMNS:
            raise ShardwrightError(
                f"{self.source.display_path}: the objects have more than {limits.COLUMNS:,} different keys. "
                "Store such data as a list of keys and a list of values."
            )
        for key in keys:
            name = prefix + key
            if not self.wants(name):
                continue
            if not name.isprintable() and any("\ud800" <= character <= "\udfff" for character in name):
                raise _UnfitError("a key holds half of a surrogate pair")
            values = [row.get(key) for row in rows]
            if self.context.for_transform or self.keeps_whole(name):
                yield name, _any_array(values, name) if self.context.for_transform else _json_array(values, name)
                continue
            for inner, array in self._nested_columns(values, name, depth, is_in_list=False):
                if inner != name and inner.removeprefix(prefix) in keys:
                    raise _UnfitError("both a key and a key of an inner object have this name", inner)
                yield inner, array

    def _nested_columns(
        self, values: list[Any], name: str, depth: int, is_in_list: bool
    ) -> Iterator[tuple[str, pa.Array]]:
        if not _are_objects(values, limits.NESTING):
            yield name, _array(values, name, depth)
        elif depth >= limits.NESTING:
            raise _UnfitError(_TOO_DEEP, name)
        elif dict in map(type, values):
            if is_in_list:
                yield name, pa.nulls(len(values))
            yield from self._columns([value or {} for value in values], f"{name}.", depth + 1)
        else:
            offsets = ndarrays.offsets_of(np.array([len(value or ()) for value in values], np.int64))
            mask = pa.array([value is None for value in values])
            for inner, array in self._nested_columns(_elements(values), name, depth + 1, is_in_list=True):
                yield inner, pa.LargeListArray.from_arrays(offsets, array, mask=mask)


def _elements(lists: list[Any]) -> list[Any]:
    return list(itertools.chain.from_iterable(filter(None, lists)))


def _are_objects(values: list[Any], max_depth: int) -> bool:
    """Whether the values are objects, or lists of them to any depth. Nulls count as either."""
    types = set(map(type, values)) - {type(None)}
    return types == {dict} or (types == {list} and max_depth > 0 and _are_objects(_elements(values), max_depth - 1))


def _array(values: list[Any], name: str, depth: int) -> pa.Array:
    leaves, levels = values, 0
    while (types := frozenset(map(type, leaves)) - {type(None)}) == {list}:
        leaves, levels = _elements(leaves), levels + 1
        if depth + levels > limits.NESTING:
            raise _UnfitError(_TOO_DEEP, name)
    if (arrow_type := _LEAF_TYPES.get(types)) is None:
        held = " and ".join(sorted({_NAMES[kind] for kind in types}))
        raise _UnfitError(
            f"a feature cannot be a list of {held}", name, f"{FIX_THE_ROW}, leave the column out with {option('drop')}"
        )
    for _ in range(levels):
        arrow_type = pa.large_list(arrow_type)
    try:
        return pa.array(values, arrow_type)
    except (OverflowError, pa.ArrowInvalid):
        reason = f"{max((leaf for leaf in leaves if type(leaf) is int), key=abs)} cannot be stored exactly"
        raise _UnfitError(reason[-200:], name, "Write it as a string") from None
    except UnicodeEncodeError:
        raise _UnfitError("the string holds half of a surrogate pair", name) from None


def _any_array(values: list[Any], name: str) -> pa.Array:
    """Objects become structs. Values that have no Arrow type in common become their JSON text."""
    with contextlib.suppress(_UnfitError):
        return _array(values, name, 0)
    leaves = values
    while any(type(leaf) is list for leaf in leaves):
        leaves = [inner for leaf in leaves for inner in (leaf if type(leaf) is list else [leaf])]
    if dict in map(type, leaves):
        with contextlib.suppress(ShardwrightError, pa.ArrowException, RecursionError):
            python_values.to_array(values, "", name)  # It refuses what Arrow would coerce, but it sorts the keys.
            return pa.array(values)
    texts = [
        value if value is None or type(value) is str else json.dumps(value, ensure_ascii=False) for value in values
    ]
    return _array(texts, name, 0)


def _json_array(values: list[Any], name: str) -> pa.Array:
    try:
        texts = [None if value is None else msgspec.json.encode(value) for value in values]
    except UnicodeEncodeError:
        raise _UnfitError("a string holds half of a surrogate pair", name) from None
    return pa.ExtensionArray.from_storage(JSON_VALUES, pa.array(texts, pa.large_binary()).view(pa.large_string()))


def _located(error: _UnfitError, block: LineBlock, line: int) -> BadRow:
    return error.bad_row._replace(position=line, text=block.excerpt(line - block.first_line))


@compiled
def count_values(text: Bytes) -> int:
    """Roughly the values in some JSON: one more than its commas that are outside strings."""
    count, in_string, is_escaped = 1, False, False
    for byte in text:
        if in_string:
            in_string, is_escaped = is_escaped or byte != _QUOTE, byte == _BACKSLASH and not is_escaped
        else:
            in_string, count = byte == _QUOTE, count + (byte == _COMMA)
    return count
