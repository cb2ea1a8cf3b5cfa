"""95% confidence intervals of scores, and the effective sample sizes that they rest on.

Samples of one group, such as the photos of one patient, are not independent. The intervals
therefore take an effective sample size as `samples`, or resample whole groups.
"""

import math
from collections.abc import Callable

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.randomness import stream_key, uniform
from cnnctl.data.splits.split import Split

Z_95 = 1.959963984540054
"""95% of a normal distribution lies within this many standard deviations of its mean."""
RESAMPLINGS = 1000
MIN_GROUPS_TO_RESAMPLE = 3
NORMAL_SPREAD = 2
"""The variance of the squares of normal errors, over the square of their mean."""
PRIOR_SAMPLES = 10
"""In `rmse_interval`, `NORMAL_SPREAD` is a prior with the weight of this many samples."""
MIN_CUBE_ROOT = 0.1
"""The cube root of the 2.5% quantile of a chi-square with one degree of freedom."""


def effective_samples(values: Array, groups: Array) -> float:
    """Return the effective sample size of the mean of `values`, given each one's group.

    It is the count divided by Kish's design effect, the factor by which correlation within groups
    inflates the variance. It is lowered further if there are few groups to estimate that from, but
    never below its value for groups whose members are identical.
    """
    _, group, sizes = np.unique(groups, return_inverse=True, return_counts=True)
    fewest = float(len(values) ** 2 / np.square(sizes).sum())
    if len(sizes) == 1 or not 0 < np.ptp(values) < math.inf:
        return fewest
    deviations = values - values.mean()
    inflation = np.square(np.bincount(group, deviations)).sum() / np.square(deviations).sum()
    return max(fewest, float(len(values) / max(inflation, 1)) / widening(len(sizes)) ** 2)


def split_worth(errors: Array, split: Split) -> float:
    """Return the effective sample size of a split, given each sample's error.

    If the errors vary in a time series, each long run of consecutive samples counts as one group.
    """
    vary = len(errors) > 1 and errors.min() < errors.max()
    return effective_samples(errors, split.stretches() if vary else split.group_ids)


def widening(groups: float) -> float:
    """Return the small-sample factor for an interval's margin that is estimated from `groups`.

    It is Student's t over z, by the Cornish-Fisher series, times Bessel's correction.
    """
    square, freedom = Z_95**2, groups - 1
    t_over_z = (
        1 + (square + 1) / (4 * freedom) + (5 * square**2 + 16 * square + 3) / (96 * freedom**2)
    )
    return t_over_z * math.sqrt(groups / freedom)


def wilson_interval(share: float, samples: float) -> list[float]:
    """Return Wilson's interval of a share, which holds near 0 and 1 and for few samples."""
    spread = Z_95**2 / samples
    centre = (share + spread / 2) / (1 + spread)
    margin = math.sqrt(spread * share * (1 - share) + spread**2 / 4) / (1 + spread)
    return [max(0.0, min(centre - margin, share)), min(1.0, max(centre + margin, share))]


def rmse_interval(squared_errors: Array, samples: float, width: int = 1) -> list[float] | None:
    """Return the interval of an RMSE, modelling the mean squared error as a scaled chi-square.

    The degrees of freedom follow from the variance of the squared errors (Satterthwaite, 1946). Few
    samples understate that variance, so it is pooled with the one that normal errors would have.
    `width` is the number of outputs that each sample's squared error is the mean of.
    """
    if len(squared_errors) < 2 or not 0 < (mean := squared_errors.mean()) < math.inf:
        return None
    pooled = samples + PRIOR_SAMPLES
    observed = (squared_errors / mean).var(ddof=1)
    spread = (samples * observed + PRIOR_SAMPLES * NORMAL_SPREAD / width) / pooled
    # The cube root of a chi-square is nearly normal (Wilson and Hilferty, 1931).
    variance = spread / samples / 9
    margin = Z_95 * widening(pooled) * math.sqrt(variance)
    roots = (max(1 - variance + sign * margin, MIN_CUBE_ROOT) for sign in (1, -1))
    return [math.sqrt(mean / root**3) for root in roots]


def roc_auc_interval(area: float, positives: float, negatives: float) -> list[float]:
    """Return the interval of a ROC AUC, by the variance of Hanley and McNeil (1982).

    Like Wilson's interval, it contains every AUC that lies within 1.96 of its own standard errors
    of the observed `area`. So it has some width even at an AUC of 1.
    """
    areas = np.linspace(0, 1, 10_001)
    others = (positives + negatives) / 2 - 1
    spread = 1 + others * ((1 - areas) / (2 - areas) + areas / (1 + areas))
    variances = areas * (1 - areas) * spread / (positives * negatives)
    near = areas[(areas - area) ** 2 <= Z_95**2 * variances]
    return [float(near.min(initial=area)), float(near.max(initial=area))]


def bootstrap_interval(
    score: Callable[[Array], Array], sums: Array, groups: Array
) -> list[float] | None:
    """Return the bootstrap interval of a score from 0 to 1, resampling whole groups.

    `score` takes the total of `sums`, which has an entry for each sample.
    """
    distinct, group = np.unique(groups, return_inverse=True)
    if (count := len(distinct)) < MIN_GROUPS_TO_RESAMPLE:
        return None
    by_group = np.zeros((count, *sums.shape[1:]))
    np.add.at(by_group, group, sums)
    key, scores = stream_key(0, "resampling"), []
    for number in range(RESAMPLINGS):
        drawn = np.bincount((count * uniform(key, number, count)).astype(int), minlength=count)
        scores.append(score(np.einsum("i,i...", drawn, by_group)))
    whole = score(by_group.sum(axis=0))
    low, high = widening(count) * (np.quantile(scores, [0.025, 0.975]) - whole)
    return [max(float(whole + min(low, 0)), 0.0), min(float(whole + max(high, 0)), 1.0)]
