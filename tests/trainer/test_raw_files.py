"""`trainer predict --input`, which starts `prep`."""

import shutil

import pandas as pd
import pytest

from tests import media
from tests.pipelines.running import write
from tests.trainer.commands import assert_close, predictions, refused, trainer

ROWS = pd.DataFrame(
    {"id": [f"r{n}" for n in range(40)], "note": ["a fine day", "rain"] * 20, "x": range(40), "y": ["no", "yes"] * 20}
)


@pytest.fixture
def expected(prep):
    ROWS.to_csv("a.csv", index=False)
    write("vectors.txt", "rain 1 2\nday 3 4\n")
    prep.convert("a.csv --label y --text note --vocab auto --embeddings vectors.txt")
    trainer("run --manifest out --run-dir run --steps 2 --units 2")
    found = predictions("run")
    shutil.rmtree("out")
    return found


@pytest.mark.slow
def test_files_of_any_format_keep_their_order_and_their_kept_columns(expected, capfd):
    ROWS[25:].assign(y="?").to_parquet("z.parquet")
    ROWS[:25].assign(y="").to_parquet("b.parquet")
    assert_close(predictions("run", "--input z.parquet --input b.parquet"), expected[25:] + expected[:25])
    write("c.csv", "A title\n" + ROWS.drop(columns="y").to_csv(index=False, sep="|").replace("|3\n", "|three\n"))
    trainer("predict --run-dir run --input c.csv --skip-rows 1 --output p.csv", 1)
    assert 'c.csv:6: column "x"' in capfd.readouterr().err
    skip = "--on-bad-row skip --max-bad-share 0.1"
    said = trainer(f"predict --run-dir run --input c.csv --output p.csv --skip-rows 1 {skip}").output
    assert "no prediction for 1 bad row" in said and "39 predictions for c.csv" in said
    assert pd.read_csv("p.csv")["id"].tolist() == ROWS["id"].drop(3).tolist()


def test_a_folder_of_images_gives_each_files_path(prep):
    prep.convert(f"{media.write_pictures('photos')} --resize 8x8")
    trainer("run --manifest out --run-dir run --steps 2 --model linear")
    assert_close(predictions("run", "--input photos"), predictions("run"))
    assert "--input FILE" in refused("predict --run-dir run photos", 2)
    assert "Leave out --manifest" in refused("predict --run-dir run --input photos --split dev", 2)
