"""From a loop that has ended to the saved model and its scores."""

from dataclasses import replace
from functools import partial

from cnnctl.backends.base import Backend
from cnnctl.core.ranks import Ranks
from cnnctl.core.reporter import Reporter
from cnnctl.evaluation.metrics import Scores
from cnnctl.evaluation.scorer import Scorer
from cnnctl.evaluation.threshold import RecallThreshold, threshold_for_recall
from cnnctl.evaluation.verdict import judge, with_leaks
from cnnctl.model.spec import Model
from cnnctl.network.network import Weights
from cnnctl.training.calibration import learning_norms, recalibrate
from cnnctl.training.fit import Keeper
from cnnctl.training.plan import Plan

# A model whose loss on the training part is this much above the loss while it trained is
# suspected of stale statistics.
SUSPECT_FACTOR, SUSPECT_MARGIN = 1.25, 0.02


class Finisher:
    def __init__(self, plan: Plan, scorer: Scorer, keeper: Keeper, weights: Weights) -> None:
        self._plan, self._scorer, self._keeper, self._weights = plan, scorer, keeper, weights

    @property
    def threshold(self) -> float | None:
        return self._scorer.spec.threshold

    def save(self) -> None:
        """Store the model, first finding its threshold if the config asks for a recall."""
        plan, scorer, wanted = self._plan, self._scorer, self._plan.training.threshold
        if isinstance(wanted, RecallThreshold):
            part, positive = plan.validation, plan.spec.targets.positive
            assert part is not None and part.targets is not None and positive is not None
            scorer.load(self._weights)
            probabilities = scorer.probabilities(part, positive)
            found = threshold_for_recall(probabilities, part.targets == positive, wanted.recall)
            scorer.spec = replace(plan.spec, threshold=found)
        self._keeper.model(Model(scorer.spec, self._weights))

    def scores(
        self, running_loss: float, backend: Backend, ranks: Ranks, reporter: Reporter
    ) -> dict[str, Scores]:
        """The saved model's scores on each part, mending it first if its statistics lag."""
        plan, scorer = self._plan, self._scorer
        scorer.progress = reporter.progress
        scorer.load(self._weights)
        train = with_leaks(partial(judge, scorer), plan.train)
        suspect = train["loss"] > running_loss * SUSPECT_FACTOR + SUSPECT_MARGIN
        if suspect and learning_norms(plan.spec.network):
            scorer.release()
            fresh = recalibrate(self._weights, plan, backend, ranks)
            scorer.load(fresh)
            if scorer.scores(plan.train)["loss"] < train["loss"]:
                reporter.notice("Batch norm's statistics lagged; recomputed them for the model.")
                self._weights = fresh
                self.save()
            scorer.load(self._weights)
            train = with_leaks(partial(judge, scorer), plan.train)
        return {"train": train} | {
            name: with_leaks(partial(judge, scorer), part) for name, part in plan.held_out.items()
        }
