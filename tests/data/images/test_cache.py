"""The cache of decoded images, as files change under it."""

import os
from pathlib import Path

import numpy as np
import pytest
from PIL import Image

from cnnctl.core.reporter import Reporter
from cnnctl.core.shared_files import read_at
from cnnctl.data.images import cache, decoding
from cnnctl.data.images.folders import ImageFiles
from cnnctl.data.images.pictures import PictureRule
from cnnctl.data.store import digests

RULE = PictureRule((9, 11, 1), "stretch", deep=True)
CACHE = Path("cache")


@pytest.fixture
def save(rng):
    def save(name, dtype=np.uint8):
        Path("set").mkdir(exist_ok=True)
        Path("set", name).unlink(missing_ok=True)
        pixels = rng.integers(np.iinfo(dtype).max, size=(12, 12), dtype=dtype)
        Image.fromarray(pixels).save(f"set/{name}")

    for number in range(10, 50):
        save(f"{number}.png")
    return save


@pytest.fixture
def decoded(monkeypatch):
    """The names of the files that have been decoded."""
    names, decode = [], decoding.decode
    monkeypatch.setattr(
        decoding, "decode", lambda path, rule: names.append(Path(path).name) or decode(path, rule)
    )
    return names


def listed():
    return sorted(path.name for path in Path("set").iterdir())


def opened(names=None, folder=CACHE):
    return cache.cached_pixels(ImageFiles(Path("set"), names or listed()), RULE, folder, Reporter())


def held(entry):
    """All that an entry says of its files."""
    readable = entry.readable
    with entry.file:
        pixels = np.frombuffer(read_at(entry.file, [0], 1 << 20), RULE.stored, len(readable))
    np.testing.assert_array_equal(entry.records["pixel_hash"][readable], digests(pixels))
    return pixels.tobytes(), list(entry.failures.items()), entry.levels


def test_any_changes_give_what_decoding_anew_does_and_leave_one_entry(save, decoded, rng):
    held(opened())
    broken = set()
    for turn in range(25):
        touched = {f"{number:02}.png" for number in rng.integers(60, size=rng.integers(1, 9))}
        before = listed()
        for name, change in zip(sorted(touched), rng.integers(4, size=len(touched)), strict=True):
            save(name, np.uint16 if change == 1 else np.uint8)
            os.utime(f"set/{name}", (turn, turn))
            broken.discard(name)
            if change == 2:
                Path("set", name).write_bytes(b"no picture")
                broken.add(name)
            elif change == 3:
                Path("set", name).unlink()
        decoded.clear()
        found = held(opened())
        if touched & {*before, *listed()}:
            assert sorted(decoded) == sorted((touched | broken).intersection(listed()))
        assert found == held(opened(folder=Path(f"empty{turn}")))
        assert len(list(CACHE.iterdir())) == 1


def test_a_damaged_entry_lends_nothing(save, decoded):
    held(opened())
    (path,) = CACHE.iterdir()
    with path.open("r+b") as file:
        file.write(b"damage")
    save("new.png")
    decoded.clear()
    found = held(opened())
    assert len(decoded) == 41 and not path.exists()
    assert found == held(opened(folder=Path("empty")))


def test_a_run_keeps_its_pictures_when_another_replaces_the_entry(save):
    wanted, running = held(opened()), opened()
    save("10.png")
    assert held(opened()) != wanted and held(running) == wanted


def test_an_interrupted_update_leaves_the_old_entry(save, decoded, monkeypatch):
    def interrupt(*arguments):
        raise KeyboardInterrupt

    held(opened())
    before = list(CACHE.iterdir())
    save("30.png")
    with monkeypatch.context() as patch, pytest.raises(KeyboardInterrupt):
        patch.setattr(Reporter, "progress", interrupt)
        opened()
    assert list(CACHE.iterdir()) == before
    decoded.clear()
    held(opened())
    assert decoded == ["30.png"]


def test_lists_of_one_folder_keep_their_own_entries(save, decoded):
    for names in [listed()[:30], listed()[30:]] * 2:
        held(opened(names))
    assert len(decoded) == 40 and len(list(CACHE.iterdir())) == 2


def test_entries_of_files_that_are_gone_and_abandoned_ones_are_removed(save):
    held(opened())
    (old,) = CACHE.iterdir()
    abandoned, growing = (CACHE / f".{old.name}.{number}.partial" for number in (1, 2))
    users = CACHE / "notes.pixels"
    for path in (abandoned, growing, users):
        path.touch()
    os.utime(users, (0, 0))
    os.utime(abandoned, (0, abandoned.stat().st_mtime - 7200))
    for name in listed():
        Path("set", name).rename(f"set/renamed-{name}")
    held(opened())
    assert [path.exists() for path in (old, abandoned, growing, users)] == [False] * 2 + [True] * 2
