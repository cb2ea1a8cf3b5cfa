"""The scorer that suits a saved model."""

from cnnctl.backends.base import Backend
from cnnctl.core.ranks import Ranks
from cnnctl.data.part import Part
from cnnctl.evaluation.distances import DistanceScorer
from cnnctl.evaluation.pictures import PictureScorer
from cnnctl.evaluation.scorer import Scorer
from cnnctl.evaluation.verdict import Judge
from cnnctl.model.spec import Model


def judge_of(model: Model, backend: Backend, like: Part, tta: bool = False) -> Judge:
    task = model.spec.task
    if task.takes_masks:
        return PictureScorer(model, backend, tta=tta)
    kind = Scorer if task.has_gradients else DistanceScorer
    scorer = kind(model.spec, backend, like, Ranks(), tta)
    scorer.load(model)
    return scorer
