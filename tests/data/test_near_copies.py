import numpy as np
import pytest
from PIL import Image

from cnnctl.data.leaks.near_copies import near_pairs
from cnnctl.data.leaks.sketches import sketch_pictures


def photo(rng, side=96):
    """Colour noise with detail at every scale."""
    layers = [
        Image.fromarray(rng.integers(0, 256, (cells, cells, 3), np.uint8))
        for cells in (3, 6, 12, 24)
    ]
    large = [layer.resize((side, side), Image.Resampling.BICUBIC) for layer in layers]
    return Image.fromarray(np.mean(large, axis=0).astype(np.uint8))


def test_a_mirrored_picture_is_a_copy():
    rng = np.random.default_rng(0)
    pictures = np.stack([photo(rng) for _ in range(9)])
    pairs = near_pairs(sketch_pictures([pictures, pictures[:1, :, ::-1]]))
    assert np.sort(pairs).tolist() == [[0, 9]]


@pytest.mark.parametrize("shape", [(0, 32, 32, 3), (1, 32, 32, 3), (5, 1, 1, 1), (5, 7, 40, 2)])
def test_too_few_or_tiny_pictures_pair_with_nothing(shape):
    pictures = np.broadcast_to(np.random.default_rng(0).random(shape[1:]), shape)
    assert near_pairs(sketch_pictures([pictures])).shape == (0, 2)
