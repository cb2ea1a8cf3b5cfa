"""Learning the preprocessing from the training source."""

from pathlib import Path

import numpy as np

from cnnctl.core.arrays import Array, Shape, format_shape
from cnnctl.core.errors import InputError
from cnnctl.data.config import DataConfig
from cnnctl.data.conversion.arrays import can_resize
from cnnctl.data.conversion.axes import choose_order, infer_input
from cnnctl.data.conversion.form import SampleForm
from cnnctl.data.conversion.pool import Pool, make_pool
from cnnctl.data.conversion.scales import array_scale, choose_white, learn_scale
from cnnctl.data.journal import Journal, Remark
from cnnctl.data.normalization import PixelStandard, choose_normalization, find_white, measure
from cnnctl.data.preprocessing import Preprocessing
from cnnctl.data.readers.arrays import ArrayFile
from cnnctl.data.readers.folders import ImageFiles
from cnnctl.data.sources.collection import Collection
from cnnctl.data.targets import TargetCoding


def array_form(
    array: ArrayFile, config: DataConfig, shape: Shape | None, resizes: bool, journal: Journal
) -> SampleForm:
    """The form of an array's samples. With `resizes`, pictures of another size are made to fit."""
    sample, origin = array.shape[1:], str(array)
    shape = shape or infer_input(sample, config.channels, origin)
    as_pictures = SampleForm(shape=list(shape), resize=config.resize, white=255.0)
    if resizes and can_resize(sample, array.dtype, as_pictures):
        return as_pictures
    if choose_order(sample, shape, config.channels, origin) == "first":
        journal.note(f"{origin}: channels first, {sample}, transposed to {format_shape(shape)}")
    return SampleForm(shape=list(shape), channels=config.channels)


def image_pool(
    collection: Collection,
    images: ImageFiles,
    config: DataConfig,
    shape: Shape | None,
    cache: Path,
    journal: Journal,
) -> tuple[SampleForm, Pool]:
    """The form of a set of images, and the images decoded, since only that shows their depth."""
    from cnnctl.data.conversion.images import LARGEST_DEFAULT_SIDE, survey_images

    found = survey_images(images)
    shape = shape or found.shape_within(LARGEST_DEFAULT_SIDE)
    if len(shape) == 3 and found.has_bands and shape[2] != found.shape[2]:
        raise InputError(
            f"its images have {found.shape[2]} bands, counting pages, but the network's input is "
            f"{format_shape(shape)}; give it {found.shape[2]} channels, or save only the bands "
            "that it should see",
            file=images.folder,
        )
    if len(shape) == 3 and (not found.is_uniform or found.shape != shape):
        journal.note(
            Remark(f"{images}: images are made {format_shape(shape)} by {config.resize!r}")
        )

    def decoded(white: float | None) -> tuple[SampleForm, Pool]:
        form = SampleForm(
            shape=list(shape), resize=config.resize, white=white, bands=found.has_bands
        )
        return form, make_pool(collection, form, config.skip_unreadable, cache, journal)

    form, pool = decoded(choose_white(found.levels))
    white = choose_white(list(pool.levels.values()))
    scale = learn_scale(images, np.asarray(pool.kept), pool.levels, white)
    if white != form.white:
        form, pool = decoded(white)
    return form.model_copy(update={"picture_scale": scale}), pool


def fit_preprocessing(
    form: SampleForm,
    pool: Pool,
    rows: Array,
    coding: TargetCoding,
    method: str | PixelStandard,
    journal: Journal,
) -> Preprocessing:
    """Complete a form with what is measured on the training `rows` alone."""
    statistics = measure(pool.store, rows, journal)
    white = form.white
    if (
        white is None
        and form.resize is None
        and all(column.categories is None for column in form.columns)
    ):
        white = find_white(statistics, form.input_shape)
        if len(form.shape) == 3 and white not in (1, 255):
            form = form.model_copy(
                update={"picture_scale": array_scale(pool.store, rows, statistics)}
            )
    mean, scale = choose_normalization(method, statistics, white)
    return Preprocessing(
        **dict(form.model_copy(update={"white": white})),
        mean=mean.tolist(),
        scale=scale.tolist(),
        low=statistics.low.tolist(),
        high=statistics.high.tolist(),
        targets=coding.standardized(pool.targets, rows),
    )
