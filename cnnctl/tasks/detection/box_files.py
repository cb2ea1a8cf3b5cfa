"""The files that `predict` writes for a detector: pictures with boxes, and YOLO or COCO labels."""

import io
import os
from collections.abc import Sequence
from pathlib import Path

from cnnctl.core.errors import InputError
from cnnctl.core.files import clear_partials, make_folder, replace_atomically
from cnnctl.core.outputs import is_written, record_output, require_replaceable
from cnnctl.core.reporter import Reporter
from cnnctl.core.text import listing
from cnnctl.data.boxes.writing import CLASSES_FILE, Annotated, coco_file, yolo_classes, yolo_labels
from cnnctl.data.images.pictures import PictureRule, preview
from cnnctl.data.images.rows import PictureRows
from cnnctl.data.preprocessing import Preprocessing
from cnnctl.inference.predictor import Options
from cnnctl.tasks.tiling.names import below_shared_folder, output_stems

MAX_DRAWN_SIDE = 3000


class BoxFiles:
    """Writes the files that the options ask for. It refuses at once to replace a user's own."""

    def __init__(
        self, paths: Sequence[str], options: Options, place: Path | None, form: Preprocessing
    ) -> None:
        """Plan the files for these pictures. `place` is where those of `--format` go."""
        self._classes, draw = form.targets.names, options.draw
        self._takes_photos = form.white == 255 and form.shape[2] in (1, 3) and not form.bands
        # Pictures that an earlier run drew may lie among the inputs.
        self.paths = [path for path in paths if not _is_drawn(path, draw)] or list(paths)
        stems = output_stems(self.paths, [os.path.splitext(path)[0] for path in self.paths])  # noqa: PTH122
        named = dict(zip(self.paths, stems, strict=True))
        self._drawings = {path: draw / f"{stem}.jpg" for path, stem in named.items() if draw}
        self._labels: dict[str, Path] = {}
        self._summary = place
        """The COCO file, or YOLO's list of classes."""
        if place and options.format == "yolo":
            self._labels = {path: place / f"{stem}.txt" for path, stem in named.items()}
            self._summary = place / CLASSES_FILE
        self._names = dict(zip(self.paths, below_shared_folder(self.paths), strict=True))
        self._annotated: dict[str, Annotated] = {}
        self._places = {"drawn pictures": draw, "boxes": place}
        if self._summary in self._labels.values():
            message = f"a picture's labels would replace {CLASSES_FILE}; rename it, or use coco"
            raise InputError(message, place="--format")
        _prepare(list(self._drawings.values()), "--draw")
        _prepare([*self._labels.values(), self._summary] if self._summary else [], "--output")

    def add(self, picture: Annotated) -> None:
        """Write one picture's files, or keep its boxes for the COCO file."""
        if drawing := self._drawings.get(picture.name):
            _write(drawing, self._drawn(picture))
        if self._labels:
            _write(self._labels[picture.name], yolo_labels(picture))
        elif self._summary:
            name = self._names[picture.name].as_posix()
            self._annotated[name] = picture._replace(name=name)

    def finish(self, reporter: Reporter) -> None:
        """Write the file that all the pictures share, and say where everything went."""
        if self._summary and self._labels:
            _write(self._summary, yolo_classes(self._classes))
        elif self._summary:
            _write(self._summary, coco_file(list(self._annotated.values()), self._classes))
        for what, place in self._places.items():
            if place:
                reporter.status(f"Wrote the {what} to {place}.")

    def _drawn(self, picture: Annotated) -> bytes:
        from PIL import Image

        from cnnctl.figures.boxes import draw_found

        if self._takes_photos:  # These can be shrunk without holding all their pixels.
            shrink = min(1, MAX_DRAWN_SIDE / max(picture.size))
            size = [max(1, round(side * shrink)) for side in picture.size]
            rule = PictureRule((*size, 3), "stretch", deep=False)
            pixels = PictureRows(picture.name, rule).rows(0, size[0])
        else:
            pixels = preview(picture.name, MAX_DRAWN_SIDE)
        image = draw_found(Image.fromarray(pixels), picture.boxes, picture.size, self._classes)
        image.save(file := io.BytesIO(), "JPEG", quality=90, subsampling=0)
        return file.getvalue()


def _is_drawn(path: str, folder: Path | None) -> bool:
    file = Path(path).resolve()
    return bool(folder and file.is_relative_to(folder.resolve()) and is_written(file))


def _prepare(files: list[Path], option: str) -> None:
    """Make the folders for some files, unless one of them would replace a file of the user's."""
    if own := [str(file) for file in files if os.path.lexists(file) and not is_written(file)]:
        raise InputError(
            f"would overwrite {listing(own, 3)}, which predict did not write or which has been "
            "edited since; name another place",
            place=option,
        )
    names = {file.name for file in files}
    for folder in {file.parent for file in files}:
        make_folder(folder)
        clear_partials(folder, names)


def _write(path: Path, content: bytes) -> None:
    """Write as `write_output` does, but without listing the folder again for each file."""
    with replace_atomically(path) as file:
        file.write(content)
        require_replaceable(path)
    record_output(path)
