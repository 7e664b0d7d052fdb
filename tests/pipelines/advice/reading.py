"""Errors about finding files, and about their formats and layouts."""

import pickle

import numpy as np

from tests.pipelines.advice.case import SKIP, TABLE, TEXT, Case, Follow, jsonl, table, without
from tests.pipelines.samples import avro, binary, saved, workbook

OBJECTS = jsonl(*({"x": n} for n in range(20)))
BINARY = {"a.pkl": pickle.dumps(binary(4), protocol=2)}
SPLIT_FILE = pickle.dumps({"train": ["a.pkl#f0", "a.pkl#f1"], "test": ["a.pkl#f2"]}, protocol=2)
SHEETS = {"a.xlsx": workbook(May=[["x"], [1], [2]], June=[["x"], [3]])}
SHORT_LINES = {"core.limits.LINE_BYTES": 40}

CASES = {
    "input is the output": Case(
        "is both an input and", {"d/a.csv": table(3)}, "d --output d", Follow("--output out", 3)
    ),
    "output among the inputs": Case(
        "would replace one of the inputs",
        {"d/a.txt": "one", "d/b.txt": "two"},
        "build-vocab d --output d/a.txt",
        Follow("--output v.txt", 4),
    ),
    "output is a folder": Case(
        "is a folder. Name a file", TEXT, "build-vocab a.txt --output v/", Follow("--output v.txt", 8)
    ),
    "two formats": Case(
        "Leave one out, or name the",
        TEXT | {"b.csv": table(3)},
        "a.txt b.csv",
        without("a.txt", 3),
        Follow("--format text", 7),
    ),
    "split file for a table": Case(
        "which takes no", TABLE | {"s.pkl": SPLIT_FILE}, "a.csv --split-file s.pkl", without("--split-file s.pkl", 20)
    ),
    "split file for a misnamed pickle": Case(
        "which takes no",
        {"a.csv": BINARY["a.pkl"], "s.pkl": pickle.dumps({"train": ["a.csv#f0"]}, protocol=2)},
        "a.csv --split-file s.pkl",
        Follow("--format eklavya", 1),
    ),
    "split file as an input": Case(
        "is not one of EKLAVYA's binaries",
        BINARY | {"s.pkl": SPLIT_FILE},
        "a.pkl s.pkl",
        without("s.pkl", 4),
        Follow("--split-file s.pkl", 3, remove="s.pkl"),
    ),
    "label of a pickle": Case(
        "is not in EKLAVYA's pickles",
        BINARY,
        "a.pkl --label name",
        Follow("--label num_args", 4),
        Follow("--label 'type#0'", 3),
    ),
    "not idx": Case(
        "does not start with an IDX header",
        TABLE,
        "a.csv --format idx",
        Follow("--format csv", 20),
        without("--format idx", 20),
    ),
    "zero byte": Case(
        "so this is not text in UTF-8",
        {"a.txt": "one two three\0four\nfive six seven eight\n"},
        "a.txt",
        Follow("--encoding utf-8", 2),
    ),
    "zero byte in a misnamed array": Case(
        "so this is not text in UTF-8",
        {"a.jsonl": saved(np.save, np.ones((3, 2)))},
        "a.jsonl",
        Follow("--format npy", 3),
    ),
    "unknown encoding": Case(
        "is not a text encoding",
        {"a.txt": "café\n".encode("cp1252")},
        "a.txt --encoding western",
        Follow("--encoding cp1252", 1),
    ),
    "not utf-32": Case(
        "Fix the file, or pass the right",
        {"a.txt": "one\ntwo\nsix"},
        "a.txt --encoding utf-32",
        Follow("--encoding utf-8", 3),
    ),
    "header not in utf-8": Case(
        "Try --encoding cp1252",
        {"a.csv": "année,x\n1,2\n".encode("cp1252")},
        "a.csv",
        Follow("--encoding cp1252", 1, features="année x"),
        Follow("--encoding latin-1", 1),
    ),
    "one json document": Case(
        ("If the file is one row", "this is one JSON document"),
        {"a.json": jsonl({"x": [1, 2], "y": [3, 4]})},
        "a.json",
        Follow("--format jsonl", 1),
    ),
    "json array as lines": Case(
        "this is one JSON array", {"a.jsonl": '[\n{"x": 1},\n{"x": 2}\n]\n'}, "a.jsonl", Follow("--format json", 2)
    ),
    "json lines as an array": Case(
        ("If it has one object on each line", "this is not an array of objects"),
        {"a.json": OBJECTS},
        "a.json --format json",
        Follow("--format jsonl", 20),
    ),
    "json lines or text": Case(
        "the first lines look like",
        {"a.txt": OBJECTS.replace("\n", "\nan aside\n", 1)},
        "a.txt",
        Follow("--format text", 21),
        Follow("--format jsonl", Follow(SKIP, 20)),
    ),
    "matrix or text": Case(
        "the first lines look like",
        {"a.txt": "1 2\n" * 2 + "an aside\n" + "3 4\n" * 18},
        "a.txt",
        Follow("--format text", 21),
        Follow("--format matrix", Follow(SKIP, 20)),
    ),
    "names or data": Case(
        "could be column names or data",
        {"a.csv": "city,2020\nOslo,5\nRome,7\n"},
        "a.csv",
        Follow("--header", 2),
        Follow("--no-header", 3),
    ),
    "header of two rows": Case(
        "may be a second row of the header",
        {"a.csv": "Shop,,Sales,\nname,town,n,sum\nAna,Oslo,1,2\nBo,Rome,3,4\n"},
        "a.csv",
        Follow("--skip-rows 1", 2, features="name town n sum"),
        Follow("--header", 3),
    ),
    "several sheets": Case(
        "several sheets hold cells", SHEETS, "a.xlsx", Follow("--sheet May", 2), Follow("--sheet '*'", 3)
    ),
    "no such sheet": Case(
        "no sheet is named", SHEETS, "a.xlsx --sheet Mai", Follow("--sheet May", 2, remove="--sheet Mai")
    ),
    "sheets of two tables": Case(
        "its columns are not those of the sheet",
        {"a.xlsx": workbook(Sales=[["x"], [1]], Costs=[["y"], [2]])},
        "a.xlsx --sheet Sales --sheet Costs",
        without("--sheet Costs", 1),
    ),
    "another sheet appended": Case(
        "already has rows of this workbook",
        SHEETS,
        "a.xlsx --sheet June --append",
        Follow("--sheet May --overwrite", 3, remove="--append"),
        first=["a.xlsx --sheet May"],
    ),
    "union in avro": Case(
        "which no feature can store",
        {"a.avro": avro({"x": "int", "y": ["int", "string"]}, [{"x": 1, "y": 2}, {"x": 3, "y": "four"}])},
        "a.avro",
        Follow("--drop y", 2, features="x"),
    ),
    "labels of fasttext": Case(
        "as fastText's labels do",
        {"a.txt": "__label__a one\n__label__b two\n"},
        "a.txt",
        Follow("--label first", 2, features="text label"),
        Follow("--format text", 2, features="text"),
    ),
    "repeated name": Case(
        "if this row is data", {"a.csv": "yes,yes\nno,maybe\n"}, "a.csv --header", Follow("--no-header", 2)
    ),
    "no common column": Case(
        "have no column in common",
        {"a.csv": "color,apple\ngreen,pear\n", "b.csv": "title,plum\npink,fig\n"},
        "a.csv b.csv",
        Follow("--no-header", 4),
        without("b.csv", 1),
    ),
    "doubtful delimiter": Case(
        "the delimiter may be",
        {"a.csv": "x;y\n" + "1;2\n" * 20 + "3\n"},
        "a.csv",
        Follow("--delimiter ';'", Follow(SKIP, 20, features="x y")),
        Follow("--delimiter ,", 21),
    ),
    "two delimiters": Case(
        "divide every line evenly",
        {"a.csv": "a,b;c\n1,2;3\n4,5;6\n"},
        "a.csv",
        Follow("--delimiter ,", 2, features="a b;c"),
        Follow("--delimiter ';'", 2, features="a,b c"),
    ),
    "long delimiter": Case(
        "takes one ASCII character", {"a.csv": "x\ty\n1\t2\n"}, "a.csv --delimiter TAB", Follow("--delimiter tab", 1)
    ),
    "title or one column": Case(
        "could be a title above a table",
        {"a.csv": "sizes\n1,2\n3,4\n5,6\n"},
        "a.csv",
        Follow("--skip-rows 1", 3),
        Follow("--delimiter ';'", 3, features="sizes"),
    ),
    "short header": Case(
        "Give the header one name for each column",
        {"a.csv": "x,y,z\n1,2\n3,4\n5,6\n"},
        "a.csv",
        Follow("--skip-rows 1", 3),
        every_row=True,
    ),
    "open quote": Case(
        ("a quote in this row is not closed", "if quotes are plain text in this file"),
        {"a.csv": 'x,note\n1,"big\n2,small\n'},
        "a.csv",
        Follow("--no-quotes", 2),
    ),
    "escaped quote left open": Case(
        "if a backslash escapes each quote",
        {"a.csv": 'x,note\n1,"5\\""\n2,small\n'},
        "a.csv",
        Follow("--escape backslash", 2),
    ),
    "quotes or ditto marks": Case(
        "are one row if quotes enclose a cell",
        {"a.tsv": 'x\tnote\n1\t"big\n2\tsmall"\n3\tnone\n'},
        "a.tsv",
        Follow("--quotes", 2),
        Follow("--no-quotes", 3),
    ),
    "long line": Case(
        "Split it into shorter lines",
        {"a.json": "[" + ",".join(['{"x": 1}'] * 20) + "]"},
        "a.json --format text",
        Follow("--format json", 20),
        limits=SHORT_LINES,
    ),
    "long paragraph": Case(
        "no blank line follows within",
        {"a.txt": "one two three\n" * 9},
        "a.txt --unwrap",
        without("--unwrap", 9),
        limits=SHORT_LINES,
    ),
    "paragraphs of a table": Case(
        "is for plain text, and", TABLE, "a.csv --unwrap", Follow("--format text", 1), without("--unwrap", 20)
    ),
    "lines of an array": Case(
        "leaves out lines, and",
        {"a.npy": saved(np.save, np.ones((3, 2)))},
        "a.npy --skip-rows 1",
        without("--skip-rows 1", 3),
    ),
    "arrays of two lengths": Case(
        "Choose arrays of one length",
        {"a.npz": saved(np.savez, x=np.ones(3), y=np.ones(2))},
        "a.npz",
        Follow("--columns x", 3),
    ),
    "repeated name above the header": Case(
        "if this row is data",
        {"a.csv": "size,size\nx,y\n1,2\n"},
        "a.csv --header",
        Follow("--skip-rows 1", 1, features="x y"),
    ),
    "labelled lines or cells": Case(
        "could be a label and then text",
        {"a.txt": "good fine, thanks\nbad no, never\ngood yes, please\n"},
        "a.txt --label first",
        Follow("--format text", 3),
        Follow("--format csv", Follow("--no-header", 3)),
    ),
}
