"""`predict` for a model that segments: a mask for each picture, and each class's share of it."""

import os
from collections import Counter
from collections.abc import Iterator
from itertools import takewhile
from pathlib import Path
from typing import Any

import numpy as np

from cnnctl.api.answer_files import Columns
from cnnctl.api.predict import Answers
from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.core.files import allowed_name, clear_partials, make_folder
from cnnctl.core.reporter import Reporter
from cnnctl.core.text import listing
from cnnctl.data.archives import in_archive
from cnnctl.data.masks.writing import is_predicted, write_mask_bands
from cnnctl.data.stream import InputStream
from cnnctl.data.tiles.pictures import Picture, open_picture
from cnnctl.inference.tiler import Tiler
from cnnctl.tasks.segmentation import pixels_by_class

FILE_SUFFIXES = (".csv", ".npy", ".png")


class MaskColumns(Columns):
    """Of answers whose `samples` are the masks' paths, and whose `outputs` are the shares."""

    def cells(self, answers: Answers) -> list[list[Any]]:
        return [answers.names, answers.samples.tolist(), *answers.outputs.T.tolist()]


def segment(
    tiler: Tiler, stream: InputStream, folder: Path | None, reporter: Reporter
) -> Iterator[Answers]:
    """Writes the masks into `folder`, if there is one. Unreadable pictures join the failures."""
    paths, form = list(map(str, stream.picture_paths())), tiler.model.spec.preprocessing
    if folder:
        paths = _without_earlier_masks(paths, folder)
    targets = _mask_paths(paths, folder) if folder else [None] * len(paths)
    if folder:
        clear_partials(folder, {target.name for target in targets if target})
    for path, target in zip(paths, targets, strict=True):
        try:
            counts = _segment(tiler, open_picture(path, form), target, reporter)
        except InputError as error:
            if error.file != path:
                raise
            stream.failures.append(error)
        else:
            yield Answers(
                [in_archive(path)], np.array([str(target or "")]), counts[None] / counts.sum()
            )


def _segment(tiler: Tiler, picture: Picture, target: Path | None, reporter: Reporter) -> Array:
    """How many pixels each class has."""
    targets = tiler.model.spec.targets
    counts, (height, width) = np.zeros(targets.outputs), picture.size

    def counted_bands() -> Iterator[Array]:
        for number, band in enumerate(tiler.bands(picture)):
            counts[:] += pixels_by_class(band, targets.outputs)
            if number > 2:
                reporter.progress("Segmenting rows", int(counts.sum()) // width, height)
            yield band

    if target and targets.masks:
        make_folder(target.parent)
        write_mask_bands(target, (height, width), counted_bands(), targets.masks)
    else:
        for _ in counted_bands():
            pass
    return counts


def _without_earlier_masks(paths: list[str], folder: Path) -> list[str]:
    """The masks' folder may lie within that of the pictures."""
    earlier = (
        Path(path) for path in paths if Path(path).resolve().is_relative_to(folder.resolve())
    )
    masks = set(filter(is_predicted, earlier))
    return [path for path in paths if Path(path) not in masks] or paths


def _mask_paths(paths: list[str], folder: Path) -> list[Path]:
    """`<stem>.png`. Where stems repeat, masks keep their pictures' folders, and then suffixes."""
    if folder.suffix.lower() in FILE_SUFFIXES and not folder.is_dir():
        raise InputError(f"found {folder}; name a folder for the masks", place="--output")
    pictures = [Path(os.path.abspath(path)) for path in paths]  # noqa: PTH100 (links stay links)
    names = {picture: Path(picture.stem) for picture in pictures}
    if max(_uses(names).values()) > 1:
        whole = _below_shared_folder(pictures)
        names = {each: whole[each].with_suffix("") for each in pictures}
        uses = _uses(names)
        names |= {p: whole[p] for p, name in names.items() if uses[_key(name)] > 1}
    masks = [folder / f"{names[picture]}.png" for picture in pictures]
    if taken := {each.resolve() for each in masks} & {each.resolve() for each in pictures}:
        raise InputError(
            f"a mask would overwrite the input {min(taken)}; name another folder", place="--output"
        )
    if own := [str(each) for each in masks if os.path.lexists(each) and not is_predicted(each)]:
        raise InputError(
            f"masks would overwrite {listing(own, 3)}, which predict did not write; name another "
            "folder",
            place="--output",
        )
    return masks


def _below_shared_folder(pictures: list[Path]) -> dict[Path, Path]:
    """Pictures on several drives share none, and then each drive is a folder."""
    levels = zip(*(each.parent.parts for each in pictures), strict=False)
    shared = len(list(takewhile(lambda names: len(set(names)) == 1, levels)))
    return {each: Path(*map(allowed_name, each.parts[shared:])) for each in pictures}


def _uses(names: dict[Path, Path]) -> Counter[str]:
    return Counter(map(_key, names.values()))


def _key(name: Path) -> str:
    """Many disks take `A` and `a` for one name."""
    return str(name).casefold()
