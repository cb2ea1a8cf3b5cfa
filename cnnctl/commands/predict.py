"""`predict`: inputs of any size to answers, a batch at a time."""

from collections.abc import Iterator
from typing import NamedTuple

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.data.stream import InputStream
from cnnctl.model.predictor import Predictor

DEFAULT_MAX_MEMORY = 256_000_000


class Answers(NamedTuple):
    """What a model says of one batch."""

    names: list[str]
    samples: Array
    outputs: Array
    """As the network gives them."""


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
        yield Answers(batch.names, batch.samples, outputs)
