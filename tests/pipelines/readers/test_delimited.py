"""The compiled CSV splitter reads back what Python's `csv` module writes."""

import csv
import io

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardwright.pipelines.readers import delimited
from shardwright.schemas.kernels import ndarrays

pytestmark = pytest.mark.usefixtures("each_implementation")


@settings(max_examples=200)
@given(
    st.lists(st.lists(st.text('ab,;"\\\né', max_size=5), min_size=1, max_size=4), min_size=1, max_size=5),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
    st.booleans(),
)
def test_records_are_what_pythons_csv_module_wrote(rows, quoting, escapes):
    file = io.StringIO()
    style = {"quoting": csv.QUOTE_ALL, "doublequote": False, "escapechar": "\\"} if escapes else {"quoting": quoting}
    csv.writer(file, lineterminator="\n", **style).writerows(rows)
    dialect = delimited.Dialect(ord(","), escape=ord("\\") if escapes else delimited.NO_BYTE)
    text = ndarrays.as_bytes(file.getvalue().encode())
    assert delimited.record_ends(text, *dialect, False)[1] == len(text)
    table = delimited.split(text, dialect)
    assert [table.record(row) for row in range(len(table.filled_widths))] == rows
    widest = max(map(len, rows))
    assert delimited._first_too_wide(text, *dialect, widest) == -1
    assert delimited._first_too_wide(text, *dialect, widest - 1) == table.lines[list(map(len, rows)).index(widest)]
