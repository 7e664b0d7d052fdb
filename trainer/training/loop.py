"""The training loop: calls of many steps each, and the evaluations, log lines and checkpoints between them."""

import math
import time
from collections.abc import Callable, Iterable
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass
from typing import NamedTuple

from shardwright.schemas.errors import ShardwrightError, option
from shardwright.schemas.io.lease import Lease
from shardwright.trainer.run.callbacks import Callbacks
from shardwright.trainer.run.checkpoints import Arrays, TrainingState, Variables, snapshot
from shardwright.trainer.run.folder import Run
from shardwright.trainer.run.metrics import MetricsLine, MetricsLog
from shardwright.trainer.training.evaluation import Evaluator
from shardwright.trainer.training.pacing import CALL_SECONDS, PacedInput
from shardwright.trainer.training.setup import training_order
from shardwright.trainer.training.step import StepResults, TrainStep

_MIN_INTERVAL_SECONDS, _MAX_INTERVAL_SECONDS = 60, 300
_MAX_CHECKPOINT_SHARE = 0.02


def divergence_error(run: Run, what: str) -> ShardwrightError:
    steps = run.checkpoints.steps()
    saved = f"The checkpoint of step {steps[-1]:,} is kept" if steps else "No checkpoint was written"
    return ShardwrightError(
        f"{run.folder}: {what}, so the run stops. {saved}. "
        f"Start a new run with a lower {option('learning_rate')}, or with {option('clip_norm')}."
    )


class RunWriter:
    """Writes in the order of the calls, and writes nothing after a failure, which a later call raises.

    A kill therefore leaves what it would have left a moment earlier: no checkpoint is ever ahead of the log.
    """

    def __init__(self, run: Run, state: TrainingState, lease: Lease | None = None) -> None:
        self._run, self._lease = run, lease
        self._log = MetricsLog(run, state.step - (state.unevaluated is not None))
        self._thread = ThreadPoolExecutor(1, "shardwright-writer")
        self._last = self._last_checkpoint = self._thread.submit(lambda: None)
        self._saved_at = time.monotonic()
        self._checkpoint_seconds = 0.0

    @property
    def checkpoint_interval(self) -> float:
        """The seconds between checkpoints. By default they are as frequent as the cost of the last one allows."""
        if minutes := self._run.settings.checkpoint_minutes:
            return 60 * minutes
        affordable = self._checkpoint_seconds / _MAX_CHECKPOINT_SHARE
        return min(max(affordable, _MIN_INTERVAL_SECONDS), _MAX_INTERVAL_SECONDS)

    @property
    def is_checkpoint_overdue(self) -> bool:
        return time.monotonic() - self._saved_at >= self.checkpoint_interval

    def log(self, lines: Iterable[MetricsLine]) -> None:
        """Append lines to the log. They are iterated on the writing thread."""
        self._submit(lambda: self._log.append(lines))

    def checkpoint(self, state: TrainingState, variables: Variables) -> None:
        """Copy the variables now, and write them later. It waits for the previous checkpoint, to hold only one copy."""
        self._last_checkpoint.result()
        self._saved_at = time.monotonic()
        arrays = snapshot(variables)
        self._last_checkpoint = self._submit(lambda: self._save(state, arrays))

    def flush(self) -> None:
        self._last.result()

    def close(self) -> None:
        try:
            self.flush()
        finally:
            self._thread.shutdown()
            self._check_lease()
            self._log.close()

    def _check_lease(self) -> None:
        if self._lease:
            self._lease.renew()

    def _save(self, state: TrainingState, arrays: Arrays) -> None:
        self._log.sync()
        if not self._run.checkpoints.save(state, arrays, self._run.settings.keep_checkpoints):
            raise divergence_error(self._run, f"the weights are not finite after step {state.step:,}")
        self._checkpoint_seconds = time.monotonic() - self._saved_at

    def _submit(self, write: Callable[[], None]) -> Future[None]:
        previous = self._last
        if previous.done():
            previous.result()

        def write_unless_failed() -> None:
            previous.result()
            self._check_lease()
            write()

        self._last = self._thread.submit(write_unless_failed)
        return self._last


class _Call(NamedTuple):
    """A finished call. Its steps, which are counted from 1, are not timed singly: they share its time evenly."""

    steps: range
    results: StepResults
    seconds: float
    waited: float
    ended_at: float


@dataclass
class TrainingLoop:
    run: Run
    state: TrainingState
    train_step: TrainStep
    inputs: PacedInput
    evaluator: Evaluator | None
    has_accuracy: bool
    writer: RunWriter | None
    """None on all workers except the chief, which is the only one that writes to the run folder."""
    callbacks: Callbacks

    def __post_init__(self) -> None:
        self._steps_per_epoch = training_order(self.run).steps_per_epoch
        self._eval_every = self.run.settings.eval_every or self._steps_per_epoch
        self._saved_state = self.state
        self._unlogged: MetricsLine | None = None

    def train(self) -> TrainingState:
        """Train until the run finishes, is asked to stop or cannot read its data. The last step is checkpointed."""
        if self.state.unevaluated:
            self._finish_step(self.state.unevaluated)
        while not (self.run.is_finished(self.state) or self.state.unevaluated):
            if not (count := self.inputs.next_call(self.state.step, self._wanted_steps())):
                break
            self._finish_step(self._make_steps(count))
        self._log_last_line()
        self._checkpoint()
        if failure := self.inputs.failure or (self.evaluator and self.evaluator.failure):
            if self.writer:
                self.writer.flush()
            saved = f"The run is saved at step {self.state.step:,}, and the same command resumes it."
            raise ShardwrightError(f"{failure.template} {saved}", failure.details)
        return self.state

    def _wanted_steps(self) -> int:
        """A call ends at each evaluation and checkpoint, and soon enough to answer a signal."""
        if self.train_step.needs_single_steps:
            return 1
        settings, step = self.run.settings, self.state.step
        seconds = min(CALL_SECONDS, self.writer.checkpoint_interval) if self.writer else CALL_SECONDS
        limit = self.inputs.steps_in(seconds)
        if asked := settings.steps_per_call:
            limit = asked if self.train_step.can_end_early else min(asked, limit)
        intervals = settings.checkpoint_every, self._eval_every if self.evaluator else 0
        return min(limit, self.run.total_steps - step, *(every - step % every for every in intervals if every))

    def _make_steps(self, count: int) -> MetricsLine:
        """Run one call, and log all its steps but the last, whose line is returned."""
        began, first = time.perf_counter(), self.state.step + 1
        results = self.train_step(self.state.step, count, 2 * CALL_SECONDS)
        seconds, waited = time.perf_counter() - began, self.inputs.waited
        steps = range(first, first + len(results.learning_rates))
        call = _Call(steps, results, seconds + waited, waited, time.time())
        if self.writer:
            logged = steps[:-1] if results.non_finite_loss is None else steps
            self.writer.log(self._line(call, step) for step in logged if step % self.run.settings.log_every == 0)
        if results.non_finite_loss is not None:
            if self.writer:
                self.writer.flush()
            raise divergence_error(self.run, f"the loss is {results.non_finite_loss} at step {steps.stop:,}")
        self.inputs.record(len(steps), seconds)
        totals = results.totals
        self.callbacks.on_step(steps[-1], totals.examples.sum(), totals.loss.sum() / (totals.weight.sum() or 1))
        self.state = self.state.replace(step=steps[-1])
        line = self._line(call, steps[-1])
        if self.evaluator and (steps[-1] % self._eval_every == 0 or steps[-1] == self.run.total_steps):
            self.state = self.state.replace(unevaluated=line)
        return line

    def _finish_step(self, line: MetricsLine) -> None:
        """Evaluate, log and checkpoint the current step, as far as each is due."""
        settings, step, is_evaluated = self.run.settings, self.state.step, self.state.unevaluated is not None
        self._unlogged = line | self._evaluate(line) if is_evaluated else line
        if is_evaluated or step % settings.log_every == 0:
            self._log_last_line()
        is_due = settings.checkpoint_every and step % settings.checkpoint_every == 0
        if is_due or step == self.state.best_step or (self.writer and self.writer.is_checkpoint_overdue):
            self._checkpoint()

    def _evaluate(self, line: MetricsLine) -> MetricsLine:
        """Return the dev metrics. If the evaluation has to stop there are none, and the state keeps it pending."""
        assert self.evaluator
        metric, state = self.run.settings.metric, self.state
        is_detailed = metric not in (None, "loss", "accuracy") or state.baseline is None or state.threshold is not None
        if (dev := self.evaluator.evaluate(is_detailed or bool(self.evaluator.own_metrics))) is None:
            return {}
        baseline = dev.baseline.get(dev.ranked_by(metric), math.nan)
        self.state = state.after_evaluation(dev.score(metric)).replace(
            baseline=baseline if math.isfinite(baseline) else state.baseline, threshold=dev.metrics.get("threshold")
        )
        best = " (best)" if self.state.best_step == self.state.step else ""
        own = {name: dev.metrics.get(name, math.nan) for name in self.evaluator.own_metrics}
        shown = dev.main_metrics(metric) | own
        self.callbacks.on_message(f"epoch {line['epoch']}, step {self.state.step:,}: dev {_listed(shown)}{best}")
        metrics = {f"dev_{name}": value for name, value in shown.items()}
        for source, result in dev.sources.items():
            metrics |= {f"dev_{name}/{source}": value for name, value in result.main_metrics().items()}
            self.callbacks.on_message(f"  {source}: {_listed(result.main_metrics())}")
        return metrics | {"dev_examples": dev.examples}

    def _log_last_line(self) -> None:
        if self.writer and self._unlogged:
            self.writer.log([self._unlogged])
        self._unlogged = None

    def _checkpoint(self) -> None:
        if self.writer and self.state != self._saved_state:
            self.writer.checkpoint(self.state, self.train_step.variables)
            self._saved_state = self.state

    def _line(self, call: _Call, step: int) -> MetricsLine:
        index, seconds = step - call.steps.start, call.seconds / len(call.steps)
        loss, correct, weight, examples = (values.item(index) for values in call.results.totals)
        return {
            "step": step,
            "epoch": (step - 1) // self._steps_per_epoch + 1,
            "learning_rate": call.results.learning_rates.item(index),
            "loss": loss / (weight or 1),
            **({"accuracy": correct / (weight or 1)} if self.has_accuracy else {}),
            "examples": round(examples),
            "examples_per_second": round(examples / seconds, 1),
            "input_wait": round(call.waited / call.seconds, 4),
            "time": round(call.ended_at - (call.steps[-1] - step) * seconds, 3),
        }


def _listed(metrics: dict[str, float]) -> str:
    return ", ".join(f"{name} {value:.4f}" for name, value in metrics.items())
