"""Keeping image files on one scale, since a file of more than 8 bits seldom says what white is.

A 16-bit file may hold 8, 10, 12, 14 or 16 bits, and floats hold anything. A level of None stands
for a file of 8 bits.
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import median

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.core.text import counted, listing
from cnnctl.data.form import InputSpec, PictureScale
from cnnctl.data.images.folders import ImageFiles
from cnnctl.data.images.raster import DEEP_WHITE, OVERSHOOT, Kind, Level
from cnnctl.data.normalization import Statistics
from cnnctl.data.preprocessing import Preprocessing
from cnnctl.data.store import Store

CEILINGS = (1, 255, 1023, 4095)
"""Whites that are usual below that of 16 bits."""
WHITE_OF_14_BITS = 16383
APART = 3
"""Pictures this many times brighter than others may be on another scale."""
FAR_APART = 200
"""And these are in other units."""
FAINTEST_FRACTION = 255 / DEEP_WHITE
"""Fainter floats would keep under 8 bits as 16-bit pixels."""
SAMPLED_ROWS, LISTED_FILES = 1000, 10


def choose_white(levels: Sequence[Level]) -> float | None:
    """The white that loses nothing of these files; None if their numbers must stay as they are."""
    if not levels:
        return 255.0
    fractions = [level for level in levels if level.kind == "fractions"]
    peaks = [level.peak for level in fractions if level.peak]
    if (
        any(level.kind == "measures" for level in levels)
        or any(level.low < 0 or level.high > 1 for level in fractions)
        or (peaks and np.quantile(peaks, 0.1, method="higher") < FAINTEST_FRACTION)
    ):
        return None
    return float(DEEP_WHITE)


def fill_their_range(levels: Sequence[Level]) -> bool:
    """Whether these files reach towards white, as photos do."""
    peaks = [level.peak * _factor(level, DEEP_WHITE) for level in levels]
    return choose_white(levels) == DEEP_WHITE and median(peaks) > WHITE_OF_14_BITS


def learn_scale(
    images: ImageFiles, readable: Array, levels: Mapping[int, Level], white: float | None
) -> PictureScale | None:
    """The scale of a training set, which is refused if it mixes several."""
    if not levels:
        return None
    shallow = [index for index in np.flatnonzero(readable).tolist() if index not in levels]
    _require_one_scale(images, shallow, levels, white)
    kinds: set[Kind] = {level.kind for level in levels.values()}
    low, high, peaks = (
        [getattr(level, name) * _factor(level, white) for level in levels.values()]
        for name in ("low", "high", "peak")
    )
    return PictureScale(
        kinds=sorted(kinds | {"bytes"} if shallow else kinds),
        low=0.0 if shallow else min(low),
        high=float(DEEP_WHITE) if shallow else max(high),
        dimmest=min(filter(None, peaks), default=0.0),
    )


def array_scale(store: Store, rows: Array, statistics: Statistics) -> PictureScale:
    """The scale of arrays of pictures that are not pixels of 0–1 or 0–255."""
    chunks = store.chunks(rows[:: 1 + len(rows) // SAMPLED_ROWS])
    peaks = np.concatenate([_peaks(chunk) for chunk in chunks]).tolist()
    low, high = float(statistics.low.min()), float(statistics.high.max())
    are_counts = statistics.whole and low >= 0 and 255 < high <= DEEP_WHITE
    return PictureScale(
        kinds=["counts" if are_counts else "measures"],
        low=low,
        high=high,
        dimmest=min(filter(None, peaks), default=0.0),
    )


def on_scale(chunks: Iterable[Array], scale: PictureScale, origin: str) -> Iterator[Array]:
    """Pass on an array's pictures, which share a scale, so that a few odd ones are no fault."""
    reach, brightest = max(scale.high, -scale.low), 0.0
    for chunk in chunks:
        peaks = _peaks(chunk)
        brightest = max(brightest, float(peaks.max()))
        usual = float(np.median(peaks))
        peak = usual if usual > reach else min(brightest, reach)
        is_far = peak > FAR_APART * reach > 0 or 0 < peak < scale.dimmest / FAR_APART
        if is_far or (peak and "measures" not in scale.kinds and not _is_alike(peak, scale)):
            span = f"{chunk.min():.5g} to {chunk.max():.5g}"
            raise InputError(_other_scale(span, scale.low, scale.high), file=origin)
        yield chunk


def _peaks(samples: Array) -> Array:
    flat = samples.reshape(len(samples), -1)
    peaks: Array = np.maximum(flat.max(axis=1), -flat.min(axis=1).astype(np.float64))
    return peaks


def _require_one_scale(
    images: ImageFiles, shallow: list[int], levels: Mapping[int, Level], white: float | None
) -> None:
    def refuse(*groups: Sequence[int]) -> InputError:
        lines = "".join(
            f"\n  {counted(len(group), 'image')} of {_span([levels.get(i) for i in group])}: "
            + listing([images.names[index] for index in group], 3)
            for group in groups
        )
        return InputError(
            "its images seem to be on different scales, and some would turn black; save them all "
            f"on one, or as one .npy array if the difference is real:{lines}",
            file=images.folder,
        )

    if white is None and shallow:
        raise refuse(shallow, list(levels))
    # As pixels, bytes and fractions have a known white, which only counts can be at odds with.
    unsure = {i: level for i, level in levels.items() if white is None or level.kind == "counts"}
    sure = shallow + [index for index in levels if index not in unsure]
    peaks = {i: level.peak for i, level in unsure.items() if level.peak}
    if sure and peaks and not any(_has_16_bits(unsure[index]) for index in peaks):
        raise refuse(sure, list(unsure))
    ordered = np.sort(list(peaks.values()))
    limits = [ceiling for ceiling in CEILINGS if _parts(ordered, ceiling)]
    if white is None:  # one picture alone may be nearly blank
        limits += ordered[1:-1][ordered[2:] > FAR_APART * ordered[1:-1]].tolist()
    for limit in limits:
        dim = [index for index, peak in peaks.items() if peak <= limit]
        if white is None or any(unsure[index].white != DEEP_WHITE for index in dim):
            raise refuse(dim, [index for index, peak in peaks.items() if peak > limit])


def _parts(peaks: Array, ceiling: float) -> bool:
    """Whether some pictures just reach this white, and nearly all others lie far above it."""
    below, above = peaks[peaks <= ceiling], peaks[peaks > ceiling]
    if not len(below) or not len(above):
        return False
    return bool(below.max() > ceiling / 2 and np.quantile(above, 0.1) > APART * ceiling)


def require_scale(
    images: ImageFiles, readable: Array, levels: Mapping[int, Level], form: InputSpec
) -> None:
    if faults := scale_faults(np.flatnonzero(readable).tolist(), levels, form):
        lines = [f"\n  {images.names[index]}: {fault}" for index, fault in faults.items()]
        raise InputError(
            f"has {counted(len(faults), 'image')} that the model cannot take:"
            + "".join(lines[:LISTED_FILES]),
            file=images.folder,
        )


def scale_faults(
    indices: Iterable[int], levels: Mapping[int, Level], form: InputSpec
) -> dict[int, str]:
    """What is wrong with those of these files that are not on the training data's scale."""
    shallow = scale_fault(None, form)
    faults = ((i, scale_fault(levels[i], form) if i in levels else shallow) for i in indices)
    return {index: fault for index, fault in faults if fault}


def scale_fault(level: Level | None, form: InputSpec) -> str | None:
    scale = form.picture_scale
    if form.white in (1, 255):
        scale = PictureScale(kinds=["bytes"], low=0.0, high=255.0, dimmest=0.0)
    elif scale is None and isinstance(form, Preprocessing):  # it knows only its samples' range
        kinds: list[Kind] = ["counts"]
        scale = PictureScale(kinds=kinds, low=min(form.low), high=max(form.high), dimmest=0.0)
        if level and level.kind == "fractions":  # which it may have been trained on
            return None
    if scale is None or _fits(level, scale, form.white):
        return None
    unit = DEEP_WHITE if form.white and scale.kinds == ["fractions"] else 1
    return _other_scale(_span([level]), scale.low / unit, scale.high / unit)


def _other_scale(span: str, low: float, high: float) -> str:
    return (
        f"holds values of {span}, which cannot be put on the scale of the training pictures "
        f"({low:.5g} to {high:.5g}) without a guess; save it as those were saved"
    )


def _fits(level: Level | None, scale: PictureScale, white: float | None) -> bool:
    has_white = scale.kinds != ["counts"] or scale.high > WHITE_OF_14_BITS
    if level is None:
        return white is not None and has_white
    if white is None:
        span = scale.high - scale.low
        is_beside = max(scale.low - level.high, level.low - scale.high) > APART * span > 0
        is_faint = level.peak * FAR_APART < scale.dimmest
        return not level.peak or (not is_beside and not is_faint and _is_alike(level.peak, scale))
    if level.kind == "fractions":
        least = (
            scale.dimmest / FAR_APART / white if "fractions" in scale.kinds else FAINTEST_FRACTION
        )
        is_faint = 0 < level.peak < least
        return has_white and not is_faint
    if "counts" not in scale.kinds:
        is_stated = white != DEEP_WHITE and level.white is not None
        return level.kind == "counts" and (is_stated or _has_16_bits(level))
    if level.low < -OVERSHOOT * level.high or level.high > (1 + OVERSHOOT) * DEEP_WHITE:
        return False
    is_known = level.white == DEEP_WHITE and scale.high > WHITE_OF_14_BITS
    return is_known or not level.peak or _is_alike(level.peak, scale)


def _is_alike(peak: float, scale: PictureScale) -> bool:
    """Whether a picture is no more than a bright or a dark one among the training pictures."""
    reach = max(scale.high, -scale.low)
    top = next((ceiling for ceiling in CEILINGS if ceiling / 4 < reach <= ceiling), reach)
    if peak > max(top, APART * reach):
        return False
    # Far darker than any of them, yet much like them if a lower white were meant.
    return not any(
        peak <= ceiling < scale.dimmest / APART and peak * top / ceiling > scale.dimmest / 2
        for ceiling in CEILINGS
    )


def _has_16_bits(level: Level) -> bool:
    return level.white == DEEP_WHITE or level.peak > WHITE_OF_14_BITS


def _factor(level: Level, white: float | None) -> float:
    return white if white and level.kind == "fractions" else 1.0


def _span(levels: Sequence[Level | None]) -> str:
    deep = [level for level in levels if level]
    if len(deep) < len(levels):
        return "8 bits"
    return f"{min(level.low for level in deep):.5g} to {max(level.high for level in deep):.5g}"
