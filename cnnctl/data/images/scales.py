"""Keeping all pictures on one scale, since a file of more than 8 bits seldom says what white is.

White is the value of full brightness. A 16-bit file may use 8, 10, 12, 14 or 16 bits, and floats
may hold anything. Nothing is rescaled by a guess: a picture that does not match the training
pictures is refused.

A file of more than 8 bits is *deep*, and its `Level` is its value range (None for 8 bits). Its
*peak* is its greatest magnitude, ignoring stray pixels. Its kind is "counts" for integers of
0–65535, "fractions" for floats of 0–1, and otherwise "measures".
"""

from collections.abc import Iterable, Iterator, Mapping, Sequence
from statistics import median

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.core.text import counted, listing
from cnnctl.data.images.folders import ImageFiles
from cnnctl.data.images.raster import DEEP_WHITE, OVERSHOOT, Level, NumberKind
from cnnctl.data.normalization import Statistics
from cnnctl.data.preprocessing import InputSpec, PictureScale, Preprocessing
from cnnctl.data.store import Store

LOWER_WHITES = (1, 255, 1023, 4095)
"""The usual values of white below that of 16 bits."""
WHITE_OF_14_BITS = 16383
"""A picture that is brighter than this surely uses all 16 bits."""
SCALE_RATIO = 3
"""Pictures that are this many times brighter than others may be on another scale."""
UNIT_RATIO = 200
"""Pictures that are this many times brighter than others are in other units."""
FAINTEST_FRACTION = 255 / DEEP_WHITE
"""Fainter floats than this would keep under 8 bits of precision as 16-bit pixels."""
SAMPLED_ROWS = 1000
LISTED_FILES = 10


def choose_white(levels: Sequence[Level]) -> float | None:
    """Return the white at which these files lose nothing, or None to keep their own numbers."""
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
    """Return whether these deep files reach towards white, as photos do."""
    peaks = [level.peak * _unit(level, DEEP_WHITE) for level in levels]
    return choose_white(levels) == DEEP_WHITE and median(peaks) > WHITE_OF_14_BITS


def learn_scale(
    images: ImageFiles, readable: Array, levels: Mapping[int, Level], white: float | None
) -> PictureScale | None:
    """Return the scale of a training set's deep files, and refuse a set that mixes several."""
    if not levels:
        return None
    eight_bit = [index for index in np.flatnonzero(readable).tolist() if index not in levels]
    _require_one_scale(images, eight_bit, levels, white)
    kinds: set[NumberKind] = {level.kind for level in levels.values()}
    low, high, peaks = (
        [getattr(level, name) * _unit(level, white) for level in levels.values()]
        for name in ("low", "high", "peak")
    )
    return PictureScale(
        kinds=sorted(kinds | {"bytes"} if eight_bit else kinds),
        low=0.0 if eight_bit else min(low),
        high=float(DEEP_WHITE) if eight_bit else max(high),
        dimmest=min(filter(None, peaks), default=0.0),
    )


def array_scale(store: Store, rows: Array, statistics: Statistics) -> PictureScale:
    """Return the scale of an array of pictures that are not pixels of 0–1 or 0–255."""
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
    """Yield the chunks of an array of pictures, and refuse it if it is on another scale.

    An array has one scale throughout, so a few odd pictures in it are no fault.
    """
    reach = max(scale.high, -scale.low)
    brightest = 0.0
    for chunk in chunks:
        peaks = _peaks(chunk)
        brightest = max(brightest, float(peaks.max()))
        # The array is too bright if most of its pictures are, and too dark only if all so far are.
        median_peak = float(np.median(peaks))
        peak = median_peak if median_peak > reach else min(brightest, reach)
        is_in_other_units = peak > UNIT_RATIO * reach > 0 or 0 < peak < scale.dimmest / UNIT_RATIO
        are_counts = peak > 0 and "measures" not in scale.kinds
        if is_in_other_units or (are_counts and not _is_plausible_peak(peak, scale)):
            span = f"{chunk.min():.5g} to {chunk.max():.5g}"
            raise InputError(_other_scale_message(span, scale.low, scale.high), file=origin)
        yield chunk


def _peaks(samples: Array) -> Array:
    """Return the greatest magnitude in each sample."""
    flat = samples.reshape(len(samples), -1)
    peaks: Array = np.maximum(flat.max(axis=1), -flat.min(axis=1).astype(np.float64))
    return peaks


def _require_one_scale(
    images: ImageFiles, eight_bit: list[int], levels: Mapping[int, Level], white: float | None
) -> None:
    """Refuse a set whose pictures fall into two groups on different scales."""

    def refuse(*groups: Sequence[int]) -> InputError:
        lines = ""
        for group in groups:
            values = _describe_range([levels.get(index) for index in group])
            names = listing([images.names[index] for index in group], 3)
            lines += f"\n  {counted(len(group), 'image')} of {values}: {names}"
        return InputError(
            "its images seem to be on different scales, and some would turn black; save them all "
            f"on one, or as one .npy array if the difference is real:{lines}",
            file=images.folder,
        )

    if white is None and eight_bit:
        raise refuse(eight_bit, list(levels))
    # Bytes and floats of 0–1 have a known white. Only whole numbers of up to 16 bits may lack one.
    unsure = {i: level for i, level in levels.items() if white is None or level.kind == "counts"}
    sure = eight_bit + [index for index in levels if index not in unsure]
    peaks = {i: level.peak for i, level in unsure.items() if level.peak and not level.is_scan}
    if sure and peaks and not any(_has_16_bits(unsure[index]) for index in peaks):
        raise refuse(sure, list(unsure))
    ordered = np.sort(list(peaks.values()))
    limits = [limit for limit in LOWER_WHITES if _has_gap_at(ordered, limit)]
    if white is None:  # A single dim picture may just be blank, so a gap needs two below it.
        limits += ordered[1:-1][ordered[2:] > UNIT_RATIO * ordered[1:-1]].tolist()
    for limit in limits:
        dim = [index for index, peak in peaks.items() if peak <= limit]
        if white is None or any(unsure[index].white != DEEP_WHITE for index in dim):
            raise refuse(dim, [index for index, peak in peaks.items() if peak > limit])


def _has_gap_at(peaks: Array, white: float) -> bool:
    """Return whether some pictures just reach this white, and nearly all others far exceed it."""
    below, above = peaks[peaks <= white], peaks[peaks > white]
    if not len(below) or not len(above):
        return False
    return bool(below.max() > white / 2 and np.quantile(above, 0.1) > SCALE_RATIO * white)


def require_scale(
    images: ImageFiles, readable: Array, levels: Mapping[int, Level], spec: InputSpec
) -> None:
    """Refuse a set that has pictures on another scale than the training pictures."""
    if faults := scale_faults(np.flatnonzero(readable).tolist(), levels, spec):
        lines = [f"\n  {images.names[index]}: {fault}" for index, fault in faults.items()]
        raise InputError(
            f"has {counted(len(faults), 'image')} that the model cannot take:"
            + "".join(lines[:LISTED_FILES]),
            file=images.folder,
        )


def scale_faults(
    indices: Iterable[int], levels: Mapping[int, Level], spec: InputSpec
) -> dict[int, str]:
    """Return the `scale_fault` of each of these files that has one, by index."""
    eight_bit = scale_fault(None, spec)
    faults = ((i, scale_fault(levels[i], spec) if i in levels else eight_bit) for i in indices)
    return {index: fault for index, fault in faults if fault}


def scale_fault(level: Level | None, spec: InputSpec) -> str | None:
    """Return why a picture is not on the scale of a model's training pictures, or None if it is."""
    scale = spec.picture_scale
    if spec.white in (1, 255):
        scale = PictureScale(kinds=["bytes"], low=0.0, high=255.0, dimmest=0.0)
    elif scale is None and isinstance(spec, Preprocessing):  # Old models stored only their range.
        kinds: list[NumberKind] = ["counts"]
        scale = PictureScale(kinds=kinds, low=min(spec.low), high=max(spec.high), dimmest=0.0)
        if level and level.kind == "fractions":  # Such a model may have been trained on floats.
            return None
    if scale is None or _is_on_scale(level, scale, spec.white):
        return None
    unit = DEEP_WHITE if spec.white and scale.kinds == ["fractions"] else 1
    return _other_scale_message(_describe_range([level]), scale.low / unit, scale.high / unit)


def _other_scale_message(span: str, low: float, high: float) -> str:
    return (
        f"holds values of {span}, which cannot be put on the scale of the training pictures "
        f"({low:.5g} to {high:.5g}) without a guess; save it as those were saved"
    )


def _is_on_scale(level: Level | None, scale: PictureScale, white: float | None) -> bool:
    """Return whether a picture can be read on the training scale without a guess."""
    knows_white = scale.kinds != ["counts"] or scale.high > WHITE_OF_14_BITS
    if level is None:
        return white is not None and knows_white
    if white is None:  # The model takes measurements, which must be in the training's units.
        gap = max(scale.low - level.high, level.low - scale.high)
        is_far = gap > SCALE_RATIO * (scale.high - scale.low) > 0
        is_faint = level.peak * UNIT_RATIO < scale.dimmest
        is_plausible = _is_plausible_peak(level.peak, scale)
        return level.is_scan or not level.peak or (not (is_far or is_faint) and is_plausible)
    if level.kind == "fractions":
        faintest = FAINTEST_FRACTION
        if "fractions" in scale.kinds:
            faintest = scale.dimmest / UNIT_RATIO / white
        return knows_white and not 0 < level.peak < faintest
    if "counts" not in scale.kinds:  # The training's white is known, so the file's must be too.
        states_white = white != DEEP_WHITE and level.white is not None
        return level.kind == "counts" and (states_white or _has_16_bits(level))
    if level.low < -OVERSHOOT * level.high or level.high > (1 + OVERSHOOT) * DEEP_WHITE:
        return False
    both_have_16_bits = level.white == DEEP_WHITE and scale.high > WHITE_OF_14_BITS
    return both_have_16_bits or not level.peak or _is_plausible_peak(level.peak, scale)


def _is_plausible_peak(peak: float, scale: PictureScale) -> bool:
    """Return whether a picture with this peak is merely a bright or a dark one on this scale."""
    reach = max(scale.high, -scale.low)
    likely_white = next((white for white in LOWER_WHITES if white / 4 < reach <= white), reach)
    if peak > max(likely_white, SCALE_RATIO * reach):
        return False
    # A picture is suspect if it is far darker than all of them, yet ordinary under a lower white.
    suspects = [white for white in LOWER_WHITES if peak <= white < scale.dimmest / SCALE_RATIO]
    return not any(peak * likely_white / white > scale.dimmest / 2 for white in suspects)


def _has_16_bits(level: Level) -> bool:
    """Return whether a file shows that its white is 65535."""
    return level.white == DEEP_WHITE or level.peak > WHITE_OF_14_BITS


def _unit(level: Level, white: float | None) -> float:
    """Return the factor from a file's values to a sample's."""
    return white if white and level.kind == "fractions" else 1.0


def _describe_range(levels: Sequence[Level | None]) -> str:
    deep = [level for level in levels if level]
    if len(deep) < len(levels):
        return "8 bits"
    return f"{min(level.low for level in deep):.5g} to {max(level.high for level in deep):.5g}"
