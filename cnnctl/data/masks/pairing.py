"""Giving each picture its mask, and making sure that it fits."""

from collections import Counter
from dataclasses import dataclass, replace
from pathlib import Path

from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter, Skipped
from cnnctl.core.text import counted, listing
from cnnctl.data.images.folders import ImageFiles, all_files, is_image_name
from cnnctl.data.images.name_matching import match_names
from cnnctl.data.masks.annotations import read_annotations
from cnnctl.data.masks.mask import Mask
from cnnctl.data.masks.name_rules import are_layers, is_named_as_mask, match
from cnnctl.data.masks.orientation import fit_masks

LISTED_FILES = 10
MISSING = "no mask is named after it"


@dataclass(frozen=True)
class MaskSource:
    """Where pictures and their masks are. The fields are the keys of a source in the config."""

    inputs: Path
    """A folder of pictures, or a text file that names one on each line."""
    masks: Path
    """A folder of masks or of LabelMe files, which may be that of the pictures; or a COCO file."""
    folder: Path | None = None
    """The folder of the pictures that a text file names. By default it is the file's own."""

    @property
    def pictures(self) -> Path:
        """The folder that holds the pictures."""
        return self.folder or (self.inputs.parent if self.inputs.is_file() else self.inputs)


@dataclass(frozen=True)
class Pairs:
    """Pictures, and one mask for each."""

    images: ImageFiles
    masks: list[Mask]


def pair_masks(source: MaskSource, reporter: Reporter, skip_unreadable: bool = False) -> Pairs:
    """Pair each picture with its mask, mostly from names and headers alone.

    Pictures whose mask is missing, ambiguous, unreadable or of another size are listed in an error,
    or with `skip_unreadable` in a notice.
    """
    images, found = find_pairs(source, reporter)
    found = fit_masks(images, found, reporter)
    named = list(zip(images.names, found, strict=True))
    pairs = [(name, mask) for name, mask in named if isinstance(mask, Mask)]
    if faults := [f"\n  {name}: {fault}" for name, fault in named if isinstance(fault, str)]:
        text = f"{counted(len(faults), 'picture')} without a usable mask in {source.masks}"
        lines = "".join(faults[:LISTED_FILES])
        if not skip_unreadable or not pairs:
            advice = '; to leave such pictures out, set "skip_unreadable": true' if pairs else ""
            raise InputError(f"has {text}{advice}:{lines}", file=images.folder)
        by_path = zip(images.paths(), found, strict=True)
        unusable = {path: fault for path, fault in by_path if isinstance(fault, str)}
        reporter.notice(Skipped.of(f"{images.folder}: left out {text}:{lines}", unusable))
    if layered := [name for name, mask in pairs if len(mask.files) > 1]:
        reporter.notice(
            f"{images.folder}: laid the several masks of {counted(len(layered), 'picture')} over "
            f"each other: {listing(layered, 3)}"
        )
    return Pairs(replace(images, names=[name for name, _ in pairs]), [mask for _, mask in pairs])


def find_pairs(source: MaskSource, reporter: Reporter) -> tuple[ImageFiles, list[Mask | str]]:
    """Pair pictures with masks by name alone. A string says why a picture has no mask."""
    if source.masks.is_file() and is_image_name(source.masks.name):
        if not (source.inputs.is_file() and is_image_name(source.inputs.name)):
            raise InputError(
                "is one mask; give its picture, or a folder of masks", file=source.masks
            )
        return ImageFiles(source.inputs.parent, [source.inputs.name]), [Mask((str(source.masks),))]
    if source.masks.is_file():
        drawn = read_annotations(source.masks)
        return match_names(source.pictures, list(drawn), reporter), list(drawn.values())
    images, names = _pictures_and_masks(source)
    matches = match(images.names, names)
    taken = Counter(name for fits in matches for name in fits)
    if not source.inputs.is_file() and (unused := [name for name in names if name not in taken]):
        reporter.notice(
            f"{source.masks}: left out {counted(len(unused), 'mask')} named after no picture: "
            f"{listing(unused, 3)}"
        )
    return images, [_mask_of(source.masks, fits, taken) for fits in matches]


def _pictures_and_masks(source: MaskSource) -> tuple[ImageFiles, list[str]]:
    """List a source's pictures and its mask files, which may share folders."""
    folder, files = source.pictures, all_files(source.masks)
    masks = [name for name in files if is_image_name(name)]
    outer, inner = folder.resolve(), source.masks.resolve()
    if inner == outer:
        masks = _masks_among(masks)
    elif outer.is_relative_to(inner):
        among_pictures = f"{outer.relative_to(inner).as_posix()}/"
        masks = [name for name in masks if not name.startswith(among_pictures)]
    if source.inputs.is_file():
        pictures = match_names(folder, _listed_names(source.inputs), Reporter()).names
    else:
        pictures = [name for name in all_files(folder) if is_image_name(name)]
    if inner.is_relative_to(outer):
        taken = {f"{inner.as_posix()}/{name}" for name in masks}
        pictures = [name for name in pictures if f"{outer.as_posix()}/{name}" not in taken]
    if not pictures:
        raise InputError("holds no pictures", file=source.inputs)
    drawings = [name for name in files if name.lower().endswith(".json")]
    if not masks and not drawings:
        raise InputError(
            "holds no masks; give a folder of mask images or of LabelMe files, or a COCO file",
            file=source.masks,
        )
    return ImageFiles(folder, pictures), drawings if len(drawings) > len(masks) else masks


def _masks_among(names: list[str]) -> list[str]:
    """Return the files that are named as masks, or else each `a.png` beside an `a.jpg`."""
    stems = Counter(name.rpartition(".")[0] for name in names)
    return [name for name in names if is_named_as_mask(name)] or [
        name for name in names if name.lower().endswith(".png") and stems[name[:-4]] > 1
    ]


def _listed_names(path: Path) -> list[str]:
    try:
        lines = path.read_text("utf-8-sig").splitlines()
    except (OSError, ValueError) as error:
        raise InputError("is neither a folder nor a list of names in UTF-8", file=path) from error
    return list(dict.fromkeys(line.strip() for line in lines if line.strip()))


def _mask_of(folder: Path, names: list[str], taken: Counter[str]) -> Mask | str:
    """Return the mask made of the files named after one picture, or a string that says why not."""
    if not names:
        return MISSING
    if taken[names[0]] > 1:
        return f"another picture has its name, so {names[0]} may be the mask of either"
    is_drawn = not is_image_name(names[0])
    if len(names) > 1 and (is_drawn or not are_layers(names)):
        return f"{listing(names, 4)} are all named after it; keep one"
    try:
        paths = ImageFiles(folder, names).paths()
        return read_annotations(Path(paths[0]))[""] if is_drawn else Mask(tuple(paths))
    except InputError as error:
        return f"{names[0]} {error.message}"
