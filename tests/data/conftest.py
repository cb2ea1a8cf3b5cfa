import json
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from cnnctl.data.config import DataConfig
from cnnctl.data.loading import load_dataset
from cnnctl.data.preprocessing import Preprocessing
from cnnctl.data.stream import InputStream
from cnnctl.tasks import task_named


@pytest.fixture(autouse=True)
def scratch(tmp_path, monkeypatch):
    """Tests write their files, and the image cache, in a folder of their own."""
    monkeypatch.chdir(tmp_path)
    monkeypatch.setenv("XDG_CACHE_HOME", str(tmp_path / ".cache"))


@pytest.fixture
def rng():
    return np.random.default_rng(0)


@pytest.fixture
def save(rng):
    def save(photos, masks="", size=(16, 20)):
        """Four files for each pattern of names. Mask n marks rows n to n + 5."""
        for pattern in (*photos.split(), *masks.split()):
            for index in range(4):
                pixels = rng.integers(0, 256, size, np.uint8)
                if pattern in masks.split():
                    pixels[:], pixels[index : index + 6, 4:9] = 0, 255
                path = Path("set", pattern.format(index))
                path.parent.mkdir(parents=True, exist_ok=True)
                Image.fromarray(pixels).save(path)

    return save


@pytest.fixture
def load(tmp_path):
    def load(train, task="classification", shape=None, options=None, **config):
        data = DataConfig.model_validate({"train": train, **config}).resolved(tmp_path)
        return load_dataset(data, task_named(task).targets, shape, **(options or {}))

    return load


@pytest.fixture
def stream():
    """Stream inputs through a data set's preprocessing as a saved model would hold it."""

    def stream(dataset, inputs, rows=7, id_column=None):
        saved = json.dumps(dataset.preprocessing.model_dump(mode="json"))
        source = InputStream(Preprocessing.model_validate(json.loads(saved)), inputs, id_column)
        batches = list(source.batches(rows))
        assert all(0 < len(batch.samples) == len(batch.names) <= rows for batch in batches)
        assert all(batch.samples.flags.c_contiguous for batch in batches)
        names = [str(name) for batch in batches for name in batch.names]
        return np.concatenate([batch.samples for batch in batches]), names, source

    return stream


@pytest.fixture
def table(load):
    def table(text, task="classification", /, shape=None, train_rate=1, **source):
        Path("t.csv").write_bytes(text if isinstance(text, bytes) else text.encode())
        source = {"inputs": "t.csv", "target": -1, **source}
        return load(source, task, shape, train_rate=train_rate)

    return table


@pytest.fixture
def predict(stream):
    def predict(dataset, text, **options):
        Path("new.csv").write_bytes(text.encode())
        return stream(dataset, [Path("new.csv")], **options)

    return predict


@pytest.fixture
def pixels(rng):
    """Forty grey 8×8 pictures in four classes, saved as `pixels.npz`."""
    x, y = rng.integers(0, 256, (40, 8, 8), np.uint8), np.arange(40) % 4
    np.savez("pixels.npz", x=x, y=y)
    return x, y
