import io
import json
from pathlib import Path

import numpy as np
import polars as pl
import pytest
from PIL import Image

from cnnctl.core.errors import InputError

NAMES = ["oak", "ash", "elm"]


def cell(pixels):
    Image.fromarray(pixels).save(file := io.BytesIO(), "PNG")
    return {"bytes": file.getvalue(), "path": None}


@pytest.fixture
def shard(rng):
    def shard(path, labels, **columns):
        pixels = rng.integers(0, 256, (len(labels), 8, 8), np.uint8)
        frame = pl.DataFrame({"image": list(map(cell, pixels)), "label": labels, **columns})
        features = {"image": {"_type": "Image"}, "label": {"_type": "ClassLabel", "names": NAMES}}
        Path(path).parent.mkdir(parents=True, exist_ok=True)
        metadata = {"huggingface": json.dumps({"info": {"features": features}})}
        frame.write_parquet(path, metadata=metadata)
        return pixels

    return shard


def test_shards_give_splits_and_named_classes(load, shard):
    shard("set/data/train-00000-of-00002.parquet", [0, 1, 2] * 3)
    shard("set/data/train-00001-of-00002.parquet", [0, 1, 2] * 2)
    shard("set/data/test-00000-of-00001.parquet", [2, 2, 0, 1])
    dataset = load("set")
    names = dataset.preprocessing.targets.names
    assert (len(dataset.train), sorted(names)) == (15, sorted(NAMES))
    assert dataset.test.targets.texts(dataset.preprocessing.targets) == ["elm", "elm", "oak", "ash"]


def test_a_file_is_predicted_on_in_its_order_and_read_again_once_changed(load, shard, stream):
    shard("a.parquet", [0, 1, 2] * 4)
    dataset = load("a.parquet")
    pixels = shard("a.parquet", [0, 1])
    samples, names, _ = stream(dataset, [Path("a.parquet")])
    np.testing.assert_array_equal(samples[..., 0], pixels)
    assert Path(names[1]) == Path("a.parquet/rows/000001.png")


def test_a_second_column_of_pictures_must_be_a_mask(load, shard):
    masks = [cell(np.tri(8, k=k, dtype=np.uint8)) for k in range(6)]
    shard("a.parquet", [0] * 6, annotation=masks)
    assert load("a.parquet", "segmentation").preprocessing.targets.names == ["0", "1"]
    shard("b.parquet", [0] * 6, other_view=masks)
    with pytest.raises(InputError, match="keep one column"):
        load("b.parquet")
