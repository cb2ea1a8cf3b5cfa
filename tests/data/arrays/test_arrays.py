import gzip
import os
import struct
from pathlib import Path

import numpy as np
import pytest

from cnnctl.core.arrays import PixelStandard
from cnnctl.core.errors import InputError
from cnnctl.data.arrays.files import open_array
from cnnctl.data.stream import InputStream


def write_idx(name, array):
    data = struct.pack(f">HBB{array.ndim}I", 0, 8, array.ndim, *array.shape) + array.tobytes()
    Path(name).write_bytes(gzip.compress(data) if name.endswith(".gz") else data)


@pytest.mark.parametrize("order", "CF")
@pytest.mark.parametrize("save", [None, np.savez, np.savez_compressed])
def test_chunks_equal_the_array(rng, save, order):
    array = np.asarray(rng.normal(size=(11, 3, 5)), ">f4", order=order)
    save("a.npz", other=array[0], x=array) if save else np.save("a.npy", array)
    file = open_array(Path("a.npz"), "x") if save else open_array(Path("a.npy"))
    assert [len(chunk) for chunk in file.chunks(4)] == [4, 4, 3]
    np.testing.assert_array_equal(np.concatenate(list(file.chunks(4))), array)


@pytest.mark.parametrize(
    ("stored", "kept"),
    [("?", "u1"), ("u1", "u1"), (">u2", "u2"), ("i2", "f4"), ("f2", "f4"), (">i8", "f8")],
)
def test_any_dtype_reaches_the_engine_without_loss(load, rng, stored, kept):
    x = rng.integers(0, 100, (20, 6)).astype(stored)
    np.savez("a.npz", x=x, y=np.arange(20) % 2)
    pool = load("a.npz", train_rate=1).train.array
    assert pool.dtype == np.dtype(kept) and pool.flags.c_contiguous
    np.testing.assert_array_equal(pool, x)


@pytest.mark.parametrize(
    "names",
    [
        ("x_train", "y_train", "x_test", "y_test"),
        ("X_train", "Y_train", "X_val", "Y_val"),
        ("train_images", "train_labels", "test_images", "test_labels"),
    ],
)
def test_an_npz_brings_its_parts(load, pixels, names):
    x, y = pixels
    np.savez("a.npz", **dict(zip(names, (x[:28], y[:28], x[28:], y[28:]), strict=True)))
    dataset = load("a.npz")
    np.testing.assert_array_equal(dataset.test.take(slice(None))[..., 0], x[28:])
    assert (len(dataset.train), dataset.validation, dataset.config.train_rate) == (28, None, 1)


@pytest.mark.parametrize("suffix", ["", ".gz"])
def test_an_idx_folder_brings_its_parts(load, pixels, suffix):
    x, y = pixels
    for part, rows in (("train", slice(28)), ("t10k", slice(28, None))):
        write_idx(f"{part}-images-idx3-ubyte{suffix}", x[rows])
        write_idx(f"{part}-labels-idx1-ubyte{suffix}", y[rows].astype("u1"))
    dataset = load(".")
    np.testing.assert_array_equal(dataset.train.array[..., 0], x[:28])
    np.testing.assert_array_equal(dataset.test.targets.values, y[28:])


@pytest.mark.parametrize(
    ("shape", "store"),
    [
        ((8, 6, 1), lambda x: x[..., 0]),
        ((8, 6, 1), lambda x: x.reshape(12, -1)),
        ((8, 6, 1), lambda x: x.transpose(0, 3, 1, 2)),
        ((8, 6, 3), lambda x: x.transpose(0, 3, 1, 2)),
        ((3, 6, 3), lambda x: x),
        ((30, 2), lambda x: x.transpose(0, 2, 1)),
        ((30, 1), lambda x: x[..., 0]),
        ((1,), lambda x: x[:, 0]),
    ],
)
def test_layouts_give_the_same_samples(load, stream, rng, shape, store):
    x = rng.normal(size=(12, *shape))
    np.savez("a.npz", x=store(x), y=np.arange(12) % 2)
    dataset = load("a.npz", shape=shape)
    np.testing.assert_array_equal(dataset.train.array, x)
    np.testing.assert_array_equal(stream(dataset, store(x))[0], x)
    np.testing.assert_array_equal(stream(dataset, store(x)[0, ...])[0], x[:1])


@pytest.mark.parametrize(
    ("sample", "shape"),
    [
        ((9,), (9,)),
        ((8, 8), (8, 8, 1)),
        ((3, 8, 9), (8, 9, 3)),
        ((8, 8, 12), (8, 8, 12)),
        ((100, 6), (100, 6)),
        ((6, 100), (100, 6)),
    ],
)
def test_the_input_is_taken_from_the_data(load, rng, sample, shape):
    np.savez("a.npz", x=rng.normal(size=(6, *sample)))
    assert load("a.npz", "autoencoder").preprocessing.input_shape == shape


def test_flat_colour_needs_its_channel_order(load, rng):
    x = rng.normal(size=(6, 3, 4, 5))
    np.savez("a.npz", x=x.reshape(6, -1))
    with pytest.raises(InputError, match="first or last"):
        load("a.npz", "autoencoder", (4, 5, 3))
    dataset = load("a.npz", "autoencoder", (4, 5, 3), channels="first")
    np.testing.assert_array_equal(dataset.train.array, x.transpose(0, 2, 3, 1))


def test_equal_size_is_not_enough(load, rng):
    np.savez("a.npz", x=rng.normal(size=(6, 4, 9)))
    with pytest.raises(InputError, match=r"\(4, 9\).*\[9, 4, 1\]"):
        load("a.npz", "autoencoder", (9, 4, 1))


@pytest.mark.parametrize(
    ("x", "y", "message"),
    [
        (np.zeros((5, 2)), np.arange(4), "5 samples.*4 targets"),
        (np.array([[0, 1], [2, 3], [4, np.nan]]), np.arange(3), "row 2: holds NaN"),
        (np.eye(3), np.array([0, np.nan, 1]), "row 1: the target is nan"),
        (np.array([{}, {}]), np.arange(2), "pickled"),
        (np.zeros((0, 2)), np.arange(0), "no samples"),
        (np.eye(2, dtype=complex), np.arange(2), "complex"),
        (np.array(["a", "b"]), np.arange(2), "holds text"),
        (np.eye(3), np.ones(3), "two or more"),
        (np.eye(30), np.linspace(0, 1, 30), "regression"),
        (np.eye(3), np.ones((3, 2)), "row 0.*not one-hot"),
    ],
)
def test_bad_arrays_are_refused(load, x, y, message):
    np.savez("a.npz", x=x, y=y)
    with pytest.raises(InputError, match=message):
        load("a.npz")


@pytest.mark.parametrize("name", ["a.npy", "a.npz", "a-idx3-ubyte", "a-idx3-ubyte.gz"])
@pytest.mark.parametrize("keep", [0, 3, 60, -9])
def test_cut_files_are_refused(load, pixels, name, keep):
    x = pixels[0]
    {"npy": np.save, "npz": np.savez}.get(name[-3:], write_idx)(name, x)
    Path(name).write_bytes(Path(name).read_bytes()[:keep])
    with pytest.raises(InputError, match=f"{name}: is (empty|truncated)"):
        load(name, "autoencoder")


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
@pytest.mark.parametrize("order", "CF")
def test_data_larger_than_memory_stays_on_the_disk(load, rng, monkeypatch, save, order):
    x = np.asarray(rng.integers(-99, 99, (30, 3, 5, 6)), ">i2", order=order)
    save("a.npz", x=x, y=np.arange(30) % 3)
    in_memory = load("a.npz")
    monkeypatch.setattr("cnnctl.data.store.usable_memory", lambda: 1000)
    on_disk = load("a.npz")
    assert on_disk.train.array is None
    assert on_disk.fingerprint == in_memory.fingerprint
    assert on_disk.preprocessing == in_memory.preprocessing
    positions = np.array([7, 0, 7, 21])
    np.testing.assert_array_equal(on_disk.train.take(positions), in_memory.train.take(positions))
    assert on_disk.train.take(positions[:0]).shape == (0, 5, 6, 3)


def test_parts_share_one_dtype(load, pixels):
    x, y = pixels
    np.savez("test.npz", x=x + np.float32(0.5), y=y)
    dataset = load("pixels.npz", test="test.npz")
    assert dataset.train.array.dtype == dataset.test.dtype == np.float32


def test_normalisation_is_measured_on_the_training_part_alone(load, rng):
    x = rng.normal([1e9, 0, 5], [1, 3, 0], (50, 7, 3))
    np.savez("a.npz", x=x, y=rng.normal(1000, 50, 50))
    dataset = load("a.npz", "regression", (7, 3))
    normalized = dataset.preprocessing.normalize(dataset.train.take(slice(None)))
    np.testing.assert_allclose(normalized.mean(axis=(0, 1)), 0, atol=1e-5)
    np.testing.assert_allclose(normalized.std(axis=(0, 1)), [1, 1, 0], atol=1e-5)
    assert dataset.train.targets.values.mean() == pytest.approx(0, abs=1e-6)
    assert dataset.train.targets.values.std() == pytest.approx(1, abs=1e-6)


def rewrite_in_place(path):
    with Path(path).open("r+b") as file:
        file.seek(-1, os.SEEK_END)
        file.write(b"\7")


def test_an_array_on_the_disk_may_be_touched_but_not_rewritten(load, monkeypatch):
    monkeypatch.setattr("cnnctl.data.store.usable_memory", lambda: 100)
    np.save("x.npy", np.arange(200, dtype=np.uint8).reshape(20, 10))
    part = load("x.npy", "autoencoder", train_rate=1).train
    os.utime("x.npy", ns=(1, 1))
    assert part.array is None and part.take(slice(None))[-1, -1] == 199
    rewrite_in_place("x.npy")
    with pytest.raises(InputError, match=r"x\.npy: was changed while in use"):
        part.take(slice(3))


@pytest.mark.parametrize("order", "CF")
def test_an_array_rewritten_during_a_prediction_is_refused(load, order):
    np.save("x.npy", np.arange(200, dtype=np.uint8).reshape(20, 10, order=order))
    os.utime("x.npy", ns=(1, 1))
    batches = InputStream(load("x.npy", "autoencoder").preprocessing, [Path("x.npy")]).batches(5)
    next(batches)
    rewrite_in_place("x.npy")
    with pytest.raises(InputError, match="was changed while in use"):
        next(batches)


def test_unit_scales_pixels_and_fills_with_black(load, pixels):
    assert load("pixels.npz", normalize="unit").preprocessing.normalized_range == (0, 1)
    assert load("pixels.npz", normalize="none").preprocessing.normalized_range == (0, 255)
    standard = load("pixels.npz").preprocessing
    np.testing.assert_allclose(standard.fill / standard.scale + standard.mean, 0, atol=1e-4)


def test_a_pretrained_network_imposes_size_channels_and_normalisation(load, stream, pixels):
    standard = PixelStandard((0.5, 0.4, 0.2), (0.25, 0.2, 0.1))
    dataset = load("pixels.npz", shape=(16, 16, 3), options={"pixel_standard": standard})
    np.testing.assert_allclose(dataset.preprocessing.normalize(np.full(3, 255)), [2, 3, 8])
    np.testing.assert_array_equal(stream(dataset, pixels[0])[0], dataset.train.array)
    assert dataset.train.array.shape == (40, 16, 16, 3)


def test_pixels_on_another_scale_are_refused(load, stream, pixels):
    x, y = pixels
    np.savez("unit.npz", x=x / 255, y=y)
    with pytest.raises(InputError, match=r"0–1\).*0–255"):
        stream(load("pixels.npz"), x / 255)
    with pytest.raises(InputError, match=r"0–255\).*0–1;"):
        stream(load("unit.npz"), x)
    with pytest.raises(InputError, match="0–255"):
        stream(load("pixels.npz"), (x - x.mean()) / x.std())
    with pytest.raises(InputError, match=r"unit\.npz"):
        load("pixels.npz", test="unit.npz")
    for fine in (x.astype(float), x * 0.0, x // 200):
        assert len(stream(load("pixels.npz"), fine)[0]) == 40


def test_rows_are_named_by_number_and_by_file_if_there_are_several(load, stream, pixels):
    np.save("a.npy", pixels[0][:2])
    np.save("one.npy", pixels[0][0])
    dataset = load("pixels.npz")
    assert stream(dataset, [Path("a.npy")])[1] == ["0", "1"]
    names = stream(dataset, [Path("a.npy"), Path("one.npy")])[1]
    assert names == ["a.npy:0", "a.npy:1", "one.npy:0"]


def test_a_mask_is_not_taken_for_a_nearly_black_picture(load, stream, pixels):
    with pytest.raises(InputError, match=r"true and false.*0–255"):
        stream(load("pixels.npz"), pixels[0] > 9)
