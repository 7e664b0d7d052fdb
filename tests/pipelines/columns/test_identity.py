"""One value has one spelling, and two values never share one."""

import datetime
import decimal

import numpy as np
import pandas as pd
import pyarrow as pa
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardwright.schemas.columns.identity import canonical
from shardwright.schemas.text import identity

pytestmark = pytest.mark.usefixtures("each_implementation")


def spelled(values, kind=None, mark="."):
    result = canonical(pa.array(values, kind), mark)
    result.validate(full=True)
    assert result.type == pa.large_string()
    return result.to_pylist()


@pytest.mark.parametrize(
    ("expected", "mark", "spellings"),
    [
        ("12", ".", ["12", "12.0", "12.00", "+12", "1.2e1", "120E-1", "12e0", "12."]),
        ("12", ",", ["12,0", "12.0", "1,2e1"]),
        ("-1234.5", ".", ["-1,234.50", "−1234.5"]),
        ("1234", ",", ["1.234", "1'234,00"]),
        ("0", ".", ["-0", "0.0", "0E-8"]),
        ("0.00001", ".", ["1e-05", ".000010"]),
        ("123456789012345678901234567891", ".", ["123456789012345678901234567891.0"]),
        ("true", ".", ["True", "TRUE"]),
        ("caf\u00e9", ".", ["cafe\u0301"]),
        ("2024-03-01", ".", ["2024-03-01 00:00:00", "2024-03-01T00:00:00.000Z", "2024-02-29 19:00-05:00"]),
        ("2023-12-31 23:30:00.5", ".", ["2024-01-01T00:30:00.500+0100", "2023-12-31 23:30:00.50 UTC"]),
    ],
)
def test_the_spellings_of_a_value_are_one(expected, mark, spellings):
    assert set(spelled([expected, *spellings], mark=mark)) == {expected}


def test_different_values_stay_apart():
    values = ["007", "7", "9007199254740993", "9007199254740992", "0e1234", "0e4321", "1,5", "NA", "a", "A", "1.2.0"]
    values += ["1230e004", "12300e03", "0e12", "0e21"]
    assert spelled(values) == values


def test_typed_values_are_spelled_as_their_text_is():
    for kind in (pa.float16(), pa.float32(), pa.float64()):
        values = np.array([12, 0.1, -0.0, np.nan, 1e-4], kind.to_pandas_dtype())
        assert spelled(values, mark=",") == ["12", "0.1", "0", None, "0.0001"]
    assert spelled([2**64 - 1, None], pa.uint64()) == [str(2**64 - 1), None]
    assert spelled([1e22, 2.0**60, None]) == [str(10**22), str(2**60), None]
    assert spelled([decimal.Decimal("1.500")], mark=",") == ["1.5"]
    assert spelled([True, None]) == ["true", None]
    assert spelled([b"12.0", b"\xff", b"", None]) == ["12", "\\xff", None, None]
    assert spelled(["", None, "x"]) == [None, None, "x"]
    assert spelled([None]) == [None]
    assert spelled([datetime.time(12, 30)]) == ["12:30:00"]


@given(st.datetimes(datetime.datetime(1980, 1, 1), datetime.datetime(2037, 1, 1)))
def test_an_instant_is_one_as_pandas_and_arrow_spell_it_in_any_zone(time):
    stamps = [pd.Timestamp(time, tz="UTC").tz_convert(zone) for zone in ("UTC", "Asia/Kolkata", "America/Lima")]
    found = spelled([str(time), *map(str, stamps), *(stamp.isoformat() for stamp in stamps)])
    assert len({*found, *spelled([time]), *(spelled([stamp])[0] for stamp in stamps)}) == 1


_PIECES = [*"0019.,-+eE'−\u00a0\u202f :TZ", "000", "123", "True", "FALSE", "e\u0301", "\u212b", "9" * 60]
_DATES = r"(0000|0001|1900|2000|2023|2024|9999)-(00|01|02|03|07|08|12|13)-(00|01|28|29|30|31)[T x]"
_CLOCKS = r"(00|01|23|24):(00|30|60)(:(00|10|60)(\.[05]{0,3})?)?(Z| UTC|[-+](00|05|23|24)(:?(00|30|60))?|x)?"
_CELLS = st.one_of(
    st.lists(st.sampled_from(_PIECES), max_size=7).map("".join),
    st.from_regex(r"[-+]?[019]{0,3}([.,'][019]{3}){0,2}([.,][019]{0,4})?(e[-+]?[019]{1,4})?", fullmatch=True),
    st.from_regex(f"({_DATES})?{_CLOCKS}", fullmatch=True),
    st.text(max_size=5),
    st.none(),
)


@settings(max_examples=200)
@given(st.lists(_CELLS, min_size=10, max_size=40), st.sampled_from(".,"))
@pytest.mark.parametrize("each_implementation", ["fast"], indirect=True)
def test_the_fast_path_equals_the_reference_implementation(cells, mark):
    expected = [identity.canonical(cell, mark) if cell else None for cell in cells]
    assert canonical(pa.array(["1.0", *cells], pa.large_string())[1:], mark).to_pylist() == expected
    assert spelled(expected, pa.string()) == expected


def test_many_changed_cells_do_not_overrun_the_buffer():
    cells = [f"{'9' * 120}e{sign}{number}" for number in range(900, 1000) for sign in "+-"]
    assert spelled(cells) == list(map(identity.canonical, cells))
