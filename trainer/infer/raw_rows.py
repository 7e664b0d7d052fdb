"""Turns rows of Python values into a model's batch, with the functions that `prep` converts rows with."""

import collections
import difflib
import json
import math
import os
from collections.abc import Iterator, Mapping, Sequence
from types import SimpleNamespace
from typing import Any

import numpy as np
import pyarrow as pa

from shardwright.schemas.columns import nesting, python_values
from shardwright.schemas.columns.row_batch import RowBatch
from shardwright.schemas.errors import ShardwrightError, literal, quote
from shardwright.schemas.features import conversion
from shardwright.schemas.features.base import Encoders
from shardwright.schemas.features.category import ReferenceCategoryEncoder
from shardwright.schemas.features.conversion import FeatureBatch
from shardwright.schemas.features.files import Augmentation, FileType
from shardwright.schemas.features.registry import holds_files, type_of
from shardwright.schemas.features.schema import Schema
from shardwright.schemas.features.tokens import ReferenceTokenEncoder
from shardwright.schemas.format.categories import Categories
from shardwright.schemas.format.features import FeatureSpec, length_name
from shardwright.schemas.io import storage
from shardwright.schemas.kernels import buffers, compiled
from shardwright.schemas.media.codecs import MediaError
from shardwright.schemas.text import cells
from shardwright.schemas.text.identity import BLANKS, KnownValues
from shardwright.schemas.text.vocabulary import Vocabulary
from shardwright.schemas.text.words import WORD_STARTS, WordCutter
from shardwright.trainer.infer.recipes import MediaRule, Recipe, RowRecipes

Row = Mapping[str, Any]
Arrays = dict[str, np.ndarray]


class RowConverter:
    """`files` has the rule of each input of images or audio, and the shape in which the model takes one row of it."""

    def __init__(
        self,
        recipes: RowRecipes,
        files: Mapping[str, tuple[MediaRule, Sequence[int]]],
        vocabulary: Vocabulary | None,
        categories: Categories | None,
    ) -> None:
        self._recipes, self._files = recipes, files
        self._pad_id = vocabulary.pad_id if vocabulary else 0
        lists = categories.features if categories else {}
        self._encoders = Encoders(
            ReferenceTokenEncoder(vocabulary) if vocabulary else None,
            {n: ReferenceCategoryEncoder(lists[n], recipes.features[n].holds) for n in lists if n in recipes.features},
        )
        self._known = {name: KnownValues(recipe.values) for name, recipe in recipes.features.items() if recipe.values}
        self._columns = {cells.fold_name(c): c for recipe in recipes.features.values() for c in recipe.columns}

    def by_column(self, row: Any, number: int) -> Row:
        """A row by its columns' folded names. It may lack columns, unless that looks like a mistake."""
        if not isinstance(row, Mapping):
            raise ShardwrightError(
                f"Row {number} is {literal(row)}. Give a list of dicts, such as [{{'text': '...'}}]."
            )
        flat = dict(_flattened(row, ""))
        unknown = [name for name in flat if name not in self._columns]
        if flat and len(unknown) == len(flat):
            expected = ", ".join(map(quote, list(self._columns.values())[:12]))
            raise ShardwrightError(f"Row {number} has none of the model's columns. Give it {expected}.")
        for column in self._columns.keys() - flat.keys():
            for near in difflib.get_close_matches(column, unknown, 1, 0.8):
                raise ShardwrightError(
                    f"Row {number} has {quote(near)}, and lacks {quote(self._columns[column])}. Rename it, or give "
                    "that column the value None."
                )
        return flat

    def kept(self, row: Row) -> dict[str, Any]:
        """The values of the kept columns that a row has."""
        given = {
            name: row[key] for name, column in self._recipes.kept.items() if (key := cells.fold_name(column)) in row
        }
        return {name: None if _is_missing(value) else value for name, value in given.items()}

    def batch(self, rows: Sequence[Row], first: int) -> Arrays:
        """`rows` are from `by_column`, and `first` is the number of the first."""
        compiled.renew_allowances()
        batch: Arrays = {}
        for name, recipe in self._recipes.features.items():
            spec = recipe.spec.replace(missing="elements" if _may_have_gaps(recipe) else "rows")
            typed = self._converted(name, spec, [_cells_of(row, spec) for row in rows], first)
            if recipe.are_words:
                batch[WORD_STARTS] = self._cut_words(name, spec, typed, first)
            if isinstance(kind := type_of(spec), FileType):
                batch |= self._decoded(name, kind, spec, typed, first)
            else:
                conversion.encode(typed, Schema.model_construct(features={name: spec}), self._encoders)
                batch |= self._arrays(name, recipe, typed)
        return batch

    def _converted(self, name: str, spec: FeatureSpec, rows: list[list[Any]], first: int) -> FeatureBatch:
        """A column of Arrow has one type, so the rows that hold the same kinds of value are converted together."""
        alike = collections.defaultdict(list)
        for number, row in enumerate(rows):
            alike[tuple(map(_kind_of, row))].append(number)
        parts, bad = [], []
        for numbers in alike.values():
            columns = {
                column: python_values.to_array([rows[n][place] for n in numbers], f"Row {first + numbers[0]}", column)
                for place, column in enumerate(spec.columns(name))
            }
            batch = RowBatch(columns, first + np.array(numbers))
            self._check_decimal_mark(batch, spec)
            if separator := self._recipes.features[name].separator:
                conversion.separate_cells(batch, [("*", separator)])
            schema = Schema.model_construct(features={name: spec})
            parts.append(conversion.convert(batch, schema, self._recipes.decimal or ".", needs_label=False, group=None))
            bad += batch.bad
        if worst := min(bad, default=None):
            raise ShardwrightError(f"{worst.describe(f'Row {worst.position}')}. Fix the row.")
        typed = FeatureBatch({key: _joined([part.columns[key] for part in parts]) for key in parts[0].columns})
        return typed.take(np.argsort(np.concatenate(list(alike.values()))))

    def _cut_words(self, name: str, spec: FeatureSpec, typed: FeatureBatch, first: int) -> np.ndarray:
        """Replace words by their pieces, and return which of those start a word."""
        if not nesting.is_list(typed.columns[name].type):
            raise ShardwrightError(f"Row {first}: {quote(name)} is no list. Give the sentence as a list of its words.")
        assert self._encoders.tokens is not None
        pieces, starts = WordCutter(self._encoders.tokens.vocabulary).cut(typed.columns[name].to_pylist())
        typed.columns[name] = nesting.lists_of(pieces, "large_string")
        return _padded(nesting.lists_of([each[: spec.longest] for each in starts], "bool"), [None], 0)[0]

    def _check_decimal_mark(self, batch: RowBatch, spec: FeatureSpec) -> None:
        if self._recipes.decimal or not type_of(spec).reads_numbers:
            return
        for column, array in batch.columns.items():
            texts = array.to_pylist() if array.type == pa.string() else ()
            for position, cell in zip(batch.positions, texts, strict=False):
                if "," in cell and all(cells.plain_number(cell, mark) for mark in ".,"):
                    raise ShardwrightError(
                        f"Row {position}: column {quote(column)}: {quote(cell)} depends on the decimal mark, which the "
                        "model's dataset did not show. Give a number instead of a string."
                    )

    def _arrays(self, name: str, recipe: Recipe, typed: FeatureBatch) -> Arrays:
        feature = recipe.feature
        values, lengths = _padded(typed.columns[name], feature.shape, type_of(feature).padding(self._pad_id))
        flags = typed.columns[f"{name}_present"]
        is_present = _padded(flags, feature.shape if nesting.is_list(flags.type) else (), 0)[0] > 0
        if known := self._known.get(name):
            found = ((value, known.index(value)) for value in values)
            values = np.array([value if at is None else (recipe.values or ())[at] for value, at in found], object)
        if (recipe.fill or feature.is_float) and not feature.present:
            fill = np.array(recipe.fill, feature.dtype).reshape(feature.step_shape) if recipe.fill else np.nan
            values = np.where(is_present[(..., *[None] * (values.ndim - is_present.ndim))], values, fill)
        arrays = {name: values.astype(feature.dtype) if feature.is_numeric else values, length_name(name): lengths}
        if feature.present:
            arrays |= {feature.present: is_present.astype(np.int64), length_name(feature.present): lengths}
        if feature.mask:
            arrays[feature.mask] = _padded(typed.columns[f"{name}_mask"], feature.shape[:1], 0)[0]
        return arrays

    def _decoded(self, name: str, kind: FileType, spec: FeatureSpec, typed: FeatureBatch, first: int) -> Arrays:
        """Store each file as `prep` would, and decode that as the reader would."""
        feature, (rule, shape) = self._recipes.features[name].feature, self._files[name]
        is_chosen = rule.pixel_range and rule.pixel_range.is_chosen
        # Raw pixels would come out as they do from a PNG file.
        options: Any = SimpleNamespace(
            resize=rule.resize, image_codec=rule.image_codec.replace("raw", "png"), pixel_range=is_chosen or None
        )
        spec, rows = spec.replace(shape=(), pixel_range=rule.pixel_range and rule.pixel_range[:2]), []
        for number, given in enumerate(typed.columns[name].to_pylist(), first):
            try:
                file = given and kind.open(given, spec, options).encode()
                rows.append(kind.decode(feature, file, False) if None in shape else np.zeros(shape, np.uint8))
                if file and None not in shape:
                    kind.decode_into(rows[-1], file, False, Augmentation())
            except MediaError as error:
                raise ShardwrightError(f"Row {number}: {quote(name)}: {error}. Give another file.") from None
        lengths = np.array(list(map(len, rows)), np.int64)
        if None in shape:
            rows = [np.pad(row, (0, max(lengths.max(), 1) - len(row))) for row in rows]
        flags = buffers.numbers_of(typed.columns[f"{name}_present"])
        return {name: np.stack(rows), length_name(name): lengths, feature.present or "": flags}


def _flattened(row: Row, prefix: str) -> Iterator[tuple[str, Any]]:
    """Nested values get the names that `prep` gives them."""
    for key, value in row.items():
        if _is_list(value) and any(isinstance(item, Mapping) for item in value):
            keys = dict.fromkeys(inner for item in value for inner in item or ())
            value = {inner: [(item or {}).get(inner) for item in value] for inner in keys}
        if isinstance(value, Mapping):
            yield from _flattened(value, f"{prefix}{key}.")
        else:
            yield cells.fold_name(f"{prefix}{key}"), value


def _is_list(value: Any) -> bool:
    return isinstance(value, list | tuple) or (isinstance(value, np.ndarray) and value.ndim > 0)


def _is_missing(value: Any) -> bool:
    """pandas marks a gap with NaN, or with its own NA or NaT, whose types this need not import."""
    if isinstance(value, str):
        return not value
    return (
        value is None
        or type(value).__name__ in ("NAType", "NaTType")
        or (isinstance(value, float | np.floating) and math.isnan(value))
    )


def _may_have_gaps(recipe: Recipe) -> bool:
    """Any value may be missing here, whatever the dataset had. Without flags for rows, so may any single number."""
    feature = recipe.feature
    has_elements = bool(feature.shape) and not (feature.is_sequence and feature.step_shape)
    return recipe.has_gaps or (has_elements and type_of(feature).reads_numbers and not feature.present)


def _cells_of(row: Row, spec: FeatureSpec) -> list[Any]:
    values = [_cleaned(row.get(cells.fold_name(column)), type_of(spec).reads_numbers) for column in spec.columns("")]
    if holds_files(spec) and isinstance(values[0], str | os.PathLike):
        return [storage.read(os.fspath(values[0]))]
    return values


def _cleaned(value: Any, is_number: bool) -> Any:
    """A value as a file would hold it. A missing one is None, and a list that has any string has only strings."""
    if isinstance(value, np.ndarray) and value.ndim and value.dtype.kind in "biuf" and not np.isnan(value).any():
        return value
    if _is_list(value):
        items = [_cleaned(item, is_number) for item in value]
        has_text = any(isinstance(item, str) for item in items)
        return [json.dumps(item) if has_text and isinstance(item, int | float) else item for item in items]
    value = value.item() if isinstance(value, np.generic | np.ndarray) else value
    value = value.strip(BLANKS) if is_number and isinstance(value, str) else value
    return None if _is_missing(value) else value.tobytes() if isinstance(value, memoryview) else value


def _kind_of(value: Any) -> tuple[type, ...]:
    """The type of a value, and for a list that of its first item."""
    items = (item for item in value if item is not None) if _is_list(value) else None
    return (type(value),) if items is None else (list, *_kind_of(next(items, None)))


def _joined(parts: list[pa.Array]) -> pa.Array:
    return pa.concat_arrays([part.cast(parts[0].type) for part in parts])


def _padded(column: pa.Array, shape: Sequence[int | None], pad: int) -> tuple[np.ndarray, np.ndarray]:
    """A column as one array, in which sequences are padded to the longest, and each row's number of steps."""
    values, offsets = buffers.list_parts(column)
    flat, width = values.to_numpy(zero_copy_only=False), math.prod(size or 1 for size in shape[1:])
    lengths = np.diff(offsets) // width
    steps = max(lengths.max(), 1)
    array = np.full((len(lengths), steps * width), "" if flat.dtype == object else pad, flat.dtype)
    array[np.arange(steps * width) < np.diff(offsets)[:, None]] = flat
    return array.reshape(len(lengths), *(size or steps for size in shape)), lengths
