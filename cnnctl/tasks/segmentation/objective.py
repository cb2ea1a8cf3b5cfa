"""The loss of segmentation: cross entropy at each pixel, plus a soft Dice loss.

The `Builder` assembles the operations that a back end will run. To emit is to add operations to it,
and a port is a named buffer that the caller reads or writes.
"""

import math

from cnnctl.core.arrays import Shape
from cnnctl.core.errors import InputError
from cnnctl.network.builder import Builder
from cnnctl.network.layers.geometry import make_window
from cnnctl.network.network import OUTPUT, Network
from cnnctl.network.objective import LOSSES, Gradients, Objective
from cnnctl.program.buffers import Buffer
from cnnctl.program.primitives import MaskLoss, WarpMask

COUNTS = "counts"
"""The output that holds each sample's count table of pixels, as `metrics.formulas` defines it."""


class MaskObjective(Objective):
    """Compares a map of scores with a uint8 mask of class indices, in which `VOID` is left out."""

    link = "softmax"  # The output activation.

    def settings(self) -> set[str]:
        return super().settings() | {"dice"}

    def link_shape(self, network: Network) -> Shape:
        """Return the shape in which the softmax is taken, along the last axis."""
        return network.output_shape

    def emit_loss(self, builder: Builder) -> Gradients:
        """Add the loss, and return the buffer of the scores' gradient if this is training."""
        scores, classes = self.emit_scores(builder), builder.network.output_shape[-1]
        gradient = builder.gradient_of(scores)
        loss = MaskLoss(
            input=scores,
            target=_emit_masks(builder),
            channels=classes,
            losses=builder.row_port(LOSSES, 1),
            mean=builder.port("loss", Buffer.persistent(1)),
            counts=builder.row_port(COUNTS, 3 * classes, "int32"),
            # The probabilities are large, and training needs only the counts.
            output=None if gradient else builder.row_port(OUTPUT, scores.size),
            weight=self.class_weights(builder, classes),
            gradient=gradient,
            smoothing=self.smoothing,
            dice=self.dice,
        )
        builder.append_loss(loss)
        return {scores: gradient} if gradient else {}


def _emit_masks(builder: Builder) -> Buffer:
    """Fetch the batch's masks, and move them as augmentation moves their pictures."""
    network = builder.network
    if builder.feed.mixed:
        raise InputError(
            "mixup and cutmix do not apply to masks; remove them", place="data.augment"
        )
    shape = network.output_shape[:-1]
    masks = builder.targets(Buffer(math.prod(shape)), "uint8")
    if not builder.feed.augmented:
        return masks
    if shape != network.input_shape[:-1]:
        raise network.nodes[-1].site.error(
            "masks are augmented with their pictures, so the network must end at the size of "
            'its input; add {"type": "upsample", "like": "input"}'
        )
    warp = WarpMask(
        input=masks,
        settings=builder.program.ports["augmentation"],
        output=Buffer(masks.size),
        window=make_window(shape, shape, (), ()),
    )
    builder.prepare(warp)
    return warp.output
