"""Small inputs take reference implementations. Each gives exactly what its compiled loop gives, on any input."""

import re

import numpy as np
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st
from hypothesis.extra import numpy as arrays

from shardwright.pipelines.readers import arrow_batches, delimited, line_blocks
from shardwright.pipelines.records import shuffling
from shardwright.schemas.columns import cells, nesting, summaries
from shardwright.schemas.kernels import compiled, digits, ndarrays
from shardwright.schemas.kernels.ndarrays import as_bytes, frozen


def exactly(result):
    """With types, and with the bits of floats."""
    parts = map(np.asarray, result if isinstance(result, tuple) else [result])
    return [(part.dtype, part.shape, part.tobytes()) for part in parts]


def agreed(function, *arguments):
    result = function.fast(*arguments)
    assert exactly(function.reference(*arguments)) == exactly(result)
    return result


def joined(pieces, max_size):
    return st.lists(st.sampled_from(pieces), max_size=max_size).map("".join)


@settings(max_examples=2000)
@given(
    joined([*'""",,; \t\\\n', "a", "é", '""', "b" * 15, "c" * 61], 24),
    st.sampled_from(b", \t"),
    st.sampled_from([(34, -1), (34, 92), (-1, -1), (-1, 92)]),
    st.booleans(),
)
def test_delimited_text(text, delimiter, quoting, in_quotes):
    data, dialect = as_bytes(f"{text}\n".encode()), (delimiter, *quoting)
    agreed(delimited.record_ends, data, *dialect, in_quotes and quoting[0] >= 0)
    whole = data[: delimited.record_ends.fast(data, *dialect, False)[1]]
    values, offsets, starts, *_ = agreed(delimited._split, whole, *dialect)
    columns = np.arange(np.diff(starts).min(initial=2))[::-1].copy()
    agreed(delimited._transpose, frozen(values), frozen(offsets), starts[:-1].copy(), columns)


@settings(max_examples=200)
@given(joined(["\n", "\r", "\r\n", " ", "\u00a0", "\u2003", "\x1c", "\ufeff", "x", "y" * 40], 20), st.randoms())
def test_lines(text, random):
    data = frozen(agreed(line_blocks._with_line_feeds, as_bytes(f"{text}\n".encode())))
    offsets = frozen(agreed(line_blocks._line_offsets, data, len(data)))
    agreed(line_blocks.nonblank_lines, data, offsets, np.array([random.random() < 0.8 for _ in offsets[1:]]))


def random_cells(count):
    """Most are numbers, or nearly."""
    random = np.random.default_rng(0)
    signs, groups = (
        ["", "", "-", "+", "−", "+−"],
        ["", "0", "1", "19", "000", "123", "4567", "7654321", "98765432", "9223372036854775807", "9" * 200],
    )
    marks, ends = ["", "", ".", ",", "'", "\u00a0", "\u202f", " "], ["", "", "", "e5", "E-3", "e+308", "e", "e+", "x"]
    parts = [random.choice(each, count) for each in (signs, groups, marks, groups, marks, groups, ends)]
    return [None, "nan", "TRUE", "9223372036854775808", "-9223372036854775808", *map("".join, zip(*parts, strict=True))]


@pytest.mark.parametrize("decimal", ".,")
def test_cells(monkeypatch, decimal):
    texts = random_cells(30_000)

    def parsed(implementation):
        with monkeypatch.context() as patch:
            patch.setattr(cells, "_parse", implementation)
            found = cells.parse(pa.array(["", *texts], pa.large_string())[1:], decimal)
        ints = np.where(np.isin(found.kinds, [cells.INT, cells.BOOL]), found.ints, 0)
        return exactly((found.kinds, ints, found.floats, found.marks & ~np.uint8(cells._INEXACT)))

    assert parsed(cells._parse.reference) == parsed(cells._parse.fast)


@settings(max_examples=300)
@given(
    st.data(), st.sampled_from(["float32", "float64", "int64"]), st.integers(0, 30), st.integers(1, 3), st.booleans()
)
def test_moments(data, dtype, rows, width, is_masked):
    values = data.draw(arrays.arrays(dtype, (rows, width)))
    is_valid = data.draw(arrays.arrays(bool, (rows, width) if is_masked else (0, 0)))
    agreed(summaries._moments_of, frozen(values), frozen(is_valid))


@given(st.lists(st.tuples(st.integers(0, 200), st.integers(0, 50))))
def test_copied_records(spans):
    starts, sizes = np.array(spans, np.int64).reshape(-1, 2).T.copy()
    agreed(shuffling._copy_records, as_bytes(bytes(range(256))), starts, ndarrays.offsets_of(sizes))


@given(st.binary(max_size=3), st.text("0123456789", max_size=19), st.binary(max_size=10), st.integers(0, 30))
def test_digits(before, number, after, length):
    data = before + number.encode() + after
    expected = re.match(b"[0-9]*", data[len(before) :][:length])[0]
    value, end = digits.read_digits(as_bytes(data), len(before), min(len(before) + length, len(data)), 0)
    assert (value % 2**64, end) == (int(expected or 0) % 2**64, len(before) + len(expected))


@given(arrays.arrays(st.sampled_from(["float32", "float64", "int64"]), 20))
def test_hashes_of_numbers(values):
    totals = np.ones((2, 20), np.uint64)
    arrow_batches._add_number_hashes.fast(totals[0], frozen(values), np.uint64(2**63 + 5))
    arrow_batches._add_number_hashes.reference(totals[1], frozen(values), np.uint64(2**63 + 5))
    assert (totals[0] == totals[1]).all()


def test_many_small_inputs_come_to_take_the_fast_path_and_many_small_jobs_do_not():
    part = np.zeros(compiled.ALLOWANCE_BYTES // 3 + 1, np.uint8)
    function = compiled.with_reference(lambda _: "reference")(lambda _: "fast")
    for _ in range(5):
        compiled.renew_allowances()
        assert [function(part), function({"name": part})] == ["reference"] * 2
    assert function(part) == "fast"
    compiled.renew_allowances()
    assert function(part[:1]) == "fast"


@given(st.lists(st.integers(0, 3), max_size=6))
def test_end_tokens(lengths):
    offsets = np.cumsum([0, *lengths])
    agreed(nesting._with_last_item, np.arange(offsets[-1]), offsets, 99)
