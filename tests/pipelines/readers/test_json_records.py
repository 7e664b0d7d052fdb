"""The compiled JSON parser gives the same result as Python's, or else declines the batch."""

import json
import random

import pyarrow as pa
from hypothesis import given, settings
from hypothesis import strategies as st

from shardwright.pipelines.core.sources import Source
from shardwright.pipelines.readers import json_lines, json_parsing
from shardwright.pipelines.readers.base import ReadContext

READER = json_lines.JsonLinesReader(Source(path="", display_path="", name="", num_bytes=0), ReadContext())


def is_read(lines):
    """Whether the compiled parser accepts the lines. If it does, Python's must give the same types and bits."""
    columns = json_parsing.read_columns(pa.array(["sliced off", *lines, '"}'], pa.large_string())[1:-1])
    if columns is None:
        return False
    plain = dict(READER._columns([READER._parse(json_lines._CHECKED_DECODE, line, 2) for line in lines], "", 0))
    for array in columns.values():
        array.validate(full=True)
    shown = [[(name, array.type, repr(array.to_pylist())) for name, array in read.items()] for read in (columns, plain)]
    assert shown[0] == shown[1], lines
    return True


floats = st.floats(allow_nan=False, allow_infinity=False) | st.floats(-100, 100).map(lambda x: round(x, 3))
leaves = [st.booleans(), st.integers(1 - 2**63, 2**63 - 1), floats, floats | st.integers(-(2**53), 2**53), st.text()]


@st.composite
def supported_lines(draw):
    columns = {}
    for key in draw(st.lists(st.text(max_size=3), max_size=4)):
        columns[key] = st.none() | draw(st.sampled_from(leaves))
        for _ in range(draw(st.integers(0, 3))):
            columns[key] = st.none() | st.lists(columns[key], max_size=3)
    rows = draw(st.lists(st.fixed_dictionaries({}, optional=columns), min_size=1, max_size=4))
    separators = st.sampled_from([(",", ":"), (", ", ": "), (" \t, ", "  :\t")])
    return [
        json.dumps(row, ensure_ascii=draw(st.booleans()), separators=draw(separators), sort_keys=draw(st.booleans()))
        for row in rows
    ]


@settings(max_examples=300)
@given(supported_lines())
def test_supported_lines_are_read(lines):
    assert is_read(lines)


@given(
    st.lists(st.text('"\\\n\x1f\x7fé😀', max_size=3) | st.integers(0, 140).map("a".__mul__)).map("".join), st.booleans()
)
def test_long_strings_are_read_wherever_their_special_bytes_fall(text, escapes):
    line = json.dumps({"v": text}, ensure_ascii=escapes)
    assert is_read([line, line])
    assert is_read([line.replace("\\u001f", "\x1f")]) == ("\x1f" not in text)


@settings(max_examples=300)
@given(st.from_regex(r"-?(0|[1-9][0-9]{0,21})(\.[0-9]{1,24})?([eE][-+]?[0-9]{1,2})?", fullmatch=True))
def test_numbers_round_as_python_rounds_them(number):
    value = json.loads(number)
    assert is_read([f'{{"v": {number}}}']) == (type(value) is float or abs(value) < 2**63)


EDGE_CASES = [
    "1", "-0", "-0.0", "1.0", "1e2", "0.1", "01", "1.", ".5", "-", "+1", "1e", "1e+", "1.e3", "1E-0400", "1e-400",
    "9007199254740993", "9223372036854775808", "-9223372036854775808", "18446744073709551617", "1e999", "NaN",
    "Infinity", "true", "truex", "nul", "null", '"x"', '"1.5"', '"2020-01-02"', r'"\u00e9\n\/"', r'"\ud800"',
    r'"\udc00"', r'"\ud83d\ude00"', r'"\ud83d\u0041"', r'"\u12"', r'"\x"', '"a\tb"', "[]", "[ ]", "[null]",
    "[1]", "[1,]", "[,1]", "[1 2]", "[1]]", "[0.5, 2]", "[[1]]", "[[], 1]", "[true]", "{}", '1, "v": 2',
    r'1, "\u0076": 2', '1, "w": 2', "1,", '1}{"v": 2', "", "[" * 5000, "[" * 16 + "]" * 16, "[" * 17 + "]" * 17,
]  # fmt: skip


def test_edge_cases_match_pythons_parser_or_fall_back_to_it():
    usual = ["1", "0.5", '"2020-01-01"', "true", "null", "[1]", "[0.5]", "[]", "[[1]]"]
    read = [is_read([f'{{"v": {first}}}', f'{{"v": {edge_case}}}']) for first in usual for edge_case in EDGE_CASES]
    assert 60 < sum(read) < len(read) / 2


def test_corrupted_lines_match_pythons_parser_or_fall_back_to_it():
    line, seeded = (
        r' {"a": [[1, -2.5e3], []], "b\n": "x\u00e9\ud83d\ude00", "c": null, "d": [true, false]} ',
        random.Random(0),
    )
    read = 0
    for _ in range(5_000):
        changed = list(line)
        for _ in range(seeded.randint(1, 3)):
            at = seeded.randrange(len(changed))
            changed[at : at + seeded.choice([0, 1, 1, 4])] = seeded.choice(["", *'{}[]:,"\\ \t\0-+.e01u9é'])
        read += is_read([line, "".join(changed[: seeded.choice([None, None, None, at])]), line])
    assert 100 < read < 2_500


def test_too_many_keys_fall_back_to_pythons_parser():
    assert is_read([json.dumps({key: [[0]] for key in range(2_000)})])
    assert not is_read([json.dumps(dict.fromkeys(map(str, range(9_000)), 0))])
