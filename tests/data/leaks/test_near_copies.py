import numpy as np
import pytest
from PIL import Image

from benchmarks.near_copies import CHANGES, LOOK_ALIKES, clusters, combine, digit, shrink
from cnnctl.data.leaks import near_copies
from cnnctl.data.leaks.near_copies import find_matches, pairs_of
from cnnctl.data.leaks.thumbnails import make_thumbnails


def near_pairs(thumbnails):
    return pairs_of(find_matches(thumbnails))


def photos(count, side=96):
    """Colour noise with detail at every scale."""
    rng = np.random.default_rng(0)

    def layer(cells):
        coarse = Image.fromarray(rng.integers(0, 256, (cells, cells, 3), np.uint8))
        return coarse.resize((side, side), Image.Resampling.BICUBIC)

    means = (np.mean([layer(cells) for cells in (3, 6, 12, 24)], axis=0) for _ in range(count))
    return [Image.fromarray(mean.astype(np.uint8)) for mean in means]


@pytest.mark.parametrize("side", [32, 224])
@pytest.mark.parametrize("change", CHANGES)
def test_a_changed_picture_joins_its_original_and_no_other(change, side):
    rng, originals = np.random.default_rng(0), photos(12)
    copies = [CHANGES[change](picture, rng) for picture in originals]
    assert clusters(shrink(originals + copies, side)).tolist() == 2 * list(range(12))


def test_turned_copies_of_smooth_pictures_are_found():
    coarse = np.random.default_rng(0).integers(0, 256, (40, 4, 4, 3), np.uint8)
    smooth = [Image.fromarray(each).resize((48, 48), Image.Resampling.BICUBIC) for each in coarse]
    turned = [picture.transpose(Image.Transpose.ROTATE_90) for picture in smooth]
    assert clusters(shrink(smooth + turned, 32)).tolist() == 2 * list(range(40))


def test_exact_turns_are_found_among_look_alikes():
    rng = np.random.default_rng(0)
    common = np.kron(rng.integers(0, 220, (4, 4)), np.ones((4, 4), int))
    pictures = (common + rng.integers(0, 30, (30, 16, 16))).astype(np.uint8)[..., None]
    labels = clusters(make_thumbnails([pictures, np.rot90(pictures, axes=(1, 2))]))
    assert labels[:30].tolist() == labels[30:].tolist()


def test_twenty_versions_of_a_picture_are_one_cluster():
    rng = np.random.default_rng(0)
    versions = [combine(picture, rng) for picture in photos(5) for _ in range(20)]
    assert clusters(shrink(versions, 32)).tolist() == np.arange(0, 100, 20).repeat(20).tolist()


@pytest.mark.parametrize("draw", LOOK_ALIKES)
def test_look_alikes_stay_apart(draw):
    rng = np.random.default_rng(0)
    pictures = [draw(rng) for _ in range(200)]
    assert len(near_pairs(shrink(pictures, pictures[0].width))) <= 4


def test_a_copy_is_found_among_look_alikes():
    rng = np.random.default_rng(0)
    pictures = [digit(rng) for _ in range(200)]
    pairs = near_pairs(shrink([*pictures, CHANGES["JPEG 75"](pictures[0], rng)], 28))
    assert [0, 200] in np.sort(pairs).tolist()


def test_many_copies_take_few_comparisons(monkeypatch):
    compared, match_thumbnails = [], near_copies.match_thumbnails

    def counting(first, *others, **options):
        compared.append(len(first))
        return match_thumbnails(first, *others, **options)

    monkeypatch.setattr(near_copies, "match_thumbnails", counting)
    labels = clusters(shrink(photos(2), 32).repeat(500, axis=0))
    assert labels.tolist() == [0] * 500 + [500] * 500
    assert sum(compared) < 10 * len(labels)


@pytest.mark.parametrize(
    ("dtype", "scale", "offset"),
    [("u2", 16, 0), ("u2", 1, 60_000), ("f4", 1e-9, 0), ("f4", 1e30, -1e32), ("f8", 1, 1e12)],
)
def test_a_thumbnail_does_not_depend_on_the_scale(dtype, scale, offset):
    pictures = np.stack(photos(3))
    scaled = (pictures.astype(float) * scale + offset).astype(dtype)
    expected = make_thumbnails([pictures])
    np.testing.assert_allclose(make_thumbnails([scaled[:1], scaled[1:]]), expected, atol=1)


@pytest.mark.parametrize("shape", [(8, 8, 1), (20, 300, 2), (50, 40, 13)])
def test_thumbnails_have_one_form(shape):
    pictures = np.random.default_rng(0).random((2, *shape))
    pictures[0, 0, :2, 0] = np.nan, np.inf
    thumbnails = make_thumbnails([pictures])
    assert (thumbnails.shape, thumbnails.dtype) == ((2, 32, 32), np.uint8)
    assert thumbnails.max((1, 2)).tolist() == [255, 255]


@pytest.mark.parametrize("shape", [(0, 32, 32, 3), (1, 32, 32, 3), (5, 1, 1, 1), (5, 7, 40, 2)])
def test_too_few_or_tiny_pictures_pair_with_nothing(shape):
    pictures = np.broadcast_to(np.random.default_rng(0).random(shape[1:]), shape)
    assert near_pairs(make_thumbnails([pictures])).shape == (0, 2)


def test_featureless_pictures_pair_with_nothing():
    pictures = np.full((8, 50, 50, 3), 77, np.uint8)
    pictures[2:4] = np.arange(50)[:, None]
    pictures[4:6, 20, 20] = 255
    pictures[6:, 25:] = 0
    assert near_pairs(make_thumbnails([pictures])).shape == (0, 2)
