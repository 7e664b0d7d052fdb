"""Finds the run, checkpoint and split to use. It needs no TensorFlow, so mistakes are reported without waiting."""

from dataclasses import dataclass

from shardwright.schemas.format.manifest import Dataset
from shardwright.schemas.format.naming import TRAIN
from shardwright.trainer.models.custom_source import OwnModel
from shardwright.trainer.run.callbacks import Callbacks
from shardwright.trainer.run.checkpoints import Checkpoint
from shardwright.trainer.run.folder import Run, preferred_split


@dataclass(frozen=True)
class InferenceSetup:
    run: Run
    checkpoint: Checkpoint
    dataset: Dataset
    split: str
    device: str
    model: OwnModel | None
    """A custom model, as the user gave it. It is needed only if the network contains code."""

    @classmethod
    def resolve(
        cls,
        folder: str,
        callbacks: Callbacks,
        *,
        checkpoint: str = "best",
        manifest: str | None = None,
        split: str | None = None,
        default_splits: tuple[str, ...] = (TRAIN,),
        device: str = "auto",
        model: OwnModel | None = None,
    ) -> "InferenceSetup":
        """Open the run in `folder`. The dataset is the run's own unless `manifest` names another.

        Without a `split`, use the first of `default_splits` that the dataset has, or else its first split.
        """
        run = Run.open(folder)
        dataset = run.dataset if manifest is None else Dataset.open(manifest)
        if split is None:
            split = preferred_split(dataset.manifest, default_splits)
        dataset.split(split)  # Raises if there is no such split.
        return cls(run, run.checkpoints.select(checkpoint, callbacks.on_message), dataset, split, device, model)
