"""The recipe for signals."""

from cnnctl.backends.base import Backend
from cnnctl.data.loading import Dataset
from cnnctl.init.draft import Draft
from cnnctl.init.recipes import train_plainly


def choose(draft: Draft, dataset: Dataset, backend: Backend) -> None:
    train_plainly(draft, dataset)
