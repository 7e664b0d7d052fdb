"""The segments and positions of packed rows, which follow from the lengths that each record stores."""

from shardwright.schemas.format.features import SPAN_WIDTH
from shardwright.schemas.kernels.compiled import compiled
from shardwright.schemas.kernels.ndarrays import Ints


@compiled
def fill_segments(words: Ints, starts: Ints, num_spans: Ints, num_rows: int, row_length: int) -> None:
    """`starts` says, for each batch, where its spans, its segments and its positions are in `words`.

    `num_spans` is each batch's padded number of spans. One that is only padding has the length 0.
    """
    for batch in range(len(starts)):
        for row in range(num_rows):
            spans = words[starts[batch, 0] + row * num_spans[batch] * SPAN_WIDTH :]
            segments = words[starts[batch, 1] + row * row_length :][:row_length]
            positions = words[starts[batch, 2] + row * row_length :][:row_length]
            for number in range(num_spans[batch]):
                length = max(min(spans[number * SPAN_WIDTH], len(segments)), 0)
                for place in range(length):
                    segments[place], positions[place] = number + 1, place
                segments, positions = segments[length:], positions[length:]
            segments[:] = 0
            positions[:] = 0
