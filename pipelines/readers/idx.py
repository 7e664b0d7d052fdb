"""IDX, the format of MNIST: the column `image`. Its labels are a second file."""

import re

import numpy as np

from shardwright.pipelines.readers.arrays import ArrayHeader, ArrayReader
from shardwright.pipelines.readers.streams import Stream
from shardwright.schemas.errors import ShardwrightError

_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


class IdxReader(ArrayReader):
    extensions = (".idx",)
    magic = tuple(bytes([0, 0, code]) for code in _DTYPES)
    column = "image"

    def header(self, stream: Stream) -> ArrayHeader:
        start = stream.read_exactly(4, "the header")
        if not start.startswith(self.magic):
            raise ShardwrightError(f"{stream.shown}: this does not start as an IDX file does. Check --format.")
        shape = np.frombuffer(stream.read_exactly(4 * start[3], "the header"), ">u4")
        return ArrayHeader(np.dtype(_DTYPES[start[2]]), tuple(shape.tolist())).check(stream.shown)


def labels_path(images_path: str) -> str | None:
    """Where the labels are by custom: `train-images-idx3-ubyte` has `train-labels-idx1-ubyte`."""
    path, found = re.subn(r"images([^/]*)idx[2-9]([^/]*)$", r"labels\1idx1\2", images_path)
    return path if found else None
