"""Decoding the training data, and learning the preprocessing from it.

A `Collection` is the data before decoding, and a `SampleSet` the data after it. The input spec says
how raw inputs become the network's input, and the coding what its outputs mean. Fingerprints are
the hashes and thumbnails by which copies are found. `white` is the pixel value of full brightness,
such as 255.
"""

from dataclasses import replace
from pathlib import Path

import numpy as np

from cnnctl.core.arrays import Array, PixelStandard, Shape, format_shape
from cnnctl.core.errors import InputError
from cnnctl.core.files import cache_folder
from cnnctl.core.reporter import Reporter
from cnnctl.data.arrays.axes import choose_order, infer_input
from cnnctl.data.arrays.conversion import can_resize
from cnnctl.data.arrays.files import ArrayFile
from cnnctl.data.arrays.series import SeriesFile, series_spec
from cnnctl.data.collection import Collection, TableRows
from cnnctl.data.config import DataConfig
from cnnctl.data.held_out import sample_times
from cnnctl.data.images.folders import ImageFiles
from cnnctl.data.images.scales import array_scale, choose_white, learn_scale
from cnnctl.data.leaks.fingerprints import (
    Fingerprints,
    as_in_format_2,
    plain_fingerprints,
    take_fingerprints,
)
from cnnctl.data.leaks.history import ResumedRun
from cnnctl.data.normalization import choose_normalization, find_white, measure
from cnnctl.data.preprocessing import InputSpec, Preprocessing
from cnnctl.data.sample_set import SampleSet, make_sample_set
from cnnctl.data.tables.fitting import table_spec
from cnnctl.data.tables.source import TableLayout
from cnnctl.data.target_reader import TargetReader
from cnnctl.data.targets import TargetCoding


class TrainingSource:
    """Reads the training source in two steps, before and after the split.

    Arrays and images are converted first, since the split needs to know identical samples. A
    table is converted last, since its encoding is learnt from the training rows.
    """

    def __init__(
        self,
        collection: Collection,
        config: DataConfig,
        target_reader: TargetReader,
        coding: TargetCoding,
        shape: Shape | None,
        resizes_arrays: bool,
        reporter: Reporter,
        resumed: ResumedRun | None,
    ) -> None:
        self._collection, self._config, self._shape = collection, config, shape
        self._reporter, self._cache = reporter, cache_folder(config.cache)
        inputs = collection.inputs
        self._stored = resumed.preprocessing if resumed else None
        if isinstance(inputs, TableRows):
            self.fingerprints = plain_fingerprints(inputs.identities, collection.groups)
            self.targets = collection.targets
            self.strata = target_reader.strata(coding, self.targets) if self.targets else None
            self._kept: Array | slice = slice(None)
            return
        if isinstance(inputs, ImageFiles):
            spec, loaded = _image_samples(
                collection, inputs, config, target_reader, shape, self._cache, reporter, resumed
            )
        else:
            spec = _array_spec(inputs, config, shape, resizes_arrays, reporter)
            loaded = make_sample_set(collection, spec, False, self._cache, reporter)
        self._spec, self._loaded = spec, loaded
        self.targets, self._kept = loaded.targets, loaded.kept
        self.strata = target_reader.strata(coding, self.targets) if self.targets else None
        self.fingerprints = self._take_fingerprints()

    @property
    def content_hashes(self) -> Array:
        inputs = self._collection.inputs
        return (inputs if isinstance(inputs, TableRows) else self._loaded).content_hashes

    def _take_fingerprints(self) -> Fingerprints:
        return take_fingerprints(
            self._collection, self._loaded, self._spec, self.strata, self._cache, self._reporter
        )

    def fingerprints_of_format_2(self) -> Fingerprints:
        """Return, as a new object, the fingerprints that runs of the older format 2 used."""
        if not isinstance(self._collection.inputs, ImageFiles):
            return replace(self.fingerprints)
        return as_in_format_2(self.fingerprints, self._loaded.store)

    def times(self) -> Array | None:
        """Return each sample's time, if a column gives them."""
        return sample_times(self._collection, self._config.train, self._kept)

    def finish(self, layout: TableLayout | None, rows: Array) -> tuple[InputSpec, SampleSet]:
        """Return the input spec and the samples, now that the training `rows` are known."""
        inputs, reporter = self._collection.inputs, self._reporter
        if isinstance(inputs, TableRows) and layout:
            self._spec = table_spec(
                inputs, layout, self._config, self._shape, rows, reporter, self._stored
            )
            self._loaded = make_sample_set(
                self._collection, self._spec, False, self._cache, reporter
            )
            self.fingerprints = self._take_fingerprints()
            layout = layout.model_copy(update={"features": [c.name for c in self._spec.columns]})
        return self._spec.model_copy(update={"layout": layout}), self._loaded


def _array_spec(
    array: ArrayFile, config: DataConfig, shape: Shape | None, resizes: bool, reporter: Reporter
) -> InputSpec:
    """Return the input spec for an array. With `resizes`, pictures of another size are fitted."""
    if isinstance(array, SeriesFile):
        return series_spec(array, config.lengths, shape)
    sample, origin = array.shape[1:], str(array)
    shape = shape or infer_input(sample, config.channels, origin)
    as_pictures = InputSpec(shape=list(shape), resize=config.resize, white=255.0)
    if resizes and can_resize(sample, array.dtype, as_pictures):
        return as_pictures
    if choose_order(sample, shape, config.channels, origin) == "first":
        reporter.notice(f"{origin}: channels first, {sample}, transposed to {format_shape(shape)}")
    return InputSpec(shape=list(shape), channels=config.channels)


def _image_samples(
    collection: Collection,
    images: ImageFiles,
    config: DataConfig,
    target_reader: TargetReader,
    shape: Shape | None,
    cache: Path,
    reporter: Reporter,
    resumed: ResumedRun | None = None,
) -> tuple[InputSpec, SampleSet]:
    """Return the input spec and the decoded images, decoding again if `white` was misjudged."""
    from cnnctl.data.images.image_sets import LARGEST_DEFAULT_SIDE, survey_images
    from cnnctl.data.images.reader import picture_rule

    found = survey_images(images)
    tiling = target_reader.tiling(config, found.shape)
    if tiling and not shape:
        shape = (*tiling.tile, found.shape[2])
    shape = shape or found.shape_within(LARGEST_DEFAULT_SIDE)
    if len(shape) == 3 and found.has_bands and shape[2] != found.shape[2]:
        raise InputError(
            f"its images have {found.shape[2]} bands, counting pages, but the network's input is "
            f"{format_shape(shape)}; give it {found.shape[2]} channels, or save only the bands "
            "that it should see",
            file=images.folder,
        )
    if len(shape) == 3 and not tiling and (not found.is_uniform or found.shape != shape):
        cut = {"stretch": "", "pad": " and padded", "crop": " and cropped"}[config.resize]
        reporter.status(f"{images}: images are resized{cut} to {format_shape(shape)}")

    def decoded(white: float | None) -> tuple[InputSpec, SampleSet]:
        spec = InputSpec(
            shape=list(shape),
            resize=config.resize,
            white=white,
            bands=found.has_bands,
            colour_profiles=_applies_profiles(resumed),
        )
        if tiling:
            picture_rule(spec, str(images))  # This refuses an input that is no picture.
            spec = spec.model_copy(update={"resize": "stretch", "zoom": tiling.zoom})
        return spec, make_sample_set(collection, spec, config.skip_unreadable, cache, reporter)

    spec, loaded = decoded(choose_white(found.levels))
    white = choose_white(list(loaded.levels.values()))
    scale = learn_scale(images, np.asarray(loaded.kept), loaded.levels, white)
    if white != spec.white:
        spec, loaded = decoded(white)
    return spec.model_copy(update={"picture_scale": scale}), loaded


def _applies_profiles(resumed: ResumedRun | None) -> bool:
    """Return whether to apply images' ICC colour profiles. A resumed run keeps its setting."""
    return resumed is None or resumed.preprocessing.colour_profiles


def fit_preprocessing(
    spec: InputSpec,
    loaded: SampleSet,
    rows: Array,
    coding: TargetCoding,
    method: str | PixelStandard,
    reporter: Reporter,
    resumed: ResumedRun | None = None,
) -> Preprocessing:
    """Complete an input spec with what is measured on the training `rows` alone."""
    statistics = measure(loaded.store, rows, reporter)
    white = spec.white
    if white is None and spec.resize is None and all(column.is_number for column in spec.columns):
        white = find_white(statistics, spec.input_shape)
        if len(spec.shape) == 3 and white not in (1, 255):
            picture_scale = array_scale(loaded.store, rows, statistics)
            spec = spec.model_copy(update={"picture_scale": picture_scale})
    if white is not None and len(spec.shape) == 3:  # Such a model takes image files too.
        spec = spec.model_copy(update={"colour_profiles": _applies_profiles(resumed)})
    mean, scale = choose_normalization(method, statistics, white)
    return Preprocessing(
        **vars(spec.model_copy(update={"white": white})),
        mean=mean.tolist(),
        scale=scale.tolist(),
        low=statistics.low.tolist(),
        high=statistics.high.tolist(),
        targets=coding,
    )
