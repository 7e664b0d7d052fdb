"""Errors about the user's own functions."""

from tests.pipelines.advice.case import NUMBERS, TEXT, Case, Follow, without

SAME = {"t.py": "def same(batch):\n    return batch\n"}
DROP_AND_CHANGE = """
import pyarrow as pa
import pyarrow.compute as pc

def drop(batch):
    return batch.slice(1)

def change(batch):
    return pa.record_batch({"text": pc.utf8_upper(batch["text"])})

def both(batch):
    return change(drop(batch))
"""
DEEP = """
NESTED = frozenset()
for _ in range(650):
    NESTED = frozenset([NESTED])

def same(batch):
    return batch if NESTED else None
"""

CASES = {
    "transform without a function": Case(
        "names no function",
        NUMBERS | SAME,
        "a.csv --transform t.py",
        Follow("--transform t.py:same", 3, remove="--transform t.py"),
    ),
    "transform in no file": Case(
        "Check the path in",
        NUMBERS | SAME,
        "a.csv --transform u.py:same",
        Follow("--transform t.py:same", 3, remove="--transform u.py:same"),
    ),
    "version without a transform": Case(
        "takes one line of text", NUMBERS | SAME, "a.csv --transform-version 1", Follow("--transform t.py:same", 3)
    ),
    "last column of a transform": Case(
        "may add or move columns", NUMBERS | SAME, "a.csv --transform t.py:same --label last", Follow("--label y", 3)
    ),
    "untraced rows": Case(
        "cannot be traced to theirs",
        TEXT | {"t.py": DROP_AND_CHANGE},
        "a.txt --vocab auto --documents blank-line --transform t.py:both",
        without("--documents blank-line", 2),
        Follow("", 2, files={"t.py": DROP_AND_CHANGE.replace("change(drop(batch))", "drop(batch)")}),
    ),
    "deeply nested data": Case(
        "nested too deeply to compare",
        NUMBERS | {"t.py": DEEP},
        "a.csv --transform t.py:same",
        Follow("--transform-version 1", 3),
    ),
}
