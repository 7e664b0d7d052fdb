"""`trainer feed`."""

import json
import re

from tests.trainer import samples
from tests.trainer.commands import refused, trainer
from tests.trainer.writing import feature, write_dataset


def printed(command):
    return [json.loads(line) for line in trainer(f"feed --print {command}").stdout.splitlines()]


def test_named_feeds_resume_independently(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    lines = [f"line {n} \x1b[2J é" for n in range(23)]
    write_dataset(tmp_path / "data", {"text": feature("string")}, {"train": {"text": lines}}, shard_records=10)
    whole = printed("--manifest data --batch-size 5 --epochs 2")
    assert [len(batch["features"]["text"]) for batch in whole] == [5, 5, 5, 5, 3] * 2
    assert sorted(text for batch in whole if batch["epoch"] == 2 for text in batch["features"]["text"]) == sorted(lines)

    assert printed("--manifest data --batch-size 5 --name a-1 --steps 3") == whole[:3]
    assert printed("--manifest data --batch-size 5 --name b --steps 1") == whole[:1]
    assert printed("--manifest data --name a-1 --epochs 2") == whole[3:]
    assert "already at step 10" in trainer("feed --manifest data --name a-1 --epochs 2").stdout
    assert "--seed 0, but now it is 1" in refused("feed --manifest data --name b --seed 1")
    assert "--lanes 1, but now it is 5" in refused("feed --manifest data --name b --lanes 5")
    assert "has a feed.json" in refused(f"run --manifest {samples.points(tmp_path / 'points').folder} --name b")
    assert "the dataset" in refused("feed --manifest points --name b")


def test_feed_prints_the_stored_values_or_else_its_throughput(tmp_path):
    features = {"ids": feature("int64", None), "x": feature("float32"), "blob": feature("bytes")}
    write_dataset(tmp_path, features, {"dev": {"ids": [[7], []], "x": [0.5, float("nan")], "blob": [b"\xff", b""]}})
    [batch] = printed(f"--manifest {tmp_path} --split dev --no-shuffle")
    assert batch == {"step": 1, "epoch": 1, "features": {"ids": [[7], []], "x": [0.5, "NaN"], "blob": ["/w==", ""]}}
    rate = trainer(f"feed --manifest {tmp_path} --split dev --epochs 3").stdout
    assert re.fullmatch(r"steps 1 to 3: 6 examples in [\d.]+ s, [\d,]+ examples/s\n", rate)
