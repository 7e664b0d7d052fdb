"""Workbooks as people and programs save them."""

import datetime
import io
import re
import zipfile

import openpyxl
import pandas as pd
import pytest

from tests.pipelines.running import write
from tests.pipelines.samples import workbook


def edited(data, part, pattern, replacement):
    """The workbook, with a change to the XML of one of its parts."""
    result = io.BytesIO()
    with zipfile.ZipFile(io.BytesIO(data)) as old, zipfile.ZipFile(result, "w") as new:
        for name in old.namelist():
            text, count = (
                re.subn(pattern, replacement, old.read(name).decode()) if name == part else (old.read(name), 1)
            )
            assert count
            new.writestr(name, text)
    return result.getvalue()


def test_a_table_gives_the_same_dataset_as_csv_and_as_a_workbook(prep):
    day, price = datetime.datetime(2024, 3, 1), (0.125, "0.0")
    dates = [(day, "d-mmm"), (day, "d/m/yy h:mm")], [(day, "m/d/yy"), (day.replace(hour=9), "m/d/yy")]
    rows = [
        ["Sales, by shop"],
        [],
        ["shop", "zip", "partition\nprice", "day", "at", "open", "note", "double"],
        ["007", (1234, "00000"), price, *dates[0], True, 'a, "b"\r\nc', ("=2*1", None, 2)],
        [],
        ["12", (98765, "00000"), 3, *dates[1], False, None, ("=1/0", None, "#DIV/0!")],
        [(None, "0.0")] * 9,
    ]
    text = (
        '"Sales, by shop",,,,,,,\n\nshop,zip,"partition\nprice",day,at,open,note,double\n'
        '007,01234,0.125,2024-03-01,2024-03-01 00:00:00,TRUE,"a, ""b""\nc",2\n\n'
        "12,98765,3,2024-03-01,2024-03-01 09:00:00,FALSE,,#DIV/0!\n,,,,,,,\n"
    )
    book, plain = prep.convert(write("a.xlsx", workbook(Sales=rows))), prep.convert(write("a.csv", text), "plain")
    assert (book.features, book.serialized()) == (plain.features, plain.serialized())
    assert book.manifest["rows"] == plain.manifest["rows"]
    assert (book.column("zip"), book.column("note")) == (["01234", "98765"], ['a, "b"\nc', ""])


def test_what_pandas_saves_comes_back(prep):
    columns = {"n": [2**40, -1], "x": [0.5, 1e-3], "name": ["é☃", "b"]}
    pd.DataFrame(columns).to_excel("a.xlsx", engine="openpyxl")
    written = prep.convert("a.xlsx --type x=float64")
    assert {name: written.column(name) for name in columns} == columns
    assert written.features["column_1"]["input"] is False


def test_times_of_day_and_durations_are_text(prep):
    rows = [["time", "took"], [(datetime.time(9, 30), "h:mm"), (1.5, "[h]:mm:ss")]]
    assert prep.convert(write("a.xlsx", workbook(A=rows))).records() == [{"time": "09:30:00", "took": "36:00:00"}]


def test_options_for_csv_files_do_not_change_a_workbooks_cells(prep):
    write("a.xlsx", workbook(A=[["x", "note"], [1.234, "é, b"]]))
    written = prep.convert("a.xlsx --decimal , --delimiter ';' --no-quotes --encoding cp1252 --type x=float64")
    assert written.records() == [{"x": 1.234, "note": "é, b"}]


def test_no_sheet_is_lost_silently(prep):
    assert prep.convert(write("one.xlsx", workbook(Empty=[], May=[["x"], [1]])), "one").column("x") == [1]
    write("a.xlsx", workbook(May=[["x", "y"], [1, 2]], June=[["June"], [], ["y", "x"], [4, 3]]))
    assert 'several sheets hold cells: "May", "June"' in prep.refuse("a.xlsx")
    assert 'left out the other sheets: "May"' in prep.notes("a.xlsx --sheet june", "june")
    assert prep.convert("a.xlsx --sheet '*'").records() == [{"x": 1, "y": 2}, {"x": 3, "y": 4}]


def test_a_bad_row_is_named_by_its_sheet_and_its_row_there(prep):
    good = [["x", "note"], [1, "two\nlines"], []]
    write("a.xlsx", workbook(May=good, June=[*good, ["many", "b"]]))
    assert prep.refuse("a.xlsx --sheet '*' --type x=int64").startswith('error: a.xlsx[June]:4: column "x": "many"')
    (reject,) = prep.convert("a.xlsx --sheet '*' --type x=int64 --on-bad-row skip --max-bad-share 0.5").rejects()
    assert (reject["file"], reject["line"]) == ("a.xlsx[June]", 4)


@pytest.mark.parametrize("engine", ["openpyxl", "xlsxwriter"])
def test_a_formula_that_was_never_calculated_is_neither_missing_nor_zero(prep, engine):
    pd.DataFrame({"x": [0, None, 2], "y": [0, 1, "=A4*2"]}).to_excel("a.xlsx", index=False, engine=engine)
    assert "a.xlsx[Sheet1]:4: the formula in B4 was never calculated" in prep.refuse("a.xlsx")


def test_a_formula_that_a_spreadsheet_calculated_may_be_zero(prep):
    data = edited(workbook(A=[["x"], ["=1-1"]]), "xl/workbook.xml", ' fullCalcOnLoad="1"', "")
    assert prep.convert(write("a.xlsx", data)).column("x") == [0]


def test_a_row_that_sums_its_column_is_no_example(prep):
    rows = [["film", "n", "twice"], ["Up", 1, 2], ["Total Recall", 2, ("=SUM(B3:B3)*2", None, 4)]]
    written = prep.convert(write("a.xlsx", workbook(A=[*rows, ["Total", ("=SUM(B2:B3)", None, 3)]])))
    assert written.column("n") == [1, 2] and written.manifest["rows"]["skipped_because"] == {"row of totals": 1}


def test_a_wrong_stated_size_loses_no_cell(prep):
    data = edited(workbook(A=[["x", "y"], [1, 2], [3, 4]]), "xl/worksheets/sheet1.xml", 'ref="A1:B3"', 'ref="A1"')
    assert prep.convert(write("a.xlsx", data)).column("y") == [2, 4]


def test_a_workbook_that_has_grown_is_not_appended_again(prep):
    book = openpyxl.Workbook()
    for row in [["x"], [1], [2]]:
        book.active.append(row)
    book.save("a.xlsx")
    prep.convert("a.xlsx")
    book.active.append([3])
    book.save("a.xlsx")
    assert "a.xlsx" in prep.run("to-tfrecord a.xlsx --append --output out", 1).stderr.splitlines()[-1]
