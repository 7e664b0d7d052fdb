"""Turns rows of Python values into a batch, by the reference implementations of `prep`'s fast paths."""

import decimal
import difflib
import functools
import math
import os
from collections.abc import Callable, Iterator, Mapping, Sequence
from typing import Any

import numpy as np

from shardwright.schemas.errors import ShardwrightError, literal, quote
from shardwright.schemas.format.categories import Categories
from shardwright.schemas.format.features import length_name
from shardwright.schemas.io import storage
from shardwright.schemas.text import cells
from shardwright.schemas.text.identity import KnownValues
from shardwright.schemas.text.vocabulary import Vocabulary
from shardwright.trainer.infer.recipes import Recipe, RowRecipes

Row = Mapping[str, Any]
_Converted = tuple[np.ndarray, np.ndarray]
"""One row's values, and its presence flags."""


class _AmbiguousNumberError(Exception):
    """A cell such as 1,234 has two readings."""


class RowConverter:
    def __init__(self, recipes: RowRecipes, vocabulary: Vocabulary | None, categories: Categories | None) -> None:
        self._recipes, self._vocabulary = recipes, vocabulary
        self._categories = categories.features if categories else {}
        self._known = {
            name: KnownValues(recipe.values or recipe.feature.classes or (), loosely=recipe.values is None)
            for name, recipe in recipes.features.items()
        }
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

    def batch(self, rows: Sequence[Row], first: int) -> dict[str, np.ndarray]:
        """`rows` are from `by_column`, and `first` is the number of the first."""
        batch: dict[str, np.ndarray] = {}
        for name, recipe in self._recipes.features.items():
            converted = []
            for number, row in enumerate(rows, first):
                given = [row.get(cells.fold_name(column)) for column in recipe.columns]
                value = given if recipe.is_joined else given[0]
                try:
                    converted.append(self._converted(name, recipe, None if _is_missing(value) else value))
                except _AmbiguousNumberError:
                    raise ShardwrightError(
                        f"Row {number}: column {quote(recipe.columns[0])}: {literal(value)} depends on the decimal "
                        "mark, which the model's dataset did not show. Give a number instead of a string."
                    ) from None
                except (TypeError, ValueError, OverflowError):
                    raise ShardwrightError(
                        f"Row {number}: column {quote(recipe.columns[0])}: {literal(value)} does not fit the model's "
                        f"{'text' if recipe.feature.tokens else recipe.feature}. Fix the row."
                    ) from None
            batch |= self._stacked(name, recipe, converted)
        return batch

    def _converted(self, name: str, recipe: Recipe, value: Any) -> _Converted:
        feature = recipe.feature
        if recipe.separator and not _is_list(value):
            value = cells.separate(_text(value), recipe.separator)
        if feature.media:
            data = (
                storage.read(os.fspath(value))
                if isinstance(value, str | os.PathLike)
                else memoryview(value or b"").tobytes()
            )
            values = np.array(data, object)
        elif feature.tokens:
            values = np.array(self._token_ids(value, recipe.max_length), np.int64)
        elif feature.categories and feature.shape:
            items = [] if value is None else _items(value)
            values = np.array([self._category_id(name, item) for item in items], np.int64)
        elif feature.categories:
            values = np.array(self._category_id(name, value))
        elif feature.is_numeric:
            return _numbers(recipe, value, functools.partial(self._number, name))
        elif recipe.values and (known := self._known[name].index(_text(value))) is not None:
            values = np.array(recipe.values[known], object)
        else:
            values = np.array(_text(value), object)
        return values, np.array(value is not None)

    def _category_id(self, name: str, value: Any) -> int:
        mark = self._recipes.decimal if isinstance(value, str) else None
        return self._categories[name].id_of(_text(value), self._recipes.features[name].holds, mark or ".")

    def _number(self, name: str, value: Any) -> int | float | None:
        recipe = self._recipes.features[name]
        feature = recipe.feature
        if feature.classes is not None and not _is_missing(value):
            return -1 if (known := self._known[name].index(_text(value))) is None else known
        if isinstance(value, str):
            value = _parsed(value, recipe.unit, self._recipes.decimal)
        if _is_missing(value):
            return None
        if not isinstance(value, int | float | np.number | np.bool_ | decimal.Decimal):
            raise TypeError
        if not feature.is_float and (int(value) != value or (feature.dtype == "bool" and value not in (0, 1))):
            raise ValueError
        return float(value) if feature.is_float else int(value)

    def _token_ids(self, value: Any, max_length: int | None) -> list[int]:
        vocabulary = self._vocabulary
        assert vocabulary is not None
        if _is_list(value):
            ids = [int(vocabulary.ids.get(_text(token), vocabulary.unk_id)) for token in value]  # type: ignore[arg-type]
            return [*ids, vocabulary.eos_id] if ids and vocabulary.eos_id is not None else ids
        ids = vocabulary.encode(_text(value), max_length)
        return ids + vocabulary.ending * bool(ids)

    def _stacked(self, name: str, recipe: Recipe, converted: list[_Converted]) -> dict[str, np.ndarray]:
        feature, (values, flags) = recipe.feature, map(list, zip(*converted, strict=True))
        batch = {}
        if feature.is_variable or feature.mask:
            lengths = np.array([len(each[: recipe.max_length]) for each in values], np.int64)
            steps = feature.shape[0] or max(lengths.max(), 1)
            pad_id = self._vocabulary.pad_id if feature.tokens and self._vocabulary else 0
            values = [_padded(each[:length], steps, pad_id) for each, length in zip(values, lengths, strict=True)]
            if recipe.has_gaps:
                flags = [_padded(each[:length], steps, 0) for each, length in zip(flags, lengths, strict=True)]
            batch[length_name(name)] = batch[length_name(feature.present or name)] = lengths
            batch[feature.mask or ""] = (np.arange(steps) < lengths[:, None]).astype(np.int64)
        return batch | {name: np.stack(values), feature.present or "": np.stack(flags).astype(np.int64)}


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


def _items(value: Any) -> Sequence[Any]:
    if not _is_list(value):
        raise TypeError
    return value


def _is_missing(value: Any) -> bool:
    """pandas marks a gap with NaN, or with its own NA or NaT, whose types this need not import."""
    if isinstance(value, str):
        return not value
    return (
        value is None
        or type(value).__name__ in ("NAType", "NaTType")
        or (isinstance(value, float | np.floating) and math.isnan(value))
    )


def _text(value: Any) -> str:
    if _is_list(value):
        raise TypeError
    if isinstance(value, bool | np.bool_):
        return str(value).lower()
    if isinstance(value, float | np.floating) and float(value).is_integer() and abs(float(value)) < 2.0**63:
        return str(int(value))
    return "" if _is_missing(value) else value.decode() if isinstance(value, bytes) else str(value)


def _parsed(cell: str, unit: str | None, mark: str | None) -> int | float | None:
    """A cell's number, or None if it is missing. If the dataset's decimal mark gives none, the other is tried."""
    cell = cells.without_unit(cell.strip(), unit) if unit else cell.strip()
    if not cell or cells.is_missing_number(cell):
        return None
    if cell.lower() in ("true", "false"):
        return cell.lower() == "true"
    point, comma = cells.plain_number(cell, "."), cells.plain_number(cell, ",")
    if mark is None and "," in cell and point and comma:
        raise _AmbiguousNumberError
    if plain := (comma or point if mark == "," else point or comma):
        return int(plain) if plain.lstrip("+-").isdigit() else float(plain)
    if cell.lower().lstrip("+-") in ("inf", "infinity"):
        return float(cell)
    raise ValueError


def _numbers(recipe: Recipe, value: Any, number_of: Callable[[Any], int | float | None]) -> _Converted:
    feature = recipe.feature
    is_sequence = feature.is_variable or bool(feature.mask)
    step = feature.fixed_shape[1:] if feature.mask else feature.fixed_shape
    given = np.full((0,) * is_sequence + step, None) if value is None else np.array(value, object)
    if given.size and given.shape[is_sequence:] != step and not (given.ndim == 1 and step and not is_sequence):
        raise ValueError
    given = given.reshape(len(given), *step) if is_sequence else given.reshape(step)
    parsed = list(map(number_of, given.ravel()))
    is_present = np.array([each is not None for each in parsed], np.bool_).reshape(given.shape)
    values = np.array([each or 0 for each in parsed], feature.dtype).reshape(given.shape)
    if recipe.fill:
        values = np.where(is_present, values, np.array(recipe.fill, feature.dtype).reshape(step))
    elif feature.is_float:
        values[~is_present] = np.nan
    return values, is_present if recipe.has_gaps else np.array(value is not None and is_present.all())


def _padded(values: np.ndarray, steps: int, pad: int) -> np.ndarray:
    return np.pad(values, [(0, steps - len(values)), *[(0, 0)] * (values.ndim - 1)], constant_values=pad)
