"""Loads a whole index, for the jobs that compare or extend one. The reader fetches one entry at a time instead."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

from shardwright.schemas.format import index


@dataclass(frozen=True)
class WholeIndex:
    layout: index.IndexHeader
    entries: NDArray[np.void]

    @classmethod
    def parse(cls, data: bytes) -> "WholeIndex":
        """Parse an index. Raise `DamagedIndexError` if its header or any entry is damaged."""
        layout = index.IndexHeader.parse(data)
        blocks = -(-layout.num_records // layout.block_records)
        for block in range(blocks):
            layout.parse_entry(block, data[layout.entry_offset(block) : layout.entry_offset(block + 1)])
        return cls(layout, np.frombuffer(data, layout.entry, blocks, index.HEADER_BYTES))

    @property
    def sizes(self) -> NDArray[np.int64]:
        return self.entries["sizes"].reshape(-1)[: self.layout.num_records].astype(np.int64)

    def with_lengths(self, lengths: NDArray[np.integer]) -> bytes:
        """Serialize this index with `lengths` added, which has one row for each variable-length feature."""
        return index.build(
            block_records=self.layout.block_records,
            blocks=self.entries[["offset", "stored_bytes", "crc"]].tolist(),
            sizes=self.sizes,
            lengths=lengths,
            document_starts=np.zeros(self.layout.num_records, np.bool_),
            shard_crc=self.layout.shard_crc,
        )
