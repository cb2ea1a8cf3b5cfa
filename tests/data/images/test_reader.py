"""A picture gives the same sample from its path, from its bytes and as a PIL image."""

import io
import tempfile
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.data.images.in_memory import pictures_among
from cnnctl.data.images.reader import PictureReader
from cnnctl.data.preprocessing import InputSpec

READER = PictureReader(InputSpec(shape=[8, 10, 3], resize="stretch", white=255.0))


@pytest.mark.parametrize("name", ["a.png", "a.jpg", "a.tif"])
def test_every_source_gives_the_same_sample_without_temporary_files(name, rng, monkeypatch):
    Image.fromarray(rng.integers(256, size=(20, 30, 3), dtype=np.uint8)).save(name)
    monkeypatch.setattr(tempfile, "tempdir", "no such folder")
    expected = READER.read(name, Reporter())
    data = Path(name).read_bytes()
    with Image.open(name) as image:
        sources = pictures_among([Path(name), data, io.BytesIO(data), image, image, image.copy()])
        samples = [sample for _, sample in READER.read_all(sources, [], Reporter())]
        samples += [READER.open_rows(source, (8, 10)).rows(0, 8) for source in sources]
    np.testing.assert_array_equal(samples, [expected] * 12)


def test_an_unreadable_picture_is_named_by_its_position_and_the_rest_are_read():
    sources = pictures_among([b"no picture", Image.new("RGB", (4, 4))])
    failures = []
    assert [index for index, _ in READER.read_all(sources, failures, Reporter())] == [1]
    assert [error.file for error in failures] == ["image 0"]
    with pytest.raises(InputError, match="image 0: is not a JPEG"):
        READER.read(sources[0], Reporter())
