"""Which checkpoints are written and kept."""

import numpy as np
import pytest

from shardwright.trainer.run.checkpoints import CheckpointFolder, TrainingState


def test_the_latest_and_best_checkpoints_are_kept_and_non_finite_weights_are_not_saved(tmp_path):
    checkpoints = CheckpointFolder(str(tmp_path))
    for step in range(1, 8):
        assert checkpoints.save(TrainingState(step=step, best_step=min(step, 2)), {"model/0000": np.array(1.0)}, keep=3)
    assert not checkpoints.save(TrainingState(step=8), {"model/0000": np.array(np.nan)}, keep=3)
    assert checkpoints.steps() == [2, 5, 6, 7]
    assert [checkpoints.select(which, pytest.fail).state.step for which in ("best", "last")] == [2, 7]
