"""The scorer that suits a saved model."""

from cnnctl.backends.base import Backend
from cnnctl.core.ranks import Ranks
from cnnctl.data.splits.split import Split
from cnnctl.inference.spec import Model
from cnnctl.metrics.distances import DistanceScorer
from cnnctl.metrics.pictures import PictureScorer
from cnnctl.metrics.scorer import Scorer
from cnnctl.metrics.verdict import Judge


def judge_of(model: Model, backend: Backend, like: Split, tta: bool = False) -> Judge:
    task = model.spec.task
    if task.takes_masks:
        return PictureScorer(model, backend, tta=tta)
    kind = Scorer if task.has_gradients else DistanceScorer
    scorer = kind(model.spec, backend, like, Ranks(), tta)
    scorer.load(model)
    return scorer
