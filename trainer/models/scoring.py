"""Which metrics suit which label, and which one picks a run's best checkpoint. TensorFlow is not imported."""

from collections.abc import Collection

from shardwright.schemas.errors import UsageError, option, quote, suggest
from shardwright.schemas.format.manifest import Manifest
from shardwright.trainer.models.target import Target, label_values
from shardwright.trainer.run.splits import dev_split

_METRICS = {
    "classes": ("accuracy", "f1", "mcc"),
    "tags": ("accuracy", "f1", "mcc"),
    "multi-label": ("f1", "auc"),
    "regression": ("rmse", "mae", "pearson"),
}
_ERRORS = ("loss", "rmse", "mae")
BUILT_IN = frozenset({"loss", "auc_error", "threshold"}.union(*_METRICS.values()))
_RARE_SHARE = 0.25
"""With two classes, of which one is rarer than this, accuracy says little, and AUC is the default."""


def sign_of(metric: str) -> int:
    """A metric's value times this is a score, of which higher is better."""
    return -1 if metric in _ERRORS else 1


def default_metric(manifest: Manifest, target: Target) -> str | None:
    """None stands for the accuracy, or for the loss of a model that has none."""
    if target.kind == "classes" and target.size == 2 and (dev := dev_split(manifest)):
        has_both = len(label_values(manifest, target.name, dev)) == 2
        return "auc" if has_both and min(target.counts) < _RARE_SHARE * sum(target.counts) else None
    return {"multi-label": "f1", "regression": "rmse"}.get(target.kind)


def check_metric(metric: str | None, target: Target | None, has_accuracy: bool, own: Collection[str] = ()) -> None:
    choices = ["loss", *(_METRICS[target.kind] if target else ["accuracy"] * has_accuracy), *own]
    choices += ["auc"] * bool(target and target.kind in ("classes", "tags") and target.size == 2)
    if metric is not None and metric not in choices:
        what = f"the label {quote(target.name)} ({target})" if target else "a model without a label"
        raise UsageError(f"{option('metric')} {quote(metric)} does not apply to {what}. {suggest(metric, choices)}")
