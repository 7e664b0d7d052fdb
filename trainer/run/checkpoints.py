"""A run's checkpoints. Each is one `.npz` file, so it is written atomically, has checksums and holds no code."""

import io
import re
import zipfile
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass
from typing import Any

import numpy as np
import pydantic
from numpy.typing import NDArray

from shardwright.schemas.errors import ShardwrightError, one_line, option
from shardwright.schemas.io import storage
from shardwright.schemas.io.local_store import PARTIAL_SUFFIX
from shardwright.schemas.io.stored import Stored

Variables = Mapping[str, Sequence[Any]]
"""Variables by group, such as "model" and "optimizer". Within a group they are matched by position."""
Arrays = dict[str, NDArray[Any]]

_FILE_NAME = re.compile(r"step-(\d+)\.npz")
_STATE_KEY = "state"


class DamagedCheckpointError(ShardwrightError):
    """A checkpoint fails its checksums, or the file is not a checkpoint at all."""


class TrainingState(Stored):
    """How far a run has come. The step also determines the position in the data and the learning rate."""

    step: pydantic.NonNegativeInt = 0
    best_step: pydantic.PositiveInt | None = None
    best_score: tuple[float, ...] | None = None
    """The score of the best evaluation so far. Higher is better, and the tuples are compared element by element."""
    evaluations_since_best: pydantic.NonNegativeInt = 0
    baseline: float | None = None
    """The dev score, by the run's metric, of a model that ignores its inputs."""
    threshold: float | None = None
    """For several labels a row: the probability that gave the best F1 in the latest evaluation."""
    unevaluated: dict[str, int | float] | None = None
    """The metrics line of `step`, while that step still awaits its evaluation."""

    def after_evaluation(self, score: tuple[float, ...]) -> "TrainingState":
        if np.isfinite(score).all() and (self.best_score is None or score > self.best_score):
            return self.replace(best_step=self.step, best_score=score, evaluations_since_best=0, unevaluated=None)
        return self.replace(evaluations_since_best=self.evaluations_since_best + 1, unevaluated=None)


def snapshot(variables: Variables) -> Arrays:
    """Copy the variables' values into host memory, under their names in a checkpoint."""
    return {
        f"{group}/{number:04d}": variable.numpy()
        for group, members in variables.items()
        for number, variable in enumerate(members)
    }


@dataclass(frozen=True)
class Checkpoint:
    path: str
    state: TrainingState
    arrays: Arrays

    def restore(self, variables: Variables) -> None:
        for group, members in variables.items():
            saved = [array for name, array in self.arrays.items() if name.startswith(f"{group}/")]
            saved_shapes, shapes = ([tuple(value.shape) for value in values] for values in (saved, members))
            if saved_shapes != shapes:
                pairs = zip([*saved_shapes, "nothing"], [*shapes, "nothing"], strict=False)
                saved_shape, shape = next(pair for pair in pairs if pair[0] != pair[1])
                raise ShardwrightError(
                    f"{self.path}: the checkpoint has {saved_shape} where the {group} has {shape}. "
                    "Use the model that the run started with."
                )
            for variable, array in zip(members, saved, strict=True):
                variable.assign(array)


class CheckpointFolder:
    """The `checkpoints` folder of a run."""

    def __init__(self, run_folder: str) -> None:
        self.folder = storage.join(run_folder, "checkpoints")

    def path(self, step: int) -> str:
        return storage.join(self.folder, f"step-{step:09d}.npz")

    def steps(self) -> list[int]:
        """Return the steps that have a checkpoint, in ascending order."""
        return sorted(int(match[1]) for match in map(_FILE_NAME.fullmatch, storage.files(self.folder)) if match)

    def save(self, state: TrainingState, arrays: Arrays, keep: int) -> bool:
        """Write a checkpoint, and then delete all but the last `keep` and the best.

        Returns False, and does neither, if an array is not finite.
        """
        if not all(np.isfinite(array).all() for array in arrays.values()):
            return False
        arrays = arrays | {_STATE_KEY: np.frombuffer(state.to_json(), np.uint8)}
        with storage.create(self.path(state.step)) as file:
            np.savez(file, allow_pickle=False, **arrays)
        for step in self.steps()[:-keep]:
            if step != state.best_step:
                storage.delete(self.path(step))
        return True

    def load(self, step: int) -> Checkpoint:
        path = self.path(step)
        data = storage.read(path)
        try:
            with zipfile.ZipFile(io.BytesIO(data)) as archive:
                # Reading the whole member first verifies its CRC before NumPy trusts its header.
                arrays = {
                    name.removesuffix(".npy"): np.load(io.BytesIO(archive.read(name)), allow_pickle=False)
                    for name in archive.namelist()
                }
            state = TrainingState.model_validate_json(arrays.pop(_STATE_KEY).tobytes())
            if state.step != step:
                raise ValueError(f"it holds step {state.step}")
        except Exception as error:  # zipfile raises many different exception types for a corrupt file.
            cause = one_line(error)[:100]
            raise DamagedCheckpointError(f"{path}: the checkpoint is damaged ({cause}).") from None
        return Checkpoint(path, state, arrays)

    def latest(self, warn: Callable[[str], None]) -> Checkpoint | None:
        """Load the latest undamaged checkpoint. Return None if there are none, and raise if all are damaged."""
        steps = self.steps()
        for step in reversed(steps):
            try:
                return self.load(step)
            except DamagedCheckpointError as error:
                if step == steps[0]:
                    raise DamagedCheckpointError(
                        f"{error.template} There is no earlier one. Restore it from a copy, or start a new run."
                    ) from None
                warn(f"warning: {error.template} Using the previous one.")
        return None

    def select(self, which: str, warn: Callable[[str], None]) -> Checkpoint:
        """Load the "best" or the "last" checkpoint. If the run was never evaluated, the best is the last."""
        last = self.latest(warn)
        if last is None:
            raise ShardwrightError(f"{self.folder}: there is no checkpoint yet. Train with `trainer run` first.")
        if which == "best" and last.state.best_step not in (None, last.state.step):
            try:
                return self.load(last.state.best_step or 0)
            except (DamagedCheckpointError, storage.MissingFileError) as error:
                raise ShardwrightError(
                    f"{error.template} It was the best checkpoint. "
                    f"To use the last one, pass {option('checkpoint', 'last')}."
                ) from None
        return last

    def clean_up_after(self, step: int) -> None:
        """Rename the checkpoints after `step`, which must be damaged, and delete partly written files."""
        for later in self.steps():
            if later > step:
                path = self.path(later)
                storage.move_all([(path, f"{path}.damaged", storage.size(path) or 0)])
        for name in storage.files(self.folder):
            if name.endswith(PARTIAL_SUFFIX):
                storage.delete(storage.join(self.folder, name))
