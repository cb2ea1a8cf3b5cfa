"""A class for each pixel: the loss, its counts, and masks that move with their pictures."""

import math
from dataclasses import replace

import numpy as np
import pytest

from cnnctl.backends.native.backend import NativeBackend
from cnnctl.backends.reference.backend import ReferenceBackend
from cnnctl.core.errors import InputError
from cnnctl.network.network import Weights
from cnnctl.program.primitives import VOID
from cnnctl.program.program import Step
from tests.cases import LOSSES, with_masks
from tests.engine import assert_close, conv, layer

MASKS = {name: case for name, case in LOSSES.items() if name.startswith("masks")}
UNMOVED = [1, 0, 0, 0, 1, 0, 1, 1, 0, 0, 0, 0]


@pytest.fixture(params=[ReferenceBackend(), NativeBackend(2)], ids=lambda backend: backend.name)
def backend(request):
    return request.param


def score(backend, logits, masks, settings=None, **fields):
    """Trains a network that passes its samples on as the logits."""
    logits, masks = np.float32(logits), np.uint8(masks)
    classes = logits.shape[-1]
    case = with_masks(classes, logits.shape[1:], augmented=bool(settings), **fields)
    case = replace(case, rows=len(logits))
    executable = case.load(backend, case.training())
    executable.bind("samples", logits)
    executable.bind("targets", masks)
    executable.write("indices", np.arange(len(logits)))
    executable.write("mean", np.zeros(classes))
    executable.write("scale", np.ones(classes))
    weights = case.network.zeros()
    case.network.name_arrays(weights)["layers.0.weight"][...] = np.eye(classes)
    executable.write("parameters", weights.parameters)
    if settings:
        executable.write("augmentation", np.float32([settings]))
    executable.run(case.step)
    return executable


def test_a_loss_worked_out_by_hand(backend):
    probabilities = [[0.5, 0.25, 0.25], [0.1, 0.6, 0.3], [0.2, 0.7, 0.1], [0.1, 0.1, 0.8]]
    found = score(backend, np.log([probabilities]), [[0, 0, 1, VOID]], dice=2.0)
    entropy = -math.log(0.5 * 0.1 * 0.7)
    # The third class is not in the mask, so it has no Dice score.
    scores = (2 * 0.6 + 1) / (0.8 + 2 + 1), (2 * 0.7 + 1) / (1.55 + 1 + 1)
    assert_close(found.read("loss"), (entropy + 3 * 2 * (1 - np.mean(scores))) / 4)
    assert found.read("counts").reshape(3, 3).tolist() == [[1, 1, 0], [1, 2, 0], [2, 1, 0]]


def test_a_void_sample_teaches_nothing(backend):
    logits = np.random.default_rng(0).normal(size=(1, 5, 9, 2))
    found = score(backend, logits, np.full((1, 45), VOID), dice=1.0, smoothing=0.1)
    for port in "loss", "gradients", "counts":
        assert not found.read(port).any(), port


def test_a_tie_goes_to_the_first_class(backend):
    found = score(backend, [[[0, 1, 1]] * 20], [[2] * 20])
    assert found.read("counts").reshape(3, 3).tolist() == [[0, 0, 0], [0, 20, 0], [0, 0, 20]]


def test_certainty_costs_its_logits_and_divergence_stays_visible(backend):
    assert_close(score(backend, [[[1e4, -1e4]] * 20], [[1] * 20]).read("loss"), 2e4)
    assert score(backend, [[[1e4, -1e4]] * 20], [[0] * 20], dice=1.0).read("loss") == 0
    assert np.isnan(score(backend, [[[np.nan, 0]] * 20], [[1] * 20]).read("loss"))


def test_the_shares_of_a_batch_add_up_to_the_whole(backend):
    case = replace(MASKS["masks, smoothed and weighted"], rows=5)
    executable, indices = case.run(backend, case.training()), case.ports()["indices"]
    rest = {port: executable.read(port).copy() for port in ("loss", "gradients")}
    for first, last in (0, 2), (2, 2), (2, 5):
        executable.write("indices", indices[first:last])
        executable.run(Step(last - first, position=first, global_rows=5))
        for port in rest:
            rest[port] -= executable.read(port)
    for port, values in rest.items():
        assert_close(values, 0, floor=1e-6, note=port)


@pytest.mark.parametrize("closing", [[], [layer("softmax")]])
def test_each_pixel_has_its_own_probabilities(backend, closing):
    case = replace(with_masks(3, dice=1.0), layers=[conv(3, 1), *closing])
    predicted = case.run(backend, case.prediction()).read("outputs")
    assert_close(predicted.reshape(-1, 3).sum(axis=1), 1)
    evaluated = case.run(backend, case.objective.evaluation_program(case.network, case.feed))
    assert_close(evaluated.read("outputs"), predicted)
    assert_close(evaluated.read("losses"), case.run(backend, case.training()).read("losses"))


@pytest.mark.parametrize(
    ("changes", "labelled"),
    [
        ({4: -1, 5: 5}, 36),  # mirrored
        ({0: 0, 1: 1, 3: -1, 4: 0, 5: 5}, 36),  # turned
        ({2: 2, 5: -1}, 20),  # shifted
        ({2: 0.3, 5: -0.2}, 36),  # shifted by less than half a pixel
        ({8: 1, 9: 2, 10: 3, 11: 5}, 30),  # cut out
    ],
)
def test_a_mask_moves_with_its_picture(backend, changes, labelled):
    mask = np.random.default_rng(0).integers(3, size=(1, 6, 6))
    settings = [changes.get(column, value) for column, value in enumerate(UNMOVED)]
    found = score(backend, 50 * np.eye(3)[mask], mask, settings)
    hits, _, actual = found.read("counts").reshape(3, 3)
    assert hits.sum() == actual.sum() == labelled


def test_masks_are_not_mixed_nor_moved_at_another_size():
    case = with_masks(2, augmented=True)
    with pytest.raises(InputError, match="mixup and cutmix do not apply to masks"):
        case.objective.training_program(case.network, replace(case.feed, mixed=True))
    with pytest.raises(InputError, match="must end at the size of its input"):
        replace(case, layers=[conv(2, 3)]).training()


@pytest.mark.parametrize("name", [name for name in MASKS if not MASKS[name].augmented])
def test_the_loss_and_its_gradients_are_as_in_pytorch(backend, name):
    torch, torch_model = map(pytest.importorskip, ("torch", "benchmarks.torch_model"))
    case = MASKS[name]
    ports, objective = case.ports(), case.objective
    twin = torch_model.TorchTwin(case.network, Weights(ports["parameters"], ports["state"]))
    batch = (ports["samples"][ports["indices"]] - ports["mean"]) * ports["scale"]
    logits = twin.module(torch_model.channels_first(torch.from_numpy(np.float32(batch))))
    masks = torch.from_numpy(ports["targets"][ports["indices"]]).long()
    weights = torch.from_numpy(ports["class_weights"]) if objective.weighted else None
    loss = torch_model.mask_loss(logits, masks, objective.dice, weights, objective.smoothing)
    loss.backward()
    trained = case.run(backend, case.training())
    assert_close(trained.read("loss"), loss.item())
    for key, gradient in case.network.parameters.views(trained.read("gradients")).items():
        assert_close(gradient.ravel(), twin.array(key, gradient=True), note=key)
    if not objective.dice:
        entropy = torch.nn.functional.cross_entropy(
            logits.flatten(2), masks, ignore_index=VOID, reduction="none"
        )
        assert_close(trained.read("losses").ravel(), entropy.mean(1).detach().numpy())
