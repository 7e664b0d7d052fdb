"""Numbers as spreadsheets save them."""

import re

import pyarrow as pa
import pyarrow.compute as pc
import pytest
from hypothesis import given
from hypothesis import strategies as st

from shardwright.schemas.columns import cells
from shardwright.schemas.text import cells as reference
from shardwright.schemas.text.cells import amount_patterns
from tests.pipelines.running import Written, write


def table(name, column, delimiter=","):
    return write(name, f"n{delimiter}x\n" + "".join(f'1{delimiter}"{cell}"\n' for cell in column))


@pytest.mark.parametrize(
    ("column", "delimiter", "values"),
    [
        (["$20.25", "-$3", "$-4", "($1,200.50)", " $ -   ", "7"], ",", [20.25, -3, -4, -1200.5, 0, 7]),
        (["$1,200", "$3,400"], ",", [1200, 3400]),
        (["20,25\u00a0€", "-1.000,50 €"], ";", [20.25, -1000.5]),
        (["R$ 5", "R$ 6"], ",", [5, 6]),
        (["12.5%", "-3%"], ",", [12.5, -3]),
    ],
)
def test_one_currency_or_percent_sign_leaves_numbers(prep, column, delimiter, values):
    assert prep.convert(table("a.csv", column, delimiter)).column("x") == values
    assert prep.convert(table("b.csv", column[:1], delimiter) + " --like out", "alike").column("x") == values[:1]
    assert prep.convert("b.csv --append").column("x") == values + values[:1]


@pytest.mark.parametrize("column", [["$5", "€5"], ["50%", "0.5"], ["$5", "$5 or so"]])
def test_numbers_in_different_units_stay_text(prep, column):
    assert prep.convert(table("a.csv", column)).column("x") == column
    files = f"{table('b.csv', column[:1])} --input test={table('c.csv', column[1:])}"
    assert prep.convert(files, "two").column("x", "test") == column[1:]


def test_another_currency_is_not_appended(prep):
    prep.convert(table("a.csv", ["$5"]))
    error = prep.run(f"to-tfrecord {table('b.csv', ['€5'])} --append --output out", 1).stderr
    assert 'b.csv:2: column "x": "€5" is not a number' in error


def test_error_values_are_missing_numbers_and_are_counted(prep):
    notes = prep.notes(table("a.csv", ["1.5", "#DIV/0!", "#VALUE!", "", "2"]))
    assert 'a.csv:3: column "x" has 2 error values' in notes
    dataset = Written("out")
    assert (dataset.column("x"), dataset.statistics("x")["missing"]) == ([1.5, 0, 0, 0, 2], 3)
    assert prep.convert(table("b.csv", ["word", "#REF!"]), "text").column("x") == ["word", "#REF!"]


def test_a_transform_and_a_declared_type_get_the_numbers_too(prep, to_tfrecord):
    table("a.csv", ["$1.50", "#NUM!", "$2"])
    to_tfrecord("a.csv", "doubled", transform=lambda batch: pa.record_batch({"x": pc.multiply(batch["x"], 2)}))
    assert Written("doubled").column("x") == [3, 0, 4]
    assert prep.convert("a.csv --type x=float64").column("x") == [1.5, 0, 2]


def test_an_append_that_does_not_show_its_decimal_mark_has_the_dataset_s(prep):
    prep.convert(table("a.csv", ["0,25"], ";"))
    assert prep.convert(table("b.csv", ["1,125"], ";") + " --append").column("x") == [0.25, 1.125]


_CELLS = st.lists(st.sampled_from([*"$%-+−().,' 10e\u00a0", "123", "$1", "5%"]), max_size=6).map("".join)


@given(st.lists(_CELLS, min_size=20, max_size=40), st.sampled_from("$%"), st.sampled_from(".,"))
def test_the_fast_paths_equal_the_reference_implementations(column, unit, mark):
    plain = cells.without_unit(pa.array(column, pa.large_string()), unit)
    assert plain.to_pylist() == [without_unit(cell, unit) for cell in column]
    parsed = cells.parse(plain, mark)
    for cell, kind, value in zip(plain.to_pylist(), parsed.kinds, parsed.floats, strict=True):
        number = reference.plain_number(cell, mark)
        assert (number and float(number)) == (value if cells.INT <= kind < cells.TEXT else None), cell


def without_unit(cell: str, unit: str) -> str:
    """An amount such as `$20.25` as a plain cell. Any other cell stays as it is."""
    for pattern, replacement in amount_patterns(unit):
        if match := re.fullmatch(pattern, cell):
            return match.expand(replacement)
    return cell
