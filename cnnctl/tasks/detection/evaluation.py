"""Running a finished detector over whole pictures to score it, each picture only once."""

import math
from typing import Any

import numpy as np

from cnnctl.backends.base import Backend
from cnnctl.core.arrays import Shape
from cnnctl.core.ranks import ALONE, Ranks
from cnnctl.core.reporter import Reporter
from cnnctl.data.boxes.boxes import Boxes
from cnnctl.data.config import Zoom
from cnnctl.data.splits.split import Split
from cnnctl.inference.spec import Model
from cnnctl.metrics.base import Measurement, Metrics
from cnnctl.metrics.evaluation import Evaluator
from cnnctl.network.network import Weights
from cnnctl.tasks.detection.finder import Finder
from cnnctl.tasks.detection.matching import Matching
from cnnctl.tasks.detection.metrics import BoxMetrics, BoxResults
from cnnctl.tasks.detection.targets import boxes_of
from cnnctl.tasks.tiling.geometry import zoomed_size
from cnnctl.tasks.tiling.pictures import open_picture
from cnnctl.training.context import Context
from cnnctl.training.head import Head
from cnnctl.training.plan import Plan

MIN_CONFIDENCE = 0.001
"""The mean average precision ranks the finds down to this confidence."""
SCORED_TILES, MIN_SCORED = 12, 3


def scored_training(pictures: Split, zoom: Zoom | None, tile: Shape) -> Split:
    """Return the few training pictures that the final scores are of, fewer if they are large."""
    size = zoomed_size(tuple(np.median(boxes_of(pictures).sizes, axis=0)), zoom, tile)
    tiles = max(1, math.prod(size) // math.prod(tile[:2]))
    return pictures.spread(max(MIN_SCORED, SCORED_TILES // tiles))


class BoxEvaluator(Evaluator):
    """Finds the objects in each picture as `predict` does, and matches them to the true ones."""

    metrics: BoxMetrics

    def __init__(
        self,
        model: Model,
        metrics: type[Metrics[Any]],
        backend: Backend,
        ranks: Ranks = ALONE,
        tta: bool = False,
    ) -> None:
        super().__init__(model, metrics, backend, ranks)
        self._finder = Finder(model, backend, tta)
        self.found: dict[str, Boxes] = {}
        """The finds in each picture that has been searched, by its path."""

    def measure(self, split: Split, reporter: Reporter | None = None) -> Measurement[BoxResults]:
        paths = split.names(slice(None))
        if new := [path for path in paths if path not in self.found]:
            self.found.update(zip(new, self._search(new, reporter), strict=True))
        pairs = zip(split.targets.values, paths, strict=True)
        matchings = [Matching.of(true, self.found[path]) for true, path in pairs]
        state = self.metrics.new_state()
        state.add_loss(len(split), 0)
        return Measurement(split, state, self.metrics.results(matchings))

    def _search(self, paths: list[str], reporter: Reporter | None) -> list[Boxes]:
        """Return each picture's finds. The ranks divide the pictures, and each gets all finds."""
        own, found = range(*self._ranks.share(len(paths))), []
        for position in own:
            picture = open_picture(paths[position], self.metrics.spec.preprocessing)
            found.append(self._finder.find(picture, min(MIN_CONFIDENCE, self.metrics.threshold)))
            if reporter:
                reporter.progress("Scoring", len(found), len(own))
        # Each rank fills in its own rows of one table, and leaves the others at 0.
        counts = np.zeros(len(paths), int)
        counts[own.start : own.stop] = list(map(len, found))
        starts = np.append(0, self._ranks.sum(counts).cumsum())
        table, joined = np.zeros((starts[-1], 6), np.float32), Boxes.joined(found)
        rows = np.column_stack([joined.corners, joined.classes, joined.confidences])
        table[starts[own.start] : starts[own.stop]] = rows
        pictures = np.split(self._ranks.sum(table), starts[1:-1])
        return [Boxes.of(each[:, :4], each[:, 4], each[:, 5]) for each in pictures]


class PictureHead(Head):
    """The layers that learn, which train on tiles and are finally scored on whole pictures.

    Its evaluators share their finds, since the weights no longer change once one is asked for.
    """

    def __init__(
        self, whole: Plan, plan: Plan | None = None, weights: Weights | None = None
    ) -> None:
        super().__init__(whole, plan, weights)
        self._found: dict[str, Boxes] = {}

    def final_splits(self, is_stopped: bool) -> dict[str, Split]:
        splits = self.whole.splits
        pictures = {name: tiles.origin.split for name, tiles in splits.items() if tiles.origin}
        form = self.whole.spec.preprocessing
        return pictures | {"train": scored_training(pictures["train"], form.zoom, form.input_shape)}

    def final_evaluator(self, model: Model, context: Context) -> BoxEvaluator:
        evaluator = BoxEvaluator(
            self.whole_model(model), BoxMetrics, context.backend, context.ranks
        )
        evaluator.found = self._found
        return evaluator
