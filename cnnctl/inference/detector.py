"""The out-of-distribution detector, which flags inputs that are unlike the training data.

It reads features at a few places of the network. For each it keeps a mixture of Gaussians with
one shared covariance, and scores a sample by its Mahalanobis distance from the nearest centre
(Lee et al., 2018).
"""

from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from functools import cached_property
from typing import Annotated

import numpy as np
from pydantic import Field

from cnnctl.core.arrays import Array
from cnnctl.core.strict import LenientModel
from cnnctl.data.preprocessing import Preprocessing
from cnnctl.network.graph import INPUT, Value
from cnnctl.network.network import Network, Output

TINY = 1e-12
Positive = Annotated[float, Field(gt=0)]
USUAL_DEVIATIONS = 3
"""The length of a sample's features counts against it only beyond this many deviations."""


class FeatureOutput(LenientModel):
    """A layer at which the detector reads features, and how their distance is scored."""

    layer: str
    """The path of the layer whose output is read, or `input`."""
    is_pooled: bool
    """Whether only the mean of each channel is read."""
    start: int = Field(ge=0)
    stop: int = Field(ge=1)
    step: int = Field(ge=1)
    """These three select the features, as a slice does."""
    by_direction: bool
    """Whether features are scaled to a length of 1. Their length is then scored separately."""
    share: float = Field(default=1.0, ge=0)
    """The weight of its score in the sum over all feature outputs."""
    contrast: float = Field(default=0.0, ge=0, lt=1)
    """How much of the log distance from the mean of all samples is subtracted, as in the relative
    Mahalanobis distance (Ren et al., 2021). This excuses extreme examples of a known kind."""
    floors: tuple[Positive, Positive] = (TINY, TINY)
    """What is added to the squared distances from the centre and the mean, before logarithms."""
    deviation: float = Field(default=1.0, gt=0)
    """The standard deviation of `log_distance` over in-distribution samples."""
    length_mean: float = 0.0
    length_deviation: float = Field(default=1.0, gt=0)
    """These two describe the logarithm of the features' length over in-distribution samples."""

    @property
    def name(self) -> str:
        """The name of the network output that holds its features."""
        return f"{'means' if self.is_pooled else 'values'} of {self.layer}"

    @property
    def width(self) -> int:
        return len(range(self.start, self.stop, self.step))

    def read(self, outputs: Mapping[str, Array]) -> Array:
        """Return its features from a batch's outputs."""
        return outputs[self.name][:, self.start : self.stop : self.step]

    def points(self, features: Array, scale: Array) -> Array:
        """Return the features as its Gaussians see them, normalised if `by_direction`."""
        return directions(features * scale) if self.by_direction else features

    def log_distance(self, distances: Array) -> Array:
        """Combine the two squared distances that `Gaussians.distances` gives."""
        from_centre, from_mean = np.log(distances + self.floors).T
        return np.asarray(from_centre - self.contrast * from_mean)

    def score(self, features: Array, distances: Array) -> Array:
        """Return how unusual each sample is, in standard deviations, times `share`."""
        score = self.log_distance(distances) / self.deviation
        if self.by_direction:
            z_score = abs(np.log(lengths(features)) - self.length_mean) / self.length_deviation
            score += np.maximum(z_score - USUAL_DEVIATIONS, 0)
        return np.asarray(self.share * score)


def lengths(features: Array) -> Array:
    """Return the Euclidean length of each row, which is never quite 0."""
    return np.asarray(np.sqrt(np.einsum("ij,ij->i", features, features) + TINY))


def directions(features: Array) -> Array:
    """Return the rows scaled to a length of 1."""
    return np.asarray(features / lengths(features)[:, None])


@dataclass(frozen=True, eq=False)
class Gaussians:
    """A few centres with a shared covariance, which is round but for some principal axes."""

    scale: Array
    """What multiplies the features before their direction is taken."""
    mean: Array
    centres: Array
    """[centres, features], measured from the mean."""
    axes: Array
    """[axes, features], at right angles to each other. The squared length of an axis is the share
    of a squared distance along it that does not count."""

    @cached_property
    def _expansion(self) -> tuple[Array, Array]:
        """The factors and the offsets by which one matrix product finds every distance."""
        shrunk = self.centres - self.centres @ self.axes.T @ self.axes
        squares = np.einsum("ij,ij->i", shrunk, self.centres)
        return np.concatenate([-2 * shrunk, self.axes]), squares[:, None]

    def distances(self, points: Array) -> Array:
        """Return each point's squared distances from the nearest centre and from the mean.

        The first is the Mahalanobis distance, and the second the Euclidean.
        """
        factors, squares = self._expansion
        points = points - self.mean
        products = factors @ points.T
        to_centres, along = products[: len(squares)], products[len(squares) :]
        to_centres += squares
        from_mean = np.einsum("ij,ij->i", points, points)
        from_centre = from_mean - np.einsum("ij,ij->j", along, along) + to_centres.min(axis=0)
        return np.stack([from_centre.clip(0), from_mean], axis=1)


@dataclass(frozen=True, eq=False)
class Detector:
    """Flags the inputs of one model that are unlike its training data."""

    network: Network
    preprocessing: Preprocessing
    features: Sequence[FeatureOutput]
    gaussians: Sequence[Gaussians]
    threshold: float
    range_margin: float | None = None
    """A table's row is also flagged if one of its values lies outside its column's training range
    by more than this many times that range."""

    @cached_property
    def outputs(self) -> dict[str, Output]:
        """The network outputs that it reads."""
        return feature_outputs(self.network, self.features)

    @np.errstate(all="ignore")
    def scores(self, features: Sequence[Array]) -> Array:
        """Return how unusual each sample is, given the features of each feature output."""
        total = np.zeros(len(features[0]))
        for output, gaussians, own in zip(self.features, self.gaussians, features, strict=True):
            total += output.score(own, gaussians.distances(output.points(own, gaussians.scale)))
        return total

    def flags(self, outputs: Mapping[str, Array], samples: Array | None) -> Array:
        """Flag a batch's unusual samples. `samples` is needed only with a `range_margin`."""
        scores = self.scores([each.read(outputs) for each in self.features])
        flags = ~(scores <= self.threshold)  # Written this way, a score of NaN is flagged too.
        if self.range_margin and samples is not None:
            low, high = self._usual_range
            rows = samples.reshape(len(samples), -1)
            flags |= ((rows < low) | (rows > high)).any(axis=1)
        return np.asarray(flags)

    @cached_property
    def _usual_range(self) -> tuple[Array, Array]:
        """The least and greatest usual value of each column. A constant one has no limits."""
        low, high = np.array(self.preprocessing.low), np.array(self.preprocessing.high)
        margins = np.where(high > low, (self.range_margin or 0) * (high - low), np.inf)
        return low - margins, high + margins


def readable_values(network: Network) -> dict[str, Value]:
    """Return by path the values that a detector may read.

    One that only a max pool reads is left out, since reading it would prevent an optimisation.
    """
    read = {each for node in network.nodes if not node.layer.takes_maximum for each in node.inputs}
    made = {node.path: node.output for node in network.nodes if node.output in read}
    return {INPUT: network.input} | made


def feature_outputs(network: Network, features: Sequence[FeatureOutput]) -> dict[str, Output]:
    """Return the network outputs that hold these features."""
    values = readable_values(network)
    return {each.name: Output(values[each.layer], each.is_pooled) for each in features}
