"""The `data` section of the config."""

import operator
import re
from pathlib import Path
from typing import Annotated, Any, Literal, Self

from pydantic import AfterValidator, BeforeValidator, Field, model_validator

from cnnctl.core.strict import StrictModel
from cnnctl.data.augment import Augmentation

Resize = Literal["stretch", "pad", "crop"]
Lengths = Literal["stretch", "pad"]
ChannelOrder = Literal["first", "last"]
MissingTargets = Literal["stop", "drop", "class"]
Leak = Literal["groups", "time", "split_column", "serial", "near_copies", "shortcuts"]
ColumnKey = str | int
Zoom = Annotated[float, Field(ge=0.01, le=16)] | Literal["fit"]
PATH_KEYS = ("inputs", "targets", "masks", "boxes", "folder", "groups")
"""The keys of a source that hold paths."""


def _compiles(pattern: str | None) -> str | None:
    try:
        re.compile(pattern or "")
    except re.error as error:
        raise ValueError(f"is not a regular expression: {error}") from None
    return pattern


class SourceConfig(StrictModel):
    """Where samples and their targets are, and how to read them."""

    inputs: str = Field(min_length=1)
    """The samples: a folder of pictures, a manifest, a table, an .npy, .npz, .ts or idx file, a
    folder of such arrays, or a zip of any of these."""
    targets: str | None = None
    """A file with one target (the answer to learn) for each of an array's rows, in their order."""
    masks: str | None = Field(default=None, min_length=1, exclude_if=operator.not_)
    """The masks to segment by: a folder with a mask or LabelMe file per picture, or a COCO file."""
    boxes: str | None = Field(default=None, min_length=1, exclude_if=operator.not_)
    """The objects to detect: a folder with a YOLO, Pascal VOC or LabelMe file per picture, or one
    COCO, Label Studio or CSV file. Default: found in `inputs`."""
    target: ColumnKey | list[ColumnKey] | None = None
    """The column to predict, by its name or its position from 0 (negative counts from the end), or
    a list of such columns."""
    file: ColumnKey | None = None
    """The column that names each row's image."""
    folder: str | None = None
    """The folder of the images that `file` names. Default: the table's own."""
    ignore: list[ColumnKey] = Field(default=[])
    """Columns that are not inputs, such as identifiers."""
    text: list[ColumnKey] = Field(default=[])
    """Columns to read as categories although they hold numbers."""
    dates: list[ColumnKey] = Field(default=[])
    """Date columns whose calendar is to be an input, even though they are the `time` column or hold
    numbers such as 20241231."""
    day_first: bool | None = None
    """Whether 01/02/2024 is the first of February. Default: detected."""
    missing_targets: MissingTargets = "stop"
    """What happens to rows without a target and pictures without annotations: they `stop` the run,
    or `drop` leaves them out, or `class` gives a row the class `NA` and takes a picture as
    background."""
    group: ColumnKey | None = None
    """A column, or an array in the .npz, that names each sample's group, such as its patient. A
    group is never divided between training and testing."""
    time: ColumnKey | None = None
    """A column of dates or times: the earliest rows are trained on, and the latest are tested."""
    split_column: ColumnKey | None = None
    """A column that gives each row's part, as `train`, `val` or `test`."""
    groups: str | None = None
    """A file with one group per sample, in the order of an array's rows."""
    group_pattern: Annotated[str | None, AfterValidator(_compiles)] = None
    """A regular expression that finds an image's group in its path, such as `patient[0-9]+`."""
    sheet: str | int | None = None
    """A workbook's sheet, by name or position from 0. Default: the one that holds the table."""
    delimiter: str | None = Field(default=None, min_length=1, max_length=1)
    """The character between a table's cells. Default: detected."""
    header: bool | None = None
    """Whether a table's first row names its columns. Default: detected."""
    skip_rows: int | None = Field(default=None, ge=0)
    """The number of lines to skip above the table, such as a title. Default: detected."""
    decimal: Literal[".", ","] | None = None
    """The decimal mark of a table's numbers. Default: detected."""
    encoding: str | None = None
    """A table's text encoding, such as `cp1251`. Default: UTF-8, UTF-16 or cp1252, as detected."""

    @property
    def target_columns(self) -> list[ColumnKey]:
        if self.target is None:
            return []
        return self.target if isinstance(self.target, list) else [self.target]

    @property
    def marking_columns(self) -> dict[str, ColumnKey]:
        """The columns that say where a row belongs, by their keys here."""
        keys = {"group": self.group, "time": self.time, "split_column": self.split_column}
        return {key: column for key, column in keys.items() if column is not None}

    def resolved(self, folder: Path) -> Self:
        """Return this source with its paths made absolute, counting from `folder`."""
        paths = {key: getattr(self, key) for key in PATH_KEYS}
        return self.model_copy(
            update={
                key: str((folder / Path(path).expanduser()).resolve())
                for key, path in paths.items()
                if path is not None
            }
        )


def _path_as_source(value: Any) -> Any:
    return {"inputs": str(value)} if isinstance(value, str | Path) else value


Source = Annotated[
    SourceConfig, BeforeValidator(_path_as_source, json_schema_input_type=str | SourceConfig)
]


class DataConfig(StrictModel):
    """The data, how it is split, and how it is prepared."""

    train: Source
    """The training data, as a path or as an object with the keys of a source. If it has a test part
    of its own, that is used."""
    test: Source | None = None
    """Data that is only scored. Default: what `train_rate` leaves of `train`."""
    validation: Source | None = None
    """Data on which choices such as when to stop are made. Default: `validation_rate` of the
    training part."""
    train_rate: float | None = Field(default=None, gt=0, le=1)
    """The share of `train` that is trained on; the rest is the test part. Default: 0.8, or 1 when a
    test part is given."""
    validation_rate: float | None = Field(default=None, ge=0, lt=1)
    """The share of the training part that becomes the validation part. Default: 0.1 where a setting
    needs one, and otherwise 0."""
    split: Literal["stratified", "random", "ordered", "group"] | None = None
    """How samples are divided into parts. `stratified` keeps each class's share, `group` keeps each
    group whole, and `ordered` trains on the first rows and tests on the last. Default: `ordered`
    with a `time`, `group` with groups, `stratified` for classes, and otherwise `random`."""
    split_seed: int = Field(default=0, ge=0)
    """The seed of the split. It is apart from `training.seed`, so that variants of a config are
    tested on the same samples."""
    folds: int | None = Field(default=None, ge=2, le=1000)
    """Cross-validation: train this many times, each time testing on another share of `train`, and
    then train the model to keep on all of it. Default: a single split."""
    allow_leaks: list[Leak] = Field(default=[])
    """The checks to switch off, of those that keep a score honest. `groups`, `time` and
    `split_column` let the split ignore what looks like one of those, `serial` lets a serial number
    be an input, `near_copies` lets near copies lie in different parts, and `shortcuts` trains
    although something irrelevant gives the target away."""
    positive: str | int | None = None
    """With two classes, the one that a threshold, precision, recall, F1 and ROC AUC refer to.
    Default: the one whose label names a fault, or else the rarer one. In that last case, a
    threshold needs this key."""
    labels: dict[str, str | int] = Field(default={})
    """New names for labels, as in `{"dent": "faulty"}`. Labels with the same new name become one
    class."""
    void: list[int | str] | None = Field(default=None, exclude_if=lambda marks: marks is None)
    """Mask values, colours as `#rrggbb` or names of shapes that are neither learnt nor scored.
    Default: 255, where the other values are class numbers."""
    borders: list[int | str] = Field(default=[], exclude_if=lambda names: not names)
    """The classes whose touching objects `predict --objects` should tell apart, as the masks do.
    The last layer needs one more filter for each, with which it learns where objects touch."""
    zoom: Zoom = Field(default=1.0, exclude_if=lambda zoom: zoom == 1)
    """The factor by which segmentation and detection resize pictures before they are cut into
    tiles of the input's size, or `fit` to stretch each to one tile."""
    normalize: Literal["standard", "unit", "none"] = "standard"
    """How inputs are scaled. `standard` gives each channel or feature a mean of 0 and a standard
    deviation of 1, `unit` scales pixels to 0–1, and `none` leaves values as they are stored."""
    channels: ChannelOrder | None = None
    """Whether arrays and flat rows hold their channels first or last. Default: judged from the
    shapes."""
    resize: Resize = "stretch"
    """How a picture takes the input's size: stretched, padded with black, or its centre cropped."""
    lengths: Lengths = "stretch"
    """How a short series of a .ts file takes the input's length: stretched, or padded with its
    last value. A longer one always shrinks."""
    skip_unreadable: bool = False
    """Whether images that cannot be read are listed and left out. Otherwise they stop the run."""
    cache: str | None = None
    """The folder for decoded images. Default: `cnnctl` in the user's cache folder."""
    augment: list[Augmentation] = Field(default=[], max_length=32)
    """Random changes to each training sample, applied in order."""

    @model_validator(mode="after")
    def _check(self) -> Self:
        if self.folds and (self.train_rate is not None or self.test):
            raise ValueError("with `folds` each fold is the test part; remove `train_rate`, `test`")
        if self.validation and self.validation_rate:
            raise ValueError("give `validation` or `validation_rate`, not both")
        return self

    @property
    def is_split(self) -> bool:
        """Whether any split is taken from `train`, once the defaults are filled in."""
        return bool(self.folds or self.validation_rate or (self.train_rate or 1) < 1)

    @property
    def paths(self) -> list[str]:
        """Every file and folder that its sources name."""
        sources = filter(None, (self.train, self.validation, self.test))
        return [path for each in sources for key in PATH_KEYS if (path := getattr(each, key))]

    def resolved(self, folder: Path) -> Self:
        """Return this section with its paths made absolute, counting from `folder`."""
        sources = {"train": self.train, "test": self.test, "validation": self.validation}
        update: dict[str, Any] = {
            split: source.resolved(folder) for split, source in sources.items() if source
        }
        if self.cache is not None:
            update["cache"] = str((folder / Path(self.cache).expanduser()).resolve())
        return self.model_copy(update=update)
