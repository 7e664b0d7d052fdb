"""EKLAVYA's pickles, one for each binary. The columns are `tokens` (each instruction's bytes in hex) and `label`.

A split file lists the examples: `file#function` for a function's own instructions, and
`file#callee#caller#index` for those that lead up to a call. Without a split file, every function is an example.
"""

import functools
import json
import re
from collections.abc import Container, Iterator
from typing import Any

import numpy as np
import pyarrow as pa
from numpy.typing import NDArray

from shardwright.pipelines.core.declarations import check_split_name
from shardwright.pipelines.core.names import LABEL
from shardwright.pipelines.core.options import ReadOptions
from shardwright.pipelines.core.sources import FileRange, Source
from shardwright.pipelines.readers import streams
from shardwright.pipelines.readers.base import Reader
from shardwright.pipelines.readers.pickles import load_pickle
from shardwright.schemas.columns.row_batch import BadRow, RowBatch
from shardwright.schemas.errors import ShardwrightError, UsageError, option, quote
from shardwright.schemas.features.schema import Schema
from shardwright.schemas.format.features import FeatureSpec
from shardwright.schemas.io import storage

TOKENS = "tokens"
MAX_INSTRUCTIONS = 500
TYPE_CLASSES = ("char", "int", "float", "pointer", "enum", "struct", "union")
_BATCH_ROWS = 2048
_TYPE_WORDS = {
    "enum": "enum", "struct": "struct", "union": "union", "char": "char", "float": "float", "double": "float",
    **dict.fromkeys(["int", "long", "short", "signed", "unsigned", "_Bool", "bool", "__int128"], "int"),
}  # fmt: skip


def label_argument_index(label: str | None) -> int | None:
    """The index of the argument whose type the `label` option asks for, or None for `num_args`."""
    if label in (None, "num_args"):
        return None
    if match := re.fullmatch(r"type#([0-9]+)", label or ""):
        return int(match[1])
    raise UsageError(
        f"{option('label')} {quote(label)} is not in EKLAVYA's pickles. Pass {option('label', 'num_args')}, or "
        f"{option('label', 'type#0')} for the first argument's type, and so on."
    )


def type_class(name: str) -> str:
    """The member of `TYPE_CLASSES` that a C type belongs to."""
    if "*" in name or "[" in name or name == "func_ptr":
        return "pointer"
    words = name.split()
    for word, kind in _TYPE_WORDS.items():
        if word in words:
            return kind
    raise ValueError(f"{quote(name)} is no C type that we know")


def split_file_key(source: Source) -> str:
    """The name by which a split file refers to a pickle."""
    return streams.plain_name(storage.name(source.path))


def read_split_file(source: Source) -> dict[str, dict[str, list[str]]]:
    """Read a split file's entries, grouped by pickle and then by split."""
    lists = load_pickle(source, ReadOptions())
    by_file: dict[str, dict[str, list[str]]] = {}
    try:
        for split, entries in lists.items():
            for entry in entries:
                name, rest = entry.split("#", 1)
                by_file.setdefault(name, {}).setdefault(split, []).append(rest)
    except (AttributeError, TypeError, ValueError):
        raise ShardwrightError(
            f"{source.display_path}: this is not a split file. It must map train and test to lists like "
            "file.pkl#function."
        ) from None
    return by_file


class EklavyaReader(Reader):
    extensions = (".pkl", ".pickle")
    mixes_with_others = False
    has_own_label = True

    @classmethod
    def fixed_schema(cls, options: ReadOptions, label: str | None, tokenized: bool) -> Schema:
        code = FeatureSpec(dtype="string", shape=(None,), missing="never", max_length=MAX_INSTRUCTIONS)
        features = {TOKENS: code.replace(dtype="int64", tokens=True) if tokenized else code}
        classes = None if label_argument_index(options.label) is None else TYPE_CLASSES
        label_spec = FeatureSpec(dtype="int64", shape=(), classes=classes, missing="never")
        return Schema(label=label, features=features | ({LABEL: label_spec} if label else {}))

    @classmethod
    def check_split_file(cls, split_file: Source, sources: list[Source]) -> None:
        listed = read_split_file(split_file)
        if absent := sorted(listed.keys() - set(map(split_file_key, sources))):
            raise ShardwrightError(
                f"{split_file.display_path}: it lists {quote(absent[0])}, which is not an input. Add it to the inputs."
            )
        for split in {split for splits in listed.values() for split in splits}:
            check_split_name(str(split))

    @functools.cached_property
    def _max_instructions(self) -> int:
        """One more than the schema keeps, so that truncation is detected and counted as for any other sequence."""
        specs = self.context.schema.features.items() if self.context.schema else ()
        limits = [spec.longest or MAX_INSTRUCTIONS for name, spec in specs if TOKENS in spec.columns(name)]
        return max(limits, default=MAX_INSTRUCTIONS) + 1

    def read(self, file_range: FileRange) -> Iterator[RowBatch]:
        entries: dict[Any, list[str]] = {None: list(self._functions)}
        if self.context.split_file:
            entries = read_split_file(self.context.split_file).get(split_file_key(self.source), {})
        position = 1
        for split, listed in entries.items():
            for first in range(0, len(listed), _BATCH_ROWS):
                yield self._batch(listed[first : first + _BATCH_ROWS], position + first, split)
            position += len(listed)

    @functools.cached_property
    def _functions(self) -> dict[str, Any]:
        contents = load_pickle(self.source, self.options)
        if not isinstance(contents, dict) or not isinstance(contents.get("functions"), dict):
            raise ShardwrightError(
                f"{self.source.display_path}: the pickle has no `functions`, so it is not one of EKLAVYA's binaries. "
                f"Leave it out, or if it is a split file, pass it as {option('split_file')}."
            )
        return contents["functions"]

    def _batch(self, entries: list[str], first: int, split: str | None) -> RowBatch:
        argument = label_argument_index(self.options.label)
        batch = RowBatch(split=split)
        tokens, labels, positions = [], [], []
        for position, entry in enumerate(entries, first):
            try:
                instructions, label = self._example(entry, argument)
            except (LookupError, TypeError, ValueError, AttributeError) as error:
                cause = f"the pickle has no {error}" if isinstance(error, KeyError) else str(error)
                batch.bad.append(BadRow(position, f"{quote(entry)}: {cause}", text=str(entry), remedy="Fix it"))
                continue
            if label is None:
                reason = f"function with no argument {argument}"
                batch.skipped[reason] = batch.skipped.get(reason, 0) + 1
                continue
            tokens.append(instructions)
            labels.append(label)
            positions.append(position)
        batch.positions = np.array(positions, np.int64)
        batch.columns = {
            TOKENS: pa.array(tokens, pa.large_list(pa.large_string())),
            LABEL: pa.array(labels, pa.int64() if argument is None else pa.large_string()),
        }
        return batch

    def _example(self, entry: str, argument: int | None) -> tuple[list[str], int | str | None]:
        name, *call = entry.split("#") if entry not in self._functions else [entry]
        function = self._functions[name]
        if call:
            caller, index = call
            code = self._functions[caller]["inst_bytes"]
            if not 0 <= int(index) < len(code):
                raise IndexError(f"the caller has {len(code):,} instructions")
            instructions = code[max(int(index) - self._max_instructions, 0) : int(index)][::-1]
        else:
            instructions = function["inst_bytes"][: self._max_instructions]
        tokens = [bytes(iter(instruction)).hex() for instruction in instructions]
        if argument is None:
            if type(count := function["num_args"]) is not int or not 0 <= count < 1 << 16:
                raise ValueError(f"{quote(count)} is no number of arguments")
            return tokens, count
        types = function["args_type"]
        return tokens, type_class(types[argument]) if argument < len(types) else None


def is_pickle(source: Source, start: bytes) -> bool:
    """Recognize a pickle by its extension, or by `start`, the file's first bytes."""
    return streams.extension_of(source) in EklavyaReader.extensions or start[:1] == b"\x80"


def read_vectors(source: Source, wanted: Container[str]) -> Iterator[tuple[str, str, NDArray]]:
    """Yield each wanted token, the location for messages, and the token's vector."""
    contents = load_pickle(source, ReadOptions())
    key = None
    try:
        for key, entry in contents.items():
            # Keys are an instruction's bytes, like "[72, 137, 229]", or words like "UNK".
            token = bytes(json.loads(key)).hex() if key.startswith("[") and key[1:2].isdigit() else key
            if token in wanted:
                yield token, source.display_path, np.array(entry["vector"], np.float64)
    except (AttributeError, LookupError, TypeError, ValueError):
        raise ShardwrightError(
            f"{source.display_path}: the entry {quote(key)} does not have the form "
            f'"[72, 137, 229]": {{"vector": [...]}}. Check {option("embeddings")}.'
        ) from None
