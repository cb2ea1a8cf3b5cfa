"""Telling inputs that are unlike the training data, by the features that they give.

Some values of the network are tapped. For each, the model keeps the region where the training
samples lay: a few centres of several samples, and the axes along which samples stray from them.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np
from pydantic import Field

from cnnctl.core.arrays import Array
from cnnctl.core.strict import LenientModel
from cnnctl.network.graph import INPUT, Value
from cnnctl.network.network import Network

TINY = 1e-12
Positive = Annotated[float, Field(gt=0)]
USUAL_DEVIATIONS = 3
"""A length counts against a sample only beyond these."""


class Tap(LenientModel):
    """Where features are read, and how much their distance counts."""

    layer: str
    """The path of the layer whose output is read, or `input`."""
    is_pooled: bool
    """Whether each channel's mean stands for a map."""
    start: int = Field(ge=0)
    stop: int = Field(ge=1)
    step: int = Field(ge=1)
    """With `start` and `stop`, the features that are taken."""
    by_direction: bool
    """Whether features are scaled to a length of 1. Their length is then judged by itself."""
    share: float = Field(default=1.0, ge=0)
    contrast: float = Field(default=0.0, ge=0, lt=1)
    """How far the distance from the mean of all samples excuses that from the nearest centre.
    What is merely vague lies near that mean, and what is an extreme of its kind does not."""
    floors: tuple[Positive, Positive] = (TINY, TINY)
    """Added to those two squared distances, the centre's first, before logarithms are taken."""
    deviation: float = Field(default=1.0, gt=0)
    """Of the remoteness, among familiar samples."""
    length_mean: float = 0.0
    length_deviation: float = Field(default=1.0, gt=0)
    """Both of the logarithm of the length."""

    @property
    def width(self) -> int:
        return len(range(self.start, self.stop, self.step))

    def points(self, features: Array, scale: Array) -> Array:
        """The features as the region has them."""
        return directions(features * scale) if self.by_direction else features

    def remoteness(self, distances: Array) -> Array:
        from_centre, from_mean = np.log(distances + self.floors).T
        return np.asarray(from_centre - self.contrast * from_mean)

    def score(self, features: Array, distances: Array) -> Array:
        """In deviations, times its share."""
        score = self.remoteness(distances) / self.deviation
        if self.by_direction:
            odd = abs(np.log(lengths(features)) - self.length_mean) / self.length_deviation
            score += np.maximum(odd - USUAL_DEVIATIONS, 0)
        return np.asarray(self.share * score)


def lengths(features: Array) -> Array:
    return np.asarray(np.sqrt(np.einsum("ij,ij->i", features, features) + TINY))


def directions(features: Array) -> Array:
    return np.asarray(features / lengths(features)[:, None])


@dataclass(frozen=True, eq=False)
class Region:
    """Where some points lie."""

    scale: Array
    """What multiplies features before their direction is taken."""
    mean: Array
    centres: Array
    """[centres, features], from the mean."""
    axes: Array
    """[axes, features], at right angles. An axis's squared length is the share of a squared
    distance along it that does not count."""

    @cached_property
    def _expansion(self) -> tuple[Array, Array]:
        """What multiplies a point and what is added, so that one product finds every distance."""
        shrunk = self.centres - self.centres @ self.axes.T @ self.axes
        squares = np.einsum("ij,ij->i", shrunk, self.centres)
        return np.concatenate([-2 * shrunk, self.axes]), squares[:, None]

    def distances(self, points: Array) -> Array:
        """[points, 2], squared: Mahalanobis's from the nearest centre, Euclid's from the mean."""
        (factors, squares), points = self._expansion, points - self.mean
        products = factors @ points.T
        to_centres, along = products[: len(squares)], products[len(squares) :]
        to_centres += squares
        from_mean = np.einsum("ij,ij->i", points, points)
        from_centre = from_mean - np.einsum("ij,ij->j", along, along) + to_centres.min(axis=0)
        return np.stack([from_centre.clip(0), from_mean], axis=1)


@dataclass(frozen=True, eq=False)
class Familiarity:
    taps: Sequence[Tap]
    regions: Sequence[Region]
    threshold: float
    range_margin: float | None = None
    """For a table: a row is also unfamiliar if one of its values lies outside its column's
    training range by more than this many times that range."""

    @np.errstate(all="ignore")
    def scores(self, features: Sequence[Array]) -> Array:
        """From each tap's features; higher for what is less familiar."""
        each = zip(self.taps, self.regions, features, strict=True)
        return np.asarray(
            sum(
                tap.score(own, region.distances(tap.points(own, region.scale)))
                for tap, region, own in each
            )
        )

    def flags(self, features: Sequence[Array]) -> Array:
        """Which samples are unfamiliar, as are those whose distance overflows."""
        return np.asarray(~(self.scores(features) <= self.threshold))


def tappable(network: Network) -> dict[str, Value]:
    """By path. What only a max pool reads may never be computed."""
    read = {each for node in network.nodes if not node.layer.takes_maximum for each in node.inputs}
    made = {node.path: node.output for node in network.nodes if node.output in read}
    return {INPUT: network.input} | made


class Tapping:
    """What a program must put into its ports for some taps, and how to read those."""

    def __init__(self, network: Network, taps: Sequence[Tap]) -> None:
        values = tappable(network)
        wanted = [(values[tap.layer], tap.is_pooled) for tap in taps]
        self.tapped = list(dict.fromkeys(wanted))
        self._places = [
            (f"tap {self.tapped.index(each)}", slice(tap.start, tap.stop, tap.step))
            for each, tap in zip(wanted, taps, strict=True)
        ]

    def features(self, read: Callable[[str], Array], rows: int) -> list[Array]:
        """Each tap's, of the batch that has just run; they last until the next."""
        return [read(port)[:rows, columns] for port, columns in self._places]
