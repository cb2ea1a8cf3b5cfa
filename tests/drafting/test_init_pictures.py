"""What `init` takes for a picture, and models of many bands from `init` to their export."""

import json
from pathlib import Path

import numpy as np
import onnx
import pytest
import tifffile
from click.testing import CliRunner
from PIL import Image

from cnnctl.api import init as job
from cnnctl.cli.main import main
from tests.project import slashed


@pytest.fixture(autouse=True)
def quick(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ".cache"))
    monkeypatch.setattr(job, "TIMED_SECONDS", 0)


def run(*arguments):
    result = CliRunner().invoke(main, arguments, catch_exceptions=False)
    assert result.exit_code == 0, result.output
    return result.output


def chosen_input():
    return json.loads(Path("config.json").read_text())["network"]["input"]


def noise(*shape):
    return np.random.default_rng(0).normal(size=(30, *shape))


def as_bytes(x):
    return np.interp(x, (x.min(), x.max()), (0, 255)).astype(np.uint8)


@pytest.mark.parametrize(
    ("x", "shape"),
    [
        (noise(40, 12), [40, 12]),
        (noise(12, 40).cumsum(2), [40, 12]),
        (noise(128, 32).cumsum(1) + 5 * noise(128, 1), [128, 32]),
        (noise(20, 64).cumsum(1), [20, 64]),
        (noise(32, 32).cumsum(2), [32, 32]),
        (as_bytes(noise(50, 20).cumsum(1)), [50, 20]),
        (noise(40, 100).cumsum(1).cumsum(2), [40, 100, 1]),
        (as_bytes(noise(12, 40).cumsum(1).cumsum(2)), [12, 40, 1]),
        (as_bytes(noise(16, 20)), [16, 20, 1]),
    ],
)
def test_sensor_channels_are_told_from_pictures_by_their_values(x, shape):
    np.savez("set.npz", x=x, y=np.arange(30) % 2)
    assert ("a signal of" in run("init", "set.npz")) == (len(shape) == 2)
    assert chosen_input() == shape


def test_pictures_with_masks_serve_an_autoencoder():
    for folder in ("images", "masks"):
        Path("set", folder).mkdir(parents=True)
        for index, pixels in enumerate(as_bytes(noise(8, 8))):
            Image.fromarray(pixels).save(f"set/{folder}/{index}.png")
    refusal = CliRunner().invoke(main, ["init", "set", "--task", "classification"])
    assert "with their masks" in refusal.output
    assert "left out 30 files (a mask)" in run("init", "set", "--task", "autoencoder")


def test_a_model_of_many_bands_learns_from_the_last_and_is_explained_and_exported():
    for index, x in enumerate(noise(12, 12, 5).astype(np.float32)):
        x[4:8, 4:8, 4] += 9 * (index % 2)
        Path(f"set/{index % 2}").mkdir(parents=True, exist_ok=True)
        tifffile.imwrite(f"set/{index % 2}/{index}.tif", x * 1e-6, photometric="minisblack")
    run("init", "set")
    assert chosen_input() == [12, 12, 5]
    run("train", "config.json", "--set", "training.epochs=30")
    assert "set/0/0.tif,0," in slashed(run("predict", "runs/config", "set/0/0.tif"))
    assert "set/1/1.tif,1," in slashed(run("explain", "runs/config", "set/1/1.tif"))
    assert np.asarray(Image.open("explanations/1-gradcam.png")).std() > 10
    run("export", "runs/config", "-o", "model.onnx")
    metadata = {each.key: each.value for each in onnx.load("model.onnx").metadata_props}
    assert "all 5 bands" in metadata["resize_rule"]
