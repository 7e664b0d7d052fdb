"""EKLAVYA's pickle of instruction embeddings."""

import json
from collections.abc import Container, Iterator

import numpy as np
from numpy.typing import NDArray

from shardwright.pipelines.core.options import ReadOptions
from shardwright.pipelines.core.sources import Source
from shardwright.pipelines.readers.eklavya import unpickling
from shardwright.pipelines.readers.eklavya.reader import EklavyaReader
from shardwright.pipelines.readers.streams import extension_of
from shardwright.schemas.errors import ShardwrightError, option, quote


def is_pickle(source: Source, start: bytes) -> bool:
    """Recognize a pickle by its extension, or by `start`, the file's first bytes."""
    return extension_of(source) in EklavyaReader.extensions or start[:1] == b"\x80"


def read_vectors(source: Source, wanted: Container[str]) -> Iterator[tuple[str, str, NDArray]]:
    """Yield each wanted token, the location for messages, and the token's vector."""
    contents = unpickling.load(source, ReadOptions())
    key = None
    try:
        for key, entry in contents.items():
            # Keys are an instruction's bytes, like "[72, 137, 229]", or words like "UNK".
            token = bytes(json.loads(key)).hex() if key.startswith("[") and key[1:2].isdigit() else key
            if token in wanted:
                yield token, source.shown, np.array(entry["vector"], np.float64)
    except (AttributeError, LookupError, TypeError, ValueError):
        raise ShardwrightError(
            f'{source.shown}: the entry {quote(key)} does not have the form "[72, 137, 229]": {{"vector": [...]}}. '
            f"Check {option('embeddings')}."
        ) from None
