"""The reference's primitives against other ways of stating what they mean."""

from dataclasses import replace

import numpy as np
import pytest

from cnnctl.program import primitives
from cnnctl.program.program import Step
from tests.backends.isolation import EXACT
from tests.backends.lone import MIXED, ROWS, lone_trials
from tests.engine import assert_close


def trials_of(kind):
    return [trial for trial in lone_trials() if isinstance(trial.primitive, kind)]


def test_a_mixed_cross_entropy_is_the_blend_of_the_two_plain_ones():
    (trial,) = (
        each
        for each in trials_of(primitives.Loss)
        if each.primitive.kind == "cross_entropy" and each.primitive.weight
    )
    before = {name: each for name, each in trial.before.items() if name != "mixing"}
    plain = replace(trial, primitive=replace(trial.primitive, mixing=None), before=before)
    own = plain.run(EXACT)
    before["labels"] = MIXED["labels"][[2, 0, 2, 3]]
    other, share = plain.run(EXACT), MIXED["mixing"][:, 6:]
    for name in "losses", "gradient":
        assert_close(trial.after[name], share * own[name] + (1 - share) * other[name])


def test_mixup_blends_and_cutmix_pastes():
    trial = trials_of(primitives.Mix)[-1]
    source, mixed = (trial.after[name].reshape(-1, 6, 7, 3) for name in ("input", "output"))
    pasted = source[1].copy()
    pasted[:4, 2:] = source[0, :4, 2:]
    assert_close(mixed[:ROWS], np.stack([0.3 * source[0] + 0.7 * source[2], pasted, source[2]]))


def test_orthogonalize_keeps_the_singular_vectors_and_evens_the_values():
    for trial in trials_of(primitives.Orthogonalize)[3::2]:
        after, columns = trial.after, trial.primitive.channels
        step = after["input"] * after["scale"] + 0.9 * after["first"]
        left, _, right = np.linalg.svd(step.reshape(-1, columns), full_matrices=False)
        values = left.T @ after["output"].reshape(-1, columns) @ right.T
        assert_close(values, np.diag(np.diag(values)))
        assert np.diag(values) == pytest.approx(0.92, abs=0.3)


def test_the_average_counts_each_step_by_its_age():
    trial = trials_of(primitives.Update)[0]
    executable = EXACT.compile(
        replace(trial, primitive=replace(trial.primitive, average_decay=0.5)).program()
    )
    executable.write("gradient", -np.ones(999))
    for number in range(3):
        executable.run(Step(1, number, learning_rate=1))
    assert executable.read("average") == pytest.approx(np.average([1, 2, 3], weights=[1, 2, 4]))
