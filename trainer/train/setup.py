"""The part of `trainer run` that needs no TensorFlow, so that most errors are reported without waiting for it."""

import contextlib
from collections.abc import Iterator
from dataclasses import dataclass

from shardwright.reader.blocks import check_files
from shardwright.schemas.errors import option
from shardwright.schemas.format.manifest import Dataset
from shardwright.schemas.format.naming import TRAIN
from shardwright.schemas.io.lease import Lease
from shardwright.schemas.io.locking import sole_writer
from shardwright.trainer.run.callbacks import Callbacks
from shardwright.trainer.run.checkpoints import Checkpoint, TrainingState
from shardwright.trainer.run.folder import Run
from shardwright.trainer.run.settings import Overrides, inactive_settings
from shardwright.trainer.run.splits import dev_split
from shardwright.trainer.train.cluster import Cluster
from shardwright.trainer.train.planning import plan_run


@dataclass(frozen=True)
class TrainingSetup:
    run: Run
    checkpoint: Checkpoint | None
    """The checkpoint to resume from, or None for a new run."""
    cluster: Cluster
    lease: Lease | None = None
    """The chief's lease, if the run is in an object store."""

    @property
    def state(self) -> TrainingState:
        """The state that training starts from."""
        return self.checkpoint.state if self.checkpoint else TrainingState()


@contextlib.contextmanager
def open_run(dataset: Dataset, folder: str, overrides: Overrides, callbacks: Callbacks) -> Iterator[TrainingSetup]:
    """Plan a new or resumed run and load its checkpoint. The chief holds the folder's lock until the block ends."""
    cluster = Cluster.from_environment()
    # Locking creates the folder, so check everything first: an error must not leave an empty folder behind.
    run = plan_run(folder, dataset, overrides)
    for split in filter(None, (TRAIN, dev_split(run.dataset.manifest))):
        check_files(run.dataset, run.dataset.split(split))
    with sole_writer(folder, callbacks.on_message) if cluster.is_chief else contextlib.nullcontext() as lease:
        run = plan_run(folder, dataset, overrides)  # Another process may have written before we had the lock.
        if appended := dataset.manifest.num_examples - run.dataset.manifest.num_examples:
            callbacks.on_message(
                f"note: the run continues without the {appended:,} examples that were appended since it started"
            )
        for name, (other, value) in inactive_settings(run.settings).items():
            if name in overrides:
                callbacks.on_message(f"warning: {option(name)} has no effect without {option(other, value)}")
        yield TrainingSetup(run, run.checkpoints.latest(callbacks.on_message), cluster, lease)
