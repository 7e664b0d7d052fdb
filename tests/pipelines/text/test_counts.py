import collections

import pyarrow as pa
from hypothesis import given
from hypothesis import strategies as st

from shardwright.pipelines.text.counts import StringCounter, most_frequent

strings = st.lists(st.sampled_from(["a", "é", "\0", "https://"]), max_size=4).map("".join)


@given(st.lists(st.lists(strings, max_size=20), max_size=3), st.integers(0, 12) | st.none())
def test_the_most_frequent_of_summed_counts_have_their_ties_broken_by_bytes(parts, limit):
    total = StringCounter()
    for part in parts:
        (counter := StringCounter()).add(pa.array(part, pa.large_string()))
        total.add_table(counter.result())
    counts = collections.Counter(each for part in parts for each in part)
    expected = sorted(counts.items(), key=lambda pair: (-pair[1], pair[0].encode()))[:limit]
    assert [tuple(row.values()) for row in most_frequent(total.result(), limit).to_pylist()] == expected
