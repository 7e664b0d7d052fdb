"""Moving the boxes of decoded rows with their images. A box that a crop hides is taken out of all its lists."""

from collections.abc import Mapping, Sequence

import numpy as np
from numpy.typing import NDArray

from shardwright.reader.decoding.columns import BatchError
from shardwright.reader.decoding.rows import Destination
from shardwright.reader.layout import BatchLayout, FeatureGroup
from shardwright.schemas.errors import quote
from shardwright.schemas.features.files import Augmentation, Target
from shardwright.schemas.features.registry import of_type
from shardwright.schemas.format.features import Feature
from shardwright.schemas.kernels.ndarrays import Ints, expand_ranges


def places_of_rows(to: Destination, number: int, group: FeatureGroup, rows: Ints) -> tuple[Ints, Ints]:
    """Where some rows of a group start in `to.memory`, and their sizes in bytes."""
    batches, rows = np.divmod(rows, to.num_rows)
    sizes = to.steps[batches, number] * group.step_bytes
    return to.group_starts[batches, number] + rows * sizes, sizes


class _Steps:
    """The steps of one sequence feature in some rows."""

    def __init__(self, name: str, layout: BatchLayout, to: Destination, rows: slice) -> None:
        number, group = next((n, group) for n, group in enumerate(layout.groups) if group.names[0] == name)
        self.lengths = to.lengths[layout.sequence_names.index(name), rows]
        places, _ = places_of_rows(to, number, group, np.arange(rows.start, rows.stop))
        self._memory, self._starts = to.memory.view(group.decoded_dtype), places // group.decoded_dtype.itemsize
        self._width = group.step_bytes // group.decoded_dtype.itemsize

    def _places(self) -> Ints:
        return expand_ranges(self._starts, self.lengths * self._width)

    def values(self) -> NDArray:
        return self._memory[self._places()].reshape(-1, self._width)

    def replace(self, values: NDArray, lengths: Ints) -> None:
        self._memory[self._places()] = 0
        self.lengths[:] = lengths
        self._memory[self._places()] = values.ravel()


def move_targets(
    features: Mapping[str, Feature],
    image: str,
    size: tuple[int, int],
    changes: Sequence[Augmentation],
    layout: BatchLayout,
    to: Destination,
    first_row: int,
) -> None:
    """`changes` has one for each row from `first_row` on."""
    rows, followers = slice(first_row, first_row + len(changes)), features[image].followers or ()
    crops, flips = np.array([each.crop for each in changes]), np.array([each.is_flipped for each in changes])
    for name, kind in of_type(Target, {name: features[name] for name in followers}).items():
        if name not in layout.sequence_names or not features[name].is_numeric:
            continue
        boxes = _Steps(name, layout, to, rows)
        owners = np.repeat(np.arange(len(changes)), boxes.lengths)
        moved, is_seen = kind.moved(boxes.values(), crops[owners], flips[owners], size)
        lengths = np.bincount(owners[is_seen], minlength=len(changes))
        lists = [each for n in features[name].followers or () for each in (n, features[n].present)]
        for other in (other for other in lists if other in layout.sequence_names and not is_seen.all()):
            steps = _Steps(other or "", layout, to, rows)
            for row in np.flatnonzero(steps.lengths != boxes.lengths).tolist():
                raise BatchError(row, f"{quote(other)} does not have one value for each of {quote(name)}")
            steps.replace(steps.values()[is_seen], lengths)
        boxes.replace(moved[is_seen], lengths)
