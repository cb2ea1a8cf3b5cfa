"""The autoencoder, which reconstructs each normalised sample through a bottleneck."""

from collections.abc import Callable, Mapping
from typing import TYPE_CHECKING, Any

import numpy as np

from cnnctl.core.arrays import Array, Shape
from cnnctl.core.errors import InputError
from cnnctl.core.reporter import Reporter
from cnnctl.data.collection import Collection, SplitName
from cnnctl.data.config import SourceConfig
from cnnctl.data.splits.split import Split
from cnnctl.data.target_reader import TargetReader
from cnnctl.data.targets import Targets
from cnnctl.inference.postprocessing import Outputs
from cnnctl.metrics.base import SampleResults
from cnnctl.network.builder import Builder
from cnnctl.network.network import OUTPUT, Network, Output
from cnnctl.network.objective import Objective
from cnnctl.program.buffers import Buffer
from cnnctl.tasks.base import Task, lazy
from cnnctl.tasks.values import VALUE_LOSSES, ValueMetrics, ValuePostprocessing, check_reach
from cnnctl.training.batches import Batches
from cnnctl.training.config import TrainingConfig
from cnnctl.training.plan import Plan
from cnnctl.training.solvers.base import Solver
from cnnctl.training.solvers.ridge import USE_GRADIENTS

if TYPE_CHECKING:
    from cnnctl.data.discover.manifest import Samples

NORMALIZED = "normalized"
"""The output that holds the samples as the first layer read them."""


class NoTargetReader(TargetReader):
    """Ignores whatever targets a source has."""

    task = "autoencoder"
    annotations = ("nothing",)
    cells = None

    def checked(self, source: SourceConfig) -> SourceConfig:
        return source.model_copy(update={"targets": None, "masks": None})

    def collect(
        self, samples: "Samples", source: SourceConfig, skip_unreadable: bool, reporter: Reporter
    ) -> Collection:
        return Collection(samples.images, None, samples.groups())

    def without_targets(self, found: Collection, advice: str, reporter: Reporter) -> Collection:
        return found

    def shortcut_splits(self, splits: Mapping[SplitName, Split]) -> list[Split]:
        """Return no splits to check for spurious shortcuts, since there are no labels."""
        return []


class ReconstructionObjective(Objective):
    """A loss between the output and the normalised sample itself."""

    def emit_outputs(self, builder: Builder) -> None:
        """Add the outputs to the computation, with the normalised input as a further one."""
        builder.expose(NORMALIZED, builder.batch)
        super().emit_outputs(builder)

    def emit_targets(self, builder: Builder, scores: Buffer) -> dict[str, Any]:
        """Make the normalised input batch the target of the loss."""
        if builder.tape.mode != "train":
            builder.expose(NORMALIZED, builder.batch)
        return {"target": builder.batch}


class SampleBatches(Batches):
    """Never feeds features in place of samples, since the loss needs the samples themselves."""

    def cut(self, network: Network) -> None:
        """Return None: no frozen layers are split off to be run ahead of training."""
        return None


class ReconstructionPostprocessing(ValuePostprocessing):
    """Undoes the normalisation of the inputs, and gives each sample's error."""

    meaning = "the reconstruction, in the input's units"
    decision_columns = ("error",)
    why_no_tta = "an autoencoder's output moves with its input"

    @property
    def shape(self) -> Shape:
        return self.preprocessing.input_shape

    def describe_outputs(self) -> str:
        return f"inputs of {list(self.shape)} to reconstruct"

    @property
    def units(self) -> tuple[Array, Array]:
        """The factor and the offset that undo the normalisation."""
        return 1 / self.preprocessing.scale_array, self.preprocessing.mean_array

    def decisions(self, outputs: Outputs) -> list[Array]:
        """Return each sample's mean squared reconstruction error, in normalised units."""
        return [np.square(outputs[OUTPUT] - outputs[NORMALIZED], dtype=np.float64).mean(axis=1)]

    def python_results(self, network: Network) -> dict[str, Callable[[Outputs], Any]]:
        """Offer the reconstruction errors to Python callers as anomaly scores."""
        errors = {"anomaly_scores": lambda outputs: self.decisions(outputs)[0]}
        return super().python_results(network) | errors


class ReconstructionMetrics(ValueMetrics[SampleResults]):
    """Scores reconstructions. A sample's severity is the `error` that `predict` prints."""

    training_outputs = ()  # The outputs are as large as the inputs, and the loss says enough.

    def wanted(self, outputs: Outputs, targets: Targets) -> Array:
        return outputs[NORMALIZED]

    def observe(self, outputs: Outputs, targets: Targets) -> SampleResults:
        return SampleResults(*self.squared_errors(outputs, targets))

    def predictions(self, results: SampleResults) -> list[Array]:
        return [results.severity]


class Autoencoder(Task):
    """The task of reconstructing the input."""

    targets = NoTargetReader()
    losses = VALUE_LOSSES
    objective = ReconstructionObjective
    batches = SampleBatches()
    postprocessing = ReconstructionPostprocessing
    metrics = ReconstructionMetrics
    recipe = lazy("recipes.autoencoder.AutoencoderRecipe")
    report = lazy("reports.values.ReconstructionReport")
    comparison = lazy("comparisons.ReconstructionComparison")

    def solver(self, training: TrainingConfig) -> Solver:
        if training.is_ridge:
            message = (
                f"the ridge solver needs targets; choose a task that has them, {USE_GRADIENTS}"
            )
            raise InputError(message, place="task")
        return super().solver(training)

    def embedding(self, network: Network) -> Output:
        """Return the bottleneck, which is the smallest value that a layer with weights reads."""
        read = [node.inputs[0] for node in network.nodes if node.flops]
        return Output(min(read, key=lambda value: value.size, default=network.input))

    def check_plan(self, plan: Plan) -> None:
        """Refuse a last activation whose range does not cover the normalised inputs."""
        low, high = plan.spec.preprocessing.normalized_range
        remedy = 'remove it, or for pixels set data.normalize to "unit"'
        check_reach(plan.spec.network, low, high, "normalised inputs", remedy)

    def output_count(self, output_shape: Shape) -> int:
        return 0
