"""Hashing the values of the `group` column into bins. A bin belongs to one split, in every job on a dataset."""

import hashlib
from typing import Literal

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc

from shardwright.pipelines.dataset.shares import GROUP_BINS
from shardwright.schemas.columns import nesting
from shardwright.schemas.columns.identity import canonical
from shardwright.schemas.kernels import buffers
from shardwright.schemas.kernels.ndarrays import Ints

GroupSpelling = Literal["canonical", "with a point", "as written"]
"""How a value is spelled before it is hashed. The last two go on with datasets that version 0.1 divided."""


def group_bins(values: pa.Array, decimal: str, seed: int, spelling: GroupSpelling) -> Ints:
    texts = nesting.as_text(values) if spelling == "as written" else canonical(values, decimal)
    if spelling == "with a point":
        texts = pc.replace_substring_regex(texts, r"^(-?(?:0|[1-9][0-9]*))$", r"\1.0")
    coded = pc.dictionary_encode(texts.fill_null(""))
    hashes = (hashlib.sha256(f"{seed}:{text}".encode()).digest() for text in coded.dictionary.to_pylist())
    bins = np.array([int.from_bytes(digest[:8], "little") % GROUP_BINS for digest in hashes], np.int64)
    return bins[buffers.numbers_of(coded.indices)]
