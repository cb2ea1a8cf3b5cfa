"""The recipe for pictures that are learnt from nothing."""

from cnnctl.backends.base import Backend
from cnnctl.core.text import counted
from cnnctl.data.loading import Dataset
from cnnctl.init.draft import Draft
from cnnctl.init.recipes import train_plainly


def choose(draft: Draft, dataset: Dataset, backend: Backend) -> None:
    train_plainly(draft, dataset)
    if draft.kind.bears_shifts:
        choose_augmentation(draft, min(dataset.preprocessing.input_shape[:2]))


def choose_augmentation(draft: Draft, side: int) -> None:
    """Small shifts alone: no look at the data can tell that a mirror image keeps its label."""
    if padding := side // 14:
        draft.data["augment"] = [{"type": "pad_crop", "padding": padding}]
        draft.explain(
            "augmentation",
            f'shifts of up to {counted(padding, "pixel")}; add {{"type": "flip"}} if a mirror '
            "image keeps its label",
        )
