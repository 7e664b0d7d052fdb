"""The run, checkpoint and split that a command names, checked before TensorFlow is loaded."""

from collections.abc import Callable
from dataclasses import dataclass
from typing import TYPE_CHECKING

from shardwright.schemas.format.manifest import Dataset
from shardwright.schemas.format.naming import TRAIN
from shardwright.trainer.cli import quiet
from shardwright.trainer.run.checkpoints import Checkpoint
from shardwright.trainer.run.folder import Run
from shardwright.trainer.run.splits import preferred_split

if TYPE_CHECKING:
    from shardwright.trainer.infer.model import TrainedModel


@dataclass(frozen=True)
class InferenceSetup:
    run: Run
    checkpoint: Checkpoint
    dataset: Dataset
    split: str
    device: str
    model: str | None

    @classmethod
    def resolve(
        cls,
        folder: str,
        warn: Callable[[str], None],
        *,
        checkpoint: str = "best",
        manifest: str | None = None,
        split: str | None = None,
        prefer: tuple[str, ...] = (TRAIN,),
        device: str = "auto",
        model: str | None = None,
    ) -> "InferenceSetup":
        """With no `split`, take the first of `prefer` that the dataset has, and else its first."""
        run = Run.open(folder)
        dataset = run.dataset if manifest is None else Dataset.open(manifest)
        if split is None:
            split = preferred_split(dataset.manifest, prefer)
        dataset.split(split)
        return cls(run, run.checkpoints.select(checkpoint, warn), dataset, split, device, model)

    def load_model(self) -> "TrainedModel":
        quiet.load_tensorflow()
        from shardwright.trainer.infer.model import TrainedModel

        return TrainedModel.load(self.run, self.checkpoint, self.device, self.model)
