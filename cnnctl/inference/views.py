"""Test-time augmentation: the mean answer over the flips and shifts that training used."""

from functools import partial

import numpy as np

from cnnctl.backends.base import Backend
from cnnctl.core.errors import InputError
from cnnctl.data.augment import views
from cnnctl.inference.runner import Runner
from cnnctl.inference.spec import ModelSpec
from cnnctl.network.network import Weights
from cnnctl.program.program import Program, Step


class ViewRunner(Runner):
    """Runs an augmented program once for each view, and leaves the means in its ports."""

    def __init__(
        self, program: Program, spec: ModelSpec, backend: Backend, fixed: Weights | None = None
    ) -> None:
        super().__init__(program, spec, backend, fixed=fixed)
        shape = spec.network.input_shape
        # The unchanged view comes last, so that the taps are left with its features.
        self._views = sorted(views(spec.augment, shape), key=partial(np.allclose, views((), shape)))
        self._ports = [port for port in ("outputs", "losses") if port in program.ports]
        self.run = self._run_views  # type: ignore[assignment]

    def _run_views(self, step: Step) -> None:
        totals = {port: np.zeros(self.read(port).shape) for port in self._ports}
        for view in self._views:
            self.write("augmentation", np.tile(view, (step.rows, 1)))
            self.executable.run(step)
            for port, total in totals.items():
                total[: step.rows] += self.read(port)[: step.rows]
        for port, total in totals.items():
            self.write(port, (total / len(self._views)).astype(np.float32))


def runner_class(spec: ModelSpec, tta: bool) -> type[Runner]:
    """What runs the model with or without test-time augmentation, which it must be fit for."""
    if tta and not spec.task.has_gradients:
        raise InputError("the bank holds no flipped or shifted samples; remove it", place="--tta")
    if tta and not spec.task.has_targets:
        raise InputError("an autoencoder's output moves with its input; remove it", place="--tta")
    if tta and not spec.augment:
        raise InputError(
            "the model records no flips or shifts to average over; remove it, or train with "
            "`flip` or `pad_crop` in data.augment",
            place="--tta",
        )
    return ViewRunner if tta else Runner
