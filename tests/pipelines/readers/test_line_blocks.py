"""The compiled line splitter ends lines where Python does."""

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from shardwright.pipelines.readers import line_blocks

pytestmark = pytest.mark.usefixtures("each_implementation")


@settings(max_examples=200)
@given(st.lists(st.sampled_from([b"\n", b"\r", b"\r\n", b"x", b"y" * 30, b"\n" * 64]), max_size=20).map(b"".join))
def test_lines_end_where_python_ends_them(text):
    block = line_blocks.block_of(text + b"\r", 1)
    assert [block.line(row) for row in range(len(block))] == (text + b"\r").splitlines()
