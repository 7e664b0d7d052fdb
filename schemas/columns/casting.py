"""Casting flat values to a feature's dtype. A value that would change is rejected, but a float may be rounded."""

import contextlib
from dataclasses import dataclass, field

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.schemas.columns import cells, classes, coded, identity, nesting
from shardwright.schemas.columns.row_batch import FIX_THE_ROW
from shardwright.schemas.errors import option
from shardwright.schemas.format import categories
from shardwright.schemas.format.features import Holds
from shardwright.schemas.kernels import buffers
from shardwright.schemas.kernels.ndarrays import Flags
from shardwright.schemas.text.cells import MISSING_WORDS, NAN_WORDS
from shardwright.schemas.text.identity import BLANKS

_CHANGE_TYPE_REMEDY = f"{FIX_THE_ROW}, choose another type with {option('types')}"


@dataclass
class Cast:
    """The result of a cast, with masks of the values that were missing, rounded or rejected."""

    values: pa.Array
    """The cast values. Each null is replaced by a zero or an empty string."""
    absent: Flags | None = None
    rounded: Flags | None = None
    failures: list[tuple[Flags, str, str]] = field(default_factory=list)
    """For each kind of failure: a mask of the values, the reason and the remedy."""
    class_names: pa.Array | None = None
    """The values as text, if they are classes and some are not spelled as their class is."""

    def reject(self, values: Flags, reason: str, remedy: str = _CHANGE_TYPE_REMEDY) -> None:
        if self.absent is not None:
            values = values & ~self.absent
        if values.any():
            self.failures.append((values, reason, remedy))


def to_numbers(leaves: pa.Array, dtype: np.dtype, unit: str | None, decimal: str) -> Cast:
    if nesting.is_text(leaves):
        return _from_cells(cells.parse(cells.without_unit(leaves, unit) if unit else leaves, decimal), dtype)
    result = Cast(leaves, buffers.nulls_of(leaves) if leaves.null_count else None)
    if not nesting.is_number(leaves):
        result.reject(np.ones(len(leaves), np.bool_), "is not a number")
        leaves = pa.array(np.zeros(len(leaves), dtype))
    elif leaves.null_count:
        leaves = leaves.cast(pa.float32()) if leaves.type == pa.float16() else leaves
        leaves = leaves.fill_null(pa.scalar(0).cast(leaves.type))
    return _as_dtype(buffers.numbers_of(leaves), dtype, result)


def to_text(leaves: pa.Array, as_bytes: bool = False) -> Cast:
    target = pa.large_binary() if as_bytes else pa.large_string()
    result = Cast(leaves, buffers.nulls_of(leaves) if leaves.null_count else None)
    if nesting.is_bytes(leaves) and not as_bytes:
        raw = [value or b"" for value in leaves.to_pylist()]
        texts = [value.decode(errors="ignore") for value in raw]
        is_invalid = np.array([text.encode() != value for text, value in zip(texts, raw, strict=True)], np.bool_)
        result.reject(is_invalid, "is not valid UTF-8")
        leaves = pa.array(texts, target)
    elif nesting.is_number(leaves):
        leaves = nesting.as_text(leaves)
    elif not (nesting.is_text(leaves) or nesting.is_bytes(leaves)):
        result.reject(np.ones(len(leaves), np.bool_), "is not text")
        leaves = pa.nulls(len(leaves), target)
    result.values = leaves.cast(target).fill_null("") if leaves.null_count else leaves.cast(target)
    return result


def to_categories(leaves: pa.Array, holds: Holds | None, decimal: str) -> Cast:
    """Spell the values as `categories.category_of` does. A missing one is empty."""
    if pa.types.is_dictionary(leaves.type):  # No string is rejected.
        return Cast(coded.map_entries(leaves, lambda entries: to_categories(entries, holds, decimal).values))
    if holds not in ("numbers", "text"):
        return _to_codes(leaves)
    if nesting.is_number(leaves):
        return Cast(identity.canonical(leaves, ".").fill_null(""))
    result = to_text(leaves)
    values, result.absent = result.values, None
    if not cells.are_digits(values):
        values = category_spellings(values, decimal if holds == "numbers" else ".")
        result.values = pc.if_else(_are_missing_numbers(values), "", values) if holds == "numbers" else values
    return result


def category_spellings(texts: pa.Array, decimal: str = ".") -> pa.Array:
    """The identities of strings, without the blanks around them."""
    data, offsets = buffers.string_buffers(texts)
    has_blanks = data[offsets[0] : offsets[-1]].min(initial=255) <= ord(" ")
    return identity.canonical_texts(pc.ascii_trim(texts, BLANKS) if has_blanks else texts, decimal)


def _are_missing_numbers(texts: pa.Array) -> Flags:
    return buffers.numbers_of(pc.is_in(pc.utf8_lower(texts), pa.array([*MISSING_WORDS, *NAN_WORDS], texts.type)))


def _to_codes(leaves: pa.Array) -> Cast:
    if pa.types.is_floating(leaves.type):
        leaves = pc.if_else(pc.is_nan(leaves), None, leaves)
        if pc.all(pc.equal(pc.trunc(wide := leaves.cast(pa.float64())), wide)).as_py():
            with contextlib.suppress(pa.ArrowInvalid):  # As text, a large float would have an exponent.
                leaves = wide.cast(pa.int64())
    result = to_text(leaves)
    values, result.absent = result.values, None
    if pc.any(pc.ends_with(values, ".0")).as_py():
        values = pc.replace_substring_regex(values, categories.WHOLE_FLOAT, r"\1")
    if pc.any(is_boolean := pc.is_in(values, pa.array(categories.BOOLEANS, values.type))).as_py():
        values = pc.if_else(is_boolean, pc.ascii_lower(values), values)
    result.values = values
    return result


def to_classes(leaves: pa.Array, known: tuple[str, ...], holds_numbers: bool) -> Cast:
    names = to_text(leaves)
    ids, is_exact = classes.class_ids(names.values, known)
    if not is_exact:
        names.class_names = names.values
        if holds_numbers:
            names.absent = _are_missing_numbers(names.values) | (False if names.absent is None else names.absent)
        reason = f"is not among the {len(known):,} known classes"
        names.reject(buffers.nulls_of(ids), reason, FIX_THE_ROW)
    names.values = ids.fill_null(0).cast(pa.int64())
    return names


def _from_cells(parsed: cells.Cells, dtype: np.dtype) -> Cast:
    kinds = parsed.kinds
    lowest, highest = kinds.min(initial=cells.INT), kinds.max(initial=cells.INT)
    if lowest == cells.INT and highest <= cells.FLOAT and dtype == np.float32:
        return _as_dtype(parsed.floats, dtype, Cast(pa.nulls(0)))
    if lowest == highest == cells.INT and dtype.kind != "f":
        return _as_dtype(parsed.ints, dtype, Cast(pa.nulls(0)))
    result = Cast(pa.nulls(0), kinds <= cells.NAN)
    if dtype.kind == "b":
        result.reject(kinds == cells.TEXT, "is not true or false", FIX_THE_ROW)
    else:
        result.reject((kinds == cells.TEXT) | (kinds == cells.BOOL), "is not a number", FIX_THE_ROW)
    result.reject(kinds == cells.HUGE_FLOAT, "is too large for any float")
    floats = np.where(kinds == cells.NAN, 0, parsed.floats)
    if dtype.kind == "f":
        _as_dtype(floats, dtype, result)
        if dtype.itemsize == 8:
            result.rounded = (kinds == cells.HUGE_INT) | ((kinds == cells.INT) & _inexact(parsed.ints, floats))
        return result
    is_int = (kinds == cells.INT) | (kinds == cells.BOOL)
    result.reject(kinds == cells.HUGE_INT, "does not fit int64", f"Keep the column as a string with {option('types')}")
    result.reject(~is_int & (floats != np.trunc(floats)), "is not a whole number")
    result.reject(~is_int & (np.abs(floats) >= 2**53), "cannot be read exactly as an integer")
    whole = np.where(np.abs(floats) < 2**53, floats, 0).astype(np.int64)
    return _as_dtype(np.where(is_int, parsed.ints, whole), dtype, result)


def _inexact(source: np.ndarray, converted: np.ndarray) -> Flags:
    with np.errstate(invalid="ignore", over="ignore"):
        return converted.astype(source.dtype) != source


def _as_dtype(source: np.ndarray, dtype: np.dtype, result: Cast) -> Cast:
    with np.errstate(invalid="ignore", over="ignore"):
        values = source.astype(dtype, copy=False)
    result.values = pa.array(values)
    if source.dtype == dtype:
        return result
    if dtype.kind == "f":
        if (is_infinite := np.isinf(values)).any():
            result.reject(is_infinite & ~np.isinf(source), f"is too large for {dtype.name}")
        result.rounded = _inexact(source, values) & ~np.isnan(values)
        return result
    low, high = (0, 1) if dtype.kind == "b" else (int(np.iinfo(dtype).min), int(np.iinfo(dtype).max))
    if source.dtype.kind == "f":
        source = source.astype(np.float64)
        result.reject(source != np.trunc(source), "is not a whole number")
    if source.dtype.kind != "b":
        result.reject((source < low) | (source >= high + 1), f"does not fit {dtype.name}")
    return result
