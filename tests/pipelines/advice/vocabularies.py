"""Errors about vocabularies, tokenizers and embeddings."""

import json
import pickle
import shutil
from pathlib import Path

from shardwright.schemas.format import naming
from tests.pipelines.advice.case import TEXT, VOCABULARY, Case, Follow, without

TOKENIZER = {
    "version": "1.0",
    "added_tokens": [],
    "pre_tokenizer": {"type": "Whitespace"},
    "post_processor": {"type": "BertProcessing", "cls": ["[CLS]", 2], "sep": ["[SEP]", 3]},
    "model": {
        "type": "WordLevel",
        "unk_token": "[UNK]",
        "vocab": {"[PAD]": 0, "[UNK]": 1, "[CLS]": 2, "[SEP]": 3, "the": 4},
    },
}


def copy_stored_vocabulary():
    for path in Path("old").rglob("*vocab*"):
        shutil.copy(path, "v.txt" + path.name.partition(".txt")[2])


GIVEN = TEXT | VOCABULARY
LIBRARY = TEXT | {"tokenizer.json": json.dumps(TOKENIZER)}
VECTORS = TEXT | {"e.vec": "the 1 2\ncat 3 4\n"}
BUILD = "build-vocab a.txt --output v.txt"
AUTO = "a.txt --vocab auto"

CASES = {
    "vocabulary with capitals": Case(
        "has capital letters", TEXT | {"v.txt": "The\nthe\ncat\n"}, "a.txt --vocab v.txt", Follow("--keep-case", 3)
    ),
    "cased wordpiece": Case(
        "has capital letters",
        TEXT | {"v.txt": "The\nthe\n##s\n"},
        "a.txt --vocab v.txt --tokenizer wordpiece",
        Follow("--keep-case", 3),
    ),
    "vocabulary of wordpieces": Case(
        "holds WordPiece subwords",
        TEXT | {"v.txt": "the\ncat\n##s\n"},
        "a.txt --vocab v.txt",
        Follow("--tokenizer wordpiece", 3),
        Follow("--tokenizer word", 3),
    ),
    "vocabulary of other subwords": Case(
        "but not the rules that make them",
        TEXT | {"v.txt": "▁the\n▁cat\ns\n"},
        "a.txt --vocab v.txt",
        Follow("--tokenizer whitespace", 3),
    ),
    "size without a vocabulary": Case("shape a new vocabulary", TEXT, "a.txt --max-size 5", Follow("--vocab auto", 3)),
    "size of a given vocabulary": Case(
        "shape a new vocabulary",
        GIVEN,
        "a.txt --vocab v.txt --max-size 5",
        Follow("--vocab auto", 3),
        without("--max-size 5", 3),
    ),
    "tokenizer without a vocabulary": Case(
        "Tokens need a vocabulary",
        GIVEN,
        "a.txt --tokenizer word",
        Follow("--vocab auto", 3),
        Follow("--vocab v.txt", 3),
    ),
    "building wordpieces": Case(
        "and cannot build one",
        GIVEN,
        f"{AUTO} --tokenizer wordpiece",
        without("--tokenizer wordpiece", 3),
        Follow("--vocab v.txt", 3),
    ),
    "building wordpieces alone": Case(
        "and cannot build one", GIVEN, "build-vocab a.txt --tokenizer wordpiece", without("--tokenizer wordpiece", 8)
    ),
    "which text": Case(
        "Say which column holds the text",
        {"a.csv": "x,title,body\n1,a b,c d\n2,e f,g h\n"},
        "a.csv --vocab auto",
        Follow("--text body", 2),
    ),
    "which text to count": Case(
        "Say which column holds the text",
        {"a.csv": "x,title,body\n1,a b,c d\n2,e f,g h\n"},
        "build-vocab a.csv",
        Follow("--text body", 6),
    ),
    "rare tokens": Case(
        "so there is no vocabulary", TEXT, "build-vocab a.txt --min-count 9", Follow("--min-count 2", 3)
    ),
    "large file": Case(
        "too large to be a vocabulary",
        GIVEN | {"b.txt": "word\n" * 20},
        "a.txt --vocab b.txt",
        Follow("--vocab v.txt", 3),
        limits={"text.model_files._MAX_BYTES": 50},
    ),
    "token without a count": Case(
        "has no count, and other lines do",
        TEXT | {"v.txt": "the 9\ncat 5\nsat 4\ndog\n"},
        "a.txt --vocab v.txt",
        Follow("--vocab-format tokens", 3),
    ),
    "ids out of order": Case(
        "the numbers look like ids",
        TEXT | {"v.txt": "the 1\ncat 2\ndog 0\n"},
        "a.txt --vocab v.txt",
        Follow("--vocab-format counts", 3),
    ),
    "edited vocabulary": Case(
        ("it changed since", "delete the sidecar and specify"),
        TEXT,
        "a.txt --vocab v.txt",
        Follow("--tokenizer word", 3, files={naming.sidecar("v.txt"): None}),
        first=[BUILD, VOCABULARY],
    ),
    "another tokenizer": Case(
        ("or build another vocabulary", "with --keep-case"),
        TEXT,
        "a.txt --vocab v.txt --tokenizer char",
        without("--tokenizer char", 3),
        first=[f"{BUILD} --keep-case"],
    ),
    "another case": Case(
        "or build another vocabulary", TEXT, "a.txt --vocab v.txt --keep-case", without("--keep-case", 3), first=[BUILD]
    ),
    "rules for a tokenizer.json": Case(
        "defines its own tokenizer",
        LIBRARY,
        "a.txt --vocab tokenizer.json --tokenizer char --keep-case",
        without("--tokenizer char --keep-case", 3),
    ),
    "tokens of a tokenizer.json": Case(
        "only lists the tokens of",
        LIBRARY,
        "a.txt --vocab v.txt",
        Follow("tokenizer.json", 3, remove="v.txt"),
        first=["a.txt --vocab tokenizer.json --output old", copy_stored_vocabulary],
    ),
    "only special tokens fit": Case(
        "leaves no room for the text",
        LIBRARY,
        "a.txt --vocab tokenizer.json --max-length 2",
        Follow("--max-length 3", 3),
    ),
    "only special tokens fit the padding": Case(
        "leaves no room for the text", LIBRARY, "a.txt --vocab tokenizer.json --pad-to 2", Follow("--pad-to 3", 3)
    ),
    "embeddings without a vocabulary": Case(
        "are aligned to a vocabulary",
        VECTORS | VOCABULARY,
        "a.txt --embeddings e.vec",
        Follow("--vocab auto", 3),
        Follow("--vocab v.txt", 3),
    ),
    "fasttext model": Case(
        "this is a fastText model",
        VECTORS | {"e.bin": (793_712_314).to_bytes(8, "little")},
        f"{AUTO} --embeddings e.bin",
        Follow("--embeddings e.vec", 3),
    ),
    "vectors of other words": Case(
        "no token of the vocabulary has a vector",
        VECTORS | {"f.vec": "le 1 2\nchat 3 4\n"},
        f"{AUTO} --embeddings f.vec",
        Follow("--embeddings e.vec", 3),
    ),
    "pickle without vectors": Case(
        "does not have the form",
        VECTORS | {"e.pkl": pickle.dumps({"the": 1}, protocol=2)},
        f"{AUTO} --embeddings e.pkl",
        Follow("--embeddings e.vec", 3),
    ),
    "tokens of a tokenizer.json, and its dataset": Case(
        "only lists the tokens of",
        LIBRARY,
        "a.txt --vocab v.txt",
        Follow("--like old", 3, remove="--vocab v.txt"),
        first=["a.txt --vocab tokenizer.json --output old", copy_stored_vocabulary],
    ),
}
