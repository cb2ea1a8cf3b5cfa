"""Choosing among drafts by their loss on training samples that were left out."""

from dataclasses import replace
from typing import NamedTuple

from cnnctl.init.draft import Draft, Fields

ONE_DENSE_LAYER = [{"type": "dense"}]
RIDGE = {"solver": "ridge"}


class Candidate(NamedTuple):
    draft: Draft
    name: str
    loss: float


def branch(draft: Draft) -> Draft:
    """A copy to fill in, whose choices do not reach the original."""
    return replace(draft, choices=[], data=dict(draft.data))


def with_model(
    draft: Draft, layers: list[Fields], training: Fields, network: str, how: str
) -> Draft:
    """A branch of the draft with these layers, and the words for them and their training."""
    draft = branch(draft)
    draft.network, draft.training = draft.network | {"layers": layers}, training | draft.training
    draft.explain("network", network)
    draft.explain("training", how)
    return draft


def with_ridge(draft: Draft, layers: list[Fields], network: str) -> Draft:
    """A branch that ends these layers with a dense one, solved in closed form."""
    how = "ridge regression, with the penalty that does best on left-out samples"
    return with_model(draft, [*layers, *ONE_DENSE_LAYER], RIDGE, network, how)


def adopt(draft: Draft, chosen: Draft) -> None:
    draft.data, draft.network, draft.training = chosen.data, chosen.network, chosen.training
    draft.choices += chosen.choices


def settle(draft: Draft, candidates: list[Candidate], lead: float) -> None:
    """Adopt the first, unless another's loss is lower by the share `lead`, and so not by chance."""
    first, best = candidates[0], min(candidates, key=lambda each: each.loss)
    chosen = best if best.loss < (1 - lead) * first.loss else first
    adopt(draft, chosen.draft)
    losses = "; ".join(f"{each.name} {each.loss:.3g}" for each in candidates)
    too_close = "" if chosen is best else " (too close to tell, so the first stays)"
    draft.explain("tried", f"left-out loss of {losses}{too_close}")
