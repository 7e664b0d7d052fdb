"""A file object over reads of byte ranges."""

import io
from collections.abc import Callable

_FIRST_AHEAD_BYTES = 256 << 10
_PEEK_BYTES = 1 << 10


class RangeFile(io.BufferedIOBase):
    """A small read fetches more than it needs, and four times as much each time that it goes on from the last.

    Args:
        read_range: Takes an offset and a length.
        max_ahead_bytes: The most that a small read fetches.
    """

    def __init__(self, read_range: Callable[[int, int], bytes], num_bytes: int, max_ahead_bytes: int) -> None:
        self._read_range, self._num_bytes, self._max_ahead_bytes = read_range, num_bytes, max_ahead_bytes
        self._position = self._held_start = self._ahead_bytes = 0
        self._held = b""

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET) -> int:
        self._position = max(offset + (0, self._position, self._num_bytes)[whence], 0)
        return self._position

    def read(self, size: int | None = -1) -> bytes:
        left = max(self._num_bytes - self._position, 0)
        size = left if size is None or size < 0 else min(size, left)
        start = self._position - self._held_start
        if size and not 0 <= start <= len(self._held) - size:
            goes_on = 0 <= start <= len(self._held)
            self._ahead_bytes = min(max(4 * self._ahead_bytes * goes_on, _FIRST_AHEAD_BYTES), self._max_ahead_bytes)
            # What is held past a large read would be too little for the next, and so would be fetched twice.
            length = min(self._ahead_bytes, left) if 4 * size <= self._ahead_bytes else size
            self._held, self._held_start, start = self._read_range(self._position, length), self._position, 0
        data = self._held[start : start + size]
        self._position += len(data)
        return data

    read1 = read

    def peek(self, _size: int = 0) -> bytes:
        """Without this, `readline` would read one byte at a time."""
        data = self.read(_PEEK_BYTES)
        self._position -= len(data)
        return data
