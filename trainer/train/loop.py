"""The training loop."""

import math
import time
from dataclasses import dataclass
from typing import Any

from shardwright.schemas.errors import ShardwrightError, option
from shardwright.trainer.run.callbacks import Callbacks, StopRequest
from shardwright.trainer.run.checkpoints import TrainingState
from shardwright.trainer.run.folder import Run
from shardwright.trainer.run.metrics import MetricsLine, MetricsLog
from shardwright.trainer.train.evaluation import EvaluationResult, Evaluator
from shardwright.trainer.train.optimizers import learning_rate
from shardwright.trainer.train.planning import training_order
from shardwright.trainer.train.step import BatchTotals, TrainStep


@dataclass
class TrainingLoop:
    run: Run
    train_step: TrainStep
    evaluator: Evaluator | None
    has_accuracy: bool
    log: MetricsLog | None
    """None on all workers except the chief, which is the only one that writes to the run folder."""
    callbacks: Callbacks
    stop_request: StopRequest

    def train(self, state: TrainingState, inputs: Any) -> TrainingState:
        """Train from `state` until the run finishes or is asked to stop. The last step is always checkpointed."""
        settings, total, per_epoch = self.run.settings, self.run.total_steps, training_order(self.run).steps_per_epoch
        saved_at = time.monotonic()
        for step in range(state.step + 1, total + 1):
            started = time.perf_counter()
            batch = next(inputs)
            waited = time.perf_counter() - started
            rate = learning_rate(settings, state.step, per_epoch, self.run.metadata.planned_steps)
            totals, stop = self.train_step(batch, state.step, rate, self.stop_request.signal is not None)
            if not math.isfinite(totals.loss):
                raise self._divergence_error(f"the loss is {totals.loss} at step {step:,}")
            state = state.replace(step=step)
            line = {"step": step, "epoch": (step - 1) // per_epoch + 1, "learning_rate": rate}
            line |= self._step_metrics(totals, waited, time.perf_counter() - started)
            self.callbacks.on_step(step, totals.examples, line["loss"])

            evaluated = self.evaluator and (step % (settings.eval_every or per_epoch) == 0 or step == total)
            if self.evaluator and evaluated:
                dev = self.evaluator.evaluate()
                state = state.after_evaluation(dev.score)
                line |= self._report_evaluation(dev, line, state)
            is_last = stop or self.run.is_finished(state)
            if self.log and (step % settings.log_every == 0 or evaluated or is_last):
                self.log.append(line)

            due = settings.checkpoint_every and step % settings.checkpoint_every == 0
            overdue = time.monotonic() - saved_at >= 60 * settings.checkpoint_minutes
            if self.log and (is_last or due or overdue or step == state.best_step):
                self.log.sync()
                if not self.run.checkpoints.save(state, self.train_step.variables, settings.keep_checkpoints):
                    raise self._divergence_error(f"the weights are not finite after step {step:,}")
                saved_at = time.monotonic()
            if is_last:
                break
        return state

    def _step_metrics(self, totals: BatchTotals, waited: float, seconds: float) -> MetricsLine:
        weight = totals.weight or 1
        return {
            "loss": totals.loss / weight,
            **({"accuracy": totals.correct / weight} if self.has_accuracy else {}),
            "examples": round(totals.examples),
            "examples_per_second": round(totals.examples / seconds, 1),
            "input_wait": round(waited / seconds, 4),
            "time": round(time.time(), 3),
        }

    def _report_evaluation(self, dev: EvaluationResult, line: MetricsLine, state: TrainingState) -> MetricsLine:
        best = " (best)" if state.best_step == state.step else ""
        self.callbacks.on_message(f"epoch {line['epoch']}, step {state.step:,}: dev {dev}{best}")
        accuracy = {} if dev.accuracy is None else {"dev_accuracy": dev.accuracy}
        return {"dev_loss": dev.loss, **accuracy, "dev_examples": dev.examples}

    def _divergence_error(self, what: str) -> ShardwrightError:
        steps = self.run.checkpoints.steps()
        saved = f"The checkpoint of step {steps[-1]:,} is kept" if steps else "No checkpoint was written"
        return ShardwrightError(
            f"{self.run.folder}: {what}, so the run stops. {saved}. "
            f"Start a new run with a lower {option('learning_rate')}, or with {option('clip_norm')}."
        )
