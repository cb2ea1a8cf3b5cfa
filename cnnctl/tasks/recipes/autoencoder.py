"""How `cnnctl init` chooses the config of an autoencoder, which always trains from scratch."""

import math

from cnnctl.core.arrays import Shape
from cnnctl.tasks.recipes.backbones import cannot_apply
from cnnctl.tasks.recipes.base import Candidate, Recipe, Trials
from cnnctl.tasks.recipes.networks import LayerStack
from cnnctl.tasks.recipes.settings import trained_plainly
from cnnctl.tasks.recipes.shapes import load_samples, survey_files

MAX_CODE = 32


class AutoencoderRecipe(Recipe):
    """Passes samples through a bottleneck, so that unusual ones are reconstructed badly."""

    def choose(self, trials: Trials) -> Candidate:
        if trials.backbones.named:
            raise cannot_apply("an autoencoder uses no pretrained network")
        base = load_samples(trials, survey_files(trials))
        stack = LayerStack(base.shape, "an encoder and a decoder around a narrow code")
        code = max(1, min(MAX_CODE, round(math.prod(base.shape) / 3)))
        sides = base.shape[:-1]
        if sides and all(side % 4 == 0 and side >= 16 for side in sides):
            _add_convolutions(stack, base.shape, code)
        else:
            _add_dense_layers(stack, base.shape, code)
        return trained_plainly(base, stack, trials.effort)


def _add_dense_layers(stack: LayerStack, shape: Shape, code: int) -> None:
    width = min(256, max(32, 4 * code))
    stack.dense(width, "relu")
    stack.dense(code)
    stack.dense(width, "relu")
    stack.dense(math.prod(shape))
    if len(shape) > 1:
        stack.reshape(shape)


def _add_convolutions(stack: LayerStack, shape: Shape, code: int) -> None:
    widths: list[int] = []
    while all(side % 2 == 0 and side > 7 for side in stack.sides):
        widths.append(min(16 << len(widths), 64))
        stack.conv(widths[-1], 3, stride=2)
    narrowest = stack.shape
    stack.dense(code)
    stack.dense(math.prod(narrowest), "relu")
    stack.reshape(narrowest)
    for width in reversed(widths):
        stack.upsample()
        stack.conv(max(16, width // 2), 3)
    stack.conv(shape[-1], 3, plain=True)
