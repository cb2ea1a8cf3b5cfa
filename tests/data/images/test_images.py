import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.data.images.pictures import PictureRule, decode, inspect
from tests.data.held_out import load_held_out, load_labelled
from tests.project import slashed

RGB = PictureRule((4, 6, 3), "stretch", deep=False)
# How a camera stores the upright picture under each EXIF orientation.
STORED = {
    1: lambda x: x,
    2: np.fliplr,
    3: lambda x: np.rot90(x, 2),
    4: np.flipud,
    5: lambda x: x.swapaxes(0, 1),
    6: lambda x: np.rot90(x, 1),
    7: lambda x: np.rot90(x, 2).swapaxes(0, 1),
    8: lambda x: np.rot90(x, -1),
}


def save(path, value, size=(6, 4), mode="L"):
    Path(path).parent.mkdir(parents=True, exist_ok=True)
    Image.new(mode, size, value).save(path)


@pytest.fixture
def pets():
    """Ten flat grey pictures per class; picture i has the value 10 i, plus 100 for dogs."""
    for index in range(10):
        save(f"pets/cat/{index + 1}.png", 10 * index)
        save(f"pets/dog/{index + 1}.PNG", 100 + 10 * index)


def values(part):
    return part.take(slice(None))[:, 0, 0, 0].tolist()


@pytest.mark.parametrize("suffix", ["png", "tiff", "webp"])
@pytest.mark.parametrize("orientation", STORED)
def test_every_orientation_gives_the_upright_picture(rng, orientation, suffix):
    upright = rng.integers(0, 256, (4, 6, 3), np.uint8)
    exif = Image.Exif()
    exif[0x0112] = orientation
    Image.fromarray(STORED[orientation](upright)).save(f"a.{suffix}", exif=exif, lossless=True)
    np.testing.assert_array_equal(decode(f"a.{suffix}", RGB)[0], upright)
    assert (inspect(f"a.{suffix}").height, inspect(f"a.{suffix}").width) == (4, 6)


@pytest.mark.parametrize(
    ("name", "mode", "value", "colour"),
    [
        ("a.png", "RGBA", (200, 0, 0, 0), [255, 255, 255]),
        ("a.png", "LA", (0, 51), [204, 204, 204]),
        ("a.gif", "P", (10, 20, 30), [10, 20, 30]),
        ("a.bmp", "1", 1, [255, 255, 255]),
        ("a.tif", "CMYK", (255, 0, 0, 0), [0, 255, 255]),
        ("a.jpg", "CMYK", (0, 255, 255, 0), [255, 0, 0]),
        ("a.png", "I;16", 257 * 100, [100, 100, 100]),
        ("a.tif", "I;16B", 257 * 100, [100, 100, 100]),
        ("a.tif", "F", 0.2, [51, 51, 51]),
    ],
)
def test_modes_become_the_colour_that_a_viewer_shows(name, mode, value, colour):
    save(name, value, (9, 9), mode)
    assert (decode(name, RGB)[0] == colour).all()


def test_damaged_exif_does_not_spoil_a_picture():
    Image.new("L", (6, 4), 90).save("a.png", exif=b"Exif\0\0garbage")
    assert (decode("a.png", RGB)[0] == 90).all()


def test_sixteen_bit_grey_keeps_its_depth_even_if_the_survey_misses_it(load, pets, monkeypatch):
    monkeypatch.setattr("cnnctl.data.images.image_sets.MAX_SURVEYED_FILES", 1)
    save("pets/dog/11.png", 50_001, (12, 8), "I;16")
    part = load("pets", train_rate=1).train
    assert (part.dtype, values(part)[1], values(part)[-1]) == (np.uint16, 10 * 257, 50_001)


@pytest.mark.parametrize(
    ("resize", "top", "middle"),
    [("stretch", 200, [200, 200]), ("pad", 0, [200, 200]), ("crop", 100, [100, 100])],
)
def test_resizing_keeps_the_edges_unless_it_crops(resize, top, middle):
    picture = np.full((30, 90), 200, np.uint8)
    picture[:, 25:65] = 100
    Image.fromarray(picture).save("a.png")
    pixels = decode("a.png", PictureRule((9, 9, 1), resize, deep=False))[0][..., 0]
    assert (pixels[0, 0], pixels[4, [0, -1]].tolist()) == (top, middle)


def test_class_folders_in_natural_order_without_system_files(load, pets):
    for junk in ("pets/cat/._1.png", "pets/__MACOSX/cat/1.png", "pets/.git/a.png"):
        save(junk, 255)
    Path("pets/cat/notes.txt").touch()
    Path("pets/dog/loop").symlink_to("..")
    dataset = load("pets", train_rate=1)
    assert dataset.preprocessing.targets.names == ["cat", "dog"]
    assert dataset.preprocessing.input_shape == (4, 6, 1)
    assert values(dataset.train) == list(range(0, 200, 10))
    assert dataset.train.targets.values.tolist() == [0] * 10 + [1] * 10
    assert "notes.txt" in dataset.notices[0]


@pytest.mark.parametrize(
    ("folders", "validation", "test"),
    [(["train", "val"], None, [1, 1]), (["Training", "valid", "test"], [1, 1], [2, 2])],
)
def test_folders_bring_their_parts(load, folders, validation, test):
    for value, folder in enumerate(folders):
        save(f"set/unpacked/{folder}/a/1.png", value)
        save(f"set/unpacked/{folder}/b/1.png", value)
    dataset = load("set")
    assert (dataset.validation and values(dataset.validation)) == validation
    assert values(dataset.test) == test


def test_a_train_among_vehicles_is_a_class(load):
    for value, name in enumerate(["bus", "train"]):
        save(f"set/{name}/1.png", value)
    assert load("set", train_rate=1).preprocessing.targets.names == ["bus", "train"]


@pytest.mark.parametrize(
    "text",
    [
        "10.png,b\n2.png,a\n1.png,b\n",
        "id,label\n10,b\n2,a\n1,b\n",
        "file;label\nphotos\\10.PNG;b\n./2.png;a\n1.png;b\n",
    ],
)
def test_a_table_is_joined_to_images_by_name(load, text):
    for number in (1, 2, 10, 11):
        save(f"photos/{number}.png", number)
    Path("t.csv").write_text(text)
    dataset = load({"inputs": "t.csv", "file": 0, "target": 1, "folder": "photos"}, train_rate=1)
    assert (values(dataset.train), dataset.train.targets.values.tolist()) == ([10, 2, 1], [1, 0, 1])
    assert "11.png" in dataset.notices[0]
    part = load_labelled(dataset.preprocessing, Path("photos"), Path("t.csv"))
    assert values(part) == [10, 2, 1]


def test_a_name_that_fits_two_files_is_refused(load, pets):
    Path("t.csv").write_text("1,a\n2,b\n")
    with pytest.raises(InputError, match=r"'1' fits cat/1\.png, dog/1\.PNG"):
        load({"inputs": "t.csv", "file": 0, "target": 1, "folder": "pets"})


def test_groups_are_found_in_file_names(load, pets):
    dataset = load({"inputs": "pets", "group_pattern": r"(\d+)\."})
    assert len(dataset.test) == 4 and len(set(dataset.test.rows % 10)) == 2


def test_unreadable_images_are_all_listed_and_skipped_only_on_request(load, pets):
    Path("pets/cat/2.png").write_bytes(Path("pets/cat/2.png").read_bytes()[:45])
    Path("pets/cat/3.heic").write_text("?")
    with pytest.raises(InputError, match=r"(?s)2 images.*cat/2\.png.*cat/3\.heic"):
        load("pets")
    dataset = load("pets", skip_unreadable=True)
    assert any("cat/3.heic" in notice for notice in dataset.notices)
    assert dataset.train.targets.values.tolist() == [
        value // 100 for value in values(dataset.train)
    ]
    assert values(load_held_out(dataset.preprocessing, dataset.held_out)) == values(dataset.test)


@pytest.mark.filterwarnings("ignore:Image size")
def test_an_image_past_the_limit_is_refused_from_its_header():
    Path("a.pgm").write_bytes(b"P5 13000 13000 255 ")
    with pytest.raises(InputError, match="150,000,000 pixels"):
        decode("a.pgm", RGB)


def entry_of_samples():
    """The other entry holds the views in which copies are looked for, which are larger here."""
    samples, _views = sorted(Path(".cache/cnnctl").iterdir(), key=lambda path: path.stat().st_size)
    return samples


def test_the_cache_is_used_until_a_file_changes(load, pets):
    def decoded():
        steps, reporter = [], Reporter()
        reporter.progress = lambda *step: steps.append(step)
        dataset = load("pets", train_rate=1, options={"reporter": reporter})
        assert any(".cache/cnnctl" in slashed(notice) for notice in dataset.notices)
        totals = [total for what, _, total in steps if what == "decoding images"]
        return max(totals, default=0), values(dataset.train)[0]

    assert [decoded(), decoded()] == [(20, 0), (0, 0)]
    before = Path("pets/cat/1.png").stat()
    save("pets/cat/1.png", 77)
    os.utime("pets/cat/1.png", ns=(before.st_atime_ns, before.st_mtime_ns + 100))
    assert decoded() == (1, 77)
    entry = entry_of_samples()
    entry.write_bytes(entry.read_bytes()[:100])
    assert decoded() == (20, 77)
    whole = entry.read_bytes()
    for place in (0, 300, len(whole) - 30, len(whole) - 6, len(whole) - 1):
        entry.write_bytes(whole[:place] + bytes([whole[place] ^ 1]) + whole[place + 1 :])
        assert decoded() == (20, 77)


def test_a_cache_entry_that_is_read_as_needed_may_be_touched_but_not_damaged(
    load, pets, monkeypatch
):
    monkeypatch.setattr("cnnctl.data.store.usable_memory", lambda: 100)
    part = load("pets", train_rate=1).train
    entry = entry_of_samples()
    os.utime(entry, ns=(1, 1))
    assert values(part)[1] == 10
    with entry.open("r+b") as file:
        file.write(b"\7")
    with pytest.raises(InputError, match="changed while in use"):
        values(part)


def test_an_unwritable_cache_is_done_without(load, pets):
    Path("file").touch()
    dataset = load("pets", cache="file/cache", train_rate=1)
    assert values(dataset.train)[1] == 10 and "not cached" in dataset.notices[0]


def test_processes_decode_what_threads_do(load, pets, monkeypatch):
    by_threads = load("pets", cache="one").fingerprint
    monkeypatch.setattr("cnnctl.data.images.decoding.FILES_WORTH_PROCESSES", 1)
    assert load("pets", cache="two").fingerprint == by_threads


def test_prediction_sees_what_training_saw_and_survives_a_bad_file(load, stream, rng):
    for index in range(6):
        Path(f"set/{index % 2}").mkdir(parents=True, exist_ok=True)
        photo = rng.integers(0, 256, (90 + index, 70, 3), np.uint8)
        Image.fromarray(photo).save(f"set/{index % 2}/{index}.jpg")
    dataset = load("set", shape=(8, 8, 3), train_rate=1)
    Path("set/0/1.jpg").touch()
    samples, names, source = stream(dataset, [Path("set"), Path("gone.jpg")], rows=2)
    np.testing.assert_array_equal(samples, dataset.train.array)
    assert list(map(slashed, names[:2])) == ["set/0/0.jpg", "set/0/2.jpg"]
    assert [slashed(failure.file) for failure in source.failures] == ["set/0/1.jpg", "gone.jpg"]


def test_an_array_is_resized_as_its_file_would_be(load, stream, pets, rng):
    photo = rng.integers(0, 256, (20, 30, 3), np.uint8)
    Image.fromarray(photo).save("a.png")
    dataset = load("pets")
    np.testing.assert_array_equal(stream(dataset, photo)[0], stream(dataset, [Path("a.png")])[0])


def test_a_model_trained_on_arrays_takes_images_on_its_own_scale(load, stream, pixels):
    x, y = pixels
    np.savez("unit.npz", x=x / 255, y=y)
    Image.fromarray(x[0]).save("a.png")
    np.testing.assert_array_equal(stream(load("pixels.npz"), [Path("a.png")])[0][0, ..., 0], x[0])
    np.testing.assert_allclose(stream(load("unit.npz"), [Path("a.png")])[0][0, ..., 0], x[0] / 255)


@pytest.mark.parametrize(
    ("folders", "tested"),
    [
        ("train eval", 2),
        ("TrainImages TestImages", 2),
        ("train2017 val2017", 2),
        ("train_set test", 2),
        ("train test test_extra", 2),
        ("train unlabelled", 0),
    ],
)
def test_folders_of_parts_are_never_taken_for_classes(load, folders, tested):
    for index, folder in enumerate(folders.split()):
        save(f"set/{folder}/cat/1.png", index)
        save(f"set/{folder}/dog/1.png", 100 + index)
    dataset = load("set", train_rate=1)
    assert dataset.preprocessing.targets.names == ["cat", "dog"]
    assert values(dataset.train) == [0, 100]
    assert (values(dataset.test) if dataset.test else []) == [1, 101][:tested]


def test_classes_may_be_named_as_parts_are(load):
    names = ["bus", "test tube", "train"]
    for index, name in enumerate(names):
        save(f"set/{name}/1.png", index)
    assert load("set", train_rate=1).preprocessing.targets.names == names


def test_a_table_named_for_a_part_means_the_images_of_that_part(load, stream):
    for index in (1, 2):
        save(f"set/train/{index}.png", index)
        save(f"set/test/{index}.png", 100 + index)
    for name in ("trainLabels", "test"):
        Path(f"set/{name}.csv").write_text("id,kind\n2,b\n1,a\n")
    dataset = load({"inputs": "set/trainLabels.csv", "file": "id", "target": "kind"}, train_rate=1)
    assert values(dataset.train) == [2, 1]
    assert values(load_labelled(dataset.preprocessing, Path("set/test.csv"))) == [102, 101]
    names = stream(dataset, [Path("set/test.csv")])[1]
    assert list(map(slashed, names)) == ["set/test/2.png", "set/test/1.png"]


@pytest.mark.parametrize("above", ["C:\\me\\pets\\", "/gone/pets/", "data/pets/"])
def test_paths_that_were_written_elsewhere_count_from_the_folder(load, pets, above):
    Path("t.csv").write_text(f"file,kind\n{above}dog/2.PNG,dog\n{above}cat/2.png,cat\n")
    source = {"inputs": "t.csv", "file": "file", "target": "kind", "folder": "pets"}
    assert values(load(source, train_rate=1).train) == [110, 10]
