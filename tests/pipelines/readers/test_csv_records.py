"""The compiled CSV splitter reads back what Python's `csv` module writes."""

import csv
import io

from hypothesis import given, settings
from hypothesis import strategies as st

from shardwright.pipelines.readers.csv import records
from shardwright.schemas.kernels import ndarrays


@settings(max_examples=200)
@given(
    st.lists(st.lists(st.text('ab,;"\né', max_size=5), min_size=1, max_size=4), min_size=1, max_size=5),
    st.sampled_from([csv.QUOTE_MINIMAL, csv.QUOTE_ALL]),
)
def test_records_are_what_pythons_csv_module_wrote(rows, quoting):
    file = io.StringIO()
    csv.writer(file, quoting=quoting, lineterminator="\n").writerows(rows)
    text = ndarrays.as_bytes(file.getvalue().encode())
    assert records.record_ends(text, ord(","), records.QUOTE, False)[1] == len(text)
    table = records.split(text, ord(","), records.QUOTE)
    assert [table.record(row) for row in range(len(table.filled_widths))] == rows
