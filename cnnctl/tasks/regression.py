"""One or more numbers for each sample."""

from collections.abc import Mapping, Sequence

import numpy as np

from cnnctl.core.arrays import Array
from cnnctl.core.reporter import Status
from cnnctl.core.text import counted, format_number, listing
from cnnctl.data.config import DataConfig
from cnnctl.data.targets import RawTargets, TargetCoding
from cnnctl.tasks.base import Outcome
from cnnctl.tasks.values import ValueTask

MAX_SHOWN = 4


class Regression(ValueTask):
    name = "regression"
    has_targets = takes_numbers = True
    logged = ("loss", "rmse", "mae", "r2")
    meaning = "each of `targets`, in its own units"
    sections = ("scatters", "errors")
    takes_backbone = "for photos"
    flags_unfamiliar = True

    @classmethod
    def name_outputs(cls, config: DataConfig, sources: Sequence[RawTargets]) -> TargetCoding:
        width = sources[0].values.shape[1]
        unnamed = ["target"] if width == 1 else [f"target_{index}" for index in range(width)]
        return TargetCoding(task=cls.name, names=sources[0].columns or unnamed)

    @classmethod
    def measure(cls, coding: TargetCoding, raw: RawTargets, training: Array) -> TargetCoding:
        numbers = raw.numbers()[training]
        deviation = np.where(np.ptp(numbers, axis=0) > 0, numbers.std(axis=0), 1.0)
        update = {"mean": numbers.mean(axis=0).tolist(), "deviation": deviation.tolist()}
        return coding.model_copy(update=update)

    @classmethod
    def encode(cls, coding: TargetCoding, raw: RawTargets) -> Array:
        if raw.values.shape[1] != coding.outputs:
            raise raw.fault(f"has {raw.values.shape[1]} targets per sample, not {coding.outputs}")
        return np.ascontiguousarray((raw.numbers() - coding.mean) / coding.deviation, np.float32)

    @classmethod
    def audit(cls, coding: TargetCoding, parts: Mapping[str, Array]) -> list[str]:
        measures = zip(coding.names, coding.mean, coding.deviation, strict=True)
        described = [f"{name} {mean:.4g} ± {deviation:.3g}" for name, mean, deviation in measures]
        return [Status(f"training targets, mean ± deviation: {listing(described, 5)}")]

    def describe_outputs(self) -> str:
        return counted(len(self.names), "target")

    @property
    def units(self) -> tuple[Array, Array]:
        coding = self.preprocessing.targets
        return np.array(coding.deviation), np.array(coding.mean)

    def facts(self, outcome: Outcome, position: int) -> dict[str, str]:
        both = self.values(
            np.stack([np.asarray(outcome.part.targets)[position], outcome.answers[position]])
        )
        true, predicted = (listing(list(map(format_number, each)), MAX_SHOWN) for each in both)
        return {"true": true, "predicted": predicted}
