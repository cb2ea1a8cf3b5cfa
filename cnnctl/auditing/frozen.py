"""Running a network that learns nothing over all samples, through the cache that `init` fills."""

from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

import numpy as np

from cnnctl.auditing.opinions import View
from cnnctl.backends.base import Backend
from cnnctl.config.source import read_config
from cnnctl.core.arrays import Array, PixelStandard
from cnnctl.core.reporter import Reporter
from cnnctl.data.images.pictures import PictureRule, resize_pixels
from cnnctl.data.normalization import Statistics, choose_normalization
from cnnctl.data.preprocessing import Preprocessing
from cnnctl.data.splits.split import Split
from cnnctl.data.store import Store
from cnnctl.data.targets import TargetCoding
from cnnctl.figures.thumbnails import as_image
from cnnctl.inference.feature_cache import piece_columns
from cnnctl.inference.spec import Model
from cnnctl.network.network import Network
from cnnctl.runs.setup import build_spec
from cnnctl.runs.starting_weights import starting_weights
from cnnctl.training.head import emphasis_of, feature_extractor

WHITE = 255.0
UNUSED_HEAD = TargetCoding(task="regression", names=["unused"], mean=[0.0], deviation=[1.0])


class Photos(Store):
    """Pictures of any size, depth and bands as 8-bit colour squares, made as they are fetched."""

    def __init__(self, store: Store, form: Preprocessing, side: int) -> None:
        super().__init__(store.count, (side, side, 3), np.dtype(np.uint8))
        self._store, self._form = store, form
        self._rule = PictureRule(self.shape, "stretch", deep=False)

    def take(self, rows: Array) -> Array:
        samples = self._store.take(rows)
        if samples.dtype != self.dtype or samples.shape[3:] not in ((1,), (3,)):
            pictures = [np.atleast_3d(np.asarray(as_image(each, self._form))) for each in samples]
            samples = np.stack(pictures)
        if samples.shape[1:] == self.shape:
            return samples
        return np.stack([resize_pixels(each, self._rule) for each in samples])


def as_photos(
    parts: Sequence[Split], form: Preprocessing, side: int, standard: PixelStandard
) -> tuple[list[Split], Preprocessing]:
    black = np.zeros(3)
    pixels = Statistics(black, black, black, black + WHITE, whole=True)
    mean, scale = choose_normalization(standard, pixels, WHITE)
    ranges = {"low": pixels.low.tolist(), "high": pixels.high.tolist()}
    photo = Preprocessing(
        shape=[side, side, 3],
        mean=mean.tolist(),
        scale=scale.tolist(),
        targets=UNUSED_HEAD,
        **ranges,
    )
    return [replace(part, store=Photos(part.store, form, side)) for part in parts], photo


@dataclass(frozen=True)
class Freezer:
    backend: Backend
    cache: Path
    reporter: Reporter

    def features(
        self, network: dict[str, Any], parts: Sequence[Split], form: Preprocessing
    ) -> tuple[View, list[slice]]:
        """What reaches the last layer of this `network` section, and the pieces that it joins."""
        config = read_config(
            {"task": UNUSED_HEAD.task, "network": network, "training": {"solver": "ridge"}}
        ).config
        spec = build_spec(config, form.model_copy(update={"targets": UNUSED_HEAD}))
        plan = config.kind.make_plan(spec, config.training, parts[0], cache=self.cache)
        model = Model(spec, starting_weights(plan, self.reporter))
        trunk = Network(spec.network.nodes[:-1])
        # Random thresholds need every digit; backbones run as `init` has them run.
        backend = self.backend.with_precision("auto") if spec.backbone else self.backend
        extractor = feature_extractor(plan, model, trunk, backend)
        values = np.concatenate([extractor.collect(part, reporter=self.reporter) for part in parts])
        return View(values, emphasis_of(trunk)), list(piece_columns(trunk).values())
