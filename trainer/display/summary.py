"""The results of `trainer run` and `trainer evaluate`, formatted for a person to read."""

from collections.abc import Iterator
from typing import Any

from shardwright.schemas.errors import option, quote
from shardwright.schemas.formatting import listed, table
from shardwright.trainer.models.target import ENTITY_METRICS, sign_of
from shardwright.trainer.run.checkpoints import TrainingState
from shardwright.trainer.run.folder import Run

_SCORES = ("loss", "accuracy", "majority", "f1", "mcc", "auc", "threshold", *ENTITY_METRICS, "rmse", "mae", "pearson")
_BASELINE = "ignoring the inputs"
_COMPARED = {"baseline": _BASELINE, "last_value": "repeating the last value"}
_MARGIN_DIGITS = 6
_MAX_CLASSES_IN_MATRIX = 30
_MAX_CONFUSIONS_LISTED = 20


def run_interrupted(run: Run, state: TrainingState) -> str:
    return f"{run.folder}: saved at step {state.step:,} of {run.total_steps:,}. Run the same command to resume."


def run_finished(run: Run, state: TrainingState) -> str:
    return f"{run.folder}: {_outcome(run, state)}"


def run_already_finished(run: Run, state: TrainingState) -> str:
    limit = option("patience") if state.step < run.total_steps else f"{option('epochs')} or {option('steps')}"
    return f"{run.folder}: already {_outcome(run, state)}. To continue, raise {limit}."


def _outcome(run: Run, state: TrainingState) -> str:
    outcome = f"{'stopped early' if state.step < run.total_steps else 'finished'} at step {state.step:,}"
    if state.best_score:
        metric = _metric(run, state.best_score)
        best = sign_of(metric) * state.best_score[0]
        outcome += f"; the best dev {metric} was {best:.4f}, at step {state.best_step:,}"
        outcome += "" if state.baseline is None else f"; {_BASELINE} gives {state.baseline:.4f}"
    return outcome


def _metric(run: Run, score: tuple[float, ...]) -> str:
    return run.settings.metric or ("accuracy" if len(score) > 1 else "loss")


def warning_about(run: Run, state: TrainingState) -> str | None:
    if state.best_score is None or state.baseline is None:
        return None
    metric = _metric(run, state.best_score)
    if round(state.best_score[0] - sign_of(metric) * state.baseline, _MARGIN_DIGITS) > 0:
        return None
    remedy = "Check the inputs that it used, or train for longer"
    if metric == "accuracy" and run.dataset.manifest.label:
        remedy += f". If a class is rare, pass {option('metric', 'f1')} and {option('class_weight', 'balanced')}"
    return f"warning: the model's dev {metric} is no better than {_BASELINE}. {remedy}."


def evaluation_warning(results: dict[str, Any]) -> str | None:
    """Name the classes of the scored split that train never had."""
    if not (counts := results.get("classes_not_in_train")):
        return None
    names = listed([f"{quote(name)} ({count:,})" for name, count in counts.items()])
    return (
        f"warning: the split {quote(results['split'])} has examples of classes that train never had, so the model has "
        f"not learned them: {names}. If they are other spellings of train's classes, correct the labels and prepare "
        "the dataset again."
    )


def evaluation_lines(results: dict[str, Any]) -> Iterator[str]:
    """Format the result of `TrainedModel.evaluate`, with tables of per-class metrics and of confusions."""
    yield f"split     {results['split']}"
    yield f"step      {results['step']:,}"
    yield f"examples  {results['examples']:,}"
    if results["scored"] != results["examples"]:
        yield f"scored    {results['scored']:,}"
    scores = {name: results.get(name) for name in _SCORES} | results.get("metrics", {})
    for name, value in ((name, value) for name, value in scores.items() if value is not None):
        style = ".6g" if name in ("rmse", "mae") else ".4f"
        others = ((title, results.get(key, {}).get(name)) for key, title in _COMPARED.items())
        notes = [f"{title}: {other:{style}}" for title, other in others if other is not None]
        if interval := results.get("intervals", {}).get(name):
            notes.insert(0, f"95% interval {interval[0]:{style}} to {interval[1]:{style}}")
        beside = "; ".join(notes)
        yield f"{name:<9} {value:{style}}" + f"  ({beside})" * bool(beside)
    if results.get("perplexity") is not None:
        yield f"perplexity {results['perplexity']:,.2f}"
    if sources := results.get("sources"):
        names = [name for name in ("loss", "accuracy", "perplexity") if results.get(name) is not None]
        rows = [
            [source, f"{part['examples']:,}", *("-" if part[name] is None else f"{part[name]:.4f}" for name in names)]
            for source, part in sources.items()
        ]
        yield from _table([["source", "examples", *names], *rows])
    if "classes" not in results:
        return
    classes, confusion = results["classes"], results.get("confusion")
    if "entities" in results:
        yield from _scores_by("entity", results["entities"])
    yield from _scores_by("class", classes)
    if confusion is None:
        return
    if len(classes) <= _MAX_CLASSES_IN_MATRIX:
        rows = [
            [true, *(str(confusion.get(true, {}).get(predicted, ".")) for predicted in classes)] for true in classes
        ]
        yield from _table([["true \\ predicted", *classes], *rows])
    else:
        mistakes = [
            (n, true, predicted) for true, row in confusion.items() for predicted, n in row.items() if predicted != true
        ]
        most_frequent = sorted(mistakes, reverse=True)[:_MAX_CONFUSIONS_LISTED]
        rows = [[true, predicted, f"{n:,}"] for n, true, predicted in most_frequent]
        yield from _table([["true", "most often predicted as", "examples"], *rows])


def _scores_by(title: str, scores: dict[str, dict[str, Any]]) -> Iterator[str]:
    metrics = ("precision", "recall", "f1")
    rows = [
        [name, f"{own['examples']:,}", *("-" if own[metric] is None else f"{own[metric]:.3f}" for metric in metrics)]
        for name, own in scores.items()
    ]
    return _table([[title, "examples", *metrics], *rows])


def _table(rows: list[list[str]]) -> Iterator[str]:
    yield ""
    yield from (line.removeprefix("  ") for line in table(rows, right=range(1, len(rows[0]))))
