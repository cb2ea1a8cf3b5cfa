"""A picture on another scale than the training pictures' is read rightly or refused."""

from pathlib import Path

import numpy as np
import pytest
import tifffile

from cnnctl.core.errors import InputError
from tests.data.held_out import load_held_out, load_labelled

SCALES = {
    "8 bits": ("u1", 255),
    "8 in 16": ("u2", 255),
    "12 bits": ("u2", 4095),
    "16 bits": ("u2", 65535),
    "floats of 1": ("f4", 1),
    "floats of 255": ("f4", 255),
    "tiny floats": ("f8", 1e-6),
    "32 bits": ("i4", 2e9),
}
KNOWN_WHITE = {"8 bits", "16 bits", "floats of 1"}


def picture(seed):
    return np.random.default_rng(seed).uniform(0, 0.8, (8, 8, 3))


def save(path, values, scale):
    dtype, white = SCALES[scale]
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    tifffile.imwrite(path, (values * white).astype(dtype), photometric="rgb")


def save_set(folder, scale, seeds=range(6)):
    for seed in seeds:
        save(f"{folder}/{seed % 2}/{seed}.tif", picture(seed), scale)


@pytest.mark.parametrize("trained", SCALES)
def test_each_file_is_read_rightly_or_refused(load, stream, trained):
    save_set("set", trained)
    dataset = load("set", train_rate=1)
    for scale in SCALES:
        save(f"new/{scale}.tif", picture(0), scale)
    samples, names, source = stream(dataset, [Path("new")], rows=1)
    read = {Path(name).stem for name in names}
    assert read >= (KNOWN_WHITE if trained in KNOWN_WHITE else {trained})
    assert len(read) + len(source.failures) == len(SCALES)
    assert all("scale of the training" in failure.message for failure in source.failures)
    for sample in samples:
        np.testing.assert_allclose(
            sample / SCALES[trained][1] / (65535 if trained == "floats of 1" else 1),
            picture(0),
            atol=0.01,
        )


@pytest.mark.parametrize("scale", SCALES)
@pytest.mark.parametrize("brightness", [0, 0.025, 0.4, 1.2])
def test_a_dark_or_bright_picture_is_no_fault(load, stream, scale, brightness):
    save_set("set", scale)
    save("new.tif", picture(9) * brightness, scale)
    assert len(stream(load("set"), [Path("new.tif")])[0]) == 1


@pytest.mark.parametrize("first", SCALES)
@pytest.mark.parametrize("second", SCALES)
def test_a_set_that_mixes_scales_is_evened_out_or_refused(load, first, second):
    save_set("set", first)
    save_set("set", second, range(6, 10))
    if (
        first == second
        or {first, second} <= KNOWN_WHITE
        or {first, second} == {"8 in 16", "floats of 255"}
    ):
        dataset = load("set")
        peaks = dataset.train.take(slice(None)).max(axis=(1, 2, 3))
        assert peaks.min() > 0.9 * peaks.max()
        assert len(load_held_out(dataset.preprocessing, dataset.held_out)) == 2
    else:
        with pytest.raises(InputError, match=r"(?s)different scales.*0/6\.tif"):
            load("set")


def test_pictures_of_all_brightnesses_are_one_set(load):
    for seed, brightness in enumerate(np.geomspace(0.002, 1, 30)):
        save(f"set/{seed % 2}/{seed}.tif", picture(seed) * brightness, "16 bits")
    assert len(load("set", train_rate=1).train) == 30


def test_a_test_part_on_another_scale_is_refused(load):
    save_set("set", "8 bits")
    save_set("other", "8 bits")
    save("other/0/odd.tif", picture(0), "12 bits")
    with pytest.raises(InputError, match=r"0/odd\.tif: holds values"):
        load("set", test="other", skip_unreadable=True)
    with pytest.raises(InputError, match=r"0/odd\.tif: holds values"):
        load_labelled(load("set").preprocessing, Path("other"))


@pytest.mark.parametrize(
    ("trained", "other"),
    [("16 bits", "12 bits"), ("12 bits", "16 bits"), ("12 bits", "8 bits"), ("32 bits", "8 bits")],
)
def test_arrays_of_pictures_keep_to_the_scale_too(load, stream, trained, other):
    def array(scale):
        dtype, white = SCALES[scale]
        return (np.stack([picture(seed) for seed in range(6)]) * white).astype(dtype)

    np.save("x.npy", array(trained))
    dataset = load("x.npy", "autoencoder")
    assert len(stream(dataset, array(trained) // 2)[0]) == 6
    with pytest.raises(InputError, match="scale of the training"):
        stream(dataset, array(other))


def test_a_network_must_take_all_bands_and_a_file_must_have_them(load, stream, rng):
    Path("set").mkdir()
    for index in range(3):
        x = rng.integers(0, 256, (8, 8, 4), np.uint8)
        tifffile.imwrite(f"set/{index}.tif", x, photometric="rgb", extrasamples=["unspecified"])
    with pytest.raises(InputError, match="have 4 bands"):
        load("set", "autoencoder", (8, 8, 3))
    save("three.tif", picture(0), "8 bits")
    dataset = load("set", "autoencoder")
    samples, _, source = stream(dataset, [Path("set/2.tif"), Path("three.tif")])
    np.testing.assert_array_equal(samples, [x])
    np.testing.assert_array_equal(stream(dataset, x)[0], [x])
    assert "has 3 bands" in source.failures[0].message
