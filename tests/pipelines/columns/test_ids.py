"""Columns that are named as ids."""

import numpy as np
import pyarrow as pa
import pytest

from shardwright.pipelines.columns.profile import IdSample
from tests.pipelines.running import write


def marks(dataset):
    specs = dataset.manifest["options"]["schema"]["features"]
    return {name: dataset.features[name].get("input", spec.get("ids")) for name, spec in specs.items()}


def test_an_id_of_each_row_is_no_input_and_one_that_repeats_is_marked_for_embedding(prep):
    rows = "".join(f"{n},r{n},{n % 7},{n},{n}.5,{n // 20}\n" for n in range(40))
    write("a.csv", "id,order_id,userId,paid,pipe_ID,y\n" + rows)
    write("b.csv", "id,order_id,userId,paid,pipe_ID,y\n0,r0,1,1,1,1\n")
    dataset = prep.convert("a.csv --input test=b.csv --label y")
    assert marks(dataset) == {"id": False, "order_id": False, "userId": 7, "paid": None, "pipe_ID": None, "y": None}
    assert dataset.column("id") == list(range(40)) and dataset.column("userId") == [n % 7 for n in range(40)]
    assert marks(prep.convert("b.csv --like out", "alike")) == marks(dataset)
    asked = prep.convert("a.csv --columns id,userId --type userId=float32", "asked")
    assert marks(asked) == {"id": 40, "userId": None}


def test_ids_that_repeat_only_in_another_file_and_spelling_are_not_unique(prep):
    for name, suffix in ("a.csv", ""), ("b.csv", ".0"):
        write(name, "user_id,y\n" + "".join(f"{n}{suffix},1\n" for n in range(30)))
    assert marks(prep.convert("a.csv b.csv"))["user_id"] == 30


@pytest.mark.parametrize("copies", [1, 2])
def test_a_sample_of_many_ids_does_not_depend_on_their_batches(copies):
    values, sample = np.tile(np.arange(50_000), copies), IdSample()
    for part in np.array_split(values, 7):
        sample.merge(IdSample.of(pa.array(part).cast(pa.large_string())))
    assert sample == IdSample.of(pa.array(values.astype(float)))
    assert sample.is_unique == (copies == 1) and sample.num_distinct == pytest.approx(50_000, rel=0.1)
