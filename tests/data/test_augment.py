import numpy as np
import pytest

from cnnctl.core.errors import InputError
from cnnctl.data.augment import IDENTITY, Augmenter, Flip
from cnnctl.data.config import DataConfig

HEIGHT, WIDTH = 6, 9


def draw(*steps, shape=(HEIGHT, WIDTH, 3), count=500, step=0, seed=0):
    config = DataConfig.model_validate({"train": "x", "augment": list(steps)})
    return Augmenter(config.augment, shape, seed).parameters(step, 0, np.arange(count))


def sources(parameters, y, x):
    """Where each sample's output pixel (y, x) is read from."""
    return parameters[:, :6].reshape(-1, 2, 3) @ [y, x, 1]


def test_draws_depend_on_seed_step_and_position_alone():
    steps = [{"type": "flip"}, {"type": "rotation"}, {"type": "cutout"}]
    np.testing.assert_array_equal(draw(*steps, count=7), draw(*steps)[:7])
    assert (draw(*steps, step=1) != draw(*steps)).any()
    assert (draw(*steps, seed=1) != draw(*steps)).any()


def test_a_flip_mirrors_half_exactly():
    rows, counts = np.unique(draw({"type": "flip"}), axis=0, return_counts=True)
    assert rows.tolist() == [[1, 0, 0, 0, -1, WIDTH - 1, *IDENTITY[6:]], IDENTITY.tolist()]
    assert abs(counts[0] - 250) < 40


def test_flip_and_pad_crop_reach_every_whole_shift():
    corners = sources(draw({"type": "flip"}, {"type": "pad_crop", "padding": 1}), 0, 0)
    assert set(map(tuple, corners)) == {(y, x) for y in (-1, 0, 1) for x in (-1, 0, 1, 7, 8, 9)}


def test_a_signal_moves_along_its_length_only():
    parameters = draw({"type": "pad_crop"}, {"type": "resized_crop"}, shape=(50, 2))
    assert not sources(parameters, 0, 17)[:, 0].any()
    assert np.ptp(sources(parameters, 0, 17)[:, 1]) > 8


def test_a_resized_crop_stays_inside_and_keeps_its_share():
    parameters = draw({"type": "resized_crop", "scale": [0.3, 0.9]})
    assert sources(parameters, 0, 0).min() >= -1e-5
    assert (sources(parameters, HEIGHT - 1, WIDTH - 1) <= [HEIGHT - 1, WIDTH - 1]).all()
    area = parameters[:, 0] * parameters[:, 4]
    assert 0.3 <= area.min() < 0.32 and 0.88 < area.max() <= 0.9


def test_right_angles_move_whole_pixels_of_a_square():
    parameters = draw({"type": "rotation", "degrees": 180, "step": 90}, shape=(6, 6, 1))
    corners = np.unique(sources(parameters, 0, 0).round(5) + 0, axis=0)
    assert corners.tolist() == [[0, 0], [0, 5], [5, 0], [5, 5]]


def test_a_rotation_turns_rigidly_about_the_centre():
    parameters = draw({"type": "rotation", "degrees": 30})
    np.testing.assert_allclose(sources(parameters, 2.5, 4) - [2.5, 4], 0, atol=1e-5)
    np.testing.assert_allclose(parameters[:, [0, 1]], parameters[:, [4, 3]] * [1, -1], atol=1e-6)
    degrees = np.degrees(np.arctan2(parameters[:, 3], parameters[:, 0]))
    assert -30 <= degrees.min() < -29 and 29 < degrees.max() <= 30


def test_gains_and_cutout_keep_their_bounds():
    steps = (
        {"type": "brightness", "amount": 0.5},
        {"type": "contrast"},
        {"type": "cutout", "size": 3},
    )
    parameters = draw(*steps)
    np.testing.assert_allclose(np.ptp(parameters[:, 6:8], axis=0), [1, 0.4], atol=0.02)
    assert set((parameters[:, 10:] - parameters[:, 8:10]).flat) == {2, 3}
    assert parameters[:, 8:].min() == 0 and parameters[:, 10:].max(0).tolist() == [HEIGHT, WIDTH]


@pytest.mark.parametrize(("kind", "shape"), [("flip", (10,)), ("rotation", (50, 1))])
def test_steps_without_meaning_are_refused(kind, shape):
    with pytest.raises(InputError, match=r"data\.augment.*needs images"):
        draw({"type": kind}, shape=shape)


@pytest.mark.parametrize(("direction", "turns"), [("horizontal", 2), ("vertical", 2), ("both", 4)])
def test_alternating_flips_show_each_sample_every_way_in_turn(direction, turns):
    flip = Flip(type="flip", direction=direction, alternate=True)
    augmenter, seen = Augmenter([flip], (HEIGHT, WIDTH, 3), 0), [set() for _ in range(100)]
    for epoch in range(3, 3 + turns):
        order = np.random.default_rng(epoch).permutation(100)
        parameters = augmenter.parameters(7 * epoch, epoch, order)
        assert len(np.unique(parameters, axis=0)) == turns
        for position, row in zip(order, parameters, strict=True):
            seen[position].add(tuple(row))
    assert {len(each) for each in seen} == {turns}
