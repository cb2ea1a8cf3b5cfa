"""From a loop that has ended to the final model and its scores."""

from dataclasses import dataclass, replace

from cnnctl.backends.base import Backend
from cnnctl.core.ranks import Ranks
from cnnctl.core.reporter import Reporter
from cnnctl.data.splits.split import Split
from cnnctl.inference.spec import Model
from cnnctl.metrics.pictures import PictureScorer
from cnnctl.metrics.scorer import Scorer
from cnnctl.metrics.verdict import Verdict, judge
from cnnctl.training.calibration import learning_norms, recalibrate
from cnnctl.training.confidence import calibrated, is_calibrated
from cnnctl.training.familiarity import MAX_SAMPLES, flag_part, measure_familiarity
from cnnctl.training.frozen import Head
from cnnctl.training.state import Row, Writer
from cnnctl.training.threshold import with_threshold

# A model whose loss on the training part is this much above the loss while it trained is
# suspected of stale statistics.
SUSPECT_FACTOR, SUSPECT_MARGIN = 1.25, 0.02
# How much of the training part is scored after a signal, whose sender is waiting.
MAX_SAMPLES_IF_STOPPED, MAX_PICTURES_IF_STOPPED = 1000, 20
MAX_FAMILIAR_IF_STOPPED = 250


@dataclass(frozen=True)
class Fitted:
    model: Model
    """Of the head, whose plan has the samples as this model takes them."""
    head: Head
    scorer: Scorer
    history: list[Row]
    steps: int
    best_epoch: int | None
    """The epoch whose weights early stopping kept."""
    seconds: float
    signal: int
    """What stopped it, on any rank; else 0."""


def hand_over(
    model: Model, head: Head, backend: Backend, writer: Writer, is_stopped: bool = False
) -> None:
    """Give the writer the whole model. Only one that is kept learns what it is familiar with."""
    whole = head.whole_model(model)
    if writer.keeps_model and whole.spec.task.flags_unfamiliar:
        most = MAX_FAMILIAR_IF_STOPPED if is_stopped else MAX_SAMPLES
        familiarity = measure_familiarity(model, head, whole.spec, backend, most)
        whole = Model(replace(whole.spec, familiarity=familiarity), whole.weights)
    head.saved = whole.spec
    writer.model(whole)


def conclude(
    fitted: Fitted, reporter: Reporter, backend: Backend, ranks: Ranks
) -> tuple[Model, dict[str, Verdict]]:
    """The model, mended if its batch statistics lag, and how it does on each part."""
    model, plan, scorer = fitted.model, fitted.head.plan, fitted.scorer
    if plan.pictures:
        scorer.release()
        whole = PictureScorer(fitted.head.whole_model(model), backend, ranks)
        parts = dict(plan.pictures)
        if fitted.signal:
            parts["train"] = _sample(parts["train"], MAX_PICTURES_IF_STOPPED)
        return model, {role: judge(whole, part, reporter) for role, part in parts.items()}
    scorer.load(model)
    scored = _sample(plan.train, MAX_SAMPLES_IF_STOPPED) if fitted.signal else plan.train
    train = judge(scorer, scored, reporter)
    running = fitted.history[(fitted.best_epoch or 0) - 1]
    now, then = train.scores["loss"], running["train_loss"]
    if is_calibrated(plan):  # which moves the loss, but not the errors
        now, then = 1 - train.scores["accuracy"], 1 - running["train_accuracy"]
    is_suspect = now > then * SUSPECT_FACTOR + SUSPECT_MARGIN
    if is_suspect and not fitted.signal and learning_norms(plan.spec.network):
        scorer.release()
        fresh = calibrated(recalibrate(model.weights, plan, backend, ranks), plan, backend, ranks)
        scorer.load(fresh := with_threshold(fresh, plan, scorer))
        if (again := judge(scorer, plan.train, reporter)).scores["loss"] < train.scores["loss"]:
            reporter.status("Batch norm's statistics lagged; recomputed them for the model.")
            model, train = fresh, again
        scorer.load(model)
    held_out = {role: judge(scorer, part, reporter) for role, part in plan.held_out.items()}
    return model, {"train": train} | held_out


def with_unfamiliar(
    verdicts: dict[str, Verdict], model: Model, head: Head, backend: Backend
) -> dict[str, Verdict]:
    """Add the flags of the model that was handed over to the held-out parts' verdicts."""
    if head.saved is None or head.saved.familiarity is None:
        return verdicts
    verdicts = dict(verdicts)
    for role, part in head.plan.held_out.items():
        (scores, outcome), flags = verdicts[role], flag_part(model, head, head.saved, role, backend)
        scores = scores | {"unfamiliar": float(flags.mean())}
        if scores["clean"] and part.learnt is not None:
            flags = flags[~part.learnt]
            scores["clean"] = scores["clean"] | {"unfamiliar": float(flags.mean())}
        verdicts[role] = Verdict(scores, outcome._replace(unfamiliar=flags))
    return verdicts


def _sample(part: Split, most: int) -> Split:
    return replace(part, rows=part.rows[:: -(-len(part) // most)].copy())
