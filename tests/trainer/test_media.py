"""Training on images and audio, and exports that take their files."""

import json
import signal

import keras
import numpy as np
import pytest
import tensorflow as tf

from shardwright.reader import open_records
from shardwright.schemas.errors import ShardwrightError
from shardwright.schemas.format.manifest import Dataset
from shardwright.trainer import Predictor
from shardwright.trainer.infer import file_inputs
from shardwright.trainer.infer.predict import OutputFormat
from shardwright.trainer.infer.raw_rows import RowConverter
from shardwright.trainer.infer.recipes import RowRecipes, media_rules
from shardwright.trainer.models import blueprint, defaults
from shardwright.trainer.run.checkpoints import CheckpointFolder
from tests.media import (
    DISPLAY_P3,
    deep_png,
    distance,
    encoded,
    pixels,
    profile,
    saved,
    tone,
    wav,
    write_clips,
    write_pictures,
)
from tests.pipelines.media.test_image_files import deep_files, glyphs, other_formats, unusual_files
from tests.pipelines.running import write
from tests.servers import wait_for
from tests.tiers import slow
from tests.trainer.commands import evaluate, finish, last_arrays, load_trained, refused, results, start, trainer

SMALL = "--filters 4 --batch-size 8"
BACKBONE = """
import keras

def build(blueprint):
    pixels = blueprint.input("image")
    backbone = keras.saving.load_model("backbone.keras")
    backbone.trainable = False
    features = keras.layers.GlobalAveragePooling2D()(backbone(keras.ops.cast(pixels, "float32")))
    return keras.Model(blueprint.inputs, keras.layers.Dense(blueprint.outputs)(features))
"""


def test_the_defaults_follow_the_data(sample, prep):
    def settings(folder, **overrides):
        found = defaults.resolve_settings(Dataset.open(folder), overrides)
        return found.model, found.image_size, found.augment

    assert settings(sample("pictures")) == ("resnet", (16, 16), "both")
    assert settings(sample("pictures"), model="cnn", image_size="8x12") == ("cnn", (8, 12), "none")
    assert settings(sample("images")) == ("cnn", None, "none")
    assert settings(sample("images"), model="resnet") == ("resnet", None, "both")
    assert settings(sample("clips")) == ("audio", None, "none")
    for name, size in {"a/1": (10, 10), "a/2": (300, 448), "b/1": (900, 900)}.items():
        write(f"in/{name}.png", encoded(np.zeros(size, np.uint8)))
    assert settings(prep.convert("in").folder)[1] == (150, 224)
    assert "--image-size needs image files" in refused(
        f"run --manifest {sample('points')} --run-dir run --image-size 8", 2
    )
    assert "--image-size cannot be" in refused("run --manifest out --run-dir run --image-size big", 2)


@pytest.mark.slow
def test_a_killed_run_with_augmentation_ends_with_the_same_weights(sample, tmp_path):
    def command(name, more=""):
        settings = f"{SMALL} --steps 300 --checkpoint-every 7 {more}"
        return f"run --manifest {sample('pictures')} --run-dir {tmp_path / name} {settings}"

    process = start(command("killed"), log=tmp_path / "log")
    wait_for(lambda: CheckpointFolder(str(tmp_path / "killed")).steps() or not process.is_alive())
    process.kill()
    assert finish(process) == -signal.SIGKILL
    assert "resuming from step" in trainer(command("killed")).output
    trainer(command("whole"))
    assert last_arrays(tmp_path / "killed") == last_arrays(tmp_path / "whole")
    trainer(command("plain", "--augment none --steps 2"))
    assert results(tmp_path / "plain")[0] != results(tmp_path / "whole")[0]


@pytest.mark.slow
def test_a_run_evaluates_images_of_another_size_codec_and_colour_and_refuses_another_sample_rate(sample, prep):
    settings = f"{SMALL} --steps 100 --warmup-steps 0 --learning-rate 0.02"
    trainer(f"run --manifest {sample('pictures')} --run-dir images {settings}")
    prep.convert(f"{write_pictures('in', 8, 'PNG')} --resize 20 --image-codec raw")
    assert evaluate("images", "--manifest out")["accuracy"] == 1
    prep.convert(write("grey.png", encoded(pixels()[:, :, 0])), "grey")
    assert "class" in json.loads(trainer("predict --run-dir images --manifest grey").stdout)
    trainer(f"run --manifest {sample('clips')} --run-dir audio --units 4 --layers 1 --steps 1")
    prep.convert(f"{write_clips('clips', 2)} --sample-rate 16000", "fast")
    assert "is audio at 16,000 Hz, but the model takes audio at 8,000 Hz" in refused(
        "evaluate --run-dir audio --manifest fast"
    )


@pytest.mark.slow
def test_an_own_model_starts_from_a_backbones_weights_and_exports_without_its_file(sample, prep):
    image = keras.Input((None, None, 3))
    layers = keras.layers.Rescaling(1 / 255), keras.layers.Conv2D(4, 3), keras.layers.BatchNormalization()
    backbone = keras.Model(
        image, layers[2](keras.layers.Activation("hard_swish")(layers[1](layers[0](image)))), name="backbone"
    )
    backbone.set_weights([np.random.default_rng(0).uniform(0.5, 1, each.shape) for each in backbone.get_weights()])
    backbone.save("backbone.keras")
    write("own.py", BACKBONE)
    trainer(f"run --manifest {sample('pictures')} --run-dir run --model own.py --augment flip --steps 3")
    write("own.py", "")
    write("backbone.keras", "")
    for kept, given in zip(
        load_trained("run").model.network.get_layer("backbone").weights, backbone.weights, strict=True
    ):
        np.testing.assert_array_equal(kept, given)
    trainer("export --run-dir run --output export")
    model = tf.saved_model.load("export/saved_model")
    assert model.serve({"image": [encoded(pixels())]})["probabilities"].shape == (1, 2)


def export_decoder(folder, signature):
    """Gives what the graph of an export makes of some files."""
    rules = media_rules(Dataset.open(folder).manifest, signature)
    [name] = rules
    decode = tf.function(
        lambda files: file_inputs.decode_files({name: files}, signature, rules),
        input_signature=[tf.TensorSpec([None], tf.string)],
        autograph=False,
    )
    return lambda files: decode(tf.constant(list(files)))


def decoded_by_predictor(folder, files, size):
    manifest = Dataset.open(folder).manifest
    recipes = RowRecipes.of(manifest, ["image"], [], OutputFormat(kind="embedding"))
    converter = RowConverter(recipes, {"image": (media_rules(manifest, ["image"])["image"], [*size, 3])}, None, None)
    return converter.batch([{"image": file} for file in files], 0)["image"]


@pytest.mark.parametrize(
    ("size", "options"), [((9, 20), ""), *slow(((24, 24), ""), ((40, 30), ""), ((16, 16), "--resize 16x32"))]
)
def test_an_export_and_predictor_see_a_file_as_prep_and_the_reader_do(prep, size, options):
    files = {name: data for name, (data, _) in unusual_files().items() if name != "animated.webp"}
    files |= {f"glyph-{name}": data for name, (data, _) in glyphs().items()}
    files["phone.png"] = encoded(pixels(), icc_profile=profile(None, DISPLAY_P3, points=256))
    files["plain.bmp"] = encoded(pixels(), "BMP")
    files = dict(sorted(files.items()))
    for name, data in files.items():
        write(f"in/{name}", data)
    prep.convert(f"in --image-codec png {options}")
    by_graph = export_decoder("out", {"image": tf.TensorSpec([None, *size, 3], tf.uint8)})(files.values())["image"]
    by_predictor = decoded_by_predictor("out", files.values(), size)
    for *found, record in zip(by_graph, by_predictor, open_records("out", image_size=size), strict=True):
        assert max(distance(image, record["image"]).mean() for image in found) < 1, record["path"]


@pytest.mark.slow
def test_an_export_spreads_the_datasets_range_and_refuses_what_it_would_misread(prep):
    picture = pixels()
    deep = np.round(picture / 255 * 4095)
    prep.convert(write("a.png", deep_png(deep)))
    decode = export_decoder("out", {"image": tf.TensorSpec([None, 24, 32, 3], tf.uint8)})
    assert distance(decode([deep_png(deep // 2)])["image"][0], picture / 2).max() <= 1
    for data, words in (
        (deep_png(deep * 16), "do not fit the range"),
        (encoded(picture, "GIF", transparency=0), "TensorFlow decodes only"),
        (encoded(picture, icc_profile=profile(1).replace(b"wtpt", b"A2B0")), "has lookup tables"),
    ):
        with pytest.raises(tf.errors.InvalidArgumentError, match=words):
            decode([data])


@pytest.mark.slow
def test_predictor_takes_every_image_that_prep_does_and_gives_what_predict_gives(prep):
    files = deep_files(np.round(pixels() / 255 * 4095)) | {name: data for name, (data, _) in other_formats().items()}
    paths = sorted(write(f"in/{number % 2}/{name}", data) for number, (name, data) in enumerate(files.items()))
    prep.convert("in")
    trainer("run --manifest out --run-dir run --batch-size 8 --model linear --image-size 8 --steps 2")
    trainer("export --run-dir run --output export")
    expected = [json.loads(line) for line in trainer("predict --run-dir run --split train").stdout.splitlines()]
    predictor = Predictor("export")
    found = predictor.predict({"image": path} for path in paths)
    assert [row["probability"] for row in found] == pytest.approx([row["probability"] for row in expected], abs=1e-5)
    with pytest.raises(ShardwrightError, match=r'Row 1: "image": the image has values from .* spreads 0 to 4095'):
        predictor.predict([{"image": None}, {"image": deep_png(pixels().astype(int) * 257)}])


@pytest.mark.slow
def test_predictor_takes_every_clip_that_prep_does(sample, prep):
    trainer(f"run --manifest {sample('clips')} --run-dir run --units 4 --layers 1 --steps 1")
    trainer("export --run-dir run --output export")
    files = {
        "a.aiff": saved(tone(), format="AIFF"),
        "b.mp3": saved(tone(900), format="MP3"),
        "c.wav": saved(np.stack([6 * tone(), -6 * tone()], axis=1), format="WAV", subtype="FLOAT"),
        "d.wav": saved(tone(), format="WAV", subtype="GSM610"),
    }
    prep.convert(" ".join(write(name, data) for name, data in files.items()) + f" --like {sample('clips')}")
    expected = [json.loads(line) for line in trainer("predict --run-dir run --manifest out").stdout.splitlines()]
    found = Predictor("export").predict({"audio": data} for data in files.values())
    assert [row["probability"] for row in found] == pytest.approx([row["probability"] for row in expected], abs=1e-3)


def test_an_export_mixes_down_and_resamples_a_wav_as_prep_does(prep):
    noisy = tone(count=4410, rate=44_100) + tone(6000, 4410, 44_100)
    files = [wav(tone()), wav(np.stack([noisy, noisy / 2], 1), 44_100), wav(tone(count=300, rate=4000), 4000)]
    files.append(wav(np.stack([tone() / 2, -tone()], 1)))
    prep.convert(" ".join(write(f"{number}.wav", data) for number, data in enumerate(files)) + " --sample-rate 8000")
    signature = {"audio": tf.TensorSpec([None, None]), "audio_length": tf.TensorSpec([None], tf.int64)}
    decode = export_decoder("out", signature)
    with pytest.raises(tf.errors.InvalidArgumentError, match="does not count all of its samples"):
        decode([files[0][:4] + bytes(4) + files[0][8:40] + bytes(4) + files[0][44:]])
    found = decode(files)
    for samples, length, record in zip(found["audio"], found["audio_length"], open_records("out"), strict=True):
        assert distance(samples[:length], record["audio"])[50:-50].max() < 0.005


def test_the_log_mel_front_end_equals_one_made_of_tensorflows_signal_functions():
    inputs = keras.Input((None,)), keras.Input((), dtype="int64")
    samples = np.random.default_rng(0).normal(0, 0.1, 801).astype("float32")
    frames, mask = keras.Model(inputs, blueprint.log_mel(*inputs, 8000))(
        (np.pad(samples, (0, 200))[None], np.array([801]))
    )
    # Keras centres a window of 200 in each frame of 256.
    window = np.pad(tf.signal.hann_window(200), 28)
    power = np.abs(np.fft.rfft(tf.signal.frame(samples, 256, 80, pad_end=True) * window)) ** 2
    expected = np.log(power @ np.asarray(tf.signal.linear_to_mel_weight_matrix(40, 129, 8000, 20, 4000)) + 1e-6)
    assert int(np.sum(mask)) == len(expected) == 11
    np.testing.assert_allclose(frames[0, :11], (expected - expected.mean()) / 3, atol=1e-3)
