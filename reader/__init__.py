"""Read a Shardwright dataset as NumPy arrays, with neither Beam nor TensorFlow.

The public names are `read_batches`, `open_records` and `read_arrow`, and `TorchBatches` in `shardwright.reader.torch`.
They are imported on first use, so that commands which read only a few records do not have to load numba.
"""

import importlib
from typing import TYPE_CHECKING, Any

if TYPE_CHECKING:
    from shardwright.reader.arrow import read_arrow
    from shardwright.reader.batches import read_batches
    from shardwright.reader.records import open_records

__all__ = ["open_records", "read_arrow", "read_batches"]

_MODULE_OF = {"open_records": "records", "read_arrow": "arrow", "read_batches": "batches"}


def __getattr__(name: str) -> Any:
    if name not in _MODULE_OF:
        raise AttributeError(f"module {__name__!r} has no attribute {name!r}")
    return getattr(importlib.import_module(f"{__name__}.{_MODULE_OF[name]}"), name)
