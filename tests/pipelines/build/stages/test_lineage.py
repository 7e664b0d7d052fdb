import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from shardwright.pipelines.build.stages.transform import UNKNOWN, _trace_lineage


@st.composite
def selections(draw):
    """Rows with few distinct values, and which of them a function returns, in any order and any number of times."""
    rows = draw(st.lists(st.tuples(st.none() | st.integers(0, 3), st.sampled_from("ab")), min_size=1, max_size=8))
    return rows, draw(st.lists(st.integers(0, len(rows) - 1), max_size=12))


def as_batch(rows):
    return pa.record_batch({"n": pa.array([n for n, _ in rows], pa.int64()), "word": [word for _, word in rows]})


@given(selections())
def test_a_row_is_traced_to_an_equal_row_or_not_at_all_and_the_counts_add_up(selection):
    rows, picked = selection
    traced = _trace_lineage(as_batch(rows), as_batch(rows).take(pa.array(picked, pa.int64())))
    for index, parent in zip(picked, traced.parents, strict=True):
        assert parent == index if rows.count(rows[index]) == 1 else parent == UNKNOWN or rows[parent] == rows[index]
    assert len(rows) - traced.dropped + traced.added == len(picked)
    if len(set(rows)) == len(rows):
        assert traced.dropped == len(rows) - len(set(picked))


def test_rows_are_traced_by_the_columns_that_did_not_change():
    given = pa.record_batch({"id": [10, 11, 12], "text": ["a b", "", "c"]})
    returned = pa.record_batch({"text": ["c", "a", "b"], "id": [12, 10, 10]})
    parents, dropped, added = _trace_lineage(given, returned)
    assert (parents.tolist(), dropped, added) == ([2, 0, 0], 1, 1)
