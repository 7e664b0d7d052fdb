"""Plain text: a row for each line that is not blank."""

from collections.abc import Iterator

from shardwright.pipelines.readers.base import Batch, Piece
from shardwright.pipelines.readers.lines import LineReader

TEXT = "text"


class TextReader(LineReader):
    def read(self, piece: Piece) -> Iterator[Batch]:
        for block in self.blocks(piece):
            yield self.text_batch(block, TEXT)
