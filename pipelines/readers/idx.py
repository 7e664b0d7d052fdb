"""IDX, the format of MNIST. It gives the column `image`, and its labels are in a second file."""

import re

import numpy as np

from shardwright.pipelines.readers.arrays import ArrayHeader, ArrayReader
from shardwright.pipelines.readers.streams import Stream
from shardwright.schemas.errors import ShardwrightError, option

_DTYPES = {0x08: "u1", 0x09: "i1", 0x0B: ">i2", 0x0C: ">i4", 0x0D: ">f4", 0x0E: ">f8"}


class IdxReader(ArrayReader):
    extensions = (".idx",)
    magic = tuple(bytes([0, 0, code]) for code in _DTYPES)
    column = "image"

    def header(self, stream: Stream) -> ArrayHeader:
        start = stream.read_exactly(4, "the header")
        if not start.startswith(self.magic):
            raise ShardwrightError(
                f"{stream.display_path}: the file does not start with an IDX header. Check {option('format')}."
            )
        shape = np.frombuffer(stream.read_exactly(4 * start[3], "the header"), ">u4")
        return ArrayHeader(np.dtype(_DTYPES[start[2]]), tuple(shape.tolist())).check(stream.display_path)


def labels_path(images_path: str) -> str | None:
    """The conventional path of the labels: `train-labels-idx1-ubyte` for `train-images-idx3-ubyte`."""
    path, found = re.subn(r"images([^/]*)idx[2-9]([^/]*)$", r"labels\1idx1\2", images_path)
    return path if found else None
