"""Loading a pickle as data. Nothing that it names is imported or called.

The functions here build its plain containers, and its NumPy arrays from their shape, dtype and bytes.
"""

import io
import pickle
import re
from typing import Any

import numpy as np

from shardwright.pipelines.core import limits
from shardwright.pipelines.core.options import ReadOptions
from shardwright.pipelines.core.sources import Source
from shardwright.pipelines.readers import streams
from shardwright.schemas.errors import ShardwrightError, quote


class _RefusedError(Exception):
    """The pickle refers to something that is not plain data."""


class _DType:
    """A numeric dtype. numpy's own class would accept flags from the pickle that turn bytes into pointers."""

    def __init__(self, code: str, *_flags: object) -> None:
        if not re.fullmatch(r"[<>|=]?[biuf][1248]", code):
            raise _RefusedError(f"an array of type {quote(code)}")
        self.dtype = np.dtype(code)

    def __setstate__(self, state: tuple) -> None:
        self.dtype = self.dtype.newbyteorder(state[1])


class PickledArray:
    """The substitute for a numpy array in a pickle."""

    def __init__(self, *_ignored: object) -> None:
        self.values = np.zeros(0)

    def __setstate__(self, state: tuple) -> None:
        shape, dtype, fortran_order, data = state[-4:]
        self.values = np.frombuffer(_bytes(data), dtype.dtype).reshape(shape, order="F" if fortran_order else "C")

    def __array__(self, dtype: Any = None, copy: Any = None) -> np.ndarray:
        return np.asarray(self.values, dtype)

    def __iter__(self) -> Any:
        return iter(self.values.tolist())


class _Mapping(dict):
    """The substitute for an OrderedDict or a defaultdict. A defaultdict's factory is never called."""

    def __init__(self, items: Any = ()) -> None:
        super().__init__(items if isinstance(items, list | tuple) else ())


def _bytes(data: Any = b"", encoding: str = "latin1") -> bytes:
    if encoding not in ("latin1", "latin-1") or not isinstance(data, str | bytes | bytearray):
        raise _RefusedError("bytes made in an unknown way")
    return data.encode("latin1") if isinstance(data, str) else bytes(data)


def _from_buffer(data: Any, dtype: _DType, shape: tuple, order: str) -> PickledArray:
    array = PickledArray()
    array.__setstate__((shape, dtype, order == "F", data))
    return array


_CONTAINERS = {"dict": dict, "list": list, "tuple": tuple, "set": set, "frozenset": frozenset}
_SAFE_SUBSTITUTES: dict[tuple[str, str], Any] = {
    **{("builtins", name): kind for name, kind in _CONTAINERS.items()},
    ("builtins", "bytes"): _bytes,
    ("builtins", "bytearray"): _bytes,
    ("_codecs", "encode"): _bytes,
    ("collections", "OrderedDict"): _Mapping,
    ("collections", "defaultdict"): _Mapping,
    ("numpy", "dtype"): _DType,
    ("numpy", "ndarray"): PickledArray,
    ("numpy.core.multiarray", "_reconstruct"): PickledArray,
    ("numpy.core.multiarray", "scalar"): lambda dtype, data: np.frombuffer(_bytes(data), dtype.dtype).item(),
    ("numpy.core.numeric", "_frombuffer"): _from_buffer,
}


class _Unpickler(pickle.Unpickler):
    def find_class(self, module: str, name: str) -> Any:
        key = module.replace("__builtin__", "builtins").replace("numpy._core", "numpy.core"), name
        if key not in _SAFE_SUBSTITUTES:
            raise _RefusedError(quote(f"{module}.{name}"))
        # Return a new function each time, because a pickle can set attributes on whatever object it is given.
        return lambda *arguments: _SAFE_SUBSTITUTES[key](*arguments)


def load_pickle(source: Source, options: ReadOptions) -> Any:
    """Load a pickle that was written by Python 2 or 3."""
    data = streams.head(source, options, limits.WHOLE_FILE_BYTES + 1)
    if len(data) > limits.WHOLE_FILE_BYTES:
        raise ShardwrightError(
            f"{source.display_path}: a pickle is read whole, and this one is larger than "
            f"{limits.megabytes(limits.WHOLE_FILE_BYTES)}. Save it in parts."
        )
    file = io.BytesIO(data)
    try:
        return _Unpickler(file, encoding="latin1").load()
    except _RefusedError as error:
        raise ShardwrightError(
            f"{source.display_path}: the pickle asks for {error}, which is not plain data. Nothing in it was run. "
            "Save it with only dicts, lists, strings, numbers and numeric arrays."
        ) from None
    except Exception as error:  # A damaged pickle can raise nearly anything.
        raise ShardwrightError(
            f"{source.display_path}: the pickle is damaged or cut short, at or before byte {file.tell():,} "
            f"({quote(error)}). Copy or save it again."
        ) from None
