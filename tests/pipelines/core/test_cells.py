"""The compiled cell parser reads numbers as Python does, and also with thousands separators."""

import math

import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardwright.schemas.columns import cells

pytestmark = pytest.mark.usefixtures("each_implementation")


def strings(texts):
    return pa.array(["sliced off", *texts], pa.large_string()).slice(1)


@settings(max_examples=150)
@given(st.lists(st.from_regex(r"[-+]?[0-9]{0,22}(\.[0-9]{0,22})?([eE][-+]?[0-9]{0,3})?", fullmatch=True), max_size=8))
def test_cells_read_as_python_reads_them(texts):
    parsed = cells.parse(strings(texts), ".")
    for text, kind, whole, number in zip(texts, parsed.kinds, parsed.ints, parsed.floats, strict=True):
        try:
            expected = float(text)
        except ValueError:
            assert kind in (cells.EMPTY, cells.ABSENT, cells.TEXT)
            continue
        assert (number, math.copysign(1, number)) == (expected, math.copysign(1, expected))
        assert (kind == cells.HUGE_FLOAT) == math.isinf(expected)
        assert kind != cells.INT or whole == int(text)


@pytest.mark.parametrize(
    ("text", "decimal", "kind", "value"),
    [
        ("9223372036854775807", ".", cells.INT, 2**63 - 1),
        ("-9223372036854775808", ".", cells.INT, -(2**63)),
        ("9223372036854775808", ".", cells.HUGE_INT, 2.0**63),
        ("1,234,567.5", ".", cells.FLOAT, 1234567.5),
        ("1.234,5", ",", cells.FLOAT, 1234.5),
        ("1\u202f234", ",", cells.INT, 1234),
        ("0,12345678901234567890", ",", cells.FLOAT, 0.1234567890123456789),
        ("−2.5", ".", cells.FLOAT, -2.5),
        ("007", ".", cells.CODE, 7),
        ("12,5", ".", cells.TEXT, 0),
        ("1,23,456", ".", cells.TEXT, 0),
        ("0,123", ".", cells.TEXT, 0),
        ("1_000", ".", cells.TEXT, 0),
        ("TRUE", ".", cells.BOOL, 1),
    ],
)
def test_separators_signs_and_limits_give_the_right_kind_and_value(text, decimal, kind, value):
    parsed = cells.parse(strings([text]), decimal)
    assert (parsed.kinds[0], (parsed.ints if kind == cells.INT else parsed.floats)[0].item()) == (kind, value)
