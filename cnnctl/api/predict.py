"""`predict`: inputs of any size to answers, a batch at a time."""

from collections.abc import Callable, Iterator
from typing import NamedTuple, TypeVar

import numpy as np

from cnnctl.core.arrays import Array, all_true
from cnnctl.core.errors import InputError
from cnnctl.data.plain_arrays import PlainArrays
from cnnctl.data.stream import InputStream
from cnnctl.inference.predictor import DEFAULT_MAX_MEMORY, Predictor

Result = TypeVar("Result")


class Answers(NamedTuple):
    """What a model says of one batch."""

    names: list[str]
    samples: Array
    outputs: Array
    """As the network gives them."""
    unfamiliar: Array | None = None
    """For each sample, whether it is unlike the training data; None if the model cannot tell."""


def predict(
    predictor: Predictor,
    stream: InputStream,
    max_memory: int = DEFAULT_MAX_MEMORY,
    with_flags: bool = True,
) -> Iterator[Answers]:
    reading = stream.reading_share(max_memory)
    rows = predictor.rows_within(max_memory - reading, stream.bytes_per_row, stream.total)
    for batch in stream.batches(rows, reading):
        outputs = predictor.run(batch.samples)
        if not np.isfinite(outputs).all():
            name = batch.names[np.isfinite(outputs).all(axis=1).argmin()]
            raise InputError(
                "has values so large that the model's outputs overflow; check its units",
                place=f"input {name}",
            )
        flags = predictor.unfamiliar(batch.samples) if with_flags else None
        yield Answers(batch.names, batch.samples, outputs, flags)


def predict_plain(
    predictor: Predictor,
    plain: PlainArrays,
    array: Array,
    max_memory: int,
    read: Callable[[Array, Array], Result],
) -> list[Result] | None:
    """What `read` makes of each batch's samples and outputs; None if it needs `predict`."""
    if (samples := plain.as_samples(array)) is None:
        return None
    rows, results = predictor.rows_within(max_memory, plain.bytes_per_row, len(samples)), []
    for start in range(0, len(samples), rows):
        batch = samples[start : start + rows]
        if not (plain.is_usual(batch) and all_true(np.isfinite(outputs := predictor.run(batch)))):
            return None
        results.append(read(batch, outputs))
    return results
