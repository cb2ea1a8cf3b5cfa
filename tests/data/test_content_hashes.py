"""Hashes of what samples are before they are made to fit a network."""

import hashlib
from pathlib import Path

import numpy as np
from PIL import Image

from cnnctl.core.reporter import Reporter
from cnnctl.data.arrays.files import open_array
from cnnctl.data.collection import Collection
from cnnctl.data.images import decoding
from cnnctl.data.images.folders import ImageFiles
from cnnctl.data.preprocessing import InputSpec
from cnnctl.data.sample_set import make_sample_set


def content_hashes(inputs, shape):
    form = InputSpec(shape=shape, resize="stretch", white=255.0)
    loaded = make_sample_set(Collection(inputs), form, True, Path("cache"), Reporter())
    return loaded.content_hashes.tolist()


def short_sha256(data):
    return int.from_bytes(hashlib.sha256(data).digest()[:8], "little")


def test_a_picture_is_known_by_its_bytes_which_the_cache_remembers(rng, monkeypatch):
    Path("set").mkdir()
    names = ["a.png", "b.jpg", "c.tif", "d.png"]
    for name in names:
        Image.fromarray(rng.integers(256, size=(12, 12, 3), dtype=np.uint8)).save(f"set/{name}")
    Path("set/broken.png").write_text("no picture")
    expected = [short_sha256(Path("set", name).read_bytes()) for name in names]
    images = ImageFiles(Path("set"), ["broken.png", *names])
    assert content_hashes(ImageFiles(Path("set"), names[2:]), [8, 8, 3]) == expected[2:]
    assert content_hashes(images, [8, 8, 3]) == content_hashes(images, [5, 6, 1]) == expected
    monkeypatch.delattr(decoding, "_file_hash")
    assert content_hashes(images, [8, 8, 3]) == expected


def test_a_row_of_an_array_is_known_by_its_stored_values(rng):
    rows = rng.integers(256, size=(7, 12, 12, 3), dtype=np.uint8)
    np.save("c.npy", rows)
    np.save("fortran.npy", np.asfortranarray(rows))
    expected = [short_sha256(row.tobytes()) for row in rows]
    assert content_hashes(open_array(Path("c.npy")), [12, 12, 3]) == expected
    assert content_hashes(open_array(Path("fortran.npy")), [8, 8, 1]) == expected
