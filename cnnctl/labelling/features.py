"""Running frozen backbones over the pictures on a thread of its own, while the user labels."""

import math
import threading
from collections.abc import Callable, Iterator, Mapping
from contextlib import suppress
from pathlib import Path
from typing import NamedTuple

import numpy as np

from cnnctl.auditing.features import backbone_pass
from cnnctl.auditing.pictures import FULL_SIDE, affordable_side, backbones_at_hand
from cnnctl.backends.base import Backend
from cnnctl.core.arrays import Array
from cnnctl.core.errors import InputError
from cnnctl.core.files import cache_folder
from cnnctl.core.parallel import map_ahead
from cnnctl.core.reporter import Reporter
from cnnctl.core.text import counted, listing
from cnnctl.data.images.pictures import PictureRule, preview, resize_pixels
from cnnctl.data.splits.split import Split
from cnnctl.inference.feature_cache import piece_columns
from cnnctl.labelling.learner import Embedding
from cnnctl.network.pretrained.backbone import Backbone
from cnnctl.tasks.recipes.backbones import CONVNEXT, DINOV2, PHOTO_SIDE, all_poolings, useful_stages

FIRST_CHUNK, MAX_CHUNK = 48, 512
"""The first pictures are ready soon. Later chunks are larger, as each is a file in the cache."""
MAX_SAMPLE = 1500
"""The embedding is fitted anew until it has seen this many pictures."""
DECODED_SIDE = 3 * FULL_SIDE // 2
ALL_STAGES_WEIGHT = 0.4
"""The last stage, which knows objects, has a weight of 1. All together also know textures."""
PLAIN_SIDE = 8
MAX_AWAITED = 2000
"""A set of up to this size is ready only when it has all been looked at. What a script is then
asked does not depend on the clock."""
POLL_SECONDS = 0.05

Extractor = Callable[[list[Array]], list[tuple[Array, float]]]
"""This turns pictures into sets of features, each with its weight."""


class Points(NamedTuple):
    """The pictures that have been looked at so far, and where the embedding puts them."""

    names: list[str]
    values: Array
    centres: Array


class _ClosedError(Exception):
    """Ends the thread's work."""


class FeatureWorker(Reporter):
    """Looks at the pictures in order. It is the backbones' reporter, which lets it stop them."""

    def __init__(self, paths: Mapping[str, Path], backend: Backend, reporter: Reporter) -> None:
        super().__init__()
        self.points = Points([], np.zeros((0, 1)), np.zeros((1, 1)))
        self.unreadable: dict[str, str] = {}
        """What is wrong with each picture that could not be read."""
        self.failure: Exception | None = None
        self._ended = threading.Event()
        self.paths, self._backend, self._reporter = paths, backend, reporter
        self._is_closed = False
        threading.Thread(target=self._run, name="cnnctl features", daemon=True).start()

    def wait_until_ready(self) -> None:
        """Wait for all pictures, or for the first of a large set, and raise any failure."""
        wanted = len(self.paths) if len(self.paths) <= MAX_AWAITED else FIRST_CHUNK
        while len(self.points.names) < wanted and not self._ended.wait(POLL_SECONDS):
            self._reporter.progress("Looking at the pictures", len(self.points.names), wanted)
        if self.failure:
            raise self.failure
        if not self.points.names:
            name, fault = next(iter(self.unreadable.items()))
            raise InputError(f"{fault}, and no other picture can be read either", file=name)

    def close(self) -> None:
        self._is_closed = True
        self._ended.wait()

    def show(self, text: str) -> None:
        self._reporter.notice(text)

    def progress(self, what: str = "", done: int = 0, total: int = 0) -> None:
        if self._is_closed:
            raise _ClosedError

    def _run(self) -> None:
        try:
            with suppress(_ClosedError):
                self._embed_all()
        except Exception as error:
            self.failure = error
        finally:
            self._ended.set()

    def _embed_all(self) -> None:
        extractors: list[Extractor] = []
        sample: list[Array] = []
        for names, pictures in self._chunks():
            extractors = extractors or self._extractors(pictures)
            pairs = [pair for extract in extractors for pair in extract(pictures)]
            features, earlier = [values for values, _ in pairs], self.points
            if len(earlier.names) < MAX_SAMPLE:
                sample = list(map(np.vstack, zip(sample, features, strict=False))) or features
                embedding = Embedding(sample, [weight for _, weight in pairs])
                values = embedding.points(sample)
            else:
                values = np.vstack([earlier.values, embedding.points(features)])
            self.points = Points(earlier.names + names, values, embedding.centres)
        if self.unreadable:
            count, some = (
                counted(len(self.unreadable), "picture"),
                listing(list(self.unreadable), 3),
            )
            self.notice(f"{count} cannot be read, and will not be asked: {some}")

    def _chunks(self) -> Iterator[tuple[list[str], list[Array]]]:
        """Yield the names and the pixels of the readable pictures, some at a time."""
        chunk: dict[str, Array] = {}
        for name, pixels in zip(self.paths, map_ahead(self._read, self.paths), strict=True):
            self.progress()
            if pixels is not None:
                chunk[name] = pixels
            if len(chunk) >= min(max(FIRST_CHUNK, len(self.points.names)), MAX_CHUNK):
                yield list(chunk), list(chunk.values())
                chunk = {}
        if chunk:
            yield list(chunk), list(chunk.values())

    def _read(self, name: str) -> Array | None:
        try:
            return preview(str(self.paths[name]), DECODED_SIDE)
        except InputError as error:
            self.unreadable[name] = error.message
            return None

    def _extractors(self, pictures: list[Array]) -> list[Extractor]:
        """Return what describes pictures like these."""
        side = math.isqrt(int(np.median([each.shape[0] * each.shape[1] for each in pictures])))
        wanted = [CONVNEXT, DINOV2] if side >= PHOTO_SIDE else [CONVNEXT]
        backbones = backbones_at_hand(wanted, None, self)
        if not backbones:
            self.notice("With no pretrained network, the suggestions go by colours alone.")
            return [lambda some: [(_squares(some, PLAIN_SIDE).reshape(len(some), -1) / 255, 1)]]
        return [self._extractor(each, side) for each in backbones]

    def _extractor(self, backbone: Backbone, side: int) -> Extractor:
        side = min(backbone.input_shape[0], affordable_side(backbone.name, len(self.paths), side))
        poolings = all_poolings(backbone)
        poolings = poolings[: poolings.index("mean") + 1]
        forward = backbone_pass(
            backbone,
            side,
            useful_stages(backbone),
            poolings,
            self._backend,
            cache_folder(None),
            self,
        )
        last_stage = list(piece_columns(forward.model.spec.network).values())[-len(poolings)]

        def extract(pictures: list[Array]) -> list[tuple[Array, float]]:
            values = forward.collect(Split.of(_squares(pictures, side)), reporter=self)
            return [(values[:, last_stage.start :], 1), (values, ALL_STAGES_WEIGHT)]

        return extract


def _squares(pictures: list[Array], side: int) -> Array:
    rule = PictureRule((side, side, 3), "stretch", deep=False)
    return np.stack([resize_pixels(each, rule) for each in pictures])
