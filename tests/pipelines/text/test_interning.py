"""The compiled hash table gives each distinct piece of text its own index."""

import pyarrow as pa

from shardwright.pipelines.text import interning
from shardwright.schemas.kernels import buffers


def strings(texts):
    return pa.array(["sliced off", *texts], pa.large_string()).slice(1)


def test_pieces_that_differ_in_one_byte_or_in_size_get_different_indices():
    sizes = [*range(1, 30), 254, 255, 256, 300]
    words = ["\0" * size for size in sizes] + ["x" * at + "y" + "x" * (n - at - 1) for n in sizes for at in range(n)]
    pieces = interning.PieceTable()
    for _ in range(2):
        indices, _ = pieces.intern(*buffers.string_buffers(strings(words)))
        assert indices.tolist() == list(range(len(words)))
    assert pieces.strings(0, len(words)) == words
