"""Errors about whole documents, packing and subwords."""

from tests.pipelines.advice.case import HALVES, TEXT, VOCABULARY, Case, Follow, jsonl, schema, without

BYTES = "a.txt --tokenizer byte"
TWO_TEXTS = {"a.jsonl": jsonl({"q": "one", "a": "two"})}

CASES = {
    "packing without tokens": Case("needs tokens", TEXT, "a.txt --pack 100", Follow("--tokenizer byte", 1)),
    "a way to pack without a length": Case(
        "says how to pack", TEXT, f"{BYTES} --packing best-fit", Follow("--pack 1024", 1)
    ),
    "packing and padding": Case(
        ", so it cannot go with ", TEXT, f"{BYTES} --pack 100 --pad-to 9", without("--pad-to 9", 1)
    ),
    "whole documents in sentences": Case(
        ", so it cannot go with ", TEXT, "a.txt --whole-documents --sentences", without("--sentences", 1)
    ),
    "packing with labels": Case(
        "which then has no label",
        TEXT | {"l.txt": "a\nb\na\n"},
        f"{BYTES} --pack 100 --labels l.txt",
        without("--labels l.txt", 1),
    ),
    "packing two columns": Case(
        "takes one column of text",
        TWO_TEXTS,
        "a.jsonl --tokenizer byte --pack 2 --text q --text a",
        without("--text q", 2),
    ),
    "packing with a length in the schema": Case(
        "loses no token. Remove",
        TEXT | {"s.json": schema(ids={"column": "text", "tokens": True, "max_length": 3})},
        f"{BYTES} --pack 100 --schema s.json",
        Follow("", 1, files={"s.json": schema(ids={"column": "text", "tokens": True})}),
    ),
    "an end token of one character": Case(
        "cannot name a new token", TEXT, f"{BYTES} --eos x", Follow("--eos '<|endoftext|>'", 3)
    ),
    "an end token that the vocabulary lacks": Case(
        ("has no token", "Build the vocabulary with --eos"),
        TEXT | VOCABULARY,
        "a.txt --vocab v.txt --eos END",
        Follow("", 3, files={"v.txt": "the\nEND\n"}),
    ),
    "a label on the first line of a file": Case(
        "takes a label from each line",
        TEXT,
        "a.txt --whole-documents --label first",
        Follow("--label-from-name file", 1, remove="--label first"),
    ),
    "a document that is too large for a record": Case(
        ("the document is larger than", "Divide the file, or pass"),
        TEXT,
        f"{BYTES} --whole-documents",
        Follow("--pack 16", 2),
        limits={"core.limits.LINE_BYTES": 20},
    ),
    "one document for two splits": Case(
        "A split takes whole documents",
        {"a.txt": "one\n\ntwo\n", "b.txt": "three"},
        f"a.txt --whole-documents {HALVES}",
        Follow("--documents blank-line", 2),
        Follow("--input dev=b.txt", 2, remove=HALVES),
    ),
    "bytes with a list of tokens": Case(
        "cannot use a list of tokens", TEXT | VOCABULARY, f"{BYTES} --vocab v.txt", without("--tokenizer byte", 3)
    ),
    "subwords with no room": Case(
        "leaves no room for a new token",
        TEXT,
        "a.txt --vocab auto --tokenizer bpe --max-size 200",
        Follow("--max-size 258", 3),
    ),
}
