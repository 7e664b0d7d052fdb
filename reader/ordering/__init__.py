"""The order of an epoch: a pure function of the manifest, the seed, the epoch, the batch size and the lanes.

An epoch is a sequence of windows. A window says which blocks to read, and in what order to use their records. The
records of all windows are concatenated and split into batches. Nothing here opens a file.
docs/format.md defines the order, and docs/architecture.md gives the reasons for it.
"""

from shardwright.reader.ordering.assignment import Window
from shardwright.reader.ordering.order import VERSION, WINDOW_BYTES, Order

__all__ = ["VERSION", "WINDOW_BYTES", "Order", "Window"]
