"""`predict`: inputs of any size to answers, a batch at a time."""

from collections.abc import Iterator
from dataclasses import dataclass

import numpy as np

from cnnctl.core.arrays import Array, Shape
from cnnctl.core.errors import InputError
from cnnctl.data.stream import InputStream
from cnnctl.model.predictor import Predictor
from cnnctl.model.spec import ModelSpec

DEFAULT_MAX_MEMORY = 256_000_000


@dataclass(frozen=True)
class Answers:
    """What a model says of one batch."""

    spec: ModelSpec
    names: list[str]
    samples: Array
    outputs: Array
    """As the network gives them."""

    def values(self) -> Array:
        """Probabilities, or targets or reconstructions in the user's units."""
        spec = self.spec
        if spec.targets.task == "autoencoder":
            return spec.preprocessing.restore(self.outputs.reshape(self.samples.shape))
        return spec.targets.restore(self.outputs)

    def errors(self) -> Array:
        """An autoencoder's anomaly scores: each sample's mean squared error, normalised."""
        wanted = self.spec.preprocessing.normalize(self.samples).reshape(self.outputs.shape)
        return np.asarray(np.square(self.outputs - wanted, dtype=np.float64).mean(axis=1))


def value_shape(spec: ModelSpec) -> Shape:
    """Of one sample's `Answers.values`."""
    if spec.targets.task == "autoencoder":
        return spec.network.input_shape
    return (spec.targets.outputs,)


def predict(
    predictor: Predictor, stream: InputStream, max_memory: int = DEFAULT_MAX_MEMORY
) -> Iterator[Answers]:
    rows = predictor.rows_within(max_memory, stream.bytes_per_row)
    for batch in stream.batches(rows):
        outputs = predictor.run(batch.samples)
        if not np.isfinite(outputs).all():
            name = batch.names[np.isfinite(outputs).all(axis=1).argmin()]
            raise InputError(
                "has values so large that the model's outputs overflow; check its units",
                place=f"input {name}",
            )
        yield Answers(predictor.model.spec, batch.names, batch.samples, outputs)
