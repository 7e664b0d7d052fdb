"""`trainer run` up to where it needs TensorFlow, so that most refusals come in a moment."""

import contextlib
from collections.abc import Callable
from dataclasses import dataclass

from shardwright.reader.blocks import check_files
from shardwright.schemas.errors import flag
from shardwright.schemas.format.manifest import Dataset
from shardwright.schemas.format.naming import TRAIN
from shardwright.schemas.io.locking import sole_writer
from shardwright.trainer.cli import quiet
from shardwright.trainer.run.checkpoints import TrainingState
from shardwright.trainer.run.folder import Run
from shardwright.trainer.run.settings import Overrides, idle
from shardwright.trainer.run.splits import dev_split
from shardwright.trainer.train.cluster import Cluster
from shardwright.trainer.train.planning import plan_run


@dataclass(frozen=True)
class RunResult:
    run: Run
    state: TrainingState
    trained: bool = True
    """False if the run had already reached its end."""
    signal: int | None = None
    """What interrupted the run, if it has not reached its end."""

    def __str__(self) -> str:
        state, total = self.state, self.run.total_steps
        if self.signal:
            return f"{self.run.folder}: saved at step {state.step:,} of {total:,}. The same command goes on."
        early = state.step < total
        what = f"{'stopped early' if early else 'finished'} at step {state.step:,}"
        if state.best_score:
            measure = "accuracy" if len(state.best_score) > 1 else "loss"
            what += f"; the best dev {measure} was {abs(state.best_score[0]):.4f}, at step {state.best_step:,}"
        if self.trained:
            return f"{self.run.folder}: {what}"
        limit = "--patience" if early else "--epochs or --steps"
        return f"{self.run.folder}: already {what}. To go on, raise {limit}."


def launch(dataset: Dataset, folder: str, overrides: Overrides, say: Callable[[str], None]) -> RunResult:
    """Start the run in `folder`, or go on with it."""
    cluster = Cluster.from_environment()
    run = plan_run(folder, dataset, overrides)  # Before taking the folder, so that a refusal leaves none behind.
    for split in filter(None, (TRAIN, dev_split(run.dataset.manifest))):
        check_files(run.dataset, run.dataset.split(split))
    with sole_writer(folder) if cluster.is_chief else contextlib.nullcontext():
        run = plan_run(folder, dataset, overrides)
        if added := dataset.manifest.rows.written - run.dataset.manifest.rows.written:
            say(f"note: the run goes on without the {added:,} examples that were appended since it began")
        for name, needed in idle(run.settings).items():
            if name in overrides:
                say(f"warning: {flag(name)} has no effect without {needed}")
        checkpoint = run.checkpoints.latest(say)
        if checkpoint and run.is_finished(checkpoint.state):
            return RunResult(run, checkpoint.state, trained=False)
        quiet.load_tensorflow()
        from shardwright.trainer.train.fit import train

        state, signal = train(run, checkpoint, cluster, say)
        return RunResult(run, state, signal=signal)
